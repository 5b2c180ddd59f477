"""The scheduled run, in one direction: load, classify, detect incidents, decide, commit, publish."""

from msgspec.structs import replace

from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.feed_health import FeedHealth, check_feed, distrust_biased_messages
from fadebreaker.domain.health import check_health, count_unenforced_orders
from fadebreaker.domain.orders.aggregation import FleetWindows, OrderCounts
from fadebreaker.services.audit_text import list_health_warnings
from fadebreaker.services.comparison.shadow import drop_prevented_orders, run_shadow_policy
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.recording import list_statistics_keys
from fadebreaker.services.records import FleetRecord
from fadebreaker.services.sweep.commit import CommitResult, commit_decisions
from fadebreaker.services.sweep.detect import update_incidents
from fadebreaker.services.sweep.last_run import commit_last_run, renew_block_quota
from fadebreaker.services.sweep.load import LoadedOrders, load_orders
from fadebreaker.services.sweep.plan import FleetInput
from fadebreaker.services.sweep.reconcile import group_addresses, reconcile_records
from fadebreaker.services.sweep.report import (
    RunReport,
    RunStatus,
    build_filler_reports,
    list_invalid_records,
    list_revoked_fillers,
)
lazy from fadebreaker.services.comparison.cron import follow_cron, record_cron_differences


def run_sweep(context: AppContext, *, dry_run: bool = False) -> RunReport:
    """Events are published after each transaction, so a run that fails still reports what it stored."""
    store, policy, now = context.store, context.policy, context.clock()
    fleet_record = initial_record = store.get_fleet_record(list_statistics_keys(context, now))
    last_run = fleet_record.last_run
    cron_observation = None
    if context.cron and not dry_run:
        cron_observation = follow_cron(store, context.cron, now, is_first_run=not last_run)
    elif context.cron and not last_run:  # nothing has been copied from the cron's rows yet
        context = replace(context, store=context.cron.rows)
    cutoff_time = now - policy.grace_seconds if context.live else now
    if context.live and not dry_run and last_run and cutoff_time <= last_run.cutoff_time:
        return _build_skipped_report(policy.name, now, last_run.at)

    try:
        loaded_orders = load_orders(context, now, cutoff_time, cache_statuses=not dry_run)
    except ServiceUnavailableError:
        if context.live and not dry_run:
            renew_block_quota(context, now)
        raise
    if context.live:  # otherwise a live block during the query would count here and in the records
        fleet_record = replace(fleet_record, blocks_started=store.get_fleet_record().blocks_started)
    write = not (dry_run or fleet_record.controls.stop)
    addresses = group_addresses(loaded_orders.directory)
    fleet = reconcile_records(context, fleet_record, addresses, now, write=write)
    fleet_record = fleet.fleet_record

    all_orders = loaded_orders
    if context.cron:
        loaded_orders = drop_prevented_orders(all_orders, fleet.records)
    loaded_orders, fleet_windows, feed_health = _classify_orders(context, loaded_orders, fleet_record, now)
    fleet_input = FleetInput(
        fleet_windows=fleet_windows,
        controls=fleet_record.controls,
        now=now,
        policy=policy,
        addresses=addresses,
    )
    if not (last_run and last_run.at > now):  # a later run has seen more of every incident
        fleet_input = _apply_incidents(context, fleet_input, loaded_orders, write=not dry_run)
    fleet_windows, controls = fleet_input.fleet_windows, fleet_input.controls
    fleet_record = replace(fleet_record, controls=controls)
    result = commit_decisions(context, fleet_input, fleet_record, fleet.records, write=write)

    health = replace(
        check_health(fleet_windows, now, policy),
        feed=feed_health,
        unanswered_count=loaded_orders.unanswered_count,
        unenforced_orders=count_unenforced_orders(
            fleet_windows, {filler: record.block_spans for filler, record in fleet.records.items()}
        ),
    )
    is_interrupted = result.is_interrupted or not (
        dry_run
        or commit_last_run(context, fleet_input, health, result, cutoff_time, loaded_orders, initial_record)
    )
    status, note = _describe_run(context, controls, result, dry_run=dry_run, is_interrupted=is_interrupted)
    shadow_report = None
    if (shadow_policy := context.shadow_policy) and not is_interrupted:
        shadow_report = run_shadow_policy(
            context, shadow_policy, loaded_orders, fleet_input, result, status, last_run
        )
    if cron_observation:
        record_cron_differences(context, cron_observation, all_orders, fleet_input, result)
    invalid_records = list_invalid_records(result.records, now)
    return RunReport(
        now=now,
        policy=policy.name,
        outcome=status,
        note=note,
        fillers=build_filler_reports(result.committed, result.uncommitted, now, policy, hypothetical=dry_run),
        counts=fleet_windows.counts,
        health=health,
        bad_state_rows=len(invalid_records),
        warnings=[
            *list_health_warnings(health, fleet_windows.counts, policy),
            *loaded_orders.problems,
            *invalid_records,
            *fleet.warnings,
        ],
        shadow=shadow_report,
        incidents=controls.list_incidents(now - policy.window_seconds),
        revoked=list_revoked_fillers(result.decisions if dry_run else result.committed),
    )


