"""`fades_until_block` for `status`, which reads orders only if the last run's results are outdated."""

from collections.abc import Sequence

from msgspec.structs import replace

from fadebreaker.domain.decisions.headroom import can_be_blocked, compute_headroom
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.window import SlidingWindow
from fadebreaker.services.context import AppContext
from fadebreaker.services.records import FleetRecord
from fadebreaker.services.sweep.plan import FillerDecision
lazy from fadebreaker.services.preview import load_stored_windows


def add_headroom(
    context: AppContext,
    fleet_record: FleetRecord,
    decisions: Sequence[FillerDecision],
    now: int,
    policy: Policy,
) -> list[FillerDecision]:
    """`decisions` are from `get_stored_decision`."""
    last_run = fleet_record.last_run
    if not decisions or (last_run and last_run.at > now):
        return list(decisions)
    fleet_windows = None
    if last_run and last_run.controls_version != fleet_record.controls.version:  # as after an excuse
        fleet_windows = load_stored_windows(context, fleet_record, now, policy)
    empty_window = SlidingWindow(policy)

    def get_fades_until_block(decision: FillerDecision) -> int | None:
        state, details = decision.state, decision.details
        if not can_be_blocked(state, now):
            return None
        if fleet_windows:
            window = fleet_windows.windows.get(decision.filler, empty_window)
            return compute_headroom(window, state, now, policy, details.headroom if details else None)
        if details and not (state.is_window_reset and state.window_start >= details.at):
            return details.headroom
        return compute_headroom(empty_window, state, now, policy)

    return [replace(decision, fades_until_block=get_fades_until_block(decision)) for decision in decisions]
