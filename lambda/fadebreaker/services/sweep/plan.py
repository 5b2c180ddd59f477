"""Turns windows and stored records into the updates that a run should commit. No I/O."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.block_spans import add_span, apply_window_reset
from fadebreaker.domain.decisions.chain_failure import ChainFailure, update_failing_chains
from fadebreaker.domain.decisions.fleet import decide_fleet, get_max_fade_rate
from fadebreaker.domain.decisions.headroom import can_be_blocked, compute_headroom, is_warning_due
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import prune_blocks, record_block
from fadebreaker.domain.decisions.scopes import list_blocked_chains, put_scope_state, select_window
from fadebreaker.domain.decisions.scoring import compute_watchlist_stats
from fadebreaker.domain.decisions.state import FillerState, normalize_state
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action, Decision, Reason, list_counted_fades
from fadebreaker.domain.events import LIVE_ACTOR, SWEEP_ACTOR, AuditEvent, DecisionDetails, EventType
from fadebreaker.domain.orders.aggregation import FleetWindows
from fadebreaker.domain.orders.order import Order
from fadebreaker.domain.orders.window import SlidingWindow
from fadebreaker.services.audit_text import describe_chain_failure, describe_decision, describe_warning
from fadebreaker.services.records import ADDRESS_SUFFIX_LENGTH, FillerRecord, RecordUpdate
from fadebreaker.services.revocation import RevisionInput, join_updates, revise_in_sweep

MAX_EVIDENCE = 50
_MAX_QUOTED_ADDRESS_COUNT = 32  # every run writes them, and the adopted table has little write capacity
LOGGED = (*ESCALATIONS, Action.DECAY)


class FleetInput(Struct, frozen=True, kw_only=True):
    """Everything that a run decides on, apart from the fillers' records."""

    fleet_windows: FleetWindows
    controls: FleetControls
    now: int
    policy: Policy
    addresses: Mapping[str, tuple[str, ...]] = {}  # address suffixes, for a filler's first record
    filler_names: Mapping[str, str] = {}  # the same
    revision_input: RevisionInput = RevisionInput()


class FillerDecision(Struct, frozen=True):
    """`details` is None for a filler that has no orders in its window."""

    filler: str
    before: FillerState
    state: FillerState
    details: DecisionDetails | None = None
    note: str = ""
    update: RecordUpdate | None = None
    name: str = ""
    fades_until_block: int | None = None

    @property
    def is_revoked(self) -> bool:
        return self.update is not None and any(
            event.event == EventType.REVOKE for event in self.update.events
        )

    @property
    def action(self) -> Action:
        return self.details.action if self.details else Action.KEEP

    def count_chain_events(self, *event_types: EventType) -> int:
        events = self.update.events if self.update else ()
        return sum(event.chain_id is not None and event.event in event_types for event in events)


class RunPlan(Struct, frozen=True):
    decisions: list[FillerDecision]  # blocks and extensions first, in case the run is interrupted
    block_quota: int
    filler_count: int


def plan_run(
    fleet_input: FleetInput, records: Mapping[str, FillerRecord], *, committed: Collection[str] = ()
) -> RunPlan:
    """`committed` names the fillers that this run has already stored."""
    fleet_windows, controls = fleet_input.fleet_windows, fleet_input.controls
    windows, now, policy = fleet_windows.windows, fleet_input.now, fleet_input.policy
    # A retired filler is not evaluated, so it is part of neither the fleet cap nor the report.
    if retired := {filler for filler, record in records.items() if record.state.is_retired}:
        windows = {filler: window for filler, window in windows.items() if filler not in retired}
    revocations = {
        filler: update
        for filler, record in records.items()
        if filler not in committed
        and (update := revise_in_sweep(filler, record, fleet_input.revision_input, controls, now, policy))
    }
    records = {
        **{
            filler: FillerRecord(
                addresses=fleet_input.addresses.get(filler, ()), name=fleet_input.filler_names.get(filler, "")
            )
            for filler in windows.keys() - records.keys()
        },
        **{
            filler: record
            for filler, record in records.items()
            if filler not in retired
            and (filler in windows or record.state.is_blocked(now) or list_blocked_chains(record.state, now))
        },
        **{filler: update.record for filler, update in revocations.items()},
    }
    states = {
        filler: normalize_state(record.state, now, policy, controls.fleet_reset_at)
        for filler, record in records.items()
    }
    fleet_decision = decide_fleet(
        windows.keys() - committed,
        windows,
        states,
        now=now,
        loaded_through=fleet_windows.coverage.loaded_through,
        policy=policy,
        overdue=fleet_windows.overdue,
    )
    ranked = sorted(
        fleet_decision.decisions.items(),
        key=lambda item: (item[1].action not in ESCALATIONS, -get_max_fade_rate(item[1]), item[0]),
    )
    decisions = [
        build_filler_decision(
            filler,
            [*fleet_decision.chain_decisions.get(filler, ()), decision],
            records[filler],
            windows[filler],
            now,
            policy,
            fleet_windows=fleet_windows,
        )
        for filler, decision in ranked
    ]
    decisions += [
        FillerDecision(
            filler, states[filler], states[filler], note=records[filler].note, name=records[filler].name
        )
        for filler in states.keys() - windows.keys() - set(committed)
    ]
    if revocations:
        decisions = [
            _prepend_revocation(decision, revocations.get(decision.filler)) for decision in decisions
        ]
    return RunPlan(decisions, fleet_decision.block_quota, fleet_decision.filler_count)


