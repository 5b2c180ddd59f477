"""Detects, extends and closes incidents. docs/concepts/incidents-and-revocation.md describes the method."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import count
from math import log
from operator import attrgetter

from msgspec.structs import replace

from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.controls import FleetControls, Incident
from fadebreaker.domain.decisions.block_spans import BlockSpans
from fadebreaker.domain.incidents.bursts import MIN_DURATION_SECONDS, Burst, Scope, find_bursts
from fadebreaker.domain.orders.window import ClassifiedOrder
lazy from fadebreaker.domain.incidents.baselines import estimate_baselines
lazy from fadebreaker.domain.incidents.likelihood import (
    MIN_FILLER_EVIDENCE,
    Segment,
    compute_majority_evidence,
    exclude_failed_fillers,
    find_segments,
    get_filler,
)

_MIN_FILLER_COUNT = 3
_MIN_EVIDENCE = 9.0  # without the largest contributor
_SEARCH_MARGIN = 3.5  # above ln(order count), because more orders give chance more candidates
_MIN_OTHER_CHAIN_EVIDENCE = 3.0
_MAX_MAJORITY_MARGIN = 2.7  # needed when nearly no active filler has an order in the span
_OPEN_MAJORITY_MARGIN = -2.0  # hysteresis, so that an open incident does not close on noise
_MAX_GAP_SECONDS = 10 * MINUTE
_RETENTION_SECONDS = 14 * DAY  # the longest window
_MAX_INCIDENT_COUNT = 100

type _Spans = Sequence[tuple[int, int]]


def detect_incidents(
    orders: Collection[ClassifiedOrder],
    controls: FleetControls,
    now: int,
    *,
    previous_bursts: Sequence[Burst] = (),
    block_spans: Mapping[str, BlockSpans] = frozendict(),
) -> FleetControls:
    """`orders` are the attributed orders of the window, without the fades that an operator has excused."""
    all_bursts = find_bursts(orders)
    if not (scopes := find_candidate_scopes(all_bursts, previous_bursts, controls)):
        return controls
    incidents = {incident.id: incident for incident in controls.incidents}
    bursts = {
        scope: [(burst.start, burst.end) for burst in all_bursts if burst.scope == scope]
        for scope in {None, *scopes}
    }
    orders = sorted(sorted(orders, key=attrgetter("posted_at")))  # the first sort makes the second linear
    if widened := _widen_incident(orders, bursts.get(None, []), controls.incidents, now):
        incidents[widened.id] = widened
    ids = count(controls.version + 1)
    for scope in sorted(scopes, key=lambda scope: scope or 0):
        known = _select_in_window(incidents.values(), orders)
        detected = _detect_in_scope(orders, scope, bursts.get(scope, []), known, now, lambda: next(ids))
        incidents |= detected
        for retracted_id in {each.id for each in known if each.chain_id == scope} - detected.keys():
            del incidents[retracted_id]
    if tuple(incidents.values()) == controls.incidents:
        return controls
    retained = [each for each in incidents.values() if each.open or each.end >= now - _RETENTION_SECONDS]
    version = max([controls.version + 1, *incidents])
    return replace(controls, version=version, incidents=tuple(retained[-_MAX_INCIDENT_COUNT:]))


def find_candidate_scopes(
    bursts: Iterable[Burst], previous_bursts: Sequence[Burst], controls: FleetControls
) -> set[Scope]:
    """Return the scopes with an open incident, or with a burst that no sweep has examined in full."""
    return {incident.chain_id for incident in controls.incidents if incident.open} | {
        burst.scope
        for burst in bursts
        if not any(previous.is_finished and previous.contains_burst(burst) for previous in previous_bursts)
    }


def close_incidents(controls: FleetControls) -> FleetControls:
    """For a policy without incident detection, under which nothing else would close them."""
    incidents = tuple(replace(incident, open=False) for incident in controls.incidents)
    if incidents == controls.incidents:
        return controls
    return replace(controls, version=controls.version + 1, incidents=incidents)


def _select_in_window(incidents: Iterable[Incident], orders: Sequence[ClassifiedOrder]) -> list[Incident]:
    return [each for each in incidents if each.open or (orders and each.end >= orders[0].posted_at)]


def _widen_incident(
    orders: Sequence[ClassifiedOrder], bursts: _Spans, incidents: Sequence[Incident], now: int
) -> Incident | None:
    """An outage of every chain shows first on the busiest. Return that chain's incident, for all chains."""
    match [each for each in incidents if each.open]:
        case [Incident(chain_id=int(), dismissed=False) as incident] if now - incident.detected_at <= HOUR:
            others = _select_in_window((each for each in incidents if not each.open), orders)
            widened = _detect_in_scope(orders, None, bursts, others, now, lambda: incident.id).get(
                incident.id
            )
            if widened and widened.open and abs(widened.start - incident.start) <= _MAX_GAP_SECONDS:
                return replace(
                    widened, start=min(widened.start, incident.start), detected_at=incident.detected_at
                )
    return None


def _exclude_covered(
    orders: Sequence[ClassifiedOrder], incidents: Sequence[Incident]
) -> Sequence[ClassifiedOrder]:
    for excuse in map(Incident.to_excuse, incidents):
        orders = [each for each in orders if not excuse.covers_span(each.deadline, each.order.chain_id, None)]
    return orders


def _select_other_chains(
    orders: Sequence[ClassifiedOrder], chain_id: int, start: int, end: int
) -> list[ClassifiedOrder]:
    """Return the orders of other chains that were posted from `start` to `end`."""
    first, stop = (bisect_right(orders, time, key=attrgetter("posted_at")) for time in (start - 1, end))
    return [each for each in orders[first:stop] if each.order.chain_id != chain_id]


