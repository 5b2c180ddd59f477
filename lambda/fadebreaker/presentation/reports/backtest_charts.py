"""A backtest's charts. Every name is escaped, and none is used in a template or as a category."""

import html
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

from plotly.graph_objects import Bar, Figure, Scatter

from fadebreaker.backtest.bands import BAND_LABELS
from fadebreaker.backtest.grid_search import VariantResult, format_settings
from fadebreaker.backtest.runner import BacktestResult
from fadebreaker.backtest.statistics import FillerResult, GroupResult
from fadebreaker.common.formatting import format_count, format_timestamp
from fadebreaker.common.timestamps import DAY
from fadebreaker.presentation.reports.backtest_tables import (
    format_varied_values,
    list_nonempty_bands,
    sort_by_cost,
)
from fadebreaker.presentation.reports.tables import format_hours

_PALETTE = ("#2563c9", "#e8890c", "#129a74", "#c2418f", "#7452c8", "#1fa3c4", "#8a6d3b", "#5b6675")
_INK, _MUTED, _GRID, _STRIPE, _ALERT = "#1b2330", "#5b6675", "#e6e9ef", "#f5f6f9", "#d12f3f"
_INCIDENT = "#f9dfa9"
_FONT = "-apple-system, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif"
_LABEL_LENGTH = 30
_MAX_BARS_PER_FILLER = 250
_MAX_POINT_LABELS = 12


def assign_colors(backtest: BacktestResult) -> dict[str, str]:
    return dict(zip((result.policy for result in backtest.policies), cycle(_PALETTE)))


def _escape_text(text: str) -> str:
    """Plotly reads tags, entities and %{...} in a label, and shows these entities as plain characters."""
    return html.escape(text, quote=False).replace("%", "&#37;")


def _format_label(name: str) -> str:
    name = name.removeprefix("https://")
    return _escape_text(name if len(name) <= _LABEL_LENGTH else f"{name[: _LABEL_LENGTH - 9]}…{name[-8:]}")


def _build_figure(traces: Sequence[Any], *, height: int, **layout: Any) -> Figure:
    axis = {"gridcolor": _GRID, "linecolor": _GRID, "zeroline": False, "automargin": True}
    figure = Figure(
        list(traces),
        {
            "template": {},
            "height": height,
            "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
            "font": {"family": _FONT, "size": 12, "color": _MUTED},
            "hoverlabel": {"font": {"family": _FONT}, "align": "left"},
            "showlegend": False,
            "xaxis": axis,
            "yaxis": axis,
        },
    )
    return figure.update_layout(layout)


def _build_time_axis(backtest: BacktestResult) -> dict[str, Any]:
    start, end = (
        min(result.start for result in backtest.policies),
        max(result.end for result in backtest.policies),
    )
    formats = [
        {"dtickrange": [None, DAY * 1000 - 1], "value": "%b %-d %H:%M"},
        {"dtickrange": [DAY * 1000, None], "value": "%b %-d"},
    ]
    return {
        "type": "date",
        "range": [start * 1000, end * 1000],
        "tickformatstops": formats,
        "hoverformat": "%Y-%m-%d %H:%M",
    }


