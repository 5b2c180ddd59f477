"""Measure time, memory and cost, and show each figure beside its target."""

import argparse
import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import (
    aws_commands,
    cost,
    file_commands,
    history_commands,
    live,
    operator_commands,
    posted_orders_sweep,
    sweep,
)
from benchmarks.figures import Figure, print_figures
from benchmarks.file_commands import LARGE_HISTORY, USUAL_HISTORY
from benchmarks.installations import install_commit, open_working_tree
from benchmarks.options import Options
from benchmarks.workloads import LARGE, USUAL, Size
from tests.support.environment import disable_aws_access

_GROWTH_FACTOR = 10


class Part(NamedTuple):
    measure: Callable[[Options, Size], Iterable[Figure]]
    sizes: Sequence[Size] = (USUAL, LARGE)  # the usual size first
    growing_fields: Sequence[str] = ("filler_count", "order_count")


_PARTS = frozendict(
    {
        "posted-orders": Part(posted_orders_sweep.measure_sweeps, list(posted_orders_sweep.TARGETS)),
        "sweep": Part(sweep.measure_warm_runs),
        "first-sweep": Part(sweep.measure_first_live_sweep),
        "live": Part(live.measure_block_latency, [USUAL]),
        "run": Part(file_commands.measure_run),
        "backtest": Part(file_commands.measure_backtest, [USUAL_HISTORY, LARGE_HISTORY], Size._fields),
        "extract": Part(aws_commands.measure_extract),
        "send": Part(aws_commands.measure_send),
        "send-latency": Part(aws_commands.measure_send_with_latency, [Size(190, 11_960)], ()),
        "commands": Part(operator_commands.measure_commands, growing_fields=()),
        "history": Part(history_commands.measure_commands, history_commands.SIZES),
        "cost": Part(cost.measure_monthly_cost, cost.SIZES, ()),
    }
)


def _measure_growth(part: Part, options: Options, size: Size) -> Iterator[Figure]:
    """Multiply the orders, alone and with each other growing field, and compare time and memory."""
    options = options.drop_baseline()
    usual_figures = list(part.measure(options, size))
    for field in part.growing_fields:
        larger_size = size._replace(
            **{name: getattr(size, name) * _GROWTH_FACTOR for name in {field, "order_count"}}
        )
        for usual, larger in zip(usual_figures, part.measure(options, larger_size), strict=False):
            if usual.unit in ("s", "ms", "MiB"):
                yield Figure(f"{usual.measure} ({field})", larger.value / usual.value, "x", _GROWTH_FACTOR)


def _parse_size(text: str) -> Size:
    counts = [int(count) for count in text.split(",")]
    if len(counts) not in (2, 3) or min(counts) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not two or three positive integers")
    return Size(*counts)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", choices=list(_PARTS), metavar="PART", help="%(choices)s (default: all)"
    )
    parser.add_argument("--baseline", metavar="COMMIT", help="install this commit, and alternate with it")
    parser.add_argument(
        "--growth", action="store_true", help="compare the usual size with ten times that size"
    )
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--quick", action="store_true", help="only the usual size")
    sizes.add_argument("--size", type=_parse_size, action="append", metavar="FILLERS,ORDERS[,DAYS]")
    parser.add_argument(
        "--repeats", type=int, choices=range(1, 101), default=5, metavar="N", help="default: 5"
    )
    parser.add_argument("--seed", type=int, default=1)
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    disable_aws_access()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # otherwise every run of a command includes compilation
    gc.set_threshold(1_000_000)  # a collection in this process delays the responses of the test doubles
    with TemporaryDirectory() as directory:
        installations = [open_working_tree(Path(directory))]
        if arguments.baseline:
            installations.append(install_commit(arguments.baseline, Path(directory)))
        options = Options(installations, arguments.seed, arguments.repeats)
        for name in arguments.parts or _PARTS:
            part = _PARTS[name]
            for size in arguments.size or part.sizes[: 1 if arguments.quick or arguments.growth else None]:
                if not arguments.growth:
                    print_figures(f"{name}: {size}", part.measure(options, size))
                elif part.growing_fields:
                    print_figures(f"growth of {name} from {size}", _measure_growth(part, options, size))
                gc.collect()


if __name__ == "__main__":
    main()
