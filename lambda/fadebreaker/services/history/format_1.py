"""Reads what format 1 has in place of an order history: statistics, snapshots and cached statuses."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.orders.history import HistoryEntry, get_order_key
from fadebreaker.domain.orders.order import Order, compute_checksum, deduplicate_orders
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.counts import Group, ScoredEntry
from fadebreaker.services.history.items import BUCKET_SECONDS, Span, decode_item, format_bucket
from fadebreaker.services.ports import Store
from fadebreaker.services.records import ItemKey, LastRun

STATISTICS_INDEX_KEY: ItemKey = ("statistics#index", "index")
_END_KEY = BUCKET_SECONDS << 32


class _StatisticsIndex(Struct, frozen=True):
    format: Literal[1]
    covered_spans: tuple[Span, ...]


class _StatisticsSegment(Struct, frozen=True):
    """A range of a bucket's keys. A key is a deadline's offset in the bucket, and a quote id's checksum."""

    format: Literal[1]
    start_key: int
    end_key: int
    groups: Sequence[Group]


class CountSegment(_StatisticsSegment, frozen=True):
    order_counts: Sequence[int]  # one for each group
    fade_counts: Sequence[int]


class _OrderSegment(_StatisticsSegment, frozen=True):
    bucket: int
    keys: Sequence[int]
    group_indexes: Sequence[int]  # one for each key
    fade_ids: dict[int, tuple[str, str]]  # by index in `keys`


def load_cached_entries(context: AppContext, last_run: LastRun | None) -> dict[str, HistoryEntry]:
    """Return the orders of the snapshots and the status cache, with which the history starts.

    The order service cannot repeat every status: it soon rewrites `insufficient-funds` to `expired`.
    """
    known_at = last_run.at if last_run else context.clock()
    statuses = deduplicate_orders(context.store.list_format_1_statuses()) if context.order_service else []
    entries = [HistoryEntry(order, order.filler_id, known_at) for order in statuses]
    for filler, orders in (
        context.store.list_format_1_snapshots() if last_run and last_run.has_snapshots else ()
    ):
        entries += [
            HistoryEntry(
                replace(order, is_outcome_reported=False), filler, known_at * order.is_outcome_reported
            )
            for order in orders
        ]
    return {get_order_key(entry.order): entry for entry in entries if entry.order.quote_id}


def decode_covered_spans(index_body: bytes | None) -> tuple[Span, ...]:
    index = decode_item(index_body, _StatisticsIndex)
    return index.covered_spans if index else ()


def load_count_segments(store: Store, buckets: range) -> dict[int, list[CountSegment] | None]:
    """Return the counts of each bucket that has statistics, or None if they are unreadable."""
    bodies: dict[int, list[bytes]] = {}
    start, end = format_bucket(buckets.start), format_bucket(buckets.stop)
    for sort_key, body in store.iterate_items("statistics#counts", start=start, end=end):
        bodies.setdefault(int(sort_key.partition("#")[0]), []).append(body)
    return {bucket: _link_segments(bodies[bucket], CountSegment) for bucket in bodies}


def load_scored_entries(
    store: Store, bucket: int, stored_orders: Collection[Order]
) -> list[ScoredEntry] | None:
    """Return the bucket's orders that are not among `stored_orders`, or None if they are unreadable.

    An order has only its deadline and its chain, and a fade also its ids.
    """
    bodies = (body for _, body in store.iterate_items(f"statistics#orders#{format_bucket(bucket)}"))
    if (segments := _link_segments(bodies, _OrderSegment)) is None:
        return None
    stored_keys = {
        (order.deadline - bucket) << 32 | compute_checksum(order.quote_id) for order in stored_orders
    }
    return [*_iterate_entries(segment, stored_keys) for segment in segments]


def _iterate_entries(segment: _OrderSegment, omitted_keys: set[int]) -> Iterator[ScoredEntry]:
    for index, (key, group_index) in enumerate(zip(segment.keys, segment.group_indexes, strict=True)):
        if key not in omitted_keys:
            (filler, chain_id), deadline = segment.groups[group_index], segment.bucket + (key >> 32)
            quote_id, order_hash = segment.fade_ids.get(index, ("", ""))
            order = Order(quote_id, order_hash, "", "", deadline, deadline, chain_id or None)
            yield HistoryEntry(order, filler, deadline), index in segment.fade_ids


def _link_segments[T: _StatisticsSegment](bodies: Iterable[bytes], segment_type: type[T]) -> list[T] | None:
    """Each segment names the key at which the next starts. An interrupted run may have left others."""
    by_start_key = {
        segment.start_key: segment for body in bodies if (segment := decode_item(body, segment_type))
    }
    linked: list[T] = []
    while segment := by_start_key.pop(linked[-1].end_key if linked else 0, None):
        linked.append(segment)
    return linked if linked and linked[-1].end_key == _END_KEY else None
