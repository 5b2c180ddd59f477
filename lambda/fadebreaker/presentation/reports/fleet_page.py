"""`report` as one HTML page. Its charts are CSS, so it has no script and suits an email attachment."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from functools import partial
from math import floor, log10

from msgspec import Struct

from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.presentation.reports import fleet_tables as tables
from fadebreaker.presentation.reports.html import render_template
from fadebreaker.presentation.reports.tables import format_hours, format_number, format_share
from fadebreaker.services.history.report_model import DayCoverage, DayTotals, FillerTotals, FleetReport

_USUAL_FILLER_COUNT = 100
_MAX_DATE_LABEL_COUNT = 5
# The upper edge of each color of the heat map but the last.
_RATE_EDGES = (0.05, 0.11, 0.16, 0.30)
_HIGH_RATE = _RATE_EDGES[1]
_FILLER_COLUMNS: dict[str, Callable[[FillerTotals], str]] = {
    "fade rate": lambda filler: format_share(filler.fade_rate),
    "orders": lambda filler: format_number(filler.order_count),
    "fades": lambda filler: format_number(filler.fade_count),
    "filled late": lambda filler: format_number(filler.fade_split.filled_late_count),
    "excused": lambda filler: format_number(filler.excused_fade_count),
    "blocks": lambda filler: format_number(filler.block_count),
    "blocked": lambda filler: format_hours(filler.blocked_seconds),
}


class ChartColumn(Struct, frozen=True):
    day: DayTotals
    heights: list[float]  # one percentage for each series, bottom first
    tooltip: str


class DailyChart(Struct, frozen=True):
    columns: list[ChartColumn]
    tick_labels: list[str]  # top first


def render_fleet_page(report: FleetReport) -> str:
    days = _trim_empty_days(report.days)
    label_step = len(days) // _MAX_DATE_LABEL_COUNT + 1
    return render_template(
        "report",
        report=report,
        tables=tables,
        days=days,
        fillers=_select_fillers(report.fillers),
        filler_columns=_FILLER_COLUMNS | tables.get_chain_block_columns(report),
        incident_bands=_list_incident_bands(report, days) if days else [],
        date_labels={day.date: _format_date(day) for day in days[label_step // 2 :: label_step]},
        format_date=_format_date,
        list_heat_cells=partial(_list_heat_cells, days),
        rate_labels=[*(f"up to {edge:.0%}" for edge in _RATE_EDGES), f"above {_RATE_EDGES[-1]:.0%}"],
        rate_chart=_build_chart(
            days,
            lambda day: [100 * (day.fade_rate or 0)],
            lambda day: f"fade rate {format_share(day.fade_rate)}",
            "%",
        ),
        order_chart=_build_chart(days, _split_orders, _describe_orders, ""),
        block_chart=_build_chart(
            days,
            lambda day: [(day.blocked_seconds or 0) / HOUR],
            lambda day: (
                f"blocked for {format_hours(day.blocked_seconds)}" if day.blocked_seconds else "not blocked"
            ),
            " h",
        ),
        chain_block_chart=_build_chart(
            days,
            lambda day: [(day.chain_blocked_seconds or 0) / HOUR],
            lambda day: f"blocked on a chain for {format_hours(day.chain_blocked_seconds)}",
            " h",
        ),
    )


def _trim_empty_days(days: Sequence[DayTotals]) -> Sequence[DayTotals]:
    """Drop the days before the first and after the last one with data or a block."""
    indexes = [index for index, day in enumerate(days) if day.block_count is not None]
    return days[indexes[0] : indexes[-1] + 1] if indexes else []


def _select_fillers(fillers: Sequence[FillerTotals]) -> list[FillerTotals]:
    """Return those with the highest fade rates, and every other that was blocked or has a high rate."""
    ranked = sorted(fillers, key=lambda filler: filler.fade_rate or 0, reverse=True)
    return [
        filler
        for rank, filler in enumerate(ranked)
        if rank < _USUAL_FILLER_COUNT
        or (filler.fade_rate or 0) > _HIGH_RATE
        or filler.block_count
        or filler.blocked_seconds
        or filler.has_chain_blocks
    ]


def _list_incident_bands(report: FleetReport, days: Sequence[DayTotals]) -> list[tuple[float, float]]:
    """Return each incident's left edge and width, as percentages of an axis that spans `days`."""
    axis_start = datetime.fromisoformat(days[0].date).replace(tzinfo=UTC).timestamp()

    def get_position(time: int) -> float:
        return min(max(100 * (time - axis_start) / (len(days) * DAY), 0), 100)

    edges = [
        (get_position(incident.start), get_position(report.until if incident.open else incident.end))
        for incident in report.incidents
    ]
    return [(round(left, 3), round(right - left, 3)) for left, right in edges if right > left]


def _format_date(day: DayTotals) -> str:
    parsed = date.fromisoformat(day.date)
    return f"{parsed:%b} {parsed.day}"


def _list_heat_cells(days: Sequence[DayTotals], filler: FillerTotals) -> list[tuple[str, str]]:
    """Return the CSS class and the tooltip of each day."""
    cells = {
        day.date: (
            f"r{bisect_left(_RATE_EDGES, day.fade_rate)}",
            f"{day.date}: {day.fade_count} of {day.order_count} faded",
        )
        for day in filler.days
        if day.fade_rate is not None
    }
    return [
        cells.get(day.date)
        or (day.coverage, f"{day.date}: no {'data' if day.coverage is DayCoverage.NONE else 'orders'}")
        for day in days
    ]


def _split_orders(day: DayTotals) -> list[float]:
    fade_count, excused_count = day.fade_count or 0, day.excused_fade_count or 0
    return [(day.order_count or 0) - fade_count - excused_count, fade_count, excused_count]


def _describe_orders(day: DayTotals) -> str:
    return "{:,} filled on time, {:,} faded, {:,} excused".format(*_split_orders(day))


def _build_chart(
    days: Sequence[DayTotals],
    get_values: Callable[[DayTotals], list[float]],
    describe_values: Callable[[DayTotals], str],
    unit: str,
) -> DailyChart:
    half_range = max([1, *(sum(get_values(day)) / 2 for day in days)])
    magnitude = 10 ** floor(log10(half_range))
    factors = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)
    step = next(candidate for factor in factors if (candidate := round(factor * magnitude)) >= half_range)
    columns = [
        ChartColumn(
            day,
            [round(50 * value / step, 2) for value in get_values(day)],
            ", ".join(
                filter(
                    None, ["" if day.order_count is None else describe_values(day), tables.describe_day(day)]
                )
            ),
        )
        for day in days
    ]
    return DailyChart(columns, [f"{multiple * step:,}{unit}" for multiple in (2, 1, 0)])
