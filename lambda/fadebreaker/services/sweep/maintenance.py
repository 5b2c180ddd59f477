"""Starts planned maintenance. It precedes the read of the source, so an outage cannot delay it."""

from functools import partial

from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.events import SWEEP_ACTOR
from fadebreaker.services.history.reading import read_fleet_record
from fadebreaker.services.maintenance import plan_maintenance
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.sweep.start import Run


def start_due_maintenance(run: Run) -> Run:
    """Makes no request unless an occurrence is due. A stop does not apply, as to any operator's block."""
    context, now, policy = run.context, run.now, run.context.policy
    due_fillers = {
        schedule.filler
        for schedule in run.fleet_record.controls.maintenance
        if schedule.is_due(now, policy.period_seconds)
    }
    if run.is_preview or not due_fillers:
        return run

    def commit_start(filler: str) -> None:
        controls, record = context.store.get_fleet_record().controls, context.store.get_record(filler)
        transaction = plan_maintenance(controls, filler, record, now, policy, SWEEP_ACTOR)
        commit_and_publish(context, transaction)

    for filler in sorted(due_fillers):
        retry_on_conflict(partial(commit_start, filler))
    return replace(run, fleet_record=read_fleet_record(context))