def _classify_orders(
    context: AppContext, loaded_orders: LoadedOrders, fleet_record: FleetRecord, now: int
) -> tuple[LoadedOrders, FleetWindows, FeedHealth | None]:
    """Build the windows, and build them again without unconfirmed messages if the feed is biased."""
    policy, controls, coverage = context.policy, fleet_record.controls, loaded_orders.coverage
    fleet_windows = loaded_orders.build_windows(controls, now, policy)
    if not (context.live and context.source):
        return loaded_orders, fleet_windows, None
    previous = fleet_record.last_run.health if fleet_record.last_run else None
    counted_through = previous.loaded_through if previous else coverage.loaded_through - policy.period_seconds
    feed_health = check_feed(
        fleet_windows, loaded_orders.directory, previous.feed if previous else None, counted_through, policy
    )
    if (coverage := distrust_biased_messages(fleet_windows, feed_health)) != loaded_orders.coverage:
        loaded_orders = replace(loaded_orders, coverage=coverage)
        fleet_windows = loaded_orders.build_windows(controls, now, policy)
    return loaded_orders, fleet_windows, feed_health


def _apply_incidents(
    context: AppContext, fleet_input: FleetInput, loaded_orders: LoadedOrders, *, write: bool
) -> FleetInput:
    """Detect incidents, and build the windows again if that changes which fades are excused."""
    fleet_windows, now, policy = fleet_input.fleet_windows, fleet_input.now, fleet_input.policy
    controls = update_incidents(context, fleet_windows, fleet_input.controls, now, write=write)
    if controls.list_excuses(policy) != fleet_input.controls.list_excuses(policy):
        fleet_windows = loaded_orders.build_windows(controls, now, policy)
    return replace(fleet_input, controls=controls, fleet_windows=fleet_windows)


def _build_skipped_report(policy_name: str, now: int, last_run_time: int) -> RunReport:
    return RunReport(
        now=now,
        policy=policy_name,
        outcome=RunStatus.SKIPPED,
        note=f"No new order is older than grace_seconds since the run at {format_timestamp(last_run_time)}.",
        fillers=[],
        counts=OrderCounts(),
        incidents=(),
    )


def _describe_run(
    context: AppContext, controls: FleetControls, result: CommitResult, *, dry_run: bool, is_interrupted: bool
) -> tuple[RunStatus, str]:
    stop = controls.stop
    stop_text = f"Stopped by {stop.by} since {format_timestamp(stop.at)} ({stop.reason})" if stop else ""
    if dry_run:
        return RunStatus.DRY_RUN, "Dry run: nothing was stored." + (f" {stop_text}." if stop else "")
    if context.cron:
        return RunStatus.DRY_RUN, "Dry run: these decisions are stored for `compare`, and are not enforced."
    if is_interrupted:
        names = [
            event.event
            for event in context.store.list_events(None, limit=20)
            if event.controls_after and event.controls_after.version > controls.version
        ]
        return RunStatus.INTERRUPTED, (
            f"The controls changed during this run ({', '.join(reversed(names[:3])) or 'see the log'}), "
            f"so {len(result.uncommitted)} of its decisions were not stored. The next run decides again."
        )
    return (RunStatus.STOPPED, f"{stop_text}: no filler was changed.") if stop else (RunStatus.STORED, "")
