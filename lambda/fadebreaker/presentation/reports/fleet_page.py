"""`report` as one HTML page. Its charts are CSS, so it has no script and suits an email attachment."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from math import floor, log10

from msgspec import Struct

from fadebreaker.common.timestamps import HOUR
from fadebreaker.presentation.reports import fleet_tables as tables
from fadebreaker.presentation.reports.html import render_template
from fadebreaker.presentation.reports.tables import format_hours, format_share
from fadebreaker.services.history.report_model import DayCoverage, DayTotals, FillerTotals, FleetReport

MAX_SHOWN_FILLER_COUNT = 100
_MAX_DATE_LABEL_COUNT = 5
# The upper edge of each color of the heat map but the last.
_RATE_EDGES = (0.05, 0.11, 0.16, 0.30)


class ChartColumn(Struct, frozen=True):
    day: DayTotals
    heights: list[float]  # one percentage for each series, bottom first
    tooltip: str


class DailyChart(Struct, frozen=True):
    columns: list[ChartColumn]
    tick_labels: list[str]  # top first


def render_fleet_page(report: FleetReport) -> str:
    days = report.days
    label_step = -(-len(days) // _MAX_DATE_LABEL_COUNT)
    return render_template(
        "report",
        report=report,
        tables=tables,
        fillers=sorted(report.fillers[:MAX_SHOWN_FILLER_COUNT], key=lambda filler: -(filler.fade_rate or 0)),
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
    )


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
    half_range = max(1, *(sum(get_values(day)) / 2 for day in days))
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
