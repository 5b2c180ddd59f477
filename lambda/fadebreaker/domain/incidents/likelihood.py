"""The statistics of incident detection: where fillers faded above their baselines, and whether most did."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import compress
from math import exp, log
lazy from statistics import median_high, median_low

from msgspec import Struct

from fadebreaker.common.timestamps import MINUTE
from fadebreaker.domain.orders.window import ClassifiedOrder

INCIDENT_FADE_RATE = 0.6
MIN_FILLER_LOG_RATIO = 1.0  # a filler with more counts as fading

# A log ratio is a log-likelihood ratio. A drop is how far their cumulative sum lies below the maximum.
_MIN_CANDIDATE_LOG_RATIO = 3.0
_END_DROP = 8.0
_END_SECONDS = 5 * MINUTE  # in a large fleet, that drop also occurs by chance for a moment
_CLOSE_DROP = 4.5
_FILLER_RECOVERY_DROP = 1.5
_CHAIN_RECOVERY_DROP = 5.0
_MAX_SPLIT_DEPTH = 3  # keeps the cost linear in the orders

_SEVERITIES = (0.3, 0.45, 0.6, 0.8, 0.97)  # the share of an affected filler's fills that become fades
_MAJORITY_SHARES = (0.7, 0.85, 0.98)
_MINORITY_SHARES = (0.15, 0.3, 0.5)


class WeightedOrders(Struct, frozen=True):
    """Consecutive orders by post time, each weighted by its log-likelihood ratio for an incident."""

    orders: Sequence[ClassifiedOrder]
    weights: Sequence[float]
    is_open: bool = False

    def select_range(self, start: int, stop: int) -> WeightedOrders:
        return WeightedOrders(
            self.orders[start:stop], self.weights[start:stop], self.is_open and stop == len(self.orders)
        )

    def list_log_ratios(self, get_key: Callable[[ClassifiedOrder], Hashable]) -> list[float]:
        """Return the log ratio per key, in ascending order."""
        return sorted(self.sum_log_ratios(get_key).values())

    def exclude_worst_chain(self) -> WeightedOrders:
        sums = self.sum_log_ratios(_get_chain_id)
        worst_chain_id = max(sums, key=sums.__getitem__)
        return self.select_orders(lambda order: order.order.chain_id != worst_chain_id)

    def select_orders(self, predicate: Callable[[ClassifiedOrder], bool]) -> WeightedOrders:
        mask = list(map(predicate, self.orders))
        return WeightedOrders([*compress(self.orders, mask)], [*compress(self.weights, mask)], self.is_open)

    def sum_log_ratios(self, get_key: Callable[[ClassifiedOrder], Hashable]) -> dict[Hashable, float]:
        sums: defaultdict[Hashable, float] = defaultdict(float)
        for order, weight in zip(self.orders, self.weights, strict=True):
            sums[get_key(order)] += weight
        return sums


def get_filler(order: ClassifiedOrder) -> Hashable:
    return order.filler


def _get_chain_id(order: ClassifiedOrder) -> Hashable:
    return order.order.chain_id


def find_candidates(
    orders: Sequence[ClassifiedOrder], baselines: Mapping[str, float]
) -> Iterator[WeightedOrders]:
    """Yield the candidates for an incident among `orders`, which are sorted by post time."""
    return _split_candidates(_weigh_orders(orders, baselines), _MAX_SPLIT_DEPTH)


def exclude_failed_fillers(
    candidate: WeightedOrders, other_chain_orders: Sequence[ClassifiedOrder], baselines: Mapping[str, float]
) -> WeightedOrders:
    """Remove the fillers that also fade on other chains, if most fillers fill there."""
    other_chains = _weigh_orders(other_chain_orders, baselines)
    log_ratios = other_chains.sum_log_ratios(get_filler)
    failed_fillers = {filler for filler, total in log_ratios.items() if total >= _MIN_CANDIDATE_LOG_RATIO}
    if not failed_fillers or compute_majority_log_ratio(other_chains, baselines) > 0:
        return candidate
    return candidate.select_orders(lambda order: order.filler not in failed_fillers)


def _weigh_orders(orders: Sequence[ClassifiedOrder], baselines: Mapping[str, float]) -> WeightedOrders:
    weights_by_filler = {
        filler: (
            log((1 - INCIDENT_FADE_RATE) / (1 - baselines[filler])),
            log(INCIDENT_FADE_RATE / baselines[filler]),
        )
        for filler in {order.filler for order in orders}
    }
    return WeightedOrders(
        orders, [weights_by_filler[order.filler][order.faded] for order in orders], is_open=True
    )


def _split_candidates(weighted: WeightedOrders, depth: int) -> Iterator[WeightedOrders]:
    """A filler or a chain that keeps fading extends the cumulative sum, so cut where the others filled."""
    for candidate in _iterate_excursions(weighted):
        start, stop = _find_common_range(candidate)
        if (start, stop) == (0, len(candidate.orders)):
            yield candidate
        elif start < stop:
            if depth:
                yield from _split_candidates(candidate.select_range(0, start), depth - 1)
            yield from _iterate_excursions(candidate.select_range(start, stop))
            if depth:
                yield from _split_candidates(candidate.select_range(stop, len(candidate.orders)), depth - 1)


def _iterate_excursions(weighted: WeightedOrders) -> Iterator[WeightedOrders]:
    """Yield each range from where the cumulative sum leaves 0 to its maximum."""
    orders, weights = weighted.orders, weighted.weights
    total = peak = 0.0
    start = stop = 0
    for index, weight in enumerate(weights):
        total += weight
        if total > peak:
            peak, stop = total, index + 1
        elif total <= 0 or (
            peak - total >= _END_DROP and orders[index].posted_at - orders[stop - 1].posted_at >= _END_SECONDS
        ):
            if peak >= _MIN_CANDIDATE_LOG_RATIO:
                yield WeightedOrders(orders[start:stop], weights[start:stop])
            total, peak, start = 0, 0, index + 1
    if peak >= _MIN_CANDIDATE_LOG_RATIO:
        yield WeightedOrders(
            orders[start:stop], weights[start:stop], weighted.is_open and peak - total < _CLOSE_DROP
        )


def _find_common_range(candidate: WeightedOrders) -> tuple[int, int]:
    """Return the range in which half of the fading fillers, and every chain, were not filling."""
    filler_ranges = [
        (start, stop)
        for start, stop, log_ratio in _iterate_fading_ranges(candidate, get_filler, _FILLER_RECOVERY_DROP)
        if log_ratio > MIN_FILLER_LOG_RATIO
    ]
    if not filler_ranges:
        return 0, 0
    chain_ranges = list(_iterate_fading_ranges(candidate, _get_chain_id, _CHAIN_RECOVERY_DROP))
    return (
        max(median_high(start for start, _ in filler_ranges), *(start for start, _, _ in chain_ranges)),
        min(median_low(stop for _, stop in filler_ranges), *(stop for _, stop, _ in chain_ranges)),
    )


def _iterate_fading_ranges(
    candidate: WeightedOrders, get_key: Callable[[ClassifiedOrder], Hashable], min_drop: float
) -> Iterator[tuple[int, int, float]]:
    """Per key, yield the range of its highest log ratio, bounded only where it filled by `min_drop`."""
    indexes_by_key: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, order in enumerate(candidate.orders):
        indexes_by_key[get_key(order)].append(index)
    for indexes in indexes_by_key.values():
        weights = [candidate.weights[index] for index in indexes]
        start, stop, log_ratio = _find_maximum_subarray(weights)
        if not log_ratio and sum(weights) <= -min_drop:
            yield 0, 0, 0
            continue
        yield (
            indexes[start - 1] + 1 if sum(weights[:start]) <= -min_drop else 0,
            indexes[stop] if sum(weights[stop:]) <= -min_drop else len(candidate.orders),
            log_ratio,
        )


def _find_maximum_subarray(weights: Sequence[float]) -> tuple[int, int, float]:
    best, total, start = (0, 0, 0.0), 0.0, 0
    for index, weight in enumerate(weights):
        if (total := total + weight) <= 0:
            total, start = 0, index + 1
        elif total > best[2]:
            best = (start, index + 1, total)
    return best


def compute_majority_log_ratio(candidate: WeightedOrders, baselines: Mapping[str, float]) -> float:
    """Return the log-likelihood ratio between "most fillers are affected" and "at most half are".

    Each filler counts once whatever its volume. While the fading fillers fade every order, a single fill
    by another filler weighs heavily against a common cause; in a partial outage it weighs little.
    """
    counts = Counter([(order.filler, order.faded) for order in candidate.orders])
    filler_counts = Counter(
        (counts[filler, True], counts[filler, False], baselines[filler])
        for filler in {filler for filler, _ in counts}
    )
    totals: defaultdict[tuple[int, float], float] = defaultdict(float)
    for (fade_count, clean_count, rate), filler_count in sorted(filler_counts.items()):
        log_ratios = [
            fade_count * log((1 - (1 - rate) * (1 - severity)) / rate) + clean_count * log(1 - severity)
            for severity in _SEVERITIES
        ]
        # A factor that is common to every hypothesis cancels, so scale to avoid overflow.
        scale = max(0, *log_ratios)
        ratios, unaffected = [exp(log_ratio - scale) for log_ratio in log_ratios], exp(-scale)
        mean_ratio = sum(ratios) / len(ratios)
        for index, ratio in enumerate(ratios):
            affected = 0.9 * ratio + 0.1 * mean_ratio  # a filler's severity may differ from the fleet's
            for share in (*_MAJORITY_SHARES, *_MINORITY_SHARES):
                totals[index, share] += filler_count * log(share * affected + (1 - share) * unaffected)
    majority, minority = (
        max(total for (_, share), total in totals.items() if share in shares)
        for shares in (_MAJORITY_SHARES, _MINORITY_SHARES)
    )
    return majority - minority


def compute_contrast_log_ratio(
    orders: Sequence[ClassifiedOrder], other_orders: Sequence[ClassifiedOrder]
) -> float:
    """Return the log-likelihood ratio between a fade rate for each of the two, and one for both."""
    first, second = (Counter(order.faded for order in group) for group in (orders, other_orders))
    return (
        _compute_log_likelihood(first)
        + _compute_log_likelihood(second)
        - _compute_log_likelihood(first + second)
    )


def _compute_log_likelihood(outcome_counts: Counter[bool]) -> float:
    return sum(count * log(count / outcome_counts.total()) for count in outcome_counts.values())
