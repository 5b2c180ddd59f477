"""Plans a change to one filler's maintenance, for the sweep and for `block`. No I/O."""

from operator import attrgetter

from msgspec.structs import replace

from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import normalize_state
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.domain.maintenance import advance_schedule, start_maintenance
from fadebreaker.services.records import FillerRecord, RecordUpdate, Transaction


def plan_maintenance(
    controls: FleetControls,
    filler: str,
    record: FillerRecord,
    now: int,
    policy: Policy,
    actor: str,
    schedule_event: AuditEvent | None = None,
) -> Transaction:
    """Add the schedule of `schedule_event`, if any, and start the filler's due occurrences.

    The schedules advance in the transaction that blocks the filler, so an occurrence starts exactly once.
    """
    before = normalize_state(record.state, now, policy, controls.fleet_reset_at)
    schedules = [schedule for schedule in controls.maintenance if not schedule.is_finished(now)]
    events, state = [], before
    if schedule_event and schedule_event.maintenance:
        schedules.append(schedule_event.maintenance)
        events.append(replace(schedule_event, filler=filler, before=before, after=before))
    started_indexes = []
    for index, schedule in enumerate(schedules):
        if schedule.filler == filler and schedule.is_due(now, policy.period_seconds):
            schedules[index] = advance_schedule(schedule, now, policy.period_seconds)
            started_indexes.append(index)
    latest = max(
        (schedules[index] for index in started_indexes), key=attrgetter("started_through"), default=None
    )
    if latest:  # also for a retired filler, because `retire --clear` may come before the occurrence ends
        state = start_maintenance(state, now, latest.started_through)
    if latest and not state.is_retired:
        events.append(
            AuditEvent(
                at=now,
                event=EventType.MAINTENANCE,
                by=actor,
                reason=latest.reason,
                filler=filler,
                before=before,
                after=state,
                maintenance=latest,
            )
        )
    changed_controls = replace(controls, version=controls.version + 1, maintenance=tuple(schedules))
    if schedule_event:
        events[0] = replace(events[0], controls_before=controls, controls_after=changed_controls)
    return Transaction(
        controls_version=controls.version,
        controls=changed_controls,
        updates=[RecordUpdate(filler, record, replace(record, state=state), tuple(events))]
        if events or latest
        else (),
        new_block_count=int(state.enforced_until > now >= before.enforced_until),
    )
