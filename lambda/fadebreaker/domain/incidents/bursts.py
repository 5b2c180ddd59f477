"""Finds bursts: spans in which the fleet, or one chain, fades far above an ordinary fleet's rate.

This is the inexpensive first stage of incident detection. It ignores who faded, and it is incremental.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from math import log

from fadebreaker.common.timestamps import MINUTE
from fadebreaker.domain.orders.window import ClassifiedOrder

MIN_DURATION_SECONDS = 3 * MINUTE  # in a large fleet, shorter bursts occur by chance

# A cumulative sum (CUSUM) of the log-likelihood ratio between fade rates of 50% and 12%.
_FADE_WEIGHT = log(0.5 / 0.12)
_FILL_WEIGHT = log(0.5 / 0.88)
_MIN_SUM = 6.0
_MAX_SUM = 20.0  # so that the sum returns to 0 soon after a long burst

type Scope = int | None  # a chain id, or None for every chain


class _ScopeSum:
    __slots__ = ("peak", "spans", "start", "total")

    def __init__(self) -> None:
        self.total = self.peak = 0.0
        self.start = 0
        self.spans: dict[int, int] = {}  # each burst's first and last deadline

    def add_deadlines(self, clean_deadlines: list[int], fade_deadlines: list[int]) -> bool:
        clean_deadlines.sort()
        fade_deadlines.sort()
        total, counted_count, is_active = self.total, 0, False
        for deadline in fade_deadlines:
            clean_count = bisect_right(clean_deadlines, deadline)
            total += (clean_count - counted_count) * _FILL_WEIGHT
            if total <= 0:
                total, self.peak, self.start = 0, 0, deadline
            total, counted_count = min(total + _FADE_WEIGHT, _MAX_SUM), clean_count
            if total >= _MIN_SUM and deadline - self.start >= MIN_DURATION_SECONDS:
                is_active = True
                if total >= self.peak:
                    self.peak, self.spans[self.start] = total, deadline
        self.total = total + (len(clean_deadlines) - counted_count) * _FILL_WEIGHT
        return is_active


class BurstScanner:
    def __init__(self) -> None:
        self._sums: defaultdict[Scope, _ScopeSum] = defaultdict(_ScopeSum)

    def add_orders(self, orders: Iterable[ClassifiedOrder]) -> bool:
        """Add orders with later deadlines than any so far. Return whether one is a fade inside a burst."""
        by_chain: dict[Scope, tuple[list[int], list[int]]] = {}
        for each in orders:
            if (deadlines := by_chain.get(each.order.chain_id)) is None:
                deadlines = by_chain[each.order.chain_id] = ([], [])
            deadlines[each.faded].append(each.deadline)
        is_active = False
        clean_deadlines: list[int] = []
        fade_deadlines: list[int] = []
        for chain_id, deadlines in by_chain.items():
            if chain_id is not None:
                is_active |= self._sums[chain_id].add_deadlines(*deadlines)
            clean_deadlines += deadlines[False]
            fade_deadlines += deadlines[True]
        return self._sums[None].add_deadlines(clean_deadlines, fade_deadlines) or is_active

    def list_bursts(self) -> dict[Scope, list[tuple[int, int]]]:
        """Return the first and last deadline of each burst, oldest first."""
        return {scope: list(each.spans.items()) for scope, each in self._sums.items() if each.spans}
