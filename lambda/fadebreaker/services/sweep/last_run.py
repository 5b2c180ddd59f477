"""Stores the record of the last run."""

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.errors import WriteConflictError
from fadebreaker.domain.health import Health, check_health, count_unenforced_orders
from fadebreaker.services.policy_changes import build_policy_events
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.records import LastRun, Transaction, get_last_foreign_write, get_shadow_start
from fadebreaker.services.sweep.classify import ClassifiedOrders
from fadebreaker.services.sweep.commit import CommitResult
from fadebreaker.services.sweep.report import RunStatus
from fadebreaker.services.sweep.start import Run


class FinishedRun(Struct, frozen=True, kw_only=True):
    classified: ClassifiedOrders
    result: CommitResult
    health: Health
    status: RunStatus


def finish_run(run: Run, classified: ClassifiedOrders, result: CommitResult) -> FinishedRun:
    fleet_input = classified.fleet_input
    health = replace(
        check_health(fleet_input.fleet_windows, run.now, fleet_input.policy),
        feed=classified.feed_health,
        unanswered_count=classified.loaded_orders.unanswered_count,
        unreadable_bucket_count=classified.loaded_orders.unreadable_bucket_count,
        lacks_orders=classified.loaded_orders.lacks_orders,
        unenforced_orders=count_unenforced_orders(
            fleet_input.fleet_windows, classified.block_spans, classified.chain_spans
        ),
    )
    is_stored = not (run.is_preview or result.is_interrupted) and _commit_last_run(
        run, classified, health, result
    )
    if run.is_preview or run.context.is_dry_run_stack:
        status = RunStatus.DRY_RUN
    elif not is_stored:
        status = RunStatus.INTERRUPTED
    else:
        status = RunStatus.STOPPED if fleet_input.controls.stop else RunStatus.STORED
    return FinishedRun(classified=classified, result=result, health=health, status=status)


def _commit_last_run(run: Run, classified: ClassifiedOrders, health: Health, result: CommitResult) -> bool:
    """Return False if the controls have changed since the run read them."""
    context, fleet_input, now = run.context, classified.fleet_input, run.now
    controls, previous_run = fleet_input.controls, run.fleet_record.last_run
    fade_count = (
        sum(classified.faded for classified in fleet_input.fleet_windows.finished)
        if context.settings.live
        else 0
    )
    last_run = LastRun(
        at=now,
        cutoff_time=run.cutoff_time,
        policy=context.policy,
        shadow_policy=context.settings.shadow_policy,
        shadow_started_at=get_shadow_start(previous_run, context.settings.shadow_policy, now),
        first_run_at=previous_run.first_run_at if previous_run else now,
        counts=fleet_input.fleet_windows.counts,
        health=health,
        controls_version=controls.version,
        filler_count=result.filler_count,
        block_limit=result.block_limit,
        has_snapshots=False,
        stopped=controls.stop is not None,
        foreign_write_at=max(
            get_last_foreign_write(result.records, now), previous_run.foreign_write_at if previous_run else 0
        ),
        bursts=tuple(classified.bursts),
        fades_per_second=fade_count / context.policy.window_seconds,
        coverage=replace(fleet_input.fleet_windows.coverage, unanswered_hashes=frozenset()),
    )
    events = build_policy_events(previous_run, last_run)
    try:
        commit_and_publish(
            context, Transaction(controls_version=controls.version, last_run=last_run, fleet_events=events)
        )
    except WriteConflictError:  # otherwise a later run is stored
        return context.store.get_fleet_record().controls.version == controls.version
    return True
