"""Fillers unlike those that the strict policy's settings were tuned on, each testing one weakness."""

from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from fadebreaker.backtest import synthetic
from fadebreaker.backtest.history import History, build_history
from fadebreaker.backtest.synthetic import START, Profile
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.order import DUTCH_V2, Order, OrderStatus
from fadebreaker.domain.orders.window import ClassifiedOrder
from tests.support.backtests import generate_history

# Maps one filler's orders to the orders of one or more filler ids.
type OrderTransform = Callable[[list[ClassifiedOrder], Random], list[list[ClassifiedOrder]]]


class Case(NamedTuple):
    profile: Profile
    transform_orders: OrderTransform = lambda orders, _: [orders]


def _redraw_fades(
    orders: list[ClassifiedOrder], rng: Random, get_fade_rate: Callable[[int], float]
) -> list[list[ClassifiedOrder]]:
    """The same orders, faded at the rate that `get_fade_rate` gives for each hour of the history."""
    return [
        [
            replace(classified, faded=rng.random() < get_fade_rate((classified.posted_at - START) // HOUR))
            for classified in orders
        ]
    ]


def _create_burst_transform(*, base_rate: float, burst_rate: float) -> OrderTransform:
    """Bursts last 3 hours on average and cover 5% of the time."""

    def transform_orders(orders: list[ClassifiedOrder], rng: Random) -> list[list[ClassifiedOrder]]:
        is_burst_by_hour = [False]
        for _ in range(synthetic.DEFAULT_DAY_COUNT * 24):
            is_burst_by_hour.append(rng.random() < (2 / 3 if is_burst_by_hour[-1] else 1 / 57))
        return _redraw_fades(
            orders, rng, lambda hour: burst_rate if is_burst_by_hour[hour + 1] else base_rate
        )

    return transform_orders


def _fade_two_hours_a_day(orders: list[ClassifiedOrder], rng: Random) -> list[list[ClassifiedOrder]]:
    return _redraw_fades(orders, rng, lambda hour: 0.95 if hour % 12 == 2 else 0.02)


def _drop_orders_before_day_7(orders: list[ClassifiedOrder], _: Random) -> list[list[ClassifiedOrder]]:
    return [[classified for classified in orders if classified.posted_at >= START + 7 * DAY]]


def _split_by_address(orders: list[ClassifiedOrder], _: Random) -> list[list[ClassifiedOrder]]:
    addresses = sorted({classified.order.address for classified in orders})
    return [
        [classified for classified in orders if classified.order.address == address] for address in addresses
    ]


HONEST = (
    Case(Profile("6%, 1,500 a day", 1500, 0.06)),
    Case(Profile("8%, 5 a day", 5, 0.08)),
    Case(Profile("10%, 15 a day", 15, 0.10)),
    Case(Profile("10%, 60 a day", 60, 0.10)),
    Case(Profile("10%, 400 a day", 400, 0.10)),
    Case(Profile("11%, 15 a day", 15, 0.11)),
    Case(Profile("11%, 60 a day", 60, 0.11)),
    Case(Profile("11%, 400 a day", 400, 0.11)),
    Case(
        Profile("6% in bursts of 60%, 60 a day", 60, 0.06),
        _create_burst_transform(base_rate=0.032, burst_rate=0.6),
    ),
    Case(
        Profile("6% in bursts of 60%, 400 a day", 400, 0.06),
        _create_burst_transform(base_rate=0.032, burst_rate=0.6),
    ),
    Case(Profile("6%, 100 a day, joins on day 7", 100, 0.06), _drop_orders_before_day_7),
    Case(
        Profile("4%, 100 a day, joins on day 7 and is down for 3 hours", 100, 0.04, 1, (7, 7.125, 0.95)),
        _drop_orders_before_day_7,
    ),
    Case(Profile("4%, 100 a day, down for 12 hours on day 7", 100, 0.04, 1, (7, 7.5, 0.95))),
    Case(Profile("8%, 150 a day, 30 addresses", 150, 0.08, 30)),
)
UNRELIABLE = (
    Case(Profile("40%, 3 a day", 3, 0.40)),
    Case(Profile("40%, 400 a day", 400, 0.40)),
    Case(Profile("20%, 400 a day", 400, 0.20)),
    Case(Profile("14%, 400 a day", 400, 0.14)),
    Case(Profile("14%, 60 a day", 60, 0.14)),
    Case(
        Profile("20% in bursts of 95%, 60 a day", 60, 0.20),
        _create_burst_transform(base_rate=0.16, burst_rate=0.95),
    ),
    Case(Profile("2%, but 95% for two hours a day, 200 a day", 200, 0.02), _fade_two_hours_a_day),
    Case(Profile("40%, 30 a day, joins on day 7", 30, 0.40), _drop_orders_before_day_7),
    Case(Profile("30%, 60 a day, 30 addresses", 60, 0.30, 30)),
    Case(Profile("30%, 60 a day, 30 addresses, no directory", 60, 0.30, 30), _split_by_address),
    Case(Profile("1% for a week, then 50%, 60 a day", 60, 0.01, 1, (7, 14, 0.5))),
    Case(Profile("1% for a week, then 25%, 20 a day", 20, 0.01, 1, (7, 14, 0.25))),
)


def generate_histories(seed: int) -> Iterator[tuple[str, History]]:
    """Yield each case's name, and a history of only that case."""
    cases = HONEST + UNRELIABLE
    all_orders = generate_history(seed, [case.profile for case in cases]).list_orders()
    rng = Random(seed)
    for profile, transform_orders in cases:
        order_groups = transform_orders(
            [classified for classified in all_orders if classified.filler == profile.name], rng
        )
        orders = [
            _create_order(classified, str(index))
            for index, group in enumerate(order_groups)
            for classified in group
        ]
        yield profile.name, build_history(orders, None, STANDARD)


def _create_order(classified: ClassifiedOrder, filler: str) -> Order:
    return replace(
        classified.order,
        quote_id=str(classified.posted_at),
        order_type=DUTCH_V2,
        posted_at=classified.posted_at,
        deadline=classified.deadline,
        status=OrderStatus.EXPIRED if classified.faded else OrderStatus.FILLED,
        filler_id=filler,
    )
