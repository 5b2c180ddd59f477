"""Stores the record of the last run, with the snapshots and the statistics that belong to it."""

from contextlib import suppress

from msgspec.structs import replace

from fadebreaker.common.errors import ServiceUnavailableError, WriteConflictError
from fadebreaker.domain.decisions.fleet import compute_block_quota
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.domain.health import Health
from fadebreaker.services.comparison.shadow import get_shadow_start
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.recording import commit_with_statistics
from fadebreaker.services.policy_changes import build_policy_events
from fadebreaker.services.records import FleetRecord, LastRun, Transaction, get_last_foreign_write
from fadebreaker.services.sweep.commit import CommitResult
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.plan import FleetInput
lazy from fadebreaker.services.snapshots import build_snapshots


def commit_last_run(
    context: AppContext,
    fleet_input: FleetInput,
    health: Health,
    result: CommitResult,
    cutoff_time: int,
    loaded_orders: LoadedOrders,
    initial_record: FleetRecord,
) -> bool:
    """Return False if the controls have changed since the run read them."""
    controls, now, previous_run = fleet_input.controls, fleet_input.now, initial_record.last_run
    # The live handler needs the snapshots, and so does `resume` if a block may be due.
    has_snapshots = bool(
        context.live or controls.stop or any(each.action is Action.WITHHELD for each in result.decisions)
    )
    if has_snapshots:
        snapshots = build_snapshots(fleet_input, result.records.keys())
        context.store.put_snapshots(snapshots, expires=now + context.ttl_seconds)
    fade_count = sum(each.faded for each in fleet_input.fleet_windows.finished) if context.live else 0
    last_run = LastRun(
        at=now,
        cutoff_time=cutoff_time,
        policy=context.policy,
        shadow_policy=context.shadow_policy,
        shadow_started_at=get_shadow_start(previous_run, context.shadow_policy, now),
        counts=fleet_input.fleet_windows.counts,
        health=health,
        controls_version=controls.version,
        filler_count=result.filler_count,
        block_limit=result.block_limit,
        has_snapshots=has_snapshots,
        stopped=controls.stop is not None,
        foreign_write_at=max(
            get_last_foreign_write(result.records, now), previous_run.foreign_write_at if previous_run else 0
        ),
        fades_per_second=fade_count / context.policy.window_seconds,
    )
    events = build_policy_events(previous_run, last_run)
    return commit_with_statistics(
        context,
        Transaction(controls_version=controls.version, last_run=last_run, fleet_events=events),
        now=now,
        loaded_orders=loaded_orders,
        fleet_windows=fleet_input.fleet_windows,
        initial_record=initial_record,
    )


def renew_block_quota(context: AppContext, now: int) -> None:
    """Return ended blocks to the live handler's quota, which a long source outage would otherwise use up."""
    with suppress(WriteConflictError, ServiceUnavailableError):
        fleet_record = context.store.get_fleet_record()
        if last_run := fleet_record.last_run:
            states = (record.state for record in context.store.list_records().values())
            blocked_count = sum(
                state.is_blocked(now) and (not state.has_manual_end or state.last_evaluated_at >= last_run.at)
                for state in states
            )
            quota = compute_block_quota(
                filler_count=last_run.filler_count, blocked_count=blocked_count, policy=context.policy
            )
            last_run = replace(last_run, block_limit=fleet_record.blocks_started + quota)
            context.commit(Transaction(controls_version=fleet_record.controls.version, last_run=last_run))
