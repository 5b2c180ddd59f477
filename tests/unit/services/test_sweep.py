"""Scoring and escalation through complete sweeps, with the warehouse's real query where loading matters."""

import random

import pytest
from msgspec.structs import replace

from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import NOW, make_address, make_order, make_orders
from tests.support.warehouse import ARCHIVED, POSTED, DuckWarehouse, build_archived_row, build_posted_row


@pytest.fixture
def warehouse(harness):
    harness.source = DuckWarehouse()
    return harness.source


def test_sweep_counts_unfilled_orders_as_fades(harness, warehouse):
    warehouse.load(make_orders(clean=6, faded=4, ending=NOW - HOUR))
    warehouse.mark_loaded(NOW)

    acme = harness.decide_filler()

    assert (acme.action, acme.fade_rate, acme.blocked_until, acme.level) == ("block", 5 / 30, NOW + 900, 1)


def test_unfilled_orders_are_pending_until_archive_loads_past_them(harness, warehouse):
    warehouse.load(make_orders(clean=6, ending=NOW - 2 * HOUR) + make_orders(faded=4, ending=NOW - HOUR))
    warehouse.mark_loaded(NOW, archived=NOW - HOUR)
    report = harness.run_sweep()
    assert (report.counts.pending, harness.list_blocked()) == (4, [])

    warehouse.mark_loaded(NOW + 600)

    assert harness.decide_filler(NOW + 600).action == "block"


def test_stalled_archive_blocks_nobody_and_recovery_counts_each_order_once(harness, warehouse):
    orders = make_orders(clean=80, ending=NOW + 10 * HOUR, every=450)
    harness.put_state(level=7, last_evaluated_at=NOW)
    completion_count, has_warned = 0, False
    for now in range(NOW + 1200, NOW + 13 * HOUR, 1200):
        stalled = NOW + HOUR < now < NOW + 7 * HOUR
        warehouse.load(orders, posted_through=now, archived_through=NOW + HOUR if stalled else now)
        warehouse.mark_loaded(now, archived=NOW + HOUR if stalled else now)
        has_warned |= any("data is" in warning for warning in harness.run_sweep(now).warnings)
        completion_count += harness.store.get_record("acme").details.scores.new_completion_count
        assert harness.list_blocked() == []

    assert (completion_count, has_warned) == (80, True)


def test_stalled_load_does_not_block_when_clean_fills_leave_window(harness):
    harness.add_orders(make_orders(clean=40, ending=NOW - 20 * HOUR), make_orders(faded=5, ending=NOW - HOUR))
    harness.loaded_through = NOW - 600
    assert harness.decide_filler().fade_rate == 6 / 65

    acme = harness.decide_filler(NOW + 5 * HOUR)

    assert (acme.fade_rate, acme.action) == (6 / 25, "none")
    assert "not have loaded" in acme.reason
    harness.loaded_through = NOW + 5 * HOUR
    assert harness.decide_filler(NOW + 5 * HOUR + 600).action == "block"


def test_stalled_chain_is_reported_and_its_orders_are_pending(harness, warehouse):
    stalled = make_orders(clean=12, ending=NOW - 1800, every=900, chain_id=42161)
    warehouse.load(make_orders(clean=5))
    warehouse.insert(POSTED, [build_posted_row(order) for order in stalled])
    warehouse.mark_loaded(NOW - 4 * HOUR, chains=[42161])
    warehouse.mark_loaded(NOW)

    report = harness.run_sweep()

    assert (report.counts.pending, report.health.stalled_chains, harness.list_blocked()) == (12, [42161], [])
    assert harness.get_state().recovery_watermark < stalled[0].deadline


def test_v3_fill_is_clean_on_decay_start_block(harness):
    v3 = {"order_type": "Dutch_V3", "decay_start": None}
    harness.add_orders(
        make_orders(clean=85, fill_blocks=-1, **v3), make_orders(clean=15, fill_blocks=0, **v3)
    )

    assert harness.decide_filler().fade_rate == 1 / 120


