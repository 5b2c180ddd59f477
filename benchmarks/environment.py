"""Real bundles under Lambda's runtime client, with their services on loopback in this process."""

import json
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import msgspec
from msgspec.structs import replace

from benchmarks.figures import Figure, summarize_samples
from benchmarks.installations import Installation
from benchmarks.processes import read_cpu_seconds, read_peak_mib
from benchmarks.stacks import CallbackServer, create_stack
from benchmarks.workloads import Size, generate_orders
from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.common.timestamps import DAY
from fadebreaker.config.settings import ENVIRONMENT_VARIABLE
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.order import Order
from tests.support.data_api import FakeDataApi
from tests.support.dynamodb import FakeDynamoDB
from tests.support.environment import OFFLINE
from tests.support.functions import Functions
from tests.support.lambda_runtime import LambdaRuntime
from tests.support.warehouse import (
    ARCHIVED,
    POSTED,
    DuckWarehouse,
    build_archived_row,
    build_posted_row,
)

WAREHOUSE_SETTINGS = frozendict(cluster="benchmark", timeout_seconds=600)
_START_TIMEOUT_SECONDS = 60


class SweepUsage(NamedTuple):
    elapsed_ms: float
    cpu_ms: float
    peak_mib: float
    log_kb: float
    request_count: int  # to AWS
    read_units: float
    write_units: float


def invoke_sweep(function: Any, dynamodb: Any, now: int) -> SweepUsage:
    """Measure one run, without the start of the process. Only DynamoDB's requests are counted."""
    dynamodb.calls.clear()
    dynamodb.units.clear()
    cpu_seconds = wait_for_start(function)
    invocation = function.invoke({"now": now})
    cpu_seconds = read_cpu_seconds(function.pid) - cpu_seconds
    if (outcome := invocation.result["outcome"]) != "stored":
        raise RuntimeError(f"the sweep's outcome is {outcome!r}; expected 'stored'")
    return SweepUsage(
        elapsed_ms=invocation.seconds * 1e3,
        cpu_ms=cpu_seconds * 1e3,
        peak_mib=read_peak_mib(function.pid),
        log_kb=len(invocation.output.encode()) / 1e3,
        request_count=dynamodb.calls.total(),
        read_units=dynamodb.units["read"],
        write_units=dynamodb.units["write"],
    )


def wait_for_start(function: Any) -> float:
    """Return the process's CPU seconds once it has imported the handler."""
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while function.init_seconds is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the function did not start:\n{function.output}")
        time.sleep(0.01)
    return read_cpu_seconds(function.pid)


def require_equal_read_counts(functions: Sequence[Any]) -> None:
    read_counts = [function.invocations[-1].result["counts"]["read"] for function in functions]
    if not 0 < min(read_counts) >= 0.99 * max(read_counts):
        raise RuntimeError(f"the sweeps read {read_counts} orders; expected equal counts")


def summarize_field(
    rounds: Sequence[Sequence[SweepUsage]], field: str, measure: str, unit: str = "", **options: Any
) -> Figure:
    """Each round has one run of each installation. `options` are those of `summarize_samples`."""
    samples = zip(*([getattr(usage, field) for usage in usages] for usages in rounds), strict=True)
    return summarize_samples(measure, unit, samples, **options)


class BenchmarkEnvironment(ExitStack):
    """A warehouse that holds the orders until `now`. `advance_clock` can be called `period_count` times."""

    def __init__(self, size: Size, seed: int, *, period_count: int = 0) -> None:
        super().__init__()
        self.now = int(time.time())
        self.working_directory = Path(self.enter_context(TemporaryDirectory()))
        orders, self.directory = generate_orders(
            size, seed, self.now, extra_seconds=period_count * STANDARD.period_seconds
        )
        self.orders = [order for order in orders if order.deadline < self.now]
        self._future_orders = deque(orders[len(self.orders) :])
        self.api = self.enter_context(FakeDataApi(DuckWarehouse()))
        self._load_orders(self.orders)

    def _load_orders(self, orders: Sequence[Order]) -> None:
        self.api.warehouse.insert(POSTED, list(map(build_posted_row, orders)))
        self.api.warehouse.insert(ARCHIVED, list(filter(None, map(build_archived_row, orders))))
        self.api.warehouse.mark_loaded(self.now, chains=[1, 42161])

    def advance_clock(self, deployment: Deployment) -> None:
        """Load one more period of orders, except those of the fillers that `deployment` has blocked."""
        self.now += STANDARD.period_seconds
        records, orders = deployment.store.list_records(), []
        while self._future_orders and self._future_orders[0].deadline < self.now:
            order = self._future_orders.popleft()
            record = records.get(self.directory.get(order.address, ""))
            if not (record and record.state.is_blocked(order.posted_at)):
                orders.append(order)
        self._load_orders(orders)


class Deployment:
    """One installation's function and tables. `settings` are added to the defaults."""

    def __init__(
        self, environment: BenchmarkEnvironment, installation: Installation, **settings: Any
    ) -> None:
        self._environment, self.installation = environment, installation
        self.dynamodb = environment.enter_context(FakeDynamoDB())
        functions = Functions(self.dynamodb, environment.api)
        functions.put_directory_rows(environment.directory)
        self.store: DynamoStore = functions.store
        self.tables = (
            functions.tables if "shadow_policy" in settings else replace(functions.tables, shadow=None)
        )
        settings |= {"tables": self.tables, "warehouse": WAREHOUSE_SETTINGS, "unfilled_orders": "fade"}
        self.variables: dict[str, str] = {
            **OFFLINE,
            **environment.api.environment,
            "AWS_ENDPOINT_URL_DYNAMODB": self.dynamodb.url,
            ENVIRONMENT_VARIABLE: json.dumps(msgspec.to_builtins(settings)),
        }

    def start_function(self, handler: str = "clock_handler.run_sweep") -> Any:
        runtime = LambdaRuntime(self.installation.bundle, handler, self.variables, timeout=900)
        return self._environment.enter_context(runtime)

    def run_sweep(self, function: Any) -> SweepUsage:
        api = self._environment.api
        api.operations.clear()
        api.statements.clear()
        usage = invoke_sweep(function, self.dynamodb, self._environment.now)
        return usage._replace(request_count=usage.request_count + len(api.operations))

    def start_stack(self) -> dict[str, str]:
        """Run one sweep, and return the environment variables with which a command finds the stack."""
        function = self.start_function("fadebreaker.handler.handler")
        if (invocation := function.invoke({})).failed:
            raise RuntimeError(f"the sweep failed: {invocation.payload}")
        lambda_api = self._environment.enter_context(
            CallbackServer(lambda body: function.invoke(json.loads(body)).result)
        )
        variables = self.variables | self._environment.enter_context(create_stack(self.tables))
        return variables | {"AWS_ENDPOINT_URL_LAMBDA": lambda_api.url}

    def store_messages(self, orders: Sequence[Order]) -> None:
        """Store what the live handler would for `orders`, without the HTTP requests."""
        client = SimpleNamespace(batch_write_item=lambda **request: self.dynamodb.BatchWriteItem(request))
        directory = self._environment.directory
        messages = [
            (directory[order.address], replace(order, is_outcome_reported=True))
            for order in orders
            if order.address in directory
        ]
        DynamoStore(cast("Any", client), self.tables).put_messages(messages, ttl_seconds=DAY)
