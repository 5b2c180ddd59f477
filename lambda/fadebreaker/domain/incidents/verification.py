"""The conditions under which a candidate opens, continues or refutes an incident of one scope."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from math import log
from operator import attrgetter

from fadebreaker.domain.controls import Incident
from fadebreaker.domain.decisions.block_spans import BlockSpans
from fadebreaker.domain.incidents.baselines import estimate_baselines
from fadebreaker.domain.incidents.bursts import MIN_DURATION_SECONDS, Burst, Scope
from fadebreaker.domain.incidents.displacement import are_winners_displaced
from fadebreaker.domain.incidents.likelihood import (
    MIN_FILLER_LOG_RATIO,
    WeightedOrders,
    compute_contrast_log_ratio,
    compute_majority_log_ratio,
    exclude_failed_fillers,
    find_candidates,
    get_filler,
)
from fadebreaker.domain.orders.window import ClassifiedOrder

_MIN_FILLER_COUNT = 3
_MIN_LOG_RATIO = 9.0
_SEARCH_MARGIN = 3.5  # above ln(order count), because more orders give chance more candidates
_MIN_CONTRAST_LOG_RATIO = 14.0
_MIN_OTHER_CHAIN_LOG_RATIO = 3.0
_MAX_MAJORITY_MARGIN = 2.7  # needed when nearly no active filler has an order in the span
_OPEN_MAJORITY_MARGIN = -2.0  # hysteresis, so that an open incident does not close on noise


class ScopeVerifier:
    def __init__(
        self,
        scope: Scope,
        orders: Sequence[ClassifiedOrder],
        bursts: Sequence[Burst],
        incidents: Sequence[Incident],
        block_spans: Mapping[str, BlockSpans],
    ) -> None:
        """`orders` are those of every chain, sorted by post time."""
        self._scope, self._block_spans = scope, block_spans
        self._usual_orders = _exclude_covered(orders, incidents)
        self._baselines = estimate_baselines(
            {order.filler for order in orders},
            self._usual_orders,
            [(burst.start, burst.end) for burst in bursts if burst.scope == scope],
        )
        # An order that an incident of another scope explains does not count for this one.
        self._all_orders = _exclude_covered(
            orders, [incident for incident in incidents if incident.chain_id != scope]
        )
        self.orders = [order for order in self._all_orders if scope in (None, order.order.chain_id)]
        self._active_filler_count = len({order.filler for order in self.orders})
        self._has_other_chains = scope is None and len({order.order.chain_id for order in orders}) > 1
        self._min_log_ratio = max(_MIN_LOG_RATIO, log(len(orders) + 1) + _SEARCH_MARGIN)

    def iterate_candidates(self) -> Iterator[tuple[WeightedOrders, list[ClassifiedOrder]]]:
        """Yield each candidate's orders that count towards an incident, and all its fades."""
        for candidate in find_candidates(self.orders, self._baselines):
            fades = [order for order in candidate.orders if order.faded]
            first, stop = (
                bisect_right(self._all_orders, time, key=attrgetter("posted_at"))
                for time in (fades[0].posted_at - 1, fades[-1].posted_at)
            )
            other_chain_orders = [
                order
                for order in self._all_orders[first:stop]
                if self._scope not in (None, order.order.chain_id)
            ]
            counted = exclude_failed_fillers(candidate, other_chain_orders, self._baselines)
            if counted.orders:
                yield counted, fades

    def opens_incident(self, candidate: WeightedOrders, fades: Sequence[ClassifiedOrder]) -> bool:
        start, end = fades[0].posted_at, fades[-1].posted_at
        unobserved_share = 1 - len({order.filler for order in candidate.orders}) / self._active_filler_count
        return (
            end - start >= MIN_DURATION_SECONDS
            and sum(candidate.list_log_ratios(get_filler)[:-1]) >= self._min_log_ratio
            and (not self._has_other_chains or self._affects_other_chains(candidate))
            and self._is_widespread(candidate, _MAX_MAJORITY_MARGIN * unobserved_share)
            and self._differs_from_usual(candidate, start, end)
            and not self._are_winners_displaced(candidate)
        )

    def continues_incident(self, candidate: WeightedOrders) -> bool:
        return self._is_widespread(candidate, _OPEN_MAJORITY_MARGIN)

    def refutes_incident(self, candidate: WeightedOrders, incident: Incident) -> bool:
        """Whether the fades that opened `incident` continue, while the other fillers fill or are outbid."""
        orders = candidate.orders
        if incident.dismissed or orders[0].posted_at > incident.start:
            return False
        if max(order.deadline for order in orders) < incident.end:
            return False
        fading_fillers = {order.filler for order in orders if order.faded}
        return (
            2 * len(fading_fillers) <= len({order.filler for order in orders})
            and compute_majority_log_ratio(candidate, self._baselines) < 0
        ) or self._are_winners_displaced(candidate)

    def _is_widespread(self, candidate: WeightedOrders, margin: float) -> bool:
        log_ratios = candidate.list_log_ratios(get_filler)
        fading_count = sum(log_ratio > MIN_FILLER_LOG_RATIO for log_ratio in log_ratios)
        filling_count = sum(log_ratio < -MIN_FILLER_LOG_RATIO for log_ratio in log_ratios)
        return (
            fading_count >= max(_MIN_FILLER_COUNT, filling_count + 1)
            and compute_majority_log_ratio(candidate, self._baselines) > margin
        )

    def _affects_other_chains(self, candidate: WeightedOrders) -> bool:
        """Whether most fillers also faded outside the chain with the highest log ratio."""
        other_chains = candidate.exclude_worst_chain()
        return (
            sum(other_chains.weights) >= _MIN_OTHER_CHAIN_LOG_RATIO
            and compute_majority_log_ratio(other_chains, self._baselines) > 0
        )

    def _differs_from_usual(self, candidate: WeightedOrders, start: int, end: int) -> bool:
        """The baselines of a short history are uncertain, so compare the two samples as well."""
        other_orders = [order for order in self._usual_orders if not start <= order.posted_at <= end]
        return compute_contrast_log_ratio(candidate.orders, other_orders) >= _MIN_CONTRAST_LOG_RATIO

    def _are_winners_displaced(self, candidate: WeightedOrders) -> bool:
        """A small chain has too few orders to show it, so test all chains together as well."""
        start, end = candidate.orders[0].posted_at, candidate.orders[-1].posted_at
        samples = [self.orders] if self._scope is None else [self.orders, self._all_orders]
        return any(are_winners_displaced(orders, start, end, self._block_spans) for orders in samples)


def _exclude_covered(
    orders: Sequence[ClassifiedOrder], incidents: Sequence[Incident]
) -> Sequence[ClassifiedOrder]:
    for excuse in map(Incident.to_excuse, incidents):
        orders = [
            order for order in orders if not excuse.covers_span(order.deadline, order.order.chain_id, None)
        ]
    return orders
