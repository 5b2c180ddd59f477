"""`strict` against `standard` on synthetic 14-day histories: `python -m benchmarks.containment`."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, stdev
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks import fleets
from fadebreaker.backtest import synthetic
from fadebreaker.backtest.filler_replay import FillerReplay
from fadebreaker.backtest.history import History
from fadebreaker.backtest.replay import replay_history
from fadebreaker.cli.console import track_progress
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.block_spans import is_blocked_at
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.presentation.terminal.layout import format_table
from tests.support.backtests import generate_history

POLICIES = ("standard", "strict")
RUNS = [(policy, live) for policy in POLICIES for live in (False, True)]
FLEET = synthetic.BASE + synthetic.STRESS
OVERRIDE_SPANS = {
    profile.name: (
        synthetic.START + profile.rate_override[0] * DAY,
        synthetic.START + profile.rate_override[1] * DAY,
    )
    for profile in FLEET
    if profile.rate_override
}
LONG_BLOCK_SECONDS = 8 * HOUR


class GroupTotals(NamedTuple):
    """The fades that a group of fillers was allowed in one history, and the cost of its blocks."""

    filler_count: int
    fade_count: int
    lost_fill_count: int
    long_blocked_count: int


class Containment(NamedTuple):
    unreliable: GroupTotals
    honest: GroupTotals
    outage_fade_count: int
    outage_lost_fill_count: int
    reform_hours: float


def compute_group_totals(replays: Sequence[FillerReplay]) -> GroupTotals:
    return GroupTotals(
        len(replays),
        sum(replay.allowed_fade_count for replay in replays),
        sum(replay.lost_fill_count for replay in replays),
        sum(any(end - start > LONG_BLOCK_SECONDS for start, end in replay.blocks) for replay in replays),
    )


def _count_override_fades(replay: FillerReplay, history: History) -> int:
    start, end = OVERRIDE_SPANS[replay.filler]
    return sum(
        start <= classified.posted_at < end and not is_blocked_at(replay.blocks, classified.posted_at)
        for classified in history.list_orders()
        if classified.faded and classified.filler == replay.filler
    )


def _compute_hours_after_override(replay: FillerReplay) -> float:
    """Measure to the end of the history's last block, however short or late that block is."""
    return max(0, replay.blocks[-1][1] - OVERRIDE_SPANS[replay.filler][1]) / HOUR if replay.blocks else 0


def measure_containment(history: History, replays: Sequence[FillerReplay]) -> Containment:
    def select_replays(*prefixes: str) -> list[FillerReplay]:
        return [replay for replay in replays if replay.filler.startswith(prefixes)]

    return Containment(
        compute_group_totals(select_replays("moderate-", "chronic-")),
        compute_group_totals(select_replays("legit-")),
        sum(_count_override_fades(replay, history) for replay in select_replays("outage-")),
        compute_group_totals(select_replays("outage-")).lost_fill_count,
        fmean(map(_compute_hours_after_override, select_replays("reformed-"))),
    )


def measure_fleet(seed: int) -> list[Containment]:
    history = generate_history(seed, FLEET)
    return [
        measure_containment(
            history, replay_history(history, BUILT_IN[name], load_every=HOUR, live=live).fillers
        )
        for name, live in RUNS
    ]


def measure_other_fillers(seed: int) -> dict[str, list[GroupTotals]]:
    # Each case is replayed without other fillers, so the fleet cap must not apply.
    policies = [replace(BUILT_IN[name], fleet_cap=1) for name in POLICIES]
    return {
        name: [
            compute_group_totals(replay_history(history, policy, load_every=HOUR).fillers)
            for policy in policies
        ]
        for name, history in fleets.generate_histories(seed)
    }


def _format_mean_and_error(values: Iterable[float]) -> str:
    sample = list(values)
    return f"{fmean(sample):.1f} ± {stdev(sample) / len(sample) ** 0.5:.1f}"


def format_fleet_table(results_by_seed: Sequence[list[Containment]]) -> str:
    header = ["policy", "data", "unreliable fades", "outage fades", "honest fills lost", "honest over 8 h"]
    rows = [
        [
            policy,
            "live" if live else "hourly",
            _format_mean_and_error(result.unreliable.fade_count for result in results),
            _format_mean_and_error(result.outage_fade_count for result in results),
            _format_mean_and_error(result.honest.lost_fill_count for result in results),
            f"{sum(result.honest.long_blocked_count for result in results)} of "
            f"{sum(result.honest.filler_count for result in results):,}",
            _format_mean_and_error(result.reform_hours for result in results),
            _format_mean_and_error(result.outage_lost_fill_count for result in results),
        ]
        for (policy, live), results in zip(RUNS, zip(*results_by_seed, strict=True), strict=True)
    ]
    return format_table([*header, "hours after reform", "outage fillers' fills lost"], rows, "<<>>>>>>")


def format_case_table(
    kind: str, cases: Sequence[fleets.Case], results_by_seed: Sequence[dict[str, list[GroupTotals]]]
) -> str:
    rows = []
    for case in cases:
        by_policy = list(zip(*(by_case[case.profile.name] for by_case in results_by_seed), strict=True))
        rows.append(
            [
                case.profile.name,
                " / ".join(f"{fmean(total.fade_count for total in totals):.0f}" for totals in by_policy),
                " / ".join(f"{fmean(total.lost_fill_count for total in totals):.1f}" for totals in by_policy),
                " / ".join(
                    f"{fmean(total.long_blocked_count > 0 for total in totals):.0%}" for totals in by_policy
                ),
            ]
        )
    return format_table(
        [kind, "fades allowed", "fills lost", "histories with a block over 8 h"], rows, "<>>>"
    )


def _map_in_processes[T](measure_seed: Callable[[int], T], seeds: range) -> list[T]:
    with ProcessPoolExecutor() as pool:
        return list(track_progress(pool.map(measure_seed, seeds), "Replaying seeds", len(seeds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(3001, 3300), metavar=("FIRST", "LAST"))
    parser.add_argument("--only", choices=("fleet", "others"), help="the tuning fleet, or the other fillers")
    arguments = parser.parse_args()
    first, last = arguments.seeds
    if last <= first:
        parser.error("--seeds: a standard error needs at least two seeds")
    seeds = range(first, last + 1)
    print(f"Means per synthetic 14-day history, seeds {first} to {last}")
    if arguments.only != "others":
        print("\nThe fleet with outages and reformed fillers, ± one standard error")
        print(format_fleet_table(_map_in_processes(measure_fleet, seeds)), flush=True)
    if arguments.only != "fleet":
        results_by_seed = _map_in_processes(measure_other_fillers, seeds)
        print(f"\nOther fillers, with hourly loads: {' / '.join(POLICIES)}")
        print(format_case_table("honest", fleets.HONEST, results_by_seed), end="\n\n")
        print(format_case_table("unreliable", fleets.UNRELIABLE, results_by_seed))


if __name__ == "__main__":
    main()
