"""The cron as a dry run's enforced decider: a log of its blocks, and the rules in which it differs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import batched, product

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.state import INITIAL_STATE, FillerState
from fadebreaker.domain.decisions.transitions import ESCALATIONS
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.domain.orders.classification import UnfilledOrders
from fadebreaker.domain.orders.order import deduplicate_orders
from fadebreaker.services.comparison.diagnosis import (
    EnforcedDecision,
    Hypothesis,
    Scenario,
    Substitution,
    diagnose_fillers,
    merge_fields,
)
from fadebreaker.services.comparison.pairing import (
    CRON_ACTOR,
    CRON_POLICY,
    CRON_ROW_EDIT,
    Cause,
    get_tolerance_seconds,
)
from fadebreaker.services.comparison.shadow import drop_prevented_orders
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import MAX_COMMIT_WRITES, CronStores, StateStore
from fadebreaker.services.records import FillerRecord, RecordUpdate, Transaction
from fadebreaker.services.sweep.classify import ClassifiedOrders, classify_orders
from fadebreaker.services.sweep.last_run import FinishedRun
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.plan import FillerDecision
from fadebreaker.services.sweep.reconcile import ReconciledFleet
from fadebreaker.services.sweep.run import CompareDeciders
from fadebreaker.services.sweep.start import Run, start_run

_UPDATES_PER_COMMIT = MAX_COMMIT_WRITES // 3  # a row, and an event in two logs


class CronObservation(Struct, frozen=True):
    states: Mapping[str, FillerState]
    events: Mapping[str, AuditEvent]  # by filler; those that this run recorded


def start_run_beside_cron(context: AppContext, is_preview: bool) -> Run:
    """A preview before the first run decides on the cron's rows, since none has been copied yet."""
    assert context.cron
    run = start_run(context, is_preview)
    if is_preview and not run.fleet_record.last_run:
        return replace(run, context=replace(context, store=context.cron.rows))
    return run


def prepare_cron_comparison(run: Run) -> CompareDeciders:
    """Record the cron's new blocks, even if the run then fails."""
    context = run.context
    assert context.cron
    if run.is_preview:
        return lambda *_: None
    observation = sync_cron_rows(
        context.store, context.cron, run.now, is_first_run=not run.fleet_record.last_run
    )
    return partial(_record_differences, context, observation)


def classify_unprevented_orders(
    run: Run, loaded_orders: LoadedOrders, fleet: ReconciledFleet
) -> ClassifiedOrders:
    return classify_orders(run, drop_prevented_orders(loaded_orders, fleet.records), fleet)


def sync_cron_rows(store: StateStore, cron: CronStores, now: int, *, is_first_run: bool) -> CronObservation:
    """Record the cron's new blocks. Until a run has finished, also copy its rows into `store`."""
    observation = _record_cron_rows(cron, now, is_first_run=is_first_run)
    if is_first_run:
        retry_on_conflict(lambda: _seed_records(store, observation.states))
    return observation


def _record_cron_rows(cron: CronStores, now: int, *, is_first_run: bool) -> CronObservation:
    """The first run records no event: the dry run starts from the blocks that are in force."""
    events: dict[str, AuditEvent] = {}

    def commit_changes() -> CronObservation:
        recorded, rows = cron.recorded.list_records(), cron.rows.list_records()
        states, updates = {}, []
        for filler in sorted(recorded.keys() | rows.keys()):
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
        _commit_updates(cron.recorded, updates)
        return CronObservation(states, events)

    return retry_on_conflict(commit_changes)


def _seed_records(store: StateStore, states: Mapping[str, FillerState]) -> None:
    records = store.list_records()
    updates = [
        RecordUpdate(filler, record, FillerRecord(state=state, note="copied from the cron's row"))
        for filler, state in states.items()
        if not (record := records.get(filler, FillerRecord())).details and record.state != state
    ]
    _commit_updates(store, updates)


def _commit_updates(store: StateStore, updates: Sequence[RecordUpdate]) -> None:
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
        event_type, at = EventType.BLOCK, max((start for start in starts if start <= run_at), default=run_at)
    return AuditEvent(
        at=at,
        event=event_type,
        by=CRON_ACTOR,
        reason="seen in the cron's row",
        filler=filler,
        before=before,
        after=replace(after, blocked_until=end),
    )


