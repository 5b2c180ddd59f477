"""Seeded fleets that real sweeps record, with outcomes that arrive late."""

from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import NOW, make_address, make_order, make_order_hash
from tests.support.harness import FILLERS

PERIOD_SECONDS = 600


def make_fleet_orders(random, hour_count, *, has_outage=False):
    """Each filler's fade rate changes at times. With `has_outage`, every order of the fourth hour fades."""
    orders = []
    for name in FILLERS:
        rate, deadline = random.choice([0.02, 0.05, 0.3]), NOW + 900
        while (deadline := deadline + random.choice([5, 20, 90, 200, 400])) < NOW + hour_count * HOUR:
            is_outage = has_outage and NOW + 3 * HOUR < deadline < NOW + 4 * HOUR
            order = make_order(
                address=make_address(name),
                order_hash=make_order_hash((name, deadline)),
                posted_at=deadline - random.choice([60, 120, 900]),
                deadline=deadline,
                faded=is_outage or random.random() < rate,
            )
            is_late_fill = not order.is_filled and random.random() < 0.3
            orders.append(replace(order, fill_time=order.decay_start + 5) if is_late_fill else order)
            rate = random.choice([0, 0.05, 0.9]) if random.random() < 0.02 else rate
    return sorted(orders, key=lambda order: order.deadline)


def iterate_sweeps(harness, orders, random, *, offset=0, late_share=0, load_seconds=None):
    """Run a sweep in each period, and yield after it. A filler wins no order while it is blocked."""
    remaining_orders, deliveries = list(orders), []
    for now in range(NOW + offset, orders[-1].deadline + 2 * HOUR, PERIOD_SECONDS):
        while remaining_orders and remaining_orders[0].deadline < now:
            order = remaining_orders.pop(0)
            events = harness.store.list_events(
                harness.directory.get(order.address, "none"), until=order.posted_at, limit=1
            )
            if not (events and events[0].after.is_blocked(order.posted_at)):
                delay = random.choice([600, 1500, 3000]) if random.random() < late_share else 0
                deliveries.append((order, order.deadline + delay))
        harness.orders = [
            order if known_at < now else replace(order, fill_time=None, status=OrderStatus.OPEN)
            for order, known_at in deliveries
        ]
        harness.loaded_through = now // load_seconds * load_seconds - 1 if load_seconds else None
        harness.run_sweep(now)
        yield deliveries
