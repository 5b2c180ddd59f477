"""Checks that an order file has the columns that scoring needs."""

import re
from collections.abc import Collection, Sequence
from urllib.parse import unquote

from fadebreaker.adapters.formats.cell_parsers import normalize_name
from fadebreaker.adapters.formats.column_aliases import find_intended_column, find_intended_outcome_key
from fadebreaker.adapters.formats.order_schema import IDENTITY_COLUMNS
from fadebreaker.adapters.formats.table import format_missing_columns
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.domain.orders.order import DUTCH_V2, DUTCH_V3, Order

REQUIRED_COLUMNS = (*IDENTITY_COLUMNS, "decayStartTime", "fillTimestamp", "fillTimeBlocks")
_TIMING_COLUMNS = frozendict({DUTCH_V2: ("decayStartTime", "fillTimestamp"), DUTCH_V3: ("fillTimeBlocks",)})
_OUTCOME_KEYS = frozenset({"filltimestamp", "filltimeblocks", "fillblock", "orderstatus", "actualfiller"})
_PARTITION_DIRECTORY = re.compile(r"(?:^|(?<=/))(\w+)=([^/]*)/")


def parse_partitions(path: str) -> dict[str, str]:
    """Return the columns in Hive partition directories, such as `chainid=1/`, which the files omit."""
    return {name: unquote(value) for name, value in _PARTITION_DIRECTORY.findall(path)}


def find_header_error(
    header: Collection[str], required_columns: Sequence[str] = REQUIRED_COLUMNS
) -> str | None:
    keys = set(map(normalize_name, header))
    if keys >= {"decaystartblock", "fillblock"}:
        keys.add("filltimeblocks")
    if missing_names := [name for name in required_columns if name.lower() not in keys]:
        return format_missing_columns(missing_names)
    for name in header:
        if column := find_intended_column(name, keys):
            return _format_unknown_column(name, column)
    return None


def _format_unknown_column(name: str, intended_column: str) -> str:
    shown_name = escape_control_characters(name[:70])
    return f"column '{shown_name}' is unknown; did you mean '{intended_column}'? Rename or remove it"


class SparseHeaderValidator:
    """Checks the keys of all JSON Lines files together, because BigQuery and Spark omit null values."""

    def __init__(self) -> None:
        self._header: dict[str, None] = {}
        self._filled_order_types: set[str] = set()
        self._has_v2_order_without_status = False

    def add_batch(self, header: Collection[str], orders: Sequence[Order]) -> None:
        self._header |= dict.fromkeys(header)
        self._filled_order_types |= {order.order_type for order in orders if order.is_filled}
        self._has_v2_order_without_status |= any(
            order.order_type == DUTCH_V2 and not order.status for order in orders
        )

    def find_error(self) -> str | None:
        keys = set(map(normalize_name, self._header))
        for name in self._header:
            if column := find_intended_outcome_key(name, keys):
                return _format_unknown_column(name, column)
        required_columns = [*IDENTITY_COLUMNS]
        required_columns += [
            *names for key, names in _TIMING_COLUMNS.items() if key in self._filled_order_types
        ]
        # Without a fill time, each of these orders would be a fade.
        if self._has_v2_order_without_status or keys.isdisjoint(_OUTCOME_KEYS):
            required_columns.append("fillTimestamp")
        return find_header_error(self._header, list(dict.fromkeys(required_columns)))
