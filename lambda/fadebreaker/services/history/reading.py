"""Reads the order history."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched

from msgspec import Struct

from fadebreaker.domain.orders.history import HistoryEntry
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.buckets import Bucket, decode_bucket
from fadebreaker.services.history.items import (
    BUCKET_SECONDS,
    INDEX_KEY,
    HistoryIndex,
    Span,
    decode_item,
    format_bucket,
    get_segment_partition,
    list_buckets,
    merge_spans,
    parse_segment_key,
)
from fadebreaker.services.records import FleetRecord
lazy from fadebreaker.services.history.format_1 import load_cached_entries

_BUCKETS_PER_READ = 48  # bounds the memory of a long read

type BucketItems = list[tuple[str, bytes]]  # each segment's sort key and body


class OrderHistory(Struct, frozen=True, kw_only=True):
    """The part of the history that one run or command has read."""

    index: HistoryIndex
    index_body: bytes | None  # as stored, perhaps unreadable; an append is conditional on it
    buckets: dict[int, Bucket]
    entries: dict[str, HistoryEntry]  # of all those buckets, by `get_order_key`

    @property
    def unreadable_spans(self) -> list[Span]:
        buckets = self.buckets.items()
        return [(start, start + BUCKET_SECONDS) for start, bucket in buckets if not bucket.is_readable]


def read_fleet_record(context: AppContext) -> FleetRecord:
    """Return the fleet record with the history's index, which are read in one request."""
    return context.store.get_fleet_record([INDEX_KEY])


def get_history_index(fleet_record: FleetRecord) -> HistoryIndex:
    return decode_item(fleet_record.items.get(INDEX_KEY), HistoryIndex) or HistoryIndex(format=2)


def load_history(
    context: AppContext, fleet_record: FleetRecord, bucket_starts: Iterable[int]
) -> OrderHistory:
    """Read the buckets that the process has not cached. `fleet_record` is from `read_fleet_record`."""
    index, index_body = get_history_index(fleet_record), fleet_record.items.get(INDEX_KEY)
    starts, cached_buckets = sorted(set(bucket_starts)), context.cache.get_buckets(index)
    # No run stores an order before its deadline.
    cached_buckets |= {start: Bucket(start) for start in starts if start >= index.recorded_at > 0}
    for start, items in iterate_bucket_items(
        context, [start for start in starts if start not in cached_buckets]
    ):
        cached_buckets[start] = decode_bucket(start, items)
    context.cache.put_buckets(index, cached_buckets)
    buckets = {start: cached_buckets[start] for start in starts}
    entries = load_cached_entries(context, fleet_record.last_run) if index_body is None else {}
    for bucket in buckets.values():
        entries |= bucket.entries
    return OrderHistory(index=index, index_body=index_body, buckets=buckets, entries=entries)


def load_window(context: AppContext, fleet_record: FleetRecord, since: int, now: int) -> OrderHistory:
    """Read the buckets with the deadlines from `since` to `now`, and drop all others from the cache."""
    context.cache.retain_buckets(starts := list_buckets(since, now))
    return load_history(context, fleet_record, starts)


def iterate_bucket_items(
    context: AppContext, bucket_starts: Iterable[int]
) -> Iterator[tuple[int, BucketItems]]:
    """Yield each bucket's segments, undecoded, in the order of `bucket_starts`. Nothing is cached."""
    for starts in batched(bucket_starts, _BUCKETS_PER_READ, strict=False):
        reads = [
            context.start_read(partial(_list_items, context, partition, span))
            for span in merge_spans((start, start + BUCKET_SECONDS) for start in starts)
            for partition in dict.fromkeys(map(get_segment_partition, list_buckets(*span)))
        ]
        items_by_bucket: defaultdict[int, BucketItems] = defaultdict(list)
        for get_items in reads:
            for item in get_items():
                items_by_bucket[parse_segment_key(item[0])[0]].append(item)
        yield from ((start, items_by_bucket.pop(start, [])) for start in starts)


def _list_items(context: AppContext, partition: str, span: Span) -> BucketItems:
    start, end = map(format_bucket, span)
    return list(context.store.iterate_items(partition, start=start, end=end))
