"""Reads the stored statistics as counts per day, filler and chain, with excuses applied."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.history.segments import (
    BUCKET_SECONDS,
    COUNTS_PARTITION,
    END_KEY,
    CountSegment,
    OrderSegment,
    Segment,
    Span,
    decode_item,
    get_bucket,
    get_counts_key,
    get_deadline,
    get_orders_key,
    link_segments,
    list_buckets,
    load_order_segments,
)
from fadebreaker.services.ports import Store

# By filler and chain id: the counts of orders, counted fades and excused fades.
type GroupCounts = dict[tuple[str, int], list[int]]


class DailyCounts(Struct, frozen=True):
    by_day: dict[int, GroupCounts]
    unreadable_spans: list[Span]


def count_orders_by_day(
    store: Store, since: int, end: int, excuses: Sequence[Excuse], current_ids: Mapping[str, str]
) -> DailyCounts:
    """Count the orders with `since <= deadline < end`. Excuses name fillers by their `current_ids`."""
    buckets = list_buckets(since, end)
    excuses_by_bucket = {
        bucket: [each for each in excuses if each.order_ids or get_bucket(each.start) <= bucket <= each.end]
        for bucket in buckets
    }
    # Stored counts suffice for a bucket that lies within the span and outside every excuse.
    detailed_buckets = {
        bucket
        for bucket in buckets
        if excuses_by_bucket[bucket] or not since <= bucket <= end - BUCKET_SECONDS
    }
    counts = DailyCounts(defaultdict(lambda: defaultdict(lambda: [0, 0, 0])), [])
    for bucket, segments in _iterate_count_segments(store, buckets):
        if bucket in detailed_buckets or not _is_complete(segments):
            detailed_buckets.add(bucket)
            continue
        day_counts = counts.by_day[bucket - bucket % DAY]
        for each in segments:
            for group, order_count, fade_count in zip(
                each.groups, each.order_counts, each.fade_counts, strict=True
            ):
                totals = day_counts[group]
                totals[0] += order_count
                totals[1] += fade_count

    items = store.get_fleet_record(list(map(get_orders_key, detailed_buckets))).statistics
    for bucket in detailed_buckets:
        order_segments, bodies = load_order_segments(store, bucket, items)
        if bodies and not _is_complete(order_segments):
            counts.unreadable_spans.append((bucket, bucket + BUCKET_SECONDS))
        for segment in order_segments:
            day_counts = counts.by_day[bucket - bucket % DAY]
            _add_orders(day_counts, segment, range(since, end), excuses_by_bucket[bucket], current_ids)
    return counts


def _is_complete(segments: Sequence[Segment]) -> bool:
    return bool(segments) and segments[-1].end_key == END_KEY


def _iterate_count_segments(store: Store, buckets: range) -> Iterator[tuple[int, list[CountSegment]]]:
    """Yield each stored bucket's segments. If an item is corrupt, also yield the other buckets, with none."""
    start, end = get_counts_key(buckets.start)[1], get_counts_key(buckets.stop - 1, END_KEY)[1]
    bodies = store.iterate_statistics(COUNTS_PARTITION, start=start, end=end)
    missing_buckets, has_corrupt_item = set(buckets), False

    def decode_segments() -> Iterator[CountSegment]:
        nonlocal has_corrupt_item
        for body in bodies:
            if segment := decode_item(body, CountSegment):
                yield segment
            else:
                has_corrupt_item = True

    for bucket, segments in groupby(decode_segments(), attrgetter("bucket")):
        missing_buckets.discard(bucket)
        yield bucket, link_segments(segments)
    if has_corrupt_item:
        yield from ((bucket, []) for bucket in missing_buckets)


def _add_orders(
    counts: GroupCounts,
    segment: OrderSegment,
    deadlines: range,
    excuses: Sequence[Excuse],
    current_ids: Mapping[str, str],
) -> None:
    start_key, end_key = ((time - segment.bucket) << 32 for time in (deadlines.start, deadlines.stop))
    indexes = range(bisect_left(segment.keys, start_key), bisect_left(segment.keys, end_key))
    for group_index, order_count in Counter(segment.group_indexes[indexes.start : indexes.stop]).items():
        counts[segment.groups[group_index]][0] += order_count
    for index, (quote_id, order_hash) in segment.fade_ids.items():
        if index in indexes:
            filler, chain_id = group = segment.groups[segment.group_indexes[index]]
            deadline, filler = (
                get_deadline(segment.bucket, segment.keys[index]),
                current_ids.get(filler, filler),
            )
            order = Order(quote_id, order_hash, "", "", deadline, deadline, chain_id or None)
            counts[group][2 if any(each.covers_order(order, filler) for each in excuses) else 1] += 1