def _build_row_axis(labels: Sequence[str]) -> dict[str, Any]:
    """A vertical axis with one row for each label, from the max_rate."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": [f"{label}  " for label in labels],
        "tickfont": {"color": _INK},
        "range": [len(labels) - 0.5, -0.5],
        "showgrid": False,
        "fixedrange": True,
    }


def build_band_chart(
    backtest: BacktestResult, get_value: Callable[[GroupResult], float], format_value: Callable[[float], str]
) -> Figure:
    bands, colors = list_nonempty_bands(backtest), assign_colors(backtest)
    values = {
        result.policy: [get_value(result.bands[band]) for band in bands] for result in backtest.policies
    }
    bars = [
        Bar(
            x=amounts,
            y=list(range(len(bands))),
            orientation="h",
            marker={"color": colors[policy], "cornerradius": 2},
            text=[format_value(amount) for amount in amounts],
            textposition="outside",
            textfont={"color": _INK},
            constraintext="none",
            cliponaxis=False,
            hovertext=_escape_text(policy),
            hoverinfo="text",
        )
        for policy, amounts in values.items()
    ]
    max_value = max(map(max, values.values())) or 1
    return _build_figure(
        bars,
        height=16 + len(bands) * (18 + 19 * len(bars)),
        bargap=0.28,
        bargroupgap=0.1,
        xaxis={"visible": False, "range": [0, max_value * 1.22], "fixedrange": True},
        yaxis=_build_row_axis([BAND_LABELS[band] for band in bands]),
    )


def merge_close_blocks(blocks: Sequence[Sequence[int]], gap: int) -> list[tuple[int, int, int]]:
    """Merge blocks less than `gap` seconds apart. Return each start, end and block count."""
    merged: list[tuple[int, int, int]] = []
    for start, end in blocks:
        if merged and start - merged[-1][1] < gap:
            merged[-1] = (merged[-1][0], end, merged[-1][2] + 1)
        else:
            merged.append((start, end, 1))
    return merged


def build_timeline_chart(backtest: BacktestResult, fillers: Sequence[FillerResult]) -> Figure:
    rows, colors = {filler.filler: row for row, filler in enumerate(fillers)}, assign_colors(backtest)
    bar_height = 0.76 / len(backtest.policies)
    bars = []
    for index, result in enumerate(backtest.policies):
        gap = (result.end - result.start) // _MAX_BARS_PER_FILLER
        spans = [
            (rows[filler.filler], *span)
            for filler in result.fillers
            if filler.filler in rows
            for span in merge_close_blocks(
                filler.blocks, gap if len(filler.blocks) > _MAX_BARS_PER_FILLER else 0
            )
        ]
        bars.append(
            Bar(
                y=[row for row, *_ in spans],
                base=[start * 1000 for _, start, _, _ in spans],
                x=[(end - start) * 1000 for _, start, end, _ in spans],
                orientation="h",
                offset=index * bar_height - 0.38,
                width=bar_height * 0.8,
                # The outline keeps a 15-minute block visible on a 14-day axis.
                marker={
                    "color": colors[result.policy],
                    "line": {"color": colors[result.policy], "width": 0.7},
                },
                hovertext=[
                    f"{format_count(count, 'block')}, "
                    f"{format_hours(end - start)} from {format_timestamp(start)}"
                    for _, start, end, count in spans
                ],
                hoverinfo="text",
            )
        )
    stripes = [
        {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row + 0.5}
        | {"fillcolor": _STRIPE, "line": {"width": 0}, "layer": "below"}
        for row in range(0, len(rows), 2)
    ]
    incident_spans = {
        (incident.start, incident.end) for result in backtest.policies for incident in result.incidents
    }
    incidents = [
        {"type": "rect", "yref": "paper", "x0": start * 1000, "x1": end * 1000, "y0": 0, "y1": 1}
        | {"fillcolor": _INCIDENT, "line": {"color": _INCIDENT, "width": 1}, "layer": "below"}
        for start, end in sorted(incident_spans)
    ]
    return _build_figure(
        bars,
        height=56 + len(rows) * max(22, 4 + 10 * len(bars)),
        barmode="overlay",
        shapes=[*stripes, *incidents],
        xaxis=_build_time_axis(backtest) | {"side": "top"},
        yaxis=_build_row_axis(
            [f"{_format_label(filler.filler)}  <b>{filler.fade_rate:.0%}</b>" for filler in fillers]
        ),
    )


def build_rate_chart(backtest: BacktestResult, filler: str) -> Figure:
    """One policy shows at a time; the page switches between them by `legendgroup`."""
    colors, time_axis = assign_colors(backtest), _build_time_axis(backtest)
    traces, max_rate = [], 0.0
    for index, result in enumerate(backtest.policies):
        points, threshold = backtest.rates[result.policy].get(filler, []), result.settings.threshold
        shared = {"mode": "lines", "legendgroup": str(index), "visible": not index}
        traces += [
            Scatter(
                x=[time * 1000 for time, _ in points],
                y=[None if rate is None else round(rate, 4) for _, rate in points],
                line={"color": colors[result.policy], "width": 1.2},
                hoverinfo="x+y",
                **shared,
            ),
            Scatter(
                x=time_axis["range"],
                y=[threshold, threshold],
                line={"color": _ALERT, "width": 1.2, "dash": "4px,3px"},
                hoverinfo="skip",
                **shared,
            ),
        ]
        max_rate = max(max_rate, 1.7 * threshold, *(1.05 * rate for _, rate in points if rate))
    return _build_figure(
        traces,
        height=124,
        font={"size": 10},
        xaxis=time_axis | {"nticks": 4, "showgrid": False},
        yaxis={
            "range": [0, max_rate],
            "tickformat": ".0%",
            "hoverformat": ".1%",
            "nticks": 4,
            "fixedrange": True,
        },
    )


def build_trade_off_chart(backtest: BacktestResult) -> Figure:
    colors = assign_colors(backtest)
    optimal = sort_by_cost(point for point in backtest.variant_results if point.is_pareto_optimal)
    dominated = [point for point in backtest.variant_results if not point.is_pareto_optimal]
    frontier = Scatter(
        **_get_coordinates([point.totals for point in optimal]),
        mode="lines",
        line={"color": "#b4bcc8", "width": 1.5, "dash": "dot"},
        hoverinfo="skip",
    )
    base_policies = Scatter(
        **_get_coordinates([result.totals for result in backtest.policies]),
        mode="markers",
        marker={"symbol": "diamond-open", "size": 19, "color": list(colors.values())},
        hovertext=[f"{_escape_text(policy)}, as given" for policy in colors],
        hoverinfo="text",
    )
    # Variants with equal totals have the same coordinates, so only the first gets a label.
    points_by_position = {
        (point.totals.allowed_fade_count, point.totals.honest_lost_fill_count): point
        for point in reversed(optimal)
    }
    labels = [
        {"x": lost, "y": allowed, "text": _escape_text(format_varied_values(point)), "showarrow": False}
        | {"xanchor": "left", "yanchor": "bottom", "xshift": 6, "yshift": 3, "font": {"color": _INK}}
        for (allowed, lost), point in points_by_position.items()
    ]
    return _build_figure(
        [
            frontier,
            base_policies,
            _build_markers(dominated, colors, size=8, opacity=0.35),
            _build_markers(optimal, colors, size=11),
        ],
        height=420,
        annotations=labels if len(labels) <= _MAX_POINT_LABELS else [],
        xaxis={"title": {"text": "Honest fills lost"}, "rangemode": "tozero"},
        yaxis={"title": {"text": "Fades reaching swappers", "standoff": 12}, "tickformat": ","},
    )


def _get_coordinates(totals: Sequence[GroupResult]) -> dict[str, list[int]]:
    return {
        "x": [point.honest_lost_fill_count for point in totals],
        "y": [point.allowed_fade_count for point in totals],
    }


def _build_markers(points: Sequence[VariantResult], colors: Mapping[str, str], **marker: float) -> Scatter:
    return Scatter(
        **_get_coordinates([point.totals for point in points]),
        mode="markers",
        marker={"color": [colors[point.policy] for point in points], **marker},
        hovertext=[
            f"{_escape_text(point.policy)} with {_escape_text(format_settings(point.varied))}<br>"
            f"{point.totals.allowed_fade_count:,} fades allowed, "
            f"{point.totals.honest_lost_fill_count:,} honest fills lost"
            for point in points
        ],
        hoverinfo="text",
    )
