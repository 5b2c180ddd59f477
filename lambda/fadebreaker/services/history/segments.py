"""The stored form of the order statistics. docs/reference/storage.md describes it.

Orders are grouped into buckets by deadline, and sorted by key within a bucket. A bucket is a linked list of
segments, each a range of keys that fits one item; only a large fleet has more than one. A segment is stored
twice: with its orders, for merging and for excuses, and with only its counts, for reports.
"""

import zlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from operator import itemgetter
from typing import Literal

from msgspec import DecodeError, Struct, json

from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.events import EVENT_RETENTION_SECONDS
from fadebreaker.services.ports import Store
from fadebreaker.services.records import StatisticsKey

BUCKET_SECONDS = 4 * HOUR
END_KEY = BUCKET_SECONDS << 32
RETENTION_SECONDS = EVENT_RETENTION_SECONDS  # a report takes its blocks from the audit log
TTL_SECONDS = RETENTION_SECONDS + DAY
MAX_SEGMENT_BYTES = 300_000  # a DynamoDB item holds 400 kB
MAX_SEGMENT_ORDER_COUNT = 16_000  # more rarely fit, so they are split without being encoded first
INDEX_KEY: StatisticsKey = ("index", "index")
COUNTS_PARTITION = "counts"

type Span = tuple[int, int]  # a start and an exclusive end
type Group = tuple[str, int]  # a filler and a chain id (0 if unknown)
type OrderRow = tuple[int, Group, tuple[str, str]]  # the key, the group, and a fade's two ids
NO_IDS = ("", "")  # for a clean fill


class StatisticsIndex(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    revision: int = 0  # every write is conditional on it
    covered_spans: tuple[Span, ...] = ()  # the deadlines that a run has read
    fingerprints: dict[int, int] = {}  # by bucket, of the orders that the last run read


class Segment(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    bucket: int
    start_key: int = 0
    end_key: int = END_KEY
    groups: Sequence[Group] = ()


class CountSegment(Segment, frozen=True, kw_only=True):
    order_counts: Sequence[int]  # one for each group
    fade_counts: Sequence[int]


class OrderSegment(Segment, frozen=True, kw_only=True):
    keys: Sequence[int] = ()
    group_indexes: Sequence[int] = ()  # one for each key
    fade_ids: dict[int, tuple[str, str]] = {}  # by index in `keys`

    def list_rows(self) -> list[OrderRow]:
        ids = [NO_IDS] * len(self.keys)
        for index, fade_ids in self.fade_ids.items():
            ids[index] = fade_ids
        return list(zip(self.keys, map(self.groups.__getitem__, self.group_indexes), ids, strict=True))


def get_bucket(time: int) -> int:
    return time - time % BUCKET_SECONDS


def list_buckets(start: int, end: int) -> range:
    """Return the buckets of the deadlines with `start <= deadline < end`."""
    return range(get_bucket(start), end, BUCKET_SECONDS)


def compute_order_keys(deadlines: Iterable[int], quote_id_checksums: Iterable[int]) -> list[int]:
    return [
        deadline % BUCKET_SECONDS << 32 | checksum
        for deadline, checksum in zip(deadlines, quote_id_checksums, strict=True)
    ]


def get_deadline(bucket: int, key: int) -> int:
    return bucket + (key >> 32)


def get_orders_key(bucket: int, start_key: int = 0) -> StatisticsKey:
    return f"orders#{bucket:012d}", f"{start_key:014d}"


def get_counts_key(bucket: int, start_key: int = 0) -> StatisticsKey:
    return COUNTS_PARTITION, f"{bucket:012d}#{start_key:014d}"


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
    except DecodeError, TypeError, UnicodeError, zlib.error:
        return None


def encode_segments(
    bucket: int, start_key: int, end_key: int, rows: Sequence[OrderRow]
) -> Iterator[dict[StatisticsKey, bytes]]:
    """Yield the two items of each segment, last segment first: a segment is read only once it is linked."""
    can_split = bool(rows) and rows[0][0] < rows[-1][0]
    if not can_split or len(rows) <= MAX_SEGMENT_ORDER_COUNT:
        orders, counts = _build_segments(bucket, start_key, end_key, rows)
        if len(body := encode_item(orders)) <= MAX_SEGMENT_BYTES or not can_split:
            yield {
                get_orders_key(bucket, start_key): body,
                get_counts_key(bucket, start_key): encode_item(counts),
            }
            return
    middle_key = max(rows[len(rows) // 2][0], rows[0][0] + 1)
    middle_index = bisect_left(rows, middle_key, key=itemgetter(0))
    yield from encode_segments(bucket, middle_key, end_key, rows[middle_index:])
    yield from encode_segments(bucket, start_key, middle_key, rows[:middle_index])


def _build_segments(
    bucket: int, start_key: int, end_key: int, rows: Sequence[OrderRow]
) -> tuple[OrderSegment, CountSegment]:
    index_by_group: defaultdict[Group, int] = defaultdict(count().__next__)
    group_indexes = [index_by_group[row[1]] for row in rows]
    fade_ids = {index: row[2] for index, row in enumerate(rows) if row[2] is not NO_IDS}
    order_counts, fade_counts = Counter(group_indexes), Counter(group_indexes[index] for index in fade_ids)
    groups = list(index_by_group)
    orders = OrderSegment(
        bucket=bucket,
        start_key=start_key,
        end_key=end_key,
        groups=groups,
        keys=list(map(itemgetter(0), rows)),
        group_indexes=group_indexes,
        fade_ids=fade_ids,
    )
    counts = CountSegment(
        bucket=bucket,
        start_key=start_key,
        end_key=end_key,
        groups=groups,
        order_counts=[order_counts[index] for index in range(len(groups))],
        fade_counts=[fade_counts[index] for index in range(len(groups))],
    )
    return orders, counts


def link_segments[T: Segment](segments: Iterable[T]) -> list[T]:
    """Return the segments of one bucket that are reachable from key 0. A crash may leave others."""
    by_start_key = {segment.start_key: segment for segment in segments}
    linked: list[T] = []
    while segment := by_start_key.pop(linked[-1].end_key if linked else 0, None):
        linked.append(segment)
    return linked


def load_order_segments(
    store: Store, bucket: int, items: Mapping[StatisticsKey, bytes | None]
) -> tuple[list[OrderSegment], dict[StatisticsKey, bytes]]:
    """Return a bucket's segments and their bodies. `items` holds its first segment, if it has one."""
    key = get_orders_key(bucket)
    if (first_body := items.get(key)) is None:
        return [], {}
    segments, bodies = [], {key: first_body}
    first = decode_item(first_body, OrderSegment)
    if first and first.end_key == END_KEY:
        return [first], bodies
    for body in store.iterate_statistics(key[0]):
        if segment := decode_item(body, OrderSegment):
            segments.append(segment)
            bodies[get_orders_key(bucket, segment.start_key)] = body
    return link_segments(segments), bodies
