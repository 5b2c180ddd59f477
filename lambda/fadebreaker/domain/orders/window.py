"""The orders that a filler is scored on. The window slides, so that a replay does not rebuild it."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.order import Order

_PRUNE_INTERVAL = 16  # evictions between two removals of expired orders, each of which misses the cache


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
    """Per address, the newest `window_orders` by post time among those with a recent deadline."""

    __slots__ = ("_counted", "_evicted", "_policy", "_start", "clean_deadlines", "fade_deadlines")

    def __init__(self, policy: Policy, orders: Iterable[ClassifiedOrder] = ()) -> None:
        self._policy, self._start = policy, 0
        # Both are by address and sorted. An evicted order counts again when a counted one expires.
        self._counted: dict[str, list[ClassifiedOrder]] = {}
        self._evicted: dict[str, deque[ClassifiedOrder]] = {}
        for each in sorted(orders):
            if address_orders := self._counted.get(each.order.address):
                address_orders.append(each)
            else:
                self._counted[each.order.address] = [each]
        for address, address_orders in self._counted.items():
            if (excess_count := len(address_orders) - policy.window_orders) > 0:
                self._evicted[address] = deque(address_orders[:excess_count])
                del address_orders[:excess_count]
        # The sorted deadlines of the counted orders.
        self.clean_deadlines = sorted([each.deadline for each in self if not each.faded])
        self.fade_deadlines = sorted([each.deadline for each in self if each.faded])

    def __len__(self) -> int:
        return len(self.clean_deadlines) + len(self.fade_deadlines)

    def __iter__(self) -> Iterator[ClassifiedOrder]:
        return chain.from_iterable(self._counted.values())

    def add_order(self, added: ClassifiedOrder) -> None:
        """Orders must be added in the order of their deadlines."""
        address = added.order.address
        if (counted := self._counted.get(address)) is None:
            counted = self._counted[address] = []
        if counted and added.posted_at <= counted[-1].posted_at:
            insort(counted, added)
        else:
            counted.append(added)
        (self.fade_deadlines if added.faded else self.clean_deadlines).append(added.deadline)
        if len(counted) <= self._policy.window_orders:
            return
        oldest = counted.pop(0)
        deadlines = self.fade_deadlines if oldest.faded else self.clean_deadlines
        del deadlines[0 if deadlines[0] == oldest.deadline else bisect_left(deadlines, oldest.deadline)]
        if not (evicted := self._evicted.get(address)):
            self._evicted[address] = deque([oldest])
            return
        if oldest is added:
            insort(evicted, oldest)
        else:
            evicted.append(oldest)
        if not len(evicted) % _PRUNE_INTERVAL:
            while evicted and evicted[0].deadline < self._start:
                evicted.popleft()

    def slide_to(self, now: int) -> None:
        self._start = start = now - self._policy.window_seconds
        clean_deadlines, fade_deadlines = self.clean_deadlines, self.fade_deadlines
        has_expired_orders = False
        for deadlines in (clean_deadlines, fade_deadlines):
            if deadlines and deadlines[0] < start:
                # Few expire at a time, and a search of the whole list would miss the processor's cache.
                end = 2 if len(deadlines) > 2 and deadlines[2] >= start else len(deadlines)
                del deadlines[: bisect_left(deadlines, start, 1, end)]
                has_expired_orders = True
        if not has_expired_orders:
            return
        for address, counted in self._counted.items():
            index = 0
            while index < len(counted) and counted[index].posted_at < start:
                if counted[index].deadline < start:
                    del counted[index]
                else:
                    index += 1
            evicted = self._evicted.get(address)
            while evicted and len(counted) < self._policy.window_orders:
                if (restored := evicted.pop()).deadline >= start:
                    counted.insert(0, restored)
                    insort(fade_deadlines if restored.faded else clean_deadlines, restored.deadline)

    def iterate_evicted(self, address: str) -> Iterator[ClassifiedOrder]:
        """Yield the address's orders that exceed `window_orders`, newest first."""
        return (each for each in reversed(self._evicted.get(address, ())) if each.deadline >= self._start)

    def list_all_orders(self) -> list[ClassifiedOrder]:
        """Return the counted and the evicted orders."""
        return [*self, *chain.from_iterable(map(self.iterate_evicted, self._evicted))]

    def count_orders(self, after: int, through: int = MAX_TIMESTAMP) -> tuple[int, int]:
        """Return the fade count and the order count for `after < deadline <= through`."""
        if through <= after:
            return 0, 0
        fades, fills = self.fade_deadlines, self.clean_deadlines
        # The searches are skipped where they can be, because each misses the processor's cache.
        fade_count, fill_count = len(fades), len(fills)
        if through < MAX_TIMESTAMP:
            fade_count, fill_count = bisect_right(fades, through), bisect_right(fills, through)
        if after:
            fade_count -= bisect_right(fades, after)
            fill_count -= bisect_right(fills, after) if fills and fills[0] <= after else 0
        return fade_count, fade_count + fill_count

    def count_consecutive_fades(self, after: int = 0) -> int:
        """Count the fades with a deadline later than `after` and than every clean fill."""
        after = max(after, self.clean_deadlines[-1]) if self.clean_deadlines else after
        return len(self.fade_deadlines) - bisect_right(self.fade_deadlines, after)

    def find_next_deadline(self, after: int) -> int:
        """Return the first deadline later than `after`, or MAX_TIMESTAMP."""
        first = MAX_TIMESTAMP
        for deadlines in (self.clean_deadlines, self.fade_deadlines):
            if deadlines and deadlines[-1] > after:
                first = min(first, deadlines[bisect_right(deadlines, after)])
        return first

    def count_saturated_addresses(self, lag_cutoff_time: int) -> int:
        """Count the addresses with `window_orders` counted orders, all later than `lag_cutoff_time`."""
        saturated_count = 0
        for counted in self._counted.values():
            if len(counted) >= self._policy.window_orders and counted[0].deadline > lag_cutoff_time:
                saturated_count += all(each.deadline > lag_cutoff_time for each in counted)
        return saturated_count