def test_fade_rate_combines_both_order_types(harness):
    harness.add_orders(make_orders(clean=10))
    for blocks in (0, 3):
        harness.add_orders(make_orders(clean=5, order_type="Dutch_V3", fill_blocks=blocks))

    acme = harness.decide_filler()

    assert (acme.fade_rate, acme.action) == (6 / 40, "block")


def test_window_keeps_newest_100_orders_per_address(harness):
    harness.add_orders(make_orders(clean=70, faded=30, ending=NOW - 10 * HOUR), make_orders(clean=200))
    random.Random(1).shuffle(harness.orders)

    report = harness.run_sweep()

    assert (report.fillers[0].fade_rate, report.counts.scored, report.counts.outside_window) == (
        1 / 120,
        100,
        200,
    )


def test_untimed_fills_are_clean_and_counted(harness):
    harness.add_orders(make_orders(clean=7, faded=3), make_orders(clean=90, decay_start=None))

    report = harness.run_sweep()

    assert (report.fillers[0].fade_rate, report.health.untimed_count) == (4 / 120, 90)


def test_order_counts_once_when_joined_to_three_archive_rows(harness, warehouse):
    order = make_order()
    warehouse.load([order])
    warehouse.insert(
        ARCHIVED, [build_archived_row(order, filltimestamp=order.deadline - index) for index in (0, 1)]
    )
    warehouse.mark_loaded(NOW)

    acme = harness.decide_filler()

    assert (acme.order_count, acme.fade_count) == (1, 0)


def test_orders_are_unattributed_when_directory_lacks_address(harness):
    harness.add_orders(make_orders("stranger", faded=30))

    report = harness.run_sweep()

    assert (report.counts.unattributed, report.fillers, report.health.unattributed_share) == (30, [], 1)


def test_invalid_warehouse_row_does_not_affect_other_rows(harness, warehouse):
    warehouse.load(make_orders(faded=4))
    warehouse.insert(
        POSTED, [build_posted_row(make_order(), filler="0xnot"), build_posted_row(make_order(), deadline="")]
    )
    warehouse.mark_loaded(NOW)

    report = harness.run_sweep()

    assert (report.counts.invalid, harness.list_blocked()) == (2, ["acme"])
    assert any("rfqFiller" in warning for warning in report.warnings)


def test_sweep_names_missing_column_and_stores_nothing(harness, warehouse):
    warehouse.load(make_orders(faded=4))
    warehouse.execute(f"ALTER TABLE {ARCHIVED} DROP COLUMN filltimeblocks")

    with pytest.raises(ServiceUnavailableError, match="filltimeblocks"):
        harness.run_sweep()

    assert (harness.store.list_records(), harness.store.get_fleet_record().last_run) == ({}, None)


def test_order_counts_sum_to_read_count(harness):
    duplicate = make_order()
    harness.add_orders([duplicate, duplicate, make_order(deadline=NOW), make_order(deadline=NOW - DAY - 1)])
    harness.add_orders([make_order(deadline=NOW - DAY), make_order(chain_id=5), make_order("stranger")])

    counts = harness.run_sweep().counts

    assert (counts.read, counts.scored, counts.pending) == (7, 2, 1)
    assert (counts.excluded, counts.unattributed, counts.outside_window) == (1, 1, 2)


def test_level_does_not_decay_between_infrequent_fades(harness):
    harness.put_state(level=2, last_evaluated_at=NOW - 600)
    harness.add_orders(
        [make_order(faded=True, deadline=NOW - 100), make_order(faded=True, deadline=NOW + 500)]
    )

    first, second = harness.decide_filler(NOW), harness.decide_filler(NOW + 600)

    assert (first.fade_rate, first.level) == (2 / 21, 2)
    assert (second.fade_rate, second.blocked_until, second.level) == (3 / 22, NOW + 600 + HOUR, 3)


