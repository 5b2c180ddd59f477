"""The sweep function on a warehouse: a cold start, warm runs, and the first run over a day of messages."""

from collections.abc import Iterator
from functools import partial

from benchmarks.environment import (
    BenchmarkEnvironment,
    Deployment,
    require_equal_read_counts,
    summarize_field,
)
from benchmarks.figures import MAX_SLOWDOWN, Figure
from benchmarks.options import Options
from benchmarks.workloads import Size

_MAX_REPEATED_ORDER_COUNT = 100_000


def measure_warm_runs(options: Options, size: Size) -> Iterator[Figure]:
    """Before each run the clock advances by one period, and the warehouse gains that period's orders."""
    run_count = 3 if size.order_count > _MAX_REPEATED_ORDER_COUNT else 2 * options.repeat_count
    with BenchmarkEnvironment(size, options.seed, period_count=run_count) as environment:
        deployments = [Deployment(environment, installation) for installation in options.installations]
        functions = [deployment.start_function() for deployment in deployments]
        rounds = [list(map(Deployment.run_sweep, deployments, functions, strict=True))]
        for _ in range(run_count):
            environment.advance_clock(deployments[0])
            rounds.append(list(map(Deployment.run_sweep, deployments, functions, strict=True)))
            require_equal_read_counts(functions)

    yield summarize_field(rounds[1:], "cpu_ms", "Warm run, CPU", "ms", max_ratio=MAX_SLOWDOWN)
    yield summarize_field(rounds[:1], "cpu_ms", "First run, CPU", "ms", max_ratio=MAX_SLOWDOWN)
    yield summarize_field(rounds[-1:], "peak_mib", "Peak memory", "MiB")
    yield summarize_field(rounds[1:], "log_kb", "Log volume", "kB")
    yield summarize_field(rounds[1:], "request_count", "AWS requests, warm")
    yield summarize_field(rounds[1:], "write_units", "Write units, warm")


def measure_first_live_sweep(options: Options, size: Size) -> Iterator[Figure]:
    """Every order of the day is both in the warehouse and stored as a message."""
    usages = []
    with BenchmarkEnvironment(size, options.seed) as environment:
        for installation in options.installations:
            deployment = Deployment(environment, installation, live=True)
            deployment.store_messages(environment.orders)
            usages.append(deployment.run_sweep(function := deployment.start_function()))
            if missed_count := function.invocations[-1].result["health"]["feed"]["missed"]:
                raise RuntimeError(f"the sweep found no message for {missed_count} orders; expected 0")
            deployment.dynamodb.tables.clear()
    summarize, name = partial(summarize_field, [usages]), "First sweep over a day of messages"
    yield summarize("elapsed_ms", f"{name}: time", "ms", max_ratio=MAX_SLOWDOWN)
    yield summarize("cpu_ms", f"{name}: CPU", "ms")
    yield summarize("peak_mib", f"{name}: peak memory", "MiB")
