"""What a run would decide now, on the orders that the last run stored."""

from collections.abc import Mapping

from msgspec.structs import replace

from fadebreaker.domain.orders.aggregation import build_windows
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.reading import load_window, read_fleet_record
from fadebreaker.services.records import FillerRecord, FleetRecord
from fadebreaker.services.sweep.plan import FillerDecision, FleetInput, plan_run


def preview_decisions(
    context: AppContext, fleet_record: FleetRecord, records: Mapping[str, FillerRecord], now: int
) -> list[FillerDecision]:
    """Empty if no run is stored, or if a part of the window is unreadable."""
    if not (last_run := fleet_record.last_run):
        return []
    policy, controls = context.get_policy(fleet_record), fleet_record.controls
    history = load_window(context, read_fleet_record(context), now - policy.window_seconds, now)
    if history.unreadable_spans or not history.entries:
        return []
    entries = history.entries.values()
    orders, coverage = [entry.order for entry in entries], last_run.coverage
    if coverage is None:  # format 1 has only which outcomes were known
        orders = [replace(entry.order, is_outcome_reported=True) for entry in entries if entry.known_at]
        coverage = Coverage(loaded_through=last_run.health.loaded_through, reported_through=now)
    fleet_windows = build_windows(
        orders,
        coverage=coverage,
        directory={entry.order.address: entry.filler for entry in entries},
        excuses=controls.list_excuses(policy),
        now=now,
        policy=policy,
    )
    fleet_input = FleetInput(fleet_windows=fleet_windows, controls=controls, now=now, policy=policy)
    return plan_run(fleet_input, records).decisions
