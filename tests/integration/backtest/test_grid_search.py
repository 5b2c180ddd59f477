import multiprocessing
import os
import subprocess
import sys

import pytest

from fadebreaker.backtest.grid_search import build_variants, mark_pareto_optimal, run_grid_search
from fadebreaker.backtest.statistics import Delivery, measure_policy
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from tests.support.backtests import generate_history, make_outage_history

GRID_SEARCH_SCRIPT = """
import multiprocessing, sys
from fadebreaker.backtest.grid_search import run_grid_search, build_variants
from fadebreaker.backtest.statistics import Delivery
from fadebreaker.domain.decisions.policy import STANDARD
from tests.support.backtests import generate_history

multiprocessing.set_start_method(sys.argv[1])
variants = build_variants([STANDARD], {"threshold": [0.08, 0.2]})
histories = {"standard": generate_history(1, days=2)}
points = run_grid_search(histories, variants, Delivery(load_every=3600))
print([point.totals for point in points])
"""


def test_mark_pareto_optimal_rejects_only_dominated_costs():
    costs = {(1, 9): True, (5, 5): True, (5, 6): False, (6, 5): False, (9, 1): True, (9, 9): False}

    assert mark_pareto_optimal(list(costs)) == list(costs.values())
    assert mark_pareto_optimal([(2, 2), (2, 2)]) == [True, True]


def test_build_variants_applies_every_combination_to_every_policy():
    axes = {"threshold": [0.1, 0.2], "base_block_seconds": ["5m", 3600]}

    variants = build_variants([STANDARD, BUILT_IN["naive"]], axes)

    assert [
        (variant.policy.any_order_recovers, variant.policy.threshold, variant.policy.base_block_seconds)
        for variant in variants
    ] == [(naive, limit, block) for naive in (False, True) for limit in (0.1, 0.2) for block in (300, 3600)]


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_results_are_equal_under_every_start_method(method):
    history = generate_history(1, days=2)
    expected = [
        measure_policy(history, variant.policy, Delivery(load_every=3600))[0].totals
        for variant in build_variants([STANDARD], {"threshold": [0.08, 0.2]})
    ]

    process = subprocess.run(
        [sys.executable, "-c", GRID_SEARCH_SCRIPT, method], capture_output=True, text=True, check=True
    )

    assert expected[0] != expected[1]
    assert (process.stdout.strip(), process.stderr) == (str(expected), "")


class _ExitOnUnpickle:
    def __reduce__(self):
        return os._exit, (1,)


def test_grid_search_raises_when_worker_exits():
    [variant] = build_variants([STANDARD], {"threshold": [0.1]})

    with pytest.raises(ServiceUnavailableError, match="--jobs"):
        run_grid_search({}, [type(variant)(_ExitOnUnpickle(), {})], Delivery())


def test_grid_search_counts_fills_lost_after_outage_as_honest():
    variants = build_variants([STANDARD], {"incident_detection": [False, True]})

    undetected, detected = run_grid_search({"standard": make_outage_history()}, variants, Delivery(), jobs=1)

    assert undetected.totals.honest_lost_fill_count == undetected.totals.lost_fill_count
    assert undetected.totals.honest_lost_fill_count > detected.totals.honest_lost_fill_count
