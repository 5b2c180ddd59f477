import base64
import itertools
import json
import logging

import pytest
from msgspec.structs import replace

from fadebreaker.adapters.sources.order_status_client import MAX_CONSECUTIVE_FAILURES, HttpOrderStatusClient
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.environment import CLOSED_PORT
from tests.support.factories import NOW, make_order, make_order_hash
from tests.support.order_service import FakeOrderService


@pytest.fixture
def service():
    with FakeOrderService() as service:
        yield service


def add_expired_orders(service, order_count):
    """Orders that the service knows to have expired, newest first."""
    orders = [
        make_order(faded=True, deadline=NOW - n, order_hash=make_order_hash(n)) for n in range(order_count)
    ]
    for order in orders:
        service.set_order_status(order, "expired")
    return orders


def fetch_statuses(service, orders, **limits):
    return HttpOrderStatusClient(service.url, **limits).fetch_statuses(orders).orders


def get_hashes(orders):
    return {order.order_hash for order in orders}


@pytest.mark.parametrize(
    ("status", "fields", "changes"),
    [
        *((status.value, {}, {"status": status}) for status in OrderStatus),
        (
            "filled",
            {"fillBlock": 9, "fillTimestamp": NOW},
            {"status": OrderStatus.FILLED, "fill_time": NOW, "fill_block": 9},
        ),
        ("filled", {"fillBlock": -1}, {"status": OrderStatus.FILLED}),
        ("filled", {"fillBlock": -1, "fillTimestamp": NOW}, {"status": OrderStatus.FILLED}),
        *(
            ("filled", {"fillTimestamp": invalid}, {"status": OrderStatus.FILLED})
            for invalid in (0, -1, "soon", [], 1e300)
        ),
        ("expired", {"fillTimestamp": NOW}, {"status": OrderStatus.EXPIRED}),
        ("quarantined", {}, {"status": OrderStatus.ERROR}),
    ],
)
def test_response_sets_status_and_known_fill_timing(service, status, fields, changes):
    [order] = add_expired_orders(service, 1)
    service.set_order_status(order, status, **fields)

    assert fetch_statuses(service, [order]) == [replace(order, **changes)]


def test_batches_hold_50_hashes_with_newest_deadlines_first(service):
    orders = add_expired_orders(service, 120)

    assert get_hashes(fetch_statuses(service, orders[::-1])) == get_hashes(orders)
    assert service.requests == [[o.order_hash for o in orders[start : start + 50]] for start in (0, 50, 100)]


def test_request_has_each_valid_hash_once_in_lower_case(service):
    [order] = add_expired_orders(service, 1)
    duplicate = make_order(faded=True, order_hash=order.order_hash.upper())
    invalid = [
        make_order(order_hash=text) for text in ("", "0x12", "0x" + "g" * 64, make_order_hash(1) + "&limit=1")
    ]

    assert fetch_statuses(service, invalid) == []
    assert {o.quote_id for o in fetch_statuses(service, [order, duplicate, *invalid])} == {
        order.quote_id,
        duplicate.quote_id,
    }
    assert service.requests == [[order.order_hash]]


def test_entry_is_ignored_when_absent_unrequested_or_invalid(service):
    valid, _absent, blank, numeric = orders = add_expired_orders(service, 4)
    entries = [
        None,
        {"orderHash": blank.order_hash, "orderStatus": ""},
        {"orderHash": numeric.order_hash, "orderStatus": 7},
        {"orderHash": make_order_hash("unasked"), "orderStatus": "expired"},
        {"orderHash": valid.order_hash.upper(), "orderStatus": "expired"},
    ]
    service.queued_responses.append((200, json.dumps({"orders": entries}).encode()))

    assert fetch_statuses(service, orders) == [replace(valid, status=OrderStatus.EXPIRED)]


@pytest.mark.parametrize(
    "response",
    [
        (200, b""),
        (200, b"<html>"),
        (200, b'{"orders": null}'),
        (200, b'{"orders": [{"orderHash": "\xff"}]}'),
        (200, b'{"orders": [' + b"[" * 200_000),
        (200, itertools.repeat(b" " * 2**16)),
        (302, b""),
        (403, b"{}"),
    ],
    ids=["empty", "html", "null", "not-utf-8", "nested", "endless", "redirect", "forbidden"],
)
def test_invalid_response_affects_only_its_batch(service, response):
    orders = add_expired_orders(service, 60)
    service.queued_responses.append(response)

    assert get_hashes(fetch_statuses(service, orders)) == get_hashes(orders[50:])


def test_slow_response_body_times_out(service):
    orders = add_expired_orders(service, 60)
    service.queued_responses.append((200, iter(lambda: None if service.closing.wait(0.02) else b" ", None)))

    assert get_hashes(fetch_statuses(service, orders, timeout_seconds=0.5)) == get_hashes(orders[50:])


