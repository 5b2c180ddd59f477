import pytest
from msgspec.structs import replace

from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import NOW, make_order, make_order_hash, make_orders
from tests.support.live import enable_live_mode, make_fades
from tests.support.warehouse import DuckWarehouse


def test_block_waits_for_sweep_without_three_consecutive_fades(harness):
    enable_live_mode(harness)

    harness.deliver_messages(
        *make_fades(ending=NOW + 50), make_order(deadline=NOW + 60), *make_fades(fade_count=2), at=NOW + 105
    )

    assert harness.list_blocked() == []
    assert harness.decide_filler(NOW + 600).action == "block"


def test_new_feed_does_not_block_filler_with_clean_history(harness):
    harness.live, harness.loaded_through = True, NOW - HOUR
    harness.add_orders(make_orders(clean=97, ending=NOW - 2 * HOUR))
    harness.deliver_messages(*make_fades(ending=NOW - 100))
    assert harness.list_blocked() == []

    acme = harness.decide_filler(NOW)

    assert (acme.fade_rate, acme.action) == (4 / 120, "none")


def test_message_and_its_warehouse_row_count_as_one_order(harness):
    order = make_order(faded=True, deadline=NOW - 2 * HOUR)
    harness.deliver_messages(order)

    enable_live_mode(harness, [replace(order, order_hash=make_order_hash(1))])

    assert harness.store.get_record("acme").details.scores.fade_rate == 2 / 21


def test_cancelled_warehouse_status_overrides_message(harness):
    orders = make_fades(ending=NOW - 2 * HOUR)
    enable_live_mode(harness, [replace(order, status=OrderStatus.CANCELLED) for order in orders])

    assert harness.deliver_messages(*orders) == []


def test_early_message_is_pending_until_its_deadline(harness):
    enable_live_mode(harness)
    harness.deliver_messages(*make_fades(ending=NOW + 900), at=NOW + 60)

    assert (harness.run_sweep(NOW + 600).counts.pending, harness.list_blocked()) == (3, [])
    assert harness.decide_filler(NOW + 1200).action == "block"


@pytest.mark.parametrize("is_delivered", [True, False])
def test_order_inside_grace_period_is_scored_once_by_later_sweep(harness, is_delivered):
    harness.live = True
    harness.put_state(level=1, last_evaluated_at=NOW - 600, blocked_until=NOW + HOUR, window_start=NOW + HOUR)
    harness.add_orders(
        [make_order(deadline=NOW - 5 * HOUR), order := make_order(faded=True, deadline=NOW - 2)]
    )
    assert harness.run_sweep(NOW).counts.pending == 1
    assert harness.get_state().in_flight_watermark == NOW - 30
    if is_delivered:
        harness.deliver_messages(order, at=NOW + 1)

    first, second = harness.run_sweep(NOW + 600), harness.run_sweep(NOW + 1200)

    assert [report.fillers[0].during_block_rate for report in (first, second)] == [2 / 21, 1 / 20]
    assert [report.health.feed.missed_count for report in (first, second)] == [not is_delivered, 0]


@pytest.mark.parametrize("delay", [0, -20])
def test_sweep_skips_query_when_cutoff_time_has_not_advanced(harness, delay):
    enable_live_mode(harness)

    assert (harness.run_sweep(NOW + delay).outcome, harness.read_count) == ("skipped", 1)
    assert (harness.run_sweep(NOW + 1).outcome, harness.read_count) == ("stored", 2)


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("stop", {}),
        ("exempt", {"filler": "acme"}),
        ("excuse", {"from": "1h ago", "to": "in 2h"}),
        ("unblock", {"all": True}),
    ],
)
def test_live_handler_does_not_block_after_operator_command(harness, command, fields):
    enable_live_mode(harness)
    harness.run_command(command, at=NOW + 500, **fields)
    harness.run_sweep(NOW + 600)

    assert (
        harness.deliver_messages(
            *make_fades(ending=NOW + (400 if command == "unblock" else 700)), at=NOW + 705
        )
        == []
    )


