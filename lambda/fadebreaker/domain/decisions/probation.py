"""Probation: a long-term score for fillers that fade steadily, which the end of a block does not reset.

The score is a running log-likelihood ratio between an unreliable and an honest fade rate, scaled so that
a fade is one point. It has an upper and a lower bound, so that it follows a change in behaviour.
"""

from collections.abc import Container

from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.fade_references import FadeReference, create_reference
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import FillerState, ProbationState
from fadebreaker.domain.orders.window import SlidingWindow

# Sums are rounded, so that floating-point error never decides on which side of a limit a score lies.
_DIGITS = 6
_MAX_RECENT_FADE_COUNT = 64


def get_probation_state(state: FillerState) -> ProbationState:
    """Return the stored state, or an empty one that starts at the last block or window reset."""
    return state.probation or ProbationState(since=state.block_started_at, through=state.block_started_at)


def update_probation_score(
    state: FillerState, window: SlidingWindow, cutoff_time: int, policy: Policy
) -> ProbationState:
    """Add each order with a deadline up to `cutoff_time` to the score once, in deadline order."""
    probation = get_probation_state(state)
    through, score_at_hour_start = probation.through, probation.score_at_hour_start
    if not (orders := window.list_all_orders(through, cutoff_time)):
        return probation
    outcomes = sorted((classified.deadline, classified.faded) for classified in orders)
    score, added_points = _clamp_score(probation.score, policy), []
    for deadline, faded in outcomes:
        if deadline // HOUR != through // HOUR:
            score_at_hour_start = score
        previous_score, through = score, deadline
        if faded:
            # The hourly limit keeps one outage from counting as a steady fade rate.
            score = min(score + 1, score_at_hour_start + policy.score_per_hour, policy.score_ceiling)
            added_points.append(round(score - previous_score, _DIGITS))
        else:
            score = max(score - policy.score_per_clean, -policy.score_credit)
        score = round(score, _DIGITS)

    recent_fades = probation.recent_fades
    if added_points:
        references = [create_reference(classified) for classified in orders if classified.faded]
        oldest_deadline = through - policy.window_seconds
        recent_fades = (
            *(entry for entry in recent_fades if entry[0].deadline >= oldest_deadline),
            *zip(references, added_points, strict=True),
        )[-_MAX_RECENT_FADE_COUNT:]
    return ProbationState(score, probation.since, through, score_at_hour_start, recent_fades)


def subtract_fades(
    probation: ProbationState, fades: Container[FadeReference], policy: Policy, *, before: int
) -> ProbationState:
    """Subtract the points of those of `fades` with a deadline up to `before`.

    If another fade in the same clock hour remains, it takes the points that the hourly limit denied it.
    """
    removed_points: dict[int, float] = {}
    remaining = []
    for fade, points in probation.recent_fades:
        if fade in fades and fade.deadline <= before:
            removed_points[fade.deadline // HOUR] = removed_points.get(fade.deadline // HOUR, 0) + points
        else:
            remaining.append((fade, points))
    if not removed_points:
        return probation
    for index, (fade, points) in enumerate(remaining):
        if moved_points := min(removed_points.get(fade.deadline // HOUR, 0), 1 - points):
            remaining[index] = (fade, round(points + moved_points, _DIGITS))
            removed_points[fade.deadline // HOUR] -= moved_points
    total_points = sum(removed_points.values())
    earlier_points = total_points - removed_points.get(probation.through // HOUR, 0)
    return replace(
        probation,
        score=_clamp_score(round(probation.score - total_points, _DIGITS), policy),
        score_at_hour_start=_clamp_score(
            round(probation.score_at_hour_start - earlier_points, _DIGITS), policy
        ),
        recent_fades=tuple(remaining),
    )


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
