"""Appends what a sweep has learned to the order history."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.domain.orders.history import HistoryEntry, find_changed_entries, get_order_key, merge_rows
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.buckets import Bucket
from fadebreaker.services.history.compaction import APPEND_SUFFIX, MERGED_SUFFIX, compact_buckets
from fadebreaker.services.history.counts import count_entries
from fadebreaker.services.history.items import (
    BUCKET_SECONDS,
    COUNTS_PARTITION,
    INDEX_KEY,
    MAX_ITEM_BYTES,
    RETENTION_SECONDS,
    TTL_SECONDS,
    HistoryIndex,
    Segment,
    Span,
    encode_item,
    encode_segments,
    format_bucket,
    get_bucket,
    get_segment_key,
    merge_spans,
    parse_segment_key,
)
from fadebreaker.services.history.reading import (
    OrderHistory,
    get_history_index,
    load_history,
    read_fleet_record,
)
from fadebreaker.services.ports import MAX_COMMIT_WRITES, SourceCheckpoint
from fadebreaker.services.records import ItemKey, ItemWrite, Transaction

MAX_TRANSACTION_BYTES = 3_000_000  # of DynamoDB's 4 MB
_TRACKED_BUCKET_COUNT = 8


class Observation(Struct, frozen=True, kw_only=True):
    """What one sweep knows."""

    now: int
    orders: Sequence[Order]  # merged with the history, without duplicates
    coverage: Coverage
    directory: Mapping[str, str]
    covered_spans: Sequence[Span]
    checkpoint: SourceCheckpoint | None


def record_orders(context: AppContext, history: OrderHistory, observation: Observation) -> list[HistoryEntry]:
    """Return the changed entries. `history` must hold the bucket of every order that is to be kept."""
    learned_orders: list[Order] | None = None

    def append_changes() -> list[HistoryEntry]:
        nonlocal history, observation, learned_orders
        if learned_orders is not None:  # another run has appended, so merge with its orders
            history = load_history(context, read_fleet_record(context), history.buckets)
            orders = merge_rows(
                history.entries, learned_orders, has_order_service=observation.coverage.needs_status
            )
            observation = replace(observation, orders=orders)
        segments = _build_segments(context, history, observation)
        entries = [entry for segment in segments.values() for entry in segment.entries]
        learned_orders = [entry.order for entry in entries]
        _append_segments(context, history, observation, segments)
        return entries

    changed_entries = retry_on_conflict(append_changes)
    compact_buckets(context, history.buckets.values(), observation.now)
    return changed_entries


def rewind_history(context: AppContext) -> None:
    """Set the time of the latest run to just after the newest order, so that no run after that is late."""
    index = get_history_index(fleet_record := read_fleet_record(context))
    history = load_history(
        context, fleet_record, [get_bucket(end - 1) for _, end in index.covered_spans[-1:]]
    )
    time = max((entry.order.deadline + 1 for entry in history.entries.values()), default=0)
    body = encode_item(replace(index, recorded_at=time, started_at=min(index.started_at, time)))
    context.store.commit(Transaction(items=[ItemWrite(INDEX_KEY, body, index.recorded_at + TTL_SECONDS)]))


def _build_segments(
    context: AppContext, history: OrderHistory, observation: Observation
) -> dict[int, Segment]:
    """Return the new segment of each bucket that changes."""
    stored_entries, now = history.entries, observation.now
    changed_entries = find_changed_entries(
        stored_entries,
        observation.orders,
        coverage=observation.coverage,
        directory=observation.directory,
        now=now,
        policy=context.policy,
    )
    if history.index.recorded_at > now:  # a later run has seen every correction that this one has
        changed_entries = [
            entry
            for entry in changed_entries
            if (stored_entry := stored_entries.get(get_order_key(entry.order))) is None
            or (entry.known_at and not stored_entry.known_at)
        ]
    added_entries: defaultdict[int, dict[str, HistoryEntry]] = defaultdict(dict)
    removed_keys: defaultdict[int, list[str]] = defaultdict(list)
    # Without an index, the entries are those that an earlier release cached, and no segment has them yet.
    for entry in chain(stored_entries.values() if history.index_body is None else (), changed_entries):
        key, start = get_order_key(entry.order), get_bucket(entry.order.deadline)
        if start not in history.buckets:
            continue
        added_entries[start][key] = entry
        stored_key = key if key in stored_entries else entry.order.quote_id.lower()
        if stored_entry := stored_entries.get(stored_key):
            stored_start = get_bucket(stored_entry.order.deadline)
            if (stored_start, stored_key) != (start, key) and stored_start in history.buckets:
                added_entries[stored_start].pop(stored_key, None)
                removed_keys[stored_start].append(stored_key)
    return {
        start: Segment(list(entries.values()), removed_keys[start])
        for start, entries in added_entries.items()
    }


def _append_segments(
    context: AppContext, history: OrderHistory, observation: Observation, segments: Mapping[int, Segment]
) -> None:
    """Each transaction is conditional on the index. Only the last extends the coverage and the checkpoint."""
    now, index_body = observation.now, history.index_body
    # The keys give the revision too, in case the index was unreadable.
    revisions = [
        parse_segment_key(key)[1] for bucket in history.buckets.values() for key in bucket.sort_keys[-1:]
    ]
    index = replace(
        history.index,
        revision=max([history.index.revision, *revisions]),
        started_at=history.index.started_at or now,
        recorded_at=max(history.index.recorded_at, now),
    )
    batch: dict[ItemKey, ItemWrite] = {}  # a transaction can name an item only once

    def commit_batch() -> None:
        nonlocal index_body
        index_write = ItemWrite(INDEX_KEY, encode_item(index), now + TTL_SECONDS, True, index_body)
        context.store.commit(Transaction(items=[*batch.values(), index_write]))
        index_body = index_write.body
        batch.clear()

    context.cache.retain_buckets(())  # the buckets change below, before they are stored
    for bucket in history.buckets.values():
        for write in _iterate_bucket_writes(context, bucket, segments.get(bucket.start), index, now):
            byte_count = sum(len(item.body) for item in (*batch.values(), write))
            if len(batch) >= MAX_COMMIT_WRITES or byte_count > MAX_TRANSACTION_BYTES:
                commit_batch()
            batch[write.key] = write
            if write.key[0] != COUNTS_PARTITION:
                index = _track_revision(index, *parse_segment_key(write.key[1]))
    covered_spans = merge_spans([*index.covered_spans, *observation.covered_spans])
    index = replace(
        index,
        counted_through=max(index.counted_through, get_bucket(now)),
        covered_spans=tuple(span for span in covered_spans if span[1] > now - RETENTION_SECONDS),
        checkpoint=observation.checkpoint if index.recorded_at == now else index.checkpoint,
    )
    if batch or index != history.index:
        commit_batch()
    context.cache.put_buckets(index, history.buckets)


def _iterate_bucket_writes(
    context: AppContext, bucket: Bucket, segment: Segment | None, index: HistoryIndex, now: int
) -> Iterator[ItemWrite]:
    """Apply `segment` to `bucket`, and yield the writes that do the same to the stored bucket."""
    end, expires = bucket.start + BUCKET_SECONDS, bucket.start + TTL_SECONDS
    has_counts = end <= max(now, index.counted_through)
    counts_key = COUNTS_PARTITION, format_bucket(bucket.start)
    if segment:
        if has_counts:  # so that a run which ends between two transactions leaves no outdated counts
            yield ItemWrite(counts_key, b"", expires)
        bucket.apply_segment(segment)
        suffix = APPEND_SUFFIX if bucket.sort_keys else MERGED_SUFFIX  # a first write needs no compaction
        for revision, body in enumerate(encode_segments(segment), start=index.revision + 1):
            key = get_segment_key(bucket.start, revision, suffix)
            bucket.sort_keys.append(key[1])
            yield ItemWrite(key, body, expires)
    if has_counts and bucket.is_readable and (segment or end > index.counted_through):
        body = encode_item(count_entries(bucket.entries.values(), context.policy))
        yield ItemWrite(counts_key, body if len(body) <= MAX_ITEM_BYTES else b"", expires)


def _track_revision(index: HistoryIndex, bucket_start: int, revision: int) -> HistoryIndex:
    newest_first = sorted(
        (index.bucket_revisions | {bucket_start: revision}).items(), key=lambda item: -item[1]
    )
    untracked_revisions = [item[1] for item in newest_first[_TRACKED_BUCKET_COUNT:]]
    return replace(
        index,
        revision=revision,
        bucket_revisions=dict(newest_first[:_TRACKED_BUCKET_COUNT]),
        untracked_revision=max([index.untracked_revision, *untracked_revisions]),
    )
