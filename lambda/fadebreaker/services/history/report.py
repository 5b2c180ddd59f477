"""Builds the report on each filler from the order history and the audit log."""

from collections.abc import Collection, Sequence
from operator import attrgetter

from msgspec.structs import asdict, replace

from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.timestamps import DAY, MAX_TIMESTAMP
from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.events import EventType, drop_cancelled_revocations
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.commands.summaries import FadedOrder
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.block_history import BlockPeriod, list_block_periods
from fadebreaker.services.history.format_1 import STATISTICS_INDEX_KEY, decode_covered_spans
from fadebreaker.services.history.items import RETENTION_SECONDS, merge_spans
from fadebreaker.services.history.order_counts import DailyCounts, add_stored_orders, is_from_format_1
from fadebreaker.services.history.reader import HistoryReader
from fadebreaker.services.history.report_model import (
    FleetReport,
    PeriodSummary,
    ReportedBlock,
    ReportedExcuse,
    ReportedFade,
    ReportedIncident,
    ReportedStep,
)
from fadebreaker.services.history.report_totals import PeriodCounters

MAX_LISTED_BLOCK_COUNT = 200
# A block from before the period may reach into it. An older one is taken from the state, without its reason.
_LOG_MARGIN_SECONDS = 7 * DAY
_READ_EVENT_TYPES = frozenset(EventType) - {
    EventType.DECAY,
    EventType.WITHHELD,
    EventType.NEAR_THRESHOLD,
    EventType.CHAIN_FAILURE,
}


def _count_period(
    reader: HistoryReader,
    deadlines: range,
    blocks: Sequence[BlockPeriod],
    filler: str | None,
    chain_id: int | None,
    *,
    lists_fades: bool = False,
) -> PeriodCounters:
    """Count the orders and blocks of one filler and one chain, or of all for None."""
    current_ids, excuses = reader.current_ids, reader.controls.list_excuses(reader.policy)
    statistics_index = reader.fleet_record.items.get(STATISTICS_INDEX_KEY)
    counts = DailyCounts(deadlines, excuses, current_ids, filler if lists_fades else None)
    add_stored_orders(counts, reader.context, reader.policy, has_statistics=statistics_index is not None)
    fillers_by_group = {
        (stored_id, order_chain_id): current_id
        for stored_id, order_chain_id in set().union(*counts.by_day.values())
        if filler in (None, current_id := current_ids.get(stored_id, stored_id))
        and chain_id in (None, order_chain_id)
    }
    covered_spans = merge_spans([*reader.index.covered_spans, *decode_covered_spans(statistics_index)])
    counters = PeriodCounters(counts, fillers_by_group, covered_spans)
    if filler:
        blocks = [block for block in blocks if block.filler == filler]
    if chain_id:  # a whole block applies to every chain, so a chain only selects its filler
        fillers = {filler, *fillers_by_group.values()}
        blocks = [
            block
            for block in blocks
            if block.chain_id == chain_id or (block.chain_id is None and block.filler in fillers)
        ]
    counters.add_blocks(blocks if deadlines else [], reader.context.clock())
    return counters


