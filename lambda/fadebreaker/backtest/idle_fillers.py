"""Tracks the fillers that a replay need not evaluate, because the result cannot differ from the last one.

It relies on three properties of every policy, and on none of its rules or numbers: more clean fills and fewer
fades never block; a block ends at `blocked_until`; and a watermark advances no faster than the clock.
"""

from collections import defaultdict
from collections.abc import Set

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.transitions import Decision, Reason
from fadebreaker.domain.orders.window import SlidingWindow

_STABLE_REASONS = (Reason.WITHIN_THRESHOLD, Reason.STILL_BLOCKED, Reason.CLEAN_RUN, Reason.RECOVERY_RESET)


class IdleFillers:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # The window start, fade count and order count at the last evaluation.
        self._snapshots: dict[str, tuple[int, int, int]] = {}
        self._counting_fillers: set[str] = set()  # recovery or probation counts each of their fills
        self._wake_schedule: defaultdict[int, list[str]] = defaultdict(list)

    def add_filler(self, filler: str, decision: Decision, window: SlidingWindow) -> None:
        """Call it after a decision that changed neither the block nor the level."""
        state, scores, period = decision.state, decision.scores, self._policy.period_seconds
        if decision.reason not in _STABLE_REASONS or scores.in_flight_order_count:
            return
        if is_recovering := bool(state.level or state.window_start > state.in_flight_watermark):
            if period != self._policy.interval_seconds:  # a skipped run would shift the recovery intervals
                return
            watermark_delay = state.recovery_updated_at - state.recovery_watermark
            next_order_time = window.find_next_deadline(state.recovery_watermark) + watermark_delay
            if (wake_time := min(next_order_time, state.blocked_until or MAX_TIMESTAMP)) < MAX_TIMESTAMP:
                self._wake_schedule[-(-wake_time // period) * period].append(filler)
        if is_recovering or self._policy.probation:
            self._counting_fillers.add(filler)
        else:
            self._counting_fillers.discard(filler)
        self._snapshots[filler] = (state.window_start, scores.fade_count, scores.order_count)

    def wake_filler(self, filler: str) -> None:
        self._snapshots.pop(filler, None)

    def wake_all(self) -> None:
        self._snapshots.clear()

    def record_new_orders(self, fillers: Set[str]) -> None:
        """A new order does not lower a count, so it matters only where fills are counted one by one."""
        for filler in self._counting_fillers & fillers:
            self.wake_filler(filler)

    def check_window(self, filler: str, window: SlidingWindow) -> None:
        """Call it after orders have expired."""
        if snapshot := self._snapshots.get(filler):
            window_start, idle_fade_count, idle_order_count = snapshot
            fade_count, order_count = window.count_orders(window_start)
            is_changed = filler in self._counting_fillers and len(window) >= self._policy.window_orders
            if is_changed or fade_count > idle_fade_count or order_count < idle_order_count:
                del self._snapshots[filler]

    def list_idle(self, now: int) -> Set[str]:
        """Call it at every run."""
        for filler in self._wake_schedule.pop(now, ()):
            self._snapshots.pop(filler, None)
        return self._snapshots.keys()
