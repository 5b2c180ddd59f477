"""Finds orders by hash or quote id, in the history and among the live messages."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.orders.classification import PENDING, Coverage, classify_order
from fadebreaker.domain.orders.history import HistoryEntry, get_order_key
from fadebreaker.domain.orders.order import Order, deduplicate_orders, normalize_order_hash, resolve_filler
from fadebreaker.services.history.items import decode_order_ids
from fadebreaker.services.history.reader import HistoryReader


def find_orders(reader: HistoryReader, order_ids: Collection[str]) -> dict[str, list[HistoryEntry]]:
    """Map each of `order_ids` to its orders. Several orders can share a quote id."""
    # As in order files, a hash has several notations, and a quote id any letter case.
    keys_by_id = {
        order_id: {order_id.lower(), normalize_order_hash(order_id) or order_id.lower()}
        for order_id in order_ids
    }
    keys = {*id_keys for id_keys in keys_by_id.values()}

    def may_match(body: bytes) -> bool:
        stored_ids = decode_order_ids(body)
        return stored_ids is None or not keys.isdisjoint(map(str.lower, stored_ids))

    def select_matches(entries: Iterable[HistoryEntry], id_keys: set[str]) -> list[HistoryEntry]:
        return [entry for entry in entries if _has_id(entry.order, id_keys)]

    found_entries: list[HistoryEntry] = []
    is_complete = False
    for entries in reader.iterate_entries(newest_first=True, may_match=may_match):
        found_entries[:0] = (matches := select_matches(entries, keys))
        if is_complete:  # one bucket late, because the orders of a quote can lie on both sides of a boundary
            break
        is_complete = bool(matches) and all(select_matches(found_entries, ids) for ids in keys_by_id.values())
    if not (is_complete and all(entry.known_at for entry in found_entries)):
        found_entries = _add_messages(reader, found_entries, keys)
    return {order_id: select_matches(found_entries, id_keys) for order_id, id_keys in keys_by_id.items()}


def _has_id(order: Order, keys: set[str]) -> bool:
    return order.order_hash in keys or order.quote_id.lower() in keys


def _add_messages(reader: HistoryReader, entries: list[HistoryEntry], keys: set[str]) -> list[HistoryEntry]:
    """Add the messages that no sweep has seen, with the outcomes that the live handler gives them."""
    context, last_run, now = reader.context, reader.fleet_record.last_run, reader.context.clock()
    # An operator's CLI has no settings, so it cannot tell whether live mode is on.
    if context.is_dry_run_stack or (context.settings.policy and not context.settings.live):
        return entries
    entries_by_key = {get_order_key(entry.order): entry for entry in entries}
    messages = context.store.iterate_messages(since=max(now - reader.policy.window_seconds, 0))
    orders = deduplicate_orders([order for order in messages if _has_id(order, keys)])
    directory = context.lookup_fillers(orders)
    last_coverage = (last_run and last_run.coverage) or Coverage(loaded_through=0)
    coverage = replace(last_coverage, loaded_through=0, reported_through=MAX_TIMESTAMP)
    for order in orders:
        stored = entries_by_key.get(order.order_hash) or entries_by_key.get(order.quote_id.lower())
        is_known = classify_order(order, coverage, reader.policy) is not PENDING
        if not stored or (is_known and not stored.known_at):
            entries_by_key[get_order_key(stored.order if stored else order)] = HistoryEntry(
                order, resolve_filler(order, directory) or "", now if is_known else 0
            )
    return list(entries_by_key.values())
