"""An order as its source reports it, and the rule that merges duplicates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import Any, override
from zlib import crc32

from msgspec import Struct, json, structs

DUTCH_V2 = "Dutch_V2"
DUTCH_V3 = "Dutch_V3"
_HEX_PREFIXES = ("0x", "0X", "\\x", "\\X", "")  # \x is PostgreSQL's


class OrderStatus(StrEnum):
    FILLED = "filled"
    CANCELLED = "cancelled"
    UNDERFUNDED = "insufficient-funds"
    ERROR = "error"
    EXPIRED = "expired"
    OPEN = "open"


class Order(Struct, frozen=True, order=True, gc=False, array_like=True):
    """Addresses and hashes are lower case, and missing text is "". Stored by position: only append."""

    quote_id: str
    order_hash: str
    address: str
    order_type: str
    posted_at: int
    deadline: int
    chain_id: int | None = None
    token_in: str = ""
    token_out: str = ""
    decay_start: int | None = None
    fill_time: int | None = None
    fill_blocks: int | None = None
    actual_filler: str = ""
    status: OrderStatus | None = None
    is_outcome_reported: bool = False  # a message reported the outcome, so no load is needed
    is_unreadable: bool = False  # its archive row could not be parsed; scored as a clean fill
    filler_id: str = ""  # the quoting filler, if the source has it; takes precedence over the directory
    decay_start_block: int | None = None
    fill_block: int | None = None
    filler_name: str = ""  # as the source gave it with this order

    @property
    def is_filled(self) -> bool:
        if self.fill_time or self.fill_blocks or self.actual_filler or self.status is OrderStatus.FILLED:
            return True
        if self.fill_block:
            return True
        # Some writers put 0 for a blank, so 0 means a fill only if there is no status.
        return self.status is None and (self.fill_time == 0 or self.fill_blocks == 0)

    @property
    def blocks_after_decay_start(self) -> int | None:
        if self.fill_blocks is None and self.decay_start_block and self.fill_block and self.fill_block > 0:
            return self.fill_block - self.decay_start_block
        return self.fill_blocks


class _IdentityDirectory(dict[str, str]):
    """Lists no address, and resolves each address to itself."""

    @override
    def get(self, address: str, default: Any = None, /) -> Any:
        return address or default


IDENTITY_DIRECTORY: Mapping[str, str] = _IdentityDirectory()


def compute_checksum(text: str) -> int:
    """Stored data refers to ids by this value, which is 0 for a missing id."""
    return crc32(text.encode())


def normalize_order_hash(text: str) -> str | None:
    """Return 0x and 64 lower-case digits, or None if `text` is not a hash in any notation."""
    try:
        digits = bytes.fromhex(text[-64:]).hex() if text[:-64] in _HEX_PREFIXES else ""
    except ValueError:
        return None
    return "0x" + digits if len(digits) == 64 else None  # `fromhex` skips spaces


def resolve_filler(order: Order, directory: Mapping[str, str]) -> str | None:
    return order.filler_id or directory.get(order.address)


# Among unfilled duplicates, a status that excludes the order precedes a fade; "open" is last.
_STATUS_PRECEDENCE = [
    OrderStatus.FILLED,
    OrderStatus.CANCELLED,
    OrderStatus.UNDERFUNDED,
    OrderStatus.ERROR,
    OrderStatus.EXPIRED,
    None,
    OrderStatus.OPEN,
]
_POSTED_FIELDS = (
    *("order_hash", "address", "order_type", "posted_at", "deadline"),
    *("chain_id", "token_in", "token_out", "decay_start", "filler_id", "decay_start_block", "filler_name"),
)
_get_posted_fields = attrgetter(*_POSTED_FIELDS)


def deduplicate_orders(orders: Sequence[Order]) -> list[Order]:
    """Return one row per order, whatever the order of arrival.

    An order is its hash. A row without one belongs to each order with its quote id, in any letter case.
    """
    hashes = [order.order_hash for order in orders if order.order_hash]
    if len(set(hashes)) == len(hashes) and (
        len(hashes) == len(orders) or len({order.quote_id.lower() for order in orders}) == len(orders)
    ):
        return list(orders)
    merged_orders: list[Order] = []
    rows_by_hash: defaultdict[str, list[Order]] = defaultdict(list)
    rows_by_quote_id: defaultdict[str, list[Order]] = defaultdict(list)
    for order in orders:
        if order.order_hash:
            rows_by_hash[order.order_hash].append(order)
        elif order.quote_id:
            rows_by_quote_id[order.quote_id.lower()].append(order)
        else:
            merged_orders.append(order)
    unhashed_orders = {quote_id: _merge_rows(rows) for quote_id, rows in rows_by_quote_id.items()}
    for rows in rows_by_hash.values():
        if unhashed_orders:
            for quote_id in {row.quote_id.lower() for row in rows} & unhashed_orders.keys():
                rows.append(unhashed_orders[quote_id])
                rows_by_quote_id.pop(quote_id, None)
        merged_orders.append(_merge_rows(rows))
    return merged_orders + [unhashed_orders[quote_id] for quote_id in rows_by_quote_id]


def merge_posted_fields(order: Order, earlier_row: Order) -> Order:
    """Take the quote id and each posted field that `order` lacks from `earlier_row`."""
    if order.quote_id and _get_posted_fields(order) == _get_posted_fields(earlier_row):
        return order
    blank_fields = [field for field in ("quote_id", *_POSTED_FIELDS) if not getattr(order, field)]
    return structs.replace(order, **{field: getattr(earlier_row, field) for field in blank_fields})


def list_join_keys(orders: Sequence[Order]) -> list[str]:
    """Return the ids by which `deduplicate_orders` can join the rows of one order."""
    quote_ids = [order.quote_id.lower() for order in orders if order.quote_id]
    return quote_ids + [order.order_hash for order in orders if order.order_hash]


def _merge_rows(rows: list[Order]) -> Order:
    if rows.count(rows[0]) == len(rows):  # as when two exports overlap
        return rows[0]
    rows = sorted(rows, key=_get_merge_sort_key)
    # The outcome comes from the first row. Posted fields come from any row, preferring rows with a hash.
    posted_values = {}
    if len(set(map(_get_posted_fields, rows))) > 1:
        source_rows = sorted(rows, key=lambda row: not row.order_hash)
        posted_values = {
            field: value
            for row in reversed(source_rows)
            for field in _POSTED_FIELDS
            if (value := getattr(row, field))
        }
    return structs.replace(
        rows[0],
        **posted_values,
        # The row with the least outcome is the posted one, whose spelling the quoting service knows.
        quote_id=next((row.quote_id for row in reversed(rows) if row.quote_id), ""),
        is_outcome_reported=any(row.is_outcome_reported for row in rows),
    )


def _get_merge_sort_key(order: Order) -> tuple[object, ...]:
    return (
        not order.is_filled,
        order.is_unreadable,
        # A row with timing outranks one without. Only V3 is timed in blocks.
        order.order_type == DUTCH_V3 and order.fill_blocks is None and (order.fill_block or 0) <= 0,
        not order.fill_time,
        order.fill_time or 0,
        order.fill_blocks is None,
        order.fill_blocks or 0,
        _STATUS_PRECEDENCE.index(order.status),
        json.encode(order),  # a deterministic tie-breaker
    )
