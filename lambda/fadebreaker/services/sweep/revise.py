"""Selects the fillers whose blocks a sweep decides again, and loads their orders.

A change is new until a run that follows it has stored all its decisions, so an interrupted run loses none.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.decisions.scopes import has_newly_attributed_fades
from fadebreaker.services.history.revision_input import get_revisable_deadlines, load_revision_input
from fadebreaker.services.records import FillerRecord
from fadebreaker.services.sweep.classify import ClassifiedOrders
from fadebreaker.services.sweep.plan import FleetInput
from fadebreaker.services.sweep.start import Run


def add_revision_input(
    run: Run,
    classified: ClassifiedOrders,
    fleet_input: FleetInput,
    records: Mapping[str, FillerRecord],
    *,
    has_missed_run: bool = False,
) -> FleetInput:
    """`fleet_input` and `records` are those of the enforced or of the shadow policy."""
    now, policy, controls, last_run = (
        run.now,
        fleet_input.policy,
        fleet_input.controls,
        run.fleet_record.last_run,
    )
    is_behind = has_missed_run or not last_run or last_run.stopped or last_run.health.lacks_orders
    has_new_excuses = bool(
        is_behind
        or classified.incident_update
        or (last_run and last_run.controls_version != controls.version)
    )
    excuses = controls.list_excuses(policy) if has_new_excuses else []
    new_entries = classified.loaded_orders.new_entries
    oldest_new_deadlines: dict[str, int] = {}
    for entry in new_entries.values():
        if entry.known_at and not entry.order.is_unreadable:
            oldest_deadline = oldest_new_deadlines.get(entry.filler, MAX_TIMESTAMP)
            oldest_new_deadlines[entry.filler] = min(entry.order.deadline, oldest_deadline)

    selected, since = {}, now
    for filler, record in records.items():
        if (deadlines := get_revisable_deadlines(record, now, policy)) and (
            is_behind
            or has_newly_attributed_fades(record.state)
            or any(_may_cover(excuse, filler, deadlines) for excuse in excuses)
            or any(
                oldest_new_deadlines.get(owner, MAX_TIMESTAMP) < deadlines.stop
                for owner in (filler, *record.former_ids)
            )
        ):
            selected[filler], since = record, min(since, deadlines.start)
    if not selected:
        return fleet_input
    coverage = fleet_input.fleet_windows.coverage
    revision_input = load_revision_input(
        run.context, selected, since=since, now=now, coverage=coverage, new_entries=new_entries
    )
    return replace(fleet_input, revision_input=replace(revision_input, has_new_excuses=has_new_excuses))


def _may_cover(excuse: Excuse, filler: str, deadlines: range) -> bool:
    return (
        excuse.filler in (None, filler)
        and excuse.is_in_force(deadlines.start)
        and (bool(excuse.order_ids) or excuse.start < deadlines.stop)
    )
