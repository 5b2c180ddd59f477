"""A synthetic market that reacts to blocks: another filler wins the order of a blocked one.

A backtest drops such an order, so it cannot show whether the other fillers would have filled it.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from operator import attrgetter
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from fadebreaker.backtest.replay import LIVE_DELAY_SECONDS, FleetReplay
from fadebreaker.backtest.synthetic import BASE, Profile, list_addresses
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.window import ClassifiedOrder, create_order_stub

_COOLDOWN_SECONDS = HOUR
_get_deadline = attrgetter("deadline")


class MarketScenario(NamedTuple):
    name: str
    duration_minutes: int = 120
    stale_fillers: tuple[str, ...] = ()  # they fade every order; if empty, every filler does, in an outage
    stale_win_share: float = 1  # the share of the other fillers' orders that they win
    withdrawn_fillers: tuple[str, ...] = ()  # they stop quoting
    chain_id: int | None = None  # None: every chain
    profiles: Sequence[Profile] = BASE
    live: bool = False


class MarketResult(NamedTuple):
    fade_count: int  # those that the scenario caused
    blocked_hours: float  # of the honest fillers that were not at fault, in the hour after the scenario
    has_incident: bool


class Market:
    def __init__(self, scenario: MarketScenario, policy: Policy, start: int) -> None:
        self._scenario, self._policy, self._start = scenario, policy, start
        self._end = start + scenario.duration_minutes * MINUTE
        self._replay = FleetReplay(
            [profile.name for profile in scenario.profiles], policy, live=scenario.live
        )
        self._rng = Random(start)
        self._unfinished_orders: list[ClassifiedOrder] = []
        self._fade_count = 0

    def simulate(self, demand: Sequence[ClassifiedOrder]) -> MarketResult:
        """`demand` has each order's winner and outcome in an ordinary market, sorted by post time."""
        period, scenario = self._policy.period_seconds, self._scenario
        step = MINUTE if scenario.live else period
        honest_fillers = [
            profile.name
            for profile in scenario.profiles
            if profile.name.startswith("legit-") and profile.name not in scenario.stale_fillers
        ]
        blocked_seconds, previous_time = 0, self._start - DAY
        for now in range(self._start, self._end + _COOLDOWN_SECONDS, step):
            first, stop = (
                bisect_left(demand, time, key=attrgetter("posted_at")) for time in (previous_time, now)
            )
            for order in filter(None, map(self._award_order, demand[first:stop])):
                insort(self._unfinished_orders, order, key=_get_deadline)
            self._run_breaker(now)
            if now >= self._end:
                ends = (self._replay.states[filler].blocked_until for filler in honest_fillers)
                blocked_seconds += sum(min(max(end - now, 0), step) for end in ends)
            previous_time = now
        return MarketResult(
            self._fade_count, blocked_seconds / HOUR, bool(self._replay.incident_tracker.incidents)
        )

    def _run_breaker(self, now: int) -> None:
        replay, period, live = self._replay, self._policy.period_seconds, self._scenario.live
        finished_count = bisect_left(
            self._unfinished_orders, now - (LIVE_DELAY_SECONDS if live else 0), key=_get_deadline
        )
        orders = self._unfinished_orders[:finished_count]
        del self._unfinished_orders[:finished_count]
        sweep_time = now + -now % period
        loaded_through = sweep_time - (self._policy.grace_seconds if live else 0)
        if live:
            replay.deliver_messages(orders, loaded_through, sweep_time)
        else:
            replay.add_orders(orders)
        if now == sweep_time:
            replay.run_sweep(now, loaded_through)

    def _award_order(self, order: ClassifiedOrder) -> ClassifiedOrder | None:
        """Return the order with its winner and outcome, or None if no filler can win it."""
        scenario, rng = self._scenario, self._rng
        is_affected = self._start <= order.posted_at < self._end and scenario.chain_id in (
            None,
            order.order.chain_id,
        )
        bidders = [
            profile
            for profile in scenario.profiles
            if not self._replay.states[profile.name].is_blocked(order.posted_at)
            and not (is_affected and profile.name in scenario.withdrawn_fillers)
        ]
        stale_bidders = [
            profile for profile in bidders if is_affected and profile.name in scenario.stale_fillers
        ]
        if not bidders:
            return None
        if stale_bidders and rng.random() < scenario.stale_win_share:
            order = self._reassign_order(order, rng.choice(stale_bidders))
        elif all(profile.name != order.filler for profile in bidders):
            (winner,) = rng.choices(bidders, [profile.orders_per_day for profile in bidders])
            order = self._reassign_order(order, winner)
        if is_affected and (not scenario.stale_fillers or order.filler in scenario.stale_fillers):
            self._fade_count += 1
            return replace(order, faded=True)
        return order

    def _reassign_order(self, order: ClassifiedOrder, winner: Profile) -> ClassifiedOrder:
        stub = create_order_stub(list_addresses(winner)[0], order.order.chain_id)
        return replace(order, filler=winner.name, order=stub, faded=self._rng.random() < winner.fade_rate)
