"""Parses a database's rows of text. An invalid row that may be a fill is kept as a clean fill.

Dropping such a row would raise its filler's fade rate.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from fadebreaker.adapters.formats.cell_parsers import parse_status
from fadebreaker.adapters.formats.order_schema import OrderParser
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.domain.orders.order import Order, OrderStatus

type Rows = Sequence[Sequence[str]]

_OUTCOME_COLUMNS = ("fillTimestamp", "fillTimeBlocks", "fillBlock", "actualFiller", "orderStatus")
_FALLBACK_COLUMNS = {
    "postTimestamp": ("deadline", "fillTimestamp"),
    "deadline": ("postTimestamp", "fillTimestamp"),
    "rfqFiller": ("actualFiller",),
}
_MAX_QUOTE_ID_LENGTH = 64


class RowParser:
    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._parser = OrderParser(columns)

    def parse_rows(self, rows: Rows) -> tuple[list[Order | None], dict[int, str]]:
        """Return each row's order, and a description of each invalid row by its index."""
        valid_orders, errors = self._parser.parse_rows(rows)
        orders: list[Order | None] = [*valid_orders]
        problems = {}
        for index, error in errors:
            cells = dict(zip(self._columns, rows[index], strict=True))
            orders.insert(index, self._recover_fill(cells))
            problems[index] = format_problem(cells["quoteId"], str(error))
        return orders, problems

    def _recover_fill(self, cells: dict[str, str]) -> Order | None:
        """Return None if the outcome columns show no fill, or if no time column is readable."""
        if not _may_be_filled(cells):
            return None
        row = {column: "" if column in _OUTCOME_COLUMNS else cell for column, cell in cells.items()}
        row["orderStatus"] = OrderStatus.FILLED
        fallbacks: dict[str, list[str]] = {}
        while True:
            orders, errors = self._parser.parse_rows([list(row.values())])
            if orders:
                return replace(orders[0], is_unreadable=True)
            column = errors[0][1].column
            if column not in fallbacks:
                fallbacks[column] = [*(cells.get(name, "") for name in _FALLBACK_COLUMNS.get(column, ())), ""]
            if not fallbacks[column]:
                return None
            row[column] = fallbacks[column].pop(0)


def format_problem(quote_id: str, error_message: str) -> str:
    shown_id = escape_control_characters(quote_id.strip()[:_MAX_QUOTE_ID_LENGTH])
    return f"quote {shown_id or '(no id)'}: {error_message}"


def _may_be_filled(cells: dict[str, str]) -> bool:
    try:
        if status := parse_status(cells["orderStatus"]):
            return status is OrderStatus.FILLED
        # Only a blank cell parses as no status, whichever spelling of NULL the back end uses.
        return any(parse_status(cells.get(column, "")) for column in _OUTCOME_COLUMNS)
    except ValueError:
        return True
