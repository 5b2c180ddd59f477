"""The `PostedOrders` table as an order source. A warm run reads only the rows since the previous run.

No index spans all fillers' resolved rows. The pending index has every row while no resolver (the process
that writes `outcome`) is running. Otherwise each known filler is queried too, and a scan finds unknown ones.
"""

from collections.abc import Collection, Iterable
from itertools import batched
from typing import Any

lazy from mypy_boto3_dynamodb import DynamoDBClient

from fadebreaker.adapters.aws.dynamodb_batch import Item, iterate_items
from fadebreaker.adapters.sources.posted_order_rows import PostedOrderRow, decode_rows
from fadebreaker.common.timestamps import HOUR, MAX_TIMESTAMP, MINUTE
from fadebreaker.config.table_schemas import FILLER_INDEX, PENDING_INDEX
from fadebreaker.services.ports import MAX_PROBLEMS, OrderBatch, StateStore

# The indexes are eventually consistent, so each read starts this long before the previous one.
_OVERLAP_SECONDS = 15 * MINUTE
# A resolver runs every 10 minutes, so there is none if a row is untouched this long after its deadline.
_RESOLVER_TIMEOUT_SECONDS = 15 * MINUTE
_SCAN_PERIOD_SECONDS = 6 * HOUR
_SCAN_PERIOD_WITH_RESOLVER_SECONDS = HOUR
_DECODE_BATCH_SIZE = 4000


class PostedOrderSource:
    def __init__(self, client: DynamoDBClient, table: str, store: StateStore | None = None) -> None:
        """`store` lists the fillers of earlier runs, so that a new process need not scan the table."""
        self._client = client
        self._table = table
        self._store = store
        self._rows: dict[str, PostedOrderRow] = {}  # by order hash
        self._fillers: set[str] = set()  # those whose rows were read back to `_since`
        self._since = MAX_TIMESTAMP
        self._read_at: int | None = None

    def read_orders(self, *, since: int, until: int | None = None, now: int) -> OrderBatch:
        self._rows = {key: row for key, row in self._rows.items() if row.deadline >= since}
        if self._read_at is None or since < self._since or now < self._read_at:
            self._read_window(since, now)
        elif until is None or now > self._read_at:  # an export reads many days at one time
            self._read_new_rows(since, self._read_at, now)
        self._since, self._read_at = since, now
        rows = [row for row in self._rows.values() if since <= row.deadline < (until or MAX_TIMESTAMP)]
        problems = [row.problem for row in rows if row.problem]
        return OrderBatch(
            orders=[row.order for row in rows if row.order],
            invalid=len(problems),
            problems=problems[:MAX_PROBLEMS],
            newest_deadline=max((row.deadline for row in rows), default=since),
        )

    def _read_window(self, since: int, now: int) -> None:
        self._fillers = set()
        if not (self._store and (last_run := self._store.get_fleet_record().last_run)):
            self._scan_table(since)
            return
        self._query_pending_rows(max(since, min(last_run.at, now) - _OVERLAP_SECONDS))
        self._query_new_fillers(since, self._store.list_records())
        if _is_scan_due(last_run.at, now, has_resolver=not self._find_untouched_deadline(now)):
            self._scan_table(since)

    def _read_new_rows(self, since: int, read_at: int, now: int) -> None:
        start = max(since, min(read_at - _OVERLAP_SECONDS, self._find_untouched_deadline(now) or now))
        expected = {key for key, row in self._rows.items() if row.is_pending and row.deadline >= start}
        has_resolver = not (
            expected <= self._query_pending_rows(start) and self._find_untouched_deadline(now)
        )
        if _is_scan_due(read_at, now, has_resolver=has_resolver):
            self._scan_table(since)
            return
        for filler in sorted(self._fillers) if has_resolver else ():
            self._query_index(FILLER_INDEX, "filler", filler, start)
        self._query_new_fillers(since)

    def _find_untouched_deadline(self, now: int) -> int | None:
        """Return the newest deadline that a resolver would have handled by now, if none has."""
        rows = self._rows.values()
        touched_through = max((row.deadline for row in rows if row.is_touched), default=0)
        latest = now - _RESOLVER_TIMEOUT_SECONDS
        return max((row.deadline for row in rows if touched_through < row.deadline <= latest), default=None)

    def _query_pending_rows(self, start: int) -> set[str]:
        return self._query_index(PENDING_INDEX, "pending", "PENDING", start)

    def _query_new_fillers(self, since: int, stored_fillers: Collection[str] = ()) -> None:
        for filler in sorted(self._list_fillers().union(stored_fillers) - self._fillers):
            self._query_index(FILLER_INDEX, "filler", filler, since)
            self._fillers.add(filler)

    def _query_index(self, index: str, key_name: str, key: str, start: int) -> set[str]:
        request: dict[str, Any] = {
            "TableName": self._table,
            "IndexName": index,
            "KeyConditionExpression": "#key = :key AND deadline >= :start",
            "ExpressionAttributeNames": {"#key": key_name},
            "ExpressionAttributeValues": {":key": {"S": key}, ":start": {"N": str(start)}},
        }
        return self._add_items(iterate_items(self._client, "query", **request))

    def _scan_table(self, since: int) -> None:
        request: dict[str, Any] = {
            "TableName": self._table,
            "FilterExpression": "deadline >= :start",
            "ExpressionAttributeValues": {":start": {"N": str(since)}},
        }
        self._add_items(iterate_items(self._client, "scan", **request))
        self._fillers = self._list_fillers()

    def _list_fillers(self) -> set[str]:
        return {row.filler for row in self._rows.values()} - {""}

    def _add_items(self, items: Iterable[Item]) -> set[str]:
        """Return the order hashes. A stale index entry never replaces a resolved row."""
        keys = set()
        for batch in batched(items, _DECODE_BATCH_SIZE, strict=False):
            for key, row in decode_rows(batch, self._table).items():
                keys.add(key)
                if not row.is_pending or self._rows.get(key, row).is_pending:
                    self._rows[key] = row
        return keys


def _is_scan_due(read_at: int, now: int, *, has_resolver: bool) -> bool:
    period = _SCAN_PERIOD_WITH_RESOLVER_SECONDS if has_resolver else _SCAN_PERIOD_SECONDS
    return now // period > read_at // period
