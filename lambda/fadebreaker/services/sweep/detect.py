"""Detects incidents at the start of a sweep, and stores them in the controls before any filler is decided."""

from collections.abc import Iterator

from msgspec.structs import replace

from fadebreaker.common.errors import WriteConflictError
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.events import SWEEP_ACTOR, AuditEvent, EventType
from fadebreaker.domain.incidents.detection import close_incidents, detect_incidents
from fadebreaker.domain.orders.aggregation import FleetWindows
from fadebreaker.services.audit_text import describe_incident
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import MAX_COMMIT_WRITES
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.records import Transaction
from fadebreaker.services.sweep.classify import ClassifiedOrders
from fadebreaker.services.sweep.start import Run


def apply_incidents(run: Run, classified: ClassifiedOrders) -> ClassifiedOrders:
    """Detect incidents, and build the windows again if that changes which fades are excused."""
    fleet_input, now, last_run = classified.fleet_input, run.now, run.fleet_record.last_run
    if last_run and last_run.at > now:  # a later run has seen more of every incident
        return classified
    fleet_windows, policy = fleet_input.fleet_windows, fleet_input.policy
    controls = _update_incidents(
        run.context, fleet_windows, fleet_input.controls, now, write=not run.is_preview
    )
    if controls.list_excuses(policy) != fleet_input.controls.list_excuses(policy):
        fleet_windows = classified.loaded_orders.build_windows(controls, now, policy)
    return replace(
        classified, fleet_input=replace(fleet_input, controls=controls, fleet_windows=fleet_windows)
    )


def _update_incidents(
    context: AppContext, fleet_windows: FleetWindows, controls: FleetControls, now: int, *, write: bool
) -> FleetControls:
    """Return the controls to decide under. They have a new version only if they were stored."""
    if any(
        policy and policy.incident_detection for policy in (context.policy, context.settings.shadow_policy)
    ):
        updated = _detect_incidents(fleet_windows, controls, now)
    else:
        updated = close_incidents(controls)
    if write and updated != controls:
        events = list(_create_events(controls, updated, now))[:MAX_COMMIT_WRITES]
        try:
            commit_and_publish(
                context, Transaction(controls_version=controls.version, controls=updated, fleet_events=events)
            )
        except WriteConflictError:
            pass  # the sweep's own commit is then rejected too, and reports the interruption
        else:
            return updated
    return replace(updated, version=controls.version)


def _detect_incidents(fleet_windows: FleetWindows, controls: FleetControls, now: int) -> FleetControls:
    incident_fades = [
        each
        for each in fleet_windows.excused
        if each.filler
        and not any(excuse.covers_order(each.order, each.filler) for excuse in controls.excuses)
    ]
    orders = [*window.list_all_orders() for window in fleet_windows.windows.values()]
    return detect_incidents(orders + incident_fades, controls, now)


def _create_events(before: FleetControls, after: FleetControls, now: int) -> Iterator[AuditEvent]:
    """Log when an incident is detected, opens again, widens, closes or is retracted; not when it grows."""
    previous_incidents = {incident.id: incident for incident in before.incidents}
    for incident in after.list_incidents(0):
        previous = previous_incidents.get(incident.id)
        if previous is None or incident.open > previous.open or incident.chain_id != previous.chain_id:
            event_type = EventType.INCIDENT
        elif not incident.open and incident != previous:
            event_type = EventType.INCIDENT_CLOSE
        else:
            continue
        yield AuditEvent(
            at=now, event=event_type, by=SWEEP_ACTOR, reason=describe_incident(incident), incident=incident
        )
    remaining_ids = {incident.id for incident in after.incidents}
    for incident in before.incidents:
        if incident.open and incident.id not in remaining_ids:
            yield AuditEvent(
                at=now,
                event=EventType.INCIDENT_CLOSE,
                by=SWEEP_ACTOR,
                reason=f"retracted incident {incident.id}: the other fillers kept filling",
                incident=replace(incident, open=False, dismissed=True),
            )
