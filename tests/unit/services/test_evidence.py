"""Only positive evidence of a fade may block, and an excuse never causes a block."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.orders.order import deduplicate_orders
from tests.support.factories import (
    NOW,
    make_address,
    make_order,
    make_orders,
    make_policy,
    make_unreadable,
)
from tests.support.harness import BreakerHarness, StaticSource


@pytest.mark.parametrize(("setting", "fade_count", "excluded_count"), [("fade", 3, 0), ("ignore", 0, 3)])
def test_missing_archive_row_follows_unfilled_orders_setting(harness, setting, fade_count, excluded_count):
    harness.unfilled_orders, harness.source = setting, StaticSource(make_orders(clean=10, faded=3))

    report = harness.run_sweep()

    assert (report.fillers[0].fade_count, report.counts.excluded) == (fade_count, excluded_count)


def test_reported_fade_counts_when_unfilled_orders_are_ignored(harness):
    harness.live, harness.unfilled_orders = True, "ignore"
    harness.source = StaticSource(orders := make_orders(faded=3))
    harness.deliver_messages(*orders)

    assert harness.decide_filler().action == "block"


def test_unreadable_fills_stay_in_denominator(harness):
    fills = [make_unreadable(order) for order in make_orders(clean=98, ending=NOW - 900)]
    harness.source = StaticSource([*fills, *make_orders(faded=2)], invalid=98)

    report = harness.run_sweep()

    assert (report.fillers[0].fade_rate, harness.list_blocked()) == (3 / 120, [])
    assert (report.counts.read, report.counts.invalid, report.counts.scored) == (100, 98, 2)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_merge_prefers_row_with_timing(is_reversed):
    timed = make_order(order_type="Dutch_V3", fill_time=NOW - 620, fill_blocks=3)
    rows = [replace(timed, fill_time=NOW - 621, fill_blocks=None, is_outcome_reported=True), timed]

    (merged,) = deduplicate_orders(rows[::-1] if is_reversed else rows)

    assert merged.fill_blocks == 3


def test_loaded_fill_counts_inside_load_margin(harness):
    recent = [make_order(deadline=NOW - 5), make_order(deadline=NOW - 5, faded=True)]
    harness.source = StaticSource([*make_orders(clean=2, faded=2), *recent])

    report = harness.run_sweep()

    assert (report.fillers[0].fade_rate, report.counts.pending, harness.list_blocked()) == (0.12, 1, [])


def test_excuse_keeps_clean_fills(harness):
    harness.add_orders(make_orders(clean=16, faded=4, ending=NOW - 5 * HOUR), make_orders(clean=77, faded=2))
    harness.run_command("excuse", filler="acme", from_="4h ago", to="now")

    acme = harness.decide_filler()

    assert (acme.fade_count, acme.order_count, acme.action) == (4, 97, "none")


def make_random_orders(random):
    fade_rate = random.choice([0.03, 0.1, 0.2])
    return [
        make_order(deadline=NOW - 400 - index * 97, faded=random.random() < fade_rate)
        for index in range(random.randrange(1, 160))
    ]


def run_sweep(orders, policy, excuse=None):
    harness = BreakerHarness()
    harness.policy, harness.source = (
        policy,
        StaticSource(orders, invalid=sum(order.is_unreadable for order in orders)),
    )
    if excuse:
        harness.run_command("excuse", **excuse)
    return harness.run_sweep().fillers


@settings(max_examples=150)
@given(seed=st.integers(0, 10**6), name=st.sampled_from(["standard", "strict"]), is_excuse=st.booleans())
def test_excuse_or_unreadable_row_never_causes_block(seed, name, is_excuse):
    random, policy = Random(seed), BUILT_IN[name]
    orders = make_random_orders(random)
    (before,) = run_sweep(orders, policy)

    if is_excuse:
        end = NOW - random.randrange(3 * HOUR)
        after = run_sweep(orders, policy, {"from": end - random.randrange(1, 3 * HOUR), "to": end})
    else:
        after = run_sweep(
            [
                make_unreadable(order) if order.is_filled and random.random() < 0.5 else order
                for order in orders
            ],
            policy,
        )

    assert all(report.fade_rate <= before.fade_rate for report in after)
    assert before.blocked_until or not any(report.blocked_until for report in after)


@pytest.mark.parametrize("name", ["standard", "strict"])
def test_unenforced_block_ends_within_64_hours_and_is_counted(harness, name):
    harness.policy, unenforced_counts = BUILT_IN[name], []
    for now in range(NOW, NOW + 6 * HOUR, 600):
        harness.add_orders(make_orders(faded=5, ending=now - 10))
        unenforced_counts.append(harness.run_sweep(now).health.unenforced_orders)

        assert harness.get_state().blocked_until <= now + 64 * HOUR
    assert unenforced_counts[0] == 0
    assert min(unenforced_counts[1:]) > 0


def test_order_posted_early_in_block_is_not_counted_as_unenforced(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep(NOW)
    harness.add_orders([make_order(posted_at=NOW + 120, deadline=NOW + 200)])

    assert harness.run_sweep(NOW + 600).health.unenforced_orders == 0


def test_fleet_cap_ignores_idle_fillers_blocked_manually(harness):
    harness.register_fillers(*(retired := [f"retired-{index}" for index in range(8)]))
    for name in retired:
        harness.run_command("block", filler=name, for_="90d")
    harness.add_orders(make_orders(faded=50))

    assert harness.decide_filler().action == "block"


def test_shadow_starts_from_enforced_state(harness):
    harness.add_orders(make_orders(faded=9))
    harness.run_sweep(NOW)
    harness.shadow_policy = make_policy(name="lenient", threshold=0.2)

    assert harness.run_sweep(NOW + HOUR).shadow.disagreements == []
    assert harness.shadow_store.get_record("acme").state.level == 1


def test_shadow_restarts_from_enforced_state_when_policy_changes(harness):
    harness.shadow_policy = make_policy(name="harsh", threshold=0.08, base_block_seconds=5 * HOUR)
    harness.add_orders(make_orders(faded=1))
    harness.run_sweep(NOW)
    harness.shadow_policy = make_policy(name="lenient", threshold=0.2)

    assert harness.run_sweep(NOW + 600).shadow.disagreements == []


def test_warnings_name_unknown_order_type_and_address(harness):
    harness.add_orders(make_orders(faded=40, order_type="Dutch_V4"), make_orders("stranger", clean=30))
    harness.add_orders(make_orders(clean=900, every=1), make_orders(clean=3, order_type="Priority"))

    warnings = " ".join(harness.run_sweep().warnings)

    assert "Dutch_V4 (40)" in warnings
    assert f"{make_address('stranger')} (30)" in warnings
    assert "Priority" not in warnings
