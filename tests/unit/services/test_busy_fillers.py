"""Fillers with more orders on one address than `window_orders`, or with very many addresses."""

import pytest
from msgspec.structs import replace

from fadebreaker.backtest.history import build_history
from fadebreaker.backtest.replay import replay_history
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from tests.support.factories import NOW, make_address, make_order, make_orders

STRICT = BUILT_IN["strict"]


def make_fades_then_fills(orders_per_hour, hour_count):
    """Five fades that block at NOW, followed by clean fills only."""
    fills = make_orders(
        clean=orders_per_hour * hour_count, ending=NOW + hour_count * HOUR, every=HOUR // orders_per_hour
    )
    return make_orders(faded=5, ending=NOW - MINUTE) + fills


@pytest.mark.parametrize("orders_per_hour", [60, 400])
@pytest.mark.parametrize("load_seconds", [10 * MINUTE, HOUR])
def test_busy_filler_returns_to_level_0(harness, orders_per_hour, load_seconds):
    harness.add_orders(make_fades_then_fills(orders_per_hour, 4))
    levels = []

    for now in range(NOW, NOW + 3 * HOUR + 20 * MINUTE, 10 * MINUTE):
        harness.loaded_through = now - now % load_seconds
        harness.run_sweep(now)
        levels.append(harness.get_state().level)

    assert levels == [1] * 19 + [0]


@pytest.mark.parametrize("policy", [STANDARD, STRICT], ids=["standard", "strict"])
@pytest.mark.parametrize("load_every", [None, HOUR])
def test_busy_filler_returns_to_level_0_in_backtest(policy, load_every):
    history = build_history(make_fades_then_fills(120, 5), None, policy)

    [filler] = replay_history(history, policy, load_every=load_every).fillers

    assert [decision.action for _, decision in filler.changes] == ["block", "decay"]


def test_evicted_fade_resets_recovery(harness):
    harness.put_state(level=1, clean_runs=5)
    harness.add_orders(make_orders(clean=1, faded=1, ending=NOW - 3 * HOUR), make_orders(clean=100))

    harness.run_sweep()

    assert (harness.get_state().level, harness.get_state().clean_runs) == (1, 0)
    assert harness.store.get_record("acme").details.reason == "streak_reset"


def test_probation_score_counts_orders_that_one_load_evicts(harness):
    harness.policy = replace(STRICT, score_credit=100)
    harness.add_orders(make_orders(faded=1, ending=NOW - 2 * HOUR), make_orders(clean=300))

    harness.run_sweep()

    assert harness.get_state().probation.score == pytest.approx(1 - 300 * STRICT.score_per_clean)


class CountingAddress(str):
    """Counts its comparisons and dictionary lookups."""

    __slots__ = ()
    operation_count = 0

    def __eq__(self, other):
        CountingAddress.operation_count += 1
        return super().__eq__(other)

    def __hash__(self):
        CountingAddress.operation_count += 1
        return super().__hash__()


def make_fades_on_new_addresses(fade_count, every):
    return [
        make_order(
            deadline=NOW - (fade_count - index) * every,
            faded=True,
            filler_id="acme",
            address=CountingAddress(make_address("acme", index)),
        )
        for index in range(fade_count)
    ]


def test_sweep_work_is_linear_in_address_count(harness):
    harness.add_orders(make_fades_on_new_addresses(500, every=1))
    CountingAddress.operation_count = 0

    report = harness.run_sweep(dry_run=True)

    assert report.fillers[0].action == "block"
    assert CountingAddress.operation_count < 500 * 30


def test_backtest_work_is_linear_in_address_count():
    policy = replace(STANDARD, prior_orders=1000, threshold=0.99)  # so that no order is prevented
    history = build_history(make_fades_on_new_addresses(500, every=3 * DAY // 500), None, policy)
    CountingAddress.operation_count = 0

    [filler] = replay_history(history, policy).fillers

    assert filler.allowed_fade_count == 500
    assert CountingAddress.operation_count < 500 * 30
