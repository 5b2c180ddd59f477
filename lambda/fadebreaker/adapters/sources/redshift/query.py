"""Runs sql/orders.sql through a back end, and reads its rows as orders and load watermarks.

The query groups orders into buckets by deadline, and gives each bucket a checksum of its rows. It returns
the rows of only those buckets whose checksum differs from the previous read's.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from fadebreaker.adapters.sources.order_rows import RowParser, Rows, format_problem
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.domain.orders.classification import LoadWatermarks
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.ports import MAX_PROBLEMS, OrderBatch, SourceCheckpoint

# A wheel and the Lambda bundle hold sql/ inside the package; a checkout has it at the top.
_PACKAGE = Path(__file__).resolve().parents[3]
SQL_DIRECTORY = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parents[1] / "sql"

RESULT_COLUMNS = (
    *("kind", "quoteId", "orderHash", "rfqFiller", "orderType", "postTimestamp", "deadline", "chainId"),
    *("tokenIn", "tokenOut", "decayStartTime", "fillTimestamp", "fillTimeBlocks", "actualFiller"),
    "orderStatus",
)
_QUOTE_ID, _TIME, _CHAIN = map(RESULT_COLUMNS.index, ("quoteId", "postTimestamp", "chainId"))
# Keeps the `cached` parameter below 40 kB, however many future deadlines limit orders have.
MAX_CACHED_BUCKET_COUNT = 1000
_VERSION_PATTERN = re.compile(r"order\d{7}_\d{1,9}_\d+")
_MAX_TIME = 10**10 - 1


class QueryBackend(Protocol):
    def execute_query(self, sql: str, parameters: Mapping[str, str]) -> Iterable[Rows]:
        """Yield every row in chunks, with NULL as "", or raise `ServiceUnavailableError`."""


class _Bucket(Struct):
    orders: list[Order] = []
    problems: list[str] = []
    row_count: int = 0


class Warehouse:
    def __init__(self, backend: QueryBackend) -> None:
        self._backend = backend
        self._sql = (SQL_DIRECTORY / "orders.sql").read_text(encoding="utf-8")
        self._buckets: dict[str, _Bucket] = {}  # by version

    def read_orders(
        self, *, since: int, until: int | None = None, now: int, checkpoint: SourceCheckpoint | None = None
    ) -> OrderBatch:
        times = {"since": since, "until": _MAX_TIME if until is None else until, "now": now}
        parameters = {name: f"{min(max(time, 0), _MAX_TIME):010}" for name, time in times.items()}
        versions = "".join(f"/{version}" for version in self._buckets) + "/"
        parameters["cached"] = versions if until is None else "off"  # an export reads each span once
        result = _QueryResult()
        for rows in self._backend.execute_query(self._sql, parameters):
            result.add_rows(rows)
        if result.newest_posted is None:
            raise ServiceUnavailableError("warehouse: the result does not say how far the tables are loaded")
        cached: dict[str, _Bucket] = {}
        buckets = result.buckets
        for version in sorted(result.versions):
            key, row_count, _ = version.split("_")
            bucket = buckets[key] = self._buckets.get(version) or buckets[key]
            is_complete = bucket.row_count == int(row_count)
            if is_complete and len(cached) < MAX_CACHED_BUCKET_COUNT:
                cached[version] = bucket
        self._buckets = cached
        problems = [*buckets[key].problems for key in sorted(buckets)]
        return OrderBatch(
            orders=[*buckets[key].orders for key in sorted(buckets)],
            invalid=len(problems),
            problems=problems[:MAX_PROBLEMS],
            loads=LoadWatermarks(result.newest_posted, result.newest_archived, result.newest_by_chain),
        )


class _QueryResult:
    def __init__(self) -> None:
        self._parser = RowParser(RESULT_COLUMNS)
        self.buckets: defaultdict[str, _Bucket] = defaultdict(_Bucket)
        self.versions: list[str] = []
        self.newest_posted: int | None = None
        self.newest_archived = 0
        self.newest_by_chain: dict[int, int] = {}

    def add_rows(self, rows: Rows) -> None:
        order_rows, column_count = [], len(RESULT_COLUMNS)
        for row in rows:
            if len(row) != column_count:
                self._add_invalid_row(row, f"has {len(row)} cells; expected {column_count}")
            elif row[0].startswith("order"):
                order_rows.append(row)
            elif row[0] == "bucket" and _VERSION_PATTERN.fullmatch(row[_QUOTE_ID]):
                self.versions.append(row[_QUOTE_ID])
            elif row[0] == "posted":
                self.newest_posted = _parse_integer(row[_TIME])
            elif row[0] == "archived":
                self._add_archive_watermark(_parse_integer(row[_CHAIN]), _parse_integer(row[_TIME]))
            else:
                self._add_invalid_row(row, "has an unknown kind")
        orders, problems = self._parser.parse_rows(order_rows)
        start = 0
        for key, group in groupby(order_rows, itemgetter(0)):
            end = start + len(list(group))
            self._add_orders(self.buckets[key], orders[start:end])
            start = end
        for index, problem in problems.items():
            self.buckets[order_rows[index][0]].problems.append(problem)

    def _add_orders(self, bucket: _Bucket, rows: Sequence[Order | None]) -> None:
        """None stands for an invalid row that gave no order."""
        bucket.orders += filter(None, rows)
        bucket.row_count += len(rows)

    def _add_archive_watermark(self, chain_id: int, newest: int) -> None:
        self.newest_archived = max(self.newest_archived, newest)
        if chain_id and newest:
            self.newest_by_chain[chain_id] = max(self.newest_by_chain.get(chain_id, 0), newest)

    def _add_invalid_row(self, row: Sequence[str], error_message: str) -> None:
        quote_id = row[_QUOTE_ID] if len(row) > _QUOTE_ID else ""
        self.buckets[""].problems.append(format_problem(quote_id, error_message))


def _parse_integer(cell: str) -> int:
    """Return 0 for anything but an integer, which a decimal column writes as "1.00"."""
    digits = cell.strip().partition(".")[0]
    return int(digits) if digits.isdecimal() else 0
