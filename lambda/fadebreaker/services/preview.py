"""What a run would decide now, on the snapshots that the last run stored."""

from collections.abc import Mapping

from fadebreaker.domain.orders.aggregation import build_windows
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.services.context import AppContext
from fadebreaker.services.records import FillerRecord, FleetRecord
from fadebreaker.services.sweep.plan import FillerDecision, FleetInput, plan_run


def preview_decisions(
    context: AppContext, fleet_record: FleetRecord, records: Mapping[str, FillerRecord], now: int
) -> list[FillerDecision]:
    """Empty if the last run stored no snapshots. It stores them whenever it leaves a block unapplied."""
    if not (last_run := fleet_record.last_run) or not last_run.has_snapshots:
        return []
    known_orders = [
        (snapshot.filler, order)
        for snapshot in context.store.list_snapshots()
        for order in snapshot.orders
        if order.is_outcome_reported
    ]
    policy, controls = context.get_policy(fleet_record), fleet_record.controls
    fleet_windows = build_windows(
        [order for _, order in known_orders],
        coverage=Coverage(loaded_through=last_run.health.loaded_through, reported_through=now),
        directory={order.address: filler for filler, order in known_orders},
        excuses=controls.list_excuses(policy),
        now=now,
        policy=policy,
    )
    fleet_input = FleetInput(fleet_windows=fleet_windows, controls=controls, now=now, policy=policy)
    return plan_run(fleet_input, records).decisions
