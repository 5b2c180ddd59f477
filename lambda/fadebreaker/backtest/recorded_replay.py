"""Replays the breaker's own history: each outcome arrives in the run that really learned it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fadebreaker.backtest.history import History
from fadebreaker.backtest.replay import FleetReplay, Observer, ReplayResult, list_run_times
from fadebreaker.common.timestamps import HOUR, MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.orders.window import ClassifiedOrder

type _Outcome = tuple[ClassifiedOrder, int]  # an order, and when the breaker learned its outcome


def replay_recorded_history(
    history: History, policy: Policy, observer: Observer | None = None
) -> ReplayResult:
    replay, taken_count = FleetReplay(history.totals, policy, live=False), 0
    pending: list[_Outcome] = []  # sorted by deadline
    for period_end, now, loaded_through in _iterate_runs(history, policy):
        start, taken_count = taken_count, bisect_left(history.deadlines, now, taken_count)
        pending += zip(
            history.list_orders(start, taken_count), history.known_times[start:taken_count], strict=True
        )
        expired_count = bisect_left(
            pending, now - policy.window_seconds, key=lambda outcome: outcome[0].deadline
        )
        replay.drop_prevented([order for order, _ in pending[:expired_count]])  # counted, but never scored
        del pending[:expired_count]
        replay.add_orders(replay.drop_prevented([order for order, known_at in pending if known_at <= now]))
        pending = [outcome for outcome in pending if outcome[1] > now]
        replay.run_sweep(
            now, loaded_through, _group_overdue_orders(replay, pending, now, loaded_through, policy)
        )
        if observer and not period_end % HOUR:
            observer(now, replay.windows, replay.states)
    replay.drop_prevented([order for order, _ in pending] + history.list_orders(taken_count))
    return ReplayResult(list(replay.fillers.values()), replay.incident_tracker.incidents)


def _iterate_runs(history: History, policy: Policy) -> Iterator[tuple[int, int, int]]:
    """Yield each period's end, the time of its run, and how far the source had loaded by then.

    The run is the period's last recorded one. Without one, it follows the previous run by one period.
    """
    recorded_times, period = sorted(history.recorded_runs), policy.period_seconds
    period_ends = list_run_times(history, policy)
    now, stalled_at = period_ends[0] - period, None
    for period_end in period_ends:
        now += period
        if (count := bisect_right(recorded_times, period_end)) and recorded_times[
            count - 1
        ] > period_end - period:
            now = recorded_times[count - 1]
            # A source that trails the clock loads in batches, and has not advanced until a run learns more.
            stalled_at = loaded_through if (loaded_through := history.recorded_runs[now]) < now else None
        yield period_end, now, now if stalled_at is None else stalled_at


def _group_overdue_orders(
    replay: FleetReplay, pending: Sequence[_Outcome], now: int, loaded_through: int, policy: Policy
) -> dict[str, OverdueOrders]:
    """The history does not say why an outcome was late, so each is awaited as an isolated one is."""
    deadlines: defaultdict[str, list[int]] = defaultdict(list)
    for order, _ in pending:
        if order.deadline > loaded_through:
            break
        if not replay.fillers[order.filler].is_prevented(order):
            deadlines[order.filler].append(order.deadline)
    return {
        filler: OverdueOrders(
            times, next((time for time in times if time > now - policy.lag_seconds), MAX_TIMESTAMP)
        )
        for filler, times in deadlines.items()
    }
