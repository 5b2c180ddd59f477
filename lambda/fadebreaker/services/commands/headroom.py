"""How close a filler is to a block, for `status` and `explain`."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.decisions.headroom import can_be_blocked, compute_headroom
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import select_window
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Reason, decide_transition, list_counted_fades
from fadebreaker.domain.orders.window import SlidingWindow
from fadebreaker.services.commands.summaries import FadedOrder
from fadebreaker.services.context import AppContext
from fadebreaker.services.records import FleetRecord
from fadebreaker.services.sweep.plan import FillerDecision
lazy from fadebreaker.services.preview import load_stored_windows


class WindowSummary(Struct, frozen=True, kw_only=True):
    """The default is for a time whose window is not known."""

    fades_until_block: int | None = None
    counted_fades: list[FadedOrder] = []  # newest first
    oldest_fade_expires_at: int | None = None


def summarize_window(
    context: AppContext, fleet_record: FleetRecord, filler: str, state: FillerState, now: int, policy: Policy
) -> WindowSummary:
    """Score the filler's stored orders under the current controls."""
    if state.is_blocked(now) or not (
        fleet_windows := load_stored_windows(context, fleet_record, now, policy, filler)
    ):
        return WindowSummary()
    window = fleet_windows.windows.get(filler, SlidingWindow(policy))
    decision = decide_transition(window, state, now, now, policy)
    fades = list_counted_fades(select_window(window, state, policy), decision, Reason.FADE_RATE)
    return WindowSummary(
        fades_until_block=compute_headroom(window, state, now, policy)
        if can_be_blocked(state, now)
        else None,
        counted_fades=[FadedOrder.from_order(fade.order) for fade in reversed(fades)],
        oldest_fade_expires_at=fades[0].deadline + policy.window_seconds + 1 if fades else None,
    )


def add_headroom(
    context: AppContext,
    fleet_record: FleetRecord,
    decisions: Sequence[FillerDecision],
    now: int,
    policy: Policy,
) -> list[FillerDecision]:
    """`decisions` are from `get_stored_decision`. Orders are read only if the stored headroom is outdated."""
    last_run = fleet_record.last_run
    if not (decisions and last_run and last_run.at <= now):
        return list(decisions)
    fleet_windows = None
    # An excuse changes the controls' version.
    if last_run.controls_version != fleet_record.controls.version or any(
        _has_chain_change(decision.state, last_run.at, now) for decision in decisions
    ):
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


def _has_chain_change(state: FillerState, since: int, now: int) -> bool:
    """Whether a chain's block has ended since `since`, or a command has blocked or reset the chain."""
    return any(
        since <= time <= now
        for chain in state.chains
        for time in (chain.window_start, *(chain.manual_block or ()))
    )
