"""Finds bursts: spans in which the fleet, or one chain, fades far above an ordinary fleet's rate.

This is the inexpensive first stage of incident detection. It ignores who faded, and it is incremental.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from math import log

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.timestamps import MINUTE
from fadebreaker.domain.orders.window import ClassifiedOrder

MIN_DURATION_SECONDS = 3 * MINUTE  # in a large fleet, shorter bursts occur by chance

# A cumulative sum (CUSUM) of the log-likelihood ratio between fade rates of 50% and 12%.
_FADE_WEIGHT = log(0.5 / 0.12)
_FILL_WEIGHT = log(0.5 / 0.88)
_MIN_SUM = 6.0
_MAX_SUM = 20.0  # so that the sum returns to 0 soon after a long burst

type Scope = int | None  # a chain id, or None for every chain


class Burst(Struct, frozen=True, gc=False):
    scope: Scope
    start: int  # the deadline of the fade at which the sum left 0
    end: int  # the deadline of the last fade that left the sum at its threshold or above
    fade_count: int
    is_finished: bool = False  # the sum has returned to 0

    def contains_burst(self, other: Burst) -> bool:
        """As a window slides past a burst's start, the bursts that remain are contained in it."""
        return (
            self.scope == other.scope
            and self.start <= other.start
            and other.end <= self.end
            and other.fade_count <= self.fade_count
        )


class _ScopeSum:
    def __init__(self) -> None:
        self.total = 0.0
        self.start = self.fade_count = 0  # since the sum last left 0
        self.bursts: list[Burst] = []

    def add_fills(self, fill_count: int) -> None:
        self.total = max(0, self.total + fill_count * _FILL_WEIGHT)
        if not self.total and self.bursts and not self.bursts[-1].is_finished:
            self.bursts[-1] = replace(self.bursts[-1], is_finished=True)

    def add_fade(self, scope: Scope, deadline: int) -> None:
        if not self.total:
            self.start, self.fade_count = deadline, 0
        self.total = min(self.total + _FADE_WEIGHT, _MAX_SUM)
        self.fade_count += 1
        if self.total >= _MIN_SUM and deadline - self.start >= MIN_DURATION_SECONDS:
            finished_bursts = [burst for burst in self.bursts if burst.is_finished]
            self.bursts = [*finished_bursts, Burst(scope, self.start, deadline, self.fade_count)]


class BurstScanner:
    def __init__(self) -> None:
        self._sums: defaultdict[Scope, _ScopeSum] = defaultdict(_ScopeSum)

    def add_orders(self, orders: Iterable[ClassifiedOrder]) -> None:
        """Add orders with later deadlines than any so far."""
        # The deadlines of the clean fills, and of the fades.
        by_scope: defaultdict[Scope, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for order in orders:
            by_scope[order.order.chain_id][order.faded].append(order.deadline)
        by_scope[None] = (
            [*fill_deadlines for fill_deadlines, _ in by_scope.values()],
            [*fade_deadlines for _, fade_deadlines in by_scope.values()],
        )
        for scope, (fill_deadlines, fade_deadlines) in by_scope.items():
            scope_sum, added_fill_count = self._sums[scope], 0
            fill_deadlines.sort()
            for deadline in sorted(fade_deadlines):
                fill_count = bisect_right(fill_deadlines, deadline)
                scope_sum.add_fills(fill_count - added_fill_count)
                scope_sum.add_fade(scope, deadline)
                added_fill_count = fill_count
            scope_sum.add_fills(len(fill_deadlines) - added_fill_count)

    def list_bursts(self, since: int = 0) -> list[Burst]:
        """Return the bursts that end at `since` or later. Those of one scope are oldest first."""
        return [
            burst for scope_sum in self._sums.values() for burst in scope_sum.bursts if burst.end >= since
        ]


def find_bursts(orders: Iterable[ClassifiedOrder]) -> list[Burst]:
    scanner = BurstScanner()
    scanner.add_orders(orders)
    return scanner.list_bursts()
