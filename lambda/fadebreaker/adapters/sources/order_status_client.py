"""Requests the statuses of orders from the order service."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from itertools import batched
from random import Random
from typing import Annotated
from urllib.parse import unquote

import msgspec
import urllib3

from fadebreaker.adapters.formats.cell_parsers import parse_status
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.timestamps import parse_timestamp
from fadebreaker.config.settings import ORDER_SERVICE_BUDGET_SECONDS
from fadebreaker.domain.orders.order import Order, OrderStatus
from fadebreaker.services.ports import PROBE_HASH, StatusResponse

BATCH_SIZE = 50
REQUEST_TIMEOUT_SECONDS = 5
MAX_RESPONSE_BYTES = 2 * 2**20
MAX_CONSECUTIVE_FAILURES = 3
# A token bucket: at most 900 requests in five minutes. The service's limit is 1,200 per IP address.
_MAX_TOKEN_COUNT = 600
_TOKENS_PER_SECOND = 1
_BATCHES_PER_GROUP = 50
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


type _Entries = dict[str, _StatusEntry]  # by order hash


class _RequestFailure(Enum):
    REJECTED = auto()  # HTTP 400 or 500: caused by one invalid order, or by overload
    FAILED = auto()


class _FetchAbortedError(Exception):
    """The service is unavailable or throttling, or the time or request budget is exhausted."""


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
        self._token_count: float = _MAX_TOKEN_COUNT
        self._refilled_at = timer()

    def fetch_statuses(self, orders: Sequence[Order]) -> StatusResponse:
        by_hash: defaultdict[str, list[Order]] = defaultdict(list)
        for order in sorted(orders, key=lambda order: -order.deadline):
            if _HASH_PATTERN.fullmatch(order_hash := order.order_hash.lower()):
                by_hash[order_hash].append(order)
        started_at = self._timer()
        fetch = _BisectingFetch(partial(self._fetch_batch, deadline=started_at + self._budget_seconds))
        with suppress(_FetchAbortedError):
            fetch.fetch_entries(list(by_hash), Random(started_at))
        return StatusResponse(
            orders=[
                resolved_order
                for order_hash, entry in fetch.entries.items()
                for order in by_hash[order_hash]
                if entry and (resolved_order := _apply_entry(entry, order))
            ],
            unanswered_hashes=frozenset(by_hash.keys() - fetch.entries.keys()),
        )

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

    def _fetch_batch(self, batch: Sequence[str], *, deadline: float) -> _Entries | _RequestFailure:
        now = self._timer()
        refill_count = (now - self._refilled_at) * _TOKENS_PER_SECOND
        self._token_count, self._refilled_at = min(self._token_count + refill_count, _MAX_TOKEN_COUNT), now
        if now >= deadline or self._token_count < 1:
            raise _FetchAbortedError
        self._token_count -= 1
        try:
            status_code, body = self._send_request(
                self._url + ",".join(batch), min(self._timeout_seconds, deadline - now)
            )
            if status_code == 200:
                return _decode_entries(body)
        except _REQUEST_ERRORS:
            return _RequestFailure.FAILED
        if status_code == 429:
            raise _FetchAbortedError
        return _RequestFailure.REJECTED if status_code in (400, 500) else _RequestFailure.FAILED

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


class _BisectingFetch:
    """The requests of one `fetch_statuses` call. A rejected batch is bisected to isolate its invalid orders.

    An overloaded service rejects requests with the same status code. A probe for a hash that no order has
    distinguishes the two causes.
    """

    def __init__(self, fetch_batch: Callable[[Sequence[str]], _Entries | _RequestFailure]) -> None:
        self.entries: dict[str, _StatusEntry | None] = {}  # None: the service is up, and has no status for it
        self._fetch_batch = fetch_batch
        self._failure_count = 0  # consecutive
        self._rejected_hashes: list[str] = []  # requested singly since the last successful request

    def fetch_entries(self, hashes: Sequence[str], random: Random) -> None:
        batches = batched(hashes, BATCH_SIZE, strict=False)
        for group in batched(batches, _BATCHES_PER_GROUP, strict=False):
            rejected_batches = [batch for batch in group if self._request_batch(batch)]
            # The first has the newest orders. In a fixed order, invalid orders could starve the last batches.
            older_batches = rejected_batches[1:]
            random.shuffle(older_batches)
            for batch in rejected_batches[:1] + older_batches:
                self._bisect_batch(batch)
        if self._rejected_hashes:
            self._probe_service()

    def _bisect_batch(self, batch: Sequence[str]) -> None:
        middle = len(batch) // 2
        for half in (batch[:middle], batch[middle:]):
            if self._request_batch(half):
                self._bisect_batch(half)

    def _request_batch(self, batch: Sequence[str]) -> bool:
        """Return whether the batch must be bisected."""
        result = self._fetch_batch(batch)
        if isinstance(result, dict):
            self.entries |= {order_hash: result.get(order_hash) for order_hash in batch}
            self._record_success()
            return False
        is_rejected = result is _RequestFailure.REJECTED
        if is_rejected and len(batch) == 1:
            self._rejected_hashes += batch
        self._failure_count += 1
        if self._failure_count == MAX_CONSECUTIVE_FAILURES:
            if not is_rejected:
                raise _FetchAbortedError
            self._probe_service()
        return is_rejected and len(batch) > 1

    def _probe_service(self) -> None:
        if isinstance(self._fetch_batch([PROBE_HASH]), _RequestFailure):
            raise _FetchAbortedError
        self._record_success()

    def _record_success(self) -> None:
        self.entries |= dict.fromkeys(self._rejected_hashes)
        self._failure_count, self._rejected_hashes = 0, []


def _decode_entries(body: bytearray) -> _Entries:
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
