"""Merges the orders that a sweep read into the stored statistics.

An order replaces the stored one with its key, so it counts once however often it is read. A stored order is
removed only when it is read again and excluded, never because a read lacks it.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.orders.aggregation import FleetWindows
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.keys import list_bucket_keys, list_statistics_keys
from fadebreaker.services.history.observation import OrderObservation, observe_orders
from fadebreaker.services.history.segments import (
    END_KEY,
    INDEX_KEY,
    RETENTION_SECONDS,
    TTL_SECONDS,
    OrderSegment,
    Span,
    StatisticsIndex,
    decode_item,
    encode_item,
    encode_segments,
    get_orders_key,
    load_order_segments,
    merge_spans,
)
from fadebreaker.services.ports import MAX_COMMIT_WRITES
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.records import FleetRecord, StatisticsKey, StatisticsWrite, Transaction
from fadebreaker.services.sweep.load import LoadedOrders

MAX_TRANSACTION_BYTES = 2_000_000  # of DynamoDB's 4 MB; the last run and the index are added to it


def commit_with_statistics(
    context: AppContext,
    transaction: Transaction,
    *,
    now: int,
    loaded_orders: LoadedOrders,
    fleet_windows: FleetWindows,
    initial_record: FleetRecord,
) -> bool:
    """Commit the last run, unless a later one is stored. Return False if the controls have changed.

    `initial_record` must have been read with `list_statistics_keys`.
    """
    initial_reads, version = [initial_record], transaction.controls_version or 0
    cache = context.caches.statistics
    observation = (
        observe_orders(context, loaded_orders, fleet_windows, now)
        if context.settings.stores_statistics
        else None
    )

    def commit_changes() -> bool:
        keys = list_statistics_keys(context, now)
        fleet_record = initial_reads.pop() if initial_reads else context.store.get_fleet_record(keys)
        items = {key: fleet_record.statistics.get(key) for key in keys}
        if cache.get(INDEX_KEY) == items.get(INDEX_KEY):  # every write changes the index
            items = cache | items
        cache.clear()  # until the commit succeeds
        if fleet_record.controls.version > version:
            return False
        if fleet_record.last_run and fleet_record.last_run.at > now:
            return True
        batches = _plan_batches(context, observation, items) if observation else [[]]
        for batch in batches[:-1]:
            commit_and_publish(context, Transaction(statistics=batch))
        commit_and_publish(context, replace(transaction, statistics=batches[-1]))
        items |= {write.key: write.body for batch in batches for write in batch}
        cache.update(
            {key: items[key] for key in (INDEX_KEY, *list_bucket_keys(context, now)) if key in items}
        )
        return True

    return retry_on_conflict(commit_changes)


def _plan_batches(
    context: AppContext,
    observation: OrderObservation,
    items: Mapping[StatisticsKey, bytes | None],
) -> list[list[StatisticsWrite]]:
    """Return the writes of each transaction. Only the last one extends the coverage."""
    index_body = items.get(INDEX_KEY)
    stored_index = decode_item(index_body, StatisticsIndex) or StatisticsIndex()
    fingerprints = observation.compute_fingerprints()
    changed_buckets = [
        bucket
        for bucket in observation.buckets
        if bucket not in fingerprints or fingerprints[bucket] != stored_index.fingerprints.get(bucket)
    ]
    if unread_keys := [key for key in map(get_orders_key, changed_buckets) if key not in items]:
        items = {**items, **context.store.get_fleet_record(unread_keys).statistics}
    batches = _split_into_batches(
        writes for bucket in changed_buckets for writes in _merge_bucket(context, observation, bucket, items)
    )
    index = replace(
        stored_index,
        covered_spans=_extend_coverage(context, stored_index, observation),
        fingerprints=fingerprints,
    )
    if batches == [[]] and index == stored_index:
        return batches
    for number, batch in enumerate(batches, start=1):
        batch_index = index if number == len(batches) else replace(stored_index, fingerprints={})
        body = encode_item(replace(batch_index, revision=stored_index.revision + number))
        expires = observation.now + TTL_SECONDS
        batch.append(StatisticsWrite(INDEX_KEY, body, expires, is_conditional=True, expected_body=index_body))
        index_body = body
    return batches


def _merge_bucket(
    context: AppContext,
    observation: OrderObservation,
    bucket: int,
    items: Mapping[StatisticsKey, bytes | None],
) -> Iterator[list[StatisticsWrite]]:
    """Yield the writes of each segment that has changed."""
    rows = observation.build_rows(bucket)
    keys = [row[0] for row in rows]
    segments, bodies = load_order_segments(context.store, bucket, items)
    if (end_key := segments[-1].end_key if segments else 0) < END_KEY:
        segments.append(OrderSegment(bucket=bucket, start_key=end_key))
    has_stored_rows = any(segment.keys for segment in segments)
    replaced_keys = {*keys, *observation.buckets[bucket].list_excluded_keys()} if has_stored_rows else set()
    for segment in segments:
        stored_rows = segment.list_rows()
        merged_rows = [row for row in stored_rows if row[0] not in replaced_keys]
        new_rows = rows[bisect_left(keys, segment.start_key) : bisect_left(keys, segment.end_key)]
        merged_rows = sorted(merged_rows + new_rows) if merged_rows else new_rows
        if merged_rows != stored_rows:
            # A batch read is not a snapshot, so an unchanged index does not prove a segment current.
            read_key = get_orders_key(bucket, segment.start_key)
            conditional_key = read_key if read_key in bodies or not segment.start_key else None
            for encoded in encode_segments(bucket, segment.start_key, segment.end_key, merged_rows):
                yield [
                    StatisticsWrite(key, body, bucket + TTL_SECONDS, key == conditional_key, bodies.get(key))
                    for key, body in encoded.items()
                ]


def _split_into_batches(groups: Iterable[list[StatisticsWrite]]) -> list[list[StatisticsWrite]]:
    batches: list[list[StatisticsWrite]] = [[]]
    byte_count = 0
    for writes in groups:
        size = sum(len(write.body) + len(write.expected_body or b"") for write in writes)
        if len(batches[-1]) + len(writes) >= MAX_COMMIT_WRITES or byte_count + size > MAX_TRANSACTION_BYTES:
            batches.append([])
            byte_count = 0
        batches[-1] += writes
        byte_count += size
    return batches


def _extend_coverage(
    context: AppContext, index: StatisticsIndex, observation: OrderObservation
) -> tuple[Span, ...]:
    new_spans = observation.covered_spans
    if not context.source:  # the stored messages are the only source, and they began at some time
        [(start, end)] = new_spans
        deadlines = (each.deadline for orders in observation.buckets.values() for each in orders.finished)
        first = index.covered_spans[0][0] if index.covered_spans else min(deadlines, default=end - 1)
        new_spans = [(max(start, first), end)]
    spans = merge_spans([*index.covered_spans, *new_spans])
    return tuple(span for span in spans if span[1] > observation.now - RETENTION_SECONDS)
