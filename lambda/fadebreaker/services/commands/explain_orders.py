"""`explain --order`."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from fadebreaker.common.redaction import format_display_names, redact_urls
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.scopes import select_window
from fadebreaker.domain.decisions.transitions import Decision, list_counted_fades
from fadebreaker.domain.events import AuditEvent, EventType, drop_cancelled_revocations
from fadebreaker.domain.orders.aggregation import build_windows
from fadebreaker.domain.orders.classification import (
    EXCLUDED,
    FADES,
    Coverage,
    ExclusionCause,
    OrderClassification,
    compute_lateness,
    find_exclusion_cause,
)
from fadebreaker.domain.orders.history import classify_entries
from fadebreaker.domain.orders.order import Order, OrderStatus, deduplicate_orders
from fadebreaker.domain.orders.window import SlidingWindow
from fadebreaker.services.commands.base import Response
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.reconstruction import is_revoked
from fadebreaker.services.commands.summaries import ExcuseSummary
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.block_history import restore_controls
from fadebreaker.services.history.order_search import find_orders
from fadebreaker.services.history.reader import HistoryCoverage, HistoryReader
from fadebreaker.services.sweep.plan import MAX_EVIDENCE


class CountingBlock(Struct, frozen=True, kw_only=True):
    """A block or an extension that counted an order as a fade."""

    at: int
    event: Literal["block", "extend"]
    chain_id: int | None  # None: the whole filler
    blocked_until: int
    revoked: bool


class OrderExplanation(Struct, frozen=True, kw_only=True):
    quote_id: str
    order_hash: str
    filler: str | None
    name: str | None
    address: str
    order_type: str
    chain_id: int | None
    posted_at: int = field(name="posted")
    deadline: int
    status: OrderStatus | None
    known_at: int | None
    classification: OrderClassification
    exclusion_cause: ExclusionCause | None
    lateness: int | None
    faded: bool
    excused: bool
    excuses: list[ExcuseSummary]
    blocks: list[CountingBlock]
    description: str = field(name="why", default="")


class OrderExplanationList(Response, frozen=True, kw_only=True):
    orders: list[OrderExplanation]
    unmatched_order_ids: list[str]
    history: HistoryCoverage


def explain_orders(order_ids: Collection[str], context: AppContext) -> OrderExplanationList:
    view, reader = FleetView(context), HistoryReader(context)
    entries_by_id = find_orders(reader, order_ids)
    entries = list(dict.fromkeys([*id_entries for id_entries in entries_by_id.values()]))
    names = format_display_names(map(reader.get_filler, entries))
    list_blocks = cache(partial(_list_blocks, reader))
    list_fades = cache(partial(_list_counted_fades, reader))
    explanations = []
    for entry, classification in zip(entries, classify_entries(entries, reader.policy), strict=True):
        order, filler = entry.order, reader.get_filler(entry)
        excuses = _list_excuses(reader, order, filler) if classification in FADES else []
        explanations.append(
            OrderExplanation(
                quote_id=redact_urls(order.quote_id),
                order_hash=order.order_hash,
                filler=names[filler] if filler else None,
                name=view.get_name(filler),
                address=order.address,
                order_type=redact_urls(order.order_type),
                chain_id=order.chain_id,
                posted_at=order.posted_at,
                deadline=order.deadline,
                status=order.status,
                known_at=entry.known_at or None,
                classification=classification,
                exclusion_cause=find_exclusion_cause(order, reader.policy)
                if classification is EXCLUDED
                else None,
                lateness=compute_lateness(order) if order.is_filled else None,
                faded=classification in FADES,
                excused=bool(excuses),
                excuses=excuses,
                blocks=[
                    block
                    for block, event in (list_blocks(filler) if filler else ())
                    if 0 < event.at - order.deadline <= (event.policy or reader.policy).window_seconds
                    and _contains_order(list_fades(event), order)
                ],
            )
        )
    return OrderExplanationList(
        now=context.clock(),
        orders=explanations,
        unmatched_order_ids=[redact_urls(name) for name, matches in entries_by_id.items() if not matches],
        history=reader.coverage,
    )


def _contains_order(fades: Sequence[Order], order: Order) -> bool:
    """An event holds each fade as it was then, before any correction."""
    return any(len(deduplicate_orders([fade, order])) == 1 for fade in fades)


def _list_excuses(reader: HistoryReader, order: Order, filler: str) -> list[ExcuseSummary]:
    """The response may be sent to the filler, so an excuse lists no other order."""
    own_ids = {order.quote_id, order.order_hash}
    return [
        ExcuseSummary.from_excuse(replace(excuse, order_ids=excuse.order_ids & own_ids))
        for excuse in reader.controls.excuses
        if excuse.covers_order(order, filler)
    ] + [
        ExcuseSummary.from_incident(incident)
        for incident in reader.controls.list_applied_incidents(reader.policy, since=0)
        if incident.to_excuse().covers_order(order, filler)
    ]


def _list_blocks(reader: HistoryReader, filler: str) -> list[tuple[CountingBlock, AuditEvent]]:
    """Return the automatic blocks and extensions of the filler and of its previous ids, oldest first."""
    filler_ids = [filler, *(old for old, new in reader.current_ids.items() if new == filler)]
    event_types = (EventType.BLOCK, EventType.EXTEND, EventType.REVOKE, EventType.REINSTATE)
    events = [*reader.context.store.list_events(name, event_types=event_types) for name in filler_ids]
    events = drop_cancelled_revocations(events)
    revoked_times = {
        chain_id: {*event.revoked_blocks for event in events if event.chain_id == chain_id}
        for chain_id in {event.chain_id for event in events}
    }
    return [
        (
            CountingBlock(
                at=event.at,
                event="block" if event.event == EventType.BLOCK else "extend",
                chain_id=event.chain_id,
                blocked_until=event.after.blocked_until,
                revoked=is_revoked(event, revoked_times[event.chain_id]),
            ),
            event,
        )
        for event in sorted(events, key=lambda event: event.at)
        if event.after and event.details and event.event != EventType.REVOKE
    ]


def _list_counted_fades(reader: HistoryReader, event: AuditEvent) -> Sequence[Order]:
    """An event lists only its newest fades, so a longer list needs the outcomes that were known then."""
    details = event.details
    if len(event.evidence) < MAX_EVIDENCE or not (event.filler and event.before and event.after and details):
        return event.evidence
    policy, filler = event.policy or reader.policy, reader.current_ids.get(event.filler, event.filler)
    earlier_events = [earlier for earlier in reader.events if earlier.at <= event.at]
    windows = build_windows(
        [
            replace(entry.order, filler_id=filler)
            for entries in reader.iterate_entries(event.at - policy.window_seconds, event.at)
            for entry in entries
            if 0 < entry.known_at <= event.at and reader.get_filler(entry) == filler
        ],
        coverage=Coverage.for_complete_source(),
        directory={},
        excuses=restore_controls(FleetControls(), earlier_events, reader.current_ids).list_excuses(policy),
        now=event.at,
        policy=policy,
    ).windows
    window = select_window(windows.get(filler) or SlidingWindow(policy), event.before, policy)
    decision = Decision(
        details.action, details.reason, details.scores, event.before, event.after, details.chain_failure
    )
    fades = list_counted_fades(window, decision, details.reason)
    return [*event.evidence, *(fade.order for fade in fades)]
