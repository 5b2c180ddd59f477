"""The whole order history as commands read it: with transfers, excuses and incidents from the audit log."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from itertools import pairwise
from operator import attrgetter

from msgspec import Struct, field

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.domain.orders.history import HistoryEntry
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.block_history import map_transferred_ids, restore_controls
from fadebreaker.services.history.buckets import decode_bucket
from fadebreaker.services.history.format_1 import STATISTICS_INDEX_KEY
from fadebreaker.services.history.items import (
    BUCKET_SECONDS,
    INDEX_KEY,
    RETENTION_SECONDS,
    Span,
    list_buckets,
    merge_spans,
)
from fadebreaker.services.history.reading import get_history_index, iterate_bucket_items

_EVENT_TYPES = (
    EventType.EXCUSE,
    EventType.EXCUSE_WITHDRAW,
    EventType.INCIDENT,
    EventType.INCIDENT_CLOSE,
    EventType.TRANSFER,
)
_get_deadline = attrgetter("order.deadline")


class HistoryCoverage(Struct, frozen=True, kw_only=True):
    orders_since: int | None  # None until a run has stored whole orders
    gaps: list[Span]  # later periods that no run recorded, as during an outage or a rollback
    unreadable_spans: list[Span] = field(name="unreadable")  # of the deadlines that the command read


class HistoryReader:
    def __init__(
        self, context: AppContext, *, event_types: Collection[EventType] = _EVENT_TYPES, log_start: int = 0
    ) -> None:
        """`event_types` must include those that change excuses, incidents or ids."""
        self.context = context
        self._get_events = context.start_read(
            partial(context.store.list_events, None, since=log_start, event_types=event_types)
        )
        self.fleet_record = context.store.get_fleet_record([INDEX_KEY, STATISTICS_INDEX_KEY])
        self.index = get_history_index(self.fleet_record)
        self.policy = context.get_policy(self.fleet_record)
        # Relative to the last run, because a state file may have been run on past orders.
        end = self.index.recorded_at or context.clock()
        self._deadlines = range(end - RETENTION_SECONDS, end)
        is_index_unreadable = self.fleet_record.items.get(INDEX_KEY) and not self.index.started_at
        self._unreadable_spans: list[Span] = [(self._deadlines.start, end)] if is_index_unreadable else []

    @cached_property
    def events(self) -> list[AuditEvent]:
        """Those of `event_types` from `log_start`, oldest first."""
        return self._get_events()[::-1]

    @cached_property
    def current_ids(self) -> dict[str, str]:
        return map_transferred_ids(self.events)

    @cached_property
    def controls(self) -> FleetControls:
        return restore_controls(self.fleet_record.controls, self.events, self.current_ids)

    @property
    def coverage(self) -> HistoryCoverage:
        spans = self.index.covered_spans
        return HistoryCoverage(
            orders_since=max(spans[0][0], self._deadlines.start) if spans else None,
            gaps=[(end, start) for (_, end), (start, _) in pairwise(spans)],
            unreadable_spans=merge_spans(self._unreadable_spans),
        )

    def get_filler(self, entry: HistoryEntry) -> str:
        """Return the current id, or "" if the order is unattributed."""
        return self.current_ids.get(entry.filler, entry.filler)

    def iterate_entries(
        self,
        since: int = 0,
        until: int = MAX_TIMESTAMP,
        *,
        newest_first: bool = False,
        may_match: Callable[[bytes], bool] = bool,
    ) -> Iterator[list[HistoryEntry]]:
        """Yield each bucket's entries with `since <= deadline <= until`, sorted by deadline.

        A bucket is decoded only if `may_match` accepts one of its segments, and otherwise yields no entries.
        """
        since = max(since, self._deadlines.start)
        starts = list_buckets(since, min(until + 1, self._deadlines.stop))
        for start, items in iterate_bucket_items(self.context, starts[::-1] if newest_first else starts):
            bucket = decode_bucket(start, items if any(may_match(body) for _, body in items) else ())
            if not bucket.is_readable:
                self._unreadable_spans.append((start, start + BUCKET_SECONDS))
            entries = [entry for entry in bucket.entries.values() if since <= entry.order.deadline <= until]
            yield sorted(entries, key=_get_deadline)
