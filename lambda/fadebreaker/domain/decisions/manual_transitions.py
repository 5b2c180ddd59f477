"""The state changes that an operator's commands make. Each takes a normalized state."""

from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.state import FillerState, reset_scoring_window


def apply_manual_block(state: FillerState, now: int, duration_seconds: int) -> FillerState:
    """Block without changing the level or the scoring window. An existing block is never shortened."""
    start, end = now, now + duration_seconds
    if state.manual_block and state.manual_block[0] <= now < state.manual_block[1]:
        start, end = state.manual_block[0], max(end, state.manual_block[1])
    blocked_until = max(state.blocked_until, now + duration_seconds)
    return replace(state, blocked_until=blocked_until, manual_block=(start, end))


def apply_unblock(state: FillerState, now: int, level: int | None = None) -> FillerState:
    """End any block and reset the scoring window. A `level` also restarts the recovery counter.

    The same applies to every chain of `state`, except that `level` never raises a chain's level.
    """
    chains = tuple(
        apply_unblock(chain, now, None if level is None else min(level, chain.level))
        for chain in state.chains
    )
    state = advance_evaluation_time(reset_scoring_window(state, now), now)
    state = replace(state, blocked_until=0, chains=chains)
    if state.manual_block and state.manual_block[1] > now:
        state = replace(state, manual_block=(min(state.manual_block[0], now), now))
    return state if level is None else replace(state, level=level, clean_runs=0)


def apply_exemption(state: FillerState, now: int, exempt_until: int) -> FillerState:
    return replace(apply_unblock(state, now), exempt_until=exempt_until)


def clear_exemption(state: FillerState, now: int) -> FillerState:
    return replace(advance_evaluation_time(reset_scoring_window(state, now), now), exempt_until=0)


def advance_evaluation_time(state: FillerState, now: int) -> FillerState:
    """After a rollback, the cron counts each fade from `last_evaluated_at` to `window_start` as in flight."""
    if state.last_evaluated_at > now + HOUR:  # corrupt, and so are the watermarks derived from it
        state = replace(
            state,
            last_evaluated_at=0,
            in_flight_watermark=0,
            recovery_watermark=0,
            recovery_updated_at=0,
            evaluation_watermark=0,
        )
    return replace(state, last_evaluated_at=max(state.last_evaluated_at, now))
