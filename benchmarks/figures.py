"""One measured figure, and the table that shows figures beside their targets."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import NamedTuple

from fadebreaker.presentation.terminal.layout import format_table

MAX_SLOWDOWN = 1.6  # of any time that has no other target, against the baseline


class Figure(NamedTuple):
    """Lower values are better."""

    measure: str
    value: float
    unit: str
    max_value: float | None = None
    baseline_value: float | None = None
    max_ratio: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.value / self.baseline_value if self.baseline_value else None

    @property
    def is_target_met(self) -> bool | None:
        """None without a target, or if the target is a ratio and no baseline was measured."""
        if self.max_value is not None:
            return self.value <= self.max_value
        return None if self.max_ratio is None or self.ratio is None else self.ratio <= self.max_ratio


def summarize_samples(
    measure: str,
    unit: str,
    samples: Iterable[Sequence[float]],
    *,
    statistic: Callable[[Sequence[float]], float] = median,
    max_value: float | None = None,
    max_ratio: float | None = None,
) -> Figure:
    """`samples` has the working tree's values, and then the baseline's if there is one."""
    value, *baseline_values = map(statistic, samples)
    return Figure(measure, value, unit, max_value, next(iter(baseline_values), None), max_ratio)


def _format_value(value: float | None, unit: str) -> str:
    return "" if value is None else f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _format_target(figure: Figure) -> str:
    if figure.max_value is not None:
        return f"at most {_format_value(figure.max_value, figure.unit)}"
    return "" if figure.max_ratio is None else f"ratio at most {figure.max_ratio:g}"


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