def test_recovery_counter_resets_once_for_late_loaded_fade(harness):
    harness.put_state(level=3, clean_runs=5, last_evaluated_at=NOW - 600)
    harness.add_orders(
        [make_order(faded=True, deadline=NOW + 300)], make_orders(clean=2, ending=NOW + 1500, every=600)
    )
    harness.add_orders(make_orders(clean=30, ending=NOW - 5 * HOUR))
    clean_run_counts = []
    for now in range(NOW, NOW + 3 * HOUR, 600):
        harness.loaded_through = now // HOUR * HOUR - 300
        clean_run_counts.append(harness.decide_filler(now).clean_runs)

    assert clean_run_counts == [5] * 13 + [0, 1, 2, 2, 2]


def test_in_flight_fades_block_again_and_count_once(harness):
    harness.put_state(
        level=1, last_evaluated_at=NOW, block_started_at=NOW, blocked_until=NOW + 900, window_start=NOW + 900
    )
    harness.add_orders(make_orders(clean=1, ending=NOW - HOUR), make_orders(faded=2, ending=NOW + 780))

    actions = [harness.decide_filler(NOW + minutes * 60).action for minutes in (10, 20, 30, 60)]

    assert actions == ["keep", "block", "keep", "none"]
    assert harness.get_state().level == 2


def test_in_flight_rate_counts_late_loaded_fades_but_not_earlier_fades(harness):
    harness.add_orders(make_orders(faded=3, ending=NOW - HOUR), make_orders(faded=9, ending=NOW - 60))
    harness.loaded_through = NOW - 1800
    assert harness.decide_filler(NOW).action == "block"
    harness.add_orders(make_orders(faded=2, ending=NOW + 120))
    assert [harness.decide_filler(NOW + index * 600).action for index in (1, 2, 3)] == [
        "keep",
        "none",
        "none",
    ]

    harness.loaded_through = NOW + 3 * HOUR
    acme = harness.decide_filler(NOW + 4 * HOUR)

    assert (acme.action, acme.during_block_rate) == ("block", 3 / 22)


def test_extra_sweeps_do_not_split_in_flight_interval(harness):
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep(NOW + 200)
    harness.add_orders(make_orders(faded=2, ending=NOW + 650, every=400))

    actions = [harness.decide_filler(NOW + 200 + index * 60).action for index in range(1, 11)]

    assert actions.count("extend") == 1
    assert harness.get_state().blocked_until == NOW + 200 + 900 + 1800


def test_scoring_window_resets_after_block_expires(harness):
    harness.add_orders(make_orders(faded=4), [make_order(deadline=NOW + 1000)])
    harness.run_sweep(NOW)

    acme = harness.decide_filler(NOW + 1200)

    assert (acme.fade_rate, acme.blocked_until) == (1 / 21, 0)


def test_level_does_not_decay_without_orders(harness):
    harness.put_state(level=3, last_evaluated_at=NOW - 600)
    harness.add_orders(make_orders(clean=5, ending=NOW - 5 * HOUR))

    assert [harness.decide_filler(NOW + index * 600).level for index in range(12)] == [3] * 12


@pytest.mark.parametrize("start", [NOW, NOW + 570])
def test_manual_sweeps_count_as_one_clean_run_within_one_minute(harness, start):
    harness.put_state(level=3, last_evaluated_at=NOW - 1200)
    harness.directory |= {make_address("acme", index): "acme" for index in range(12)}
    harness.add_orders(
        make_order(address=make_address("acme", index % 12), deadline=start - index * 10)
        for index in range(-10, 1000)
    )

    for index in range(6):
        acme = harness.decide_filler(start + index * 10)

    assert (acme.level, acme.clean_runs) == (3, 1)


def test_fleet_cap_blocks_highest_fade_rates_first_when_all_fillers_fade(harness):
    names = [f"filler-{index:02}" for index in range(19)]
    harness.register_fillers(*names)
    for fade_count, name in enumerate(names, start=5):
        harness.put_state(name, level=1)
        harness.add_orders(make_orders(name, faded=fade_count))

    report = harness.run_sweep()

    assert harness.list_blocked() == names[6:]
    assert [filler.action for filler in report.fillers] == ["block"] * 13 + ["withheld"] * 6
    assert {(harness.get_state(name).level, harness.get_state(name).window_start) for name in names[:6]} == {
        (1, 0)
    }
    assert any("whole fleet" in warning and "chain 1" in warning for warning in report.warnings)
    harness.run_sweep(NOW + 1800)
    assert harness.list_blocked() == names[:6]