def build_report(
    context: AppContext, *, since: int, until: int, filler: str | None = None, chain_id: int | None = None
) -> FleetReport:
    """Report on the deadlines from `since` to `until`, inclusive. `filler` is an id."""
    previous_since = since - (until + 1 - since)
    now = context.clock()
    oldest_time, until = now - RETENTION_SECONDS, min(until, now)
    # One filler's report needs the first event of every block, however often it was extended.
    log_start = max(0 if filler else previous_since - _LOG_MARGIN_SECONDS, oldest_time)
    reader = HistoryReader(context, event_types=_READ_EVENT_TYPES, log_start=log_start)
    records = context.store.list_records()
    filler = filler and reader.current_ids.get(filler, filler)
    filler_names = {filler_id: record.name for filler_id, record in records.items() if record.name}
    states = {filler_id: record.state for filler_id, record in records.items()}
    events = drop_cancelled_revocations(reversed(reader.events))[::-1]
    blocks = list(list_block_periods(events, states, reader.current_ids, log_start))
    deadlines = range(max(since, oldest_time), until + 1)
    current = _count_period(reader, deadlines, blocks, filler, chain_id, lists_fades=True)
    previous = _count_period(reader, range(max(previous_since, oldest_time), since), blocks, filler, chain_id)
    incidents = [
        incident
        for incident in reader.controls.list_applied_incidents(
            reader.policy, current.daily_counts.deadlines.start
        )
        if incident.start <= until and (chain_id is None or incident.chain_id in (None, chain_id))
    ]
    days = current.build_days(since, incidents)
    names = format_display_names({*current.by_filler, *filter(None, [filler])})
    fillers = [
        current.build_filler_totals(filler_id, display_id, filler_names.get(filler_id), days)
        for filler_id, display_id in names.items()
    ]
    fillers.sort(key=lambda totals: (-(totals.fade_count or 0), -(totals.order_count or 0), totals.filler))
    blocks = sorted(
        current.blocks,
        key=lambda block: (block.start, block.filler, block.chain_id or 0, block.is_manual),
        reverse=True,
    )
    listed_blocks = blocks if filler else blocks[:MAX_LISTED_BLOCK_COUNT]
    incident_ids = {incident.id for incident in reader.controls.incidents}
    fades = [
        _build_reported_fade(order, excuse, incident_ids)
        for order, excuse in current.daily_counts.listed_fades
        if chain_id in (None, order.chain_id)
    ]
    return FleetReport(
        **asdict(_summarize_period(current, since, until)),
        now=now,
        filler=filler and names[filler],
        name=filler and filler_names.get(filler),
        chain_id=chain_id,
        is_dry_run_stack=context.is_dry_run_stack,
        previous=_summarize_period(previous, previous_since, since - 1) if previous.has_data else None,
        days=list(days.values()),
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
        block_history=[
            _build_reported_block(
                block, names[block.filler], filler_names.get(block.filler), is_shared=bool(filler)
            )
            for block in listed_blocks
        ],
        block_history_omitted=len(blocks) - len(listed_blocks),
        faded_orders=sorted(fades, key=attrgetter("deadline", "quote_id"), reverse=True),
    )


def _summarize_period(counters: PeriodCounters, since: int, until: int) -> PeriodSummary:
    totals = counters.build_totals()
    return PeriodSummary(
        since=since,
        until=until,
        covered_seconds=counters.covered_seconds,
        totals=totals,
        fade_split=counters.split_fades(counters.by_filler, totals.fade_count or 0),
    )


def _build_reported_block(
    block: BlockPeriod, display_id: str, name: str | None, *, is_shared: bool
) -> ReportedBlock:
    """An operator's reason may name other fillers or people, so a report to be shared omits it."""
    first, *extensions = (
        ReportedStep(
            start=step.at,
            end=step.end,
            reason="" if is_shared and block.is_manual else step.reason,
            revoked=step.revoked_at is not None,
            revoked_at=step.revoked_at,
            revocation_cause=step.revocation_cause,
        )
        for step in block.steps
    )
    return ReportedBlock(
        **asdict(replace(first, end=block.end)),
        filler=display_id,
        name=name,
        chain_id=block.chain_id,
        manual=block.is_manual,
        ended_manually=block.is_ended_manually,
        extension_count=len(extensions),
        extension_history=extensions if is_shared else [],
    )


def _build_reported_fade(order: Order, excuse: Excuse | None, incident_ids: Collection[int]) -> ReportedFade:
    fields = asdict(FadedOrder.from_order(order))
    fields["outcome"] = "filled_late" if order.is_filled else "never_filled"
    if is_from_format_1(order):
        fields |= {"outcome": "unknown", "posted_at": 0}
    return ReportedFade(**fields, excuse=_build_reported_excuse(excuse, incident_ids) if excuse else None)


def _build_reported_excuse(excuse: Excuse, incident_ids: Collection[int]) -> ReportedExcuse:
    if excuse.order_ids:
        return ReportedExcuse(id=excuse.id, kind="order", start=None, end=None)
    return ReportedExcuse(
        id=excuse.id,
        kind="incident" if excuse.id in incident_ids else "period",
        start=excuse.start,
        end=None if excuse.end == MAX_TIMESTAMP else excuse.end,
    )
