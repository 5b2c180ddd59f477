"""The PostedOrders source at 10-minute and 1-minute periods: `python -m benchmarks.posted_orders`."""

import io
import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from random import Random
from statistics import fmean, median, stdev
from unittest.mock import patch

from msgspec.structs import replace

from benchmarks.workloads import Size, build_profiles
from fadebreaker import bootstrap
from fadebreaker.adapters.aws.clients import create_session
from fadebreaker.adapters.publishers.logs import logger
from fadebreaker.backtest import synthetic
from fadebreaker.backtest.replay import replay_history
from fadebreaker.breaker import DeployedBreaker
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.config.settings import PostedOrdersSettings, RuntimeSettings
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from fadebreaker.domain.orders.order import Order
from fadebreaker.presentation.terminal.layout import format_table
from tests.support.backtests import generate_history
from tests.support.dynamodb import FakeDynamoDB, create_tables
from tests.support.environment import disable_aws_access
from tests.support.factories import make_order_hash, make_orders
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders import PostedOrdersTable
from tests.support.stores import create_dynamodb_client

PERIODS = (10 * MINUTE, MINUTE)
SEEDS = range(3001, 3021)
_START = synthetic.START + DAY
_DURATION_SECONDS = 6 * HOUR  # includes one periodic scan
_FILLER_COUNT, _DAILY_ORDER_COUNT = 20, 2000
_DECAY_START_BLOCK = 1000
# Dollars: list prices for us-east-1. A run is billed as 256 MB for half a second.
_PRICES = {"write": 0.625e-6, "read": 0.125e-6, "log_bytes": 0.5e-9, "runs": 0.2e-6 + 0.125 * 0.0000133334}


def generate_orders() -> list[Order]:
    profiles = build_profiles(Size(_FILLER_COUNT, _DAILY_ORDER_COUNT))
    orders, names = synthetic.generate_orders_and_directory(SEEDS[0], profiles, days=2)
    return [
        replace(
            order,
            filler_id=f"https://{names[order.address]}.example.com/rfq",
            decay_start_block=_DECAY_START_BLOCK,
            fill_block=_DECAY_START_BLOCK + (order.fill_blocks or 0),
        )
        for order in orders
        if order.address in names
    ]


def simulate_runs(
    orders: Sequence[Order], period_seconds: int, *, has_cron: bool = False
) -> tuple[Counter[str], list[int], dict[str, int]]:
    """Return the warm runs' usage, their AWS request counts, and each filler's first block time."""
    now = _START
    unposted = deque(
        replace(order, order_hash=make_order_hash(order.quote_id))
        for order in sorted(orders, key=lambda order: order.posted_at)
    )
    request_counts, blocked_at, log = [], dict[str, int](), io.StringIO()
    with (
        FakeDynamoDB() as dynamodb,
        FakeOrderService(lambda: now) as service,
        patch.dict(os.environ, AWS_ENDPOINT_URL_DYNAMODB=dynamodb.url),
        patch.object(logger.registered_handler, "stream", log),
        redirect_stdout(log),
    ):
        client = create_dynamodb_client(dynamodb.url)
        table = PostedOrdersTable(client, put_item=dynamodb.PutItem)
        settings = RuntimeSettings(
            tables=replace(create_tables(client), directory=None, shadow=None),
            posted_orders=PostedOrdersSettings(table=table.name),
            order_service_url=service.url,
            policy=replace(STANDARD, period_seconds=period_seconds),
        )
        context = bootstrap.create_deployed_context(settings, create_session())
        breaker = DeployedBreaker(replace(context, clock=lambda: now), settings)
        service.track_orders(unposted)
        usage = Counter[str]()
        for now in range(_START, _START + _DURATION_SECONDS + 1, period_seconds):
            while unposted and unposted[0].posted_at <= now:
                table.post_orders([unposted.popleft()])
            if has_cron and not now % (10 * MINUTE):
                table.run_resolver(service, now)
            for record in (dynamodb.units, dynamodb.calls, service.requests):
                record.clear()
            log_start = log.tell()
            breaker.run_sweep()
            if now > _START:
                request_counts.append(dynamodb.calls.total())
                usage.update(
                    dynamodb.units, runs=1, requests=len(service.requests), log_bytes=log.tell() - log_start
                )
            records = context.store.list_records()
            blocked_at = {
                key: now for key, record in records.items() if record.state.is_blocked(now)
            } | blocked_at
    return usage, request_counts, blocked_at


