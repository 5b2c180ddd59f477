"""Factories with a default for every field that a test does not set."""

from hashlib import sha256
from itertools import count

from msgspec.structs import replace

from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.decisions.state import INITIAL_STATE
from fadebreaker.domain.orders.order import Order, OrderStatus
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow

NOW = 1_785_801_600  # 2026-08-04 00:00:00 UTC
ZERO_ADDRESS = "0x" + "0" * 40
_quote_numbers = count()


def make_address(name, index=0):
    return "0x" + sha256(f"{name}/{index}".encode()).hexdigest()[:40]


def make_order_hash(name):
    return "0x" + sha256(str(name).encode()).hexdigest()


def make_order(filler="acme", *, deadline=NOW - 600, faded=False, **fields):
    """A V2 order that was filled on time, or, if `faded`, never filled."""
    posted_at = fields.pop("posted_at", deadline - 60)
    order = Order(
        quote_id=f"quote-{next(_quote_numbers)}",
        order_hash="",
        address=make_address(filler),
        order_type="Dutch_V2",
        posted_at=posted_at,
        deadline=deadline,
        chain_id=1,
        decay_start=posted_at + 24,
        fill_time=None if faded else posted_at + 12,
    )
    return replace(order, **fields)


def make_orders(filler="acme", *, clean=0, faded=0, ending=NOW - 600, every=10, **fields):
    """Clean orders and then fades, `every` seconds apart, the last with its deadline at `ending`."""
    order_count = clean + faded
    return [
        make_order(
            filler, deadline=ending - (order_count - 1 - index) * every, faded=index >= clean, **fields
        )
        for index in range(order_count)
    ]


def make_unreadable(order):
    """The order that the warehouse reader yields for a fill whose archive row cannot be parsed."""
    return replace(order, status=OrderStatus.FILLED, fill_time=None, is_unreadable=True)


def make_state(**fields):
    return replace(INITIAL_STATE, **fields)


def make_policy(**fields):
    return replace(STANDARD, **fields)


def make_window(orders, policy=STANDARD):
    return SlidingWindow(
        policy,
        [ClassifiedOrder(order.posted_at, order.deadline, not order.is_filled, order) for order in orders],
    )
