"""The text that `log` prints."""

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import (
    format_relative_time,
)
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.presentation.phrases import (
    format_actor,
)
from fadebreaker.services.audit_text import format_scope
from fadebreaker.services.commands.log import LogResponse


def format_log(response: LogResponse) -> str:
    lines = []
    for entry in response.entries:
        label = entry.filler and format_scope(format_filler_label(entry.filler, entry.name), entry.chain_id)
        subject = " ".join(filter(None, [entry.event, label, entry.change and f"({entry.change})"]))
        lines.append(f"{format_relative_time(entry.at, response.now)}  {subject}")
        lines.append(f"    {format_actor(entry.by)}: {entry.reason}")
    return "\n".join([*map(escape_control_characters, lines), response.message])
