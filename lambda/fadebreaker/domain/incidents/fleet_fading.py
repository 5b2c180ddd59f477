"""Whether other fillers are fading too, in which case the live handler leaves a block to the sweep."""

from collections.abc import Sequence
from math import sqrt

from msgspec import Struct

from fadebreaker.common.timestamps import MINUTE

LOOKBACK_SECONDS = 10 * MINUTE
MAX_RECENT_FADE_COUNT = 100  # keeps the cost per message constant

_MIN_OTHER_FILLER_COUNT = 2
_MIN_STANDARD_DEVIATIONS = 2.5


class RecentFade(Struct, frozen=True, gc=False, array_like=True):
    deadline: int
    filler_key: str  # any value that identifies the filler


def defers_live_block(
    filler_key: str, level: int, recent_fades: Sequence[RecentFade], usual_fades_per_second: float, now: int
) -> bool:
    """`recent_fades` are the fleet's newest MAX_RECENT_FADE_COUNT within LOOKBACK_SECONDS."""
    if level:  # stale fillers fade together again after each block, and an incident revokes a wrong one
        return False
    span_seconds = LOOKBACK_SECONDS
    if len(recent_fades) >= MAX_RECENT_FADE_COUNT:
        deadlines = [fade.deadline for fade in recent_fades]
        span_seconds = max(now, *deadlines) - min(deadlines)
    other_keys = [fade.filler_key for fade in recent_fades if fade.filler_key != filler_key]
    usual_count = usual_fades_per_second * span_seconds
    min_count = usual_count + _MIN_STANDARD_DEVIATIONS * sqrt(usual_count)  # for a Poisson count
    return len(set(other_keys)) >= _MIN_OTHER_FILLER_COUNT and len(other_keys) >= min_count
