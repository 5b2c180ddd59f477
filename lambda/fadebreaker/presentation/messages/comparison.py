"""The text fields of `compare`."""

from msgspec.structs import replace

from fadebreaker.common.formatting import format_count, format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.services.commands.compare import Comparison, ComparisonEntry
from fadebreaker.services.comparison.pairing import Cause

_CAUSE_NAMES = frozendict({cause: cause.replace("_", " ") for cause in Cause}) | {
    Cause.NEVER_FILLED_ORDERS: "never-filled orders"
}


def render_comparison(comparison: Comparison) -> Comparison:
    return replace(
        comparison,
        different_duration=_render_entries(comparison.different_duration),
        only_enforced=_render_entries(comparison.only_enforced),
        only_shadow=_render_entries(comparison.only_shadow),
        message=escape_control_characters(_describe_comparison(comparison)),
    )


def _render_entries(entries: list[ComparisonEntry]) -> list[ComparisonEntry]:
    return [
        replace(entry, cause=entry.cause_code and format_cause(entry.cause_code, entry.detail))
        for entry in entries
    ]


def _describe_comparison(comparison: Comparison) -> str:
    deciders = (
        f"the cron with the dry run of {comparison.shadow}"
        if comparison.is_dry_run_stack
        else f"the enforced policy, {comparison.enforced}, with the shadow policy, {comparison.shadow}"
    )
    return (
        f"Compared {deciders}, since {format_timestamp(comparison.since)}: "
        f"{format_count(len(comparison.agreed), 'agreed block')}, "
        f"{format_count(sum(comparison.causes.values()), 'difference')}."
    )


def format_cause(cause: Cause, detail: str = "") -> str:
    return _CAUSE_NAMES[cause] + (f": {detail}" if detail else "")