def _record_differences(
    context: AppContext, observation: CronObservation, loaded_orders: LoadedOrders, finished: FinishedRun
) -> None:
    fleet_input, result = finished.classified.fleet_input, finished.result
    now, period_seconds = fleet_input.now, CRON_POLICY.period_seconds
    events = {filler: event for filler, event in observation.events.items() if event.event != CRON_ROW_EDIT}
    # The cron has run in the last period, even if it wrote no row.
    last_run_at = max(
        [now - period_seconds, *(state.last_evaluated_at for state in observation.states.values())]
    )
    list_hypotheses = partial(_list_hypotheses, loaded_orders, cache(context.list_addresses))

    def get_cron_decision(shadow: FillerDecision) -> EnforcedDecision:
        state = observation.states.get(shadow.filler, INITIAL_STATE)
        decision = EnforcedDecision(at=now, state=state, is_due=True)
        if (event := events.get(shadow.filler)) and event.before:
            return replace(
                decision,
                at=event.at,
                list_hypotheses=partial(list_hypotheses, _get_state_before(event.before, event.at), event.at),
                default_cause=Cause.PENDING_LOAD
                if event.at > loaded_orders.coverage.loaded_through
                else None,
            )
        if shadow.action in ESCALATIONS:
            return replace(decision, list_hypotheses=partial(list_hypotheses, state, now))
        run_at, blocked_at = state.last_evaluated_at, shadow.before.block_started_at
        if 0 < run_at - blocked_at <= period_seconds:
            # The cron's first run since the dry run started a block. The run that started it has tested every
            # substitution, so only the time is left as a cause.
            list_cron_hypotheses = partial(list_hypotheses, _get_state_before(state, run_at), run_at)
            return replace(
                decision,
                at=run_at,
                list_hypotheses=lambda scenario: (
                    [Substitution(Cause.RUN_TIMING, merge_fields(hypothesis))]
                    for hypothesis in list_cron_hypotheses(scenario)
                ),
            )
        is_skipped = shadow.before.is_blocked(now) and run_at < last_run_at and blocked_at <= last_run_at
        return replace(decision, is_due=is_skipped, default_cause=Cause.NOT_EVALUATED)

    fillers = events.keys() | {decision.filler for decision in result.decisions}
    tolerance_seconds = get_tolerance_seconds(fleet_input.policy, is_cron=True)
    diagnoses = diagnose_fillers(
        fillers, get_cron_decision, loaded_orders, fleet_input, result, tolerance_seconds
    )
    context.store.put_diagnoses(list(diagnoses))


def _get_state_before(state: FillerState, run_at: int) -> FillerState:
    return replace(state, last_evaluated_at=run_at - CRON_POLICY.period_seconds)


def _list_hypotheses(
    loaded_orders: LoadedOrders,
    list_addresses: Callable[[], Mapping[str, str]],
    cron_state: FillerState,
    run_at: int,
    scenario: Scenario,
) -> Iterator[Hypothesis]:
    """Every rule in which the cron differs, for each possible value of the inputs that cannot be observed."""
    coverage = loaded_orders.coverage
    # A warehouse does not say why an order was not filled, so the cron may have scored it the other way.
    unfilled_values: list[UnfilledOrders | None] = [None]
    if coverage.newest_by_chain is not None:
        unfilled_values.append("fade" if coverage.ignores_unfilled else "ignore")
    charged_orders = _list_charged_orders(loaded_orders, list_addresses(), scenario)
    for unfilled_orders, orders in product(unfilled_values, charged_orders):
        yield [
            Substitution(Cause.INCIDENT, {"controls": FleetControls()}),
            Substitution(Cause.ADDRESS_OWNER, {"orders": orders}),
            Substitution(Cause.NEVER_FILLED_ORDERS, {"unfilled_orders": unfilled_orders}),
            Substitution(Cause.UNTIMED_FILLS, {"scores_untimed_fills": False}),
            Substitution(Cause.UNSCORED_ORDERS, {"limits_unscored_orders": True}),
            Substitution(Cause.POLICY_SETTING, {"policy": CRON_POLICY}),
            Substitution(Cause.PENDING_LOAD, {"waits_for_loads": False}),
            Substitution(Cause.EARLIER_DIFFERENCE, {"state": cron_state, "prevented_spans": ()}),
            Substitution(Cause.RUN_TIMING, {"now": run_at}),
        ]


def _list_charged_orders(
    loaded_orders: LoadedOrders, address_owners: Mapping[str, str], scenario: Scenario
) -> Iterator[LoadedOrders]:
    """Yield the possible sets of orders that the cron charges to the filler: all those of its addresses.

    Without `address_owners`, the filler owns either all or none of the addresses that it shares.
    """
    filler = scenario.filler
    if address_owners:
        address_sets = [{address for address, owner in address_owners.items() if owner == filler}]
    else:
        addresses = {order.address for order in scenario.orders.rows}
        other_addresses = {
            order.address for order in loaded_orders.rows if order.filler_id not in ("", filler)
        }
        address_sets = (
            [addresses, addresses - other_addresses] if addresses & other_addresses else [addresses]
        )
    for addresses in address_sets:
        rows = [
            replace(order, filler_id=filler) for order in loaded_orders.rows if order.address in addresses
        ]
        yield replace(scenario.orders, rows=deduplicate_orders(rows))
