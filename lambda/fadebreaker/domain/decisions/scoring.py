"""The scores that a decision uses, and the watchlist statistics, which are only displayed."""

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.probation import is_on_probation, update_probation_score
from fadebreaker.domain.decisions.state import FillerState, ProbationState
from fadebreaker.domain.orders.window import SlidingWindow


class OverdueOrders(Struct, frozen=True):
    """A filler's orders that are still pending, although the source has loaded past them."""

    deadlines: list[int]
    earliest_awaited_deadline: int  # the first deadline that recovery and the probation score wait for


class Scores(Struct, frozen=True, kw_only=True, gc=False, rename=EXTERNAL_NAMES):
    fade_count: int
    order_count: int
    fade_rate: float
    in_flight_fade_count: int
    in_flight_order_count: int
    in_flight_rate: float
    new_fade_count: int
    new_completion_count: int
    consecutive_fade_count: int
    is_on_probation: bool
    probation_score: float = 0
    in_flight_pending_count: int = 0


class WatchlistStats(Struct, frozen=True, gc=False, rename=EXTERNAL_NAMES):
    chronic_fade_count: int
    chronic_order_count: int
    is_watchlisted: bool
    saturated_address_count: int

    @property
    def chronic_rate(self) -> float:
        return self.chronic_fade_count / self.chronic_order_count if self.chronic_order_count else 0.0


def compute_scores(
    window: SlidingWindow,
    state: FillerState,
    now: int,
    loaded_through: int,
    policy: Policy,
    overdue: OverdueOrders | None = None,
) -> tuple[Scores, FillerState]:
    """Score a window, and return the state with its watermarks advanced past the counted orders.

    The source is complete up to `loaded_through`, except for the `overdue` orders. No watermark passes it.
    """
    window_start, interval_seconds = state.window_start, policy.interval_seconds
    cutoff_time = min(loaded_through, overdue.earliest_awaited_deadline - 1) if overdue else loaded_through
    updated_at = state.recovery_updated_at
    is_new_period = (
        now // interval_seconds > updated_at // interval_seconds and now - updated_at >= interval_seconds / 2
    )
    probation = update_probation_score(state, window, now, cutoff_time, policy) if policy.probation else None
    has_probation = probation is not None and is_on_probation(probation, policy)
    fade_count, order_count = window.count_orders(window_start)
    fade_start = max(window_start, state.tolerated_through)
    if (
        fade_start > window_start
        and policy.exceeds_threshold(fade_count, order_count, has_probation)
        and not window.count_orders(fade_start)[0]
    ):
        fade_count, order_count = 0, order_count - fade_count

    interval_start = state.in_flight_start
    in_flight_fade_count, in_flight_order_count = window.count_orders(
        interval_start, min(window_start, loaded_through)
    )
    pending_count = (
        sum(interval_start < deadline <= window_start for deadline in overdue.deadlines) if overdue else 0
    )
    # An interval stays open until it spans a period, so that extra runs cannot split it into intervals
    # that are each within the threshold. A tenth is allowed for the schedule's jitter.
    closes_interval = (
        is_new_period and not pending_count and loaded_through - interval_start >= interval_seconds * 0.9
    )

    new_fade_count = new_completion_count = 0
    recovery_watermark = state.recovery_watermark
    if is_new_period:
        lag_cutoff_time = min(now - policy.lag_seconds, cutoff_time)
        # Evicted orders count too: on a busy address, every order is evicted before `lag_seconds` pass.
        completion_start = 0 if policy.any_order_recovers else window_start
        for classified in window.list_all_orders(recovery_watermark, lag_cutoff_time):
            new_fade_count += classified.faded
            new_completion_count += classified.deadline > completion_start
        recovery_watermark, updated_at = max(recovery_watermark, lag_cutoff_time), now

    has_new_data = cutoff_time > state.evaluation_watermark and now - cutoff_time <= policy.stale_data_seconds
    scores = Scores(
        fade_count=fade_count,
        order_count=order_count,
        fade_rate=policy.compute_fade_rate(fade_count, order_count, has_probation),
        in_flight_fade_count=in_flight_fade_count,
        in_flight_order_count=in_flight_order_count,
        in_flight_rate=policy.compute_fade_rate(in_flight_fade_count, in_flight_order_count),
        new_fade_count=new_fade_count,
        new_completion_count=new_completion_count,
        consecutive_fade_count=(
            _count_consecutive_fades(window, fade_start, probation, cutoff_time) if policy.fade_run else 0
        ),
        is_on_probation=has_probation,
        probation_score=probation.score if probation else 0,
        in_flight_pending_count=pending_count,
    )
    return scores, replace(
        state,
        last_evaluated_at=max(now, state.last_evaluated_at),
        in_flight_watermark=loaded_through if closes_interval else state.in_flight_watermark,
        recovery_watermark=recovery_watermark,
        recovery_updated_at=updated_at,
        evaluation_watermark=max(cutoff_time, state.evaluation_watermark),
        evaluated_order_count=order_count if has_new_data else max(order_count, state.evaluated_order_count),
        probation=probation,
    )


def _count_consecutive_fades(
    window: SlidingWindow, window_start: int, probation: ProbationState | None, cutoff_time: int
) -> int:
    """Count consecutive fades up to the newest, if that lies between `window_start` and `cutoff_time`.

    With probation the count continues across a block, so a filler that is still broken gets one order.
    """
    if not window.fade_deadlines or not window_start < window.fade_deadlines[-1] <= cutoff_time:
        return 0
    return window.count_consecutive_fades(probation.since if probation else window_start)


def compute_watchlist_stats(window: SlidingWindow, now: int, policy: Policy) -> WatchlistStats:
    lag_cutoff_time = now - policy.lag_seconds
    fade_count, order_count = window.count_orders(0, lag_cutoff_time)
    is_watchlisted = (
        order_count >= policy.watchlist_orders and fade_count / order_count >= policy.watchlist_rate
    )
    return WatchlistStats(
        fade_count, order_count, is_watchlisted, window.count_saturated_addresses(lag_cutoff_time)
    )


def are_clean_fills_missing(window: SlidingWindow, loaded_through: int) -> bool:
    """Whether, past `loaded_through`, fades arrive at their usual frequency while clean fills have stopped.

    A broken filler fades as often as it wins orders. This pattern is instead what a feed that drops clean
    fills produces, before the warehouse has loaded the orders that would prove it.
    """
    new_fade_count, new_order_count = window.count_orders(loaded_through)
    fade_count, order_count = window.count_orders(0, loaded_through)
    if new_fade_count < 2 or not fade_count:
        return False
    fade_span = window.fade_deadlines[-1] - window.fade_deadlines[-new_fade_count]
    oldest_deadline = min(window.fade_deadlines[:1] + window.clean_deadlines[:1])
    scale = fade_span / max(loaded_through - oldest_deadline, 1)
    expected_clean_count, interval_count = (order_count - fade_count) * scale, new_fade_count - 1
    return (
        interval_count <= 4 * fade_count * scale
        and expected_clean_count >= 5 * interval_count
        and new_order_count - new_fade_count < expected_clean_count / 4
    )
