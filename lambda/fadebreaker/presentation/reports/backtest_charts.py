"""A backtest's charts. Every name is escaped, and none is used in a template or as a category."""

import html
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import cycle, groupby
from operator import attrgetter
from typing import Any

from plotly.graph_objects import Bar, Figure, Scatter

from fadebreaker.backtest.bands import BAND_LABELS
from fadebreaker.backtest.grid_search import VariantResult, format_settings
from fadebreaker.backtest.runner import BacktestResult
from fadebreaker.backtest.statistics import FillerResult, GroupResult, PolicyResult
from fadebreaker.common.formatting import format_count, format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import DAY
from fadebreaker.presentation.reports.backtest_tables import list_nonempty_bands, sort_by_cost
from fadebreaker.presentation.reports.labels import abbreviate_names
from fadebreaker.presentation.reports.tables import TextTable, format_chain, format_hours
from fadebreaker.services.history.items import merge_spans

# Each color suits the light and the dark theme. The page's style sheet colors the text.
_PALETTE = ("#3b78de", "#e8890c", "#129a74", "#c9529a", "#8a6be0", "#1fa3c4", "#a07f45", "#7b8696")
_GRID, _STRIPE, _TRANSPARENT = "rgba(128,140,160,0.25)", "rgba(128,140,160,0.09)", "rgba(0,0,0,0)"
_ALERT, _INCIDENT = "#e04553", "rgba(128,140,160,0.4)"
_FONT = "-apple-system, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif"
_MAX_BARS_PER_FILLER = 250
_MAX_TOOLTIP_LINE_COUNT = 8

type _Scope = tuple[str, int | None]  # a filler, and a chain id or None for the whole filler


def assign_colors(backtest: BacktestResult) -> dict[str, str]:
    return dict(zip((result.policy for result in backtest.policies), cycle(_PALETTE)))


def _escape_text(text: str) -> str:
    """Plotly reads tags, entities and %{...} in a label, and shows these entities as plain characters."""
    return html.escape(text, quote=False).replace("%", "&#37;")


