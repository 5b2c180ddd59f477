"""`explain`. Its output may be sent to the filler, so it names no operator and no other filler."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.domain.controls import Incident
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.probation import (
    compute_block_duration,
    count_fills_to_end_probation,
    is_on_probation,
)
from fadebreaker.domain.decisions.scopes import get_scope_state
from fadebreaker.domain.decisions.state import normalize_state
from fadebreaker.domain.events import (
    LIVE_ACTOR,
    SWEEP_ACTOR,
    AuditEvent,
    DecisionDetails,
    EventType,
    RevocationCause,
    drop_cancelled_revocations,
)
from fadebreaker.services.audit_text import describe_decision
from fadebreaker.services.commands.arguments import (
    ChainId,
    FillerNames,
    OrderIds,
    TimeValue,
    list_values,
    read_order_ids,
    read_time,
)
from fadebreaker.services.commands.base import Request, Response
from fadebreaker.services.commands.filler_lookup import FillerLookup
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.headroom import WindowSummary, summarize_window
from fadebreaker.services.commands.reconstruction import is_revoked, reconstruct_record
from fadebreaker.services.commands.summaries import FadedOrder, FillerResponse, StateSummary
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import StateStore
from fadebreaker.services.sweep.report import (
    ChainBlockReport,
    ChainReport,
    build_chain_block_reports,
    build_chain_reports,
)
lazy from fadebreaker.services.commands.explain_orders import OrderExplanationList, explain_orders
lazy from fadebreaker.services.preview import preview_decisions

_RECENT_EVENT_COUNT = 200  # searched for the latest block


class ExplainRequest(Request, frozen=True, kw_only=True):
    filler: FillerNames | None = None
    order: OrderIds | None = None
    at: TimeValue | None = None
    shadow: bool = False
    chain: ChainId | None = None

    def __post_init__(self) -> None:
        if not (self.filler or self.order):
            raise InvalidInputError("explain: FILLER is required, unless you give --order")
        if self.order and (self.filler or self.shadow or (self.at, self.chain) != (None, None)):
            raise InvalidInputError(
                "explain: --order identifies the orders by itself; omit FILLER, --at, --chain and --shadow"
            )


class BlockEvent(Struct, frozen=True, kw_only=True):
    """An event that started, changed or revoked the block that `explain` describes."""

    at: int
    event: str
    by: str
    reason: str
    before: StateSummary
    after: StateSummary
    details: DecisionDetails | None = field(name="arithmetic")
    policy: Policy | None
    chains: list[ChainReport]
    faded_orders: list[FadedOrder]
    revoked: bool
    cause: RevocationCause | None


class Explanation(FillerResponse, frozen=True, kw_only=True):
    blocked: bool
    is_on_probation: bool
    probation_score: float | None
    clean_fills_to_end_probation: int
    fades_until_block: int | None
    counted_fades: list[FadedOrder]
    oldest_fade_expires_at: int | None
    next_block_seconds: int
    threshold: float
    policy: Policy
    historical: bool
    shadow: bool
    is_dry_run_stack: bool
    stopped: bool
    last_decision: DecisionDetails | None
    last_decision_reason: str | None
    chains: list[ChainReport]
    chain_blocks: list[ChainBlockReport]
    all_chains_blocked_until: int
    block: list[BlockEvent]
    faded_orders: list[FadedOrder]
    incidents: list[Incident]
    recovery: Sequence[str] = ()


class ExplanationList(Response, frozen=True, kw_only=True):
    fillers: list[Explanation]


def explain_fillers(
    request: ExplainRequest, context: AppContext
) -> Explanation | ExplanationList | OrderExplanationList:
    if request.order:
        return explain_orders(read_order_ids(request.order), context)
    now = context.clock()
    time = now if request.at is None else read_time("at", request.at, now)
    if time > now:
        raise InvalidInputError(f"--at: {format_timestamp(time)} is later than now, {format_timestamp(now)}")
    view, queries = FleetView(context), list_values(request.filler)
    lookup = FillerLookup(view)
    explanations = [
        _explain_filler(request, view, [filler, *lookup.list_previous_ids(filler)], name, time)
        for filler, name in lookup.find_fillers(queries, read_only=True).items()
    ]
    return explanations[0] if len(queries) == 1 else ExplanationList(now=time, fillers=explanations)


def _get_shadow(view: FleetView) -> tuple[StateStore, Policy]:
    last_run, store = view.fleet_record.last_run, view.context.shadow_store
    if not (store and last_run and last_run.shadow_policy):
        raise InvalidInputError("explain: --shadow needs a shadow policy, and the last run had none")
    return store, last_run.shadow_policy


def _explain_filler(
    request: ExplainRequest, view: FleetView, filler_ids: Sequence[str], display_id: str, time: int
) -> Explanation:
    """`filler_ids` has the current id first, and then the ids whose state it took over."""
    filler = filler_ids[0]
    context, last_run, controls = view.context, view.fleet_record.last_run, view.fleet_record.controls
    is_shadow = request.shadow and not context.is_dry_run_stack
    store, policy = _get_shadow(view) if is_shadow else (context.store, view.policy)
    record = store.get_record(filler) if is_shadow else view.get_record(filler)
    may_be_historical = request.at is not None or not context.settings.uses_wall_clock
    events = _list_events(store, filler_ids, limit=None if may_be_historical else _RECENT_EVENT_COUNT)
    revocations = [event for event in events if event.revoked_blocks and event.chain_id == request.chain]

    last_change_time = max(last_run.at if last_run else 0, events[0].at if events else 0)
    if is_historical := may_be_historical and last_change_time > time:
        record = reconstruct_record(record, events, time)
        events = [event for event in events if event.at <= time]
    if may_be_historical and controls.stop and controls.stop.at > time:
        controls = replace(controls, stop=None)
    if may_be_historical and controls.fleet_reset_at > time:
        controls = replace(controls, fleet_reset_at=0)
    state = normalize_state(record.state, time, policy, controls.fleet_reset_at)

    details, decided_state = record.details, state
    if last_run and last_run.stopped and not (is_historical or is_shadow):  # such a run stores no scores
        for decision in preview_decisions(context, view.fleet_record, view.records, time):
            if decision.filler == filler and decision.details:
                details, decided_state = decision.details, decision.state
    chain_blocks, exempt_until = build_chain_block_reports(state, time), state.exempt_until
    all_chains_blocked_until = state.enforced_until if state.enforced_until > time else 0
    next_block_seconds = compute_block_duration(state.probation, state.level, policy)
    if request.chain is not None:
        state, details = replace(get_scope_state(state, request.chain), exempt_until=exempt_until), None
        next_block_seconds = policy.compute_chain_duration(state.level)
    block = _build_block_events(_select_latest_block(_select_scope(events, request.chain)), revocations)
    # For an earlier time, only the log has the counts.
    block_chains = next((event.chains for event in reversed(block) if event.chains and not event.revoked), [])
    window = WindowSummary()
    if not (is_historical or is_shadow or request.chain):
        window = summarize_window(context, view.fleet_record, filler, state, time, policy)
    is_stored = details is record.details
    return Explanation.from_state(
        state,
        now=time,
        filler=display_id,
        name=view.get_name(filler),
        chain_id=request.chain,
        chain_blocks=chain_blocks,
        all_chains_blocked_until=all_chains_blocked_until,
        **asdict(window),
        blocked=state.enforced_until > time,
        is_on_probation=is_on_probation(state.probation, policy),
        probation_score=state.probation.score if policy.probation and state.probation else None,
        clean_fills_to_end_probation=count_fills_to_end_probation(state.probation, policy),
        next_block_seconds=next_block_seconds,
        threshold=policy.threshold,
        policy=policy,
        historical=is_historical,
        shadow=is_shadow,
        is_dry_run_stack=context.is_dry_run_stack,
        stopped=controls.stop is not None,
        last_decision=details,
        last_decision_reason=details and describe_decision(details, decided_state, policy, stored=is_stored),
        chains=build_chain_reports(details) or (block_chains if state.is_blocked(time) else []),
        block=block,
        faded_orders=[order for event in block for order in event.faded_orders],
        incidents=[
            incident
            for incident in controls.list_applied_incidents(policy, time - policy.window_seconds)
            if incident.start <= time
        ],
    )


def _list_events(store: StateStore, filler_ids: Sequence[str], limit: int | None) -> list[AuditEvent]:
    """Return the ids' events as one history, newest first. A transfer between them changes no state."""
    events = [*drop_cancelled_revocations(store.list_events(filler, limit=limit)) for filler in filler_ids]
    if len(filler_ids) == 1:
        return events
    return sorted(
        (event for event in events if event.event != EventType.TRANSFER), key=attrgetter("at"), reverse=True
    )


