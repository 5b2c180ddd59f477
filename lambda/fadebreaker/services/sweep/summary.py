"""Builds the report of a run."""

from collections.abc import Sequence

from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.services.sweep.last_run import FinishedRun
from fadebreaker.services.sweep.report import (
    Interruption,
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
        stop=fleet_input.controls.stop,
        interruption=_build_interruption(run, finished) if finished.status is RunStatus.INTERRUPTED else None,
        fillers=build_filler_reports(
            result.committed, result.uncommitted, now, policy, hypothetical=run.is_preview
        ),
        counts=counts,
        health=finished.health,
        bad_state_rows=len(invalid_records),
        warnings=[
            *finished.classified.loaded_orders.problems,
            *invalid_records,
            *warnings,
        ],
        shadow=shadow,
        incidents=fleet_input.controls.list_applied_incidents(policy, now - policy.window_seconds),
        revoked=list_revoked_fillers(result.decisions if run.is_preview else result.committed),
    )


def build_skipped_report(run: Run) -> RunReport:
    assert run.fleet_record.last_run
    return RunReport(
        now=run.now,
        policy=run.context.policy.name,
        outcome=RunStatus.SKIPPED,
        last_run=run.fleet_record.last_run.at,
        fillers=[],
        counts=OrderCounts(),
        incidents=(),
    )


def _build_interruption(run: Run, finished: FinishedRun) -> Interruption:
    version = finished.classified.fleet_input.controls.version
    events = [
        event.event
        for event in run.context.store.list_events(None, limit=20)
        if event.controls_after and event.controls_after.version > version
    ]
    return Interruption(events=events[:3][::-1], unstored_count=len(finished.result.uncommitted))
