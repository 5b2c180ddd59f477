"""Counts the stored orders per day, filler and chain, with excuses applied."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.order import compute_checksum
from fadebreaker.services.context import AppContext
from fadebreaker.services.history import format_1
from fadebreaker.services.history.buckets import decode_bucket
from fadebreaker.services.history.counts import (
    BucketCounts,
    Group,
    ScoredEntry,
    compute_exclusions_checksum,
    iterate_scored_entries,
)
from fadebreaker.services.history.items import (
    BUCKET_SECONDS,
    COUNTS_PARTITION,
    Span,
    decode_item,
    format_bucket,
    get_bucket,
    list_buckets,
)
from fadebreaker.services.history.reading import iterate_bucket_items


class DailyCounts:
    """Of the orders with a deadline in `deadlines`. Excuses name fillers by their `current_ids`."""

    def __init__(self, deadlines: range, excuses: Sequence[Excuse], current_ids: Mapping[str, str]) -> None:
        self.deadlines, self._excuses, self._current_ids = deadlines, excuses, current_ids
        self._excused_checksums = {compute_checksum(name) for excuse in excuses for name in excuse.order_ids}
        # By day and group: the counts of orders, counted fades and excused fades.
        self.by_day: dict[int, dict[Group, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0, 0]))
        self.unreadable_spans: list[Span] = []

    def needs_orders(self, start: int, fade_id_checksums: Iterable[int] | None) -> bool:
        """Whether an end of the period or an excuse lies in a bucket, whose fades' ids may be unknown."""
        if not (start in self.deadlines and start + BUCKET_SECONDS - 1 in self.deadlines):
            return True
        if any(
            get_bucket(excuse.start) <= start <= excuse.end
            for excuse in self._excuses
            if not excuse.order_ids
        ):
            return True
        if fade_id_checksums is None:
            return bool(self._excused_checksums)
        return not self._excused_checksums.isdisjoint(fade_id_checksums)

    def add_counts(self, start: int, counts: BucketCounts | format_1.CountSegment) -> None:
        day_counts = self.by_day[start - start % DAY]
        for group, order_count, fade_count in zip(
            counts.groups, counts.order_counts, counts.fade_counts, strict=True
        ):
            totals = day_counts[group]
            totals[0] += order_count
            totals[1] += fade_count

    def add_orders(self, start: int, scored_entries: Iterable[ScoredEntry]) -> None:
        day_counts = self.by_day[start - start % DAY]
        for entry, is_fade in scored_entries:
            if (order := entry.order).deadline in self.deadlines:
                totals = day_counts[entry.filler, order.chain_id or 0]
                totals[0] += 1
                if is_fade:
                    filler = self._current_ids.get(entry.filler, entry.filler)
                    is_excused = any(excuse.covers_order(order, filler) for excuse in self._excuses)
                    totals[2 if is_excused else 1] += 1


def add_stored_orders(
    daily_counts: DailyCounts, context: AppContext, policy: Policy, *, has_statistics: bool
) -> None:
    """With `has_statistics`, also add the orders that only the statistics of format 1 have."""
    store, buckets = context.store, list_buckets(daily_counts.deadlines.start, daily_counts.deadlines.stop)
    if not buckets:
        return
    statistics = format_1.load_count_segments(store, buckets) if has_statistics else {}
    uncounted_buckets, exclusions_checksum = dict.fromkeys(buckets), compute_exclusions_checksum(policy)
    start_key, end_key = format_bucket(buckets[0]), format_bucket(buckets[-1])
    for sort_key, body in store.iterate_items(COUNTS_PARTITION, start=start_key, end=end_key):
        start, counts = int(sort_key), decode_item(body, BucketCounts)
        if (
            counts
            and counts.exclusions_checksum == exclusions_checksum
            and start not in statistics
            and not daily_counts.needs_orders(start, counts.fade_id_checksums)
        ):
            daily_counts.add_counts(start, counts)
            del uncounted_buckets[start]

    for start, items in iterate_bucket_items(context, uncounted_buckets):
        bucket = decode_bucket(start, items)
        is_readable = bucket.is_readable
        daily_counts.add_orders(start, iterate_scored_entries(bucket.entries.values(), policy))
        if (segments := statistics.get(start)) and not (items or daily_counts.needs_orders(start, None)):
            for segment in segments:
                daily_counts.add_counts(start, segment)
        elif start in statistics:
            stored_orders = [entry.order for entry in bucket.entries.values() if entry.known_at]
            scored_entries = format_1.load_scored_entries(store, start, stored_orders)
            is_readable &= scored_entries is not None
            daily_counts.add_orders(start, scored_entries or ())
        if not is_readable:
            daily_counts.unreadable_spans.append((start, start + BUCKET_SECONDS))
