"""What a run would decide now, on the orders that the last run stored."""

from collections.abc import Mapping

from msgspec.structs import replace

from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.aggregation import FleetWindows, build_windows
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.reading import load_window, read_fleet_record
from fadebreaker.services.records import FillerRecord, FleetRecord
from fadebreaker.services.sweep.plan import FillerDecision, FleetInput, plan_run


def preview_decisions(
    context: AppContext, fleet_record: FleetRecord, records: Mapping[str, FillerRecord], now: int
) -> list[FillerDecision]:
    """Empty if no run is stored, or if a part of the window is unreadable."""
    policy, controls = context.get_policy(fleet_record), fleet_record.controls
    fleet_windows = load_stored_windows(context, fleet_record, now, policy)
    if not (fleet_windows and fleet_windows.counts.read):
        return []
    fleet_input = FleetInput(fleet_windows=fleet_windows, controls=controls, now=now, policy=policy)
    return plan_run(fleet_input, records).decisions


def load_stored_windows(
    context: AppContext, fleet_record: FleetRecord, now: int, policy: Policy, filler: str | None = None
) -> FleetWindows | None:
    """Build the window of `filler`, or every window. None before a run, or if a part is unreadable."""
    if not (last_run := fleet_record.last_run):
        return None
    history = load_window(context, read_fleet_record(context), now - policy.window_seconds, now)
    if history.unreadable_spans:
        return None
    entries = [entry for entry in history.entries.values() if filler in (None, entry.filler)]
    orders, coverage = [entry.order for entry in entries], last_run.coverage
    if coverage is None:  # format 1 has only which outcomes were known
        orders = [replace(entry.order, is_outcome_reported=True) for entry in entries if entry.known_at]
        coverage = Coverage(loaded_through=last_run.health.loaded_through, reported_through=now)
    return build_windows(
        orders,
        coverage=coverage,
        directory={entry.order.address: entry.filler for entry in entries},
        excuses=fleet_record.controls.list_excuses(policy),
        now=now,
        policy=policy,
    )
