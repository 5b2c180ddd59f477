"""Sums one period's orders and blocks, per filler and per day."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from msgspec import Struct, field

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
    # By chain id, with None for the blocks of a whole filler.
    block_counts: Counter[int | None] = field(default_factory=Counter)
    blocked_seconds: Counter[int | None] = field(default_factory=Counter)
    revoked_block_count: int = 0  # of a whole filler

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
        """Add those that reach into the period. Time in which two blocks of one scope overlap counts once."""
        start, end = self.daily_counts.deadlines.start, self.daily_counts.deadlines.stop
        spans_by_scope: defaultdict[tuple[str, int | None], list[Span]] = defaultdict(list)
        for block in blocks:
            if block.start < end and max(block.start, block.end - 1) >= start:
                self.blocks.append(block)
                span = max(start, block.start), min(end, now, block.end)
                spans_by_scope[block.filler, block.chain_id].append(span)
                if block.start >= start:
                    counters = self.by_filler[block.filler][block.start - block.start % DAY]
                    counters.block_counts[block.chain_id] += 1
                    counters.revoked_block_count += block.is_revoked and block.chain_id is None
        for (filler, chain_id), spans in spans_by_scope.items():
            by_day = self.by_filler[filler]
            for span in merge_spans(spans):
                for day in range(span[0] - span[0] % DAY, span[1], DAY):
                    by_day[day].blocked_seconds[chain_id] += _measure_overlap([span], day, day + DAY)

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
        if part.block_counts or part.blocked_seconds:
            total.block_counts.update(part.block_counts)
            total.blocked_seconds.update(part.blocked_seconds)
            total.revoked_block_count += part.revoked_block_count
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
    by_chain, block_counts, seconds = counters.by_chain, counters.block_counts, counters.blocked_seconds
    totals.chains = [
        ChainTotals(
            chain_id=chain_id or None,
            chain_block_count=block_counts[chain_id],
            chain_blocked_seconds=seconds[chain_id],
        )
        for chain_id in sorted({*by_chain, *filter(None, (*block_counts, *seconds))})
    ]
    if has_data:
        _fill_order_totals(totals, *map(sum, zip((0, 0, 0), *by_chain.values(), strict=True)))
        for chain in totals.chains:
            _fill_order_totals(chain, *by_chain.get(chain.chain_id or 0, (0, 0, 0)))
    if has_data or block_counts or seconds.total():
        totals.block_count, totals.revoked_block_count = block_counts[None], counters.revoked_block_count
        totals.blocked_seconds = seconds[None]
        totals.chain_block_count = block_counts.total() - block_counts[None]
        totals.chain_blocked_seconds = seconds.total() - seconds[None]
    return totals


def _build_day_totals(
    date: str, coverage: DayCoverage, incident_ids: tuple[int, ...], counters: _Counters
) -> DayTotals:
    totals = DayTotals(date=date, coverage=coverage, incident_ids=incident_ids)
    return _fill_totals(totals, counters, coverage is not DayCoverage.NONE)
