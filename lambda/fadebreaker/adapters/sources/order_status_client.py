"""Requests the statuses of orders from the order service."""

import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import batched
from typing import Annotated
from urllib.parse import unquote

import msgspec
import urllib3

from fadebreaker.adapters.formats.cell_parsers import parse_status
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.timestamps import MINUTE, parse_timestamp
from fadebreaker.config.settings import ORDER_SERVICE_BUDGET_SECONDS
from fadebreaker.domain.orders.order import Order, OrderStatus

BATCH_SIZE = 50
REQUEST_TIMEOUT_SECONDS = 5
MAX_RESPONSE_BYTES = 2 * 2**20
# The service allows an IP address 1,800 reads in five minutes, and other callers may share the address.
REQUEST_BUDGET = 600
RATE_PERIOD_SECONDS = 5 * MINUTE
MAX_REJECTIONS = 60  # isolating one rejected hash takes up to seven requests
MAX_CONSECUTIVE_FAILURES = 3
_REQUEST_ERRORS = (urllib3.exceptions.HTTPError, OSError, ValueError, RecursionError, msgspec.DecodeError)
_HASH_PATTERN = re.compile(r"0x[0-9a-f]{64}")

type _BlockNumber = Annotated[int, msgspec.Meta(gt=0, lt=10**18)]


class _StatusEntry(msgspec.Struct, rename="camel"):
    order_hash: str
    order_status: str
    fill_block: object = None
    fill_timestamp: object = None


class _Response(msgspec.Struct):
    orders: list[msgspec.Raw]  # decoded one by one, so that an invalid entry affects no other


class _RequestFailure(Enum):
    THROTTLED = auto()
    REJECTED = auto()  # perhaps because of a single order
    FAILED = auto()


def _parse_url(base_url: str) -> urllib3.util.Url:
    with suppress(ValueError):
        url = urllib3.util.parse_url(base_url)
        if url.scheme in ("http", "https") and url.host and url.query is None and url.fragment is None:
            return url
    # The value is not shown, because it may hold a password.
    raise InvalidInputError("order_service_url must be http(s)://host/path/, with no query")


