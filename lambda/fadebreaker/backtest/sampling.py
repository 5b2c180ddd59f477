"""What a replay shows but does not decide on: the watchlist, saturation and rates, sampled every hour."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import ceil

from fadebreaker.backtest.filler_replay import FillerReplay
from fadebreaker.backtest.history import History
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import select_window
from fadebreaker.domain.decisions.scoring import compute_scores, compute_watchlist_stats
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.domain.orders.window import SlidingWindow

MAX_RATE_POINTS = 500

type Series = list[tuple[int, float | None]]


class Sampler:
    """Observes a replay. Rates are kept only for `traced_fillers`."""

    def __init__(self, history: History, policy: Policy, traced_fillers: Iterable[str] = ()) -> None:
        self._policy = policy
        span_seconds = history.newest_deadline - history.oldest_deadline + 1
        self._step_seconds = ceil(span_seconds / HOUR / MAX_RATE_POINTS) * HOUR
        self._peaks: dict[str, dict[int, float]] = {filler: {} for filler in traced_fillers}
        self.watchlist_hours: Counter[str] = Counter()
        self.saturated_hours: Counter[str] = Counter()

    def sample_fleet(
        self, now: int, windows: Mapping[str, SlidingWindow], states: Mapping[str, FillerState]
    ) -> None:
        for filler, window in windows.items():
            stats = compute_watchlist_stats(window, now, self._policy)
            if stats.is_watchlisted:
                self.watchlist_hours[filler] += 1
            if stats.saturated_address_count:
                self.saturated_hours[filler] += 1
        for filler in self._peaks.keys() & windows.keys():
            state = states[filler]
            window = select_window(windows[filler], state, self._policy)
            scores, _ = compute_scores(window, state, now, state.evaluation_watermark, self._policy)
            self._record_peak(filler, now, scores.fade_rate)

    def list_rates(self, replay: FillerReplay) -> Series:
        """Return the highest fade rate in each time step; None where the window was empty."""
        # A block resets the scoring window, so no hourly sample shows the rate that caused it.
        for now, decision in replay.changes:
            if decision.action is Action.BLOCK and decision.state.chain_id is None:
                self._record_peak(replay.filler, now, decision.scores.fade_rate)
        peaks = self._peaks[replay.filler]
        times = range(min(peaks), max(peaks) + 1, self._step_seconds) if peaks else ()
        return [(time, peaks.get(time)) for time in times]

    def _record_peak(self, filler: str, now: int, rate: float) -> None:
        peaks, time = self._peaks[filler], now // self._step_seconds * self._step_seconds
        peaks[time] = max(rate, peaks.get(time, 0))
