"""Checks that an input has the columns that scoring needs, and no misnamed one that would change a result."""

import re
from collections.abc import Collection, Mapping, Sequence
lazy from difflib import get_close_matches

from fadebreaker.adapters.formats.cell_parsers import normalize_name
from fadebreaker.adapters.formats.order_schema import COLUMNS_BY_KEY, IDENTITY_COLUMNS
from fadebreaker.adapters.formats.table import Table, format_missing_columns
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.domain.orders.order import DUTCH_V2, DUTCH_V3, Order

REQUIRED_COLUMNS = (*IDENTITY_COLUMNS, "decayStartTime", "fillTimestamp", "fillTimeBlocks")
_TIMING_COLUMNS = frozendict({DUTCH_V2: ("decayStartTime", "fillTimestamp"), DUTCH_V3: ("fillTimeBlocks",)})
_OUTCOME_KEYS = frozenset({"filltimestamp", "filltimeblocks", "fillblock", "orderstatus"})
_ALIAS_PATTERNS = frozendict(
    orderStatus=r".*status|(order|fill)?(state|outcome)",
    chainId=r".*chainid|(block)?chain(name)?|network(id|name)?",
    tokenIn=r"tokenin(address)?|(in|input|sell|from)token(address)?",
    tokenOut=r"tokenout(address)?|(out|output|buy|to)token(address)?",
)
_MIN_SIMILARITY = 0.85


def find_intended_column(name: str, present_keys: Collection[str]) -> str | None:
    """Return the optional column that `name`, or the end of that path, probably means, if it is absent."""
    if normalize_name(name) in COLUMNS_BY_KEY:
        return None
    key = normalize_name(name.rpartition(".")[2])
    for column, pattern in _ALIAS_PATTERNS.items():
        if column.lower() not in present_keys and (
            re.fullmatch(pattern, key) or get_close_matches(key, [column.lower()], cutoff=_MIN_SIMILARITY)
        ):
            return column
    return None


def find_intended_outcome_key(name: str, present_keys: Collection[str]) -> str | None:
    """Return the outcome or timing column that the JSON key `name` probably means.

    JSON writers omit null values, so an absent fill time is valid, and a misnamed one would read as a fade.
    """
    if (key := normalize_name(name)) in COLUMNS_BY_KEY:
        return None
    if key.startswith("fill") and not key.startswith("filler") and _OUTCOME_KEYS.isdisjoint(present_keys):
        return "fillTimestamp"
    absent_keys = {"filltimestamp", "filltimeblocks", "orderstatus", "decaystarttime"}.difference(
        present_keys
    )
    matches = get_close_matches(key, absent_keys, n=1, cutoff=_MIN_SIMILARITY)
    return COLUMNS_BY_KEY[matches[0]] if matches else None


def find_missing_columns(keys: Collection[str], columns: Sequence[str] = REQUIRED_COLUMNS) -> str | None:
    """`keys` are normalized names."""
    if "decaystartblock" in keys and "fillblock" in keys:
        keys = {*keys, "filltimeblocks"}
    missing_names = [name for name in dict.fromkeys(columns) if name.lower() not in keys]
    return format_missing_columns(missing_names) if missing_names else None


def find_misnamed_column(names: Collection[str]) -> str | None:
    keys = set(map(normalize_name, names))
    for name in names:
        if column := find_intended_column(name, keys):
            return _format_unknown_column(name, column)
    return None


def find_misnamed_outcome_key(sibling_keys: Mapping[str, Collection[str]]) -> str | None:
    """Judge each key by those that occur with it, because concatenated parts can differ in their keys."""
    for name, siblings in sibling_keys.items():
        if column := find_intended_outcome_key(name, set(map(normalize_name, siblings))):
            return _format_unknown_column(name, column)
    return None


def _format_unknown_column(name: str, intended_column: str) -> str:
    shown_name = escape_control_characters(name[-70:])
    return f"column '{shown_name}' is unknown; did you mean '{intended_column}'? Rename or remove it"


class SparseHeaderValidator:
    """Checks that each JSON file has the keys that its orders need.

    BigQuery and Spark omit null values, so a small part can lack a key. That is accepted only if the complete
    parts have all of its keys, since any other key could be the missing one under another name.
    """

    def __init__(self) -> None:
        self._required_columns = [*IDENTITY_COLUMNS]  # for the file that is being read
        self._complete_keys: set[str] = set()
        self._incomplete_parts: dict[frozenset[str], Exception] = {}

    def add_batch(self, orders: Sequence[Order]) -> None:
        columns = dict.fromkeys(self._required_columns)
        for order_type in sorted({order.order_type for order in orders if order.is_filled}):
            columns |= dict.fromkeys(_TIMING_COLUMNS.get(order_type, ()))
        # Without a fill time, each of these orders would be a fade.
        if any(order.order_type == DUTCH_V2 and not order.status for order in orders):
            columns["fillTimestamp"] = None
        self._required_columns = list(columns)

    def finish_file(self, table: Table, names: Collection[str]) -> None:
        keys = frozenset(map(normalize_name, names))
        if keys.isdisjoint({*_OUTCOME_KEYS, "actualfiller"}):
            self._required_columns.append("fillTimestamp")
        if reason := find_missing_columns(keys, self._required_columns):
            self._incomplete_parts.setdefault(keys, table.create_error(reason))
        else:
            self._complete_keys |= keys
        self._required_columns = [*IDENTITY_COLUMNS]

    def validate_input(self) -> None:
        for keys, error in self._incomplete_parts.items():
            if not keys <= self._complete_keys:
                raise error
