"""Counts the stored orders per day, filler and chain, with excuses applied."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress

from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.history import HistoryEntry
from fadebreaker.domain.orders.order import Order, compute_checksum
from fadebreaker.services.context import AppContext
from fadebreaker.services.history import format_1
from fadebreaker.services.history.buckets import decode_bucket
from fadebreaker.services.history.counts import (
    BucketCounts,
    Group,
    LateFill,
    ScoredEntry,
    compute_exclusions_checksum,
    get_late_fill,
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
    """Of the orders with a deadline in `deadlines`. Excuses name fillers by their `current_ids`.

    The fades of `listed_filler` are also collected, each with the excuse that covers it.
    """

    def __init__(
        self,
        deadlines: range,
        excuses: Sequence[Excuse],
        current_ids: Mapping[str, str],
        listed_filler: str | None = None,
    ) -> None:
        self.deadlines, self._excuses, self._current_ids = deadlines, excuses, current_ids
        self._excused_checksums = {compute_checksum(name) for excuse in excuses for name in excuse.order_ids}
        self._listed_filler = listed_filler
        # By day and group: the counts of orders, counted fades and excused fades.
        self.by_day: dict[int, dict[Group, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0, 0]))
        # Of the counted fades. Format 1 did not store whether a fade was filled.
        self.late_fills: defaultdict[Group, list[LateFill]] = defaultdict(list)
        self.format_1_fade_counts: Counter[Group] = Counter()
        self.listed_fades: list[tuple[Order, Excuse | None]] = []
        self.unreadable_spans: list[Span] = []

    def needs_orders(self, start: int, counts: BucketCounts | format_1.CountSegment) -> bool:
        """Whether an end of the period, an excuse or a fade of `listed_filler` lies in the bucket."""
        if not (start in self.deadlines and start + BUCKET_SECONDS - 1 in self.deadlines):
            return True
        if any(
            get_bucket(excuse.start) <= start <= excuse.end
            for excuse in self._excuses
            if not excuse.order_ids
        ):
            return True
        if self._listed_filler and any(
            self._current_ids.get(filler, filler) == self._listed_filler
            for filler, _ in compress(counts.groups, counts.fade_counts)
        ):
            return True
        if isinstance(counts, BucketCounts):
            return not self._excused_checksums.isdisjoint(counts.fade_id_checksums)
        return bool(self._excused_checksums)

    def select_entries(self, entries: Collection[HistoryEntry]) -> Collection[HistoryEntry]:
        """With `listed_filler`, the orders of other fillers need no classification."""
        if not self._listed_filler:
            return entries
        current_ids, filler = self._current_ids, self._listed_filler
        return [entry for entry in entries if current_ids.get(entry.filler, entry.filler) == filler]

    def add_counts(self, start: int, counts: BucketCounts | format_1.CountSegment) -> None:
        day_counts = self.by_day[start - start % DAY]
        for group, order_count, fade_count in zip(
            counts.groups, counts.order_counts, counts.fade_counts, strict=True
        ):
            totals = day_counts[group]
            totals[0] += order_count
            totals[1] += fade_count
        if isinstance(counts, BucketCounts):
            for group, late_fills in zip(counts.groups, counts.late_fills, strict=True):
                self.late_fills[group] += late_fills
        else:
            self.format_1_fade_counts.update(dict(zip(counts.groups, counts.fade_counts, strict=True)))

    def add_orders(self, start: int, scored_entries: Iterable[ScoredEntry]) -> None:
        day_counts = self.by_day[start - start % DAY]
        for entry, is_fade in scored_entries:
            if (order := entry.order).deadline in self.deadlines:
                group = entry.filler, order.chain_id or 0
                day_counts[group][0] += 1
                if is_fade:
                    self._add_fade(day_counts[group], group, order)

    def _add_fade(self, totals: list[int], group: Group, order: Order) -> None:
        filler = self._current_ids.get(group[0], group[0])
        excuse = next((excuse for excuse in self._excuses if excuse.covers_order(order, filler)), None)
        totals[2 if excuse else 1] += 1
        if filler == self._listed_filler:
            self.listed_fades.append((order, excuse))
        if excuse:
            return
        if is_from_format_1(order):
            self.format_1_fade_counts[group] += 1
        elif late_fill := get_late_fill(order):
            self.late_fills[group].append(late_fill)


def is_from_format_1(fade: Order) -> bool:
    """Its statistics have no order type, without which any other order is excluded."""
    return not fade.order_type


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
            and not daily_counts.needs_orders(start, counts)
        ):
            daily_counts.add_counts(start, counts)
            del uncounted_buckets[start]

    for start, items in iterate_bucket_items(context, uncounted_buckets):
        bucket = decode_bucket(start, items)
        is_readable = bucket.is_readable
        entries = daily_counts.select_entries(bucket.entries.values())
        daily_counts.add_orders(start, iterate_scored_entries(entries, policy))
        segments = statistics.get(start)
        if segments and not (items or any(daily_counts.needs_orders(start, part) for part in segments)):
            for segment in segments:
                daily_counts.add_counts(start, segment)
        elif start in statistics:
            stored_orders = [entry.order for entry in bucket.entries.values() if entry.known_at]
            scored_entries = format_1.load_scored_entries(store, start, stored_orders)
            is_readable &= scored_entries is not None
            daily_counts.add_orders(start, scored_entries or ())
        if not is_readable:
            daily_counts.unreadable_spans.append((start, start + BUCKET_SECONDS))
