"""What a sweep does in addition on a dry-run stack, where the cron enforces and the sweep is its shadow."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.state import INITIAL_STATE, FillerState
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action
from fadebreaker.domain.events import AuditEvent
from fadebreaker.domain.orders.classification import OrderClassification
from fadebreaker.services.comparison.cron_log import CronObservation, commit_updates, record_cron_rows
from fadebreaker.services.comparison.diagnosis import (
    Scenario,
    Substitution,
    are_blocks_equivalent,
    diagnose_difference,
    group_orders,
)
from fadebreaker.services.comparison.pairing import (
    CRON_POLICY,
    CRON_ROW_EDIT,
    Cause,
    Diagnosis,
    get_tolerance_seconds,
)
from fadebreaker.services.comparison.shadow import drop_prevented_orders
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import CronStores, StateStore
from fadebreaker.services.records import FillerRecord, RecordUpdate
from fadebreaker.services.sweep.classify import ClassifiedOrders, classify_orders
from fadebreaker.services.sweep.commit import CommitResult
from fadebreaker.services.sweep.last_run import FinishedRun
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.plan import FillerDecision, FleetInput
from fadebreaker.services.sweep.reconcile import ReconciledFleet
from fadebreaker.services.sweep.run import CompareDeciders
from fadebreaker.services.sweep.start import Run, start_run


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

    def record_differences(loaded_orders: LoadedOrders, finished: FinishedRun) -> None:
        """`loaded_orders` includes the orders that the dry run's own blocks would have prevented."""
        fleet_input, result = finished.classified.fleet_input, finished.result
        context.store.put_diagnoses(list(_diagnose_fillers(observation, loaded_orders, fleet_input, result)))

    return record_differences


def classify_unprevented_orders(
    run: Run, loaded_orders: LoadedOrders, fleet: ReconciledFleet
) -> ClassifiedOrders:
    return classify_orders(run, drop_prevented_orders(loaded_orders, fleet.records), fleet)


def sync_cron_rows(store: StateStore, cron: CronStores, now: int, *, is_first_run: bool) -> CronObservation:
    """Record the cron's new blocks. Until a run has finished, also copy its rows into `store`."""
    observation = record_cron_rows(cron, now, is_first_run=is_first_run)
    if is_first_run:
        retry_on_conflict(lambda: _seed_records(store, observation.states))
    return observation


def _seed_records(store: StateStore, states: Mapping[str, FillerState]) -> None:
    records = store.list_records()
    updates = [
        RecordUpdate(filler, record, FillerRecord(state=state, note="copied from the cron's row"))
        for filler, state in states.items()
        if not (record := records.get(filler, FillerRecord())).details and record.state != state
    ]
    commit_updates(store, updates)


def _diagnose_fillers(
    observation: CronObservation, loaded_orders: LoadedOrders, fleet_input: FleetInput, result: CommitResult
) -> Iterator[Diagnosis]:
    now, tolerance_seconds = fleet_input.now, get_tolerance_seconds(fleet_input.policy, is_cron=True)
    decisions = {decision.filler: decision for decision in result.decisions}
    events = {filler: event for filler, event in observation.events.items() if event.event != CRON_ROW_EDIT}
    for filler in events.keys() - decisions.keys():  # no order of theirs was scored
        state = result.records.get(filler, FillerRecord()).state
        decisions[filler] = FillerDecision(filler, state, state)
    differing = {
        filler: (decision, cron_state)
        for filler, decision in decisions.items()
        for cron_state in [observation.states.get(filler, INITIAL_STATE)]
        if (filler in events or decision.action in ESCALATIONS or _has_cron_declined(decision, cron_state))
        and not are_blocks_equivalent(decision.state, cron_state, now, tolerance_seconds)
    }
    for filler, orders in group_orders(loaded_orders, differing).items():
        (decision, cron_state), event = differing[filler], events.get(filler)
        at = event.at if event else now
        if decision.action is Action.WITHHELD:
            yield Diagnosis(at, filler, Cause.FLEET_CAP)
            continue
        scenario = Scenario(
            filler=filler,
            orders=orders,
            state=decision.before,
            controls=fleet_input.controls,
            policy=fleet_input.policy,
            now=now,
            prevented_spans=result.records.get(filler, FillerRecord()).past_blocks,
        )
        substitutions = _list_substitutions(scenario, cron_state, event)
        if not event and decision.action not in ESCALATIONS:
            at = cron_state.last_evaluated_at
            fields = {name: value for each in substitutions for name, value in each.fields.items()}
            fields |= {"now": at, "state": _rewind_state(cron_state, at)}
            substitutions = [Substitution(Cause.RUN_TIMING, fields)]
        if diagnosis := diagnose_difference(
            scenario, substitutions, cron_state, at=at, tolerance_seconds=tolerance_seconds
        ):
            yield diagnosis


def _has_cron_declined(decision: FillerDecision, cron_state: FillerState) -> bool:
    """Whether the cron's latest run is its first since the dry run started a block."""
    delay_seconds = cron_state.last_evaluated_at - decision.before.block_started_at
    return 0 < delay_seconds <= CRON_POLICY.period_seconds


def _rewind_state(state: FillerState, run_at: int) -> FillerState:
    return replace(state, last_evaluated_at=run_at - CRON_POLICY.period_seconds)


def _list_substitutions(
    scenario: Scenario, cron_state: FillerState, event: AuditEvent | None
) -> list[Substitution]:
    """Everything in which the cron is known to differ, in order of precedence."""
    if event and event.before:
        cron_state = _rewind_state(event.before, event.at)
    # The cron's warehouse query drops never-filled orders. On PostedOrders, it drops fills without timing.
    cause, classification = (
        (Cause.UNTIMED_FILLS, OrderClassification.UNTIMED)
        if scenario.orders.coverage.newest_by_chain is None
        else (Cause.NEVER_FILLED_ORDERS, OrderClassification.NEVER_FILLED)
    )
    return [
        Substitution(Cause.INCIDENT, {"controls": FleetControls()}),
        Substitution(cause, {"ignored_classification": classification}),
        Substitution(Cause.POLICY_SETTING, {"policy": CRON_POLICY}),
        Substitution(Cause.PENDING_LOAD, {"waits_for_loads": False}),
        Substitution(Cause.EARLIER_DIFFERENCE, {"state": cron_state, "prevented_spans": ()}),
        Substitution(Cause.RUN_TIMING, {"now": event.at if event else scenario.now}),
    ]
