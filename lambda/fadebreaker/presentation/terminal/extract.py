"""The text that `extract` prints."""

from collections.abc import Iterator

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import DAY
from fadebreaker.services.extract import ExtractSummary


def format_extract_summary(summary: ExtractSummary, day_count: int) -> str:
    return "\n".join(_iterate_lines(summary, day_count))


def _iterate_lines(summary: ExtractSummary, day_count: int) -> Iterator[str]:
    yield f"Orders written to {escape_control_characters(summary.output)}: {summary.order_count:,}"
    if summary.order_count:
        start, end = map(format_timestamp, (summary.since, summary.loaded_through))
        yield f"Deadlines from {start} through {end}"
    if summary.since - summary.requested_since >= DAY:
        found_day_count = round((summary.loaded_through - summary.since) / DAY, 1)
        yield f"Found {found_day_count:g} days of the {day_count} days requested"
    if order_count := summary.unconfirmed_written_count:
        yield f"Unfilled orders written as fades, unconfirmed by an order service: {order_count:,}"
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