class HttpOrderStatusClient:
    def __init__(
        self,
        base_url: str,
        *,
        timeout_seconds: float = REQUEST_TIMEOUT_SECONDS,
        budget_seconds: float = ORDER_SERVICE_BUDGET_SECONDS,
        request_budget: int = REQUEST_BUDGET,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        url = _parse_url(base_url)
        # A user and password travel in a header, since urllib3 logs URLs.
        self._url = url._replace(auth=None).url.rstrip("/") + "/dutch-auction/orders?orderHashes="
        headers = urllib3.make_headers(basic_auth=url.auth and unquote(url.auth), basic_auth_encoding="utf-8")
        self._http = urllib3.PoolManager(headers=headers, retries=False)
        self._timeout_seconds = timeout_seconds
        self._budget_seconds = budget_seconds
        self._timer = timer
        self._request_times: deque[float] = deque(maxlen=request_budget)

    def fetch_statuses(self, orders: Sequence[Order]) -> list[Order]:
        by_hash: defaultdict[str, list[Order]] = defaultdict(list)
        for order in sorted(orders, key=lambda order: -order.deadline):
            if _HASH_PATTERN.fullmatch(order_hash := order.order_hash.lower()):
                by_hash[order_hash].append(order)
        return [
            resolved_order
            for order_hash, entry in self._fetch_entries(list(by_hash)).items()
            for order in by_hash[order_hash]
            if (resolved_order := _apply_entry(entry, order))
        ]

    def count_known_orders(self, order_hashes: Sequence[str]) -> int:
        """Send one request, and raise with the cause if it fails."""
        try:
            status_code, body = self._send_request(self._url + ",".join(order_hashes), self._timeout_seconds)
            if status_code != 200:
                raise ServiceUnavailableError(f"the order service responded with HTTP {status_code}")
            return len(_decode_entries(body).keys() & order_hashes)
        except _REQUEST_ERRORS as error:
            # Some messages contain the URL, whose path may hold a key.
            cause = getattr(error.__cause__, "strerror", None) or type(error).__name__
            raise ServiceUnavailableError(f"the order service gave no valid response ({cause})") from None

    def _fetch_entries(self, hashes: list[str]) -> dict[str, _StatusEntry]:
        deadline = self._timer() + self._budget_seconds
        batches = deque(batched(hashes, BATCH_SIZE, strict=False))
        entries: dict[str, _StatusEntry] = {}
        rejection_count = failure_count = 0
        while batches and rejection_count < MAX_REJECTIONS and failure_count < MAX_CONSECUTIVE_FAILURES:
            if (
                seconds := min(self._timeout_seconds, deadline - self._timer())
            ) <= 0 or not self._acquire_rate_limit():
                break
            batch = batches.popleft()
            result = self._fetch_batch(batch, seconds)
            failure_count = failure_count + 1 if result is _RequestFailure.FAILED else 0
            if result is _RequestFailure.THROTTLED:
                break
            if result is _RequestFailure.REJECTED:
                rejection_count += 1
                if middle := len(batch) // 2:
                    # Queued last, so that the bisection delays no other batch.
                    batches += batch[:middle], batch[middle:]
            elif isinstance(result, dict):
                entries |= {order_hash: result[order_hash] for order_hash in batch if order_hash in result}
        return entries

    def _acquire_rate_limit(self) -> bool:
        now = self._timer()
        if (
            len(self._request_times) == self._request_times.maxlen
            and now - self._request_times[0] < RATE_PERIOD_SECONDS
        ):
            return False
        self._request_times.append(now)
        return True

    def _fetch_batch(self, batch: Sequence[str], seconds: float) -> dict[str, _StatusEntry] | _RequestFailure:
        try:
            status, body = self._send_request(self._url + ",".join(batch), seconds)
            if status == 200:
                return _decode_entries(body)
        except _REQUEST_ERRORS:
            return _RequestFailure.FAILED
        if status == 429:
            return _RequestFailure.THROTTLED
        return _RequestFailure.REJECTED if status in (400, 500) else _RequestFailure.FAILED

    def _send_request(self, url: str, seconds: float) -> tuple[int, bytearray]:
        deadline = self._timer() + seconds
        response = self._http.request(
            "GET", url, timeout=urllib3.Timeout(total=seconds), redirect=False, preload_content=False
        )
        body = bytearray()
        # The timeout bounds each read, so a slow response also needs a total deadline.
        while chunk := response.read1(2**16, decode_content=False):
            body += chunk
            if len(body) > MAX_RESPONSE_BYTES or self._timer() > deadline:
                response.close()
                raise ValueError("the response is too large or too slow")
        response.release_conn()
        return response.status, body


def _decode_entries(body: bytearray) -> dict[str, _StatusEntry]:
    entries = {}
    for raw_entry in msgspec.json.decode(body, type=_Response).orders:
        with suppress(ValueError, msgspec.DecodeError):
            entry = msgspec.json.decode(raw_entry, type=_StatusEntry)
            entries[entry.order_hash.lower()] = entry
    return entries


def _apply_entry(entry: _StatusEntry, order: Order) -> Order | None:
    try:
        status = parse_status(entry.order_status)
    except ValueError:
        status = OrderStatus.ERROR  # an unknown status must not count as a fade
    if status is None:
        return None
    fill_time, fill_block = order.fill_time, order.fill_block
    # Block -1 means that the service settled the order without seeing its fill.
    if status is OrderStatus.FILLED and entry.fill_block != -1:
        with suppress(ValueError):
            fill_time = parse_timestamp(str(entry.fill_timestamp))
        with suppress(msgspec.ValidationError):
            fill_block = msgspec.convert(entry.fill_block, _BlockNumber, strict=False)
    return msgspec.structs.replace(order, status=status, fill_time=fill_time, fill_block=fill_block)
