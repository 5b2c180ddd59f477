"""`log`."""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Annotated, Self

from msgspec import Meta, Struct

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.controls import FleetControls, Incident
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import (
    EVENT_RETENTION_SECONDS,
    AuditEvent,
    EventType,
    RevocationCause,
    drop_cancelled_revocations,
)
from fadebreaker.services.commands.arguments import (
    MAX_LOG_LIMIT,
    FillerNames,
    TimeValue,
    list_values,
    read_end_time,
    read_start_time,
)
from fadebreaker.services.commands.base import Request, Response
from fadebreaker.services.commands.filler_lookup import FillerLookup
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.maintenance_summary import ScheduleSummary
from fadebreaker.services.commands.reconstruction import is_revoked
from fadebreaker.services.commands.registry import reject_unknown_keys
from fadebreaker.services.commands.summaries import ExcuseSummary, FadedOrder, StateSummary
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import StateStore

_EVENTS_WITH_EVIDENCE = (EventType.BLOCK, EventType.EXTEND, EventType.WITHHELD)


class LogRequest(Request, frozen=True, kw_only=True):
    filler: FillerNames | None = None
    since: TimeValue | None = None
    until: TimeValue | None = None
    event: str | list[str] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_LOG_LIMIT)] = 50
    shadow: bool = False


class ControlsSummary(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    stopped: bool
    excuses: list[ExcuseSummary]
    fleet_reset_at: int

    @classmethod
    def from_controls(cls, controls: FleetControls) -> Self:
        return cls(
            stopped=controls.stop is not None,
            excuses=[ExcuseSummary.from_excuse(excuse) for excuse in controls.excuses],
            fleet_reset_at=controls.fleet_reset_at,
        )


class LogEntry(Struct, frozen=True, kw_only=True):
    at: int
    event: str
    filler: str | None
    name: str | None
    chain_id: int | None  # if set, `before` and `after` are the states of this chain
    by: str
    reason: str
    change: str = ""
    before: StateSummary | ControlsSummary | None
    after: StateSummary | ControlsSummary | None
    faded_orders: list[FadedOrder]
    revoked: bool
    cause: RevocationCause | None
    incident: Incident | None
    maintenance: ScheduleSummary | None


class LogResponse(Response, frozen=True, kw_only=True):
    entries: list[LogEntry]
    limit_reached: bool
    is_dry_run_stack: bool


def list_audit_events(request: LogRequest, context: AppContext) -> LogResponse:
    store = context.shadow_store if request.shadow else context.store
    if store is None:
        raise InvalidInputError("log: no shadow policy is deployed")
    now, event_types = context.clock(), list_values(request.event)
    reject_unknown_keys("event type", event_types, list(map(str, EventType)))
    since, until = _read_time_range(request, now)
    view = FleetView(context)
    fillers: Sequence[str | None] = [None]
    current_ids: Mapping[str, str] = {}
    if queries := list_values(request.filler):
        lookup = FillerLookup(view)
        matches, current_ids = lookup.find_fillers(queries, read_only=True), lookup.transferred_ids
        fillers = [*matches, *(old for old, new in current_ids.items() if new in matches)]
    query = partial(store.list_events, limit=request.limit, since=since, until=until, event_types=event_types)
    reads = [context.start_read(partial(query, filler)) for filler in fillers]
    events = sorted([*read() for read in reads], key=attrgetter("at"), reverse=True)[: request.limit]

    histories = _read_block_histories(context, store, events, current_ids)
    names = format_display_names(event.filler for event in events if event.filler)
    entries = [
        _build_entry(
            event,
            event.filler and names[event.filler],
            view.get_name(event.filler),
            histories.get(event.filler, ()),
        )
        for event in events
    ]
    return LogResponse(
        now=now,
        entries=entries,
        limit_reached=len(events) == request.limit,
        is_dry_run_stack=context.is_dry_run_stack,
    )


def _read_time_range(request: LogRequest, now: int) -> tuple[int, int]:
    until = MAX_TIMESTAMP if request.until is None else read_end_time("until", request.until, now)
    if request.since is None:
        return min(now, until) - EVENT_RETENTION_SECONDS + 1, until
    if (since := read_start_time("since", request.since, now)) > until:
        raise InvalidInputError(
            f"log: --until, {format_timestamp(until)}, is before --since, {format_timestamp(since)}"
        )
    return since, until


def _read_block_histories(
    context: AppContext, store: StateStore, events: Sequence[AuditEvent], current_ids: Mapping[str, str]
) -> dict[str | None, list[AuditEvent]]:
    """Read from each blocked filler's own log the evidence, which the fleet's log omits, and revocations."""
    oldest_times = {
        event.filler: event.at for event in events if event.details and event.event in _EVENTS_WITH_EVIDENCE
    }
    query = partial(
        store.list_events, event_types=(*_EVENTS_WITH_EVIDENCE, EventType.REVOKE, EventType.REINSTATE)
    )
    reads = {
        filler: [
            context.start_read(partial(query, filler_id, since=at))
            for filler_id in dict.fromkeys((filler, filler and current_ids.get(filler, filler)))
        ]
        for filler, at in oldest_times.items()
    }
    return {
        filler: [*drop_cancelled_revocations(read()) for read in filler_reads]
        for filler, filler_reads in reads.items()
    }


def _build_entry(
    event: AuditEvent, display_id: str | None, name: str | None, history: Sequence[AuditEvent]
) -> LogEntry:
    history = [stored for stored in history if stored.chain_id == event.chain_id]
    copies = (stored for stored in history if stored.at == event.at and stored.details == event.details)
    return LogEntry(
        at=event.at,
        event=event.event,
        filler=display_id,
        name=name,
        chain_id=event.chain_id,
        by=event.by,
        reason=event.reason,
        before=_summarize_state(event.before, event.controls_before),
        after=_summarize_state(event.after, event.controls_after),
        faded_orders=[
            FadedOrder.from_order(order) for order in next(copies, event).evidence if event.details
        ],
        revoked=is_revoked(event, [*stored.revoked_blocks for stored in history]),
        cause=event.cause,
        incident=event.incident,
        maintenance=ScheduleSummary.from_schedule(event.maintenance) if event.maintenance else None,
    )


def _summarize_state(
    state: FillerState | None, controls: FleetControls | None
) -> StateSummary | ControlsSummary | None:
    if state:
        return StateSummary.from_state(state)
    return ControlsSummary.from_controls(controls) if controls else None
