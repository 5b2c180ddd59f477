"""Sets the text fields of each response. Only the module of the command in use is imported."""

from pkgutil import resolve_name

from msgspec import Struct

_RENDERERS = frozendict(
    status="status:render_status",
    explain="explanation:render_explanations",
    block="maintenance:render_block",
    unblock="filler_changes:render_changes",
    exempt="filler_changes:render_changes",
    retire="filler_changes:render_changes",
    excuse="excuses:render_excuses",
    stop="stops:render_stop",
    resume="stops:render_resume",
    log="log:render_log",
    report="report:render_report",
    compare="comparison:render_comparison",
)


def render_response[T: Struct](command: str, response: T) -> T:
    rendered: T = resolve_name(f"{__package__}.{_RENDERERS[command]}")(response)
    return rendered
