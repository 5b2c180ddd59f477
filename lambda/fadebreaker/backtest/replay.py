"""Replays a history in a closed loop: an order posted while its filler is blocked never happens.

This module only delivers orders at the right times. Every decision is made by the domain functions that
the sweep and the live handler call, and a property test compares the replay with real sweeps.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from operator import attrgetter

from msgspec import Struct

from fadebreaker.backtest.filler_replay import FillerReplay, is_excused
from fadebreaker.backtest.history import History
from fadebreaker.backtest.idle_fillers import IdleFillers
from fadebreaker.common.timestamps import HOUR, MAX_TIMESTAMP
from fadebreaker.domain.controls import Excuse, FleetControls, Incident
from fadebreaker.domain.decisions.block_spans import is_blocked_at
from fadebreaker.domain.decisions.fleet import decide_fleet
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import INITIAL_STATE, FillerState
from fadebreaker.domain.decisions.transitions import Action, decide_live
from fadebreaker.domain.incidents.bursts import BurstScanner
from fadebreaker.domain.incidents.detection import detect_incidents
from fadebreaker.domain.incidents.fleet_fading import (
    LOOKBACK_SECONDS,
    MAX_RECENT_FADE_COUNT,
    RecentFade,
    are_other_fillers_fading,
)
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow

LIVE_DELAY_SECONDS = 5

# Called after each run on the hour, with the windows that have orders, and every filler's state.
type Observer = Callable[[int, dict[str, SlidingWindow], dict[str, FillerState]], None]

_DELIVERY_KEY = attrgetter("deadline", "filler")
_ROUTINE_ACTIONS = (Action.NONE, Action.KEEP)


class ReplayResult(Struct, frozen=True):
    fillers: list[FillerReplay]
    incidents: list[Incident]


def list_run_times(history: History, policy: Policy) -> range:
    period = policy.period_seconds
    first, last = (deadline // period + 1 for deadline in (history.oldest_deadline, history.newest_deadline))
    return range(first * period, last * period + 1, period)


def replay_history(
    history: History,
    policy: Policy,
    *,
    load_every: int | None = None,
    live: bool = False,
    observer: Observer | None = None,
) -> ReplayResult:
    replay, previous_load = _FleetReplay(history, policy, live=live), 0
    for now in list_run_times(history, policy):
        loaded_through = now - policy.grace_seconds if live else now
        last_visible_deadline, has_new_load = min(loaded_through, now - 1), False
        if load_every:
            load = now // load_every * load_every - 1
            loaded_through, has_new_load, previous_load = (
                min(loaded_through, load),
                load != previous_load,
                load,
            )
            last_visible_deadline = last_visible_deadline if live else load
        if live:
            replay.deliver_messages(last_visible_deadline, now)
        else:
            replay.add_orders(replay.take_orders(last_visible_deadline))
        replay.run_sweep(now, loaded_through, has_new_load=has_new_load)
        if observer and not now % HOUR:
            observer(now, replay.windows, replay.states)
    replay.take_orders(MAX_TIMESTAMP)  # an order that never loaded may still have been prevented
    return ReplayResult(list(replay.fillers.values()), list(replay.incidents.values()))


class _FleetReplay:
    def __init__(self, history: History, policy: Policy, *, live: bool) -> None:
        self.fillers = {
            filler: FillerReplay(filler, totals, policy) for filler, totals in history.totals.items()
        }
        self.states = dict.fromkeys(history.totals, INITIAL_STATE)
        self.windows: dict[str, SlidingWindow] = {}  # those with orders
        self.incidents: dict[int, Incident] = {}  # also those that the controls have dropped
        self._history, self._policy, self._live = history, policy, live
        self._filler_by_kind = [kind.filler for kind in history.kinds]
        self._taken_count = self._expired_count = 0
        self._new_orders: list[ClassifiedOrder] = []  # added since the last sweep
        self._scanner, self._controls = BurstScanner(), FleetControls()
        self._have_incidents_changed = False  # then the baselines have changed too
        self._excuses: Sequence[Excuse] = ()
        self._idle_fillers = IdleFillers(policy)
        # What the live handler knows. Messages within `grace_seconds` of a sweep are not in its windows.
        self._messages_in_grace: list[ClassifiedOrder] = []
        self._recent_fades: deque[RecentFade] = deque()
        self._last_loaded_through: int | None = None
        self._block_quota = 0
        self._fades_per_second = 0.0

    def take_orders(self, last_deadline: int) -> list[ClassifiedOrder]:
        """Return the next orders up to `last_deadline`, except those that a block prevented."""
        return self._filter_prevented(self._take_history(last_deadline))

    def _take_history(self, last_deadline: int) -> list[ClassifiedOrder]:
        start, self._taken_count = (
            self._taken_count,
            bisect_right(self._history.deadlines, last_deadline, self._taken_count),
        )
        return self._history.list_orders(start, self._taken_count) if start < self._taken_count else []

    def _filter_prevented(self, orders: Sequence[ClassifiedOrder]) -> list[ClassifiedOrder]:
        fillers, allowed_orders = self.fillers, []
        for each in orders:
            filler = fillers[each.filler]
            if each.posted_at >= filler.blocked_until or not is_blocked_at(filler.blocks, each.posted_at):
                allowed_orders.append(each)
            elif each.faded:
                filler.prevented_fade_count += 1
            else:
                filler.lost_fill_count += 1
        return allowed_orders

    def add_orders(self, orders: Sequence[ClassifiedOrder]) -> None:
        fillers, excuses = self.fillers, self._excuses
        self._new_orders += orders
        for each in orders:
            if each.faded:
                if excuses and is_excused(each, excuses):
                    fillers[each.filler].excused.append(each)
                    continue
                self._idle_fillers.wake_filler(each.filler)
            fillers[each.filler].window.add_order(each)

    def deliver_messages(self, last_visible_deadline: int, sweep_time: int) -> None:
        """Evaluate the messages that arrive before the sweep at `sweep_time`."""
        self.add_orders(self._messages_in_grace)
        self._messages_in_grace = []
        messages = self._take_history(max(sweep_time - LIVE_DELAY_SECONDS - 1, last_visible_deadline))
        for (deadline, filler), group in groupby(sorted(messages, key=_DELIVERY_KEY), _DELIVERY_KEY):
            orders = self._filter_prevented(list(group))
            if deadline <= last_visible_deadline:
                self.add_orders(orders)
            else:
                self._messages_in_grace += orders
            if fades := [RecentFade(deadline, filler) for each in orders if each.faded]:
                self._recent_fades += fades
                self._evaluate_message(self.fillers[filler], min(deadline + LIVE_DELAY_SECONDS, sweep_time))

    def _evaluate_message(self, filler: FillerReplay, now: int) -> None:
        if self._last_loaded_through is None or not self._block_quota:
            return
        window, policy = filler.window, self._policy
        if extra_orders := [
            each
            for each in self._messages_in_grace
            if each.filler == filler.filler and not (each.faded and is_excused(each, self._excuses))
        ]:
            window = SlidingWindow(policy, window.list_all_orders() + extra_orders)
        window.slide_to(now)
        if not (
            decision := decide_live(
                window, self.states[filler.filler], now, self._last_loaded_through, policy
            )
        ):
            return
        newest_fades = islice(reversed(self._recent_fades), MAX_RECENT_FADE_COUNT)
        recent_fades = [fade for fade in newest_fades if fade.deadline >= now - LOOKBACK_SECONDS]
        if policy.incident_detection and are_other_fillers_fading(
            filler.filler, recent_fades, self._fades_per_second, now
        ):
            return
        self._block_quota -= 1
        self.states[filler.filler] = decision.state
        filler.record_decision(decision, window, now)

    def run_sweep(self, now: int, loaded_through: int, *, has_new_load: bool) -> None:
        policy, windows, states, idle_fillers = self._policy, self.windows, self.states, self._idle_fillers
        new_orders, self._new_orders = self._new_orders, []
        self._slide_windows(new_orders, now)
        if policy.incident_detection and (new_orders or self._have_incidents_changed):
            self._update_incidents(new_orders, now)
        if has_new_load:  # a load also advances the watermark of a filler without new orders
            idle_fillers.wake_all()
        # A watermark passes an order whose deadline is this very second, although it is not visible yet.
        due_count = bisect_right(self._history.deadlines, loaded_through, self._taken_count)
        for kind_index in self._history.kind_indexes[self._taken_count : due_count]:
            idle_fillers.wake_filler(self._filler_by_kind[kind_index])

        fleet_decision = decide_fleet(
            windows.keys() - idle_fillers.list_idle(now),
            windows,
            states,
            now=now,
            loaded_through=loaded_through,
            policy=policy,
        )
        self._block_quota = fleet_decision.block_quota
        for filler, decision in fleet_decision.decisions.items():
            states[filler] = decision.state
            if decision.action not in _ROUTINE_ACTIONS:
                self.fillers[filler].record_decision(decision, windows[filler], now)
                self._block_quota -= decision.action is Action.BLOCK
            elif not self._live:  # a live block keeps the watermarks of the last sweep, so none is skipped
                idle_fillers.add_filler(filler, decision, windows[filler])
        if self._live:
            self._record_last_run(now, loaded_through)

    def _slide_windows(self, new_orders: Sequence[ClassifiedOrder], now: int) -> None:
        """Slide only the windows that can have lost an order, or that were empty."""
        window_start, start = now - self._policy.window_seconds, self._expired_count
        self._expired_count = bisect_left(self._history.deadlines, window_start, start)
        active_fillers = {each.filler for each in new_orders}
        self._idle_fillers.record_new_orders(active_fillers)
        # After a long wait for a load, a new order may have expired already.
        has_expired_new_order = bool(new_orders) and new_orders[0].deadline < window_start
        fillers = active_fillers if has_expired_new_order else active_fillers.difference(self.windows)
        fillers.update(
            map(self._filler_by_kind.__getitem__, self._history.kind_indexes[start : self._expired_count])
        )
        for filler in fillers:
            self._idle_fillers.check_window(filler, self._slide_window(filler, now))

    def _slide_window(self, filler: str, now: int) -> SlidingWindow:
        window = self.fillers[filler].window
        window.slide_to(now)
        if window.clean_deadlines or window.fade_deadlines:
            self.windows[filler] = window
        else:
            self.windows.pop(filler, None)
        return window

    def _update_incidents(self, new_orders: Sequence[ClassifiedOrder], now: int) -> None:
        """Run the detector only where it can find something new: in a burst or an open incident."""
        has_burst = self._scanner.add_orders(new_orders)
        if not (
            has_burst
            or self._have_incidents_changed
            or any(incident.open for incident in self._controls.incidents)
        ):
            return
        orders = [*filler.list_recent_orders(now) for filler in self.fillers.values()]
        previous, self._controls = self._controls, detect_incidents(orders, self._controls, now)
        self._have_incidents_changed = self._controls != previous
        # An open incident that the controls have dropped was retracted.
        closed = [incident for incident in self.incidents.values() if not incident.open]
        self.incidents = {incident.id: incident for incident in (*closed, *self._controls.incidents)}
        if (excuses := self._controls.list_excuses(self._policy)) != list(self._excuses):
            self._excuses = excuses
            self._idle_fillers.wake_all()
            for filler, replay in self.fillers.items():
                self.states[filler] = replay.apply_excuses(excuses, self.states[filler], now)
                self._slide_window(filler, now)

    def _record_last_run(self, now: int, loaded_through: int) -> None:
        start, recent_fades = now - self._policy.window_seconds, self._recent_fades
        while recent_fades and recent_fades[0].deadline < start:
            recent_fades.popleft()
        fade_count = len(recent_fades) - sum(each.faded for each in self._messages_in_grace)
        if self._excuses:
            fade_count -= sum(
                each.deadline >= start for filler in self.fillers.values() for each in filler.excused
            )
        self._last_loaded_through, self._fades_per_second = (
            loaded_through,
            fade_count / self._policy.window_seconds,
        )
