"""The periods that order files cover. A file does not state them, so they are inferred from its orders."""

from collections.abc import Sequence
from itertools import pairwise

from fadebreaker.common.timestamps import DAY, HOUR

# A period without orders is a missing export if it lasts a day, or if the mean rate predicts this many in it.
_MIN_MISSING_ORDER_COUNT = 30


def compute_file_coverage(deadlines: Sequence[int], start: int, end: int) -> list[tuple[int, int]]:
    """Return the covered part of `start <= time < end` as sorted spans, each with an exclusive end."""
    spans: list[tuple[int, int]] = []
    hours = sorted({deadline - deadline % HOUR for deadline in deadlines})
    seconds_per_order = sum(min(later - hour, DAY) for hour, later in pairwise(hours)) / (len(deadlines) or 1)
    min_gap_seconds = min(DAY, max(HOUR, _MIN_MISSING_ORDER_COUNT * seconds_per_order))
    for hour in hours:
        is_continuation = spans and hour - spans[-1][1] < min_gap_seconds
        spans.append((spans.pop()[0] if is_continuation else hour, hour + HOUR))
    return [(max(start, first), min(end, last)) for first, last in spans if first < end and last > start]