def _prepend_revocation(decision: FillerDecision, revocation: RecordUpdate | None) -> FillerDecision:
    """Combine a revocation and the decision that followed it into one update."""
    if revocation is None:
        return decision
    update = join_updates(revocation, decision.update)
    if not revocation.events:
        return replace(decision, update=update)
    before, note = decision.before, decision.note
    for event in reversed(revocation.events):
        assert event.before
        before = put_scope_state(before, event.before)
        note = note or (revocation.record.note if event.chain_id is None else "")
    return replace(decision, before=before, note=note, update=update)


def build_filler_decision(
    filler: str,
    decisions: Sequence[Decision],
    record: FillerRecord,
    window: SlidingWindow,
    now: int,
    policy: Policy,
    *,
    fleet_windows: FleetWindows | None = None,
) -> FillerDecision:
    """`decisions` has one item for each evaluated scope, and that of the whole filler last.

    `fleet_windows` are those of the sweep. Without them, the decisions are the live handler's.
    """
    overdue = fleet_windows.overdue.get(filler) if fleet_windows else None
    template = AuditEvent(
        at=now, event="", by=SWEEP_ACTOR if fleet_windows else LIVE_ACTOR, reason="", filler=filler
    )
    revocable_blocks, events = prune_blocks(record.revocable_blocks, now, policy), []
    for decision in decisions:
        action, scope_window = decision.action, select_window(window, decision.before, policy)
        details = build_details(decision, window, record.details, now, policy)
        event = replace(
            template, before=decision.before, after=decision.state, details=details, policy=policy
        )
        if action in LOGGED or (action is Action.WITHHELD and not _was_withheld(decision, record)):
            reason = describe_decision(details, decision.state, policy)
            evidence = () if action is Action.DECAY else _select_evidence(scope_window, decision)
            events.append(replace(event, event=action, reason=reason, evidence=evidence))
        if action in ESCALATIONS:
            revocable_blocks = record_block(
                revocable_blocks,
                decision,
                window,
                now=now,
                loaded_through=fleet_windows.coverage.loaded_through if fleet_windows else None,
                overdue=overdue,
                policy=policy,
            )
    before, state = decision.before, decision.state
    if decision.reason is Reason.SUPERSEDED:
        return FillerDecision(filler, before, state, details, record.note, name=record.name)
    if state.chain_id is not None:  # the live handler's block of one chain
        blocked = replace(
            record, state=put_scope_state(record.state, state), revocable_blocks=revocable_blocks
        )
        update = RecordUpdate(filler, record, blocked, tuple(events))
        return FillerDecision(filler, record.state, blocked.state, details, "", update, record.name)
    for chain_decision in decisions[:-1]:
        before = put_scope_state(before, chain_decision.before)

    # An order is posted before its deadline, so a span matters for longer than the window.
    oldest_end = now - 2 * policy.window_seconds
    spans = tuple(span for span in apply_window_reset(record.past_blocks, before) if span[1] > oldest_end)
    note = record.note if state.is_blocked(now) else ""
    if action in ESCALATIONS:
        spans, note = add_span(spans, now, state.blocked_until), events[-1].reason
    previous_scores = record.details.scores if record.details else None
    if is_warned := is_warning_due(
        decision, scope_window, details.headroom, previous_scores, record.warned_at, now
    ):
        events.append(replace(event, event=EventType.NEAR_THRESHOLD, reason=describe_warning(details)))
    failing_chains = (
        {}
        if policy.chain_blocks
        else update_failing_chains(record.failing_chains, window, before, now, policy, overdue)
    )
    events += _build_failure_events(template, failing_chains)
    updated_record = FillerRecord(
        state=state,
        name=record.name,
        warned_at=now if is_warned else record.warned_at,
        details=details,
        note=note,
        past_blocks=spans,
        revocable_blocks=revocable_blocks,
        addresses=record.addresses,
        quoted_addresses=_update_quoted_addresses(record.quoted_addresses, window),
        inherited_ends=record.inherited_ends,
        former_ids=record.former_ids if revocable_blocks or state.probation else (),
        failing_chains=tuple(sorted(failing_chains)),
    )
    update = RecordUpdate(filler, record, updated_record, tuple(events))
    fades_until_block = details.headroom if can_be_blocked(state, now) else None
    return FillerDecision(filler, before, state, details, note, update, record.name, fades_until_block)


