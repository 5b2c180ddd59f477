"""The sweep function on `PostedOrders` and the order service, a day after the cron was disabled."""

import json
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from benchmarks.environment import (
    SweepUsage,
    invoke_sweep,
    require_equal_read_counts,
    summarize_field,
    wait_for_start,
)
from benchmarks.figures import Figure, summarize_samples
from benchmarks.installations import Installation
from benchmarks.options import Options
from benchmarks.workloads import Size, generate_posted_orders
from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.backtest import synthetic
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.config.settings import ENVIRONMENT_VARIABLE
from fadebreaker.domain.decisions.policy import STANDARD
from tests.support.dynamodb import FakeDynamoDB, create_tables
from tests.support.environment import OFFLINE
from tests.support.lambda_runtime import LambdaRuntime
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders import MAX_RESOLVED_ROW_COUNT, PostedOrdersTable
from tests.support.stores import create_dynamodb_client

_PERIOD_SECONDS = STANDARD.period_seconds
# 25 hours. Hourly runs suffice for the buckets that are compacted before the first measured run.
_WARM_UP_STEPS = (HOUR,) * 19 + (_PERIOD_SECONDS,) * 36
_WARM_RUN_COUNT = 72  # 12 hours: a whole number of periodic scans, compactions and row refreshes
_AWS_LATENCY_SECONDS, _ORDER_SERVICE_LATENCY_SECONDS = 0.005, 0.05


class Targets(NamedTuple):
    """Twice as good as the cron. A ratio is to release 9902c6a, which was measured beside the cron."""

    warm_cpu_ratio: float | None = None
    warm_time_ratio: float | None = None
    cold_cpu_ratio: float | None = None
    cold_time_ratio: float | None = None
    import_ratio: float | None = None
    peak_mib: float | None = None
    warm_request_count: float | None = None
    cold_request_count: float | None = None
    warm_read_units: float | None = None
    cold_read_units: float | None = None
    write_units: float | None = None
    log_kb: float | None = None


TARGETS = frozendict(
    {
        Size(19, 1_165): Targets(1.32, 0.95, 1.2, 0.55, 1.4, 64, 12, 17, 30, 58, 23, 12),
        Size(100, 20_207): Targets(1.6, 0.95, 1, 0.55, 1.4, 120, 20, 40, 200, 800, 280, 30),
    }
)


class PostedOrdersEnvironment(ExitStack):
    """One source for every installation. A filler that the first has blocked wins no orders."""

    def __init__(self, installations: Sequence[Installation], size: Size, seed: int, seconds: int) -> None:
        super().__init__()
        self.now = synthetic.START + DAY
        orders, self._directory = generate_posted_orders(size, seed, self.now, extra_seconds=seconds)
        self._unposted_orders, self._posted_hashes = deque(orders), deque[str]()
        self.dynamodb = self.enter_context(FakeDynamoDB())
        self._service = self.enter_context(FakeOrderService(lambda: self.now))
        self._service.track_orders(orders)
        client = create_dynamodb_client(self.dynamodb.url)
        self._table = PostedOrdersTable(client, put_item=self.dynamodb.PutItem)
        self._tables = {
            installation: replace(create_tables(client), directory=None, shadow=None)
            for installation in installations
        }
        self._store = DynamoStore(client, self._tables[installations[0]])
        self.advance_clock(0)
        for _ in range(0, len(self._posted_hashes), MAX_RESOLVED_ROW_COUNT):
            self._table.run_resolver(self._service, self.now)

    def advance_clock(self, seconds: int) -> None:
        """Post the orders of those seconds, and delete the rows whose TTL has passed."""
        self.now += seconds
        records = self._store.list_records()
        while self._unposted_orders and self._unposted_orders[0].posted_at <= self.now:
            order = self._unposted_orders.popleft()
            record = records.get(self._directory[order.address])
            if not (record and record.state.is_blocked(order.posted_at)):
                self._table.post_orders([order], self._directory)
                self._posted_hashes.append(order.order_hash)
        while self._posted_hashes and self._table.rows[self._posted_hashes[0]]["ttl"] < self.now:
            request = {"DeleteRequest": {"Key": {"orderHash": {"S": self._posted_hashes.popleft()}}}}
            self.dynamodb.BatchWriteItem({"RequestItems": {self._table.name: [request]}})

    def create_function(self, installation: Installation) -> Any:
        settings = {
            "tables": self._tables[installation],
            "posted_orders": {"table": self._table.name},
            "order_service_url": self._service.url,
        }
        variables = OFFLINE | {
            "AWS_ENDPOINT_URL_DYNAMODB": self.dynamodb.url,
            ENVIRONMENT_VARIABLE: json.dumps(msgspec.to_builtins(settings)),
        }
        return LambdaRuntime(installation.bundle, "clock_handler.run_sweep", variables, timeout=900)

    def run_sweep(self, function: Any, *, has_latency: bool = False) -> SweepUsage:
        self.dynamodb.before = lambda *_: time.sleep(_AWS_LATENCY_SECONDS * has_latency)
        self._service.latency = _ORDER_SERVICE_LATENCY_SECONDS * has_latency
        return invoke_sweep(function, self.dynamodb, self.now)


