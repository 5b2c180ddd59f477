"""Reconstructs blocks, excuses and incidents from the audit log."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.controls import Excuse, FleetControls, Incident
from fadebreaker.domain.decisions.state import INITIAL_STATE, FillerState
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.services.ports import StateStore


class BlockPeriod(Struct, kw_only=True, gc=False):
    """A span in which a filler was blocked without a break. Extensions are part of it."""

    filler: str
    start: int
    end: int
    is_manual: bool = False
    reason: str = ""
    is_revoked: bool = False
    is_ended_manually: bool = False


def map_transferred_ids(events: Sequence[AuditEvent]) -> dict[str, str]:
    """Map each retired filler id to its current id. `events` are oldest first."""
    current_ids: dict[str, str] = {}
    # A transfer stores two consecutive events; the old id's has a reset state.
    for pair in batched((each for each in events if each.event == EventType.TRANSFER), 2, strict=False):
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
        filler_events = events_by_filler.get(filler, [])
        initial_state = states.get(filler)
        if filler_events:
            first = filler_events[0]
            initial_state = first.after if first.event == EventType.TRANSFER else first.before
        periods = _list_initial_periods(filler, initial_state or INITIAL_STATE, since)
        for event in filler_events:
            _apply_event(periods, filler, event)
        yield from periods


def _list_initial_periods(filler: str, state: FillerState, since: int) -> list[BlockPeriod]:
    """Return the block that was in force at `since`, whose event was not read or has expired."""
    if state.blocked_until <= since:
        return []
    if state.manual_block and state.manual_block[0] < since < state.manual_block[1]:
        return [
            BlockPeriod(filler=filler, start=state.manual_block[0], end=state.blocked_until, is_manual=True)
        ]
    if 0 < state.block_started_at < since < state.window_start:
        return [BlockPeriod(filler=filler, start=state.block_started_at, end=state.blocked_until)]
    return []


def _apply_event(periods: list[BlockPeriod], filler: str, event: AuditEvent) -> None:
    for period in periods if event.revoked_blocks else ():
        period.is_revoked |= not period.is_manual and period.start in event.revoked_blocks
    if event.after is None:
        return
    blocked_until = event.after.blocked_until
    if periods and (latest := periods[-1]).end > event.at:
        latest.end = max(blocked_until, event.at, latest.start)
        latest.is_ended_manually = event.event in (EventType.UNBLOCK, EventType.EXEMPT)
    elif blocked_until > event.at and event.event in (EventType.BLOCK, EventType.EXTEND, EventType.TRANSFER):
        is_transfer = event.event == EventType.TRANSFER
        periods.append(
            BlockPeriod(
                filler=filler,
                start=event.at,
                end=blocked_until,
                is_manual=event.after.has_manual_end if is_transfer else event.details is None,
                reason=event.reason,
            )
        )


def list_operator_excuses(store: StateStore) -> tuple[Excuse, ...]:
    """Return the excuses that are not withdrawn, as far back as the audit log reaches."""
    event_types = (EventType.EXCUSE, EventType.EXCUSE_WITHDRAW, EventType.TRANSFER)
    events = store.list_events(None, event_types=event_types)[::-1]
    return restore_controls(store.get_fleet_record().controls, events, map_transferred_ids(events)).excuses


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
            incidents |= {each.id: each for each in logged.incidents}
        if event.incident:
            incidents[event.incident.id] = event.incident
        if before and after and event.event == EventType.EXCUSE_WITHDRAW:
            withdrawn_ids |= {each.id for each in before.excuses} - {each.id for each in after.excuses}
    excuses |= {(excuse.id, excuse.filler): excuse for excuse in controls.excuses}
    incidents = {each.id: replace(each, open=False) for each in incidents.values()}
    incidents |= {each.id: each for each in controls.incidents}
    restored = dict.fromkeys(
        replace(excuse, filler=excuse.filler and current_ids.get(excuse.filler, excuse.filler))
        for excuse in excuses.values()
        if excuse.id not in withdrawn_ids
    )
    return replace(controls, excuses=tuple(restored), incidents=tuple(incidents.values()))
