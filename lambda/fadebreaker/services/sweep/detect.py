"""Detects incidents at the start of a sweep, and stores them in the controls before any filler is decided."""

from collections.abc import Iterator

from msgspec.structs import replace

from fadebreaker.common.errors import WriteConflictError
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.events import SWEEP_ACTOR, AuditEvent, EventType
from fadebreaker.domain.incidents.detection import close_incidents, detect_incidents
from fadebreaker.domain.orders.aggregation import FleetWindows
from fadebreaker.domain.orders.window import ClassifiedOrder
from fadebreaker.services.audit_text import describe_incident
from fadebreaker.services.ports import MAX_COMMIT_WRITES
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.records import Transaction
from fadebreaker.services.sweep.classify import ClassifiedOrders
from fadebreaker.services.sweep.start import Run


def apply_incidents(run: Run, classified: ClassifiedOrders) -> ClassifiedOrders:
    """Detect incidents, and build the windows again if that changes which fades are excused. No I/O."""
    fleet_input, now, last_run = classified.fleet_input, run.now, run.fleet_record.last_run
    if last_run and last_run.at > now:  # a later run has seen more of every incident
        return classified
    fleet_windows, policy, before = fleet_input.fleet_windows, fleet_input.policy, fleet_input.controls
    shadow_policy = run.context.settings.shadow_policy
    is_shadow_only = shadow_policy and shadow_policy.incident_detection and not policy.incident_detection
    if policy.incident_detection or is_shadow_only:
        controls, bursts = detect_incidents(
            _list_detection_orders(fleet_windows, before),
            before,
            now,
            previous_bursts=last_run.bursts if last_run else (),
            block_spans=classified.block_spans,
            chain_spans=classified.chain_spans,
        )
        classified = replace(classified, bursts=bursts)
    else:
        controls = close_incidents(before)
    if controls == before:
        return classified
    events = list(_create_events(before, controls, now))[:MAX_COMMIT_WRITES]
    if is_shadow_only:
        events = [replace(event, reason=f"shadow policy only: {event.reason}") for event in events]
    if controls.list_excuses(policy) != before.list_excuses(policy):
        fleet_windows = classified.loaded_orders.build_windows(controls, now, policy)
    return replace(
        classified,
        fleet_input=replace(
            fleet_input, controls=replace(controls, version=before.version), fleet_windows=fleet_windows
        ),
        incident_update=Transaction(controls_version=before.version, controls=controls, fleet_events=events),
    )


def commit_incidents(run: Run, classified: ClassifiedOrders) -> ClassifiedOrders:
    """The returned controls have a new version only if they were stored."""
    if run.is_preview or not (update := classified.incident_update):
        return classified
    try:
        commit_and_publish(run.context, update)
    except WriteConflictError:
        return classified  # the sweep's own commit is then rejected too, and reports the interruption
    return replace(classified, fleet_input=replace(classified.fleet_input, controls=update.controls))


def _list_detection_orders(fleet_windows: FleetWindows, controls: FleetControls) -> list[ClassifiedOrder]:
    incident_fades = [
        fade
        for fade in fleet_windows.excused
        if fade.filler
        and not any(excuse.covers_order(fade.order, fade.filler) for excuse in controls.excuses)
    ]
    return [*window.list_all_orders() for window in fleet_windows.windows.values()] + incident_fades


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
                reason=f"retracted incident {incident.id}: the other fillers kept filling, or were outbid",
                incident=replace(incident, open=False, dismissed=True),
            )
