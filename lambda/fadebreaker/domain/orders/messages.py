"""Merges live messages with the rows of the same orders."""

from collections.abc import Iterable, Sequence

from msgspec.structs import astuple, replace

from fadebreaker.domain.orders.order import Order, OrderStatus, deduplicate_orders


def merge_messages(orders: Sequence[Order], messages: Iterable[Order]) -> tuple[list[Order], int]:
    """Merge each message into its order's row as it arrives, so that a day of both is never in memory.

    Return the orders, and the number of messages that were merged.
    """
    rows, merged_count = list(orders), 0
    index_by_hash = {row.order_hash: index for index, row in enumerate(rows) if not row.is_unreadable}
    for message in messages:
        index = index_by_hash.get(message.order_hash) if message.order_hash else None
        if index is not None and (merged := _merge_message(rows[index], message)):
            rows[index] = merged
            merged_count += 1
        else:
            rows.append(message)
    orders = deduplicate_orders(rows)
    return orders, merged_count + len(rows) - len(orders)


def _merge_message(row: Order, message: Order) -> Order | None:
    """Return None for different orders. The result shares the row's objects, so the message's are freed."""
    confirmed = replace(row, is_outcome_reported=True)
    # The usual case: the message repeats the row, and may omit the status of a fill.
    if message == confirmed or (
        row.status is OrderStatus.FILLED and message == replace(confirmed, status=None)
    ):
        return confirmed
    merged, *others = deduplicate_orders([row, message])
    values = zip(astuple(row), astuple(merged), strict=True)
    return None if others else Order(*[old if old == new else new for old, new in values])
