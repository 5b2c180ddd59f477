"""Sweeps that query the order service for unfilled orders."""

from msgspec.structs import replace

from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import (
    NOW,
    make_order,
    make_order_hash,
    make_orders,
)
from tests.support.harness import StaticSource
from tests.support.order_service import FakeOrderService


def test_order_service_is_queried_when_chain_has_no_later_fill(harness):
    orders = [make_order(faded=True, chain_id=10, order_hash=make_order_hash(index)) for index in range(50)]
    with FakeOrderService() as service:
        harness.source, harness.order_service = StaticSource(orders), HttpOrderStatusClient(service.url)
        for order in orders:
            service.set_order_status(order, "expired")

        assert harness.decide_filler().fade_count == 50


def test_open_orders_in_order_file_are_reported_as_stalled_chain(harness):
    harness.add_orders(make_orders(faded=40, chain_id=10, status=OrderStatus.OPEN, ending=NOW - 4 * HOUR))
    expected_warnings = ["outcomes on chain 10 have stopped arriving"]

    assert harness.run_sweep().warnings == expected_warnings
    assert harness.run_command("status")["warnings"] == expected_warnings


def test_underfunded_message_overrides_later_expired_status(harness):
    orders = [make_order(faded=True, order_hash=make_order_hash(index)) for index in range(5)]
    with FakeOrderService() as service:
        harness.live, harness.source = True, StaticSource(orders)
        harness.order_service = HttpOrderStatusClient(service.url)
        harness.deliver_messages(
            *(replace(order, status=OrderStatus.UNDERFUNDED) for order in orders), at=NOW - 620
        )
        for order in orders:
            service.set_order_status(order, "expired")

        assert (harness.run_sweep(NOW).counts.excluded, harness.list_blocked()) == (5, [])
