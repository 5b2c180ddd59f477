"""Fillers grouped by their raw fade rate: fades over orders in the whole history, without any block."""

from enum import StrEnum, auto
from itertools import chain, zip_longest

from fadebreaker.backtest.history import History


class Band(StrEnum):
    CHRONIC = auto()
    MODERATE = auto()
    BORDERLINE = auto()
    HONEST = auto()


_LOWER_BOUND_PERCENTS = {Band.CHRONIC: 30, Band.MODERATE: 16, Band.BORDERLINE: 11}
BAND_LABELS = {
    Band.CHRONIC: "above 30%",
    Band.MODERATE: "16-30%",
    Band.BORDERLINE: "11-16%",
    Band.HONEST: "up to 11%",
}


def classify_band(fade_count: int, order_count: int) -> Band:
    return next(
        (band for band, percent in _LOWER_BOUND_PERCENTS.items() if fade_count * 100 > percent * order_count),
        Band.HONEST,
    )


def select_displayed_fillers(history: History, limit: int) -> list[str]:
    """Select up to `limit` fillers, taking from each band in turn the one with the most fades."""
    by_band: dict[Band, list[str]] = {band: [] for band in Band}
    for filler, totals in sorted(history.totals.items(), key=lambda item: -item[1].fade_count):
        by_band[classify_band(totals.fade_count, totals.order_count)].append(filler)
    return list(filter(None, chain.from_iterable(zip_longest(*by_band.values()))))[:limit]
