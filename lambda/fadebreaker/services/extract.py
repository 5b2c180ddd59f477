"""Reads finished orders from an order source, for an order file.

An unfilled order in a file is a fade, so the orders that a sweep would classify as pending are omitted.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.formatting import format_relative_time
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.classification import (
    Coverage,
    OrderClassification,
    UnfilledOrders,
    classify_order,
)
from fadebreaker.domain.orders.order import Order, OrderStatus, deduplicate_orders
from fadebreaker.domain.orders.validation import find_order_error
from fadebreaker.services.history.reader import HistoryCoverage
from fadebreaker.services.ports import MAX_PROBLEMS, OrderBatch, OrderSource, OrderStatusClient

# The file may be replayed under any policy, so every chain and token must be complete.
_POLICY = Policy(excluded_chains=(), permissioned_tokens=())
_ORDERS_PER_FETCH = 5_000  # each fetch has its own time budget


class ExtractSummary(
    Struct,
    kw_only=True,
    rename={
        "address_count": "addresses",
        "order_count": "orders",
        "unconfirmed_written_count": "unconfirmed_written",
        "unconfirmed_ignored_count": "unconfirmed_ignored",
        "not_loaded_count": "not_loaded",
        "chain_behind_count": "chain_behind",
        "unanswered_count": "unanswered",
        "invalid_count": "invalid",
        "error_messages": "problems",
        "pending_count": "pending",
        "unattributed_count": "unattributed",
    },
):
    output: str = ""
    fillers_output: str | None = None
    requested_since: int
    since: int  # the oldest deadline written; `requested_since` if there is none
    loaded_through: int = 0
    order_count: int = 0
    unconfirmed_written_count: int = 0  # unfilled, with no status to confirm the fade
    # Omitted orders:
    unconfirmed_ignored_count: int = 0
    not_loaded_count: int = 0
    chain_behind_count: int = 0
    unanswered_count: int = 0
    invalid_count: int = 0
    error_messages: list[str] = []
    address_count: int = 0  # in the fillers file
    # Only for the breaker's own history. Both kinds of order are written.
    pending_count: int = 0
    unattributed_count: int = 0
    history: HistoryCoverage | None = None


class OutcomeSelector:
    """Keeps the orders whose outcomes are known, and counts the others in `summary`."""

    def __init__(
        self, status_client: OrderStatusClient | None = None, unfilled_orders: UnfilledOrders | None = None
    ) -> None:
        self.status_client = status_client
        self.unfilled_orders = unfilled_orders
        self.summary = ExtractSummary(requested_since=0, since=0)

    def select_orders(self, orders: Sequence[Order], coverage: Coverage) -> list[Order]:
        """`orders` has no duplicates."""
        filled_orders: list[Order] = []
        unfilled_orders: list[Order] = []
        for order in orders:
            if order.deadline > coverage.loaded_through:
                self.summary.not_loaded_count += 1
            else:
                (filled_orders if order.is_filled else unfilled_orders).append(order)
        resolved_orders = self.sanitize_orders(self._resolve_pending_orders(unfilled_orders, coverage))
        return self.sanitize_orders(filled_orders) + self._filter_unconfirmed(resolved_orders, coverage)

    def _resolve_pending_orders(self, orders: Sequence[Order], coverage: Coverage) -> list[Order]:
        def is_pending(order: Order) -> bool:
            return classify_order(order, coverage, _POLICY) is OrderClassification.PENDING

        resolved_orders = [order for order in orders if not is_pending(order)]
        if self.status_client:
            for batch in batched(filter(is_pending, orders), _ORDERS_PER_FETCH, strict=False):
                answered_orders = self.status_client.fetch_statuses(batch).orders
                resolved_orders += [order for order in answered_orders if not is_pending(order)]
        if coverage.needs_status:
            self.summary.unanswered_count += len(orders) - len(resolved_orders)
        else:
            self.summary.chain_behind_count += len(orders) - len(resolved_orders)
        return resolved_orders

    def sanitize_orders(self, orders: Sequence[Order]) -> list[Order]:
        """Return only rows that the file reader accepts. Omitting a fill would raise its filler's rate."""
        valid_orders = []
        for order in orders:
            if error := find_order_error(order):
                self.record_invalid_rows(1, [f"quote {escape_control_characters(order.quote_id)}: {error}"])
            if not (error or order.is_unreadable):
                valid_orders.append(order)
            elif order.is_filled or order.is_unreadable:
                valid_orders.append(_convert_to_untimed_fill(order))
        return valid_orders

    def _filter_unconfirmed(self, orders: list[Order], coverage: Coverage) -> list[Order]:
        confirmed_orders = [
            order
            for order in orders
            if order.status is not None
            or classify_order(order, coverage, _POLICY) is not OrderClassification.NEVER_FILLED
        ]
        if self.unfilled_orders == "ignore":
            self.summary.unconfirmed_ignored_count += len(orders) - len(confirmed_orders)
            return confirmed_orders
        self.summary.unconfirmed_written_count += len(orders) - len(confirmed_orders)
        return orders

    def record_invalid_rows(self, row_count: int, error_messages: Sequence[str]) -> None:
        self.summary.invalid_count += row_count
        self.summary.error_messages = [*self.summary.error_messages, *error_messages][:MAX_PROBLEMS]


