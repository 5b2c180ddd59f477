"""The sweep and the order service."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient
from fadebreaker.adapters.stores.sqlite import StateFile
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.orders.order import OrderStatus, deduplicate_orders
from fadebreaker.services.sweep.load import load_orders
from fadebreaker.services.sweep.start import start_run
from tests.support.factories import NOW, make_order, make_order_hash, make_orders
from tests.support.order_service import FakeOrderService
from tests.support.stores import make_sqlite_harness


@pytest.fixture
def service(harness):
    with FakeOrderService() as fake:
        harness.order_service = HttpOrderStatusClient(fake.url)
        yield fake


@pytest.fixture
def unfilled_orders(harness):
    harness.add_orders(
        orders := [make_order(faded=True, order_hash=make_order_hash(n)) for n in range(2)],
        make_orders(clean=1),
    )
    return orders


@pytest.mark.parametrize(
    ("status", "fields", "fade_count", "excluded", "pending"),
    [
        ("expired", {}, 2, 0, 0),
        ("insufficient-funds", {}, 0, 2, 0),
        ("cancelled", {}, 0, 2, 0),
        ("open", {}, 0, 0, 2),
        ("filled", {"fillTimestamp": NOW - 650}, 0, 0, 0),
        ("filled", {"fillTimestamp": NOW - 610}, 2, 0, 0),
        ("filled", {"fillBlock": -1}, 0, 0, 0),
    ],
)
def test_service_status_classifies_unfilled_order(
    harness, service, unfilled_orders, status, fields, fade_count, excluded, pending
):
    for order in unfilled_orders:
        service.set_order_status(order, status, **fields)

    report = harness.run_sweep()

    assert (report.fillers[0].fade_count, report.counts.excluded, report.counts.pending) == (
        fade_count,
        excluded,
        pending,
    )
    assert (report.counts.read, bool(harness.list_blocked())) == (3, bool(fade_count))


def test_unfilled_orders_stay_pending_while_service_is_down(harness, service, unfilled_orders):
    for order in unfilled_orders:
        service.set_order_status(order, "expired")
    service.is_down = True
    report = harness.run_sweep()
    assert (report.counts.pending, report.health.unanswered_count, harness.list_blocked()) == (2, 2, [])

    service.is_down = False

    assert harness.decide_filler(NOW + 600).action == "block"


def test_final_status_is_cached_and_open_status_is_requested_again(harness, service, unfilled_orders):
    service.set_order_status(unfilled_orders[0], "expired")
    service.set_order_status(unfilled_orders[1], "open")
    harness.run_sweep(NOW)

    assert harness.decide_filler(NOW + 300).fade_count == 1
    assert service.requests[-1] == [unfilled_orders[1].order_hash]


def test_live_handler_defers_unfilled_order_without_status_to_sweep(harness, service):
    harness.live, harness.source = True, None

    assert harness.deliver_messages(*make_orders(faded=5)) == []
    assert service.requests == []


def test_cached_insufficient_funds_status_overrides_expired(harness, service, unfilled_orders):
    for now, status in ((NOW, "insufficient-funds"), (NOW + 600, "expired")):
        for order in unfilled_orders:
            service.set_order_status(order, status)

        assert harness.run_sweep(now).counts.excluded == 2


def test_orders_without_hash_do_not_count_as_stall(harness, service):
    harness.policy = BUILT_IN["strict"]
    harness.add_orders(make_orders(faded=3, ending=NOW - 3 * HOUR), make_orders(clean=60, ending=NOW - 900))
    harness.add_orders(make_orders(faded=6, status=OrderStatus.EXPIRED))

    report = harness.run_sweep()

    assert (report.counts.pending, harness.list_blocked()) == (3, ["acme"])
    assert "no hash" in report.warnings[0]


OUTCOME_FIELDS = st.fixed_dictionaries(
    {
        "status": st.sampled_from([None, *OrderStatus]),
        "fill_time": st.sampled_from([None, NOW - 650, NOW - 610]),
        "token_in": st.sampled_from(["", "0xa"]),
        "quote_id": st.sampled_from(["first", "first", "first", "second"]),
    }
)


@given(row_fields=OUTCOME_FIELDS, message_fields=OUTCOME_FIELDS)
def test_merging_while_loading_matches_deduplication(row_fields, message_fields):
    row = make_order(order_hash=make_order_hash(1), **row_fields)
    message = replace(row, is_outcome_reported=True, **message_fields)
    with closing(StateFile(None)) as file:
        harness = make_sqlite_harness(file)
        harness.live, harness.orders = True, [row]
        harness.store.put_messages([("acme", message)], ttl_seconds=HOUR)

        loaded_orders = load_orders(start_run(harness.create_context(), True), harness.store.iterate_messages)

    assert loaded_orders.rows == deduplicate_orders([row, message])
    assert len(loaded_orders.rows) + loaded_orders.merged_count == 2
