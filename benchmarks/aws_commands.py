"""`extract` and `send`."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.environment import BenchmarkEnvironment
from benchmarks.figures import Figure
from benchmarks.installations import Installation
from benchmarks.options import Options
from benchmarks.processes import Usage, alternate_runs, run_command, summarize_usage
from benchmarks.stacks import STACK_NAME, CallbackServer, create_stack
from benchmarks.workloads import Size, generate_orders, write_input_files
from fadebreaker.config.settings import TableNames


def measure_extract(options: Options, size: Size) -> Iterator[Figure]:
    line = f"extract --days {size.day_count} --cluster benchmark --timeout-seconds 600 --output orders.csv"
    line += " --unfilled-orders fade"
    with BenchmarkEnvironment(size, options.seed) as environment:

        def extract_orders(installation: Installation) -> Usage:
            environment.api.statements.clear()
            directory = environment.working_directory
            usage = run_command(installation, line, directory, environment.api.environment)
            row_count = (directory / "orders.csv").read_bytes().count(b"\n") - 1
            if row_count < 0.9 * len(environment.orders):  # the newest orders are omitted as not loaded
                raise RuntimeError(f"extract wrote {row_count} of {len(environment.orders)} orders")
            return usage

        samples = alternate_runs(options.installations, extract_orders, options.repeat_count)
    return summarize_usage("extract", samples)


def measure_send(options: Options, size: Size, *, latency_seconds: float = 0) -> Iterator[Figure]:
    """The queue only counts orders: moto's slows down as it fills."""
    order_counts: list[int] = []

    def accept_batch(body: bytes) -> object:
        order_counts.append(body.count(b"quoteId"))
        if latency_seconds:
            time.sleep(latency_seconds)
        return {"Successful": [], "Failed": []}

    tables = TableNames(state="state", operations="operations", outcomes="outcomes")
    with (
        TemporaryDirectory() as name,
        create_stack(tables) as variables,
        CallbackServer(accept_batch) as queue,
    ):
        orders, directory = generate_orders(size, options.seed, int(time.time()))
        write_input_files(Path(name), orders, directory)
        variables["AWS_ENDPOINT_URL_SQS"] = queue.url

        def send_orders(installation: Installation) -> Usage:
            order_counts.clear()
            usage = run_command(installation, f"send orders.csv --stack {STACK_NAME}", Path(name), variables)
            if sum(order_counts) != len(orders):
                raise RuntimeError(f"the queue received {sum(order_counts)} of {len(orders)} orders")
            return usage

        samples = alternate_runs(options.installations, send_orders, options.repeat_count)
    measure = f"send, SQS taking {latency_seconds * 1e3:g} ms"
    return summarize_usage(measure, samples)


measure_send_with_latency = partial(measure_send, latency_seconds=0.02)
