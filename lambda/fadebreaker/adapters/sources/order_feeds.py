"""Joins the order service's feed of posted orders to its feed of fills and cancellations."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from fadebreaker.adapters.formats import cell_parsers
from fadebreaker.adapters.formats.json_lines import JsonTable, NumberedRecord, Record
from fadebreaker.adapters.formats.order_schema import InvalidCellError, decode_orders
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import HOUR, MAX_TIMESTAMP, MINUTE, parse_timestamp
from fadebreaker.domain.orders.classification import SCORED_TYPES, Coverage
from fadebreaker.domain.orders.order import Order, OrderStatus, deduplicate_orders
from fadebreaker.services.extract import OutcomeSelector

_POSTED_KEY_BY_COLUMN = frozendict(
    quoteId="quoteId",
    orderHash="orderHash",
    rfqFiller="filler",
    orderType="orderType",
    postTimestamp="createdAt",
    deadline="deadline",
    chainId="chainId",
    tokenIn="tokenIn",
    tokenOut="tokenOut",
    decayStartTime="startTime",
    decayStartBlock="startBlock",
)
# `fillTimeBlocks` is not read, because -1 means both an early fill and an unknown time.
_OUTCOME_PARSERS = frozendict(
    orderHash=cell_parsers.parse_order_hash,
    orderStatus=cell_parsers.parse_status,
    fillTimestamp=cell_parsers.parse_optional_time,
    blockNumber=cell_parsers.parse_fill_block,
    logTime=cell_parsers.parse_optional_time,
)
_HOUR_DIRECTORY = re.compile(r"(\d{4}/\d\d/\d\d)/(\d\d)/[^/]*$")
# A fill is logged, and an object is delivered, up to this long after the event.
_DELIVERY_MARGIN = 5 * MINUTE


class _Outcome(NamedTuple):
    status: OrderStatus
    fill_time: int | None = None
    fill_block: int | None = None


def is_feed_record(record: Record) -> bool:
    keys = set(map(cell_parsers.normalize_name, record))
    return (
        "orderHash" in record
        and ("createdAt" in record or "orderStatus" in record)
        and keys.isdisjoint({"posttimestamp", "rfqfiller"})
    )


class _DeliveredPeriod:
    """The times for which the input has the fills feed. An hour without any fill counts as missing."""

    def __init__(self) -> None:
        self._first_time_by_hour: dict[int, int] = {}
        self._newest_time = 0

    def add_fill(self, log_time: int, directory_hour: int | None) -> None:
        hour = log_time // HOUR
        # An object can run over into a neighboring hour, whose own objects may be absent.
        if directory_hour and abs(hour - directory_hour) == 1:
            hour = directory_hour
        self._first_time_by_hour[hour] = min(log_time, self._first_time_by_hour.get(hour, log_time))
        self._newest_time = max(self._newest_time, log_time)

    def covers_order(self, order: Order) -> bool:
        """Whether a fill of `order` would be in the input."""
        start, end = order.posted_at, order.deadline + _DELIVERY_MARGIN
        if start < self._first_time_by_hour.get(start // HOUR, 0):  # the previous hour's object may have it
            start -= _DELIVERY_MARGIN
        hours = range(start // HOUR, end // HOUR + 1)
        return end <= self._newest_time and all(hour in self._first_time_by_hour for hour in hours)


class FeedJoiner:
    def __init__(self) -> None:
        self._posted_orders: list[Order] = []
        self._outcomes: defaultdict[str, list[_Outcome]] = defaultdict(list)
        self._delivered_period = _DeliveredPeriod()

    def add_table(self, table: JsonTable) -> None:
        directory_hour = _parse_directory_hour(table.name)
        for batch in table.iterate_record_batches():
            self._posted_orders += _decode_posted_records(
                table, [row for row in batch if "createdAt" in row[1]]
            )
            for line_number, record in batch:
                if "createdAt" not in record:
                    self._add_outcome(_parse_outcome_record(table, line_number, record), directory_hour)

    def _add_outcome(self, values: dict[str, Any], directory_hour: int | None) -> None:
        outcome = _Outcome(values["orderStatus"])
        if outcome.status is OrderStatus.FILLED:
            if values["blockNumber"] != cell_parsers.UNKNOWN_FILL_BLOCK:
                outcome = _Outcome(outcome.status, values["fillTimestamp"] or None, values["blockNumber"])
            if log_time := values["logTime"] or values["fillTimestamp"]:
                self._delivered_period.add_fill(log_time, directory_hour)
        self._outcomes[values["orderHash"]].append(outcome)

    def join_orders(self, selector: OutcomeSelector) -> list[Order]:
        """Return the posted orders whose outcomes are known. A fill without a posted record is ignored."""
        if not (self._posted_orders and self._outcomes):
            missing_feed = "fills" if self._posted_orders else "posted orders"
            raise InvalidInputError(
                f"the input has only one of the order service's two feeds; add the path of its {missing_feed}"
            )
        orders = deduplicate_orders(list(self._iterate_joined_rows()))
        if selector.status_client:
            return selector.select_orders(orders, Coverage(loaded_through=MAX_TIMESTAMP, needs_status=True))
        delivered_orders = [
            order for order in orders if order.status or self._delivered_period.covers_order(order)
        ]
        selector.summary.not_loaded_count += len(orders) - len(delivered_orders)
        newest_by_chain: dict[int, int] = {}
        for order in orders:
            if order.fill_time and order.chain_id is not None:
                newest_by_chain[order.chain_id] = max(order.fill_time, newest_by_chain.get(order.chain_id, 0))
        coverage = Coverage(loaded_through=MAX_TIMESTAMP, newest_by_chain=newest_by_chain)
        return selector.select_orders(delivered_orders, coverage)

    def _iterate_joined_rows(self) -> Iterator[Order]:
        for order in self._posted_orders:
            outcomes = self._outcomes.get(order.order_hash, ())
            yield from [replace(order, **outcome._asdict()) for outcome in outcomes] or [order]


def _parse_directory_hour(path: str) -> int | None:
    if match := _HOUR_DIRECTORY.search(path):
        with suppress(ValueError):
            return parse_timestamp(f"{match[1]} {match[2]}:00") // HOUR
    return None


def _decode_posted_records(table: JsonTable, batch: Sequence[NumberedRecord]) -> list[Order]:
    """An order of an unscored type is skipped if it is invalid, as a limit order's deadline can be."""
    columns = {column: table.read_column(batch, key, [key]) for column, key in _POSTED_KEY_BY_COLUMN.items()}
    orders, errors = decode_orders(columns)
    for index, error in errors:
        if columns["orderType"][index] in SCORED_TYPES:
            key = _POSTED_KEY_BY_COLUMN[error.column]
            raise table.create_error(f"column {key}: {error.reason}", batch[index][0])
    # No fill can be joined to an order without a hash.
    return [order for order in orders if order.order_hash]


def _parse_outcome_record(table: JsonTable, line_number: int, record: Record) -> dict[str, Any]:
    values = {}
    for key, parse_cell in _OUTCOME_PARSERS.items():
        (cell,) = table.read_column([(line_number, record)], key, [key])
        try:
            values[key] = parse_cell(cell)
        except ValueError as error:
            raise table.create_error(InvalidCellError(key, cell, str(error)), line_number) from None
    if not (values["orderHash"] and values["orderStatus"]):
        reason = "not a record of either feed: it needs orderHash, and createdAt or orderStatus"
        raise table.create_error(reason, line_number)
    return values
