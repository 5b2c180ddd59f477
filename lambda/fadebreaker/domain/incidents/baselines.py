"""Each filler's usual fade rate, against which incident detection weighs its orders."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence

from fadebreaker.domain.incidents.likelihood import INCIDENT_FADE_RATE
from fadebreaker.domain.orders.window import ClassifiedOrder

_MIN_BASELINE_RATE = 0.05
_MIN_BASELINE_CLEAN_COUNT = 10
_MIN_BURST_RATE_EXCESS = 0.55  # these two compare the orders inside bursts with those outside
_MAX_BURST_ORDER_RATIO = 0.05


def estimate_baselines(
    fillers: Iterable[str], orders: Sequence[ClassifiedOrder], bursts: Sequence[tuple[int, int]]
) -> dict[str, float]:
    """Return each filler's usual fade rate.

    `orders` are those outside known incidents. They include the orders in `bursts`, without which a chronic
    fader's bad hours would look unusual.
    """
    bounds = [bound for first, last in bursts for bound in (first, last + 1)]
    counts = Counter(
        [(order.filler, order.faded, bisect_right(bounds, order.deadline) % 2 == 1) for order in orders]
    )
    totals: Counter[tuple[bool, bool]] = Counter()
    for (_, faded, is_in_burst), order_count in counts.items():
        totals[faded, is_in_burst] += order_count
    weights = {False: 1.0, True: _compute_burst_weight(totals)}
    baselines = {}
    for filler in fillers:
        fade_count, clean_count = (
            sum(counts[filler, faded, is_in_burst] * weight for is_in_burst, weight in weights.items())
            for faded in (True, False)
        )
        rate = (fade_count + 1) / (fade_count + clean_count + 8)
        baselines[filler] = min(max(rate, _MIN_BASELINE_RATE), INCIDENT_FADE_RATE)
    return baselines


def _compute_burst_weight(totals: Counter[tuple[bool, bool]]) -> float:
    """Limit the bursts' share of the baselines, or an outage that fills most of the window would look usual.

    `totals` counts the orders by (faded, is_in_burst). The limit needs a clear contrast between the two.
    """
    outside_count, inside_count = (
        totals[True, is_in_burst] + totals[False, is_in_burst] for is_in_burst in (False, True)
    )
    if totals[False, False] < _MIN_BASELINE_CLEAN_COUNT or not inside_count:
        return 1
    outside_rate = (totals[True, False] + 1) / (outside_count + 8)
    if totals[True, True] / inside_count < outside_rate + _MIN_BURST_RATE_EXCESS:
        return 1
    return min(1, _MAX_BURST_ORDER_RATIO * outside_count / inside_count)
