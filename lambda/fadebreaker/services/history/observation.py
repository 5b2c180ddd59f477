"""What one sweep read, by bucket of deadlines."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import batched, chain
from operator import itemgetter

from msgspec import Struct

from fadebreaker.domain.orders.aggregation import BATCH_SIZE, FleetWindows
from fadebreaker.domain.orders.classification import FADES, OrderClassification, classify_orders
from fadebreaker.domain.orders.order import Order, compute_checksum, deduplicate_orders, resolve_filler
from fadebreaker.domain.orders.window import ClassifiedOrder
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.file_coverage import compute_file_coverage
from fadebreaker.services.history.segments import (
    BUCKET_SECONDS,
    NO_IDS,
    RETENTION_SECONDS,
    OrderRow,
    Span,
    compute_order_keys,
)
from fadebreaker.services.sweep.load import LoadedOrders


class BucketOrders(Struct):
    finished: list[ClassifiedOrder] = []
    excluded: list[Order] = []

    def list_excluded_keys(self) -> list[int]:
        return _compute_keys(self.excluded)


class OrderObservation(Struct, frozen=True, kw_only=True):
    now: int
    start: int  # the earliest deadline that the sweep could read
    covered_spans: Sequence[Span]
    buckets: Mapping[int, BucketOrders]  # oldest first, and only those with orders

    def build_rows(self, bucket: int) -> list[OrderRow]:
        """Return the finished orders, sorted."""
        orders = self.buckets[bucket]
        rows = _build_rows(orders.finished)
        rows.sort(key=itemgetter(0))  # much faster than the next sort, which it makes linear
        rows.sort()
        return rows

    def compute_fingerprints(self) -> dict[int, int]:
        """Sum a hash of each order, so that the order of rows does not matter.

        A clean fill's id is left out, because it would double the cost for a large fleet.
        """
        get_weight = cache(compute_checksum)
        fingerprints = {}
        for bucket, orders in self.buckets.items():
            if bucket < self.start:  # the oldest bucket loses orders in every run
                continue
            terms = [
                each.deadline * (get_weight(each.filler) + (each.order.chain_id or 0))
                + (each.faded and 1 + compute_checksum(each.order.quote_id + each.order.order_hash))
                for each in orders.finished
            ]
            fingerprints[bucket] = (sum(terms) + sum(orders.list_excluded_keys())) % 2**53
        return fingerprints


def _compute_keys(orders: Sequence[Order]) -> list[int]:
    checksums = [compute_checksum(order.quote_id) for order in orders]
    return compute_order_keys([order.deadline for order in orders], checksums)


def _build_rows(orders: Sequence[ClassifiedOrder]) -> list[OrderRow]:
    return [
        (
            key,
            (each.filler, each.order.chain_id or 0),
            (each.order.quote_id, each.order.order_hash) if each.faded else NO_IDS,
        )
        for batch in batched(orders, BATCH_SIZE, strict=False)
        for key, each in zip(_compute_keys([each.order for each in batch]), batch, strict=True)
    ]


def observe_orders(
    context: AppContext, loaded_orders: LoadedOrders, fleet_windows: FleetWindows, now: int
) -> OrderObservation:
    start = window_start = now - context.policy.window_seconds
    covered_spans = [(start, min(now, fleet_windows.coverage.loaded_through + 1))]
    unclassified = [*orders for orders in fleet_windows.unscored.values()]
    if context.settings.has_order_files:
        start = now - RETENTION_SECONDS  # files also hold the orders before the window
        covered_spans = compute_file_coverage((row.deadline for row in loaded_orders.rows), start, now)
        older_rows = [row for row in loaded_orders.rows if start <= row.deadline < window_start]
        unclassified += deduplicate_orders(older_rows)

    by_index: defaultdict[int, BucketOrders] = defaultdict(BucketOrders)
    for each in chain(fleet_windows.finished, fleet_windows.excused):
        if each.filler:
            by_index[each.deadline // BUCKET_SECONDS].finished.append(each)
    results = classify_orders(unclassified, fleet_windows.coverage, context.policy)
    for order, result in zip(unclassified, results, strict=True):
        deadline, filler = order.deadline, resolve_filler(order, loaded_orders.directory)
        if result is OrderClassification.EXCLUDED and deadline < now:
            by_index[deadline // BUCKET_SECONDS].excluded.append(order)
        elif result is not OrderClassification.PENDING and filler and deadline < window_start:
            classified = ClassifiedOrder(order.posted_at, deadline, result in FADES, order, filler)
            by_index[deadline // BUCKET_SECONDS].finished.append(classified)
    return OrderObservation(
        now=now,
        start=start,
        covered_spans=covered_spans,
        buckets={index * BUCKET_SECONDS: by_index[index] for index in sorted(by_index)},
    )
