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
    filler: str
    deadline: int
    is_pending: bool  # the row is in the pending index
    is_touched: bool  # a resolver has resolved it, or has tried to
    order: Order | None  # None if the row is invalid and is not a fill
    problem: str


def decode_rows(items: Sequence[Item], table: str) -> dict[str, PostedOrderRow]:
    """Return the rows by order hash. Each item must have a numeric `deadline`."""
    if any("orderHash" not in item for item in items):
        raise InvalidInputError(f"DynamoDB table {table} (posted_orders.table) has items without orderHash")
    orders, problems = RowParser(tuple(_ATTRIBUTE_BY_COLUMN)).parse_rows(list(map(_list_cells, items)))
    return {
        _get_text(item, "orderHash"): PostedOrderRow(
            filler=_get_text(item, "filler"),
            deadline=int(Decimal(item["deadline"]["N"])),
            is_pending="pending" in item,
            is_touched="pending" not in item or "lastAttemptAt" in item,
            order=order,
            problem=problems.get(index, ""),
        )
        for index, (item, order) in enumerate(zip(items, orders, strict=True))
    }


def _list_cells(item: Item) -> list[str]:
    cells = {attribute: _get_text(item, attribute) for attribute in _ATTRIBUTE_BY_COLUMN.values()}
    # A fillBlock of -1 means that the fill's timing is unknown.
    if cells["outcome"] != "FILLED" or cells["fillBlock"] == "-1":
        cells["fillTimestamp"] = cells["fillBlock"] = ""
    if cells["outcome"] not in _FINAL_OUTCOMES:
        cells["outcome"] = ""
    return list(cells.values())


def _get_text(item: Item, attribute: str) -> str:
    value: dict[str, str] = item.get(attribute, {})
    return value.get("S") or value.get("N", "")
