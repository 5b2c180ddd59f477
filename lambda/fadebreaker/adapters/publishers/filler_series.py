"""Selects the per-filler series of a run. CloudWatch charges for each series, so their number is limited."""

from collections.abc import Iterator, Sequence
from itertools import islice

from fadebreaker.config.metric_catalog import Metric
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.services.sweep.report import FillerReport

MAX_FULLY_CHARTED_FLEET = 25
SERIES_BUDGET = 100  # for a larger fleet

type FillerPoint = tuple[Metric, float, str]  # the metric, its value and the filler's display name


def is_flagged(filler: FillerReport) -> bool:
    return filler.penalty_until > 0 or filler.watchlist


def select_filler_points(fillers: Sequence[FillerReport], charted_fillers: int | None) -> list[FillerPoint]:
    """`fillers` is in report order, the most notable first."""
    evaluated = [filler for filler in fillers if filler.fade_rate is not None]
    if charted_fillers is not None or len(evaluated) <= MAX_FULLY_CHARTED_FLEET:
        return [point for filler in evaluated[:charted_fillers] for point in _iterate_points(filler)]
    # The chronic rate changes slowly. Ranking by it keeps the selection, and so the hourly charge, stable.
    flagged = sorted(
        filter(is_flagged, evaluated),
        key=lambda filler: (not filler.penalty_until, -(filler.chronic_rate or 0)),
    )
    points = dict.fromkeys(map(_get_main_point, flagged))
    points |= dict.fromkeys(
        point for filler in evaluated[:SERIES_BUDGET] for point in _iterate_points(filler)
    )
    return list(islice(points, SERIES_BUDGET))


def _get_main_point(filler: FillerReport) -> FillerPoint:
    if filler.watchlist:
        return Metric.CHRONIC_RATE, filler.chronic_rate or 0, filler.filler
    return Metric.CONSECUTIVE_BLOCKS, filler.level, filler.filler


def _iterate_points(filler: FillerReport) -> Iterator[FillerPoint]:
    name = filler.filler
    yield Metric.FADE_RATE, filler.fade_rate or 0, name
    if filler.action in (Action.KEEP, Action.EXTEND):
        yield Metric.DURING_BLOCK_RATE, filler.during_block_rate or 0, name
    if filler.watchlist:
        yield Metric.CHRONIC_RATE, filler.chronic_rate or 0, name
    if filler.level or filler.previous_level:
        yield Metric.CONSECUTIVE_BLOCKS, filler.level, name
    if filler.probation_score and filler.probation_score > 0:
        yield Metric.PROBATION_SCORE, filler.probation_score, name
