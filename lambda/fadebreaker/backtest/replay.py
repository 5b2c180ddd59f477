"""Replays a history in a closed loop: an order posted while its filler is blocked never happens.

This module only delivers orders at the right times. Every decision is made by the domain functions that
the sweep and the live handler call, and a property test compares the replay with real sweeps.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain, groupby, islice, takewhile
from operator import attrgetter

from msgspec import Struct

from fadebreaker.backtest.filler_replay import FillerReplay, build_known_orders, is_excused
from fadebreaker.backtest.history import History
from fadebreaker.backtest.incident_tracker import IncidentTracker
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.controls import Excuse, Incident
from fadebreaker.domain.decisions.fleet import compute_chain_quota, decide_fleet, list_active_fillers
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import has_newly_attributed_fades, put_scope_state
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.decisions.state import INITIAL_STATE, FillerState
from fadebreaker.domain.decisions.transitions import Action, decide_live
from fadebreaker.domain.incidents.fleet_fading import (
    LOOKBACK_SECONDS,
    MAX_RECENT_FADE_COUNT,
    RecentFade,
    defers_live_block,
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
    # Real runs continue after the newest order, and can decide until it leaves the window.
    last_run_at = min(history.last_run_at, history.newest_deadline + policy.window_seconds)
    end = max(history.newest_deadline, last_run_at - 1)
    first, last = (time // period + 1 for time in (history.oldest_deadline, end))
    return range(first * period, last * period + 1, period)


def replay_history(
    history: History,
    policy: Policy,
    *,
    load_every: int | None = None,
    live: bool = False,
    observer: Observer | None = None,
) -> ReplayResult:
    replay, taken_count = FleetReplay(history.totals, policy, live=live), 0
    for now in list_run_times(history, policy):
        loaded_through = now - policy.grace_seconds if live else now
        last_visible_deadline = last_deadline = min(loaded_through, now - 1)
        if load_every:
            loaded_through = min(loaded_through, now // load_every * load_every - 1)
        if live:
            last_deadline = max(now - LIVE_DELAY_SECONDS - 1, last_visible_deadline)
        elif load_every:
            last_deadline = loaded_through
        start, taken_count = taken_count, bisect_right(history.deadlines, last_deadline, taken_count)
        orders = history.list_orders(start, taken_count)
        if live:
            replay.deliver_messages(orders, last_visible_deadline, now)
        else:
            replay.add_orders(replay.drop_prevented(orders))
        replay.run_sweep(now, loaded_through)
        if observer and not now % HOUR:
            observer(now, replay.windows, replay.states)
    replay.drop_prevented(history.list_orders(taken_count))  # counts those that never loaded
    return ReplayResult(list(replay.fillers.values()), replay.incident_tracker.incidents)


class FleetReplay:
    """The breaker's state in memory. The caller supplies the orders, in the order of their deadlines."""

    def __init__(self, fillers: Collection[str], policy: Policy, *, live: bool) -> None:
        self.fillers = {filler: FillerReplay(filler, policy) for filler in fillers}
        self.states = dict.fromkeys(fillers, INITIAL_STATE)
        self.windows: dict[str, SlidingWindow] = {}  # those with orders
        self.incident_tracker = IncidentTracker(policy.window_seconds)
        self._policy, self._live = policy, live
        self._new_orders: list[ClassifiedOrder] = []  # added since the last sweep
        self._past_orders: deque[tuple[int, list[ClassifiedOrder]]] = deque()  # by sweep, for revocation
        self._last_deadline = 0  # an order that arrives with a deadline up to this is late
        self._excuses: Sequence[Excuse] = ()
        # What the live handler knows. Messages within `grace_seconds` of a sweep are not in its windows.
        self._messages_in_grace: list[ClassifiedOrder] = []
        self._recent_fades: deque[RecentFade] = deque()
        self._last_loaded_through: int | None = None
        self._block_quota = 0
        self._fades_per_second = 0.0

    def drop_prevented(self, orders: Sequence[ClassifiedOrder]) -> list[ClassifiedOrder]:
        """Return the orders that no block prevented, and count the outcomes."""
        fillers, allowed_orders = self.fillers, []
        for order in orders:
            filler = fillers[order.filler]
            if order.posted_at >= filler.blocked_until or not filler.is_prevented(order):
                allowed_orders.append(order)
                filler.allowed_fade_count += order.faded
            elif order.faded:
                filler.prevented_fade_count += 1
            else:
                filler.lost_fill_count += 1
        return allowed_orders

    def add_orders(self, orders: Sequence[ClassifiedOrder]) -> None:
        fillers, excuses = self.fillers, self._excuses
        self._new_orders += orders
        for order in orders:
            if order.faded and is_excused(order, excuses):
                fillers[order.filler].excused.append(order)
            else:
                fillers[order.filler].window.add_order(order)

    def deliver_messages(
        self, messages: Sequence[ClassifiedOrder], last_visible_deadline: int, sweep_time: int
    ) -> None:
        """Evaluate `messages`, which arrive before the sweep at `sweep_time`."""
        self.add_orders(self._messages_in_grace)
        self._messages_in_grace = []
        for (deadline, filler), group in groupby(sorted(messages, key=_DELIVERY_KEY), _DELIVERY_KEY):
            orders = self.drop_prevented(list(group))
            if deadline <= last_visible_deadline:
                self.add_orders(orders)
            else:
                self._messages_in_grace += orders
            if fades := [RecentFade(deadline, filler) for order in orders if order.faded]:
                self._recent_fades += fades
                self._evaluate_message(self.fillers[filler], min(deadline + LIVE_DELAY_SECONDS, sweep_time))

    def _evaluate_message(self, filler: FillerReplay, now: int) -> None:
        if self._last_loaded_through is None or not self._block_quota:
            return
        window, policy = filler.window, self._policy
        if extra_orders := [
            order
            for order in self._messages_in_grace
            if order.filler == filler.filler and not (order.faded and is_excused(order, self._excuses))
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
        if policy.incident_detection and defers_live_block(
            filler.filler, decision.before.level, recent_fades, self._fades_per_second, now
        ):
            return
        if (chain_id := decision.state.chain_id) is not None:
            active_fillers = {filler.filler, *list_active_fillers(self.windows, chain_id)}
            if not compute_chain_quota(chain_id, active_fillers, self.states, now, policy):
                return
        self._block_quota -= 1
        self.states[filler.filler] = put_scope_state(self.states[filler.filler], decision.state)
        filler.record_decision(decision, window, now)

    def run_sweep(
        self, now: int, loaded_through: int, overdue: Mapping[str, OverdueOrders] = frozendict()
    ) -> None:
        policy, states = self._policy, self.states
        for replay in self.fillers.values():
            replay.window.slide_to(now)
        self._retain_orders(now)
        has_new_excuses = policy.incident_detection and self._update_incidents(now)
        late_orders = takewhile(lambda order: order.deadline <= self._last_deadline, self._new_orders)
        changed_fillers = {order.filler for order in late_orders}
        if policy.chain_blocks and policy.probation:
            changed_fillers |= {
                filler for filler, state in states.items() if has_newly_attributed_fades(state)
            }
        if changed_fillers or has_new_excuses:
            self._revise_states(changed_fillers, has_new_excuses, overdue, now)
        newest_deadlines = [order.deadline for order in self._new_orders[-1:]]
        self._last_deadline = max(self._last_deadline, min(loaded_through, now - 1), *newest_deadlines)
        self._new_orders = []
        self.windows = windows = {
            filler: window
            for filler, replay in self.fillers.items()
            if (window := replay.window).clean_deadlines or window.fade_deadlines
        }
        fleet_decision = decide_fleet(
            windows, windows, states, now=now, loaded_through=loaded_through, policy=policy, overdue=overdue
        )
        self._block_quota = fleet_decision.block_quota
        for filler, decisions in fleet_decision.chain_decisions.items():
            for decision in decisions:
                if decision.action not in _ROUTINE_ACTIONS:
                    self.fillers[filler].record_decision(
                        decision, windows[filler], now, loaded_through, overdue.get(filler)
                    )
        for filler, decision in fleet_decision.decisions.items():
            states[filler] = decision.state
            if decision.action not in _ROUTINE_ACTIONS:
                self.fillers[filler].record_decision(
                    decision, windows[filler], now, loaded_through, overdue.get(filler)
                )
                self._block_quota -= decision.action is Action.BLOCK
        if self._live:
            self._record_last_run(now, loaded_through)

    def _update_incidents(self, now: int) -> bool:
        """Return whether the excuses have changed."""
        tracker, previous_controls = self.incident_tracker, self.incident_tracker.controls
        block_spans = {filler: replay.blocks for filler, replay in self.fillers.items()}
        chain_spans = {
            filler: replay.chain_blocks for filler, replay in self.fillers.items() if replay.chain_blocks
        }
        tracker.update_incidents(self._new_orders, now, block_spans, chain_spans)
        if tracker.controls is previous_controls:
            return False
        previous_excuses, self._excuses = list(self._excuses), tracker.controls.list_excuses(self._policy)
        if has_changed := self._excuses != previous_excuses:
            for replay in self.fillers.values():
                replay.apply_excuses(self._excuses, now)
        return has_changed

    def _list_revisable_deadlines(self, now: int) -> dict[str, range]:
        return {
            filler: deadlines
            for filler, replay in self.fillers.items()
            if (deadlines := replay.get_revisable_deadlines(self.states[filler], now))
        }

    def _retain_orders(self, now: int) -> None:
        is_new_day = self._past_orders and self._past_orders[-1][0] // DAY < now // DAY
        self._past_orders.append((now, self._new_orders))
        if is_new_day:
            starts = [deadlines.start for deadlines in self._list_revisable_deadlines(now).values()]
            since = min([now - self._policy.window_seconds, *starts])
            while self._past_orders[0][0] < since:
                self._past_orders.popleft()

    def _revise_states(
        self, changed_fillers: set[str], has_new_excuses: bool, overdue: Mapping[str, OverdueOrders], now: int
    ) -> None:
        fillers = [
            filler
            for filler in self._list_revisable_deadlines(now)
            if has_new_excuses or filler in changed_fillers
        ]
        orders: defaultdict[str, list[ClassifiedOrder]] = defaultdict(list)
        for order in (
            chain(*(batch for _, batch in self._past_orders), self._messages_in_grace) if fillers else ()
        ):
            orders[order.filler].append(order)
        for filler in fillers:
            known_orders = build_known_orders(orders[filler], self._excuses, overdue.get(filler))
            if known_orders.excused or filler in changed_fillers:
                self.states[filler] = self.fillers[filler].revise_state(
                    self.states[filler], known_orders, now
                )

    def _record_last_run(self, now: int, loaded_through: int) -> None:
        start, recent_fades = now - self._policy.window_seconds, self._recent_fades
        while recent_fades and recent_fades[0].deadline < start:
            recent_fades.popleft()
        fade_count = len(recent_fades) - sum(order.faded for order in self._messages_in_grace)
        if self._excuses:
            fade_count -= sum(
                fade.deadline >= start for filler in self.fillers.values() for fade in filler.excused
            )
        self._last_loaded_through, self._fades_per_second = (
            loaded_through,
            fade_count / self._policy.window_seconds,
        )