def test_live_handler_never_extends_block(harness):
    enable_live_mode(harness).deliver_messages(*make_fades(), at=NOW + 105)
    blocked = harness.get_state()

    harness.deliver_messages(*make_fades(fade_count=9, ending=NOW + 300), at=NOW + 305)

    assert harness.get_state() == blocked


def test_live_handler_keeps_block_quota_during_warehouse_outage(harness):
    enable_live_mode(harness, make_orders(clean=1, ending=NOW - 2 * HOUR))

    def raise_unavailable():
        raise ServiceUnavailableError("warehouse")

    harness.during_read = raise_unavailable
    for hour in range(1, 4):
        with pytest.raises(ServiceUnavailableError):
            harness.run_sweep(NOW + hour * HOUR)
        harness.deliver_messages(*make_fades(ending=harness.now + 100), at=harness.now + 105)

    assert harness.list_event_types() == ["block"] * 3


def test_biased_feed_is_detected_and_blocks_nobody(harness):
    harness.live, harness.loaded_through = True, NOW - HOUR
    harness.add_orders(
        make_orders(clean=30, ending=NOW - HOUR - 100), loaded := make_fades(fade_count=2, ending=NOW - HOUR)
    )
    harness.deliver_messages(*loaded, *make_fades(fade_count=9, ending=NOW - 100))

    report = harness.run_sweep(NOW)
    harness.deliver_messages(*make_fades(), at=NOW + 105)

    assert (report.health.feed.clean_gap, report.health.feed.is_biased, harness.list_blocked()) == (
        1,
        True,
        [],
    )


def test_biased_feed_stays_biased_after_hour_without_fades(harness):
    harness.live, harness.loaded_through = True, NOW - HOUR
    harness.add_orders(
        make_orders(clean=30, ending=NOW - HOUR - 100), loaded := make_fades(fade_count=2, ending=NOW - HOUR)
    )
    harness.deliver_messages(*loaded)
    harness.run_sweep(NOW)
    harness.add_orders(make_orders(clean=30, ending=NOW + HOUR))
    harness.loaded_through = NOW + HOUR

    assert harness.run_sweep(NOW + 2 * HOUR).health.feed.is_biased


def test_open_status_message_leaves_unloaded_order_pending(harness):
    harness.live, harness.source = True, DuckWarehouse(unloaded := make_fades(ending=NOW - HOUR))
    harness.source.mark_loaded(NOW, archived=NOW - 6 * HOUR)

    harness.deliver_messages(*(replace(order, status=OrderStatus.OPEN) for order in unloaded))

    assert (harness.run_sweep().counts.pending, harness.list_blocked()) == (3, [])


def test_late_fills_block_when_reported_before_their_deadlines(harness):
    enable_live_mode(harness)

    for index in range(1, 5):
        posted_at = NOW + index * 100
        harness.deliver_messages(
            make_order(posted_at=posted_at, deadline=posted_at + 60, fill_time=posted_at + 30),
            at=posted_at + 31,
        )

    assert harness.list_blocked() == ["acme"]


@pytest.mark.parametrize(("clean_count", "expected_blocked"), [(5, ["acme"]), (300, [])])
def test_live_handler_counts_evicted_orders_after_new_excuse(harness, clean_count, expected_blocked):
    enable_live_mode(harness, make_orders(clean=clean_count, ending=NOW - 2 * HOUR))
    harness.run_command("excuse", from_=NOW - 2 * HOUR - 980, to="1h ago")

    harness.deliver_messages(*make_fades(), at=NOW + 105)

    assert harness.list_blocked() == expected_blocked


def test_live_block_uses_block_quota_once_during_warehouse_query(harness):
    enable_live_mode(
        harness, *(make_orders(name, clean=1, ending=NOW - 2 * HOUR) for name in ("acme", "bolt", "cove"))
    )
    harness.during_read = lambda: harness.deliver_messages(*make_fades())
    harness.run_sweep(NOW + 600)

    harness.deliver_messages(*make_fades("bolt", ending=NOW + 650), at=NOW + 655)

    assert harness.list_blocked() == ["acme", "bolt"]
