"""The tables of `report`, for the terminal and the page."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import isclose

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import format_count, format_duration, format_timestamp
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.events import RevocationCause
from fadebreaker.presentation.reports.tables import (
    TextTable,
    format_chain,
    format_hours,
    format_minute,
    format_number,
    format_share,
)
from fadebreaker.services.history.report_model import (
    ChainTotals,
    DayCoverage,
    DayTotals,
    FleetReport,
    OrderTotals,
    PeriodSummary,
    PeriodTotals,
    ReportedBlock,
    ReportedFade,
    ReportedStep,
)

_ORDER_COLUMNS = ["orders", "fades", "fade rate", "excused"]
_PERIOD_COLUMNS = [*_ORDER_COLUMNS, "blocks", "revoked", "blocked"]
_COVERAGE_NOTES = frozendict({DayCoverage.NONE: "no data", DayCoverage.PARTIAL: "partly covered"})
_REVOCATION_CAUSES = frozendict(
    {
        RevocationCause.EXCUSE: "its fades were excused",
        RevocationCause.INCIDENT: "its fades were part of an incident",
        RevocationCause.CORRECTION: "later data corrected its fades",
    }
)
_COMPARED_FIGURES: dict[str, Callable[[PeriodSummary], str]] = {
    "Days with data": lambda period: f"{period.covered_seconds / DAY:.1f}",
    "Orders": lambda period: format_number(period.totals.order_count),
    "Fades": lambda period: _format_share_of_orders(period.totals.fade_count, period),
    "Never filled": lambda period: _format_share_of_orders(period.fade_split.never_filled_count, period),
    "Filled late": lambda period: _format_share_of_orders(period.fade_split.filled_late_count, period),
    "Not split": lambda period: format_number(period.fade_split.unknown_count or None),
    "Median V2 delay (seconds)": lambda period: _format_delay(period.fade_split.median_delay_seconds),
    "Median V3 delay (blocks)": lambda period: _format_delay(period.fade_split.median_delay_blocks),
    "Excused fades": lambda period: _format_share_of_orders(period.totals.excused_fade_count, period),
    "Blocks": lambda period: format_number(period.totals.block_count),
    "Time blocked": lambda period: format_hours(period.totals.blocked_seconds),
}
_COMPARED_CHAIN_FIGURES: dict[str, Callable[[PeriodSummary], str]] = {
    "Chain blocks": lambda period: format_number(period.totals.chain_block_count),
    "Time blocked on a chain": lambda period: format_hours(period.totals.chain_blocked_seconds),
}
_CHAIN_BLOCK_COLUMNS: dict[str, Callable[[PeriodTotals | ChainTotals], str]] = {
    "chain blocks": lambda totals: format_number(totals.chain_block_count),
    "chain time": lambda totals: format_hours(totals.chain_blocked_seconds),
}


def get_chain_block_columns(report: FleetReport) -> dict[str, Callable[[PeriodTotals | ChainTotals], str]]:
    """A report without a chain block has no such columns."""
    return _CHAIN_BLOCK_COLUMNS if report.totals.has_chain_blocks else {}


def _format_chain_block_cells(report: FleetReport, totals: PeriodTotals | ChainTotals) -> list[str]:
    return [format_cell(totals) for format_cell in get_chain_block_columns(report).values()]


def _format_order_cells(totals: OrderTotals) -> list[str]:
    return [
        format_number(totals.order_count),
        format_number(totals.fade_count),
        format_share(totals.fade_rate),
        format_number(totals.excused_fade_count),
    ]


def _format_period_cells(report: FleetReport, totals: PeriodTotals) -> list[str]:
    return [
        *_format_order_cells(totals),
        format_number(totals.block_count),
        format_number(totals.revoked_block_count),
        format_hours(totals.blocked_seconds),
        *_format_chain_block_cells(report, totals),
    ]


def describe_day(day: DayTotals) -> str:
    return ", ".join(
        filter(None, [_COVERAGE_NOTES.get(day.coverage), "incident" if day.incident_ids else ""])
    )


def build_fillers_table(report: FleetReport) -> TextTable:
    rows = [[filler.label, *_format_period_cells(report, filler)] for filler in report.fillers]
    if len(rows) > 1:
        rows.append(["(all)", *_format_period_cells(report, report.totals)])
    columns = [*_PERIOD_COLUMNS, *get_chain_block_columns(report)]
    return TextTable(["filler", *columns], rows, "<" + ">" * len(columns))


def build_chains_table(report: FleetReport) -> TextTable:
    rows = [
        [format_chain(chain.chain_id), *_format_order_cells(chain), *_format_chain_block_cells(report, chain)]
        for chain in report.totals.chains
    ]
    columns = [*_ORDER_COLUMNS, *get_chain_block_columns(report)]
    return TextTable(["chain", *columns], rows, "<" + ">" * len(columns))


def build_days_table(report: FleetReport, days: Sequence[DayTotals]) -> TextTable:
    rows = [[day.date, *_format_period_cells(report, day), describe_day(day)] for day in days]
    columns = [*_PERIOD_COLUMNS, *get_chain_block_columns(report)]
    return TextTable(["date", *columns, "note"], rows, "<" + ">" * len(columns) + "<")


def build_comparison_table(report: FleetReport) -> TextTable:
    """A figure that neither period has is omitted."""
    periods = [report, *filter(None, [report.previous])] if report.totals.order_count is not None else []
    has_chain_blocks = any(period.totals.has_chain_blocks for period in periods)
    figures = _COMPARED_FIGURES | (_COMPARED_CHAIN_FIGURES if has_chain_blocks else {})
    rows = [[name, *map(format_cell, periods)] for name, format_cell in figures.items()]
    header = ["", "this period", "previous"][: 1 + len(periods)]
    return TextTable(header, [row for row in rows if set(row[1:]) - {"-"}], "<" + ">" * len(periods))


def _format_share_of_orders(count: int | None, period: PeriodSummary) -> str:
    order_count = period.totals.order_count
    return f"{count:,} ({format_share(count / order_count)})" if count and order_count else "0"


def _format_delay(delay: float | None) -> str:
    return "-" if delay is None else f"{delay:,.1f}".removesuffix(".0")


def describe_comparison(report: FleetReport) -> list[str]:
    if report.totals.order_count is None:
        return []
    previous, sentences = report.previous, ["The previous period has no data."]
    if previous:
        sentences = [
            f"The previous period is {format_minute(previous.since)} to {format_minute(previous.until)} UTC.",
            "A change does not show its cause: the order flow and the market change too.",
        ]
        # The latest outcomes of a current period are always missing, which is too little to mention.
        if not isclose(previous.covered_seconds, report.covered_seconds, rel_tol=0.05):
            sentences.insert(1, "The data covers the periods unequally, so compare percentages, not counts.")
    if any(period.fade_split.unknown_count for period in filter(None, (report, previous))):
        sentences.append("Fades recorded before version 0.3.0 cannot be split into never filled and late.")
    return sentences


def build_blocks_table(report: FleetReport) -> TextTable:
    """A report on one filler has a row for each extension, below its block."""
    header, rows = ["start (UTC)", "end (UTC)", "duration", "kind", "status", "reason"], []
    for block in report.block_history:
        kind = get_block_kind(block)
        if block.chain_id:
            kind += f", only on {format_chain(block.chain_id)}"
        if block.extension_count:
            kind += f", {format_count(block.extension_count, 'extension')}"
        row = [format_minute(block.start), format_minute(block.end), format_duration(block.end - block.start)]
        row += [kind, describe_block_status(block, report.now), block.reason]
        rows.append(row if report.filler else [format_filler_label(block.filler, block.name), *row])
        for step in block.extension_history:
            times = format_minute(step.start), format_minute(step.end)
            rows.append([*times, "", "↳ extension", describe_revocation(step), step.reason])
    if report.filler:
        return TextTable(header, rows, "<<><<<")
    return TextTable(["filler", *header], rows, "<<<><<<")


def count_listed_blocks(report: FleetReport) -> str:
    counts = Counter("chain block" if block.chain_id else "block" for block in report.block_history)
    return " and ".join(format_count(count, noun) for noun, count in sorted(counts.items()))


def get_block_kind(block: ReportedBlock) -> str:
    return "manual" if block.manual else "automatic"


def describe_block_status(block: ReportedBlock, now: int) -> str:
    if block.end > now:
        return ", ".join(filter(None, ["in force", describe_revocation(block)]))
    return describe_revocation(block) or ("ended manually" if block.ended_manually else "expired")


def describe_revocation(step: ReportedStep) -> str:
    if step.revoked_at is None:
        return ""
    cause = f": {_REVOCATION_CAUSES[step.revocation_cause]}" if step.revocation_cause else ""
    return f"revoked {format_minute(step.revoked_at)}{cause}"


def build_fades_table(report: FleetReport) -> TextTable:
    rows = [
        [
            format_timestamp(fade.deadline)[:19],
            format_chain(fade.chain_id),
            fade.description,
            describe_fade_status(fade),
            fade.quote_id,
            fade.order_hash,
        ]
        for fade in report.faded_orders
    ]
    return TextTable(["deadline (UTC)", "chain", "why", "status", "quote id", "order hash"], rows, "<<<<<<")


def describe_fade_status(fade: ReportedFade) -> str:
    if (excuse := fade.excuse) is None:
        return "counted"
    source = f"excused: {'incident' if excuse.kind == 'incident' else 'excuse'} {excuse.id}"
    if excuse.start is None:
        return f"{source} names this order"
    end = "onwards" if excuse.end is None else f"to {format_minute(excuse.end)}"
    return f"{source} covers {format_minute(excuse.start)} {end}"
