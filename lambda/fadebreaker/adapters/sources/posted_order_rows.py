"""Decodes items of the `PostedOrders` table through the order file's parser."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from fadebreaker.adapters.aws.dynamodb_batch import Item
from fadebreaker.adapters.sources.order_rows import RowParser
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.orders.order import Order

_ATTRIBUTE_BY_COLUMN = frozendict(
    quoteId="quoteId",
    orderHash="orderHash",
    rfqFiller="fillerAddress",
    fillerId="filler",
    fillerName="fillerName",
    orderType="orderType",
    postTimestamp="postedAt",
    deadline="deadline",
    chainId="chainId",
    tokenIn="tokenIn",
    tokenOut="tokenOut",
    decayStartTime="decayStartTime",
    decayStartBlock="decayStartBlock",
    orderStatus="outcome",
    fillTimestamp="fillTimestamp",
    fillBlock="fillBlock",
)
_FINAL_OUTCOMES = ("FILLED", "EXPIRED", "CANCELLED", "INSUFFICIENT_FUNDS", "ERROR")


class PostedOrderRow(Struct, frozen=True, gc=False):
    order_hash: str
    deadline: int
    has_resolution_attempt: bool  # a resolver has resolved it, or has tried to
    order: Order | None  # None if the row is invalid and is not a fill
    error_message: str


def decode_rows(items: Sequence[Item], table: str) -> list[PostedOrderRow]:
    """Each item must have a numeric `deadline`."""
    if any("orderHash" not in item for item in items):
        raise InvalidInputError(f"DynamoDB table {table} (posted_orders.table) has items without orderHash")
    orders, error_messages = RowParser(tuple(_ATTRIBUTE_BY_COLUMN)).parse_rows(
        [list(convert_item_to_cells(item).values()) for item in items]
    )
    return [
        PostedOrderRow(
            order_hash=_get_text(item, "orderHash"),
            deadline=int(Decimal(item["deadline"]["N"])),
            has_resolution_attempt="pending" not in item or "lastAttemptAt" in item,
            order=order,
            error_message=error_messages.get(index, ""),
        )
        for index, (item, order) in enumerate(zip(items, orders, strict=True))
    ]


def convert_item_to_cells(item: Item) -> dict[str, str]:
    """Return the item's cells by the order file's column names. `orderStatus` is "" until it is resolved."""
    cells = {column: _get_text(item, attribute) for column, attribute in _ATTRIBUTE_BY_COLUMN.items()}
    # A fillBlock of -1 means that the fill's timing is unknown.
    if cells["orderStatus"] != "FILLED" or cells["fillBlock"] == "-1":
        cells["fillTimestamp"] = cells["fillBlock"] = ""
    if cells["orderStatus"] not in _FINAL_OUTCOMES:
        cells["orderStatus"] = ""
    return cells


def _get_text(item: Item, attribute: str) -> str:
    value: dict[str, str] = item.get(attribute, {})
    return value.get("S") or value.get("N", "")
