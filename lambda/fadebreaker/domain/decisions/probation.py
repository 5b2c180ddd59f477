"""Probation: a long-term score for fillers that fade steadily, which the end of a block does not reset.

The score is a running log-likelihood ratio between an unreliable and an honest fade rate, scaled so that
a fade is one point. It has an upper and a lower bound, so that it follows a change in behaviour.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import FillerState, ProbationCheckpoint, ProbationState
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow

# Sums are rounded, so that floating-point error never decides on which side of a limit a score lies.
_DIGITS = 6


def get_probation_state(state: FillerState) -> ProbationState:
    """Return the stored state, or an empty one that starts at the last block or window reset."""
    return state.probation or ProbationState(since=state.block_started_at, through=state.block_started_at)


def update_probation_score(
    state: FillerState, window: SlidingWindow, now: int, cutoff_time: int, policy: Policy
) -> ProbationState:
    """Add each order with a deadline up to `cutoff_time` to the score once, in deadline order."""
    probation = get_probation_state(state)
    if not (orders := window.list_all_orders(probation.through, min(cutoff_time, now - 1))):
        return probation
    start = ProbationCheckpoint(probation.through, probation.score, probation.score_at_hour_start)
    checkpoints = probation.checkpoints
    if start.through < (expired_through := now - policy.window_seconds - 1):
        checkpoints = (_advance_checkpoint(start, expired_through),)
    elif not checkpoints or checkpoints[-1].through <= expired_through:
        checkpoints = (*checkpoints[-1:], start)
    end = _add_orders(start, orders, policy)
    return ProbationState(end.score, probation.since, end.through, end.score_at_hour_start, checkpoints)


def _add_orders(
    start: ProbationCheckpoint, orders: Iterable[ClassifiedOrder], policy: Policy
) -> ProbationCheckpoint:
    through, score_at_hour_start = start.through, start.score_at_hour_start
    score = _clamp_score(start.score, policy)
    for deadline, faded in sorted((classified.deadline, classified.faded) for classified in orders):
        if deadline // HOUR != through // HOUR:
            score_at_hour_start = score
        through = deadline
        if faded:
            # The hourly limit keeps one outage from counting as a steady fade rate.
            score = min(score + 1, score_at_hour_start + policy.score_per_hour, policy.score_ceiling)
        else:
            score = max(score - policy.score_per_clean, -policy.score_credit)
        score = round(score, _DIGITS)
    return ProbationCheckpoint(through, score, score_at_hour_start)


def _advance_checkpoint(checkpoint: ProbationCheckpoint, through: int) -> ProbationCheckpoint:
    """Move it to `through` without adding an order."""
    if through // HOUR == checkpoint.through // HOUR:
        return replace(checkpoint, through=through)
    return ProbationCheckpoint(through, checkpoint.score, checkpoint.score)


def recompute_probation_score(
    probation: ProbationState, start: ProbationCheckpoint, orders: Sequence[ClassifiedOrder], policy: Policy
) -> ProbationState:
    """Add `orders` to `start` again, up to where `probation` has added them. No value rises."""

    def recompute_checkpoint(stored: ProbationCheckpoint) -> ProbationCheckpoint:
        if stored.through <= start.through:
            return stored
        added = [order for order in orders if start.through < order.deadline <= stored.through]
        result = _advance_checkpoint(_add_orders(start, added, policy), stored.through)
        score_at_hour_start = min(result.score_at_hour_start, stored.score_at_hour_start)
        return ProbationCheckpoint(stored.through, min(result.score, stored.score), score_at_hour_start)

    end = recompute_checkpoint(
        ProbationCheckpoint(probation.through, probation.score, probation.score_at_hour_start)
    )
    checkpoints = tuple(map(recompute_checkpoint, probation.checkpoints))
    return ProbationState(end.score, probation.since, end.through, end.score_at_hour_start, checkpoints)


def is_on_probation(probation: ProbationState | None, policy: Policy) -> bool:
    """Independent of the level, which a filler with few orders loses between blocks."""
    return policy.probation and probation is not None and probation.score >= policy.probation_score


def compute_block_duration(probation: ProbationState | None, level: int, policy: Policy) -> int:
    """Return the duration of the next block or extension: the longer of the level's and the score's."""
    seconds = policy.compute_level_duration(level)
    if not policy.probation:
        return seconds
    score = probation.score if probation else 0
    if score >= policy.long_block_score:
        return policy.long_block_seconds
    if score >= policy.probation_score:
        seconds = max(seconds, policy.probation_block_seconds)
    return min(seconds, policy.long_block_seconds)


def count_fills_to_end_probation(probation: ProbationState | None, policy: Policy) -> int:
    """Count the clean fills, with no fade among them, that would end probation."""
    if probation is None or not is_on_probation(probation, policy):
        return 0
    excess = _clamp_score(probation.score, policy) - policy.probation_score
    return int(round(excess / policy.score_per_clean, _DIGITS)) + 1


def _clamp_score(score: float, policy: Policy) -> float:
    """A score may have been stored under a policy with other bounds."""
    return min(max(score, -policy.score_credit), policy.score_ceiling)
