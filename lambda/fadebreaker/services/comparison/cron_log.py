"""Turns changes in the cron's rows into events, so that a dry run has a log to compare its own with."""

from collections.abc import Mapping, Sequence
from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.services.comparison.pairing import CRON_ACTOR, CRON_POLICY, CRON_ROW_EDIT
from fadebreaker.services.ports import MAX_COMMIT_WRITES, CronStores, StateStore
from fadebreaker.services.records import FillerRecord, RecordUpdate, Transaction

_UPDATES_PER_COMMIT = MAX_COMMIT_WRITES // 3  # a row, and an event in two logs


class CronObservation(Struct, frozen=True):
    states: Mapping[str, FillerState]
    events: Mapping[str, AuditEvent]  # by filler; those that this run recorded


def record_cron_rows(cron: CronStores, now: int, *, is_first_run: bool) -> CronObservation:
    """The first run records no event: the dry run starts from the blocks that are in force."""
    events: dict[str, AuditEvent] = {}

    def commit_changes() -> CronObservation:
        recorded, rows = cron.recorded.list_records(), cron.rows.list_records()
        states, updates = {}, []
        for filler in recorded.keys() | rows.keys():
            record, row = recorded.get(filler, FillerRecord()), rows.get(filler, FillerRecord())
            state = _select_cron_attributes(row.state, record.state.block_started_at)
            event = None if is_first_run else _detect_event(filler, record.state, state, now)
            if event and event.after and event.event == EventType.BLOCK:
                state = replace(state, block_started_at=event.at)
            states[filler] = state
            if _get_block_attributes(state) != _get_block_attributes(record.state):
                updates.append(
                    RecordUpdate(filler, record, FillerRecord(state=state), (event,) if event else ())
                )
            if event:
                events[filler] = event
        commit_updates(cron.recorded, updates)
        return CronObservation(states, events)

    return retry_on_conflict(commit_changes)


def commit_updates(store: StateStore, updates: Sequence[RecordUpdate]) -> None:
    for batch in batched(updates, _UPDATES_PER_COMMIT, strict=False):
        store.commit(Transaction(updates=batch))


def _select_cron_attributes(state: FillerState, block_started_at: int) -> FillerState:
    """After a rollback, a row keeps fadebreaker's own attribute until the cron replaces it."""
    return FillerState(
        last_evaluated_at=state.last_evaluated_at,
        blocked_until=state.blocked_until,
        window_start=state.window_start,
        level=state.level,
        clean_runs=state.clean_runs,
        block_started_at=block_started_at,
    )


def _get_block_attributes(state: FillerState) -> tuple[int, int, int]:
    return state.blocked_until, state.window_start, state.level


def _detect_event(filler: str, before: FillerState, after: FillerState, now: int) -> AuditEvent | None:
    # The window start keeps a block's end after the cron has cleared `blocked_until`.
    end, run_at = max(after.blocked_until, after.window_start), min(after.last_evaluated_at or now, now)
    is_shortened = before.is_blocked(now) and after.blocked_until < before.blocked_until
    if is_shortened or (after.has_manual_end and after.blocked_until > before.blocked_until):
        event_type, at, end = CRON_ROW_EDIT, now, after.blocked_until
    elif end <= max(before.blocked_until, before.window_start) or not after.level:
        return None
    elif before.is_blocked(run_at):
        event_type, at = EventType.EXTEND, run_at
    else:
        # The cron may have run again since, so derive the start from the duration at the previous level.
        levels = {min(max(after.level, 1), CRON_POLICY.max_level + 1) - 1}
        levels |= {after.level} & {CRON_POLICY.max_level}
        starts = (end - CRON_POLICY.compute_level_duration(level) for level in levels)
        event_type, at = EventType.BLOCK, max((each for each in starts if each <= run_at), default=run_at)
    return AuditEvent(
        at=at,
        event=event_type,
        by=CRON_ACTOR,
        reason="seen in the cron's row",
        filler=filler,
        before=before,
        after=replace(after, blocked_until=end),
    )
