"""The scope of a block: a whole filler, or a filler on one chain. Each scope has a `FillerState`.

A chain's state has a `chain_id`, and is nested in the `chains` of its filler's state.
"""

from operator import attrgetter

from msgspec.structs import replace

from fadebreaker.common.timestamps import MINUTE
from fadebreaker.domain.decisions.block_spans import BlockSpans, apply_window_reset, is_blocked_at
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow

# The quoting service caches blocks for 30 s, and an order is posted some time after its quote.
ENFORCEMENT_DELAY_SECONDS = 2 * MINUTE


def get_scope_state(state: FillerState, chain_id: int | None) -> FillerState:
    """Return the state of a chain, or `state` itself for None. A new chain inherits a window reset."""
    if chain_id is None:
        return state
    for chain in state.chains:
        if chain.chain_id == chain_id:
            return chain
    reset_at = state.window_start if state.is_window_reset else 0
    return FillerState(
        chain_id=chain_id,
        window_start=reset_at,
        block_started_at=reset_at,
        evaluation_watermark=state.evaluation_watermark,
    )


def put_scope_state(state: FillerState, scope: FillerState) -> FillerState:
    """The inverse of `get_scope_state`."""
    if scope.chain_id is None:
        return scope
    others = [chain for chain in state.chains if chain.chain_id != scope.chain_id]
    return replace(state, chains=tuple(sorted([*others, scope], key=attrgetter("chain_id"))))


def list_blocked_chains(state: FillerState, now: int) -> list[FillerState]:
    return [chain for chain in state.chains if chain.is_blocked(now)]


def prune_chains(state: FillerState, now: int, policy: Policy) -> FillerState:
    """Drop the spans and the chains that can no longer affect a decision or a revocation."""
    oldest_end = now - 2 * policy.window_seconds
    chains = [
        replace(chain, past_blocks=tuple(span for span in chain.past_blocks if span[1] > oldest_end))
        for chain in state.chains
        if chain.level or max(chain.blocked_until, chain.window_start, chain.attributed_through) > oldest_end
    ]
    return replace(state, chains=tuple(chains))


def list_chain_spans(chain: FillerState) -> BlockSpans:
    """Return a chain's recent automatic blocks and its latest manual one."""
    spans = apply_window_reset(chain.past_blocks, chain)
    return (*spans, chain.manual_block) if chain.manual_block else spans


def was_chain_blocked(state: FillerState, chain_id: int | None, time: int) -> bool:
    """Whether a recent automatic block of that chain covers `time`."""
    return any(
        chain.chain_id == chain_id and is_blocked_at(apply_window_reset(chain.past_blocks, chain), time)
        for chain in state.chains
    )


def has_newly_attributed_fades(state: FillerState) -> bool:
    """Whether the probation score may still include fades that the latest run attributed to a chain."""
    return state.probation is not None and any(
        chain.attributed_through >= state.last_evaluated_at for chain in state.chains
    )


def is_attributed_to_chain(classified: ClassifiedOrder, state: FillerState) -> bool:
    """Whether an order is a fade that a chain block has answered, and that the whole filler is not scored on.

    A fade that was posted during the block shows that it is not enforced, and stays with the whole filler.
    """
    posted_at = classified.posted_at
    return classified.faded and any(
        chain.chain_id == classified.order.chain_id
        and posted_at <= chain.attributed_through + ENFORCEMENT_DELAY_SECONDS
        and not any(
            start + ENFORCEMENT_DELAY_SECONDS < posted_at < end for start, end in list_chain_spans(chain)
        )
        for chain in state.chains
    )


def select_window(window: SlidingWindow, scope: FillerState, policy: Policy) -> SlidingWindow:
    """Return the part of a filler's window that `scope` is scored on."""
    if scope.chain_id is not None:
        orders = window.list_all_orders()
        return SlidingWindow(policy, [order for order in orders if order.order.chain_id == scope.chain_id])
    if not (scope.chains and policy.chain_blocks):
        return window
    orders = window.list_all_orders()
    scored = [order for order in orders if not (order.faded and is_attributed_to_chain(order, scope))]
    return window if len(scored) == len(orders) else SlidingWindow(policy, scored)
