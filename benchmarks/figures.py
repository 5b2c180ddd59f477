"""One measured figure, and the table that shows figures beside their targets."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from fadebreaker.presentation.terminal.layout import format_table


class Figure(NamedTuple):
    """Lower values are better."""

    measure: str
    value: float
    unit: str
    max_value: float | None = None
    baseline_value: float | None = None
    min_ratio: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.baseline_value is None else self.baseline_value / self.value

    @property
    def is_target_met(self) -> bool | None:
        """None without a target, or if the target is a ratio and no baseline was measured."""
        if self.max_value is not None:
            return self.value <= self.max_value
        return None if self.min_ratio is None or self.ratio is None else self.ratio >= self.min_ratio


def summarize_samples(
    measure: str,
    unit: str,
    samples: Iterable[Sequence[float]],
    *,
    max_value: float | None = None,
    min_ratio: float | None = None,
) -> Figure:
    """`samples` has the working tree's values, and then the baseline's if there is one."""
    value, *baseline_values = map(median, samples)
    return Figure(measure, value, unit, max_value, next(iter(baseline_values), None), min_ratio)


def _format_value(value: float | None, unit: str) -> str:
    return "" if value is None else f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _format_target(figure: Figure) -> str:
    if figure.max_value is not None:
        return f"at most {_format_value(figure.max_value, figure.unit)}"
    return "" if figure.min_ratio is None else f"ratio of {figure.min_ratio:g}"


def print_figures(title: str, figures: Iterable[Figure]) -> None:
    rows = [
        [
            figure.measure,
            _format_value(figure.value, figure.unit),
            _format_value(figure.baseline_value, figure.unit),
            "" if figure.ratio is None else f"{figure.ratio:.2f}",
            _format_target(figure),
            {None: "", True: "met", False: "MISSED"}[figure.is_target_met],
        ]
        for figure in figures
    ]
    header = [title.upper(), "MEASURED", "BASELINE", "RATIO", "TARGET", ""]
    print(format_table(header, rows, "<>>>>"), end="\n\n", flush=True)