class OrderExtractor:
    def __init__(
        self,
        source: OrderSource,
        status_client: OrderStatusClient | None,
        *,
        day_count: int,
        now: int,
        unfilled_orders: UnfilledOrders = "fade",
    ) -> None:
        self._source = source
        self._selector = OutcomeSelector(status_client, unfilled_orders)
        self._now = now
        self.summary = self._selector.summary
        self.summary.requested_since = self.summary.since = now - day_count * DAY

    def iterate_days(self) -> Iterator[list[Order]]:
        """Yield each day's orders, oldest first. `summary` is complete once the iterator is exhausted."""
        coverage = None
        for batch in self._read_days():
            # The first batch fixes the coverage: a later load adds nothing to the days already read.
            coverage = coverage or self._compute_coverage(batch)
            self._selector.record_invalid_rows(batch.invalid, batch.problems)
            orders = self._selector.select_orders(deduplicate_orders(batch.orders), coverage)
            orders.sort(key=attrgetter("deadline", "quote_id", "order_hash"))
            if orders and not self.summary.order_count:
                self.summary.since = orders[0].deadline
            self.summary.order_count += len(orders)
            yield orders

    def _read_days(self) -> Iterator[OrderBatch]:
        """A streamed source is read once, because each read of it costs as much as the whole table."""
        batch = None
        for start in range(self.summary.requested_since, self._now, DAY):
            if batch and batch.is_streamed:
                batch = replace(batch, invalid=0, problems=())
            else:
                batch = self._source.read_orders(since=start, until=start + DAY, now=self._now)
            orders = [order for order in batch.orders if start <= order.deadline < start + DAY]
            yield replace(batch, orders=orders) if batch.is_streamed else batch

    def _compute_coverage(self, batch: OrderBatch) -> Coverage:
        loaded_through = batch.loads.get_loaded_through(_POLICY) if batch.loads else self._now
        if not loaded_through:
            raise ServiceUnavailableError(
                "warehouse: postedorders or archivedorders has no row with a readable time"
            )
        if loaded_through < self.summary.requested_since:
            raise ServiceUnavailableError(
                f"warehouse: loaded only through {format_relative_time(loaded_through, self._now)}, "
                "which is before the requested days"
            )
        self.summary.loaded_through = loaded_through
        return Coverage(
            loaded_through=loaded_through,
            newest_by_chain=batch.loads.newest_by_chain if batch.loads else None,
            needs_status=self._selector.status_client is not None,
        )


def _convert_to_untimed_fill(order: Order) -> Order:
    return replace(
        order,
        status=OrderStatus.FILLED,
        posted_at=min(order.posted_at, order.deadline),
        decay_start=None,
        fill_time=None,
        fill_blocks=None,
        fill_block=None,
    )
