"""A filler's headroom: how many further consecutive fades would block it.

No rule is restated here. Hypothetical fades are added to a copy of the window, and `decide_fleet` decides.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.fleet import decide_fleet
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import get_scope_state
from fadebreaker.domain.decisions.scoring import Scores, are_clean_fills_missing
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Action, Decision
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow, create_order_stub

NEAR_THRESHOLD_FADE_COUNT = 2
WARNING_INTERVAL_SECONDS = 6 * HOUR
_BLOCK_ACTIONS = (Action.BLOCK, Action.WITHHELD)  # the fleet cap depends on other fillers, so it is ignored


def compute_headroom(
    window: SlidingWindow, state: FillerState, now: int, policy: Policy, estimate: int | None = None
) -> int | None:
    """Return the count for `now` or, for a blocked filler, for the end of its block. None if none blocks.

    The fades are on the filler's most recently used address, and on the next one when they fill its window.
    With chain blocks, they are on the chain that needs the fewest, and a block on that chain counts.
    A correct `estimate` shortens the search, and no `estimate` changes the result.
    """
    start = max(now, state.blocked_until, state.window_start)
    addresses = window.list_addresses() or [""]
    is_blocked_by = partial(_is_blocked_by, window, state, start, policy, addresses, None)
    headroom, limit = estimate, len(addresses) * policy.window_orders
    if not (estimate and is_blocked_by(estimate) and not is_blocked_by(estimate - 1)):
        headroom = _find_min_count(is_blocked_by, limit)
    for chain in _list_faded_chains(window, state) if policy.chain_blocks else ():
        limit = limit if headroom is None else headroom - 1
        # A first block needs fills on other chains between the fades, so only one more fade can cause it.
        chain_limit = limit if chain.level else min(limit, 1)
        is_blocked_by = partial(_is_blocked_by, window, state, start, policy, addresses, chain.chain_id)
        if chain_limit > 0 and not chain.is_blocked(start) and any(map(is_blocked_by, {1, chain_limit})):
            headroom = _find_min_count(is_blocked_by, chain_limit)
    return headroom


def _list_faded_chains(window: SlidingWindow, state: FillerState) -> list[FillerState]:
    """Return the state of each chain that has a stored one, or a fade."""
    chain_ids = {classified.order.chain_id for classified in window.list_all_orders() if classified.faded}
    chain_ids |= {chain.chain_id for chain in state.chains}
    return [get_scope_state(state, chain_id) for chain_id in sorted(filter(None, chain_ids))]


def _is_blocked_by(
    window: SlidingWindow,
    state: FillerState,
    start: int,
    policy: Policy,
    addresses: Sequence[str],
    chain_id: int | None,
    fade_count: int,
) -> bool:
    """Whether a sweep just after `start` blocks the filler, if it has faded `fade_count` orders by then."""
    deadline, sweep_time = start + 1, start + 2
    window = window.copy_at(sweep_time)
    for address, added_count in zip(addresses, range(0, fade_count, policy.window_orders), strict=False):
        fade = ClassifiedOrder(deadline, deadline, True, create_order_stub(address, chain_id))
        for _ in range(min(fade_count - added_count, policy.window_orders)):
            window.add_order(fade)
    fleet = decide_fleet(
        [""], {"": window}, {"": state}, now=sweep_time, loaded_through=sweep_time, policy=policy
    )
    return any(
        decision.action in _BLOCK_ACTIONS and decision.state.chain_id in (None, chain_id)
        for decision in (fleet.decisions[""], *fleet.chain_decisions.get("", ()))
    )


def _find_min_count(is_blocked_by: Callable[[int], bool], limit: int) -> int | None:
    """An exponential search from 0 to `limit`."""
    lower, upper = 0, 1
    while not is_blocked_by(upper):
        if upper >= limit:
            return None
        lower, upper = upper + 1, min(2 * upper, limit)
    return bisect_left(range(upper), True, lo=lower, key=is_blocked_by)


def can_be_blocked(state: FillerState, now: int) -> bool:
    return max(state.blocked_until, state.exempt_until) <= now


def is_warning_due(
    decision: Decision,
    window: SlidingWindow,
    headroom: int | None,
    previous: Scores | None,
    warned_at: int,
    now: int,
) -> bool:
    """Whether a new fade has left the filler near a block. A fade that arrives late only raises the count."""
    fade_count = decision.scores.fade_count
    return (
        bool(headroom and headroom <= NEAR_THRESHOLD_FADE_COUNT and fade_count)
        and can_be_blocked(decision.state, now)
        and now >= warned_at + WARNING_INTERVAL_SECONDS
        # A feed that drops clean fills causes no block, so it must cause no warning.
        and not are_clean_fills_missing(window, decision.state.evaluation_watermark)
        and (
            fade_count > (previous.fade_count if previous else 0)
            or window.fade_deadlines[-1] > max(decision.before.evaluation_watermark, warned_at)
        )
    )
