"""The orders that `extract` wrote, and those that it or a reader of feeds omitted."""

from collections.abc import Iterator

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import DAY
from fadebreaker.presentation.history_notes import iterate_history_notes
from fadebreaker.services.extract import ExtractSummary


def format_extract_summary(summary: ExtractSummary, day_count: int | None) -> str:
    return "\n".join(_iterate_lines(summary, day_count))


def _iterate_lines(summary: ExtractSummary, day_count: int | None) -> Iterator[str]:
    yield f"Orders written to {escape_control_characters(summary.output)}: {summary.order_count:,}"
    if summary.order_count:
        start, end = map(format_timestamp, (summary.since, summary.loaded_through))
        yield f"Deadlines from {start} through {end}"
    if day_count and summary.since - summary.requested_since >= DAY:
        found_day_count = round((summary.loaded_through - summary.since) / DAY, 1)
        yield f"Found {found_day_count:g} days of the {day_count} days requested"
    if order_count := summary.unconfirmed_written_count:
        yield f"Unfilled orders written as fades, unconfirmed by an order service: {order_count:,}"
    if summary.pending_count:
        yield f"Pending orders, written as open: {summary.pending_count:,}"
    if summary.unattributed_count:
        yield f"Unattributed orders, written without a fillerId: {summary.unattributed_count:,}"
    omitted_counts = {
        "unfilled, unconfirmed by an order service": summary.unconfirmed_ignored_count,
        "later than the warehouse's last load": summary.not_loaded_count,
        "unfilled, on a chain whose fills are not loaded": summary.chain_behind_count,
        "unfilled, with no final answer from the order service": summary.unanswered_count,
        "unreadable": summary.invalid_count,
    }
    for reason, order_count in omitted_counts.items():
        if order_count:
            yield f"Omitted as {reason}: {order_count:,}"
    if path := summary.fillers_output:
        yield f"Addresses written to {escape_control_characters(path)}: {summary.address_count:,}"
    if summary.history:
        yield from iterate_history_notes(summary.history)


def iterate_input_notes(summary: ExtractSummary) -> Iterator[str]:
    order_counts = {
        "Unfilled orders scored as fades, unconfirmed by an order service": summary.unconfirmed_written_count,
        "Omitted as unfilled, unconfirmed by an order service": summary.unconfirmed_ignored_count,
        "Omitted as unfilled, at a time that the fills feed does not cover": summary.not_loaded_count,
        "Omitted as unfilled, on a chain with no later fill": summary.chain_behind_count,
        "Omitted as unresolved, with no final answer from an order service": summary.unanswered_count,
        "Inconsistent orders, scored as clean if filled and otherwise omitted": summary.invalid_count,
    }
    yield from (f"{label}: {order_count:,}" for label, order_count in order_counts.items() if order_count)
    yield from (f"  {message}" for message in summary.error_messages)
