"""The `PostedOrders` table as an order source. It keeps no state between reads.

No index spans all fillers' resolved rows, so only a scan is a complete read. While no resolver (the process
that writes `outcome`) runs, every new row stays in the pending index, and one query reads them all.
"""

from collections.abc import Sequence
from itertools import batched
from typing import Any, Literal

lazy from mypy_boto3_dynamodb import DynamoDBClient

from fadebreaker.adapters.aws.dynamodb_batch import iterate_items
from fadebreaker.adapters.sources.posted_order_rows import PostedOrderRow, decode_rows
from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.config.table_schemas import PENDING_INDEX
from fadebreaker.domain.orders.order import compute_checksum
from fadebreaker.services.ports import MAX_PROBLEMS, OrderBatch, SourceCheckpoint

# Longer than the index's propagation delay, and than the resolver's period of 10 minutes.
_OVERLAP_SECONDS = 15 * MINUTE
SCAN_PERIOD_SECONDS = 6 * HOUR
_DECODE_BATCH_SIZE = 4000


class PostedOrderSource:
    def __init__(self, client: DynamoDBClient, table: str) -> None:
        self._client = client
        self._table = table

    def read_orders(
        self, *, since: int, until: int | None = None, now: int, checkpoint: SourceCheckpoint | None = None
    ) -> OrderBatch:
        """`until` is ignored, because a scan reads the whole table whatever its filter."""
        if checkpoint and checkpoint.overlap_end <= now < checkpoint.scanned_at + SCAN_PERIOD_SECONDS:
            rows = self._query_pending_rows(checkpoint.overlap_start)
            # The resolver takes the oldest rows first, so it changes the overlap before any newer row.
            checksum = _compute_overlap_checksum(rows, checkpoint.overlap_start, checkpoint.overlap_end)
            next_checkpoint = _build_checkpoint(rows, checkpoint.scanned_at, now)
            if checksum == checkpoint.overlap_checksum and next_checkpoint:
                return _build_batch(rows, since, next_checkpoint, is_incremental=True)
        rows = self._scan_rows(since)
        return _build_batch(rows, since, _build_checkpoint(rows, now, now), is_incremental=False)

    def _query_pending_rows(self, start: int) -> list[PostedOrderRow]:
        return self._read_rows(
            "query",
            IndexName=PENDING_INDEX,
            KeyConditionExpression="#key = :key AND deadline >= :start",
            ExpressionAttributeNames={"#key": "pending"},
            ExpressionAttributeValues={":key": {"S": "PENDING"}, ":start": {"N": str(start)}},
        )

    def _scan_rows(self, start: int) -> list[PostedOrderRow]:
        return self._read_rows(
            "scan",
            FilterExpression="deadline >= :start",
            ExpressionAttributeValues={":start": {"N": str(start)}},
        )

    def _read_rows(self, operation: Literal["query", "scan"], **request: Any) -> list[PostedOrderRow]:
        items = iterate_items(self._client, operation, TableName=self._table, **request)
        batches = batched(items, _DECODE_BATCH_SIZE, strict=False)
        return [*decode_rows(batch, self._table) for batch in batches]


def _build_checkpoint(rows: Sequence[PostedOrderRow], scanned_at: int, now: int) -> SourceCheckpoint | None:
    """Return None if a resolver may be running, or if a row is invalid: only a scan counts all of those."""
    start = max((row.deadline for row in rows if row.deadline <= now - _OVERLAP_SECONDS), default=None)
    if start is None or any(
        row.error_message or (row.has_resolution_attempt and row.deadline >= start) for row in rows
    ):
        return None
    return SourceCheckpoint(
        scanned_at=scanned_at,
        overlap_start=start,
        overlap_end=now,
        overlap_checksum=_compute_overlap_checksum(rows, start, now),
    )


def _compute_overlap_checksum(rows: Sequence[PostedOrderRow], start: int, end: int) -> int:
    return sum(compute_checksum(row.order_hash) for row in rows if start <= row.deadline <= end)


def _build_batch(
    rows: Sequence[PostedOrderRow], since: int, checkpoint: SourceCheckpoint | None, *, is_incremental: bool
) -> OrderBatch:
    error_messages = [row.error_message for row in rows if row.error_message]
    return OrderBatch(
        orders=[row.order for row in rows if row.order and row.deadline >= since],
        invalid=len(error_messages),
        problems=error_messages[:MAX_PROBLEMS],
        is_streamed=True,
        is_incremental=is_incremental,
        checkpoint=checkpoint,
    )
