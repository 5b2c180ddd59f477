"""Whether an order was faded. No other module decides that."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from typing import Literal, Self

from msgspec import Struct

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.order import DUTCH_V2 as DUTCH_V2
from fadebreaker.domain.orders.order import DUTCH_V3 as DUTCH_V3
from fadebreaker.domain.orders.order import Order, OrderStatus

SCORED_TYPES = (DUTCH_V2, DUTCH_V3)
EXCLUDED_STATUSES = (OrderStatus.CANCELLED, OrderStatus.UNDERFUNDED, OrderStatus.ERROR)

# The meaning of a warehouse order that has no archive row, when no order service is configured.
UnfilledOrders = Literal["fade", "ignore"]

type ExclusionCause = Literal["order_type", "missing_id", "chain", "token", "status"]


class OrderClassification(StrEnum):
    EXCLUDED = auto()
    PENDING = auto()
    NEVER_FILLED = auto()
    FILLED_LATE = auto()
    CLEAN = auto()
    UNTIMED = auto()  # scored as clean, because the fill has no timing


# Module-level names, because an enum attribute lookup is a large part of classifying an order.
EXCLUDED, PENDING = OrderClassification.EXCLUDED, OrderClassification.PENDING
NEVER_FILLED, FILLED_LATE = OrderClassification.NEVER_FILLED, OrderClassification.FILLED_LATE
CLEAN, UNTIMED = OrderClassification.CLEAN, OrderClassification.UNTIMED
FADES = frozenset({NEVER_FILLED, FILLED_LATE})


class LoadWatermarks(Struct, frozen=True):
    """The times of the newest rows in the warehouse, excluding future times. 0 means there is no row."""

    newest_posted: int
    newest_archived: int
    newest_by_chain: Mapping[int, int]

    def get_loaded_through(self, policy: Policy) -> int:
        return max(0, min(self.newest_posted, self.newest_archived) - policy.load_margin_seconds)


class Coverage(Struct, frozen=True, kw_only=True):
    """Which outcomes can be relied on."""

    loaded_through: int
    reported_through: int = 0  # the same, for orders that a message reported
    data_time: int = MAX_TIMESTAMP  # the source's age is measured from this, if it is before `loaded_through`
    newest_by_chain: Mapping[int, int] | None = None  # None when the source is complete
    needs_status: bool = False  # an unfilled order is a fade only if the order service confirms it
    unanswered_hashes: frozenset[str] = frozenset()  # requested while the order service was failing
    ignores_unfilled: bool = False  # an order with no fill, status or message is excluded
    # The feed drops clean fills of these, so their orders wait for the warehouse.
    biased_chains: frozenset[int] = frozenset()
    biased_addresses: frozenset[str] = frozenset()

    @classmethod
    def for_complete_source(cls) -> Self:
        """Every outcome is known, as in an order file."""
        return cls(loaded_through=MAX_TIMESTAMP)

    @classmethod
    def for_live_messages(cls, now: int, *, has_order_service: bool) -> Self:
        """Only outcomes that a message or the history reports are known."""
        return cls(loaded_through=0, reported_through=now - 1, needs_status=has_order_service)

    def trusts_message(self, order: Order) -> bool:
        return (
            order.is_outcome_reported
            and order.deadline <= self.reported_through
            and order.chain_id not in self.biased_chains
            and order.address not in self.biased_addresses
        )

    def is_outcome_known(self, order: Order) -> bool:
        return order.deadline <= self.loaded_through or self.trusts_message(order)

    def is_chain_behind(self, order: Order) -> bool:
        if self.newest_by_chain is None or order.chain_id is None:
            return False
        return self.newest_by_chain.get(order.chain_id, 0) <= order.deadline


def classify_order(order: Order, coverage: Coverage, policy: Policy) -> OrderClassification:
    return classify_orders([order], coverage, policy)[0]


def classify_orders(orders: Iterable[Order], coverage: Coverage, policy: Policy) -> list[OrderClassification]:
    excluded_chains, excluded_tokens = set(policy.excluded_chains), set(policy.permissioned_tokens)
    classifications = []
    for order in orders:
        if (
            order.order_type not in SCORED_TYPES
            or not order.quote_id
            or not order.address
            or order.chain_id in excluded_chains
            or order.token_in in excluded_tokens
            or order.token_out in excluded_tokens
        ):
            classifications.append(EXCLUDED)
        elif not (order.fill_time or order.is_filled):
            classifications.append(_classify_unfilled_order(order, coverage))
        # A fill that the source has loaded counts at once. One from a message must be trusted too.
        elif order.is_outcome_reported and not coverage.is_outcome_known(order):
            classifications.append(PENDING)
        elif (lateness := compute_lateness(order)) is None:
            classifications.append(UNTIMED)
        else:
            classifications.append(FILLED_LATE if lateness > 0 else CLEAN)
    return classifications


def find_exclusion_cause(order: Order, policy: Policy) -> ExclusionCause:
    """For an order that `classify_orders` excludes when every outcome is known."""
    if order.order_type not in SCORED_TYPES:
        return "order_type"
    if not (order.quote_id and order.address):
        return "missing_id"
    if order.chain_id in policy.excluded_chains:
        return "chain"
    return "status" if {order.token_in, order.token_out}.isdisjoint(policy.permissioned_tokens) else "token"


def _classify_unfilled_order(order: Order, coverage: Coverage) -> OrderClassification:
    if order.status in EXCLUDED_STATUSES:
        return EXCLUDED
    if not coverage.is_outcome_known(order):
        return PENDING
    if coverage.ignores_unfilled and order.status is None and not order.is_outcome_reported:
        return EXCLUDED
    needs_confirmation = (
        order.status is OrderStatus.OPEN
        or coverage.needs_status
        or (not coverage.trusts_message(order) and coverage.is_chain_behind(order))
    )
    return PENDING if needs_confirmation and order.status is not OrderStatus.EXPIRED else NEVER_FILLED


def compute_lateness(order: Order) -> int | None:
    """The delay of a fill after its exclusivity period: blocks for V3, seconds for V2."""
    if order.order_type == DUTCH_V3:
        return order.blocks_after_decay_start
    return order.fill_time - order.decay_start if order.fill_time and order.decay_start else None
