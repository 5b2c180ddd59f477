"""Combines the states of two ids of one filler. Each function takes normalized states."""

from operator import attrgetter

from msgspec.structs import replace

from fadebreaker.domain.decisions.scopes import get_scope_state, list_blocked_chains
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.maintenance import start_maintenance


def merge_states(state: FillerState, other: FillerState, now: int) -> FillerState:
    """Return `state` with the later block end, the higher level and the higher probation score of the two.

    The window start and the probation watermark never move back, so no fade is scored twice.
    Each chain takes the state with the later block end.
    """
    if other.maintenance_until > now:
        state = start_maintenance(state, now, other.maintenance_until)
    blocked_until = max(state.blocked_until, other.blocked_until)
    probations = [probation for probation in (state.probation, other.probation) if probation]
    probation = max(probations, key=lambda probation: probation.score, default=None)
    if probation and len(probations) > 1:  # it now passes orders that it never added
        through = max(counted.through for counted in probations)
        probation = replace(probation, through=through, checkpoints=())
    manual_blocks = [span for span in (state.manual_block, other.manual_block) if span]
    escalated = max(state, other, key=lambda candidate: (candidate.level, -candidate.clean_runs))
    chains = {chain.chain_id: chain for chain in (*other.chains, *state.chains)}
    chains |= {
        chain.chain_id: chain
        for chain in other.chains
        if get_block_end(chain) > get_block_end(chains[chain.chain_id])
    }
    return replace(
        state,
        chains=tuple(sorted(chains.values(), key=attrgetter("chain_id"))),
        blocked_until=blocked_until,
        level=escalated.level,
        clean_runs=escalated.clean_runs,
        window_start=max(state.window_start, other.window_start),
        block_started_at=max(state.block_started_at, other.block_started_at),
        evaluated_order_count=state.evaluated_order_count if state.window_start >= other.window_start else 0,
        exempt_until=0 if blocked_until > now else max(state.exempt_until, other.exempt_until),
        tolerated_through=max(state.tolerated_through, other.tolerated_through),
        probation=probation,
        manual_block=max(manual_blocks, key=lambda span: span[1], default=None),
    )


def get_block_end(state: FillerState) -> int:
    """Return the end of the latest block. It identifies that block, also after it has ended."""
    return max(state.blocked_until, state.window_start)


def should_inherit(state: FillerState, source: FillerState, now: int) -> bool:
    """Whether `source` has something that `state` lacks, and that no operator has overruled in `state`."""
    is_new = not state.evaluation_watermark
    if source.is_retired:  # retiring an unused id must not retire the id that has replaced it
        return is_new and not state.is_retired
    if is_new and source.maintenance_until > max(now, state.maintenance_until):
        return True
    if not state.exempt_until and any(
        should_inherit(get_scope_state(state, chain.chain_id), chain, now)
        for chain in list_blocked_chains(source, now)
    ):
        return True
    is_manual = source.has_manual_end
    started_at = source.manual_block[0] if is_manual and source.manual_block else source.block_started_at
    if (state.is_window_reset and state.window_start >= started_at) or (state.exempt_until and not is_manual):
        return False
    if source.blocked_until > max(now, state.blocked_until):
        return True
    if not is_new:  # it has recovered on its own orders, so only a later block raises it
        is_later = source.window_start > state.window_start and not source.is_window_reset
        return is_later and source.level > state.level
    return (
        source.level > state.level
        or _get_score(source) > max(0, _get_score(state))
        or (source.exempt_until > 0 and not state.is_blocked(now))
    )


def _get_score(state: FillerState) -> float:
    return state.probation.score if state.probation else 0
