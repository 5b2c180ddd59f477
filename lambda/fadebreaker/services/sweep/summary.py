"""Builds the report of a run."""

from collections.abc import Sequence

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.services.audit_text import list_health_warnings
from fadebreaker.services.sweep.last_run import FinishedRun
from fadebreaker.services.sweep.report import (
    RunReport,
    RunStatus,
    ShadowReport,
    build_filler_reports,
    list_invalid_records,
    list_revoked_fillers,
)
from fadebreaker.services.sweep.start import Run


def build_run_report(
    run: Run, finished: FinishedRun, warnings: Sequence[str], shadow: ShadowReport | None
) -> RunReport:
    now, policy, result = run.now, run.context.policy, finished.result
    fleet_input = finished.classified.fleet_input
    counts, invalid_records = fleet_input.fleet_windows.counts, list_invalid_records(result.records, now)
    return RunReport(
        now=now,
        policy=policy.name,
        outcome=finished.status,
        note=_describe_run(run, finished),
        fillers=build_filler_reports(
            result.committed, result.uncommitted, now, policy, hypothetical=run.is_preview
        ),
        counts=counts,
        health=finished.health,
        bad_state_rows=len(invalid_records),
        warnings=[
            *list_health_warnings(finished.health, counts, policy),
            *finished.classified.loaded_orders.problems,
            *invalid_records,
            *warnings,
        ],
        shadow=shadow,
        incidents=fleet_input.controls.list_incidents(now - policy.window_seconds),
        revoked=list_revoked_fillers(result.decisions if run.is_preview else result.committed),
    )


def build_skipped_report(run: Run) -> RunReport:
    assert run.fleet_record.last_run
    last_run_time = format_timestamp(run.fleet_record.last_run.at)
    return RunReport(
        now=run.now,
        policy=run.context.policy.name,
        outcome=RunStatus.SKIPPED,
        note=f"No new order is older than grace_seconds since the run at {last_run_time}.",
        fillers=[],
        counts=OrderCounts(),
        incidents=(),
    )


def _describe_run(run: Run, finished: FinishedRun) -> str:
    controls = finished.classified.fleet_input.controls
    stop = controls.stop
    stop_text = f"Stopped by {stop.by} since {format_timestamp(stop.at)} ({stop.reason})" if stop else ""
    match finished.status:
        case RunStatus.DRY_RUN if run.is_preview:
            return "Dry run: nothing was stored." + (f" {stop_text}." if stop else "")
        case RunStatus.DRY_RUN:
            return "Dry run: these decisions are stored for `compare`, and are not enforced."
        case RunStatus.INTERRUPTED:
            names = [
                event.event
                for event in run.context.store.list_events(None, limit=20)
                if event.controls_after and event.controls_after.version > controls.version
            ]
            return (
                f"The controls changed during this run ({', '.join(reversed(names[:3])) or 'see the log'}), "
                f"so {len(finished.result.uncommitted)} of its decisions were not stored. "
                "The next run decides again."
            )
        case RunStatus.STOPPED:
            return f"{stop_text}: no filler was changed."
        case _:
            return ""
