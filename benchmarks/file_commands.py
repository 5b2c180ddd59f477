"""`run` and `backtest` on an order file."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure
from benchmarks.installations import Installation
from benchmarks.options import Options
from benchmarks.processes import Usage, alternate_runs, run_command, summarize_usage
from benchmarks.workloads import Size, generate_orders, write_input_files
from fadebreaker.backtest import synthetic
from fadebreaker.common.timestamps import DAY

USUAL_HISTORY = Size(19, 24_000, 14)
LARGE_HISTORY = Size(500, 700_000, 14)


def _run_on_files(options: Options, size: Size, line: str) -> list[list[Usage]]:
    with TemporaryDirectory() as name:
        directory = Path(name)
        write_input_files(
            directory, *generate_orders(size, options.seed, synthetic.START + size.day_count * DAY)
        )

        def run_without_state(installation: Installation) -> Usage:
            for path in directory.glob("state.db*"):
                path.unlink()
            return run_command(installation, line, directory)

        return alternate_runs(options.installations, run_without_state, options.repeat_count)


def measure_run(options: Options, size: Size) -> Iterator[Figure]:
    """With a new state file, the run also stores every filler, its events and the orders."""
    for name, option in (("run", ""), ("run --state", " --state state.db")):
        line = f"run --orders orders.csv --fillers fillers.csv --now latest{option}"
        samples = _run_on_files(options, size, line)
        yield from summarize_usage(name, samples)


def measure_backtest(options: Options, size: Size) -> Iterator[Figure]:
    samples = _run_on_files(options, size, "backtest orders.csv --fillers fillers.csv")
    return summarize_usage("backtest", samples)
