"""The stored state as one command sees it. Each part is read once, and concurrently on a stack."""

from collections.abc import Mapping
from functools import cached_property

from msgspec.structs import replace

from fadebreaker.common.formatting import format_duration
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import FillerState, normalize_state
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.services.context import AppContext
from fadebreaker.services.records import FillerRecord, FleetRecord
from fadebreaker.services.sweep.plan import FillerDecision


class FleetView:
    def __init__(self, context: AppContext) -> None:
        self.context = context
        self._get_fleet_record = context.start_read(context.store.get_fleet_record)
        self._get_records = context.start_read(context.store.list_records)

    @property
    def fleet_record(self) -> FleetRecord:
        return self._get_fleet_record()

    @property
    def records(self) -> Mapping[str, FillerRecord]:
        return self._get_records()

    @cached_property
    def policy(self) -> Policy:
        return self.context.get_policy(self.fleet_record)

    def get_record(self, filler: str) -> FillerRecord:
        return self.records.get(filler) or FillerRecord()

    def get_name(self, filler: str | None) -> str | None:
        return (filler and self.get_record(filler).name) or None

    def get_state(self, filler: str, now: int) -> FillerState:
        reset_at = self.fleet_record.controls.fleet_reset_at
        return normalize_state(self.get_record(filler).state, now, self.policy, reset_at)


def get_stored_decision(
    filler: str, record: FillerRecord, fleet_record: FleetRecord, policy: Policy, now: int
) -> FillerDecision:
    """Return a record as it applies at `now`. It keeps its scores only if the last run evaluated it."""
    state = normalize_state(record.state, now, policy, fleet_record.controls.fleet_reset_at)
    details, note = record.details, record.note
    if details and fleet_record.last_run and details.at < fleet_record.last_run.at:
        details = None
    if 0 < state.blocked_until <= now:
        details = details and replace(details, action=Action.NONE)
        note = f"block ended {format_duration(now - state.blocked_until)} ago"
    elif details and not state.blocked_until and details.action in (Action.BLOCK, Action.KEEP, Action.EXTEND):
        details = replace(details, action=Action.NONE)
    return FillerDecision(filler, state, state, details, note, name=record.name)
