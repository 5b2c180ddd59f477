"""The periods that order files cover. A file does not state them, so they are inferred from its orders."""

from collections.abc import Iterable

from fadebreaker.common.timestamps import DAY, HOUR

MIN_GAP_SECONDS = DAY  # a shorter period without orders is a quiet fleet, not a missing export


def compute_file_coverage(deadlines: Iterable[int], start: int, end: int) -> list[tuple[int, int]]:
    """Return the covered part of `start <= time < end` as sorted spans, each with an exclusive end."""
    spans: list[tuple[int, int]] = []
    for hour in sorted({deadline - deadline % HOUR for deadline in deadlines}):
        is_continuation = spans and hour - spans[-1][1] < MIN_GAP_SECONDS
        spans.append((spans.pop()[0] if is_continuation else hour, hour + HOUR))
    return [(max(start, first), min(end, last)) for first, last in spans if first < end and last > start]
