"""The order service's statuses: stored, and kept in memory between the runs of one process."""

from collections.abc import Iterable, Mapping, Sequence

from fadebreaker.domain.orders.order import Order
from fadebreaker.domain.orders.status_requests import merge_status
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
        self._by_hash = {key: order for key, order in self._by_hash.items() if order.deadline >= since}
        if self._used_at is None or not 0 <= now - self._used_at <= 1.5 * period_seconds:
            self._merge_statuses(store.list_cached_statuses(since=since))
        self._used_at = now
        self._unsaved = [order for order in self._unsaved if order.deadline >= since]
        return self._by_hash

    def add_statuses(self, orders: Sequence[Order]) -> None:
        self._merge_statuses(orders)
        self._unsaved += orders

    def flush_statuses(self, store: OrderCache, *, ttl_seconds: int) -> None:
        """Store what was added, including by an earlier run that failed or was a dry run."""
        if self._unsaved:
            store.put_cached_statuses(self._unsaved, ttl_seconds=ttl_seconds)
            self._unsaved = []

    def _merge_statuses(self, orders: Iterable[Order]) -> None:
        for order in orders:
            cached_order = self._by_hash.get(order.order_hash)
            self._by_hash[order.order_hash] = merge_status(cached_order, order) if cached_order else order
