"""Compact references to counted fades, stored so that a decision can be undone without the orders."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.orders.order import Order, compute_checksum
from fadebreaker.domain.orders.window import ClassifiedOrder


class FadeReference(Struct, frozen=True, gc=False, array_like=True):
    """Stored by position. A checksum is 0 for a missing id."""

    deadline: int
    chain_id: int | None
    quote_id_checksum: int
    order_hash_checksum: int

    def refers_to(self, order: Order) -> bool:
        """Assumes that the deadlines match. As for duplicate rows, only two present hashes can differ."""
        hash_checksum = compute_checksum(order.order_hash)
        return self.quote_id_checksum == compute_checksum(order.quote_id) and (
            not (hash_checksum and self.order_hash_checksum) or hash_checksum == self.order_hash_checksum
        )

    def find_excuse(self, excuses: Sequence[Excuse], filler: str) -> Excuse | None:
        for excuse in excuses:
            if excuse.order_ids:
                checksums = _compute_checksums(excuse.order_ids)
                is_named = self.quote_id_checksum in checksums or self.order_hash_checksum in checksums
                if is_named and excuse.filler in (None, filler):
                    return excuse
            elif excuse.covers_span(self.deadline, self.chain_id, filler):
                return excuse
        return None


# For each fade that turned out not to be one: True if it was a clean fill, False if it is not scored.
type Corrections = Mapping[FadeReference, bool]


def create_reference(fade: ClassifiedOrder) -> FadeReference:
    order = fade.order
    return FadeReference(
        fade.deadline, order.chain_id, compute_checksum(order.quote_id), compute_checksum(order.order_hash)
    )


def match_corrections(
    fades: Iterable[FadeReference], clean_fills: Iterable[Order], unscored_orders: Iterable[Order]
) -> Corrections:
    by_deadline: dict[int, list[FadeReference]] = {}
    for fade in fades:
        by_deadline.setdefault(fade.deadline, []).append(fade)
    return {
        fade: is_clean
        for orders, is_clean in ((unscored_orders, False), (clean_fills, True))
        for order in orders
        if order.deadline in by_deadline
        for fade in by_deadline[order.deadline]
        if fade.refers_to(order)
    }


@lru_cache(maxsize=64)
def _compute_checksums(order_ids: frozenset[str]) -> frozenset[int]:
    return frozenset(map(compute_checksum, order_ids)) - {0}