def _build_figure(traces: Sequence[Any], *, height: int, **layout: Any) -> Figure:
    axis = {"gridcolor": _GRID, "linecolor": _GRID, "zeroline": False, "automargin": True}
    figure = Figure(
        list(traces),
        {
            "template": {},
            "height": height,
            "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
            "font": {"family": _FONT, "size": 12},
            "paper_bgcolor": _TRANSPARENT,
            "plot_bgcolor": _TRANSPARENT,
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
    """A vertical axis with one row for each label, from the top."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": [f"{label}  " for label in labels],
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
        margin={"r": 40},
        bargap=0.28,
        bargroupgap=0.1,
        xaxis={"visible": False, "range": [0, max_value * 1.05], "fixedrange": True},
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


def _group_blocks_by_scope(result: PolicyResult) -> dict[_Scope, list[Sequence[int]]]:
    blocks: dict[_Scope, list[Sequence[int]]] = {}
    for filler in result.fillers:
        blocks[filler.filler, None] = list(filler.blocks)
        for span in filler.chain_blocks:
            blocks.setdefault((filler.filler, span.chain_id), []).append((span.start, span.end))
    return blocks


def _label_timeline_rows(fillers: Sequence[FillerResult], scopes: Collection[_Scope]) -> dict[_Scope, str]:
    """Each filler has a row, followed by one for each chain on which it was blocked."""
    names, labels = abbreviate_names([filler.label for filler in fillers]), dict[_Scope, str]()
    for filler in fillers:
        labels[filler.filler, None] = f"{_escape_text(names[filler.label])}  <b>{filler.fade_rate:.0%}</b>"
        for chain_id in sorted(chain_id for name, chain_id in scopes if chain_id and name == filler.filler):
            labels[filler.filler, chain_id] = f"<i>↳ only on {format_chain(chain_id)}</i>"
    return labels


def build_timeline_chart(backtest: BacktestResult, fillers: Sequence[FillerResult]) -> Figure:
    blocks_by_policy = [_group_blocks_by_scope(result) for result in backtest.policies]
    labels = _label_timeline_rows(fillers, {*blocks for blocks in blocks_by_policy})
    rows, colors = {scope: row for row, scope in enumerate(labels)}, assign_colors(backtest)
    bar_height = 0.76 / len(backtest.policies)
    bars = []
    for index, result in enumerate(backtest.policies):
        gap = (result.end - result.start) // _MAX_BARS_PER_FILLER
        spans = [
            (scope, *span)
            for scope, blocks in blocks_by_policy[index].items()
            if scope in rows
            for span in merge_close_blocks(blocks, gap if len(blocks) > _MAX_BARS_PER_FILLER else 0)
        ]
        bars.append(
            Bar(
                y=[rows[scope] for scope, *_ in spans],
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
                    f"{format_count(count, 'chain block' if chain_id else 'block')}, "
                    f"{format_hours(end - start)} from {format_timestamp(start)}"
                    for (_, chain_id), start, end, count in spans
                ],
                hoverinfo="text",
            )
        )
    stripes = [
        {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row + 0.5}
        | {"fillcolor": _STRIPE, "line": {"width": 0}, "layer": "below"}
        for row in range(0, len(rows), 2)
    ]
    incident_spans = merge_spans(
        (incident.start, incident.end) for result in backtest.policies for incident in result.incidents
    )
    incidents = [
        {"type": "rect", "yref": "paper", "x0": start * 1000, "x1": end * 1000, "y0": 0, "y1": 1}
        | {"fillcolor": _INCIDENT, "line": {"color": _INCIDENT, "width": 1}, "layer": "below"}
        for start, end in incident_spans
    ]
    return _build_figure(
        bars,
        height=56 + len(rows) * max(22, 4 + 10 * len(bars)),
        barmode="overlay",
        shapes=[*stripes, *incidents],
        xaxis=_build_time_axis(backtest) | {"side": "top"},
        yaxis=_build_row_axis(list(labels.values())),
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


def _group_tied_variants(variants: Iterable[VariantResult], *, is_optimal: bool) -> list[list[VariantResult]]:
    """Variants with equal costs are one point of the chart."""
    selected = sort_by_cost(variant for variant in variants if variant.is_pareto_optimal == is_optimal)
    get_costs = attrgetter("totals.allowed_fade_count", "totals.honest_lost_fill_count")
    return [list(group) for _, group in groupby(selected, get_costs)]


def _describe_variant(variant: VariantResult) -> str:
    return escape_control_characters(f"{variant.policy} with {format_settings(variant.varied)}")


def build_point_table(variants: Iterable[VariantResult]) -> TextTable:
    """The key to the numbers in the trade-off chart."""
    rows = [
        [
            str(number),
            _describe_variant(variant),
            f"{variant.totals.allowed_fade_count:,}",
            f"{variant.totals.honest_lost_fill_count:,}",
        ]
        for number, group in enumerate(_group_tied_variants(variants, is_optimal=True), 1)
        for variant in group
    ]
    return TextTable(["point", "unbeaten combination", "fades allowed", "honest fills lost"], rows, "<<>>")


def build_trade_off_chart(backtest: BacktestResult) -> Figure:
    colors = assign_colors(backtest)
    optimal = _group_tied_variants(backtest.variant_results, is_optimal=True)
    dominated = _group_tied_variants(backtest.variant_results, is_optimal=False)
    frontier = Scatter(
        **_get_coordinates([group[0].totals for group in optimal]),
        mode="lines+text",
        line={"color": "#8c97a8", "width": 1.5, "dash": "dot"},
        text=[f"  {number}" for number in range(1, len(optimal) + 1)],
        textposition="top right",
        hoverinfo="skip",
    )
    base_policies = Scatter(
        **_get_coordinates([result.totals for result in backtest.policies]),
        mode="markers",
        marker={"symbol": "diamond-open", "size": 19, "color": list(colors.values())},
        hovertext=[f"{_escape_text(policy)}, as given" for policy in colors],
        hoverinfo="text",
    )
    markers = [
        _build_markers(dominated, colors, size=8, opacity=0.45),
        _build_markers(optimal, colors, size=11),
    ]
    max_lost_count = max(
        4, *(max(trace.x, default=0) for trace in (base_policies, *markers))
    )  # for whole ticks
    figure = _build_figure(
        [frontier, base_policies, *markers],
        height=420,
        margin={"t": 24, "r": 32},
        xaxis={"title": {"text": "Honest fills lost"}, "range": [0, 1.05 * max_lost_count], "nticks": 5},
        yaxis={
            "title": {"text": "Fades reaching swappers", "standoff": 12},
            "tickformat": ",",
            "ticklabelstandoff": 12,
        },
    )
    return figure.update_traces(cliponaxis=False)  # a point at 0 lies on the axis


def _get_coordinates(totals: Sequence[GroupResult]) -> dict[str, list[int]]:
    return {
        "x": [point.honest_lost_fill_count for point in totals],
        "y": [point.allowed_fade_count for point in totals],
    }


def _build_markers(
    groups: Sequence[Sequence[VariantResult]], colors: Mapping[str, str], **marker: float
) -> Scatter:
    return Scatter(
        **_get_coordinates([group[0].totals for group in groups]),
        mode="markers",
        marker={"color": [colors[group[0].policy] for group in groups], **marker},
        hovertext=[_format_point_tooltip(group) for group in groups],
        hoverinfo="text",
    )


def _format_point_tooltip(group: Sequence[VariantResult]) -> str:
    lines = [_escape_text(_describe_variant(variant)) for variant in group[:_MAX_TOOLTIP_LINE_COUNT]]
    if omitted_count := len(group) - len(lines):
        lines.append(f"and {omitted_count:,} more")
    totals = group[0].totals
    costs = (
        f"{totals.allowed_fade_count:,} fades allowed, {totals.honest_lost_fill_count:,} honest fills lost"
    )
    return "<br>".join([*lines, costs])
