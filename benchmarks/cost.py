"""The monthly AWS bill, extrapolated from the usage of the real handlers over simulated hours."""

import json
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from msgspec.structs import replace
lazy from aws_cdk import Stack

from benchmarks.figures import Figure
from benchmarks.options import Options
from benchmarks.workloads import Size, generate_posted_orders
from fadebreaker.backtest import synthetic
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.config.deployment import DeploymentConfig, parse_config
from fadebreaker.config.metric_catalog import PREFIX
from fadebreaker.config.settings import ENVIRONMENT_VARIABLE
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.history.items import TTL_SECONDS
from tests.support.data_api import FakeDataApi
from tests.support.dynamodb import FakeDynamoDB, compute_item_size
from tests.support.functions import Functions
from tests.support.order_files import format_message
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders import PostedOrdersTable
from tests.support.warehouse import DuckWarehouse
lazy from fadebreaker_cdk import Fadebreaker
lazy from tests.support.templates import create_app

_MAX_DOLLARS = frozendict({Size(20, 2_000): 25, Size(500, 50_000): 60})  # for a stack with default settings
SIZES = list(_MAX_DOLLARS)

_MONTH_SECONDS = 30 * DAY
_START = synthetic.START + DAY  # the first run, which blocks every unreliable filler
_MEASURED_FROM = _START + HOUR
_MEASURED_SECONDS = 12 * HOUR  # a whole number of complete reads, compactions and row refreshes
_SAMPLED_MESSAGE_COUNT = 200
_ITEM_OVERHEAD_BYTES = 100  # billed as storage
_GB_PER_VCPU = 1.769  # Lambda allocates CPU in proportion to memory
_SWEEP_WAIT_SECONDS, _OTHER_WAIT_SECONDS = 0.5, 0.1  # assumed network time of one invocation

_NOTIFICATIONS = {
    "notification_emails": ["operator@example.com"],
    "slack_webhook_secret_arn": "arn:aws:secretsmanager:us-east-1:123456789012:secret:slack-AbCdEf",
}
_WAREHOUSE = {
    "directory_table": "FillerAddress",
    "warehouse": {"cluster": "benchmark", "timeout_seconds": 600},
    "unfilled_orders": "fade",
}
_POSTED_ORDERS = {"posted_orders": {"table": "PostedOrders"}, "order_service_url": "https://orders.example/"}
SCENARIOS: dict[str, dict[str, Any]] = {
    "Warehouse": _WAREHOUSE,
    "Warehouse, live mode, email and Slack": _WAREHOUSE | _NOTIFICATIONS | {"live": True},
    "PostedOrders, 10 minutes": _POSTED_ORDERS,
    "PostedOrders, 1 minute": _POSTED_ORDERS | {"policy": {"period_seconds": 60}},
}
# US dollars for one unit: list prices for us-east-1, without the free tier.
# Lambda's reads of a DynamoDB stream are free.
_PRICES = {
    "metric series": {"series": 0.30},
    "dashboard and alarms": {"dashboards": 3.0, "alarms": 0.10},
    "DynamoDB requests": {"write": 0.625e-6, "read": 0.125e-6},
    "DynamoDB storage and backups": {"stored_bytes": (0.25 + 0.20) / 2**30},
    "Lambda, logs and SQS": {
        "gb_seconds": 0.0000133334,
        "invocations": 0.20e-6,
        "log_bytes": 0.50e-9,
        "queue_requests": 0.40e-6,
    },
    "events and notifications": {"events": 1e-6, "emails": 20e-6, "secrets": 0.40, "secret_reads": 5e-6},
}