def _select_scope(events: Sequence[AuditEvent], chain_id: int | None) -> list[AuditEvent]:
    """Return a scope's events. A chain's include those commands for the whole filler that ended its block."""
    selected = []
    for event in events:
        if event.chain_id == chain_id and event.event != EventType.CHAIN_FAILURE:
            selected.append(event)
        elif event.chain_id is None and event.before and event.after:
            before, after = (get_scope_state(state, chain_id) for state in (event.before, event.after))
            if before.is_blocked(event.at) and not after.is_blocked(event.at) and not event.revoked_blocks:
                selected.append(replace(event, before=before, after=after))
    return selected


def _select_latest_block(events: Sequence[AuditEvent]) -> list[AuditEvent]:
    """From `events`, newest first, return those from the latest block's start to its end, oldest first."""
    selected = []
    for event in events:
        was_blocked = event.before is not None and event.before.is_blocked(event.at)
        if not event.maintenance and (was_blocked or (event.after and event.after.is_blocked(event.at))):
            selected.append(event)
            if not was_blocked:
                break
    return selected[::-1]


def _build_block_events(events: list[AuditEvent], revocations: Sequence[AuditEvent]) -> list[BlockEvent]:
    """Add the revocations of `events`, which may be later than the block's end."""
    decision_times = {event.at for event in events if event.details}
    revocations = [event for event in revocations if decision_times.intersection(event.revoked_blocks)]
    revoked_times = {time for event in revocations for time in event.revoked_blocks}
    return [
        BlockEvent(
            at=event.at,
            event=event.event,
            by=event.by if event.by in (SWEEP_ACTOR, LIVE_ACTOR) else "operator",
            reason=event.reason,
            before=StateSummary.from_state(event.before),
            after=StateSummary.from_state(event.after),
            details=event.details,
            policy=event.policy,
            chains=build_chain_reports(event.details),
            faded_orders=[FadedOrder.from_order(order) for order in event.evidence],
            revoked=is_revoked(event, revoked_times),
            cause=event.cause,
        )
        for event in [*events, *(event for event in reversed(revocations) if event not in events)]
        if event.before and event.after
    ]
