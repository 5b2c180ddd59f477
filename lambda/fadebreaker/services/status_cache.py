"""The order service's final statuses: stored, and kept in memory between the runs of one process."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fadebreaker.domain.orders.order import Order, OrderStatus
from fadebreaker.services.ports import OrderCache


class StatusCache:
    def __init__(self) -> None:
        self._by_hash: dict[str, Order] = {}
        self._unsaved: list[Order] = []
        self._used_at: int | None = None

    def get_statuses(
        self, store: OrderCache, *, since: int, now: int, period_seconds: int
    ) -> Mapping[str, Order]:
        """Read the store only if another process may have run the schedule since the previous call."""
        by_hash = {key: order for key, order in self._by_hash.items() if order.deadline >= since}
        if self._used_at is None or not 0 <= now - self._used_at <= 1.5 * period_seconds:
            by_hash |= {order.order_hash: order for order in store.list_cached_statuses(since=since)}
        self._by_hash, self._used_at = by_hash, now
        self._unsaved = [order for order in self._unsaved if order.deadline >= since]
        return by_hash

    def add_statuses(self, orders: Sequence[Order]) -> None:
        self._by_hash |= {order.order_hash: order for order in orders}
        self._unsaved += orders

    def flush_statuses(self, store: OrderCache, *, ttl_seconds: int) -> None:
        """Store what was added, including by an earlier run that failed or was a dry run."""
        if self._unsaved:
            store.put_cached_statuses(self._unsaved, ttl_seconds=ttl_seconds)
            self._unsaved = []


def is_status_unknown(order: Order) -> bool:
    return order.status in (None, OrderStatus.OPEN) and not order.is_filled


def apply_statuses(rows: Sequence[Order], by_hash: Mapping[str, Order]) -> Sequence[Order]:
    """A row that already has an outcome keeps it."""
    return [
        replace(row, status=resolved.status, fill_time=resolved.fill_time, fill_block=resolved.fill_block)
        if (resolved := by_hash.get(row.order_hash)) and is_status_unknown(row)
        else row
        for row in rows
    ]
