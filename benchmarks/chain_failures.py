"""Chain blocks against whole-filler blocks on synthetic histories: `python -m benchmarks.chain_failures`."""

import argparse
from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from fadebreaker.backtest import synthetic
from fadebreaker.backtest.filler_replay import FillerReplay
from fadebreaker.backtest.history import History, build_history
from fadebreaker.backtest.replay import replay_history
from fadebreaker.cli.console import track_progress
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD, Policy
from fadebreaker.domain.orders.order import Order
from fadebreaker.presentation.terminal.layout import format_table

_DAY_COUNT = 5
_LARGEST, _LARGE, _MEDIUM, _SMALL = 1, 42161, 8453, 130
_CHAIN_WEIGHTS = {_LARGEST: 0.576, _LARGE: 0.24, _MEDIUM: 0.144, _SMALL: 0.04}


class Fault(NamedTuple):
    """Orders on `chain_id` fade from `start_hour` to `end_hour` of the history."""

    chain_id: int | None
    start_hour: int = 24
    end_hour: int = 96
    fade_probability: float = 1
    affects_every_filler: bool = False


class Scenario(NamedTuple):
    name: str
    filler: str
    faults: Sequence[Fault]
    only_chain_id: int | None = None  # the filler has no order on any other chain


# The constants were chosen on these scenarios and on two broken chains, with other seeds.
TUNING = (
    Scenario("small chain", "legit-a", [Fault(_SMALL)]),
    Scenario("medium chain", "legit-a", [Fault(_MEDIUM)]),
    Scenario("large chain", "legit-b", [Fault(_LARGE)]),
    Scenario("small filler", "legit-e", [Fault(_MEDIUM)]),
    Scenario("half of the orders fade", "legit-a", [Fault(_LARGE, fade_probability=0.5)]),
)
HELD_OUT = (
    Scenario("largest chain", "legit-c", [Fault(_LARGEST)]),
    Scenario("two chains, 12 h apart", "legit-b", [Fault(_MEDIUM), Fault(_LARGE, 36)]),
    Scenario("filler with one chain", "legit-c", [Fault(_MEDIUM)], only_chain_id=_MEDIUM),
    Scenario("one fault of 2 h", "legit-a", [Fault(_LARGE, 36, 38)]),
    Scenario("3 h in every 12", "legit-a", [Fault(_LARGE, hour, hour + 3) for hour in range(24, 96, 12)]),
    Scenario(
        "moves to another chain every 6 h",
        "legit-c",
        [Fault([*_CHAIN_WEIGHTS][hour // 6 % 4], hour, hour + 6, 0.8) for hour in range(24, 96, 6)],
    ),
    Scenario(
        "during an incident on that chain",
        "legit-a",
        [Fault(_LARGE), Fault(_LARGE, 48, 51, affects_every_filler=True)],
    ),
    Scenario(
        "during an incident on another chain",
        "legit-a",
        [Fault(_MEDIUM), Fault(_LARGEST, 24, 27, affects_every_filler=True)],
    ),
    Scenario("every chain, 6 h", "legit-a", [Fault(None, 36, 42)]),
)


def generate_control(seed: int) -> tuple[list[Order], dict[str, str]]:
    orders, directory = synthetic.generate_orders_and_directory(seed, synthetic.BASE, _DAY_COUNT)
    chain_ids = Random(seed).choices(list(_CHAIN_WEIGHTS), list(_CHAIN_WEIGHTS.values()), k=len(orders))
    orders = [replace(order, chain_id=chain_id) for order, chain_id in zip(orders, chain_ids, strict=True)]
    return orders, directory


def build_scenario_history(
    orders: list[Order], directory: dict[str, str], scenario: Scenario, seed: int
) -> History:
    addresses = frozenset(address for address, filler in directory.items() if filler == scenario.filler)
    if scenario.only_chain_id:
        orders = [
            replace(order, chain_id=scenario.only_chain_id) if order.address in addresses else order
            for order in orders
        ]
    for fault in scenario.faults:
        injected = synthetic.IncidentScenario(
            start=synthetic.START + fault.start_hour * HOUR,
            duration_seconds=(fault.end_hour - fault.start_hour) * HOUR,
            fade_probability=fault.fade_probability,
            chain_id=fault.chain_id,
            addresses=frozenset() if fault.affects_every_filler else addresses,
        )
        orders = list(synthetic.inject_incident(orders, injected, seed + fault.start_hour))
    return build_history(orders, directory, STANDARD)


def count_fault_fades(history: History, replay: FillerReplay, scenario: Scenario) -> int:
    """Count the filler's fades within its own faults that no block prevented."""
    return sum(
        order.faded
        and order.filler == scenario.filler
        and not replay.is_prevented(order)
        and any(
            not fault.affects_every_filler
            and fault.chain_id in (None, order.order.chain_id)
            and fault.start_hour * HOUR <= order.posted_at - synthetic.START < fault.end_hour * HOUR
            for fault in scenario.faults
        )
        for order in history.list_orders()
    )


def measure_seed(seed: int, policy: Policy, scenarios: Sequence[Scenario]) -> list[list[int]]:
    """Per scenario, and last for no fault: fades and fills lost, without and then with chain blocks."""
    orders, directory = generate_control(seed)
    policies = policy, replace(policy, chain_blocks=True)
    rows: list[list[int]] = []
    for scenario in scenarios:
        history = build_scenario_history(orders, directory, scenario, seed)
        rows.append([])
        for variant in policies:
            replays = replay_history(history, variant).fillers
            replay = next(replay for replay in replays if replay.filler == scenario.filler)
            rows[-1] += count_fault_fades(history, replay, scenario), replay.lost_fill_count
    history = build_history(orders, directory, STANDARD)
    rows.append([])
    for variant in policies:
        replays = replay_history(history, variant).fillers
        rows[-1] += (
            sum(replay.allowed_fade_count for replay in replays if not replay.filler.startswith("legit-")),
            sum(replay.lost_fill_count for replay in replays if replay.filler.startswith("legit-")),
        )
    return rows


def format_results(rows_by_seed: Sequence[list[list[int]]], scenarios: Sequence[Scenario]) -> str:
    means = [list(map(fmean, zip(*rows, strict=True))) for rows in zip(*rows_by_seed, strict=True)]
    names = [*(scenario.name for scenario in scenarios), "no fault: unreliable fades, honest fills"]
    means.insert(len(TUNING), list(map(sum, zip(*means[: len(TUNING)], strict=True))))
    names.insert(len(TUNING), "SUM OF THE ABOVE")
    rows = [[name, *(f"{mean:,.1f}" for mean in row)] for name, row in zip(names, means, strict=True)]
    return format_table(["SCENARIO", "OFF: FADES", "FILLS LOST", "ON: FADES", "FILLS LOST"], rows, "<>>>>")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(7001, 7012), metavar=("FIRST", "LAST"))
    parser.add_argument("--policy", choices=("standard", "strict"), action="append", help="default: both")
    arguments = parser.parse_args()
    seeds, scenarios = range(arguments.seeds[0], arguments.seeds[1] + 1), (*TUNING, *HELD_OUT)
    for name in arguments.policy or ("standard", "strict"):
        results = (measure_seed(seed, BUILT_IN[name], scenarios) for seed in seeds)
        rows_by_seed = list(track_progress(results, "Replaying seeds", len(seeds)))
        print(f"{name}: means per history of {_DAY_COUNT} days, seeds {seeds[0]} to {seeds[-1]}")
        print(format_results(rows_by_seed, scenarios), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
