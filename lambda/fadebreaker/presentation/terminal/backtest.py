"""The text that `backtest` prints."""

from collections.abc import Iterator

from fadebreaker.backtest.runner import BacktestResult
from fadebreaker.presentation.reports import backtest_tables as tables
from fadebreaker.presentation.reports.tables import build_incidents_table, move_long_names_last
from fadebreaker.presentation.terminal.layout import (
    format_titled_table,
    join_paragraphs,
    wrap_lines,
)


def format_backtest(backtest: BacktestResult, *, all_fillers: bool = False) -> str:
    return join_paragraphs(_iterate_paragraphs(backtest, all_fillers))


def _iterate_paragraphs(backtest: BacktestResult, all_fillers: bool) -> Iterator[str]:
    yield wrap_lines(tables.describe_input(backtest))
    if not all_fillers and (selection := tables.describe_selection(backtest)):
        yield wrap_lines([f"{selection} --all-fillers and --json list every one."])
    for result in backtest.policies:
        fillers = tables.sort_by_fade_rate(result, None if all_fillers else backtest.displayed_fillers)
        table = move_long_names_last(tables.build_fillers_table(fillers))
        yield format_titled_table(f"Fillers under {result.policy}", table)
        yield wrap_lines(tables.list_remarks(result))
        table = move_long_names_last(tables.build_chain_blocks_table(result))
        yield format_titled_table(f"Chain blocks under {result.policy}", table)
        yield format_titled_table(f"Incidents under {result.policy}", build_incidents_table(result.incidents))
        yield format_titled_table(
            f"Revocations under {result.policy}", tables.build_revocations_table(result)
        )
    # The totals come last, so that they stay on the screen.
    yield format_titled_table("By band", tables.build_bands_table(backtest))
    yield format_titled_table("Totals", tables.build_totals_table(backtest))
    yield wrap_lines(
        f"{result.policy} is {changes}."
        for result in backtest.policies
        if (changes := tables.describe_policy_changes(result.settings))
    )
    yield wrap_lines([tables.COLUMN_LEGEND])
    if backtest.variant_results:
        yield format_titled_table("Grid search", tables.build_grid_search_table(backtest.variant_results))
        yield wrap_lines([tables.GRID_SEARCH_LEGEND])
