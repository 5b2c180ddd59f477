"""An order source and a directory for data that is already in memory, such as a file's."""

from collections.abc import Collection, Mapping, Sequence

from fadebreaker.domain.orders.order import Order
from fadebreaker.services.ports import OrderBatch, SourceCheckpoint


class InMemoryOrderSource:
    def __init__(self, orders: Sequence[Order]) -> None:
        self._orders = orders

    def read_orders(
        self, *, since: int, until: int | None = None, now: int, checkpoint: SourceCheckpoint | None = None
    ) -> OrderBatch:
        return OrderBatch(orders=self._orders)


class InMemoryFillerDirectory:
    def __init__(self, fillers: Mapping[str, str]) -> None:
        self._fillers = fillers

    def lookup_fillers(self, addresses: Collection[str]) -> Mapping[str, str]:
        return self._fillers

    def list_addresses(self) -> Mapping[str, str]:
        return self._fillers
