"""The cost of the order statistics: to a sweep, in storage, and to `report` on a state file and a stack."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import batched, cycle, islice, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from benchmarks.figures import Figure
from benchmarks.options import Options
from benchmarks.processes import alternate_runs, run_command, summarize_usage
from benchmarks.stacks import STACK_NAME, create_stack
from benchmarks.workloads import Size, generate_orders
from fadebreaker import Breaker
from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.adapters.stores.sqlite import StateFile
from fadebreaker.bootstrap import create_local_context
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.context import AppContext, Caches
from fadebreaker.services.history import segments
from fadebreaker.services.ports import MAX_COMMIT_WRITES, Store
from fadebreaker.services.records import StatisticsKey, StatisticsWrite, Transaction
from tests.support.dynamodb import FakeDynamoDB, create_tables
from tests.support.stores import create_dynamodb_client

USUAL_HISTORY = Size(19, 8_372, 7)
TARGET_HISTORY = Size(100, 900_000, 90)


def _create_context(
    file: StateFile, orders: Sequence[Order], directory: Mapping[str, str], now: int
) -> AppContext:
    """The source returns only the window, as a warehouse does."""
    visible = [order for order in orders if now - DAY <= order.deadline < now]
    context = create_local_context(file, now=now, orders=visible, directory=directory)
    return replace(
        context,
        settings=replace(context.settings, has_order_files=False, max_commit_writes=MAX_COMMIT_WRITES),
    )


def _copy_day_to_earlier_days(
    source: Store, target: Store, now: int, filler_count: int, day_count: int
) -> int:
    """Repeat the last day's statistics, with one event per filler and day. Return one day's stored bytes."""
    items: list[segments.Segment] = []
    for bucket in range(now - DAY, now, segments.BUCKET_SECONDS):
        key, counts_key = segments.get_orders_key(bucket), segments.get_counts_key(bucket)
        items += segments.load_order_segments(source, bucket, source.get_fleet_record([key]).statistics)[0]
        bodies = source.iterate_statistics(counts_key[0], start=counts_key[1], end=f"{bucket:012d}~")
        items += filter(None, (segments.decode_item(body, segments.CountSegment) for body in bodies))
    events = list(islice(cycle(source.list_events(None, event_types=["block"])), filler_count))
    for offset in range(0, day_count * DAY, DAY):
        for item in items:
            is_counts = isinstance(item, segments.CountSegment)
            if is_counts or offset in (0, (day_count - 1) * DAY) or filler_count <= 100:  # no others are read
                key = (segments.get_counts_key if is_counts else segments.get_orders_key)(
                    item.bucket - offset, item.start_key
                )
                body = segments.encode_item(replace(item, bucket=item.bucket - offset))
                target.commit(Transaction(statistics=[StatisticsWrite(key, body, now + DAY, False, None)]))
        shifted_events = (
            replace(
                each,
                at=each.at - offset - DAY,
                after=replace(each.after, blocked_until=each.after.blocked_until - offset - DAY),
            )
            for each in events
            if each.after
        )
        for batch in batched(shifted_events, MAX_COMMIT_WRITES // 2, strict=False):
            target.commit(Transaction(fleet_events=batch))
    index = segments.encode_item(segments.StatisticsIndex(covered_spans=((now - day_count * DAY, now),)))
    target.commit(
        Transaction(statistics=[StatisticsWrite(segments.INDEX_KEY, index, now + DAY, False, None)])
    )
    return sum(len(segments.encode_item(item)) for item in items)


def measure_statistics_overhead(options: Options, size: Size) -> Iterator[Figure]:
    """Sweep in the middle of a bucket, with and without statistics. The oldest bucket is always merged."""
    now = segments.get_bucket(int(time.time()))
    orders, directory = generate_orders(size, options.seed, now)
    run_times = range(now - 9000, now - (7200 if size.filler_count > 100 else 0), 600)
    costs = []
    with FakeDynamoDB() as dynamodb:
        client = create_dynamodb_client(dynamodb.url)
        for stores_statistics in (True, False):
            cpu_times, unit_counts = [], []
            with closing(StateFile(None)) as file:
                store = DynamoStore(client, create_tables(client))
                cache: dict[StatisticsKey, bytes | None] = {}
                for run_time in run_times:
                    context = _create_context(file, orders, directory, run_time)
                    dynamodb.units.clear()
                    started_at = time.thread_time()
                    settings = replace(context.settings, stores_statistics=stores_statistics)
                    Breaker(
                        replace(context, store=store, settings=settings, caches=Caches(statistics=cache))
                    ).run_sweep()
                    cpu_times.append(time.thread_time() - started_at)
                    unit_counts.append((dynamodb.units["write"], dynamodb.units["read"]))
            costs.append((median(cpu_times[1:]) * 1e3, *map(median, zip(*unit_counts[1:], strict=True))))
    for name, unit, with_statistics, without_statistics in zip(
        ("CPU", "writes", "reads"), ("ms", "units", "units"), *costs, strict=True
    ):
        yield Figure(f"Warm sweep without statistics, {name}", without_statistics, unit)
        yield Figure(f"Added by statistics, {name}", with_statistics - without_statistics, unit)


def measure_report(options: Options, size: Size) -> Iterator[Figure]:
    now = segments.get_bucket(int(time.time()))
    orders, directory = generate_orders(
        Size(size.filler_count, size.order_count // size.day_count), options.seed, now
    )
    with TemporaryDirectory() as output_directory, FakeDynamoDB() as dynamodb:
        client = create_dynamodb_client(dynamodb.url)
        tables = create_tables(client)
        with closing(StateFile(Path(output_directory, "state.db"))) as file:
            context = _create_context(file, orders, directory, now)
            Breaker(context).run_sweep()
            for store in (DynamoStore(client, tables), context.store):
                byte_count = _copy_day_to_earlier_days(
                    context.store, store, now, size.filler_count, size.day_count
                )
        yield Figure("Stored statistics", byte_count * size.day_count / 1e6, "MB")
        with create_stack(tables) as variables:
            variables["AWS_ENDPOINT_URL_DYNAMODB"] = dynamodb.url
            for location, output in product(
                ("--state state.db", f"--stack {STACK_NAME}"), ("", " --html report.html")
            ):
                line = f"report --since {size.day_count}d {location}{output}"
                run = partial(run_command, line=line, directory=Path(output_directory), environment=variables)
                samples = alternate_runs(options.installations[:1], run, options.repeat_count)
                name = " ".join(["report", *(word for word in line.split()[3:] if word.startswith("--"))])
                yield from summarize_usage(name, samples, max_seconds={TARGET_HISTORY: 1}.get(size))