def _detect_in_scope(
    orders: Sequence[ClassifiedOrder],
    scope: Scope,
    bursts: _Spans,
    known: Sequence[Incident],
    now: int,
    create_id: Callable[[], int],
) -> dict[int, Incident]:
    """Return the scope's incidents by id, new and known, without those that are retracted."""
    baselines, has_history = estimate_baselines(
        {each.filler for each in orders}, _exclude_covered(orders, known), bursts
    )
    # Orders that an incident of another scope explains are no evidence for this one.
    other_incidents = [incident for incident in known if incident.chain_id != scope]
    scope_orders = _exclude_covered(
        [each for each in orders if scope is None or each.order.chain_id == scope], other_incidents
    )
    active_filler_count = len({each.filler for each in scope_orders})
    has_other_chains = scope is None and len({each.order.chain_id for each in orders}) > 1
    incidents = {each.id: replace(each, open=False) for each in known if each.chain_id == scope}
    open_ids = {each.id for each in known if each.open}
    min_evidence = max(_MIN_EVIDENCE, log(len(orders) + 1) + _SEARCH_MARGIN)
    extended_ids = set()
    for segment in find_segments(scope_orders, baselines):
        fades = [each for each in segment.orders if each.faded]
        start, end = fades[0].posted_at, max(each.deadline for each in fades)
        overlapping = [
            each
            for each in incidents.values()
            if start <= each.end + _MAX_GAP_SECONDS and end >= each.start - _MAX_GAP_SECONDS
        ]
        previous = overlapping[-1] if overlapping else None
        if scope is not None:
            other_orders = _select_other_chains(orders, scope, fades[0].posted_at, fades[-1].posted_at)
            segment = exclude_failed_fillers(
                segment, _exclude_covered(other_orders, other_incidents), baselines
            )
            if not segment.orders:
                continue
        if previous and previous.id in open_ids:
            is_incident = _is_widespread(segment, baselines, _OPEN_MAJORITY_MARGIN)
            if previous.id not in extended_ids and _is_refuted(previous, segment, baselines):
                del incidents[previous.id]
                continue
        else:
            unobserved_share = 1 - len({each.filler for each in segment.orders}) / active_filler_count
            is_incident = (
                has_history
                and fades[-1].posted_at - start >= MIN_DURATION_SECONDS
                and sum(segment.sum_evidence(get_filler)[:-1]) >= min_evidence
                and (not has_other_chains or _affects_other_chains(segment, baselines))
                and _is_widespread(segment, baselines, _MAX_MAJORITY_MARGIN * unobserved_share)
            )
        if not is_incident:
            continue
        if previous is None:
            incident = Incident(id=create_id(), start=start, end=end, chain_id=scope, detected_at=now)
        else:
            # The end of an open incident is provisional. A closed one only grows.
            is_provisional = previous.id in open_ids and previous.id not in extended_ids
            end = end if is_provisional else max(end, previous.end)
            incident = replace(previous, start=min(start, previous.start), end=end)
            # Baselines drift, which alone must not move the start of a closed incident.
            if previous.id not in open_ids and _count_orders(previous, previous, scope_orders) == previous:
                incident = replace(incident, start=previous.start)
        if incident != previous:
            incident = _count_orders(incident, previous, scope_orders)
        incidents[incident.id] = replace(incident, open=segment.is_open)
        extended_ids.add(incident.id)
    return incidents


def _is_widespread(segment: Segment, baselines: dict[str, float], margin: float) -> bool:
    filler_evidence = segment.sum_evidence(get_filler)
    fading_count = sum(evidence > MIN_FILLER_EVIDENCE for evidence in filler_evidence)
    filling_count = sum(evidence < -MIN_FILLER_EVIDENCE for evidence in filler_evidence)
    return (
        fading_count >= max(_MIN_FILLER_COUNT, filling_count + 1)
        and compute_majority_evidence(segment, baselines) > margin
    )


def _is_refuted(incident: Incident, segment: Segment, baselines: dict[str, float]) -> bool:
    """Whether the fades that opened `incident` continue, while half of the fillers have only filled since.

    That happens when the busiest fillers fail, and the others have no order until a later sweep.
    """
    fading_fillers = {each.filler for each in segment.orders if each.faded}
    return (
        not incident.dismissed
        and segment.orders[0].posted_at <= incident.start
        and max(each.deadline for each in segment.orders) >= incident.end
        and 2 * len(fading_fillers) <= len({each.filler for each in segment.orders})
        and compute_majority_evidence(segment, baselines) < 0
    )


def _affects_other_chains(segment: Segment, baselines: dict[str, float]) -> bool:
    """Whether most fillers also faded outside the chain with the most evidence."""
    other_chains = segment.exclude_worst_chain()
    return (
        sum(other_chains.weights) >= _MIN_OTHER_CHAIN_EVIDENCE
        and compute_majority_evidence(other_chains, baselines) > 0
    )


def _count_orders(
    incident: Incident, previous: Incident | None, orders: Sequence[ClassifiedOrder]
) -> Incident:
    """Count the incident's orders. Once its start has left the window, add only the new ones."""
    inside = [each for each in orders if incident.start <= each.deadline <= incident.end]
    filler_count = len({each.filler for each in inside if each.faded})
    if previous and previous.start < orders[0].posted_at:
        inside = [each for each in inside if each.deadline > previous.end]
        filler_count = max(filler_count, previous.filler_count)
    else:
        incident = replace(incident, fade_count=0, order_count=0)
    return replace(
        incident,
        filler_count=filler_count,
        fade_count=incident.fade_count + sum(each.faded for each in inside),
        order_count=incident.order_count + len(inside),
    )
