"""The orders that a filler is scored on. The window slides, so that a replay does not rebuild it."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.order import Order

_get_deadline = attrgetter("deadline")


class ClassifiedOrder(Struct, frozen=True, order=True, gc=False):
    """A fade or a clean fill. Instances sort by post time, which is never after the deadline."""

    posted_at: int
    deadline: int
    faded: bool
    order: Order
    filler: str = ""  # empty if the order is unattributed


def create_order_stub(address: str, chain_id: int | None, filler_id: str = "") -> Order:
    """Return an order that many classified orders can share, where their ids are not needed."""
    # The quote id only gives the stubs a total order, for which a chain id of None does not suffice.
    return Order(str(chain_id), "", address, "", 0, 0, chain_id, filler_id=filler_id)


class SlidingWindow:
    """Counts, per address, the newest `window_orders` by post time among those with a recent deadline.

    An address's older orders are evicted: no rate counts them, but recovery and the probation score do.
    """

    __slots__ = (
        "_by_address",
        "_capacity",
        "_deadlines",
        "_orders",
        "_window_seconds",
        "clean_deadlines",
        "fade_deadlines",
    )

    def __init__(self, policy: Policy, orders: Iterable[ClassifiedOrder] = ()) -> None:
        self._capacity, self._window_seconds = policy.window_orders, policy.window_seconds
        by_post_time = sorted(orders)
        # Both hold the counted and the evicted orders.
        self._orders = sorted(by_post_time, key=_get_deadline)
        self._deadlines = list(map(_get_deadline, self._orders))  # a search here loads no order
        self._by_address: defaultdict[str, list[ClassifiedOrder]] = defaultdict(list)
        for classified in by_post_time:
            self._by_address[classified.order.address].append(classified)
        # The sorted deadlines of the counted orders.
        self.clean_deadlines = sorted([counted.deadline for counted in self if not counted.faded])
        self.fade_deadlines = sorted([counted.deadline for counted in self if counted.faded])

    def __len__(self) -> int:
        return len(self.clean_deadlines) + len(self.fade_deadlines)

    def __iter__(self) -> Iterator[ClassifiedOrder]:
        """Yield the counted orders."""
        return chain.from_iterable(orders[-self._capacity :] for orders in self._by_address.values())

    def copy_at(self, now: int) -> SlidingWindow:
        """Return an independent window that has slid to `now`."""
        window = object.__new__(SlidingWindow)
        window._capacity, window._window_seconds = self._capacity, self._window_seconds
        window._orders, window._deadlines = self._orders.copy(), self._deadlines.copy()
        window._by_address = defaultdict(
            list, {key: orders.copy() for key, orders in self._by_address.items()}
        )
        window.clean_deadlines, window.fade_deadlines = (
            self.clean_deadlines.copy(),
            self.fade_deadlines.copy(),
        )
        window.slide_to(now)
        return window

    def list_addresses(self) -> list[str]:
        """Return the addresses, the one with the latest post time first."""
        return sorted(
            self._by_address, key=lambda key: (self._by_address[key][-1].posted_at, key), reverse=True
        )

    def add_order(self, added: ClassifiedOrder) -> None:
        if self._deadlines and added.deadline < self._deadlines[-1]:  # a late outcome
            index = bisect_right(self._deadlines, added.deadline)
            self._orders.insert(index, added)
            self._deadlines.insert(index, added.deadline)
            insort(self._get_deadlines(added), added.deadline)
        else:
            self._orders.append(added)
            self._deadlines.append(added.deadline)
            self._get_deadlines(added).append(added.deadline)
        address_orders = self._by_address[added.order.address]
        if address_orders and added.posted_at <= address_orders[-1].posted_at:
            insort(address_orders, added)
        else:
            address_orders.append(added)
        if len(address_orders) > self._capacity:
            # An order that sorts before the newest evicted one is itself evicted.
            self._remove_deadline(min(added, address_orders[-self._capacity - 1]))

    def slide_to(self, now: int) -> None:
        """Remove the orders with a deadline before the window. An evicted order replaces each counted one."""
        start = now - self._window_seconds
        if not self._deadlines or self._deadlines[0] >= start:
            return
        expired_count = bisect_left(self._deadlines, start)
        for expired in self._orders[:expired_count]:
            address_orders = self._by_address[expired.order.address]
            index, evicted_count = address_orders.index(expired), len(address_orders) - self._capacity
            if index >= evicted_count:
                self._remove_deadline(expired)
                if evicted_count > 0:
                    restored = address_orders[evicted_count - 1]
                    insort(self._get_deadlines(restored), restored.deadline)
            del address_orders[index]
            if not address_orders:
                del self._by_address[expired.order.address]
        del self._orders[:expired_count], self._deadlines[:expired_count]

    def _get_deadlines(self, counted: ClassifiedOrder) -> list[int]:
        return self.fade_deadlines if counted.faded else self.clean_deadlines

    def _remove_deadline(self, counted: ClassifiedOrder) -> None:
        deadlines = self._get_deadlines(counted)
        del deadlines[bisect_left(deadlines, counted.deadline)]

    def list_all_orders(self, after: int = -1, through: int = MAX_TIMESTAMP) -> list[ClassifiedOrder]:
        """Return the counted and the evicted orders with `after < deadline <= through`, by deadline."""
        start = bisect_right(self._deadlines, after)
        return self._orders[start : bisect_right(self._deadlines, through, start)]

    def count_orders(self, after: int, through: int = MAX_TIMESTAMP) -> tuple[int, int]:
        """Return how many fades and orders are counted with `after < deadline <= through`."""
        if through <= after:
            return 0, 0
        fades, fills = self.fade_deadlines, self.clean_deadlines
        fade_count, fill_count = len(fades), len(fills)
        if through < MAX_TIMESTAMP:
            fade_count, fill_count = bisect_right(fades, through), bisect_right(fills, through)
        if self._deadlines and self._deadlines[0] <= after:
            fade_count -= bisect_right(fades, after)
            fill_count -= bisect_right(fills, after)
        return fade_count, fade_count + fill_count

    def count_consecutive_fades(self, after: int = 0) -> int:
        """Count the fades with a deadline later than `after` and than every clean fill."""
        after = max(after, self.clean_deadlines[-1]) if self.clean_deadlines else after
        return len(self.fade_deadlines) - bisect_right(self.fade_deadlines, after)

    def find_next_deadline(self, after: int) -> int:
        """Return the first deadline of a counted or evicted order later than `after`, or MAX_TIMESTAMP."""
        index = bisect_right(self._deadlines, after)
        return self._deadlines[index] if index < len(self._orders) else MAX_TIMESTAMP

    def count_saturated_addresses(self, lag_cutoff_time: int) -> int:
        """Count the addresses with `window_orders` counted orders, all later than `lag_cutoff_time`."""
        return sum(
            all(counted.deadline > lag_cutoff_time for counted in orders[-self._capacity :])
            for orders in self._by_address.values()
            if len(orders) >= self._capacity
        )
