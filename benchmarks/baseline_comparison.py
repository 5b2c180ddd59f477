"""`naive` against `standard` on synthetic 14-day histories: `python -m benchmarks.baseline_comparison`."""

import argparse
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

from fadebreaker.backtest.bands import BAND_LABELS, Band
from fadebreaker.backtest.statistics import Delivery, PolicyResult, measure_policy
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.presentation.reports.tables import format_hours
from fadebreaker.presentation.terminal.layout import format_table
from tests.support.backtests import generate_history

POLICIES = ("naive", "standard")


def measure_policies(seed: int) -> list[PolicyResult]:
    history = generate_history(seed)
    return [measure_policy(history, BUILT_IN[name], Delivery())[0] for name in POLICIES]


def _format_row(band: Band, policy: str, results: Iterable[PolicyResult]) -> list[str]:
    """Counts are means per history. Shares and extremes are over the band's fillers in all histories."""
    fillers_by_seed = [[entry for entry in result.fillers if entry.band is band] for result in results]
    fillers = [filler for members in fillers_by_seed for filler in members]
    if not fillers:
        return [BAND_LABELS[band], policy, "0", *["-"] * 6]
    decay_count = sum(filler.decay_count for filler in fillers)
    return [
        BAND_LABELS[band],
        policy,
        f"{len(fillers) / len(fillers_by_seed):.1f}",
        f"{sum(filler.allowed_fade_count for filler in fillers) / len(fillers_by_seed):,.0f}",
        f"{sum(filler.lost_fill_count for filler in fillers) / len(fillers_by_seed):,.0f}",
        f"{fmean(filler.blocked_share for filler in fillers):.2%}",
        f"{max(filler.blocked_share for filler in fillers):.2%}",
        format_hours(max(filler.longest_block_seconds for filler in fillers)),
        f"{sum(filler.decay_with_fade_count for filler in fillers) / max(decay_count, 1):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1, 100), metavar=("FIRST", "LAST"))
    first_seed, last_seed = parser.parse_args().seeds
    with ProcessPoolExecutor() as pool:
        results_by_seed = list(pool.map(measure_policies, range(first_seed, last_seed + 1)))
    header = [
        "fade rate",
        "policy",
        "fillers",
        "fades allowed",
        "fills lost",
        "blocked",
        "at most",
        "longest",
    ]
    rows = [
        _format_row(band, policy, (results[index] for results in results_by_seed))
        for band in Band
        for index, policy in enumerate(POLICIES)
    ]
    print(f"Synthetic 14-day histories, seeds {first_seed} to {last_seed}")
    print(format_table([*header, "decays with a fade"], rows, "<<>>>>>>>"))


if __name__ == "__main__":
    main()