def test_blocked_filler_is_unchanged_and_counts_toward_fleet_cap_without_orders(harness):
    for name in ("bolt", "cove"):
        harness.put_state(name, blocked_until=NOW + HOUR, level=2)
    before = harness.store.get_record("bolt")
    harness.add_orders(make_orders(faded=5))

    fillers = {filler.filler: filler for filler in harness.run_sweep().fillers}

    assert (fillers["bolt"].fade_rate, fillers["bolt"].blocked_until) == (None, NOW + HOUR)
    assert fillers["acme"].action == "withheld"
    assert harness.get_state("bolt") == before.state


def test_dry_run_decides_and_stores_nothing(harness):
    harness.add_orders(make_orders(faded=4))

    report = harness.run_sweep(dry_run=True)

    assert (report.fillers[0].action, report.outcome) == ("block", "dry_run")
    assert (
        harness.store.list_records(),
        harness.store.get_fleet_record().last_run,
        harness.list_event_types(),
        harness.published_events,
    ) == (
        {},
        None,
        [],
        [],
    )


def make_isolated_pending_order(deadline):
    """Unfilled, on a chain that has no later row."""
    return make_order(faded=True, chain_id=10, deadline=deadline)


def decide_after_load(harness, now):
    harness.loaded_through = now - 300
    return harness.decide_filler(now)


def test_isolated_pending_order_does_not_stop_recovery(harness):
    harness.put_state(level=3, last_evaluated_at=NOW)
    harness.add_orders(
        [make_isolated_pending_order(NOW + 60)], make_orders(clean=42, ending=NOW + 7 * HOUR, every=600)
    )

    levels = [decide_after_load(harness, now).level for now in range(NOW + 1200, NOW + 7 * HOUR, 600)]

    assert levels[-1] == 0


def test_isolated_pending_order_does_not_prevent_block(harness):
    harness.add_orders(
        make_orders(clean=100, ending=NOW - 20 * HOUR), [make_isolated_pending_order(NOW - HOUR)]
    )
    decide_after_load(harness, NOW)
    harness.add_orders(make_orders(faded=12, ending=NOW + 5 * HOUR))

    assert decide_after_load(harness, NOW + 6 * HOUR).action == "block"


@pytest.mark.parametrize(
    ("faded", "action_before_load", "action_after_load"), [(3, "extend", "keep"), (1, "keep", "extend")]
)
def test_pending_in_flight_order_counts_as_clean_until_loaded(
    harness, faded, action_before_load, action_after_load
):
    harness.put_state(
        level=6, last_evaluated_at=NOW, block_started_at=NOW, blocked_until=NOW + DAY, window_start=NOW + DAY
    )
    harness.add_orders(
        [pending := make_isolated_pending_order(NOW + 30)], make_orders(faded=faded, ending=NOW + 120)
    )
    assert decide_after_load(harness, NOW + 1200).action == action_before_load
    assert decide_after_load(harness, NOW + 9 * HOUR).action == "keep"

    harness.orders[0] = replace(pending, status=OrderStatus.EXPIRED)

    assert [decide_after_load(harness, NOW + hours * HOUR).action for hours in (10, 11)] == [
        action_after_load,
        "keep",
    ]


def test_manual_sweep_does_not_split_interval_in_its_last_minute(harness):
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep(NOW)
    harness.add_orders(make_orders(faded=2, ending=NOW + 560, every=460))

    assert [harness.decide_filler(NOW + delay).action for delay in (545, 600)] == ["keep", "extend"]


def test_future_evaluation_time_is_reported_until_unblock_repairs_it(harness):
    harness.write_raw_attributes("acme", lastExaminedTimestamp=NOW + 30 * DAY)
    harness.add_orders(make_orders(clean=1), make_orders(faded=5, ending=NOW + 300))
    assert harness.run_sweep(NOW).bad_state_rows == 1

    harness.run_command("unblock", filler="acme")

    assert harness.decide_filler(NOW + 600).action == "block"
