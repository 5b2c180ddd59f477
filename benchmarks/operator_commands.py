"""The operator's commands on a state file and on a stack, each with a shadow policy."""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks.environment import BenchmarkEnvironment, Deployment
from benchmarks.figures import Figure, summarize_samples
from benchmarks.installations import Installation
from benchmarks.options import Options
from benchmarks.processes import Usage, alternate_runs, run_command
from benchmarks.stacks import STACK_NAME, CallbackServer, create_stack
from benchmarks.workloads import Size, write_input_files
from fadebreaker.domain.decisions.policy import BUILT_IN

_LINES = ("status", "explain {filler}", "log", "report", "compare", "block {filler} --for 2h")
_COMMANDS_IN_BASELINE = ("--help", "status", "explain", "log", "block")
_MAX_REPEAT_COUNT = 3


def measure_commands(options: Options, size: Size) -> Iterator[Figure]:
    """The baseline runs only the commands that 7c5b552 has, on its own state file."""
    working_tree = options.installations[0]
    with BenchmarkEnvironment(size, options.seed) as environment:
        write_input_files(environment.working_directory, environment.orders, environment.directory)
        filler = next(name for name in environment.directory.values() if "chronic" in name)
        deployment = Deployment(environment, working_tree, shadow_policy=BUILT_IN["strict"])
        function = deployment.start_function("fadebreaker.handler.handler")
        deployment.last_report = function.invoke({}).result
        lambda_api = environment.enter_context(
            CallbackServer(lambda body: function.invoke(json.loads(body)).result)
        )
        variables = deployment.variables | environment.enter_context(create_stack(deployment.tables))
        variables["AWS_ENDPOINT_URL_LAMBDA"] = lambda_api.url

        def run_line(line: str, installation: Installation) -> Usage:
            state = f"state-{options.installations.index(installation)}.db"
            line = line.format(filler=filler, state=state)
            return run_command(installation, line, environment.working_directory, variables)

        for installation in options.installations:
            run_line(
                "run --orders orders.csv --fillers fillers.csv --shadow strict --state {state}", installation
            )
        local_lines = ["--help", *(f"{line} --state {{state}}" for line in _LINES)]
        for line in (*local_lines, *(f"{line} --stack {STACK_NAME}" for line in (*_LINES, "doctor"))):
            name = line.split()[0]
            has_baseline = line in local_lines and name in _COMMANDS_IN_BASELINE
            samples = alternate_runs(
                options.installations if has_baseline else [working_tree],
                partial(run_line, line),
                min(options.repeat_count, _MAX_REPEAT_COUNT),
            )
            yield summarize_samples(
                name if name == line else f"{name} {line.split()[-2]}",
                "ms",
                ([usage.elapsed_seconds * 1e3 for usage in each] for each in samples),
            )
