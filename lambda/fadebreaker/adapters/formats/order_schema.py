"""The columns of an order, and the decoder that files, order sources and messages share."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

from fadebreaker.adapters.formats import cell_parsers
from fadebreaker.adapters.formats.cell_parsers import normalize_name
from fadebreaker.common.filler_names import sanitize_name
from fadebreaker.common.redaction import escape_control_characters, redact_urls
from fadebreaker.common.timestamps import RoundedTimestampError
from fadebreaker.domain.orders.order import Order

type Columns = Mapping[str, Sequence[str]]
type RowErrors = list[tuple[int, InvalidCellError]]

_MAX_SHOWN_LENGTH = 70
_MAX_CACHE_SIZE = 65_536
_MAX_SHARED_TIME_COUNT = 170_000  # about two days of seconds
_SPREADSHEET_ROUNDING = re.compile(r"\d[.,]\d{1,6}E\+\d+")


class _Column(NamedTuple):
    field: str
    parse_cell: Callable[[str], Any]


class _CachedParser(dict[str, Any]):
    """Parses each distinct cell once, so that equal values share one object."""

    def __init__(self, parse_cell: Callable[[str], Any]) -> None:
        self._parse_cell = parse_cell

    def __missing__(self, cell: str) -> Any:
        value = self._parse_cell(cell)
        if len(self) >= _MAX_CACHE_SIZE:
            self.clear()
        if len(cell) <= cell_parsers.MAX_FILLER_BYTES:  # `lru_cache` would also retain long, padded cells
            self[cell] = value
        return value


def _cache_parser(parse_cell: Callable[[str], Any]) -> Callable[[str], Any]:
    return _CachedParser(parse_cell).__getitem__


def _parse_filler_name(cell: str) -> str:
    """Never raises: a row that was rejected for its name would hide a fade."""
    return cell_parsers.parse_text(sanitize_name(cell))


_SCHEMA = frozendict(
    quoteId=_Column("quote_id", cell_parsers.parse_quote_id),
    orderHash=_Column("order_hash", cell_parsers.parse_order_hash),
    rfqFiller=_Column("address", _cache_parser(cell_parsers.parse_address)),
    orderType=_Column("order_type", _cache_parser(cell_parsers.parse_order_type)),
    postTimestamp=_Column("posted_at", cell_parsers.parse_required_time),
    deadline=_Column("deadline", cell_parsers.parse_required_time),
    chainId=_Column("chain_id", _cache_parser(cell_parsers.parse_integer)),
    tokenIn=_Column("token_in", _cache_parser(cell_parsers.parse_token)),
    tokenOut=_Column("token_out", _cache_parser(cell_parsers.parse_token)),
    decayStartTime=_Column("decay_start", cell_parsers.parse_optional_time),
    fillTimestamp=_Column("fill_time", cell_parsers.parse_optional_time),
    fillTimeBlocks=_Column("fill_blocks", _cache_parser(cell_parsers.parse_integer)),
    actualFiller=_Column("actual_filler", _cache_parser(cell_parsers.parse_actual_filler)),
    orderStatus=_Column("status", _cache_parser(cell_parsers.parse_status)),
    fillerId=_Column("filler_id", _cache_parser(cell_parsers.parse_filler_id)),
    decayStartBlock=_Column("decay_start_block", cell_parsers.parse_block_number),
    fillBlock=_Column("fill_block", cell_parsers.parse_fill_block),
    fillerName=_Column("filler_name", _cache_parser(_parse_filler_name)),
)
ALL_COLUMNS = tuple(_SCHEMA)
COLUMNS_BY_KEY = frozendict({normalize_name(name): name for name in ALL_COLUMNS})
POSTED_ORDER_COLUMNS = ("fillerId", "decayStartBlock", "fillBlock", "fillerName")
COLUMNS = tuple(name for name in ALL_COLUMNS if name not in POSTED_ORDER_COLUMNS)  # those that Redshift has
IDENTITY_COLUMNS = ("rfqFiller", "quoteId", "orderType", "postTimestamp", "deadline")
TIME_COLUMNS = ("postTimestamp", "deadline", "decayStartTime", "fillTimestamp")
INTEGER_COLUMNS = ("chainId", "fillTimeBlocks", "decayStartBlock", "fillBlock")
HEX_COLUMNS = ("orderHash", "rfqFiller", "tokenIn", "tokenOut", "actualFiller")

_FIELD_DEFAULTS = frozendict(
    zip(Order.__struct_fields__[::-1], Order.__struct_defaults__[::-1], strict=False)
)


class InvalidCellError(ValueError):
    def __init__(self, column: str, cell: str, reason: str) -> None:
        # A filler id can hold credentials, also when shifted cells put it in another column.
        text = "" if column == "fillerId" else redact_urls(cell[: cell_parsers.MAX_FILLER_BYTES])
        if len(text) > _MAX_SHOWN_LENGTH:
            text = text[: _MAX_SHOWN_LENGTH - 3] + "..."
        self.column = column
        self.reason = f"'{escape_control_characters(text)}' {reason}" if text.strip() else reason
        super().__init__(f"column {column}: {self.reason}")


def find_column_indexes(header: Sequence[str], columns: Iterable[str]) -> dict[str, int]:
    """Return the index of each of `columns` that `header` has. Raises `ValueError` for a duplicate."""
    keys = list(map(normalize_name, header))
    indexes = {name: keys.index(name.lower()) for name in columns if name.lower() in keys}
    for name in indexes:
        if keys.count(name.lower()) > 1:
            raise ValueError(f"column {name} appears twice")
    return indexes


def encode_orders(orders: Sequence[Order], columns: Iterable[str]) -> dict[str, list[Any]]:
    """Return the typed values of each of `columns`. Missing text is "", and a missing number is None."""
    return {name: list(map(attrgetter(_SCHEMA[name].field), orders)) for name in columns}


def decode_orders(
    columns: Columns, shared_times: dict[Any, Any] | None = None, previous_columns: Columns = frozendict()
) -> tuple[list[Order], RowErrors]:
    """Return the valid rows, and the index and first error of each other row.

    `columns` maps names in `ALL_COLUMNS` to equally long sequences. An absent column is blank. Equal times
    become one object through `shared_times`, which saves 100 bytes for each order that is retained.
    `previous_columns`, the preceding batch, is only more evidence of how the writer formats times.
    """
    if not (row_count := len(next(iter(columns.values()), ()))):
        return [], []
    errors: dict[int, InvalidCellError] = {}
    fields: dict[str, Iterable[Any]] = {}
    for name, column in _SCHEMA.items():
        if name in columns or column.field not in _FIELD_DEFAULTS:
            values = _decode_column(
                name, columns.get(name) or [""] * row_count, (columns, previous_columns), errors
            )
            if shared_times is not None and name in TIME_COLUMNS:
                values = list(map(shared_times.setdefault, values, values, strict=True))
            fields[column.field] = values
    # Trailing fields are left to their defaults, which is faster than passing them.
    field_count = max(map(Order.__struct_fields__.index, fields)) + 1
    arguments = (
        fields.get(field) or repeat(_FIELD_DEFAULTS[field]) for field in Order.__struct_fields__[:field_count]
    )
    orders = list(map(Order, *arguments, strict=False))
    if errors:
        orders = [order for index, order in enumerate(orders) if index not in errors]
    return orders, sorted(errors.items())


def _decode_column(
    name: str, cells: Sequence[str], batches: Sequence[Columns], errors: dict[int, InvalidCellError]
) -> Sequence[Any]:
    parse_cell = _SCHEMA[name].parse_cell
    values: list[Any] = []
    remaining_cells = iter(cells)
    has_exact_times = None
    while True:
        try:
            values.extend(map(parse_cell, remaining_cells))
        except ValueError as error:
            cell = cells[len(values)]
            if isinstance(error, RoundedTimestampError) and not _SPREADSHEET_ROUNDING.search(cell):
                if has_exact_times is None:
                    has_exact_times = any(_has_exact_times(name, columns) for columns in batches)
                if has_exact_times:
                    values.append(error.seconds)
                    continue
            errors.setdefault(len(values), InvalidCellError(name, cell, str(error)))
            values.append(None)
        else:
            return values


def _has_exact_times(name: str, columns: Columns) -> bool:
    """Whether the writer kept every digit of other times, and so dropped only trailing zeros in `name`."""
    for other_name in TIME_COLUMNS:
        for cell in columns.get(other_name, ()):
            if other_name == name or "e" in cell.lower():
                with suppress(ValueError):
                    if cell_parsers.parse_optional_time(cell):
                        return True
    return False


class OrderParser:
    """Decodes rows of text that share one header."""

    def __init__(self, header: Sequence[str]) -> None:
        self._indexes = find_column_indexes(header, ALL_COLUMNS)
        self._shared_times: dict[Any, Any] = {}

    def parse_rows(self, rows: Sequence[Sequence[str]]) -> tuple[list[Order], RowErrors]:
        """Return what `decode_orders` does. Each row has a cell for every name in the header."""
        if not rows:
            return [], []
        if len(self._shared_times) > _MAX_SHARED_TIME_COUNT:
            self._shared_times.clear()
        cells = list(zip(*rows, strict=False))
        columns = {name: cells[index] for name, index in self._indexes.items()}
        return decode_orders(columns, self._shared_times)
