"""Derives the fillers' current names from their orders."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from fadebreaker.domain.orders.order import Order, resolve_filler


def find_newest_names(orders: Iterable[Order], directory: Mapping[str, str], now: int) -> dict[str, str]:
    """Map each filler to the name on its newest named order that was posted by `now`."""
    newest: dict[str, tuple[int, str]] = {}
    for order in filter(attrgetter("filler_name"), orders):
        if order.posted_at <= now and (filler := resolve_filler(order, directory)):
            candidate = order.posted_at, order.filler_name
            if candidate > newest.get(filler, (0, "")):
                newest[filler] = candidate
    return {filler: name for filler, (_, name) in newest.items()}
