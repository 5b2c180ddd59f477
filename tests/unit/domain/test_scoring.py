"""`compute_scores`, the watchlist and the check for missing clean fills."""

from random import Random

import pytest

from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from fadebreaker.domain.decisions.scoring import (
    OverdueOrders,
    are_clean_fills_missing,
    compute_scores,
    compute_watchlist_stats,
)
from tests.support.factories import NOW, make_order, make_orders, make_policy, make_state, make_window

BLOCKED = make_state(block_started_at=NOW - HOUR, blocked_until=NOW + HOUR, window_start=NOW + HOUR, level=1)


def score_orders(orders, state=None, *, now=NOW, loaded_through=None, policy=STANDARD, overdue=None):
    window = make_window(orders, policy)
    return compute_scores(window, state or make_state(), now, loaded_through or now, policy, overdue)


@pytest.mark.parametrize(("clean", "faded", "expected"), [(0, 0, 1 / 20), (10, 3, 4 / 33), (150, 2, 3 / 120)])
def test_fade_rate_adds_prior_to_newest_100_orders(clean, faded, expected):
    assert score_orders(make_orders(clean=clean, faded=faded))[0].fade_rate == expected


@pytest.mark.parametrize(
    ("deadline", "expected"),
    [(NOW - HOUR, (0, 0)), (NOW - HOUR + 1, (1, 0)), (NOW - 60, (1, 0)), (NOW - 59, (0, 1))],
)
def test_fade_counts_in_flight_until_block_ends_and_in_fade_rate_afterwards(deadline, expected):
    state = make_state(block_started_at=NOW - HOUR, window_start=NOW - 60)

    scores, _ = score_orders([make_order(deadline=deadline, faded=True)], state)

    assert (scores.in_flight_fade_count, scores.fade_count) == expected


def test_in_flight_interval_stays_open_while_one_of_its_orders_is_overdue():
    overdue = OverdueOrders([NOW - 30 * MINUTE], NOW - 30 * MINUTE)

    scores, state = score_orders(make_orders(faded=1), BLOCKED, overdue=overdue)

    assert (scores.in_flight_pending_count, state.in_flight_watermark) == (1, 0)
    assert score_orders(make_orders(faded=1), BLOCKED)[1].in_flight_watermark == NOW


@pytest.mark.parametrize(("age_seconds", "expected"), [(2 * HOUR - 1, 0), (2 * HOUR, 1)])
def test_recovery_counts_order_once_lag_has_passed(age_seconds, expected):
    assert score_orders([make_order(deadline=NOW - age_seconds)])[0].new_completion_count == expected


@pytest.mark.parametrize(("policy_name", "expected"), [("standard", 0), ("naive", 1)])
def test_fill_during_block_is_completion_only_if_any_order_recovers(policy_name, expected):
    scores, _ = score_orders(make_orders(clean=1), BLOCKED, now=NOW + 3 * HOUR, policy=BUILT_IN[policy_name])

    assert scores.new_completion_count == expected


@pytest.mark.parametrize(("policy", "expected"), [(make_policy(fade_run=4), 1), (BUILT_IN["strict"], 4)])
def test_consecutive_fades_continue_across_block_only_with_probation(policy, expected):
    state = make_state(window_start=NOW - HOUR)
    orders = make_orders(clean=1, faded=3, ending=NOW - 2 * HOUR) + make_orders(faded=1)

    assert score_orders(orders, state, policy=policy)[0].consecutive_fade_count == expected


@pytest.mark.parametrize("seed", range(20))
def test_recovery_counts_each_order_once_and_no_watermark_passes_loaded_data(seed):
    random, policy = Random(seed), make_policy(window_orders=5)
    orders = [
        make_order(deadline=NOW + random.randrange(4 * HOUR), faded=random.random() < 0.3) for _ in range(80)
    ]
    state, now, loaded_through, fade_count, order_count = make_state(), NOW, NOW - 1, 0, 0

    while now < NOW + 9 * HOUR:
        now += random.randrange(1, 30 * MINUTE)
        loaded_through = max(loaded_through, now - random.randrange(1, 3 * HOUR))
        loaded = [order for order in orders if order.deadline <= loaded_through]
        scores, state = score_orders(loaded, state, now=now, loaded_through=loaded_through, policy=policy)
        fade_count, order_count = (
            fade_count + scores.new_fade_count,
            order_count + scores.new_completion_count,
        )
        watermarks = state.in_flight_watermark, state.recovery_watermark, state.evaluation_watermark
        assert max(watermarks) <= loaded_through

    assert (fade_count, order_count) == (sum(not order.is_filled for order in orders), len(orders))


@pytest.mark.parametrize(
    ("clean", "faded", "expected"), [(8, 1, False), (9, 1, True), (47, 3, True), (48, 3, False)]
)
def test_watchlist_needs_10_orders_and_chronic_rate_of_6_percent(clean, faded, expected):
    window = make_window(make_orders(clean=clean, faded=faded, ending=NOW - 2 * HOUR) + make_orders(faded=5))

    assert compute_watchlist_stats(window, NOW, STANDARD).is_watchlisted is expected


@pytest.mark.parametrize(("every", "expected"), [(MINUTE, 1), (2 * MINUTE, 0)])
def test_address_is_saturated_when_all_its_counted_orders_are_within_lag(every, expected):
    window = make_window(make_orders(clean=150, every=every))

    assert compute_watchlist_stats(window, NOW, STANDARD).saturated_address_count == expected


@pytest.mark.parametrize(("fade_interval", "expected"), [(HOUR, True), (MINUTE, False)])
def test_clean_fills_are_missing_only_if_fades_keep_their_usual_frequency(fade_interval, expected):
    loaded_through = NOW - 4 * HOUR
    history = make_orders(clean=80, ending=loaded_through, every=6 * MINUTE)
    history += make_orders(faded=8, ending=loaded_through, every=HOUR)

    window = make_window(history + make_orders(faded=3, every=fade_interval))

    assert are_clean_fills_missing(window, loaded_through) is expected
