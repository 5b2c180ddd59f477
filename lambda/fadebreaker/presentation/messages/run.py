"""The note and the warnings of a run."""

from msgspec.structs import replace

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.presentation.health_warnings import list_health_warnings
from fadebreaker.presentation.phrases import PREVIEW_NOTICE
from fadebreaker.services.sweep.report import RunReport, RunStatus


def render_run_report(report: RunReport, policy: Policy, *, is_preview: bool) -> RunReport:
    health_warnings = list_health_warnings(report.health, report.counts, policy) if report.health else []
    note = _describe_outcome(report, is_preview=is_preview)
    return replace(report, note=note, warnings=[*health_warnings, *report.warnings])


def _describe_outcome(report: RunReport, *, is_preview: bool) -> str:
    stop = report.stop
    stop_text = f"Stopped by {stop.by} since {format_timestamp(stop.at)} ({stop.reason})" if stop else ""
    if is_preview:
        return f"{PREVIEW_NOTICE} {stop_text}." if stop else PREVIEW_NOTICE
    if report.outcome is RunStatus.DRY_RUN:
        return "Dry run: these decisions are stored for `compare`, and are not enforced."
    if report.last_run:
        return (
            f"No new order is older than grace_seconds since the run at {format_timestamp(report.last_run)}."
        )
    if interruption := report.interruption:
        return (
            f"The controls changed during this run ({', '.join(interruption.events) or 'see the log'}), "
            f"so {interruption.unstored_count} of its decisions were not stored. The next run decides again."
        )
    return f"{stop_text}: no filler was changed." if stop else ""
