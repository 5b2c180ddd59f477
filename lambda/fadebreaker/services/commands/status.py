"""`status`."""

from collections.abc import Mapping
from functools import partial

from msgspec import Struct

from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.timestamps import DAY, MAX_TIMESTAMP
from fadebreaker.domain.controls import Incident, Stop
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.events import AuditEvent, EventType, RevocationCause, drop_cancelled_revocations
from fadebreaker.domain.health import Health
from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.services.commands.base import Request, Response
from fadebreaker.services.commands.fleet_view import FleetView, get_stored_decision
from fadebreaker.services.commands.headroom import add_headroom
from fadebreaker.services.commands.maintenance_summary import MaintenanceSummary, summarize_schedules
from fadebreaker.services.commands.reconstruction import reconstruct_fleet
from fadebreaker.services.commands.summaries import ExcuseSummary
from fadebreaker.services.context import AppContext
from fadebreaker.services.records import FillerRecord, FleetRecord
from fadebreaker.services.sweep.report import (
    FillerReport,
    ShadowReport,
    build_filler_reports,
    compare_with_shadow,
    list_invalid_records,
)
lazy from fadebreaker.services.preview import preview_decisions

_REVOCATION_EVENT_TYPES = (EventType.REVOKE, EventType.REINSTATE)


class StatusRequest(Request, frozen=True, kw_only=True):
    blocked: bool = False
    retired: bool = False


class RevocationSummary(Struct, frozen=True, kw_only=True):
    at: int
    filler: str
    name: str | None
    chain_id: int | None
    cause: RevocationCause | None
    reason: str


class StatusResponse(Response, frozen=True, kw_only=True):
    policy: str
    settings: Policy
    is_dry_run_stack: bool
    stopped: bool
    stop: Stop | None
    last_run: int | None
    last_run_age: int | None
    data_age: int | None
    fillers: list[FillerReport]
    counts: OrderCounts | None
    health: Health | None
    retired_count: int
    maintenance: list[MaintenanceSummary]
    excuses: list[ExcuseSummary]
    incidents: list[Incident]
    revocations: list[RevocationSummary]
    warnings: list[str]
    shadow: ShadowReport | None


def get_status(request: StatusRequest, context: AppContext) -> StatusResponse:
    view, now = FleetView(context), context.clock()
    until = MAX_TIMESTAMP if context.settings.uses_wall_clock else now
    get_revocations = context.start_read(
        partial(
            context.store.list_events, None, since=now - DAY, until=until, event_types=_REVOCATION_EVENT_TYPES
        )
    )
    fleet_record, records, policy = view.fleet_record, view.records, view.policy
    if not context.settings.uses_wall_clock:
        fleet_record, records = reconstruct_fleet(context.store, fleet_record, records, now)
    last_run, controls = fleet_record.last_run, fleet_record.controls

    # A stopped run stores no scores, so they are computed again from its snapshots.
    is_stopped_run = last_run and last_run.stopped and last_run.at <= until
    previewed = preview_decisions(context, fleet_record, records, now) if is_stopped_run else []
    stored = [
        get_stored_decision(filler, records[filler], fleet_record, policy, now)
        for filler in records.keys() - {decision.filler for decision in previewed}
    ]
    stored = add_headroom(context, fleet_record, stored, now, policy)
    fillers = build_filler_reports(stored, previewed, now, policy)

    window_start = now - policy.window_seconds
    return StatusResponse(
        now=now,
        policy=policy.name,
        settings=policy,
        is_dry_run_stack=context.is_dry_run_stack,
        stopped=controls.stop is not None,
        stop=controls.stop,
        last_run=last_run.at if last_run else None,
        last_run_age=now - last_run.at if last_run else None,
        data_age=now - last_run.health.loaded_through if last_run else None,
        fillers=[
            filler
            for filler in fillers
            if filler.is_retired == request.retired and (filler.blocked_until or not request.blocked)
        ],
        retired_count=sum(filler.is_retired for filler in fillers),
        maintenance=summarize_schedules(controls.maintenance, records, now),
        counts=last_run.counts if last_run else None,
        health=last_run.health if last_run else None,
        excuses=[
            ExcuseSummary.from_excuse(excuse)
            for excuse in controls.excuses
            if excuse.is_in_force(window_start)
        ],
        incidents=[
            incident
            for incident in controls.list_applied_incidents(policy, window_start)
            if incident.detected_at <= until
        ],
        revocations=_summarize_revocations(drop_cancelled_revocations(get_revocations()), view),
        warnings=[*list_invalid_records(records, now), *_list_chain_failures(records, now, policy)],
        shadow=_compare_with_shadow(context, fleet_record, records, now),
    )


def _list_chain_failures(records: Mapping[str, FillerRecord], now: int, policy: Policy) -> list[str]:
    names = format_display_names(records)
    return sorted(
        f"{format_filler_label(names[filler], record.name or None)} is failing on chain {chain_id}; "
        "chain_blocks = true would block it only there"
        for filler, record in records.items()
        if record.state.last_evaluated_at >= now - policy.window_seconds and not record.state.is_retired
        for chain_id in record.failing_chains
    )


def _summarize_revocations(events: list[AuditEvent], view: FleetView) -> list[RevocationSummary]:
    names = format_display_names(event.filler for event in events if event.filler)
    return [
        RevocationSummary(
            at=event.at,
            filler=names[event.filler],
            name=view.get_name(event.filler),
            chain_id=event.chain_id,
            cause=event.cause,
            reason=event.reason,
        )
        for event in events
        if event.filler
    ]


def _compare_with_shadow(
    context: AppContext, fleet_record: FleetRecord, records: Mapping[str, FillerRecord], now: int
) -> ShadowReport | None:
    """On a dry-run stack, the cron's records are the enforced side and `records` are the shadow."""
    last_run = fleet_record.last_run
    policy = last_run and (last_run.policy if context.cron else last_run.shadow_policy)
    if not (last_run and policy and context.shadow_store):
        return None
    sides: tuple[Mapping[str, FillerRecord], ...]
    try:
        if context.cron:
            sides = context.cron.rows.list_records(), records
        else:
            sides = records, context.shadow_store.list_records()
    except ServiceUnavailableError as error:
        return ShadowReport(policy=policy.name, error=str(error))
    enforced_states, shadow_states = (
        {filler: record.state for filler, record in side.items()} for side in sides
    )
    return compare_with_shadow(
        enforced_states,
        shadow_states,
        enforced_policy=last_run.policy,
        shadow_policy=policy,
        records=records,
        controls=fleet_record.controls,
        now=now,
    )
