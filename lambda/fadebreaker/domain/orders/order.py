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
    *("chain_id", "token_in", "token_out", "decay_start", "filler_id", "decay_start_block"),
)
_get_posted_fields = attrgetter(*_POSTED_FIELDS)


def deduplicate_orders(orders: Sequence[Order]) -> list[Order]:
    """One row per order, whatever the order of arrival.

    Rows are the same order when their quote ids match, unless both have a hash and these differ.
    """
    if len({order.quote_id for order in orders}) == len(orders):
        return list(orders)
    merged: list[Order] = []
    first_rows: dict[str, Order] = {}
    duplicate_rows: defaultdict[str, list[Order]] = defaultdict(list)
    for order in orders:
        if not order.quote_id:
            merged.append(order)
        elif order.quote_id in first_rows:
            duplicate_rows[order.quote_id].append(order)
        else:
            first_rows[order.quote_id] = order
    for quote_id, rows in duplicate_rows.items():
        if rows.count(first_rows[quote_id]) == len(rows):  # as when two exports overlap
            merged.append(first_rows.pop(quote_id))
            continue
        by_hash: defaultdict[str, list[Order]] = defaultdict(list)
        for row in (first_rows.pop(quote_id), *rows):
            by_hash[row.order_hash].append(row)
        rows_without_hash = [_merge_rows(by_hash.pop(""))] if "" in by_hash else []
        merged += [
            _merge_rows(hash_rows + rows_without_hash) for hash_rows in by_hash.values()
        ] or rows_without_hash
    merged += first_rows.values()
    return merged


def _merge_rows(rows: list[Order]) -> Order:
    if len(rows) == 1:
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
        rows[0], **posted_values, is_outcome_reported=any(row.is_outcome_reported for row in rows)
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