def test_rejected_hash_is_isolated_after_other_batches(service):
    orders = add_expired_orders(service, 100)
    service.invalid_hashes = {orders[17].order_hash}

    assert get_hashes(fetch_statuses(service, orders)) == get_hashes(orders) - service.invalid_hashes
    assert set(service.requests[1]) == get_hashes(orders[50:])
    assert len(service.requests) <= 2 + 3 * 6


@pytest.mark.parametrize(("order_count", "stride"), [(2000, 20), (1000, 7), (3000, 49)])
def test_every_call_makes_progress_when_every_batch_has_invalid_hash(service, order_count, stride):
    pending_orders, now = add_expired_orders(service, order_count), 0
    service.invalid_hashes = get_hashes(pending_orders[::stride])
    service.clock = lambda: now
    for now in range(0, HOUR, 10 * MINUTE):
        answered_hashes = get_hashes(fetch_statuses(service, pending_orders, timer=lambda now=now: now))
        assert answered_hashes
        pending_orders = [order for order in pending_orders if order.order_hash not in answered_hashes]
        if get_hashes(pending_orders) == service.invalid_hashes:
            break

    assert get_hashes(pending_orders) == service.invalid_hashes


@pytest.mark.parametrize("order_count", [1, 2, 50, 2000])
def test_overloaded_service_gets_at_most_four_requests(service, order_count):
    orders = add_expired_orders(service, order_count)
    service.is_overloaded = True

    response = HttpOrderStatusClient(service.url).fetch_statuses(orders)

    assert len(service.requests) <= 4
    assert (response.orders, response.unanswered_hashes) == ([], get_hashes(orders))


def test_absent_and_invalid_hashes_are_not_reported_as_unanswered(service):
    absent, invalid, valid = orders = add_expired_orders(service, 3)
    service.absent_hashes, service.invalid_hashes = {absent.order_hash}, {invalid.order_hash}

    response = HttpOrderStatusClient(service.url).fetch_statuses(orders)

    assert (get_hashes(response.orders), response.unanswered_hashes) == ({valid.order_hash}, set())


def test_fetch_statuses_stops_when_throttled(service):
    orders = add_expired_orders(service, 200)
    service.rate_limit = 1

    assert get_hashes(fetch_statuses(service, orders)) == get_hashes(orders[:50])
    assert len(service.requests) == 2


def test_fetch_statuses_stops_after_three_consecutive_failures(service):
    orders = add_expired_orders(service, 500)
    service.is_down = True

    assert fetch_statuses(service, orders) == []
    assert len(service.requests) == MAX_CONSECUTIVE_FAILURES
    assert HttpOrderStatusClient(f"http://127.0.0.1:{CLOSED_PORT}/").fetch_statuses(orders).orders == []


def test_request_times_out_when_service_is_slow(service):
    service.latency = 30

    assert fetch_statuses(service, add_expired_orders(service, 1), timeout_seconds=0.1) == []


def test_fetch_statuses_stops_at_time_budget(service):
    orders = add_expired_orders(service, 1000)

    answered = fetch_statuses(service, orders, budget_seconds=10, timer=lambda: 4 * len(service.requests))

    assert len(service.requests) == 3
    assert get_hashes(orders[:100]) <= get_hashes(answered)


def test_requests_stay_below_rate_limit_and_each_call_gets_some(service):
    orders, now = add_expired_orders(service, 500), 0
    service.invalid_hashes = get_hashes(orders)
    client = HttpOrderStatusClient(service.url, timer=lambda: now)
    request_counts = []
    for now in range(0, 5 * MINUTE + 1, MINUTE):  # noqa: B007
        service.requests.clear()
        client.fetch_statuses(orders)
        request_counts.append(len(service.requests))

    assert request_counts == [600, 60, 60, 60, 60, 60]
    assert sum(request_counts) < service.rate_limit


def test_credentials_are_sent_in_header_and_never_logged(service, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "urllib3")  # importing the Slack publisher silences it
    url = service.url.replace("//", "//me:hunter%402@") + "prod"

    assert len(HttpOrderStatusClient(url).fetch_statuses(add_expired_orders(service, 1)).orders) == 1
    assert service.authorizations == ["Basic " + base64.b64encode(b"me:hunter@2").decode()]
    assert "/prod/dutch-auction/orders" in caplog.text
    assert "hunter" not in caplog.text


@pytest.mark.parametrize(
    "url",
    ["", "localhost/hunter2", "ftp://localhost/", "http://me:hunter2@", "http://localhost/?key=hunter2"],
)
def test_invalid_url_is_rejected_without_being_shown(url):
    with pytest.raises(InvalidInputError, match="order_service_url") as error_info:
        HttpOrderStatusClient(url)

    assert "hunter2" not in str(error_info.value)
