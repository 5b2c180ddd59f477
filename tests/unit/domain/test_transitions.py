"""`decide_transition`, `decide_live` and the fleet cap."""

from random import Random

import pytest

from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.domain.decisions.fleet import decide_fleet
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.decisions.transitions import (
    ESCALATIONS,
    Action,
    Reason,
    decide_live,
    decide_transition,
    list_counted_fades,
)
from tests.support.factories import NOW, make_order, make_orders, make_policy, make_state, make_window


def decide_orders(orders, *, policy=STANDARD, overdue=None, **state_fields):
    return decide_transition(
        make_window(orders, policy), make_state(**state_fields), NOW, NOW, policy, overdue
    )


def decide_during_block(orders, blocked_until, **fields):
    return decide_orders(
        orders, block_started_at=NOW - HOUR, blocked_until=blocked_until, window_start=blocked_until, **fields
    )


@pytest.mark.parametrize(("clean", "expected"), [(2, Action.BLOCK), (3, Action.NONE)])
def test_rate_blocks_only_above_threshold(clean, expected):
    assert decide_orders(make_orders(clean=clean, faded=2)).action is expected


@pytest.mark.parametrize(
    ("level", "duration_seconds", "next_level"), [(0, 15 * MINUTE, 1), (3, 2 * HOUR, 4), (7, 32 * HOUR, 7)]
)
def test_block_duration_doubles_up_to_max_level(level, duration_seconds, next_level):
    state = decide_orders(make_orders(faded=3), level=level, clean_runs=4).state

    assert state.blocked_until == state.window_start == NOW + duration_seconds
    assert (state.level, state.clean_runs, state.block_started_at) == (next_level, 0, NOW)


@pytest.mark.parametrize(
    ("faded", "expected"), [(1, (Action.KEEP, NOW + 60, 1)), (2, (Action.EXTEND, NOW + 60 + 30 * MINUTE, 2))]
)
def test_in_flight_rate_above_threshold_extends_block(faded, expected):
    decision = decide_during_block(make_orders(faded=faded), NOW + 60, level=1)

    assert (decision.action, decision.state.blocked_until, decision.state.level) == expected


@pytest.mark.parametrize(("policy_name", "limit_hours"), [("standard", 64), ("strict", 64), ("naive", 1024)])
def test_extension_ends_at_most_two_longest_durations_ahead(policy_name, limit_hours):
    policy, limit = BUILT_IN[policy_name], NOW + limit_hours * HOUR

    decisions = [
        decide_during_block(make_orders(faded=5), end, level=policy.max_level, policy=policy)
        for end in (limit - 1, limit)
    ]

    assert [(decision.action, decision.state.blocked_until) for decision in decisions] == [
        (Action.EXTEND, limit),
        (Action.KEEP, limit),
    ]


def test_in_flight_fades_that_load_after_block_has_ended_start_new_block():
    decision = decide_during_block(make_orders(faded=2), NOW - 60, level=1)

    assert (decision.action, decision.scores.fade_count) == (Action.BLOCK, 0)
    assert decision.state.blocked_until == NOW + 30 * MINUTE


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"exempt_until": NOW + 1}, Reason.EXEMPT),
        ({"evaluated_order_count": 30}, Reason.AWAITING_DATA),
        ({"overdue": OverdueOrders([NOW - HOUR] * 11, NOW - HOUR)}, Reason.AWAITING_DATA),
        ({"last_evaluated_at": NOW + 1}, Reason.SUPERSEDED),
    ],
)
def test_block_is_suppressed_with_its_reason(fields, expected):
    if "evaluated_order_count" in fields:
        fields |= {"evaluation_watermark": NOW}  # no load since the last evaluation

    decision = decide_orders(make_orders(faded=3), **fields)

    assert (decision.action, decision.reason, decision.state.blocked_until) == (Action.NONE, expected, 0)


def test_consecutive_fades_block_below_threshold_for_minimum_duration():
    decision = decide_orders(make_orders(clean=90, faded=4), policy=make_policy(fade_run=4))

    assert (decision.reason, decision.state.blocked_until) == (Reason.FADE_RUN, NOW + HOUR)


@pytest.mark.parametrize(
    ("clean", "faded", "clean_runs", "expected"),
    [(0, 0, 3, (2, 3)), (1, 0, 3, (2, 4)), (1, 0, 5, (1, 0)), (9, 1, 5, (2, 0))],
)
def test_recovery_needs_fill_and_no_fade(clean, faded, clean_runs, expected):
    orders = make_orders(clean=clean, faded=faded, ending=NOW - 2 * HOUR)

    state = decide_orders(orders, level=2, clean_runs=clean_runs).state

    assert (state.level, state.clean_runs) == expected


def test_live_decision_needs_consecutive_fades_and_moves_no_watermark():
    too_few, enough = (
        decide_live(make_window(make_orders(faded=faded)), make_state(), NOW, NOW, STANDARD)
        for faded in (2, 3)
    )

    assert (too_few, enough.action) == (None, Action.BLOCK)
    assert enough.state.in_flight_watermark == enough.state.recovery_watermark == 0


def test_fleet_cap_withholds_block_with_lowest_rate():
    windows = {name: make_window(make_orders(faded=count)) for name, count in (("a", 4), ("b", 3), ("c", 5))}
    states = dict.fromkeys(windows, make_state())

    decisions = decide_fleet(windows, windows, states, now=NOW, loaded_through=NOW, policy=STANDARD).decisions

    assert [decision.action for decision in decisions.values()] == ["block", "withheld", "block"]
    assert (decisions["b"].state.level, decisions["b"].state.window_start) == (0, 0)


@pytest.mark.parametrize("policy_name", BUILT_IN)
@pytest.mark.parametrize("seed", range(10))
def test_no_fade_counts_in_rates_of_two_escalations_and_repeated_run_changes_nothing(policy_name, seed):
    random, policy = Random(seed), BUILT_IN[policy_name]
    orders = [
        make_order(deadline=NOW + random.randrange(6 * HOUR), faded=random.random() < 0.5) for _ in range(90)
    ]
    state, counted_ids = make_state(), []

    for now in range(NOW, NOW + 7 * HOUR, 10 * MINUTE):
        window = make_window([order for order in orders if order.deadline < now], policy)
        decision = decide_transition(window, state, now, now - 1, policy)
        state = decision.state
        if decision.action in ESCALATIONS and decision.reason is not Reason.FADE_RUN:
            counted_ids += [
                fade.order.quote_id for fade in list_counted_fades(window, decision, decision.reason)
            ]
        repeated = decide_transition(window, state, now, now - 1, policy).state
        assert (repeated.blocked_until, repeated.level) == (state.blocked_until, state.level)
        assert abs(state.level - decision.before.level) <= 1

    assert 0 < len(counted_ids) == len(set(counted_ids))
