"""The text that `compare` prints."""

from collections.abc import Iterator, Sequence

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import format_duration, format_timestamp
from fadebreaker.presentation.messages.comparison import format_cause
from fadebreaker.presentation.terminal.layout import (
    format_table,
    join_paragraphs,
)
from fadebreaker.services.audit_text import format_scope
from fadebreaker.services.commands.compare import Comparison, ComparisonEntry

MAX_TABLE_ROW_COUNT = 50


def format_comparison(comparison: Comparison) -> str:
    return join_paragraphs(_iterate_paragraphs(comparison))


def _iterate_paragraphs(comparison: Comparison) -> Iterator[str]:
    yield comparison.message
    if comparison.causes:
        rows = [(format_cause(cause), f"{count:,}") for cause, count in comparison.causes.items()]
        yield format_table(["CAUSE", "DIFFERENCES"], rows, align="<>")
    enforced, shadow = ("CRON", "DRY RUN") if comparison.is_dry_run_stack else ("ENFORCED", "SHADOW")
    for title, entries in (
        (f"ONLY {enforced}", comparison.only_enforced),
        (f"ONLY {shadow}", comparison.only_shadow),
        ("DIFFERENT DURATION", comparison.different_duration),
    ):
        if entries:
            yield _format_entries(
                [f"{title} ({len(entries):,})", "START", enforced, shadow, "CAUSE"], entries
            )


def _format_entries(header: Sequence[str], entries: Sequence[ComparisonEntry]) -> str:
    rows = [
        (
            format_scope(format_filler_label(entry.filler, entry.name), entry.chain_id),
            format_timestamp(entry.start),
            *(
                format_duration(seconds) if seconds else "-"
                for seconds in (entry.enforced_seconds, entry.shadow_seconds)
            ),
            entry.cause,
        )
        for entry in entries[:MAX_TABLE_ROW_COUNT]
    ]
    table = format_table(header, rows, align="<<>>")
    omitted_count = len(entries) - len(rows)
    return (
        f"{table}\n{omitted_count:,} earlier ones are omitted; --json lists all." if omitted_count else table
    )
