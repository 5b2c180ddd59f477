"""Whether the fading fillers have outbid the usual winners. The fades then say nothing about the platform.

In an outage the usual winners keep winning. Fillers with stale prices instead win every order and fade it.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from math import log
from operator import attrgetter

from fadebreaker.domain.decisions.block_spans import BlockSpans
from fadebreaker.domain.orders.window import ClassifiedOrder

_REFERENCE_FILLS_PER_FILLER = 20  # recent fills only, so that a filler that has left is not expected to win
_MIN_FADE_COUNT = 2  # a single fade occurs by chance
_MAX_WIN_RATIO = 0.2  # of a displaced filler's expected wins
_MIN_DISPLACED_SHARE = 0.15
_MIN_DEFICIT_LOG_RATIO = 10.0  # the fillers without a win are chosen by that result, which inflates it
_MIN_FADING_SURPLUS = 4  # fading fillers over displaced ones, from which the fades are the whole market's

_get_post_time = attrgetter("posted_at")


def are_winners_displaced(
    orders: Sequence[ClassifiedOrder], start: int, end: int, block_spans: Mapping[str, BlockSpans]
) -> bool:
    """Test the orders posted from `start` to `end` against the others. `orders` are sorted by post time."""
    first, stop = (bisect_left(orders, time, key=_get_post_time) for time in (start, end + 1))
    span_orders = orders[first:stop]
    win_counts = Counter(order.filler for order in span_orders)
    fade_counts = Counter(order.filler for order in span_orders if order.faded)
    fading_fillers = {
        filler
        for filler, count in fade_counts.items()
        if count >= _MIN_FADE_COUNT and 2 * count > win_counts[filler]
    }
    expected_count = won_count = absent_filler_count = 0.0
    for filler, share in _estimate_shares(orders[:first], orders[stop:]).items():
        eligible_count = _count_unblocked(span_orders, block_spans.get(filler, ()))
        if filler not in fading_fillers and win_counts[filler] <= _MAX_WIN_RATIO * share * eligible_count:
            expected_count += share * eligible_count
            won_count += win_counts[filler]
            absent_filler_count += 1 - (1 - share) ** eligible_count  # the probability of at least one win
    return (
        expected_count > _MIN_DISPLACED_SHARE * len(span_orders)
        and _compute_deficit_log_ratio(won_count, expected_count) >= _MIN_DEFICIT_LOG_RATIO
        # Some fillers stop quoting when a chain halts. Many more then win orders and fade.
        and len(fading_fillers) - absent_filler_count < _MIN_FADING_SURPLUS
    )


def _estimate_shares(
    earlier_orders: Sequence[ClassifiedOrder], later_orders: Sequence[ClassifiedOrder]
) -> dict[str, float]:
    """Return each filler's share of the latest earlier fills, and of later fills if those are too few."""
    fillers = [order.filler for order in (*reversed(earlier_orders), *later_orders) if not order.faded]
    fill_counts = Counter(fillers[: _REFERENCE_FILLS_PER_FILLER * len(set(fillers))])
    total_count = fill_counts.total()
    return {filler: fill_count / total_count for filler, fill_count in fill_counts.items()}


def _count_unblocked(orders: Sequence[ClassifiedOrder], spans: BlockSpans) -> int:
    """Count the orders posted outside `spans`, which may overlap."""
    blocked_indexes = {
        *range(*(bisect_left(orders, time, key=_get_post_time) for time in span)) for span in spans
    }
    return len(orders) - len(blocked_indexes)


def _compute_deficit_log_ratio(count: float, expected_count: float) -> float:
    """Compare Poisson means of `count` and `expected_count`. Return 0 if there is no deficit."""
    if count >= expected_count:
        return 0
    return expected_count - count + (count * log(count / expected_count) if count else 0)
