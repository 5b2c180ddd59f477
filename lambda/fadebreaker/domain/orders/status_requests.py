"""Which orders to request from the order service, and how a response changes an order.

Both depend only on the order and the time, so a warm and a cold process agree without attempt counts.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fadebreaker.common.timestamps import MINUTE
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.classification import (
    NEVER_FILLED,
    Coverage,
    classify_order,
    compute_lateness,
)
from fadebreaker.domain.orders.order import DUTCH_V3, Order, OrderStatus, deduplicate_orders

_FIRST_RETRY_SECONDS = 10 * MINUTE
_MAX_RETRY_INTERVAL_SECONDS = 160 * MINUTE
# A status replaces only those before it. An unrecognised status is read as ERROR. EXPIRED does not replace
# UNDERFUNDED, because the service rewrites that to `expired` soon after the deadline.
_STATUS_RANKS = frozendict(
    (status, rank)
    for rank, status in enumerate(
        [
            None,
            OrderStatus.OPEN,
            OrderStatus.ERROR,
            OrderStatus.EXPIRED,
            OrderStatus.UNDERFUNDED,
            OrderStatus.CANCELLED,
            OrderStatus.FILLED,
        ]
    )
)


def is_status_unknown(order: Order) -> bool:
    return order.status in (None, OrderStatus.OPEN) and not order.is_filled


def select_status_requests(
    rows: Sequence[Order], coverage: Coverage, *, since: int, previous_run_at: int, now: int, policy: Policy
) -> list[Order]:
    """Return every scored order with no outcome, and those with a revisable outcome whose retry is due."""
    # The service's response does not depend on whether the order's chain has a later fill.
    coverage = replace(coverage, newest_by_chain=None)
    return [
        order
        for order in deduplicate_orders(rows)
        if order.deadline >= since
        and (is_status_unknown(order) or _is_retry_due(order, previous_run_at, now))
        and classify_order(_remove_outcome(order), coverage, policy) is NEVER_FILLED
    ]


def apply_statuses(rows: Sequence[Order], responses: Mapping[str, Order]) -> list[Order]:
    """`responses` is keyed by order hash."""
    return [
        merge_status(row, response) if (response := responses.get(row.order_hash)) else row for row in rows
    ]


def merge_status(order: Order, response: Order) -> Order:
    """Return `order` itself unless the outcome of `response` outranks its own."""
    if rank_outcome(response) <= rank_outcome(order):
        return order
    return replace(
        order, status=response.status, fill_time=response.fill_time, fill_block=response.fill_block
    )


def rank_outcome(order: Order) -> int:
    if not order.is_filled:
        return _STATUS_RANKS[order.status]
    is_final = order.is_unreadable or compute_lateness(order) is not None
    return _STATUS_RANKS[OrderStatus.FILLED] + is_final


def _is_retry_due(order: Order, previous_run_at: int, now: int) -> bool:
    """Only a fill is irreversible, and its timing may be added later."""
    decay_start = order.decay_start_block if order.order_type == DUTCH_V3 else order.decay_start
    if order.is_filled and (order.is_unreadable or not decay_start or compute_lateness(order) is not None):
        return False
    return _count_retries(now - order.deadline) > _count_retries(previous_run_at - order.deadline)


def _count_retries(age_seconds: int) -> int:
    """Retries are due at ages of 10, 20, 40, 80 and 160 minutes, and then every 160 minutes."""
    age_seconds = max(age_seconds, 0)
    doubling_count = (min(age_seconds, _MAX_RETRY_INTERVAL_SECONDS) // _FIRST_RETRY_SECONDS).bit_length()
    return doubling_count + age_seconds // _MAX_RETRY_INTERVAL_SECONDS


def _remove_outcome(order: Order) -> Order:
    return replace(order, status=None, fill_time=None, fill_blocks=None, fill_block=None, actual_filler="")
