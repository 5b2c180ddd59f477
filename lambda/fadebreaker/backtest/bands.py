"""Fillers grouped by their raw fade rate: that of the whole history, without blocks and without incidents."""

from enum import StrEnum, auto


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
