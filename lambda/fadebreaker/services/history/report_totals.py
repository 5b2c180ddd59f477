"""Sums one period's orders and blocks, per filler and per day."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from msgspec import Struct

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.controls import Incident
from fadebreaker.services.history.block_history import BlockPeriod
from fadebreaker.services.history.counts import Group
from fadebreaker.services.history.items import Span, merge_spans
from fadebreaker.services.history.order_counts import DailyCounts
from fadebreaker.services.history.report_model import (
    ChainTotals,
    DayCoverage,
    DayTotals,
    FadeSplit,
    FillerTotals,
    OrderTotals,
    PeriodTotals,
)


class _Counters(Struct, gc=False):
    """What one filler, or all of them, did in one period."""

    by_chain: dict[int, list[int]] = {}  # orders, counted fades and excused fades
    block_count: int = 0
    revoked_block_count: int = 0
    blocked_seconds: int = 0

    def add_orders(self, chain_id: int, counts: list[int]) -> None:
        if totals := self.by_chain.get(chain_id):
            self.by_chain[chain_id] = [totals[0] + counts[0], totals[1] + counts[1], totals[2] + counts[2]]
        else:
            self.by_chain[chain_id] = counts


class PeriodCounters:
    """`fillers_by_group` maps each selected group of `daily_counts` to its filler's current id."""

    def __init__(
        self, daily_counts: DailyCounts, fillers_by_group: Mapping[Group, str], covered_spans: Sequence[Span]
    ) -> None:
        self.daily_counts, self._covered_spans = daily_counts, covered_spans
        self.by_filler: dict[str, dict[int, _Counters]] = defaultdict(lambda: defaultdict(_Counters))
        self.blocks: list[BlockPeriod] = []
        self._groups_by_filler: defaultdict[str, list[Group]] = defaultdict(list)
        for group, filler in fillers_by_group.items():
            self._groups_by_filler[filler].append(group)
        for day, group_counts in daily_counts.by_day.items():
            for group, counts in group_counts.items():
                if group in fillers_by_group:
                    self.by_filler[fillers_by_group[group]][day].add_orders(group[1], counts)
        deadlines = daily_counts.deadlines
        self.covered_seconds = self._measure_coverage(deadlines.start, deadlines.stop)
        self.has_data = self.covered_seconds > 0 or any(daily_counts.by_day.values())

    def add_blocks(self, blocks: Iterable[BlockPeriod], now: int) -> None:
        """Add those that reach into the period. Time in which two blocks overlap counts once."""
        start, end = self.daily_counts.deadlines.start, self.daily_counts.deadlines.stop
        spans_by_filler: defaultdict[str, list[Span]] = defaultdict(list)
        for block in blocks:
            if block.start < end and max(block.start, block.end - 1) >= start:
                self.blocks.append(block)
                spans_by_filler[block.filler].append((max(start, block.start), min(end, now, block.end)))
                if block.start >= start:
                    counters = self.by_filler[block.filler][block.start - block.start % DAY]
                    counters.block_count += 1
                    counters.revoked_block_count += block.is_revoked
        for filler, spans in spans_by_filler.items():
            by_day = self.by_filler[filler]
            for span in merge_spans(spans):
                for day in range(span[0] - span[0] % DAY, span[1], DAY):
                    by_day[day].blocked_seconds += _measure_overlap([span], day, day + DAY)

    def build_totals(self) -> PeriodTotals:
        counters = _sum_counters(part for by_day in self.by_filler.values() for part in by_day.values())
        return _fill_totals(PeriodTotals(), counters, self.has_data)

    def build_days(self, since: int, incidents: Sequence[Incident]) -> dict[int, DayTotals]:
        """Return the fleet's totals for every day from `since`, by the day's start."""
        return {
            day: _build_day_totals(
                format_timestamp(day)[:10],
                self._get_coverage(day),
                _list_incident_ids(day, incidents),
                _sum_counters(by_day[day] for by_day in self.by_filler.values() if day in by_day),
            )
            for day in range(since - since % DAY, self.daily_counts.deadlines.stop, DAY)
        }

    def build_filler_totals(
        self, filler: str, display_id: str, name: str | None, days: Mapping[int, DayTotals]
    ) -> FillerTotals:
        by_day = self.by_filler.get(filler, {})
        counters = _sum_counters(by_day.values())
        totals = FillerTotals(
            filler=display_id,
            name=name,
            fade_split=self.split_fades([filler], sum(counts[1] for counts in counters.by_chain.values())),
            days=[
                _build_day_totals(days[day].date, days[day].coverage, days[day].incident_ids, by_day[day])
                for day in sorted(by_day)
            ],
        )
        return _fill_totals(totals, counters, self.has_data)

    def split_fades(self, fillers: Iterable[str], fade_count: int) -> FadeSplit:
        """`fade_count` is the number of counted fades of `fillers`."""
        groups = [*self._groups_by_filler[filler] for filler in fillers]
        late_fills = [*self.daily_counts.late_fills[group] for group in groups]
        seconds = [delay for delay, is_in_blocks in late_fills if not is_in_blocks]
        blocks = [delay for delay, is_in_blocks in late_fills if is_in_blocks]
        unknown_count = sum(self.daily_counts.format_1_fade_counts[group] for group in groups)
        return FadeSplit(
            never_filled_count=fade_count - len(late_fills) - unknown_count,
            filled_late_count=len(late_fills),
            unknown_count=unknown_count,
            median_delay_seconds=median(seconds) if seconds else None,
            median_delay_blocks=median(blocks) if blocks else None,
        )

    def _measure_coverage(self, start: int, end: int) -> int:
        deadlines = self.daily_counts.deadlines
        start, end = max(start, deadlines.start), min(end, deadlines.stop)
        unreadable_seconds = _measure_overlap(self.daily_counts.unreadable_spans, start, end)
        return max(0, _measure_overlap(self._covered_spans, start, end) - unreadable_seconds)

    def _get_coverage(self, day: int) -> DayCoverage:
        if (covered_seconds := self._measure_coverage(day, day + DAY)) == DAY:
            return DayCoverage.FULL
        return (
            DayCoverage.PARTIAL if covered_seconds or self.daily_counts.by_day.get(day) else DayCoverage.NONE
        )


