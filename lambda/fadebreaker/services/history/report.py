"""Builds the report on each filler from the order history and the audit log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from msgspec import Struct

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.controls import Incident
from fadebreaker.domain.events import EventType
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.block_history import (
    BlockPeriod,
    list_block_periods,
    map_transferred_ids,
    restore_controls,
)
from fadebreaker.services.history.format_1 import STATISTICS_INDEX_KEY, decode_covered_spans
from fadebreaker.services.history.items import INDEX_KEY, RETENTION_SECONDS, Span, merge_spans
from fadebreaker.services.history.order_counts import DailyCounts, add_stored_orders
from fadebreaker.services.history.reading import get_history_index
from fadebreaker.services.history.report_model import (
    ChainTotals,
    DayCoverage,
    DayTotals,
    FillerTotals,
    FleetReport,
    OrderTotals,
    PeriodTotals,
    ReportedBlock,
    ReportedIncident,
)

MAX_LISTED_BLOCK_COUNT = 200
_READ_EVENT_TYPES = frozenset(EventType) - {EventType.DECAY, EventType.WITHHELD}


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


def build_report(
    context: AppContext, *, since: int, until: int, filler: str | None = None, chain_id: int | None = None
) -> FleetReport:
    """Report on the deadlines from `since` to `until`, inclusive. `filler` is an id."""
    store, now = context.store, context.clock()
    fleet_record = store.get_fleet_record([INDEX_KEY, STATISTICS_INDEX_KEY])
    statistics_index = fleet_record.items.get(STATISTICS_INDEX_KEY)
    stored_spans = [*get_history_index(fleet_record).covered_spans, *decode_covered_spans(statistics_index)]
    policy = context.get_policy(fleet_record)
    start, end = max(since, now - RETENTION_SECONDS), min(until, now) + 1
    # A block that began earlier may reach into the period, and a later event may revoke one or excuse a fade.
    log_start = max(start - policy.longest_block_seconds, now - RETENTION_SECONDS)
    events = store.list_events(None, since=log_start, event_types=_READ_EVENT_TYPES)[::-1]
    current_ids = map_transferred_ids(events)
    controls = restore_controls(fleet_record.controls, events, current_ids)
    filler = filler and current_ids.get(filler, filler)
    states = {name: record.state for name, record in store.list_records().items()}
    periods = [
        period
        for period in list_block_periods(events, states, current_ids, log_start)
        if filler in (None, period.filler)
        and period.start < end
        and max(period.start, period.end - 1) >= start
    ]
    daily_counts = DailyCounts(range(start, end), controls.list_excuses(policy), current_ids)
    add_stored_orders(daily_counts, context, policy, has_statistics=statistics_index is not None)

    counters: defaultdict[str, defaultdict[int, _Counters]] = defaultdict(lambda: defaultdict(_Counters))
    for day, group_counts in daily_counts.by_day.items():
        for (name, order_chain_id), counts in group_counts.items():
            name = current_ids.get(name, name)
            if filler in (None, name) and chain_id in (None, order_chain_id):
                counters[name][day].add_orders(order_chain_id, counts)
    if chain_id and not filler:  # a block applies to every chain, so `chain_id` only selects the fillers
        periods = [period for period in periods if period.filler in counters]
    for period in periods:
        _add_block(counters[period.filler], period, start, min(end, now))

    incidents = [
        incident
        for incident in controls.list_incidents(start)
        if policy.incident_detection
        and incident.start < end
        and (chain_id is None or incident.chain_id in (None, chain_id))
    ]
    days = range(since - since % DAY, end, DAY)
    fleet_counters = {
        day: _sum_counters(by_day[day] for by_day in counters.values() if day in by_day) for day in days
    }
    covered_spans = [(max(start, span[0]), min(end, span[1])) for span in merge_spans(stored_spans)]
    templates = {
        day: DayTotals(
            date=format_timestamp(day)[:10],
            coverage=_get_coverage(day, covered_spans, daily_counts),
            incident_ids=_list_incident_ids(day, incidents),
        )
        for day in days
    }
    has_data = any(day.coverage is not DayCoverage.NONE for day in templates.values())
    names = format_display_names({*counters, *filter(None, [filler])})
    fillers = [
        _build_filler_totals(name, counters[filler_id], templates, has_data)
        for filler_id, name in names.items()
    ]
    fillers.sort(key=lambda totals: (-(totals.fade_count or 0), -(totals.order_count or 0), totals.filler))
    periods.sort(key=attrgetter("start", "filler"), reverse=True)
    listed_periods = periods if filler else periods[:MAX_LISTED_BLOCK_COUNT]
    fleet_days = [_build_day_totals(templates[day], fleet_counters[day]) for day in days]
    return FleetReport(
        now=now,
        since=since,
        until=end - 1,
        filler=filler and names[filler],
        chain_id=chain_id,
        is_dry_run_stack=context.is_dry_run_stack,
        totals=_fill_totals(PeriodTotals(), _sum_counters(fleet_counters.values()), has_data),
        days=fleet_days,
        incidents=[
            ReportedIncident(
                id=incident.id,
                start=incident.start,
                end=incident.end,
                chain_id=incident.chain_id,
                open=incident.open,
            )
            for incident in sorted(incidents, key=attrgetter("start"))
        ],
        fillers=fillers,
        block_history=[_describe_block(period, names, is_shared=bool(filler)) for period in listed_periods],
        block_history_omitted=len(periods) - len(listed_periods),
    )


def _add_block(counters: Mapping[int, _Counters], period: BlockPeriod, start: int, end: int) -> None:
    if period.start >= start:
        day_counters = counters[period.start - period.start % DAY]
        day_counters.block_count += 1
        day_counters.revoked_block_count += period.is_revoked
    start, end = max(start, period.start), min(end, period.end)
    for day in range(start - start % DAY, end, DAY):
        counters[day].blocked_seconds += min(end, day + DAY) - max(start, day)


def _sum_counters(parts: Iterable[_Counters]) -> _Counters:
    total = _Counters()
    for part in parts:
        for chain_id, counts in part.by_chain.items():
            total.add_orders(chain_id, counts)
        total.block_count += part.block_count
        total.revoked_block_count += part.revoked_block_count
        total.blocked_seconds += part.blocked_seconds
    return total


def _get_coverage(day: int, covered_spans: Sequence[Span], daily_counts: DailyCounts) -> DayCoverage:
    def measure_overlap(spans: Sequence[Span]) -> int:
        return sum(max(0, min(end, day + DAY) - max(start, day)) for start, end in spans)

    covered_seconds = measure_overlap(covered_spans) - measure_overlap(daily_counts.unreadable_spans)
    if covered_seconds == DAY:
        return DayCoverage.FULL
    return DayCoverage.PARTIAL if covered_seconds > 0 or daily_counts.by_day.get(day) else DayCoverage.NONE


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


def _build_day_totals(template: DayTotals, counters: _Counters) -> DayTotals:
    totals = DayTotals(date=template.date, coverage=template.coverage, incident_ids=template.incident_ids)
    return _fill_totals(totals, counters, template.coverage is not DayCoverage.NONE)


def _build_filler_totals(
    name: str, counters: Mapping[int, _Counters], templates: Mapping[int, DayTotals], has_data: bool
) -> FillerTotals:
    days = [_build_day_totals(templates[day], counters[day]) for day in sorted(counters)]
    return _fill_totals(FillerTotals(filler=name, days=days), _sum_counters(counters.values()), has_data)


def _describe_block(period: BlockPeriod, names: Mapping[str, str], *, is_shared: bool) -> ReportedBlock:
    """An operator's reason may name other fillers or people, so a report to be shared omits it."""
    return ReportedBlock(
        filler=names[period.filler],
        start=period.start,
        end=period.end,
        manual=period.is_manual,
        revoked=period.is_revoked,
        ended_manually=period.is_ended_manually,
        reason="" if is_shared and period.is_manual else period.reason,
    )
