"""One decision for every filler, under the fleet cap. Sweeps, previews, the shadow and the replay call it."""

from collections.abc import Iterable, Mapping
from math import ceil

from msgspec import Struct

from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Action, Decision, decide_transition, withhold_block
from fadebreaker.domain.orders.window import SlidingWindow


class FleetDecision(Struct, frozen=True):
    decisions: dict[str, Decision]
    block_quota: int  # how many new blocks the fleet cap allowed, including those in `decisions`
    filler_count: int  # those that count towards the fleet cap


def decide_fleet(
    fillers: Iterable[str],
    windows: Mapping[str, SlidingWindow],
    states: Mapping[str, FillerState],
    *,
    now: int,
    loaded_through: int,
    policy: Policy,
    overdue: Mapping[str, OverdueOrders] = frozendict(),
) -> FleetDecision:
    """Decide for `fillers`. `windows` has every filler with orders, and `states` every blocked one too."""
    decisions = {
        filler: decide_transition(
            windows[filler], states[filler], now, loaded_through, policy, overdue.get(filler)
        )
        for filler in fillers
    }
    # A filler that was retired with a manual block counts on neither side of the cap.
    blocked = [
        filler
        for filler, state in states.items()
        if state.blocked_until > now and (filler in windows or not state.has_manual_end)
    ]
    filler_count = len(windows) + len([filler for filler in blocked if filler not in windows])
    block_quota = compute_block_quota(filler_count=filler_count, blocked_count=len(blocked), policy=policy)
    new_blocks = [filler for filler, decision in decisions.items() if decision.action is Action.BLOCK]
    if len(new_blocks) > block_quota:
        new_blocks.sort(key=lambda filler: (-get_max_fade_rate(decisions[filler]), filler))
        for filler in new_blocks[block_quota:]:
            decisions[filler] = withhold_block(decisions[filler])
    return FleetDecision(decisions, block_quota, filler_count)


def compute_block_quota(*, filler_count: int, blocked_count: int, policy: Policy) -> int:
    """Return how many more fillers may be blocked, of `filler_count` that are evaluated or blocked."""
    # Rounded first, so that floating-point error cannot turn two thirds of 3 into 3.
    cap = ceil(round(max(filler_count, 1) * policy.fleet_cap, 6))
    return max(0, cap - blocked_count)


def get_max_fade_rate(decision: Decision) -> float:
    return max(decision.scores.fade_rate, decision.scores.in_flight_rate)