def _measure_overlap(spans: Iterable[Span], start: int, end: int) -> int:
    return sum(max(0, min(span[1], end) - max(span[0], start)) for span in spans)


def _sum_counters(parts: Iterable[_Counters]) -> _Counters:
    total = _Counters()
    for part in parts:
        for chain_id, counts in part.by_chain.items():
            total.add_orders(chain_id, counts)
        total.block_count += part.block_count
        total.revoked_block_count += part.revoked_block_count
        total.blocked_seconds += part.blocked_seconds
    return total


def _list_incident_ids(day: int, incidents: Iterable[Incident]) -> tuple[int, ...]:
    return tuple(
        incident.id
        for incident in incidents
        if incident.start < day + DAY and (incident.open or incident.end >= day)
    )


def _fill_order_totals[T: OrderTotals](totals: T, order_count: int, fade_count: int, excused_count: int) -> T:
    totals.order_count, totals.fade_count, totals.excused_fade_count = order_count, fade_count, excused_count
    totals.fade_rate = fade_count / order_count if order_count else None
    return totals


def _fill_totals[T: PeriodTotals](totals: T, counters: _Counters, has_data: bool) -> T:
    if has_data:
        by_chain = counters.by_chain
        _fill_order_totals(totals, *map(sum, zip((0, 0, 0), *by_chain.values(), strict=True)))
        totals.chains = [
            _fill_order_totals(ChainTotals(chain_id=chain_id or None), *by_chain[chain_id])
            for chain_id in sorted(by_chain)
        ]
    if has_data or counters.block_count or counters.blocked_seconds:
        totals.block_count, totals.revoked_block_count = counters.block_count, counters.revoked_block_count
        totals.blocked_seconds = counters.blocked_seconds
    return totals


def _build_day_totals(
    date: str, coverage: DayCoverage, incident_ids: tuple[int, ...], counters: _Counters
) -> DayTotals:
    totals = DayTotals(date=date, coverage=coverage, incident_ids=incident_ids)
    return _fill_totals(totals, counters, coverage is not DayCoverage.NONE)
