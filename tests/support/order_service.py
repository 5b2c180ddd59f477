"""The order service on loopback, with its documented limits.

with FakeOrderService() as service:
    service.set_order_status(order, "expired")  # a constant status
    service.track_orders(orders)                # statuses that follow `service.clock`
    HttpOrderStatusClient(service.url).fetch_statuses([order])
"""

import json
import re
import time
from collections import deque
from urllib.parse import parse_qs, urlsplit

from fadebreaker.common.timestamps import MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.loopback import LoopbackServer

MAX_HASH_COUNT = 50
RATE_WINDOW_SECONDS = 5 * MINUTE


class FakeOrderService(LoopbackServer):
    def __init__(self, clock=time.time):
        super().__init__()
        self.clock = clock
        self.expiry_delay_seconds = 30  # `open` and `insufficient-funds` last this long past the deadline
        self.absent_hashes = set()  # omitted from responses, as when the service's own table throttles
        self.invalid_hashes = set()  # each turns its whole batch into a 500
        self.rate_limit = 1200  # requests per RATE_WINDOW_SECONDS; later ones get a 429
        self.is_down = False
        self.is_overloaded = False  # every request gets a 500
        self.latency = 0.0
        self.queued_responses = deque()  # (status, body) pairs that are sent first
        self.requests = []  # the hashes of each
        self.authorizations = []
        self._entries = {}
        self._tracked_orders = {}
        self._request_times = deque()

    def set_order_status(self, order, status, **fields):
        """Fields have their names in the response, as in `fillBlock=-1`."""
        self._entries[order.order_hash] = {"orderHash": order.order_hash, "orderStatus": status, **fields}

    def track_orders(self, orders):
        self._tracked_orders |= {order.order_hash: order for order in orders}

    def get_entry(self, order_hash):
        if order_hash in self.absent_hashes:
            return None
        if order_hash in self._entries or order_hash not in self._tracked_orders:
            return self._entries.get(order_hash)
        order, now = self._tracked_orders[order_hash], self.clock()
        entry = {"orderHash": order_hash, "orderStatus": "open"}
        if order.is_filled:
            if now < (order.fill_time or order.deadline):
                return entry
            if not order.fill_time:
                return entry | {"orderStatus": "filled", "fillBlock": -1}
            timing = {"fillBlock": order.fill_block or 1, "fillTimestamp": order.fill_time}
            return entry | {"orderStatus": "filled"} | timing
        is_final = order.status in (OrderStatus.CANCELLED, OrderStatus.ERROR)
        if not is_final and now >= order.deadline + self.expiry_delay_seconds:
            return entry | {"orderStatus": "expired"}
        return entry | ({} if order.status in (None, OrderStatus.EXPIRED) else {"orderStatus": order.status})

    def answer(self, request):
        url = urlsplit(request.path)
        if not url.path.endswith("/dutch-auction/orders") or "//" in url.path:
            return _build_response(404, errorCode="NOT_FOUND")
        hashes = parse_qs(url.query).get("orderHashes", [""])[0].split(",")
        self.requests.append(hashes)
        self.authorizations.append(request.headers["Authorization"])
        self.closing.wait(self.latency)
        if self.queued_responses:
            return self.queued_responses.popleft()
        if self.is_down:
            return _build_response(503, errorCode="UNAVAILABLE")
        if self._count_recent_requests() > self.rate_limit:
            return _build_response(429, errorCode="TOO_MANY_REQUESTS")
        if self.is_overloaded:
            return _build_response(500, errorCode="INTERNAL_ERROR")
        if len(hashes) > MAX_HASH_COUNT or not all(re.fullmatch(r"0x[0-9a-zA-Z]{64}", h) for h in hashes):
            return _build_response(400, errorCode="VALIDATION_ERROR")
        requested = {order_hash.lower() for order_hash in hashes}
        if requested & self.invalid_hashes:
            return _build_response(500, errorCode="INTERNAL_ERROR")
        return _build_response(200, orders=list(filter(None, map(self.get_entry, sorted(requested)))))

    def _count_recent_requests(self):
        self._request_times.append(now := self.clock())
        while self._request_times[0] <= now - RATE_WINDOW_SECONDS:
            self._request_times.popleft()
        return len(self._request_times)


def _build_response(status, **body):
    return status, json.dumps(body).encode()