def _run_warm_rounds(environment: PostedOrdersEnvironment, options: Options) -> list[list[SweepUsage]]:
    """Every second round has latency."""
    rounds = []
    with ExitStack() as stack:
        functions = list(map(stack.enter_context, map(environment.create_function, options.installations)))
        for seconds in _WARM_UP_STEPS:
            environment.advance_clock(seconds)
            for function in functions:
                environment.run_sweep(function)
        for index in range(_WARM_RUN_COUNT):
            environment.advance_clock(_PERIOD_SECONDS)
            rounds.append(
                [environment.run_sweep(function, has_latency=index % 2 == 1) for function in functions]
            )
        require_equal_read_counts(functions)
    return rounds


def measure_sweeps(options: Options, size: Size) -> Iterator[Figure]:
    cold_run_count = 2 * options.repeat_count
    seconds = sum(_WARM_UP_STEPS) + (_WARM_RUN_COUNT + cold_run_count) * _PERIOD_SECONDS
    cold: list[list[SweepUsage]] = []
    import_ms: dict[Installation, list[float]] = {installation: [] for installation in options.installations}
    with PostedOrdersEnvironment(options.installations, size, options.seed, seconds) as environment:
        warm = _run_warm_rounds(environment, options)
        for index in range(cold_run_count):
            environment.advance_clock(_PERIOD_SECONDS)
            cold.append([])
            for installation in options.installations:
                with environment.create_function(installation) as function:
                    import_ms[installation].append(wait_for_start(function) * 1e3)
                    cold[-1].append(environment.run_sweep(function, has_latency=index % 2 == 1))

    targets = TARGETS.get(size, Targets())
    for name, rounds, cpu_ratio, time_ratio in (
        ("Warm run", warm, targets.warm_cpu_ratio, targets.warm_time_ratio),
        ("Cold run", cold, targets.cold_cpu_ratio, targets.cold_time_ratio),
    ):
        yield summarize_field(rounds, "cpu_ms", f"{name}, CPU", "ms", max_ratio=cpu_ratio)
        yield summarize_field(rounds[1::2], "elapsed_ms", f"{name} with latency", "ms", max_ratio=time_ratio)
    yield summarize_samples("Import, CPU", "ms", import_ms.values(), max_ratio=targets.import_ratio)
    yield summarize_field(
        warm + cold, "peak_mib", "Peak memory", "MiB", statistic=max, max_value=targets.peak_mib
    )
    for rounds, field, measure, max_value in (
        (warm, "request_count", "AWS requests, warm", targets.warm_request_count),
        (cold, "request_count", "AWS requests, cold", targets.cold_request_count),
        (warm, "read_units", "Read units, warm", targets.warm_read_units),
        (cold, "read_units", "Read units, cold", targets.cold_read_units),
        (warm, "write_units", "Write units, warm", targets.write_units),
    ):
        yield summarize_field(rounds, field, measure, max_value=max_value)
        yield summarize_field(rounds, field, "  mean", statistic=fmean)
    yield summarize_field(warm, "log_kb", "Log volume", "kB", max_value=targets.log_kb)
