"""Runs the incident detector over a sliding window of a history, as consecutive sweeps do."""

from collections import deque
from collections.abc import Mapping, Sequence
from operator import attrgetter

from fadebreaker.domain.controls import FleetControls, Incident
from fadebreaker.domain.decisions.block_spans import BlockSpans, ChainSpans
from fadebreaker.domain.incidents.bursts import Burst, BurstScanner
from fadebreaker.domain.incidents.detection import detect_incidents, find_candidate_scopes
from fadebreaker.domain.orders.window import ClassifiedOrder


class IncidentTracker:
    def __init__(self, window_seconds: int) -> None:
        self.controls = FleetControls()
        self.incidents: list[Incident] = []  # also those that the controls no longer retain
        self._window_seconds = window_seconds
        self._orders: deque[ClassifiedOrder] = deque()
        self._scanner = BurstScanner()
        self._previous_bursts: Sequence[Burst] = ()

    def update_incidents(
        self,
        new_orders: Sequence[ClassifiedOrder],
        now: int,
        block_spans: Mapping[str, BlockSpans],
        chain_spans: ChainSpans = frozendict(),
    ) -> None:
        """`new_orders` are sorted by deadline."""
        orders, window_start = self._orders, now - self._window_seconds
        if orders and new_orders and new_orders[0].deadline < orders[-1].deadline:  # a late outcome
            new_orders, self._scanner = (
                sorted([*orders, *new_orders], key=attrgetter("deadline")),
                BurstScanner(),
            )
            orders.clear()
        orders += new_orders
        while orders and orders[0].deadline < window_start:
            orders.popleft()
        # Each burst of the window is contained in one of the whole history. So if the detector's own
        # condition fails for these, it fails for the window, which then need not be scanned.
        self._scanner.add_orders(new_orders)
        if not find_candidate_scopes(
            self._scanner.list_bursts(window_start), self._previous_bursts, self.controls
        ):
            return
        self.controls, self._previous_bursts = detect_incidents(
            orders,
            self.controls,
            now,
            previous_bursts=self._previous_bursts,
            block_spans=block_spans,
            chain_spans=chain_spans,
        )
        # An open incident that the controls no longer have was retracted.
        closed = [incident for incident in self.incidents if not incident.open]
        incidents_by_id = {incident.id: incident for incident in (*closed, *self.controls.incidents)}
        self.incidents = sorted(incidents_by_id.values(), key=attrgetter("id"))
