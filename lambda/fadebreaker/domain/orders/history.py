"""An order as the history keeps it, and how a newer row of the same order changes it."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.classification import (
    EXCLUDED,
    PENDING,
    Coverage,
    OrderClassification,
    classify_orders,
)
from fadebreaker.domain.orders.order import Order, deduplicate_orders, merge_posted_fields, resolve_filler
from fadebreaker.domain.orders.status_requests import is_status_unknown, rank_outcome


class HistoryEntry(Struct, frozen=True, gc=False):
    order: Order
    filler: str  # empty if the order is unattributed
    known_at: int  # when the breaker learned this outcome; 0 while it has none
    load_lag: int = 0  # the seconds by which the source's loaded-through time then trailed `known_at`


type HistoryEntries = Mapping[str, HistoryEntry]  # by `get_order_key`


def get_order_key(order: Order) -> str:
    return order.order_hash or order.quote_id.lower()


def merge_rows(entries: HistoryEntries, rows: Iterable[Order], *, has_order_service: bool) -> list[Order]:
    """Return every order of `entries` and of `rows` once. `rows` must have no duplicates."""
    if not entries:
        return list(rows)
    remaining, merged = dict(entries), []
    for row in rows:
        # An order that was first read without its hash is stored under its quote id.
        entry = remaining.pop(row.order_hash, None) or remaining.pop(row.quote_id.lower(), None)
        merged.append(_update_order(entry, row, has_order_service) if entry else row)
    return deduplicate_orders([*merged, *[entry.order for entry in remaining.values()]])


def _update_order(entry: HistoryEntry, row: Order, has_order_service: bool) -> Order:
    """A row replaces the stored order, but never removes a posted field, its outcome or its fill's timing.

    The order service is more current than a row, so with it an outcome yields only to one of equal rank.
    """
    if row == (stored := entry.order):
        return stored
    row = merge_posted_fields(row, stored)
    if is_status_unknown(row):
        if is_status_unknown(stored) and not entry.known_at:
            return row
    elif not (has_order_service or row.is_filled) or rank_outcome(row) >= rank_outcome(stored):
        return row
    return replace(
        row,
        status=stored.status,
        fill_time=stored.fill_time,
        fill_blocks=stored.fill_blocks,
        fill_block=stored.fill_block,
        actual_filler=stored.actual_filler,
        is_outcome_reported=stored.is_outcome_reported,
        is_unreadable=stored.is_unreadable,
    )


def find_changed_entries(
    entries: HistoryEntries,
    orders: Iterable[Order],
    *,
    coverage: Coverage,
    directory: Mapping[str, str],
    now: int,
    policy: Policy,
) -> list[HistoryEntry]:
    """Return the entries that `orders` add or change.

    An order is kept once its deadline has passed, if it has the quote id and the address that scoring needs.
    """
    candidates: list[tuple[Order, str, HistoryEntry | None]] = []
    for order in orders:
        entry = entries.get(get_order_key(order))
        filler = resolve_filler(order, directory) or (entry.filler if entry else "")
        if entry and entry.known_at and entry.filler == filler and entry.order == order:
            continue
        if order.deadline < now and order.quote_id and order.address:
            candidates.append((order, filler, entry))
    classifications = classify_orders([order for order, _, _ in candidates], coverage, policy)
    changed_entries = []
    for (order, filler, entry), classification in zip(candidates, classifications, strict=True):
        if classification is PENDING or (classification is EXCLUDED and is_status_unknown(order)):
            known_at = load_lag = 0
        elif entry and entry.known_at and classify_entries([entry], policy) == [classification]:
            known_at, load_lag = entry.known_at, entry.load_lag
        else:
            known_at, load_lag = now, max(now - coverage.loaded_through, 0)
        if (changed_entry := HistoryEntry(order, filler, known_at, load_lag)) != entry:
            changed_entries.append(changed_entry)
    return changed_entries


def classify_entries(entries: Sequence[HistoryEntry], policy: Policy) -> list[OrderClassification]:
    """Classify each order as the sweep did that last stored it."""
    orders = [entry.order for entry in entries]
    classifications = classify_orders(orders, Coverage.for_complete_source(), policy)
    return [
        classification if entry.known_at or classification is EXCLUDED else PENDING
        for entry, classification in zip(entries, classifications, strict=True)
    ]
