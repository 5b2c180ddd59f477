"""The tables of `report`, for the terminal, the page and CSV."""

from collections.abc import Iterator, Sequence

from fadebreaker.common.formatting import format_duration
from fadebreaker.common.timestamps import HOUR
from fadebreaker.presentation.reports.tables import (
    TextTable,
    format_chain,
    format_hours,
    format_minute,
    format_number,
    format_share,
)
from fadebreaker.services.history.report_model import (
    DayCoverage,
    DayTotals,
    FleetReport,
    OrderTotals,
    PeriodTotals,
    ReportedBlock,
)

CSV_HEADER = (
    *("date", "filler", "chain_id", "orders", "fades", "excused_fades", "fade_rate"),
    *("blocks", "revoked_blocks", "blocked_hours", "coverage", "incident_ids"),
)
_ORDER_COLUMNS = ["orders", "fades", "fade rate", "excused"]
_PERIOD_COLUMNS = [*_ORDER_COLUMNS, "blocks", "revoked", "blocked"]
_COVERAGE_NOTES = frozendict({DayCoverage.NONE: "no data", DayCoverage.PARTIAL: "partly covered"})


def _format_order_cells(totals: OrderTotals) -> list[str]:
    return [
        format_number(totals.order_count),
        format_number(totals.fade_count),
        format_share(totals.fade_rate),
        format_number(totals.excused_fade_count),
    ]


def _format_period_cells(totals: PeriodTotals) -> list[str]:
    return [
        *_format_order_cells(totals),
        format_number(totals.block_count),
        format_number(totals.revoked_block_count),
        format_hours(totals.blocked_seconds),
    ]


def describe_day(day: DayTotals) -> str:
    return ", ".join(
        filter(None, [_COVERAGE_NOTES.get(day.coverage), "incident" if day.incident_ids else ""])
    )


def build_fillers_table(report: FleetReport) -> TextTable:
    rows = [[filler.filler, *_format_period_cells(filler)] for filler in report.fillers]
    if len(rows) > 1:
        rows.append(["(all)", *_format_period_cells(report.totals)])
    return TextTable(["filler", *_PERIOD_COLUMNS], rows, "<" + ">" * len(_PERIOD_COLUMNS))


def build_chains_table(report: FleetReport) -> TextTable:
    rows = [[format_chain(chain.chain_id), *_format_order_cells(chain)] for chain in report.totals.chains]
    return TextTable(["chain", *_ORDER_COLUMNS], rows, "<" + ">" * len(_ORDER_COLUMNS))


def build_days_table(days: Sequence[DayTotals]) -> TextTable:
    rows = [[day.date, *_format_period_cells(day), describe_day(day)] for day in days]
    return TextTable(["date", *_PERIOD_COLUMNS, "note"], rows, "<" + ">" * len(_PERIOD_COLUMNS) + "<")


def build_blocks_table(report: FleetReport) -> TextTable:
    header = ["start (UTC)", "duration", "status", "reason"]
    rows = [
        [
            *([] if report.filler else [block.filler]),
            format_minute(block.start),
            format_duration(block.end - block.start),
            _describe_block_status(block, report.now),
            ": ".join(filter(None, ["Manual block" if block.manual else "", block.reason])),
        ]
        for block in report.block_history
    ]
    return TextTable(header, rows, "<><<") if report.filler else TextTable(["filler", *header], rows, "<<><<")


def _describe_block_status(block: ReportedBlock, now: int) -> str:
    if block.end > now:
        return "in force"
    return "revoked" if block.revoked else "ended manually" if block.ended_manually else "expired"


def iterate_csv_rows(report: FleetReport) -> Iterator[list[str]]:
    """Yield rows in which each order and each block occurs once, so that every count column can be summed.

    A block applies to every chain, so it has a row with no chain. A day without data has one with no filler.
    """

    def format_row(day: DayTotals, filler: str, *cells: object) -> list[str]:
        values = [day.date, filler, *cells, day.coverage, " ".join(map(str, day.incident_ids))]
        return ["" if value is None else str(value) for value in values]

    for day in report.days:
        if day.coverage is DayCoverage.NONE:
            yield format_row(day, "", *[None] * 8)
    for filler in report.fillers:
        for day in filler.days:
            for chain in day.chains:
                counts = chain.order_count, chain.fade_count, chain.excused_fade_count
                rate = f"{chain.fade_rate:.4f}"
                yield format_row(day, filler.filler, chain.chain_id, *counts, rate, None, None, None)
            if day.block_count or day.blocked_seconds:
                hours = f"{(day.blocked_seconds or 0) / HOUR:.4f}"
                yield format_row(
                    day, filler.filler, *[None] * 5, day.block_count, day.revoked_block_count, hours
                )
