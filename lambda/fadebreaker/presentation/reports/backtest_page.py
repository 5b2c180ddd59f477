"""A backtest as one HTML page that needs no network."""

from operator import attrgetter

from plotly.io import to_json
from plotly.offline import get_plotlyjs

from fadebreaker.backtest.bands import Band
from fadebreaker.backtest.runner import BacktestResult
from fadebreaker.presentation.reports import backtest_charts as charts
from fadebreaker.presentation.reports import backtest_tables as tables
from fadebreaker.presentation.reports.html import render_template
from fadebreaker.presentation.reports.tables import format_share

_BAND_CHARTS = (
    ("Fades reaching swappers", "allowed_fade_count", "{:,}".format),
    ("Clean fills lost", "lost_fill_count", "{:,}".format),
    ("Time blocked", "blocked_share", format_share),
)


def render_backtest_page(backtest: BacktestResult, *, source: str) -> str:
    fillers = tables.sort_by_fade_rate(backtest.policies[0], backtest.displayed_fillers)
    return render_template(
        "backtest",
        backtest=backtest,
        source=source,
        tables=tables,
        honest_band=Band.HONEST,
        colors=charts.assign_colors(backtest),
        band_charts={
            title: to_json(charts.build_band_chart(backtest, attrgetter(field), format_value))
            for title, field, format_value in _BAND_CHARTS
        },
        timeline_chart=to_json(charts.build_timeline_chart(backtest, fillers)),
        trade_off_chart=backtest.variant_results and to_json(charts.build_trade_off_chart(backtest)),
        point_table=charts.build_point_table(backtest.variant_results),
        rate_charts={
            totals.label: to_json(charts.build_rate_chart(backtest, totals.filler)) for totals in fillers
        },
        plotly_script=get_plotlyjs(),
    )