def measure_usage(orders: Sequence[Order], period_seconds: int, *, has_cron: bool) -> list[str]:
    usage, request_counts, _ = simulate_runs(orders, period_seconds, has_cron=has_cron)
    daily = {name: amount * DAY / _DURATION_SECONDS for name, amount in usage.items()}
    return [
        f"{period_seconds // MINUTE} min",
        "on" if has_cron else "off",
        f"{median(request_counts):.0f}",
        *(f"{daily[name]:,.0f}" for name in ("requests", "read", "write")),
        f"${30 * sum(daily[name] * price for name, price in _PRICES.items()):.2f}",
    ]


def measure_block_delay(orders: Sequence[Order], period_seconds: int) -> list[str]:
    """Add a filler every 15 minutes whose two fades exceed the threshold, and time its block."""
    random = Random(SEEDS[0])
    starts = range(_START, _START + _DURATION_SECONDS - 30 * MINUTE, 15 * MINUTE)
    deadlines = {f"probe-{start}": start + MINUTE + random.randrange(10 * MINUTE) for start in starts}
    fades = [*make_orders(name, faded=2, ending=time, filler_id=name) for name, time in deadlines.items()]
    _, _, blocked_at = simulate_runs([*orders, *fades], period_seconds)
    delays = [blocked_at[name] - deadline for name, deadline in deadlines.items()]
    return [f"{period_seconds // MINUTE} min", str(len(delays)), f"{fmean(delays):.0f} s", f"{max(delays)} s"]


def measure_containment() -> Iterator[list[str]]:
    histories = [generate_history(seed, synthetic.BASE + synthetic.STRESS) for seed in SEEDS]
    for name in ("standard", "strict"):
        for period_seconds, load_every in ((PERIODS[0], HOUR), *((period, None) for period in PERIODS)):
            policy, samples = replace(BUILT_IN[name], period_seconds=period_seconds), []
            for history in histories:
                replays = replay_history(history, policy, load_every=load_every).fillers
                honest = [replay for replay in replays if replay.filler.startswith("legit-")]
                unreliable = [
                    replay for replay in replays if replay.filler.startswith(("moderate-", "chronic-"))
                ]
                samples.append(
                    (
                        sum(replay.allowed_fade_count for replay in unreliable),
                        sum(replay.lost_fill_count for replay in honest),
                        sum(end - start for replay in honest for start, end in replay.blocks) / HOUR,
                    )
                )
            yield [
                name,
                f"{period_seconds // MINUTE} min" + (", hourly loads" if load_every else ""),
                *(
                    f"{fmean(sample):.1f} ± {stdev(sample) / len(sample) ** 0.5:.1f}"
                    for sample in zip(*samples, strict=True)
                ),
            ]


def main() -> None:
    disable_aws_access()
    orders = generate_orders()
    header = [
        "period",
        "cron",
        "AWS requests/run",
        "service requests/day",
        "read units/day",
        "write units/day",
    ]
    rows = [
        measure_usage(orders, period, has_cron=has_cron) for period in PERIODS for has_cron in (False, True)
    ]
    print(format_table([*header, "usage/month"], rows, "<<>>>>>"), end="\n\n", flush=True)
    rows = [measure_block_delay(orders, period) for period in PERIODS]
    print(format_table(["period", "blocks", "mean delay", "longest"], rows, "<>>>"), end="\n\n", flush=True)
    header = ["policy", "period", "unreliable fades", "honest fills lost", "honest hours blocked"]
    print(format_table(header, measure_containment(), "<<>>>"))


if __name__ == "__main__":
    main()