def _was_withheld(decision: Decision, record: FillerRecord) -> bool:
    if decision.before.chain_id is not None:
        return decision.before.attributed_through > decision.before.block_started_at
    return record.details is not None and record.details.action is Action.WITHHELD


def _build_failure_events(
    template: AuditEvent, failures: Mapping[int, ChainFailure | None]
) -> list[AuditEvent]:
    return [
        replace(
            template,
            event=EventType.CHAIN_FAILURE,
            reason=f"{describe_chain_failure(failure, chain_id)}; chain_blocks is off",
            before=FillerState(chain_id=chain_id),
            after=FillerState(chain_id=chain_id),
        )
        for chain_id, failure in failures.items()
        if failure
    ]


def build_details(
    decision: Decision, window: SlidingWindow, previous: DecisionDetails | None, now: int, policy: Policy
) -> DecisionDetails:
    """`window` is the whole filler's."""
    scope_window = select_window(window, decision.before, policy)
    return DecisionDetails(
        at=now,
        action=decision.action,
        reason=decision.reason,
        scores=decision.scores,
        watchlist_stats=compute_watchlist_stats(scope_window, now, policy),
        block_duration_seconds=max(0, decision.state.blocked_until - max(now, decision.before.blocked_until)),
        chains=_count_orders_by_chain(scope_window, decision, previous),
        headroom=compute_headroom(
            window, decision.state, now, policy, previous.headroom if previous else None
        )
        if decision.state.chain_id is None
        else None,
        chain_failure=decision.chain_failure,
    )


def _update_quoted_addresses(stored: tuple[str, ...], window: SlidingWindow) -> tuple[str, ...]:
    addresses = {counted.order.address for counted in window if counted.order.filler_id} - {""}
    suffixes = {address[-ADDRESS_SUFFIX_LENGTH:] for address in addresses}
    return (*(suffix for suffix in stored if suffix not in suffixes), *sorted(suffixes))[
        -_MAX_QUOTED_ADDRESS_COUNT:
    ]


def _count_orders_by_chain(
    window: SlidingWindow, decision: Decision, previous: DecisionDetails | None
) -> tuple[tuple[int, int, int], ...]:
    """The scoring window is empty during a block, so the counts that last started or extended it are kept."""
    before = decision.before
    is_in_flight = decision.reason is Reason.IN_FLIGHT_RATE
    start = before.in_flight_start if is_in_flight else before.window_start
    orders = [counted for counted in window if counted.deadline > start]
    if is_in_flight:
        orders = sorted(orders, key=lambda counted: counted.deadline)[: decision.scores.in_flight_order_count]
    elif decision.reason is Reason.STILL_BLOCKED and previous and not orders:
        return previous.chains
    elif not decision.scores.fade_count:  # any fade in the window is tolerated
        orders = [counted for counted in orders if not counted.faded]
    order_counts = Counter([counted.order.chain_id or 0 for counted in orders])
    fade_counts = Counter([counted.order.chain_id or 0 for counted in orders if counted.faded])
    return tuple((chain_id, fade_counts[chain_id], count) for chain_id, count in sorted(order_counts.items()))


def _select_evidence(window: SlidingWindow, decision: Decision) -> tuple[Order, ...]:
    fades = list_counted_fades(window, decision, decision.reason)[-MAX_EVIDENCE:]
    return tuple(replace(fade.order, filler_name="") for fade in reversed(fades))  # the event has the name
