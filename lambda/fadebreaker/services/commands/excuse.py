"""`excuse`: add, list and withdraw excuses, and dismiss detected incidents."""

from contextlib import suppress

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.formatting import format_duration, format_timestamp
from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.controls import MAX_EXCUSE_SECONDS, Excuse, FleetControls, Incident
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.domain.orders.order import normalize_order_hash
from fadebreaker.services.commands.arguments import (
    ChainId,
    FillerName,
    OrderIds,
    TimeValue,
    read_end_time,
    read_order_ids,
    read_time,
)
from fadebreaker.services.commands.base import PreviewableRequest, Response
from fadebreaker.services.commands.excuse_effects import ExcuseEffects, apply_excuse_change
from fadebreaker.services.commands.filler_lookup import find_filler
from fadebreaker.services.commands.mutations import get_actor, update_controls
from fadebreaker.services.commands.summaries import ExcuseSummary, StateSummary
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.order_search import find_orders
from fadebreaker.services.history.reader import HistoryReader
from fadebreaker.services.records import FillerRecord

MAX_EXCUSE_COUNT = 50
# The controls are one DynamoDB item, limited to 400 kB, and an event stores them twice.
MAX_EXCUSES_BYTES = 100_000


class ExcuseRequest(PreviewableRequest, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    start: TimeValue | None = field(name="from", default=None)
    end: TimeValue | None = field(name="to", default=None)
    chain_id: ChainId | None = None
    filler: FillerName | None = None
    order: OrderIds | None = None
    list: bool = False
    withdraw: int | None = None

    @property
    def has_span_option(self) -> bool:
        return any(value is not None for value in (self.start, self.end, self.chain_id, self.filler))

    @property
    def changes_state(self) -> bool:
        return not self.is_preview and bool(self.has_span_option or self.order or self.withdraw is not None)


class RevocationChange(Struct, frozen=True, kw_only=True):
    filler: str
    name: str | None
    chain_id: int | None  # if set, the states are those of this chain
    before: StateSummary
    after: StateSummary


class ExcuseListResponse(Response, frozen=True, kw_only=True):
    excuses: list[ExcuseSummary]
    incidents: list[Incident]


class ExcuseAddedResponse(ExcuseListResponse, frozen=True, kw_only=True):
    id: int
    revoked: list[RevocationChange]
    still_blocked: list[str]
    without_evidence: list[str]
    unmatched_order_ids: list[str]
    is_preview: bool


class ExcuseWithdrawnResponse(ExcuseListResponse, frozen=True, kw_only=True):
    withdrawn: int
    reinstated: list[RevocationChange]
    is_preview: bool


def manage_excuses(
    request: ExcuseRequest, context: AppContext
) -> ExcuseListResponse | ExcuseAddedResponse | ExcuseWithdrawnResponse:
    if request.order and request.has_span_option:
        raise InvalidInputError(
            "excuse: --order identifies the orders by itself; omit --from, --to, --chain and --filler"
        )
    is_adding = bool(request.has_span_option or request.order)
    if is_adding + request.list + (request.withdraw is not None) > 1:
        raise InvalidInputError("excuse: give only one of a span, --order, --list and --withdraw")
    fleet_record = context.store.get_fleet_record()
    controls, policy = fleet_record.controls, context.get_policy(fleet_record)
    if is_adding:
        return _add_excuse(request, context, policy)
    if request.withdraw is not None:
        return _withdraw_excuse(request, request.withdraw, context, policy)
    return ExcuseListResponse(
        now=context.clock(), excuses=_summarize_excuses(controls, policy), incidents=list(controls.incidents)
    )


def _summarize_excuses(controls: FleetControls, policy: Policy) -> list[ExcuseSummary]:
    return [
        *map(ExcuseSummary.from_excuse, controls.excuses),
        *map(ExcuseSummary.from_incident, controls.list_applied_incidents(policy, since=0)),
    ]


def _parse_order_excuse(request: ExcuseRequest, context: AppContext, now: int) -> Excuse:
    """Store each id as its order has it. An id that is not found may be that of a future order."""
    order_ids = read_order_ids(request.order)
    stored_ids = {order_id: {normalize_order_hash(order_id) or order_id} for order_id in order_ids}
    with suppress(ServiceUnavailableError):  # an excuse must not depend on this lookup
        for order_id, entries in find_orders(HistoryReader(context), order_ids).items():
            quote_ids = {entry.order.quote_id for entry in entries}
            if matched_ids := {quote_id for quote_id in quote_ids if quote_id.lower() == order_id.lower()}:
                stored_ids[order_id] = matched_ids
    return Excuse(id=0, start=now, end=now, order_ids=frozenset().union(*stored_ids.values()))


def _parse_span_excuse(request: ExcuseRequest, context: AppContext, now: int) -> Excuse:
    if request.start is None or request.end is None:
        raise InvalidInputError("excuse: give both --from and --to (which may be 'now')")
    start, end = read_time("from", request.start, now), read_end_time("to", request.end, now)
    if end == start:
        raise InvalidInputError(
            f"excuse: the span is empty, because --from and --to are both {format_timestamp(start)}"
        )
    if end < start:
        raise InvalidInputError(
            f"excuse: --to, {format_timestamp(end)}, is before --from, {format_timestamp(start)}; "
            "a time without a date means today, so write, for example, 'yesterday 23:50'"
        )
    if max(end - start, abs(end - now)) > MAX_EXCUSE_SECONDS:
        limit = format_duration(MAX_EXCUSE_SECONDS)
        raise InvalidInputError(
            f"excuse: a span may last {limit} at most, and must end within {limit} of now"
        )
    filler = None if request.filler is None else find_filler(request.filler, context)[0]
    return Excuse(id=0, start=start, end=end, chain_id=request.chain_id, filler=filler)


def _apply_change(
    request: ExcuseRequest, context: AppContext, controls: FleetControls, excuse: Excuse, now: int
) -> ExcuseEffects:
    try:
        return apply_excuse_change(
            context, controls, excuse, now, write=request.changes_state, by=get_actor(context, request)
        )
    except ServiceUnavailableError as error:
        if request.is_preview:
            raise
        verb, step = ("stored", "revocation") if request.withdraw is None else ("withdrawn", "reinstatement")
        raise ServiceUnavailableError(
            f"excuse {excuse.id} was {verb}, but {step} failed; the next run retries it: {error}"
        ) from error


def _list_changes(effects: ExcuseEffects, event_type: EventType) -> list[RevocationChange]:
    """Return the net change of each filler that has an event of `event_type`."""
    names = format_display_names(effects.records)
    states_after = {(event.filler, event.chain_id): event.after for event in effects.events}
    return [
        RevocationChange(
            filler=names[event.filler],
            name=effects.records[event.filler].name or None,
            chain_id=event.chain_id,
            before=StateSummary.from_state(event.before),
            after=StateSummary.from_state(after),
        )
        for event in effects.events
        if event.event == event_type
        and event.filler
        and event.before
        and (after := states_after[event.filler, event.chain_id])
    ]


def _has_irrevocable_block(record: FillerRecord, excuse: Excuse, now: int) -> bool:
    """Whether such a block is in force, or lies within a day of `excuse` and still raises the level."""
    state, blocks = record.state, record.revocable_blocks
    if state.is_blocked(now):
        return not state.has_manual_end and all(
            block.blocked_until != state.blocked_until for block in blocks
        )
    return (
        state.level > 0
        and not (blocks or state.is_window_reset)
        and state.window_start >= (excuse.start - DAY if excuse.order_ids else excuse.start)
        and state.block_started_at <= excuse.end + DAY
    )


def _add_excuse(request: ExcuseRequest, context: AppContext, policy: Policy) -> ExcuseAddedResponse:
    now = context.clock()
    excuse = (
        _parse_order_excuse(request, context, now)
        if request.order
        else _parse_span_excuse(request, context, now)
    )

    def append_excuse(controls: FleetControls, event: AuditEvent) -> FleetControls:
        retained = [
            stored
            for stored in controls.excuses
            if stored.end >= event.at - MAX_EXCUSE_SECONDS
            or stored.is_in_force(event.at - policy.window_seconds)
        ]
        excuses = (*retained, replace(excuse, id=controls.version, reason=event.reason))
        advice = "withdraw some, or replace them with one span"
        if len(excuses) > MAX_EXCUSE_COUNT:
            raise InvalidInputError(f"excuse: the limit of {MAX_EXCUSE_COUNT} excuses is reached; {advice}")
        if (byte_count := len(msgspec.json.encode(excuses))) > MAX_EXCUSES_BYTES:
            raise InvalidInputError(
                f"excuse: the excuses would take {byte_count:,} bytes, above {MAX_EXCUSES_BYTES:,}; {advice}"
            )
        return replace(controls, excuses=excuses)

    controls, now = update_controls(context, request, EventType.EXCUSE, append_excuse)
    effects = _apply_change(request, context, controls, controls.excuses[-1], now)
    owners = {fade.filler for fade in effects.fades}
    # Without the orders of the whole span, any filler may own a fade.
    are_owners_known = effects.has_history and (excuse.order_ids or excuse.start >= effects.readable_from)
    names, still_blocked, without_evidence = format_display_names(effects.records), [], []
    for filler, record in sorted(effects.records.items()):
        if excuse.filler not in (None, filler) or (
            excuse.order_ids and are_owners_known and filler not in owners
        ):
            continue
        if _has_irrevocable_block(record, excuse, now):
            if filler in owners or not are_owners_known:
                without_evidence.append(names[filler])
        elif record.state.is_blocked(now):
            still_blocked.append(names[filler])
    matched_ids = {name for fade in effects.fades for name in (fade.order.quote_id, fade.order.order_hash)}
    return ExcuseAddedResponse(
        now=now,
        id=controls.version,
        excuses=_summarize_excuses(controls, policy),
        incidents=list(controls.incidents),
        revoked=_list_changes(effects, EventType.REVOKE),
        still_blocked=still_blocked,
        without_evidence=without_evidence,
        unmatched_order_ids=sorted(excuse.order_ids - matched_ids) if effects.has_history else [],
        is_preview=request.is_preview,
    )


def _withdraw_excuse(
    request: ExcuseRequest, excuse_id: int, context: AppContext, policy: Policy
) -> ExcuseWithdrawnResponse:
    withdrawn: list[Excuse] = []  # a transfer copies an excuse with its id

    def remove_excuse(controls: FleetControls, _: AuditEvent) -> FleetControls:
        excuses = [*controls.excuses, *(incident.to_excuse() for incident in controls.incidents)]
        withdrawn[:] = [excuse for excuse in excuses if excuse.id == excuse_id]
        new_controls = replace(
            controls,
            excuses=tuple(excuse for excuse in controls.excuses if excuse.id != excuse_id),
            incidents=tuple(
                replace(incident, dismissed=True) if incident.id == excuse_id else incident
                for incident in controls.incidents
            ),
        )
        if new_controls == controls:
            raise InvalidInputError(f"there is no excuse {excuse_id} in force; `excuse --list` shows the ids")
        return new_controls

    controls, now = update_controls(context, request, EventType.EXCUSE_WITHDRAW, remove_excuse)
    effects = _apply_change(request, context, controls, withdrawn[-1], now)
    return ExcuseWithdrawnResponse(
        now=now,
        withdrawn=excuse_id,
        reinstated=_list_changes(effects, EventType.REINSTATE),
        excuses=_summarize_excuses(controls, policy),
        incidents=list(controls.incidents),
        is_preview=request.is_preview,
    )
