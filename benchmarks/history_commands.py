"""The commands that read the order history, on a state file and on a stack."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from unittest.mock import patch

from msgspec.structs import replace

from benchmarks.environment import BenchmarkEnvironment, Deployment
from benchmarks.figures import Figure, summarize_samples
from benchmarks.options import Options
from benchmarks.processes import alternate_runs, run_command
from benchmarks.stacks import STACK_NAME
from benchmarks.workloads import Size, generate_orders
from fadebreaker import Breaker
from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
from fadebreaker.bootstrap import create_local_context
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.history import HistoryEntry
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.context import ServiceSettings

SIZES = (Size(20, 90 * 1_200, 90), Size(500, 90 * 30_000, 90))
_MAX_REPEAT_COUNT = 3
# The arguments of each command, and its target in seconds at the first size.
_COMMANDS = frozendict(
    {
        "status": ("", 1),
        "explain --order": ("{oldest_hash}", 1),
        "excuse --order": ("{newest_hash} --reason benchmark", 1),
        "report": ("--since {day_count}d", 1),
        "report --html": ("report.html --since {day_count}d", 1),
        "backtest --history": ("", 4),
    }
)


def _create_timely_entry(order: Order, filler: str, known_at: int, load_lag: int) -> HistoryEntry:
    """Date the outcome as a sweep in every period would, although the benchmark sweeps once a day."""
    next_sweep_at = order.deadline + STANDARD.period_seconds - order.deadline % STANDARD.period_seconds
    return HistoryEntry(order, filler, min(known_at, next_sweep_at), load_lag)


def _store_history(environment: BenchmarkEnvironment, deployment: Deployment, size: Size, seed: int) -> str:
    """Sweep both stores once a day, over the same day's orders with new ids. Return an old order's hash."""
    oldest_hash = ""
    with (
        closing(StateFile(environment.working_directory / "state.db")) as file,
        patch("fadebreaker.domain.orders.history.HistoryEntry", _create_timely_entry),
    ):
        for age_days in reversed(range(size.day_count)):
            now = environment.now - age_days * DAY
            orders, directory = generate_orders(_get_daily_size(size), seed, now, id_seed=age_days)
            oldest_hash = oldest_hash or orders[-1].order_hash
            for store in (SqliteStore(file), deployment.store):
                context = create_local_context(file, now=now, orders=orders, directory=directory)
                Breaker(replace(context, store=store, settings=ServiceSettings(has_source=True))).run_sweep()
    return oldest_hash


def _get_daily_size(size: Size) -> Size:
    return Size(size.filler_count, size.order_count // size.day_count)


def measure_commands(options: Options, size: Size) -> Iterator[Figure]:
    """The baseline has no order history, so it does not run."""
    working_tree = options.installations[0]
    with BenchmarkEnvironment(_get_daily_size(size), options.seed) as environment:
        deployment = Deployment(environment, working_tree)
        values = {
            "oldest_hash": _store_history(environment, deployment, size, options.seed),
            "newest_hash": next(
                order.order_hash
                for order in reversed(environment.orders)
                if not order.is_filled and order.address in environment.directory
            ),
            "day_count": size.day_count,
        }
        directory, variables = environment.working_directory, deployment.start_stack()
        yield Figure("State file", (directory / "state.db").stat().st_size / 1e6, "MB")
        for name, (arguments, max_seconds) in _COMMANDS.items():
            for option, location in (("--state", "state.db"), ("--stack", STACK_NAME)):
                line = f"{name} {arguments.format_map(values)} {option} {location}"
                run = partial(run_command, line=line, directory=directory, environment=variables)
                (usages,) = alternate_runs([working_tree], run, min(options.repeat_count, _MAX_REPEAT_COUNT))
                yield summarize_samples(
                    f"{name} {option}",
                    "s",
                    [[usage.elapsed_seconds for usage in usages]],
                    max_value=max_seconds if size == SIZES[0] else None,
                )
