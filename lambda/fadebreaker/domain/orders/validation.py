"""Detects orders whose fields are each valid but cannot be scored together."""

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import override

from msgspec import Struct

from fadebreaker.common.formatting import format_duration
from fadebreaker.common.redaction import escape_control_characters, redact_urls
from fadebreaker.common.timestamps import MINUTE
from fadebreaker.domain.orders.classification import SCORED_TYPES
from fadebreaker.domain.orders.order import DUTCH_V2, DUTCH_V3, Order, OrderStatus

# Above any clock skew or logging delay, and below the offset of any time zone.
MAX_TIME_SKEW = 15 * MINUTE
_ADDRESS = re.compile(r"0x[0-9a-f]{40}")
_MAX_BLOCKS_PER_SECOND = 20  # above every chain's rate
_MIN_DISTINCT_VALUES = 10
_TIME_ZONE_HINT = "check the time zone: a time without an offset is read as UTC"
_AMBIGUOUS_ZERO = "0 is ambiguous: leave it blank if the order was not filled, or give orderStatus"


class OrderError(Struct, frozen=True):
    columns: tuple[str, ...]
    reason: str

    def format_message(self, noun: str) -> str:
        """`noun` is the input's term for a column."""
        return f"{noun}{'s' * (len(self.columns) > 1)} {' and '.join(self.columns)}: {self.reason}"

    @override
    def __str__(self) -> str:
        return self.format_message("column")


AMBIGUOUS_BLOCK_COUNT = OrderError(("fillTimeBlocks",), _AMBIGUOUS_ZERO)


def find_order_error(order: Order) -> OrderError | None:
    if order.order_type not in SCORED_TYPES:
        return None
    earliest, latest = order.posted_at - MAX_TIME_SKEW, order.deadline + MAX_TIME_SKEW
    if order.posted_at > latest:
        gap = format_duration(order.posted_at - order.deadline)
        return OrderError(
            ("postTimestamp", "deadline"), f"posted {gap} after the deadline; {_TIME_ZONE_HINT}"
        )
    if order.order_type == DUTCH_V2:
        if order.decay_start and not earliest <= order.decay_start <= latest:
            return _create_time_error("decayStartTime", order.decay_start, order)
    elif (order.blocks_after_decay_start or 0) > (latest - order.posted_at) * _MAX_BLOCKS_PER_SECOND:
        return OrderError(
            ("fillBlock" if order.fill_blocks is None else "fillTimeBlocks",),
            f"{order.blocks_after_decay_start:,} blocks after the decay start is long after the deadline; "
            "check for a negative number that was stored as unsigned",
        )
    if not order.fill_time:
        return _find_ambiguous_fill(order)
    if earliest <= order.fill_time <= latest:
        return None
    return _create_time_error("fillTimestamp", order.fill_time, order)


def _find_ambiguous_fill(order: Order) -> OrderError | None:
    if order.fill_blocks or order.fill_block or order.status is OrderStatus.FILLED:
        return None
    if order.actual_filler:
        if _ADDRESS.fullmatch(order.actual_filler):
            return None
        shown_value = escape_control_characters(redact_urls(order.actual_filler)[:70])
        return OrderError(
            ("actualFiller",),
            f"'{shown_value}' is not an address, and no other column shows a fill; "
            "leave it blank if the order was not filled",
        )
    if order.fill_time == 0 and order.status is None:
        return OrderError(("fillTimestamp",), _AMBIGUOUS_ZERO)
    return None


def _create_time_error(column: str, time: int, order: Order) -> OrderError:
    if time > order.deadline:
        offset = f"{format_duration(time - order.deadline)} after deadline"
    else:
        offset = f"{format_duration(order.posted_at - time)} before postTimestamp"
    return OrderError((column,), f"{offset}; {_TIME_ZONE_HINT}")


def has_only_zero_block_count(order: Order) -> bool:
    """Whether the only evidence of a fill is `fill_blocks == 0`, which some exporters write for null."""
    return (
        order.fill_blocks == 0
        and not (order.fill_time or order.fill_block or order.actual_filler or order.status)
        and order.order_type in SCORED_TYPES
    )


class BlockCountValidator:
    """Decides, over a whole input, whether a block count of 0 without a fill time may be a null."""

    def __init__(self) -> None:
        self._has_zero_count = self._has_count_with_time = self._has_count_without_time = False

    def add_batch(self, orders: Sequence[Order]) -> int | None:
        """Return the index of the input's first order for which `has_only_zero_block_count` is true."""
        self._has_count_with_time = self._has_count_with_time or any(
            order.fill_time and order.fill_blocks is not None for order in orders
        )
        zero_count_index = None
        for order in [order for order in orders if not order.fill_time and order.fill_blocks is not None]:
            if order.fill_blocks and order.order_type == DUTCH_V3:
                self._has_count_without_time = True
            elif not self._has_zero_count and has_only_zero_block_count(order):
                self._has_zero_count, zero_count_index = True, orders.index(order)
        return zero_count_index

    @property
    def are_fills_timestamped(self) -> bool:
        return self._has_count_with_time and not self._has_count_without_time


class TimeColumnValidator:
    """Detects swapped time columns, and a time column without seconds, in constant memory."""

    def __init__(self) -> None:
        self._order_count = 0
        self._are_columns_swapped = True
        # For each column that has held only whole minutes: its times, and the seconds of the deadlines.
        self._samples: dict[tuple[str, str], tuple[set[int], set[int]]] = {
            ("fillTimestamp", "fill_time"): (set(), set()),
            ("decayStartTime", "decay_start"): (set(), set()),
        }

    def add_batch(self, orders: Sequence[Order]) -> None:
        self._order_count += len(orders)
        self._are_columns_swapped &= all(order.deadline < order.posted_at for order in orders)
        for (column, field), (times, deadline_seconds) in list(self._samples.items()):
            for order in filter(attrgetter(field), orders):
                if (time := getattr(order, field)) % MINUTE:
                    del self._samples[column, field]
                    break
                if order.order_type == DUTCH_V2:
                    deadline_seconds.add(order.deadline % MINUTE)
                    if len(times) < _MIN_DISTINCT_VALUES:
                        times.add(time)

    def find_error(self) -> str | None:
        if self._are_columns_swapped and self._order_count > 1:
            return "columns postTimestamp and deadline look swapped"
        for (column, _), samples in self._samples.items():
            if min(map(len, samples)) >= _MIN_DISTINCT_VALUES:
                return f"column {column}: every time is a whole minute; export it with its seconds"
        return None
