"""Reconstructs blocks, excuses and incidents from the audit log."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.controls import Excuse, FleetControls, Incident
from fadebreaker.domain.decisions.scopes import get_scope_state
from fadebreaker.domain.decisions.state import INITIAL_STATE, FillerState
from fadebreaker.domain.events import AuditEvent, EventType, RevocationCause

_MANUAL_END_EVENT_TYPES = (EventType.UNBLOCK, EventType.EXEMPT, EventType.RETIRE)
# The events of a whole filler that can also change its chain blocks.
_ALL_CHAINS_EVENT_TYPES = (*_MANUAL_END_EVENT_TYPES, EventType.TRANSFER)


class BlockStep(Struct, gc=False):
    """The event that started or extended a block."""

    at: int
    end: int  # as this event set it
    reason: str = ""
    revoked_at: int | None = None
    revocation_cause: RevocationCause | None = None


class BlockPeriod(Struct, kw_only=True, gc=False):
    """A block with its extensions. A manual and an automatic block of one filler can overlap."""

    filler: str
    chain_id: int | None  # None for a block of the whole filler
    steps: list[BlockStep]  # its start, then each extension
    end: int
    is_manual: bool
    is_ended_manually: bool = False

    @property
    def start(self) -> int:
        return self.steps[0].at

    @property
    def is_revoked(self) -> bool:
        return self.steps[0].revoked_at is not None


def map_transferred_ids(events: Sequence[AuditEvent]) -> dict[str, str]:
    """Map each retired filler id to its current id. `events` are oldest first."""
    current_ids: dict[str, str] = {}
    # A transfer stores two consecutive events; the old id's has a reset state.
    for pair in batched((event for event in events if event.event == EventType.TRANSFER), 2, strict=False):
        old, new = sorted((pair[0], pair[-1]), key=lambda event: event.after != INITIAL_STATE)
        if old.filler and new.filler and old.after == INITIAL_STATE != new.after:
            current_ids = {
                retired: new.filler if current == old.filler else current
                for retired, current in (current_ids | {old.filler: old.filler}).items()
                if retired != new.filler
            }
    return current_ids


def list_block_periods(
    events: Sequence[AuditEvent],
    states: Mapping[str, FillerState],
    current_ids: Mapping[str, str],
    since: int,
) -> Iterator[BlockPeriod]:
    """`events` are all those from `since`, oldest first. `states` are the current ones."""
    events_by_filler: defaultdict[str, list[AuditEvent]] = defaultdict(list)
    for event in events:
        if event.filler and not (event.event == EventType.TRANSFER and event.after == INITIAL_STATE):
            events_by_filler[current_ids.get(event.filler, event.filler)].append(event)
    for filler in states.keys() | events_by_filler.keys():
        filler_events, state = events_by_filler.get(filler, []), states.get(filler, INITIAL_STATE)
        known_states = [state, *(event.after for event in filler_events if event.after)]
        for chain_id in {scope.chain_id for known in known_states for scope in (known, *known.chains)}:
            scope_events = list(_select_scope_events(filler_events, chain_id))
            initial_state: FillerState | None = get_scope_state(state, chain_id)
            if scope_events:
                first = scope_events[0]
                initial_state = first.after if first.event == EventType.TRANSFER else first.before
            periods = _list_initial_periods(filler, initial_state or INITIAL_STATE, since)
            for event in scope_events:
                _apply_event(periods, filler, event)
            yield from periods


def _select_scope_events(events: Sequence[AuditEvent], chain_id: int | None) -> Iterator[AuditEvent]:
    """Yield the events that affect a scope, with that scope's states as `before` and `after`."""
    for event in events:
        if event.chain_id == chain_id:
            yield event
        elif event.chain_id is None and event.event in _ALL_CHAINS_EVENT_TYPES and event.after:
            before = get_scope_state(event.before or INITIAL_STATE, chain_id)
            yield replace(event, before=before, after=get_scope_state(event.after, chain_id))


def _get_block_end(state: FillerState, *, is_manual: bool) -> int:
    """Return the end of the manual or the automatic block. `blocked_until` is the later of the two."""
    if state.is_retired:
        return 0
    if state.has_manual_end == is_manual:
        return state.blocked_until
    manual_end = state.manual_block[1] if state.manual_block else 0
    return min(state.blocked_until, manual_end if is_manual else state.window_start)


def _list_initial_periods(filler: str, state: FillerState, since: int) -> list[BlockPeriod]:
    """Return the blocks that were in force at `since`, whose events were not read or have expired."""
    starts = {False: state.block_started_at, True: state.manual_block[0] if state.manual_block else 0}
    return [
        BlockPeriod(
            filler=filler,
            chain_id=state.chain_id,
            steps=[BlockStep(start, end)],
            end=end,
            is_manual=is_manual,
        )
        for is_manual, start in starts.items()
        if 0 < start < since < (end := _get_block_end(state, is_manual=is_manual))
    ]


def _apply_event(periods: list[BlockPeriod], filler: str, event: AuditEvent) -> None:
    for period in periods if event.revoked_blocks else ():
        for step in period.steps:
            if step.at in event.revoked_blocks and not period.is_manual:
                step.revoked_at, step.revocation_cause = event.at, event.cause
    if event.after is None:
        return
    is_block_event = event.event in (EventType.BLOCK, EventType.EXTEND)
    for is_manual in (False, True):
        end = _get_block_end(event.after, is_manual=is_manual)
        is_step = is_block_event and is_manual == (event.details is None)
        latest = next((period for period in reversed(periods) if period.is_manual == is_manual), None)
        if latest and latest.end > event.at:
            if is_step and end > latest.end:
                latest.steps.append(BlockStep(event.at, end, event.reason))
            latest.end = max(end, event.at, latest.start)
            latest.is_ended_manually = end <= event.at and event.event in _MANUAL_END_EVENT_TYPES
        elif end > event.at and (is_step or event.event == EventType.TRANSFER):
            steps = [BlockStep(event.at, end, event.reason)]
            periods.append(
                BlockPeriod(filler=filler, chain_id=event.chain_id, steps=steps, end=end, is_manual=is_manual)
            )


def restore_controls(
    controls: FleetControls, events: Sequence[AuditEvent], current_ids: Mapping[str, str]
) -> FleetControls:
    """Return `controls` with the excuses and incidents that were dropped for their age, not withdrawn."""
    excuses: dict[tuple[int, str | None], Excuse] = {}  # a transfer copies an excuse with its id
    incidents: dict[int, Incident] = {}
    withdrawn_ids: set[int] = set()
    for event in events:
        before, after = event.controls_before, event.controls_after
        for logged in filter(None, (before, after)):
            excuses |= {(excuse.id, excuse.filler): excuse for excuse in logged.excuses}
            incidents |= {incident.id: incident for incident in logged.incidents}
        if event.incident:
            incidents[event.incident.id] = event.incident
        if before and after and event.event == EventType.EXCUSE_WITHDRAW:
            remaining_ids = {excuse.id for excuse in after.excuses}
            withdrawn_ids |= {excuse.id for excuse in before.excuses} - remaining_ids
    excuses |= {(excuse.id, excuse.filler): excuse for excuse in controls.excuses}
    incidents = {incident.id: replace(incident, open=False) for incident in incidents.values()}
    incidents |= {incident.id: incident for incident in controls.incidents}
    restored = dict.fromkeys(
        replace(excuse, filler=excuse.filler and current_ids.get(excuse.filler, excuse.filler))
        for excuse in excuses.values()
        if excuse.id not in withdrawn_ids
    )
    return replace(controls, excuses=tuple(restored), incidents=tuple(incidents.values()))
