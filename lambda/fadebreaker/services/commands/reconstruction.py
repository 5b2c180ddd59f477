"""Reconstructs earlier state from the audit log."""

from collections.abc import Container, Mapping
from functools import reduce

from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import format_display_name
from fadebreaker.domain.decisions.scopes import get_scope_state, put_scope_state
from fadebreaker.domain.decisions.state import INITIAL_STATE
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.services.ports import StateStore
from fadebreaker.services.records import FillerRecord, FleetRecord

_WINDOW_RESET_EVENTS = (EventType.UNBLOCK, EventType.EXEMPT, EventType.EXEMPT_CLEAR, EventType.RETIRE_CLEAR)


def validate_run_time(store: StateStore, now: int) -> None:
    """Reject a run before an operator's command, whose timestamps would exclude the run's orders."""
    event_types = (EventType.BLOCK, EventType.UNBLOCK_ALL, *_WINDOW_RESET_EVENTS)
    for event in store.list_events(None, since=now + 1, event_types=event_types):
        if event.details is None and _is_command_in_effect(store, event):
            target = format_display_name(event.filler) if event.filler else "--all"
            raise InvalidInputError(
                f"the run's time, {format_timestamp(now)}, is before the command `{event.event}` ({target}) "
                f"at {format_timestamp(event.at)}; give a later --now, or, if that command lacked --now, "
                f"override it with `unblock {target} --now latest`"
            )


def _is_command_in_effect(store: StateStore, event: AuditEvent) -> bool:
    if event.filler is None:
        return store.get_fleet_record().controls.fleet_reset_at >= event.at
    state = get_scope_state(store.get_record(event.filler).state, event.chain_id)
    return (
        state.is_blocked(event.at) if event.event == EventType.BLOCK else state.block_started_at >= event.at
    )


def reconstruct_fleet(
    store: StateStore, fleet_record: FleetRecord, records: Mapping[str, FillerRecord], time: int
) -> tuple[FleetRecord, Mapping[str, FillerRecord]]:
    """Return the controls and the records as they were at `time`."""
    later_events = store.list_events(None, since=time + 1)
    has_later_run = fleet_record.last_run is not None and fleet_record.last_run.at > time
    changed_fillers = {event.filler for event in later_events}
    for event in later_events:
        fleet_record = replace(fleet_record, controls=event.controls_before or fleet_record.controls)
    return fleet_record, {
        filler: reconstruct_record(record, store.list_events(filler), time)
        if has_later_run or filler in changed_fillers
        else record
        for filler, record in records.items()
    }


def reconstruct_record(record: FillerRecord, events: list[AuditEvent], time: int) -> FillerRecord:
    """Use the state after the last event up to `time`, or else before its first. Drop later scores."""
    state = record.state
    chain_states = []  # since the last event of the whole filler, whose states include the chains
    for event in events:  # newest first
        if event.event == EventType.CHAIN_FAILURE:
            continue
        if event.at > time:
            state = put_scope_state(state, event.before or INITIAL_STATE)
        elif event.after and event.chain_id is not None:
            chain_states.append(event.after)
        else:
            state = event.after or state
            break
    state = reduce(put_scope_state, reversed(chain_states), state)
    details = record.details if record.details and record.details.at <= time else None
    return FillerRecord(
        state=state,
        name=record.name,
        details=details,
        note="" if details else "rates at that time are not stored",
    )


def is_revoked(event: AuditEvent, revoked_times: Container[int]) -> bool:
    """`revoked_times` holds the filler's `revoked_blocks`. A manual block has no details."""
    is_escalation = event.event in (EventType.BLOCK, EventType.EXTEND) and event.details is not None
    return is_escalation and event.at in revoked_times
