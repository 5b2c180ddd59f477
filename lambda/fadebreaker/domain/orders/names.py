"""Derives the fillers' current names from their orders."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.orders.order import Order, resolve_filler


def select_newest_named_orders(
    orders: Iterable[Order], directory: Mapping[str, str], now: int = MAX_TIMESTAMP
) -> dict[str, Order]:
    """Map each filler to its newest order that has a name and was posted by `now`."""
    newest: dict[str, Order] = {}
    for order in filter(attrgetter("filler_name"), orders):
        if order.posted_at <= now and (filler := resolve_filler(order, directory)):
            other = newest.setdefault(filler, order)
            if (order.posted_at, order.filler_name) > (other.posted_at, other.filler_name):
                newest[filler] = order
    return newest


def find_newest_names(
    orders: Iterable[Order], directory: Mapping[str, str], now: int = MAX_TIMESTAMP
) -> dict[str, str]:
    newest_orders = select_newest_named_orders(orders, directory, now)
    return {filler: order.filler_name for filler, order in newest_orders.items()}
