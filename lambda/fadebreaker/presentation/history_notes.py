"""What every command that reads whole orders says about the order history."""

from collections.abc import Iterator

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.presentation.phrases import format_list
from fadebreaker.services.history.reader import HistoryCoverage

PREVENTED_ORDERS_NOTICE = (
    "Orders that real blocks prevented are absent, so a more lenient policy allows more fades than shown."
)


def iterate_history_notes(coverage: HistoryCoverage) -> Iterator[str]:
    if coverage.orders_since is None:
        yield "The history has no whole orders yet. It starts with the first run of release 0.3.0 or later."
    else:
        yield f"The history has whole orders from {format_timestamp(coverage.orders_since)}."
    if gaps := [f"{format_timestamp(start)} to {format_timestamp(end)}" for start, end in coverage.gaps]:
        yield f"No run recorded the orders of {format_list(gaps)}."
    for start, end in coverage.unreadable_spans:
        yield (
            f"The history is unreadable from {format_timestamp(start)} to {format_timestamp(end)}, "
            "so orders of that period may be missing."
        )
