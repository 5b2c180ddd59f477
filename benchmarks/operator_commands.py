"""The operator's commands on a state file and on a stack, each after one run with a shadow policy."""

from collections.abc import Iterator
from functools import partial

from benchmarks.environment import BenchmarkEnvironment, Deployment
from benchmarks.figures import MAX_SLOWDOWN, Figure, summarize_samples
from benchmarks.installations import Installation
from benchmarks.options import Options
from benchmarks.processes import Usage, alternate_runs, run_command
from benchmarks.stacks import STACK_NAME
from benchmarks.workloads import USUAL, Size, write_input_files
from fadebreaker.domain.decisions.policy import BUILT_IN

_LINES = ("status", "explain {filler}", "log", "report", "compare", "block {filler} --for 2h")
_MAX_REPEAT_COUNT = 3
_MAX_ADDED_MS = 60  # to the baseline's time, at the usual size


def measure_commands(options: Options, size: Size) -> Iterator[Figure]:
    """Each installation reads the state that its own sweep wrote."""
    with BenchmarkEnvironment(size, options.seed) as environment:
        write_input_files(environment.working_directory, environment.orders, environment.directory)
        filler = next(name for name in environment.directory.values() if "chronic" in name)
        variables = {
            installation: Deployment(
                environment, installation, shadow_policy=BUILT_IN["strict"]
            ).start_stack()
            for installation in options.installations
        }

        def run_line(line: str, installation: Installation) -> Usage:
            state = f"state-{options.installations.index(installation)}.db"
            line = line.format(filler=filler, state=state)
            return run_command(installation, line, environment.working_directory, variables[installation])

        for installation in options.installations:
            run_line(
                "run --orders orders.csv --fillers fillers.csv --shadow strict --state {state}", installation
            )
        local_lines = ["--help", *(f"{line} --state {{state}}" for line in _LINES)]
        for line in (*local_lines, *(f"{line} --stack {STACK_NAME}" for line in (*_LINES, "doctor"))):
            name = line.split()[0]
            samples = alternate_runs(
                options.installations, partial(run_line, line), min(options.repeat_count, _MAX_REPEAT_COUNT)
            )
            figure = summarize_samples(
                name if name == line else f"{name} {line.split()[-2]}",
                "ms",
                ([usage.elapsed_seconds * 1e3 for usage in usages] for usages in samples),
                max_ratio=MAX_SLOWDOWN,
            )
            if size == USUAL and figure.baseline_value:
                figure = figure._replace(max_value=figure.baseline_value + _MAX_ADDED_MS)
            yield figure
