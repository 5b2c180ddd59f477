"""`fadebreaker compare`."""

from collections.abc import Iterator, Sequence

from fadebreaker.cli.console import format_table, print_json, show_progress
from fadebreaker.cli.options import (
    StateOptions,
    define_command,
    json_flag,
    open_context,
    state_options,
    time_option,
)
from fadebreaker.common.formatting import format_duration, format_timestamp
from fadebreaker.services.commands.compare import Comparison, ComparisonEntry, compare_deciders, format_cause
from fadebreaker.services.commands.requests import CompareRequest

MAX_TABLE_ROW_COUNT = 50


@define_command
@time_option(
    "--since",
    help="Only blocks that ended after this time, or in this duration before the last run. Default: 7d.",
)
@json_flag
@state_options
def show_comparison(since: str | None, json: bool, options: StateOptions) -> None:
    request = CompareRequest() if since is None else CompareRequest(since=since)
    with open_context(options) as context, show_progress("Reading both logs"):
        comparison = compare_deciders(request, context)
    if json:
        print_json(comparison)
    else:
        print("\n\n".join(_format_sections(comparison)))


def _format_sections(comparison: Comparison) -> Iterator[str]:
    yield comparison.message
    if comparison.causes:
        rows = [(format_cause(cause), f"{count:,}") for cause, count in comparison.causes.items()]
        yield format_table(["CAUSE", "DIFFERENCES"], rows, align="<>")
    enforced, shadow = ("CRON", "DRY RUN") if comparison.dry_run else ("ENFORCED", "SHADOW")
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
            entry.filler,
            format_timestamp(entry.start),
            *(
                format_duration(each) if each else "-"
                for each in (entry.enforced_seconds, entry.shadow_seconds)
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
