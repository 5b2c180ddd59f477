"""Reads items of the `PostedOrders` table from the output of `aws dynamodb scan`, or from a table export."""

from typing import Any

import msgspec

from fadebreaker.adapters.formats.json_lines import JsonTable, Record
from fadebreaker.adapters.formats.order_schema import decode_orders
from fadebreaker.adapters.sources.posted_order_rows import convert_item_to_cells
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.domain.orders.order import Order, deduplicate_orders
from fadebreaker.services.extract import OutcomeSelector

_REQUIRED_ATTRIBUTES = ("orderHash", "orderType", "postedAt", "deadline", "outcome")


class _AttributeValue(msgspec.Struct):
    S: str = ""
    N: str = ""


def is_item_table(table: JsonTable) -> bool:
    record = table.first_record or {}
    return table.is_scan or record.keys() == {"Item"} or isinstance(record.get("orderHash"), dict)


class PostedOrderReader:
    def __init__(self) -> None:
        self._orders: list[Order] = []
        self._has_last_page = False
        self._incomplete_scan_error: InvalidInputError | None = None

    def add_table(self, table: JsonTable) -> None:
        for batch in table.iterate_record_batches():
            rows = [_convert_record(table, line_number, record) for line_number, record in batch]
            orders, errors = decode_orders({column: [row[column] for row in rows] for column in rows[0]})
            for index, error in errors:
                raise table.create_error(error, batch[index][0])
            self._orders += orders
        for page in table.pages:
            if page.get("NextToken") or page.get("LastEvaluatedKey"):
                self._incomplete_scan_error = table.create_error(
                    "the scan continues on another page, and the input lacks its last page; "
                    "give all pages, or scan without --max-items and --no-paginate"
                )
            else:
                self._has_last_page = True

    def list_orders(self, selector: OutcomeSelector) -> list[Order]:
        """Return the orders whose outcomes are known. An unresolved item may have been filled."""
        if self._incomplete_scan_error and not self._has_last_page:
            raise self._incomplete_scan_error
        coverage = Coverage(loaded_through=MAX_TIMESTAMP, needs_status=True)
        return selector.select_orders(deduplicate_orders(self._orders), coverage)


def _convert_record(table: JsonTable, line_number: int, record: Record) -> dict[str, str]:
    item: dict[str, Any] = record.get("Item", record)
    try:
        msgspec.convert(item, dict[str, _AttributeValue])
    except msgspec.ValidationError as error:
        raise table.create_error(f"not an item in DynamoDB JSON ({error})", line_number) from None
    if missing_names := [name for name in _REQUIRED_ATTRIBUTES if name not in item]:
        raise table.create_error(f"not a PostedOrders item: it lacks {', '.join(missing_names)}", line_number)
    return convert_item_to_cells(item)
