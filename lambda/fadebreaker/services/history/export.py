"""The stored orders as self-contained rows, for `backtest --history` and `extract --history`."""

from collections.abc import Iterator

from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import format_display_name, format_display_names
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.orders.history import HistoryEntry
from fadebreaker.domain.orders.order import Order, OrderStatus
from fadebreaker.domain.orders.validation import has_only_zero_block_count
from fadebreaker.services.commands.arguments import read_end_time, read_start_time
from fadebreaker.services.extract import OutcomeSelector
from fadebreaker.services.history.reader import HistoryReader


def parse_period(since: str | None, until: str | None, now: int) -> tuple[int, int]:
    """Return the first and the last deadline. The default is every stored order."""
    start = read_start_time("since", since, now) if since else 0
    end = read_end_time("until", until, now) if until else MAX_TIMESTAMP
    if end < start:
        raise InvalidInputError(
            f"--until, {format_timestamp(end)}, is before --since, {format_timestamp(start)}"
        )
    return start, end


def iterate_exported_entries(reader: HistoryReader, since: int, until: int) -> Iterator[list[HistoryEntry]]:
    """Yield entries, oldest first. Each order names its filler's current id, and is open if it is pending."""
    for entries in reader.iterate_entries(since, until):
        yield [_export_entry(entry, reader.get_filler(entry)) for entry in entries]


def iterate_extracted_orders(
    reader: HistoryReader, selector: OutcomeSelector, since: int, until: int
) -> Iterator[Order]:
    """Yield the rows of an order file, with display names. They are counted in `selector.summary`."""
    summary, names = selector.summary, format_display_names(reader.context.store.list_records())
    summary.requested_since = summary.since = max(since, reader.coverage.orders_since or 0)
    for entries in iterate_exported_entries(reader, since, until):
        for order in selector.sanitize_orders([entry.order for entry in entries]):
            if not summary.order_count:
                summary.since = order.deadline
            summary.order_count += 1
            summary.loaded_through = order.deadline
            summary.pending_count += order.status is OrderStatus.OPEN and not order.is_filled
            summary.unattributed_count += not order.filler_id
            if order.filler_id not in names:
                names[order.filler_id] = format_display_name(order.filler_id)
            # In a file, a block count of 0 needs other evidence of the fill.
            status = OrderStatus.FILLED if has_only_zero_block_count(order) else order.status
            yield replace(order, filler_id=names[order.filler_id], status=status)
    summary.history = reader.coverage


def _export_entry(entry: HistoryEntry, filler: str) -> HistoryEntry:
    order = entry.order
    if not entry.known_at:  # it may have a fill from a message that the sweep did not trust
        order = replace(
            order,
            status=OrderStatus.OPEN,
            fill_time=None,
            fill_blocks=None,
            fill_block=None,
            actual_filler="",
        )
    elif order.filler_id == filler:
        return entry
    return replace(entry, order=replace(order, filler_id=filler))
