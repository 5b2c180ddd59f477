"""The stored form of the order history. docs/development/storage-protocol.md describes it.

Orders are grouped into buckets by deadline. A bucket is a sequence of immutable segments, each of which adds,
replaces or removes orders. One index item, on which every append is conditional, numbers them.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, repeat
from types import GenericAlias
from typing import Any, Literal

from msgspec import DecodeError, Struct, defstruct, json
from msgspec.structs import astuple, fields

from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.events import EVENT_RETENTION_SECONDS
from fadebreaker.domain.orders.history import HistoryEntry
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.ports import SourceCheckpoint
from fadebreaker.services.records import ItemKey

BUCKET_SECONDS = 4 * HOUR
RETENTION_SECONDS = EVENT_RETENTION_SECONDS  # a report takes its blocks from the audit log
TTL_SECONDS = RETENTION_SECONDS + DAY
MAX_ITEM_BYTES = 300_000  # a DynamoDB item holds 400 kB
INDEX_KEY: ItemKey = ("history#index", "index")
COUNTS_PARTITION = "history#counts"
# Consecutive buckets lie in different partitions, which share the writes and are read concurrently.
SEGMENT_PARTITIONS = tuple(f"history#orders#{number}" for number in range(4))
_MAX_SEGMENT_ORDER_COUNT = 3000  # at about 80 bytes each
_ORDER_FIELDS = fields(Order)
# Addresses, tokens and fillers repeat, so each is stored once and referred to by its index.
_REPEATED_TEXT_NAMES = {field.name for field in _ORDER_FIELDS if field.type is str} - {
    "quote_id",
    "order_hash",
}

type Span = tuple[int, int]  # a start and an exclusive end


class HistoryIndex(Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: Literal[2]
    revision: int = 0  # that of the newest segment
    # The revision of each recently changed bucket. No other has changed since `untracked_revision`.
    bucket_revisions: dict[int, int] = {}
    untracked_revision: int = 0
    started_at: int = 0  # the first run; it learned earlier outcomes late only because it was the first
    recorded_at: int = 0  # the latest run
    counted_through: int = 0  # a bucket that ends by this time has its counts stored with each change
    covered_spans: tuple[Span, ...] = ()  # the deadlines that runs have read
    checkpoint: SourceCheckpoint | None = None


class Segment(Struct, frozen=True):
    entries: Sequence[HistoryEntry]
    removed_keys: Sequence[str] = ()  # orders that moved to another bucket or key


# One list for each field of `Order`, omitted if every order has the field's default.
_OrderColumns: Any = defstruct(
    "_OrderColumns",
    [
        (field.name, GenericAlias(list, int if field.name in _REPEATED_TEXT_NAMES else field.type), [])
        for field in _ORDER_FIELDS
    ],
    omit_defaults=True,
)


class _StoredSegment(Struct, frozen=True, omit_defaults=True):
    """By column, which compresses better than by row."""

    format: Literal[2]
    orders: _OrderColumns
    texts: list[str]
    fillers: list[int]
    known_at: list[int]
    removed_keys: Sequence[str] = ()
    load_lags: list[int] = []  # omitted if all are 0


class _OrderIds(Struct, frozen=True):
    quote_id: list[str] = []
    order_hash: list[str] = []


class _SegmentIds(Struct, frozen=True):
    format: Literal[2]
    orders: _OrderIds


def get_bucket(time: int) -> int:
    return time - time % BUCKET_SECONDS


def list_buckets(start: int, end: int) -> range:
    """Return the buckets of the deadlines with `start <= deadline < end`."""
    return range(get_bucket(max(start, 0)), end, BUCKET_SECONDS)


def format_bucket(bucket: int) -> str:
    """Return the prefix of the bucket's sort keys."""
    return f"{bucket:012d}"


def get_segment_partition(bucket: int) -> str:
    return SEGMENT_PARTITIONS[bucket // BUCKET_SECONDS % len(SEGMENT_PARTITIONS)]


def get_segment_key(bucket: int, revision: int, suffix: str) -> ItemKey:
    """Segments apply in the order of their keys."""
    return get_segment_partition(bucket), f"{format_bucket(bucket)}#{revision:010d}#{suffix}"


def parse_segment_key(sort_key: str) -> tuple[int, int]:
    """Return the bucket and the revision."""
    bucket, revision, _ = sort_key.split("#")
    return int(bucket), int(revision)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return the union as sorted, disjoint spans."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def encode_item(item: Struct) -> bytes:
    return zlib.compress(json.encode(item), 1)


def decode_item[T](body: bytes | None, item_type: type[T]) -> T | None:
    """Return None if `body` is missing, corrupt or from a later release."""
    try:
        return json.decode(zlib.decompress(body), type=item_type) if body else None
    except DecodeError, TypeError, UnicodeError, RecursionError, zlib.error:
        return None


def encode_segments(segment: Segment) -> Iterator[bytes]:
    """Yield as many bodies as the size limit of an item requires."""
    entries, removed_keys = segment.entries, segment.removed_keys
    size = max(len(entries), len(removed_keys))
    body = _encode_segment(segment) if size <= _MAX_SEGMENT_ORDER_COUNT else None
    if body and (len(body) <= MAX_ITEM_BYTES or size < 2):
        yield body
    else:
        yield from encode_segments(Segment(entries[: size // 2], removed_keys[: size // 2]))
        yield from encode_segments(Segment(entries[size // 2 :], removed_keys[size // 2 :]))


def _encode_segment(segment: Segment) -> bytes:
    entries = segment.entries
    columns = zip(*[astuple(entry.order) for entry in entries], strict=True) if entries else repeat(())
    index_by_text: defaultdict[str, int] = defaultdict(count().__next__)
    orders = {
        field.name: list(map(index_by_text.__getitem__, column))
        if field.name in _REPEATED_TEXT_NAMES
        else column
        for field, column in zip(_ORDER_FIELDS, columns, strict=False)
        if field.required or column.count(field.default) < len(column)
    }
    fillers, known_at = (
        [index_by_text[entry.filler] for entry in entries],
        [entry.known_at for entry in entries],
    )
    load_lags = [entry.load_lag for entry in entries]
    return encode_item(
        _StoredSegment(
            2,
            _OrderColumns(**orders),
            list(index_by_text),
            fillers,
            known_at,
            segment.removed_keys,
            load_lags if any(load_lags) else [],
        )
    )


def decode_order_ids(body: bytes) -> list[str] | None:
    """Return a segment's quote ids and hashes, which takes a fraction of the time of `decode_segment`."""
    stored = decode_item(body, _SegmentIds)
    return stored.orders.quote_id + stored.orders.order_hash if stored else None


def decode_segment(body: bytes) -> Segment | None:
    if (stored := decode_item(body, _StoredSegment)) is None:
        return None
    order_count, get_text = len(stored.fillers), stored.texts.__getitem__
    columns: list[Iterable[Any]] = []
    for field, column in zip(_ORDER_FIELDS, astuple(stored.orders), strict=True):
        if not (column or field.required):
            columns.append(repeat(field.default, order_count))
        else:
            columns.append(map(get_text, column) if field.name in _REPEATED_TEXT_NAMES else column)
    orders, fillers = map(Order, *columns, strict=True), map(get_text, stored.fillers)
    load_lags = stored.load_lags or [0] * order_count
    try:
        entries = list(map(HistoryEntry, orders, fillers, stored.known_at, load_lags, strict=True))
    except IndexError, ValueError:  # an index has no text, or the columns differ in length
        return None
    return Segment(entries, stored.removed_keys)
