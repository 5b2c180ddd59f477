"""`block --from`, `block --list` and `block --cancel`."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_duration, format_timestamp
from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.common.timestamps import YEAR
from fadebreaker.domain.events import EventType
from fadebreaker.domain.maintenance import MaintenanceSchedule, end_maintenance
from fadebreaker.services.commands.arguments import TimeValue, read_duration, read_time
from fadebreaker.services.commands.base import PreviewableRequest, Response
from fadebreaker.services.commands.filler_change import reject_retired
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.maintenance_summary import MaintenanceSummary, summarize_schedules
from fadebreaker.services.commands.mutations import create_event
from fadebreaker.services.context import AppContext
from fadebreaker.services.maintenance import plan_maintenance
from fadebreaker.services.records import RecordUpdate, Transaction

MAX_SCHEDULE_COUNT = 100
# A fleet-wide event holds the controls twice, with the excuses, in an item of at most 400 KB.
MAX_SCHEDULES_BYTES = 50_000


class MaintenanceResponse(Response, frozen=True, kw_only=True):
    """The schedules that `block` listed, added or cancelled."""

    action: Literal["list", "schedule", "cancel"]
    maintenance: list[MaintenanceSummary]
    is_preview: bool = False


def list_schedules(view: FleetView, fillers: Collection[str]) -> MaintenanceResponse:
    """Without `fillers`, list every filler's schedules."""
    now, schedules = view.context.clock(), view.fleet_record.controls.maintenance
    selected = [schedule for schedule in schedules if schedule.filler in fillers or not fillers]
    return MaintenanceResponse(
        now=now, action="list", maintenance=summarize_schedules(selected, view.records, now)
    )


def parse_schedule(
    start: TimeValue, duration: TimeValue, interval: TimeValue | None, now: int
) -> MaintenanceSchedule:
    """Return a schedule without an id, a filler or a reason."""
    schedule = MaintenanceSchedule(
        id=0,
        filler="",
        start=read_time("from", start, now),
        duration_seconds=read_duration("for", duration),
        interval_seconds=None if interval is None else read_duration("every", interval),
    )
    if schedule.interval_seconds and schedule.interval_seconds <= schedule.duration_seconds:
        raise InvalidInputError(
            f"block: --every, {format_duration(schedule.interval_seconds)}, must be longer than --for, "
            f"{format_duration(schedule.duration_seconds)}; `retire` blocks a filler without an end"
        )
    if schedule.is_finished(now):
        end = format_timestamp(schedule.start + schedule.duration_seconds)
        raise InvalidInputError(f"block: the maintenance would have ended at {end}; give a later --from")
    if schedule.start > now + YEAR:
        raise InvalidInputError(f"--from: {format_timestamp(schedule.start)} is more than a year ahead")
    return schedule


def add_schedules(
    request: PreviewableRequest, view: FleetView, fillers: Collection[str], template: MaintenanceSchedule
) -> MaintenanceResponse:
    """Add one schedule for each filler, in its own transaction. Every filler is validated first."""
    context, now = view.context, view.context.clock()
    event = replace(create_event(context, request, EventType.MAINTENANCE_SCHEDULE), at=now)
    controls, records = view.fleet_record.controls, dict(view.records)
    requested = [replace(template, filler=filler, reason=event.reason) for filler in fillers]
    for filler, display_id in format_display_names(fillers).items():
        reject_retired(display_id, view.get_state(filler, now))
    _validate_limits([*controls.maintenance, *requested], now)

    def commit_schedule(schedule: MaintenanceSchedule) -> MaintenanceSchedule:
        nonlocal controls
        filler, record = schedule.filler, view.get_record(schedule.filler)
        if request.changes_state:
            controls, record = context.store.get_fleet_record().controls, context.store.get_record(filler)
        # Lambda retries an event, so a request that is already stored adds nothing.
        for stored in controls.maintenance:
            if replace(stored, id=0, started_through=0) == schedule:
                return stored
        _validate_limits([*controls.maintenance, schedule], now)
        schedule_event = replace(event, maintenance=replace(schedule, id=controls.version + 1))
        transaction = plan_maintenance(controls, filler, record, now, view.policy, event.by, schedule_event)
        if request.changes_state:
            context.store.commit(transaction)
        assert transaction.controls
        controls, records[filler] = transaction.controls, transaction.updates[0].record
        return controls.maintenance[-1]

    added = [retry_on_conflict(partial(commit_schedule, schedule)) for schedule in requested]
    return MaintenanceResponse(
        now=now,
        action="schedule",
        maintenance=summarize_schedules(added, records, now),
        is_preview=request.is_preview,
    )


def _validate_limits(schedules: Iterable[MaintenanceSchedule], now: int) -> None:
    unfinished = [schedule for schedule in schedules if not schedule.is_finished(now)]
    if len(unfinished) > MAX_SCHEDULE_COUNT or len(msgspec.json.encode(unfinished)) > MAX_SCHEDULES_BYTES:
        raise InvalidInputError(
            f"block: the maintenance schedules would exceed the limit of {MAX_SCHEDULE_COUNT} schedules "
            f"or {MAX_SCHEDULES_BYTES:,} bytes; remove some with --cancel"
        )


def cancel_schedule(
    request: PreviewableRequest, context: AppContext, schedule_id: int
) -> MaintenanceResponse:
    """Also end the occurrence that is in force. Any other block of the filler stays."""

    def commit_cancellation() -> MaintenanceResponse:
        view, event = FleetView(context), create_event(context, request, EventType.MAINTENANCE_CANCEL)
        before, now = view.fleet_record.controls, event.at
        schedules = [schedule for schedule in before.maintenance if not schedule.is_finished(now)]
        if not (cancelled := [schedule for schedule in schedules if schedule.id == schedule_id]):
            raise InvalidInputError(
                f"--cancel: no maintenance schedule has the id {schedule_id}; see `block --list`"
            )
        remaining = tuple(schedule for schedule in schedules if schedule.id != schedule_id)
        after = replace(before, version=before.version + 1, maintenance=remaining)
        event = replace(event, controls_before=before, controls_after=after)
        updates = []
        for schedule in cancelled:
            filler, record = schedule.filler, view.get_record(schedule.filler)
            state = new_state = view.get_state(filler, now)
            if schedule.started_through > now:
                new_state = end_maintenance(
                    state, now, (other for other in remaining if other.filler == filler)
                )
            logged = replace(event, filler=filler, before=state, after=new_state, maintenance=schedule)
            updates.append(RecordUpdate(filler, record, replace(record, state=new_state), (logged,)))
        if request.changes_state:
            context.store.commit(
                Transaction(controls_version=before.version, controls=after, updates=updates)
            )
        records = {update.filler: update.record for update in updates}
        return MaintenanceResponse(
            now=now,
            action="cancel",
            maintenance=summarize_schedules(cancelled, records, now),
            is_preview=request.is_preview,
        )

    return retry_on_conflict(commit_cancellation)
