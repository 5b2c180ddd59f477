"""Detects, extends and closes incidents. docs/development/incident-detection.md describes the method."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count, repeat
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.controls import FleetControls, Incident
from fadebreaker.domain.decisions.block_spans import BlockSpans, ChainSpans
from fadebreaker.domain.incidents.bursts import Burst, Scope, find_bursts
from fadebreaker.domain.orders.window import ClassifiedOrder
lazy from fadebreaker.domain.incidents.verification import ScopeVerifier

_MAX_GAP_SECONDS = 10 * MINUTE
_RETENTION_SECONDS = 14 * DAY  # the longest window
_MAX_INCIDENT_COUNT = 100


class Detection(NamedTuple):
    controls: FleetControls  # under a new version if an incident has changed
    bursts: Sequence[Burst]  # the next sweep's `previous_bursts`


def detect_incidents(
    orders: Collection[ClassifiedOrder],
    controls: FleetControls,
    now: int,
    *,
    previous_bursts: Sequence[Burst] = (),
    block_spans: Mapping[str, BlockSpans] = frozendict(),
    chain_spans: ChainSpans = frozendict(),
) -> Detection:
    """`orders` are the attributed orders of the window, without the fades that an operator has excused."""
    bursts = find_bursts(orders)
    if scopes := find_candidate_scopes(bursts, previous_bursts, controls):
        detector = _Detector(orders, bursts, block_spans, chain_spans, now)
        controls = _replace_incidents(controls, detector.update_incidents(scopes, controls), now)
    return Detection(controls, bursts)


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


def _replace_incidents(controls: FleetControls, incidents: tuple[Incident, ...], now: int) -> FleetControls:
    if incidents == controls.incidents:
        return controls
    retained = [
        incident for incident in incidents if incident.open or incident.end >= now - _RETENTION_SECONDS
    ]
    version = max([controls.version + 1, *(incident.id for incident in incidents)])
    return replace(controls, version=version, incidents=tuple(retained[-_MAX_INCIDENT_COUNT:]))


class _Detector:
    def __init__(
        self,
        orders: Iterable[ClassifiedOrder],
        bursts: Sequence[Burst],
        block_spans: Mapping[str, BlockSpans],
        chain_spans: ChainSpans,
        now: int,
    ) -> None:
        self._orders = sorted(sorted(orders, key=attrgetter("posted_at")))  # the second sort is then linear
        self._bursts, self._block_spans, self._now = bursts, block_spans, now
        self._chain_spans = chain_spans

    def update_incidents(self, scopes: Iterable[Scope], controls: FleetControls) -> tuple[Incident, ...]:
        incidents = {incident.id: incident for incident in controls.incidents}
        if widened := self._widen_incident(controls.incidents):
            incidents[widened.id] = widened
        new_ids = count(controls.version + 1)
        for scope in sorted(scopes, key=lambda scope: scope or 0):
            known = self._select_in_window(incidents.values())
            detected = self._detect_in_scope(scope, known, new_ids)
            incidents |= detected
            for incident in known:
                if incident.chain_id == scope and incident.id not in detected:
                    del incidents[incident.id]
        return tuple(incidents.values())

    def _select_in_window(self, incidents: Iterable[Incident]) -> list[Incident]:
        window_start = self._orders[0].posted_at if self._orders else self._now
        return [incident for incident in incidents if incident.open or incident.end >= window_start]

    def _widen_incident(self, incidents: Sequence[Incident]) -> Incident | None:
        """An outage of every chain shows first on the busiest. Return its incident, for all chains."""
        match [incident for incident in incidents if incident.open]:
            case [Incident(chain_id=int(), dismissed=False) as narrow] if (
                self._now - narrow.detected_at <= HOUR
            ):
                closed = self._select_in_window(incident for incident in incidents if not incident.open)
                widened = self._detect_in_scope(None, closed, repeat(narrow.id)).get(narrow.id)
                if widened and widened.open and abs(widened.start - narrow.start) <= _MAX_GAP_SECONDS:
                    return replace(
                        widened, start=min(widened.start, narrow.start), detected_at=narrow.detected_at
                    )
        return None

    def _detect_in_scope(
        self, scope: Scope, known: Sequence[Incident], new_ids: Iterator[int]
    ) -> dict[int, Incident]:
        """Return the scope's incidents by id, new and known, without those that are retracted."""
        block_spans = dict(self._block_spans)
        for filler, spans in self._chain_spans.items():
            block_spans[filler] = (*block_spans.get(filler, ()), *spans.get(scope, ()))
        verifier = ScopeVerifier(scope, self._orders, self._bursts, known, block_spans)
        incidents = {
            incident.id: replace(incident, open=False) for incident in known if incident.chain_id == scope
        }
        open_ids = {incident.id for incident in known if incident.open}
        extended_ids = set()
        for candidate, fades in verifier.iterate_candidates():
            start, end = fades[0].posted_at, max(fade.deadline for fade in fades)
            previous = _find_adjacent_incident(incidents.values(), start, end)
            if previous and previous.id in open_ids:
                if previous.id not in extended_ids and verifier.refutes_incident(candidate, previous):
                    del incidents[previous.id]
                    continue
                if not verifier.continues_incident(candidate):
                    continue
            elif not verifier.opens_incident(candidate, fades):
                continue
            if previous is None:
                incident = Incident(
                    id=next(new_ids), start=start, end=end, chain_id=scope, detected_at=self._now
                )
            else:
                # The end of an open incident is provisional. A closed one only grows.
                is_provisional = previous.id in open_ids and previous.id not in extended_ids
                end = end if is_provisional else max(end, previous.end)
                incident = replace(previous, start=min(start, previous.start), end=end)
                # Baselines drift, which alone must not move the start of a closed incident.
                if (
                    previous.id not in open_ids
                    and _count_orders(previous, previous, verifier.orders) == previous
                ):
                    incident = replace(incident, start=previous.start)
            if incident != previous:
                incident = _count_orders(incident, previous, verifier.orders)
            incidents[incident.id] = replace(incident, open=candidate.is_open)
            extended_ids.add(incident.id)
        return incidents


def _find_adjacent_incident(incidents: Iterable[Incident], start: int, end: int) -> Incident | None:
    adjacent = [
        incident
        for incident in incidents
        if start <= incident.end + _MAX_GAP_SECONDS and end >= incident.start - _MAX_GAP_SECONDS
    ]
    return adjacent[-1] if adjacent else None


def _count_orders(
    incident: Incident, previous: Incident | None, orders: Sequence[ClassifiedOrder]
) -> Incident:
    """Count the incident's orders. Once its start has left the window, add only the new ones."""
    inside = [order for order in orders if incident.start <= order.deadline <= incident.end]
    filler_count = len({order.filler for order in inside if order.faded})
    if previous and previous.start < orders[0].posted_at:
        inside = [order for order in inside if order.deadline > previous.end]
        filler_count = max(filler_count, previous.filler_count)
    else:
        incident = replace(incident, fade_count=0, order_count=0)
    return replace(
        incident,
        filler_count=filler_count,
        fade_count=incident.fade_count + sum(order.faded for order in inside),
        order_count=incident.order_count + len(inside),
    )
