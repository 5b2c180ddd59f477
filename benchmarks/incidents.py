"""Incident detection on synthetic histories: `python -m benchmarks.incidents [PART...]`."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from random import Random
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.market import Market, MarketScenario
from fadebreaker.backtest import synthetic
from fadebreaker.backtest.history import History, build_history
from fadebreaker.backtest.replay import ReplayResult, replay_history
from fadebreaker.cli.console import track_progress
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.incidents.detection import detect_incidents
from fadebreaker.domain.orders.order import Order
from fadebreaker.presentation.terminal.layout import format_table

_CHAIN_WEIGHTS = {1: 0.6, 42161: 0.25, 8453: 0.12, 130: 0.03}
_BUSIEST_FILLERS = ("legit-a", "legit-b", "legit-c")
_WITHOUT_DETECTION = replace(STANDARD, incident_detection=False)


class Scenario(NamedTuple):
    name: str
    duration_minutes: int
    fade_probability: float = 1
    chain_ids: tuple[int | None, ...] = (None,)
    fillers: tuple[str, ...] = ()  # empty: every filler
    live: bool = False


SCENARIOS = (
    Scenario("platform, 15 min", 15),
    Scenario("platform, 1 h", 60),
    Scenario("platform, 6 h", 360),
    Scenario("platform, 6 h, live mode", 360, live=True),
    Scenario("platform, 30 h", 1800),
    Scenario("platform, 3 h, 40% fade", 180, 0.4),
    Scenario("largest chain, 1 h", 60, chain_ids=(1,)),
    Scenario("largest chain, 2 h, 60% fade", 120, 0.6, (1,)),
    Scenario("second chain, 2 h", 120, chain_ids=(42161,)),
    Scenario("chain with 3% of orders, 8 h", 480, chain_ids=(130,)),
    Scenario("two chains at once, 2 h", 120, chain_ids=(42161, 8453)),
)
NON_INCIDENT = Scenario("three busiest fillers, 2 h", 120, fillers=_BUSIEST_FILLERS)


def _name_fillers(letters: str) -> tuple[str, ...]:
    return tuple(f"legit-{letter}" for letter in letters)


# The detector's constants were chosen on these scenarios.
TUNING_MARKETS = (
    MarketScenario("1 stale", stale_fillers=_name_fillers("c")),
    MarketScenario("3 stale, 90% of orders", stale_fillers=_name_fillers("cde"), stale_win_share=0.9),
    MarketScenario("4 stale", stale_fillers=_name_fillers("cdef")),
    MarketScenario("4 stale, live mode", stale_fillers=_name_fillers("cdef"), live=True),
    MarketScenario("6 stale, 90% of orders", stale_fillers=_name_fillers("cdefgh"), stale_win_share=0.9),
    MarketScenario("4 busiest stale", stale_fillers=_name_fillers("abcd")),
    MarketScenario("outage"),
    MarketScenario("chain halt, 2 busiest stop quoting", withdrawn_fillers=_name_fillers("ab"), chain_id=1),
)
_SMALL_FLEET = synthetic.BASE[:6]
_LARGE_FLEET = synthetic.multiply_profiles(synthetic.BASE, 5)
HELD_OUT_MARKETS = (
    MarketScenario("5 small stale, 70% of orders", stale_fillers=_name_fillers("fghij"), stale_win_share=0.7),
    MarketScenario("4 stale on one chain, 4 h", 240, _name_fillers("bdfh"), chain_id=42161),
    MarketScenario("4 of 6 fillers stale", stale_fillers=_name_fillers("cdef"), profiles=_SMALL_FLEET),
    MarketScenario(
        "15 of 95 fillers stale, 1 h",
        60,
        tuple(f"{filler}-{copy}" for filler in _name_fillers("cde") for copy in range(5)),
        profiles=_LARGE_FLEET,
    ),
    MarketScenario("outage, live mode", live=True),
    MarketScenario("outage, 6 fillers", profiles=_SMALL_FLEET),
    MarketScenario("outage, 95 fillers, 1 h", 60, profiles=_LARGE_FLEET),
    MarketScenario(
        "chain halt, 4 h, 5 stop quoting", 240, withdrawn_fillers=_name_fillers("acegi"), chain_id=42161
    ),
    MarketScenario(
        "chain halt, 2 of 6 stop quoting",
        withdrawn_fillers=_name_fillers("ad"),
        chain_id=1,
        profiles=_SMALL_FLEET,
    ),
)
MARKETS = (*TUNING_MARKETS, *HELD_OUT_MARKETS)


def generate_orders(
    seed: int, profiles: Sequence[synthetic.Profile], day_count: int
) -> tuple[list[Order], dict[str, str]]:
    orders, directory = synthetic.generate_orders_and_directory(seed, profiles, day_count)
    chain_ids = Random(seed).choices(list(_CHAIN_WEIGHTS), list(_CHAIN_WEIGHTS.values()), k=len(orders))
    orders = [replace(order, chain_id=chain_id) for order, chain_id in zip(orders, chain_ids, strict=True)]
    return orders, directory


def build_scenario_history(
    orders: list[Order], directory: dict[str, str], scenario: Scenario, start: int
) -> History:
    for chain_id in scenario.chain_ids:
        injected = synthetic.IncidentScenario(
            start=start,
            duration_seconds=scenario.duration_minutes * MINUTE,
            fade_probability=scenario.fade_probability,
            chain_id=chain_id,
            addresses=frozenset(
                address for address, filler in directory.items() if filler in scenario.fillers
            ),
        )
        orders = list(synthetic.inject_incident(orders, injected, start))
    return build_history(orders, directory, STANDARD)


def sum_honest_blocked_hours(result: ReplayResult) -> float:
    honest = (replay for replay in result.fillers if replay.filler.startswith("legit-"))
    return sum(end - start for replay in honest for start, end in replay.blocks) / HOUR


def measure_seed(seed: int) -> list[list[float]]:
    """Per scenario: the result without and with detection, and whether an incident was found."""
    orders, directory = generate_orders(seed, synthetic.BASE, 4)
    start = synthetic.START + DAY + Random(seed).randrange(DAY)
    control = build_history(orders, directory, STANDARD)
    control_hours = {
        (policy, live): sum_honest_blocked_hours(replay_history(control, policy, load_every=HOUR, live=live))
        for policy in (_WITHOUT_DETECTION, STANDARD)
        for live in (False, True)
    }
    rows = []
    for scenario in (*SCENARIOS, NON_INCIDENT):
        history, row = build_scenario_history(orders, directory, scenario, start), list[float]()
        for policy in (_WITHOUT_DETECTION, STANDARD):
            result = replay_history(history, policy, load_every=HOUR, live=scenario.live)
            if scenario.fillers:
                faders = [replay for replay in result.fillers if replay.filler in scenario.fillers]
                row.append(sum(any(0 <= at - start < 4 * HOUR for at, _ in fader.blocks) for fader in faders))
            else:
                row.append(sum_honest_blocked_hours(result) - control_hours[policy, scenario.live])
        rows.append([*row, bool(result.incidents)])
    return rows


def measure_markets(seed: int) -> list[list[float]]:
    """Per scenario: fades and blocked hours, without and with detection, and whether an incident remains."""
    start = synthetic.START + DAY + Random(seed).randrange(0, DAY, STANDARD.period_seconds)
    demands = {
        profiles: sorted(build_history(*generate_orders(seed, profiles, 3), STANDARD).list_orders())
        for profiles in {tuple(scenario.profiles) for scenario in MARKETS}
    }
    rows = []
    for scenario in MARKETS:
        undetected, detected = (
            Market(scenario, policy, start).simulate(demands[tuple(scenario.profiles)])
            for policy in (_WITHOUT_DETECTION, STANDARD)
        )
        rows.append(
            [
                undetected.fade_count,
                detected.fade_count,
                undetected.blocked_hours,
                detected.blocked_hours,
                detected.has_incident,
            ]
        )
    return rows


def count_false_incidents(seed: int, copy_count: int = 1) -> int:
    profiles = synthetic.multiply_profiles(synthetic.BASE + synthetic.STRESS, copy_count)
    history = build_history(*generate_orders(seed, profiles, 14), STANDARD)
    return len(replay_history(history, STANDARD, load_every=HOUR if seed % 2 else None).incidents)


def map_seeds[T](function: Callable[[int], T], seeds: range) -> list[T]:
    with ProcessPoolExecutor() as pool:
        return list(track_progress(pool.map(function, seeds), "Replaying", len(seeds)))


def _format_mean_rows(names: Iterable[str], rows_by_seed: Iterable[list[list[float]]]) -> list[list[str]]:
    return [
        [name, *(f"{fmean(values):.2f}" for values in zip(*rows, strict=True))]
        for name, *rows in zip(names, *rows_by_seed, strict=True)
    ]


def print_markets(seeds: range) -> None:
    rows = _format_mean_rows((scenario.name for scenario in MARKETS), map_seeds(measure_markets, seeds))
    columns = [
        "FADES WITHOUT DETECTION",
        "WITH",
        "HONEST BLOCKED HOURS WITHOUT",
        "WITH",
        "SHARE WITH AN INCIDENT",
    ]
    print(format_table(["MARKET", *columns], rows, "<>>>>>"), end="\n\n")


def print_harm(seeds: range) -> None:
    *incident_rows, non_incident_row = _format_mean_rows(
        (scenario.name for scenario in (*SCENARIOS, NON_INCIDENT)), map_seeds(measure_seed, seeds)
    )
    columns = ["WITHOUT DETECTION", "WITH DETECTION", "SHARE WITH AN INCIDENT"]
    print(
        format_table(["ADDED BLOCKED HOURS OF HONEST FILLERS", *columns], incident_rows, "<>>>"), end="\n\n"
    )
    print(format_table(["FADING FILLERS BLOCKED", *columns], [non_incident_row], "<>>>"), end="\n\n")


def print_detection_time(seed: int) -> None:
    rows = []
    for copy_count in (3, 26, 263):
        orders, directory = generate_orders(seed, synthetic.multiply_profiles(synthetic.BASE, copy_count), 1)
        row = [f"{copy_count * len(synthetic.BASE):,}", f"{len(orders):,}"]
        for scenario in (Scenario("none", 0), Scenario("platform", 360)):
            window = build_scenario_history(
                orders, directory, scenario, synthetic.START + 17 * HOUR
            ).list_orders()
            started_at = time.process_time()
            incidents = detect_incidents(window, FleetControls(), synthetic.START + DAY).controls.incidents
            row.append(f"{(time.process_time() - started_at) / len(window) * 1e6:.2f}")
            assert len(incidents) == bool(scenario.duration_minutes)
        rows.append(row)
    print(
        format_table(["FILLERS", "ORDERS", "MICROSECONDS AN ORDER", "WITH AN INCIDENT"], rows, ">>>>"),
        end="\n\n",
    )


def main() -> None:
    parts = ("harm", "market", "false-incidents", "time")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: all")
    parser.add_argument("--first-seed", type=int, default=5001)
    arguments = parser.parse_args()
    selected_parts, seed = arguments.parts or parts, arguments.first_seed
    if "harm" in selected_parts:
        print_harm(range(seed, seed + 20))
    if "market" in selected_parts:
        print_markets(range(seed, seed + 20))
    if "false-incidents" in selected_parts:
        false_count = sum(map_seeds(count_false_incidents, range(seed, seed + 200)))
        print(f"False incidents in 200 histories of 14 days: {false_count}", flush=True)
        print(f"In one history with 100 times the fleet: {count_false_incidents(seed, 100)}\n")
    if "time" in selected_parts:
        print_detection_time(seed)


if __name__ == "__main__":
    main()