class Simulation(ExitStack):
    """One deployment on loopback services. A blocked filler wins no orders."""

    def __init__(self, config: DeploymentConfig, size: Size, seed: int) -> None:
        super().__init__()
        self._config = config
        self._sample_interval = max(1, size.order_count * _MEASURED_SECONDS // DAY // _SAMPLED_MESSAGE_COUNT)
        orders, self._directory = generate_posted_orders(size, seed, _START, extra_seconds=DAY)
        self._unposted, self._posted = deque(orders), list[Order]()
        self._usage: defaultdict[str, float] = defaultdict(float)
        self._series_by_hour: defaultdict[int, set[str]] = defaultdict(set)

        dynamodb, api = self.enter_context(FakeDynamoDB()), self.enter_context(FakeDataApi(DuckWarehouse()))
        self._functions = functions = Functions(dynamodb, api)
        functions.put_directory_rows(self._directory)
        self._order_service = self.enter_context(FakeOrderService(lambda: functions.now))
        self._table = PostedOrdersTable(functions.client, "PostedOrders", put_item=dynamodb.PutItem)
        tables = replace(functions.tables, shadow=None)
        settings = config.build_settings(
            tables if config.directory_table else replace(tables, directory=None)
        )
        settings = replace(settings, order_service_url=config.order_service_url and self._order_service.url)
        environment = {
            "AWS_ENDPOINT_URL_DYNAMODB": dynamodb.url,
            ENVIRONMENT_VARIABLE: msgspec.json.encode(settings).decode(),
        }
        self.enter_context(functions.start(api.environment | environment))

    def measure_monthly_usage(self) -> Counter[str]:
        functions = self._functions
        for now in range(_START, _MEASURED_FROM + _MEASURED_SECONDS, self._config.policy.period_seconds):
            functions.now = now
            self._post_orders()
            self._record_invocation(partial(functions.invoke, {}), _SWEEP_WAIT_SECONDS)
        self._record_event_delivery()
        scale = _MONTH_SECONDS / _MEASURED_SECONDS
        monthly: dict[str, Any] = {name: amount * scale for name, amount in self._usage.items()}
        # CloudWatch prorates a series by the hours in which it receives a value.
        monthly["series"] = fmean(map(len, self._series_by_hour.values()))
        monthly["stored_bytes"] = self._estimate_stored_bytes()
        return Counter(monthly)

    def _estimate_stored_bytes(self) -> float:
        """Extrapolate the operations table from the orders' days to the retention of the history and the log.

        This overestimates, because the newest buckets are not compacted yet.
        """
        tables, names = self._functions.dynamodb.tables, self._functions.tables
        byte_counts = {
            name: sum(
                compute_item_size(item) + _ITEM_OVERHEAD_BYTES
                for partition in tables[name].values()
                for item in partition.values()
            )
            for name in (names.state, names.outcomes, names.operations)
        }
        stored_seconds = self._functions.now - (_START - DAY)
        return float(sum(byte_counts.values()) + byte_counts[names.operations] * TTL_SECONDS / stored_seconds)

    def _post_orders(self) -> None:
        functions, orders = self._functions, []
        records = functions.store.list_records()
        while self._unposted and self._unposted[0].posted_at <= functions.now:
            order = self._unposted.popleft()
            record = records.get(self._directory[order.address])
            if not (record and record.state.is_blocked(order.posted_at)):
                orders.append(order)
        self._posted += orders
        if self._config.posted_orders:
            self._table.post_orders(orders, self._directory)
            self._order_service.track_orders(orders)
        elif functions.now % HOUR == 0:
            functions.api.warehouse.load(self._posted, archived_through=functions.now)
            functions.api.warehouse.mark_loaded(functions.now, chains=[1, 42161])
        if self._config.live:
            self._send_messages(orders)

    def _send_messages(self, orders: Sequence[Order]) -> None:
        """Measure a sample of the messages, one in each invocation, and store the others directly."""
        functions = self._functions
        for order in orders[:: self._sample_interval] if functions.now > _START else ():
            deliver = partial(functions.deliver_messages, [format_message(order)])
            weight = len(orders) / len(orders[:: self._sample_interval])
            self._record_invocation(deliver, _OTHER_WAIT_SECONDS, weight, queue_requests=3)
        messages = [
            (self._directory[order.address], replace(order, is_outcome_reported=True)) for order in orders
        ]
        functions.store.put_messages(messages, ttl_seconds=DAY)

    def _record_invocation(
        self, invoke: Callable[[], object], wait_seconds: float, weight: float = 1, **other_usage: int
    ) -> None:
        functions = self._functions
        functions.dynamodb.units.clear()
        functions.log.seek(functions.log.truncate(0))
        started_at = time.thread_time()  # the services run in other threads
        invoke()
        cpu_seconds = time.thread_time() - started_at
        if functions.now < _MEASURED_FROM:
            return
        gb_seconds = cpu_seconds * _GB_PER_VCPU + wait_seconds * self._config.sweep_memory_mb / 1024
        usage = {"gb_seconds": gb_seconds, "invocations": 1, "log_bytes": len(functions.output)}
        for name, amount in (usage | other_usage | functions.dynamodb.units).items():
            self._usage[name] += amount * weight
        for record in map(json.loads, functions.output.splitlines()):
            self._series_by_hour[functions.now // HOUR].update(
                key for key in record if key.startswith(PREFIX)
            )

    def _record_event_delivery(self) -> None:
        """Assumes one batch of the stream, and so one message, for each time at which an event was stored."""
        events = self._functions.store.list_events(None, limit=10**6, since=_MEASURED_FROM)
        batch_count = len({event.at for event in events})
        has_slack = self._config.slack_webhook_secret_arn is not None
        invocation_count = batch_count * (1 + has_slack)
        self._usage["events"] += len(events)
        self._usage["emails"] += batch_count * len(self._config.notification_emails)
        self._usage["secret_reads"] += batch_count * has_slack
        self._usage["invocations"] += invocation_count
        self._usage["gb_seconds"] += (
            invocation_count * _SWEEP_WAIT_SECONDS * self._config.function_memory_mb / 1024
        )


def count_fixed_resources(config: DeploymentConfig) -> dict[str, int]:
    with TemporaryDirectory() as directory:
        breaker = Fadebreaker(Stack(create_app(directory), "Cost"), "Breaker", config=config)
    return {"dashboards": 1, "alarms": len(breaker.alarms), "secrets": bool(config.slack_webhook_secret_arn)}


def measure_scenario(name: str, size: Size, seed: int) -> Iterator[Figure]:
    config = parse_config(SCENARIOS[name])
    with Simulation(config, size, seed) as simulation:
        usage = simulation.measure_monthly_usage()
    usage.update(count_fixed_resources(config))
    costs = {
        item: sum(usage[unit] * price for unit, price in prices.items()) for item, prices in _PRICES.items()
    }
    target = None if config.live or config.policy.period_seconds == MINUTE else _MAX_DOLLARS.get(size)
    yield Figure(f"{name}: total", sum(costs.values()), "$", target)
    yield from (Figure(f"  {item}", cost, "$") for item, cost in costs.items())


def measure_monthly_cost(options: Options, size: Size) -> Iterator[Figure]:
    for name in SCENARIOS:
        yield from measure_scenario(name, size, options.seed)
