"""The text that `report` prints."""

from collections.abc import Iterator

from msgspec.structs import replace

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.presentation.reports import fleet_tables as tables
from fadebreaker.presentation.reports.tables import build_incidents_table, format_chain, move_long_names_last
from fadebreaker.presentation.terminal.layout import (
    format_titled_table,
    join_paragraphs,
    wrap_lines,
)
from fadebreaker.services.history.report_model import DayCoverage, FleetReport

_MAX_PRINTED_FADE_COUNT = 20


def format_report(report: FleetReport) -> str:
    return join_paragraphs(_iterate_paragraphs(report))


def _iterate_paragraphs(report: FleetReport) -> Iterator[str]:
    scope = f", orders on {format_chain(report.chain_id)}" if report.chain_id else ""
    yield wrap_lines(
        filter(
            None,
            [
                "Dry run: no block was enforced." if report.is_dry_run_stack else "",
                f"{format_timestamp(report.since)} to {format_timestamp(report.until)}{scope}.",
                report.message,
            ],
        )
    )
    yield format_titled_table("Summary", tables.build_comparison_table(report))
    yield wrap_lines(tables.describe_comparison(report))
    yield format_titled_table("By filler", move_long_names_last(tables.build_fillers_table(report)))
    yield format_titled_table("By chain", tables.build_chains_table(report))
    days = [day for day in report.days if day.coverage is not DayCoverage.NONE or day.block_count is not None]
    yield format_titled_table("By day", tables.build_days_table(report, days))
    yield format_titled_table("Incidents", build_incidents_table(report.incidents))
    if report.filler:
        yield format_titled_table("Blocks", tables.build_blocks_table(report))
        fades = tables.build_fades_table(report)
        yield format_titled_table("Fades", replace(fades, rows=fades.rows[:_MAX_PRINTED_FADE_COUNT]))
        if (omitted_count := len(fades.rows) - _MAX_PRINTED_FADE_COUNT) > 0:
            yield f"And {omitted_count:,} older; --html, --csv and --json list all."
