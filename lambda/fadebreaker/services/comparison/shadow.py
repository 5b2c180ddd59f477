"""Runs a second policy beside the enforced one, on separate state that blocks nobody."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.block_spans import apply_window_reset, is_blocked_at
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import get_scope_state, was_chain_blocked
from fadebreaker.domain.decisions.state import FillerState, reset_scoring_window
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action
from fadebreaker.domain.events import LIVE_ACTOR
from fadebreaker.domain.orders.order import Order, resolve_filler
from fadebreaker.services.comparison.pairing import Cause, get_tolerance_seconds
from fadebreaker.services.history.revision_input import get_revisable_deadlines
from fadebreaker.services.ports import StateStore
from fadebreaker.services.records import FillerRecord, get_shadow_start
from fadebreaker.services.sweep.commit import CommitResult, commit_decisions
from fadebreaker.services.sweep.last_run import FinishedRun
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.plan import FillerDecision, FleetInput
from fadebreaker.services.sweep.report import RunStatus, ShadowReport, compare_with_shadow
from fadebreaker.services.sweep.revise import add_revision_input
from fadebreaker.services.sweep.run import CompareDeciders
from fadebreaker.services.sweep.start import Run
lazy from fadebreaker.services.comparison.diagnosis import EnforcedDecision, Substitution, diagnose_fillers

_logger = logging.getLogger(__name__)


def drop_prevented_orders(loaded_orders: LoadedOrders, records: Mapping[str, FillerRecord]) -> LoadedOrders:
    """Had the blocks in `records` been enforced, their fillers would not have been asked for quotes."""
    blocked = {
        filler: record for filler, record in records.items() if record.past_blocks or record.state.chains
    }
    directory = loaded_orders.directory
    rows = [
        order
        for order in loaded_orders.rows
        if not (
            (record := blocked.get(resolve_filler(order, directory) or "")) and _is_prevented(order, record)
        )
    ]
    return replace(loaded_orders, rows=rows)


def _is_prevented(order: Order, record: FillerRecord) -> bool:
    return is_blocked_at(record.past_blocks, order.posted_at) or was_chain_blocked(
        record.state, order.chain_id, order.posted_at
    )


def _drop_prevented_entries(fleet_input: FleetInput, records: Mapping[str, FillerRecord]) -> FleetInput:
    entries = {
        filler: [entry for entry in entries if not _is_prevented(entry.order, records[filler])]
        for filler, entries in fleet_input.revision_input.entries.items()
    }
    return replace(fleet_input, revision_input=replace(fleet_input.revision_input, entries=entries))


def prepare_shadow_comparison(run: Run) -> CompareDeciders:
    return lambda _, finished: _run_shadow_policy(run, finished)


def _run_shadow_policy(run: Run, finished: FinishedRun) -> ShadowReport | None:
    """Never raises, as the enforced run has succeeded."""
    if (status := finished.status) is RunStatus.INTERRUPTED:
        return None
    context, previous_run, enforced = run.context, run.fleet_record.last_run, finished.result
    loaded_orders, enforced_input = finished.classified.loaded_orders, finished.classified.fleet_input
    policy = context.settings.shadow_policy
    assert policy
    assert context.shadow_store
    # The shadow's events are stored, but not published.
    enforced_store, context = context.store, replace(context, store=context.shadow_store, publishers=())
    controls, now = enforced_input.controls, enforced_input.now
    try:
        fleet_record = replace(context.store.get_fleet_record(), controls=controls)
        started_at = get_shadow_start(previous_run, policy, MAX_TIMESTAMP)
        records = _load_records(context.store, enforced_store, enforced, started_at)
        fleet_windows = drop_prevented_orders(loaded_orders, records).build_windows(controls, now, policy)
        fleet_input = FleetInput(fleet_windows=fleet_windows, controls=controls, now=now, policy=policy)
        previous_run_at = previous_run.at if previous_run else now
        has_missed_run = any(
            record.state.last_evaluated_at < previous_run_at and get_revisable_deadlines(record, now, policy)
            for record in records.values()
        )
        fleet_input = add_revision_input(
            run, finished.classified, fleet_input, records, has_missed_run=has_missed_run
        )
        fleet_input = _drop_prevented_entries(fleet_input, records)
        write = status is RunStatus.STORED
        result = commit_decisions(context, fleet_input, fleet_record, records, write=write)
        if write:
            decisions = {decision.filler: decision for decision in enforced.decisions}
            get_decision = partial(_get_enforced_decision, decisions, enforced_input, policy, previous_run_at)
            tolerance_seconds = get_tolerance_seconds(enforced_input.policy, is_cron=False)
            diagnoses = diagnose_fillers(
                decisions, get_decision, loaded_orders, fleet_input, result, tolerance_seconds
            )
            context.store.put_diagnoses(list(diagnoses))
    except Exception as error:
        _logger.exception("The shadow policy's run failed")
        return ShadowReport(policy=policy.name, error=f"{type(error).__name__}: {error}")
    return compare_with_shadow(
        _get_states(enforced.decisions, status),
        _get_states(result.decisions, status),
        enforced_policy=enforced_input.policy,
        shadow_policy=policy,
        records=enforced.records,
        controls=controls,
        now=now,
    )


def _load_records(
    store: StateStore, enforced_store: StateStore, enforced: CommitResult, started_at: int
) -> dict[str, FillerRecord]:
    """A record that this policy has not evaluated yet is replaced by a copy of the enforced state."""
    records = store.list_records()
    for decision in enforced.decisions:
        filler, state, record = decision.filler, decision.before, records.get(decision.filler)
        if record and started_at <= record.state.last_evaluated_at:
            records[filler] = _mirror_commands(record, state)
            continue
        if (blocked_at := state.block_started_at) > started_at and not state.is_window_reset:
            # The live handler blocked it before this policy saw it. Start from the state before that block.
            events = enforced_store.list_events(filler, since=blocked_at, until=blocked_at)
            state = (
                next(
                    (event.before for event in events if event.by == LIVE_ACTOR and event.chain_id is None),
                    None,
                )
                or state
            )
        blocks = enforced.records.get(filler, FillerRecord()).revocable_blocks
        records[filler] = FillerRecord(
            state=state,
            revocable_blocks=tuple(
                block
                for block in blocks
                if block.blocked_until <= get_scope_state(state, block.before.chain_id).window_start
            ),
            version_token=record and record.version_token,
        )
    # No policy evaluates a retired filler, so these copies are never stored.
    return records | {
        filler: FillerRecord(state=record.state)
        for filler, record in enforced.records.items()
        if record.state.is_retired
    }


def _get_states(decisions: Sequence[FillerDecision], status: RunStatus) -> Mapping[str, FillerState]:
    return {
        decision.filler: decision.before if status is RunStatus.STOPPED else decision.state
        for decision in decisions
    }


def _mirror_commands(record: FillerRecord, enforced: FillerState) -> FillerRecord:
    """An operator who unblocked or exempted a filler would have done so under this policy too."""
    chains = tuple(
        _mirror_reset(chain, get_scope_state(enforced, chain.chain_id)) for chain in record.state.chains
    )
    state = replace(
        _mirror_reset(record.state, enforced),
        exempt_until=enforced.exempt_until,
        maintenance_until=enforced.maintenance_until,
        chains=chains,
    )
    return replace(record, state=state, past_blocks=apply_window_reset(record.past_blocks, state))


def _mirror_reset(state: FillerState, enforced: FillerState) -> FillerState:
    if enforced.is_window_reset and enforced.window_start > state.block_started_at:
        return replace(reset_scoring_window(state, enforced.window_start), blocked_until=0)
    return state


def _get_enforced_decision(
    decisions: Mapping[str, FillerDecision],
    enforced_input: FleetInput,
    shadow_policy: Policy,
    previous_run_at: int,
    shadow: FillerDecision,
) -> EnforcedDecision:
    decision, now, policy = decisions[shadow.filler], enforced_input.now, enforced_input.policy
    is_live_block = decision.before.is_blocked(now) and decision.before.block_started_at > previous_run_at
    return EnforcedDecision(
        at=now,
        state=decision.state,
        is_due=is_live_block or decision.action in ESCALATIONS,
        is_withheld=decision.action is Action.WITHHELD,
        list_hypotheses=lambda _: [
            [
                Substitution(
                    Cause.INCIDENT,
                    {"policy": replace(shadow_policy, incident_detection=policy.incident_detection)},
                ),
                Substitution(Cause.POLICY_SETTING, {"policy": policy}),
                Substitution(
                    Cause.LIVE_HANDLER if is_live_block else Cause.EARLIER_DIFFERENCE,
                    {"state": decision.before, "prevented_spans": ()},
                ),
            ]
        ],
    )
