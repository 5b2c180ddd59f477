"""One decision for every filler, under the fleet cap. Sweeps, previews, the shadow and the replay call it."""

from collections.abc import Collection, Mapping, Set
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.decisions.chain_failure import detect_chain_failure, list_candidate_chains
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import get_scope_state, prune_chains, put_scope_state
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Action, Decision, decide_transition, withhold_block
from fadebreaker.domain.orders.window import SlidingWindow


class FleetDecision(Struct, frozen=True):
    decisions: dict[str, Decision]
    block_quota: int  # how many new blocks the fleet cap allowed, including those in `decisions`
    filler_count: int  # those that count towards the fleet cap
    chain_decisions: Mapping[str, list[Decision]]  # their states are in `before` of the filler's decision


def decide_fleet(
    fillers: Collection[str],
    windows: Mapping[str, SlidingWindow],
    states: Mapping[str, FillerState],
    *,
    now: int,
    loaded_through: int,
    policy: Policy,
    overdue: Mapping[str, OverdueOrders] = frozendict(),
) -> FleetDecision:
    """Decide for `fillers`. `windows` has every filler with orders, and `states` every blocked one too."""
    chain_decisions = {
        filler: _decide_chains(
            windows[filler], states[filler], now, loaded_through, policy, overdue.get(filler)
        )
        for filler in fillers
        if policy.chain_blocks or states[filler].chains
    }
    if chain_decisions:
        _apply_chain_caps(chain_decisions, windows, states, now, policy)
        states = {**states}
        for filler, filler_decisions in chain_decisions.items():
            for decision in filler_decisions:
                states[filler] = put_scope_state(states[filler], decision.state)
            if states[filler].chains:
                states[filler] = prune_chains(states[filler], now, policy)
    decisions = {
        filler: decide_transition(
            windows[filler], states[filler], now, loaded_through, policy, overdue.get(filler)
        )
        for filler in fillers
    }
    new_blocks = {filler for filler, decision in decisions.items() if decision.action is Action.BLOCK}
    # A manually blocked filler without orders counts on neither side of the cap.
    blocked = [
        filler
        for filler, state in states.items()
        if state.enforced_until > now
        and (filler in windows or not state.has_manual_end)
        and filler not in new_blocks
    ]
    filler_count = len(windows) + len([filler for filler in blocked if filler not in windows])
    block_quota = compute_block_quota(filler_count=filler_count, blocked_count=len(blocked), policy=policy)
    if len(new_blocks) > block_quota:
        # A filler in maintenance is unavailable whether or not it is blocked, so it takes the quota first.
        ranks = (
            (states[filler].maintenance_until <= now, -get_max_fade_rate(decisions[filler]), filler)
            for filler in new_blocks
        )
        for _, _, filler in sorted(ranks)[block_quota:]:
            decisions[filler] = withhold_block(decisions[filler])
    return FleetDecision(decisions, block_quota, filler_count, chain_decisions)


def _decide_chains(
    window: SlidingWindow,
    state: FillerState,
    now: int,
    loaded_through: int,
    policy: Policy,
    overdue: OverdueOrders | None,
) -> list[Decision]:
    """Decide for each chain that is failing or recovering. Any other is unchanged, and costs no row write."""
    if state.is_superseded(now):
        return []
    recovering_ids = {chain.chain_id for chain in state.chains if _is_recovering(window, chain, now)}
    if state.exempt_until > now:  # an exemption covers every chain
        policy = replace(policy, chain_blocks=False)
    candidate_ids = (
        list_candidate_chains(window, state.evaluation_watermark) if policy.chain_blocks else set()
    )
    chains = [
        replace(get_scope_state(state, chain_id), evaluation_watermark=state.evaluation_watermark)
        for chain_id in sorted(filter(None, recovering_ids | candidate_ids))
    ]
    return [
        decide_transition(window, chain, now, loaded_through, policy, overdue)
        for chain in chains
        if chain.chain_id in recovering_ids
        or (not chain.is_blocked(now) and detect_chain_failure(window, chain, now, policy, overdue))
    ]


def _is_recovering(window: SlidingWindow, chain: FillerState, now: int) -> bool:
    """Whether `chain` has a level, and orders that its recovery has not counted."""
    return (
        chain.level > 0
        and not chain.is_blocked(now)
        and any(
            order.order.chain_id == chain.chain_id
            for order in window.list_all_orders(chain.recovery_watermark)
        )
    )


def _apply_chain_caps(
    chain_decisions: Mapping[str, list[Decision]],
    windows: Mapping[str, SlidingWindow],
    states: Mapping[str, FillerState],
    now: int,
    policy: Policy,
) -> None:
    """Replace in `chain_decisions` the blocks that exceed their chain's cap, keeping the highest rates."""
    new_blocks = sorted(
        (-decision.scores.fade_rate, filler, index)
        for filler, decisions in chain_decisions.items()
        for index, decision in enumerate(decisions)
        if decision.action is Action.BLOCK
    )
    quotas: dict[int | None, int] = {}
    for _, filler, index in new_blocks:
        decision = chain_decisions[filler][index]
        if (chain_id := decision.state.chain_id) not in quotas:
            active_fillers = list_active_fillers(windows, chain_id)
            quotas[chain_id] = compute_chain_quota(chain_id, active_fillers, states, now, policy)
        if states[filler].enforced_until > now:  # the chain has already lost this filler
            continue
        if quotas[chain_id]:
            quotas[chain_id] -= 1
        else:
            chain_decisions[filler][index] = withhold_block(decision)


def list_active_fillers(windows: Mapping[str, SlidingWindow], chain_id: int | None) -> set[str]:
    return {
        filler
        for filler, window in windows.items()
        if any(order.order.chain_id == chain_id for order in window.list_all_orders())
    }


def compute_chain_quota(
    chain_id: int | None,
    active_fillers: Set[str],
    states: Mapping[str, FillerState],
    now: int,
    policy: Policy,
) -> int:
    """Return how many more fillers may be blocked on a chain. `active_fillers` have orders on it."""
    blocked = {
        filler
        for filler, state in states.items()
        if (state.enforced_until > now and filler in active_fillers)
        or (state.chains and get_scope_state(state, chain_id).is_blocked(now))
    }
    filler_count = len(blocked | active_fillers)
    return compute_block_quota(filler_count=filler_count, blocked_count=len(blocked), policy=policy)


def compute_block_quota(*, filler_count: int, blocked_count: int, policy: Policy) -> int:
    """Return how many more fillers may be blocked, of `filler_count` that are evaluated or blocked."""
    # Rounded first, so that floating-point error cannot turn two thirds of 3 into 3.
    cap = ceil(round(max(filler_count, 1) * policy.fleet_cap, 6))
    return max(0, cap - blocked_count)


def get_max_fade_rate(decision: Decision) -> float:
    return max(decision.scores.fade_rate, decision.scores.in_flight_rate)
