"""Loads a sweep's orders from the source, the stored messages and the order service."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.aggregation import FleetWindows, build_windows
from fadebreaker.domain.orders.classification import Coverage, OrderClassification, classify_order
from fadebreaker.domain.orders.order import Order, OrderStatus, deduplicate_orders
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import OrderBatch, OrderStatusClient
from fadebreaker.services.status_cache import apply_statuses, is_status_unknown
from fadebreaker.services.sweep.start import Run


class LoadedOrders(Struct, frozen=True, kw_only=True):
    rows: Sequence[Order]
    coverage: Coverage
    directory: Mapping[str, str]
    invalid: int = 0
    problems: Sequence[str] = ()
    unanswered_count: int = 0
    merged_count: int = 0  # messages that were merged into a row, and so are not among `rows`

    def build_windows(self, controls: FleetControls, now: int, policy: Policy) -> FleetWindows:
        fleet_windows = build_windows(
            self.rows,
            coverage=self.coverage,
            directory=self.directory,
            excuses=controls.list_excuses(policy),
            invalid=self.invalid,
            now=now,
            policy=policy,
        )
        fleet_windows.counts.read += self.merged_count
        fleet_windows.counts.outside_window += self.merged_count
        return fleet_windows


def load_orders(run: Run, iterate_messages: Callable[..., Iterable[Order]] | None = None) -> LoadedOrders:
    context, now, cutoff_time = run.context, run.now, run.cutoff_time
    since, store = now - context.lookback_seconds, context.store
    batch = context.source.read_orders(since=since, now=now) if context.source else OrderBatch(orders=[])
    rows = batch.orders
    merged_count = 0
    if iterate_messages:
        rows, merged_count = _merge_messages(rows, iterate_messages(since=since))
    coverage = Coverage(
        loaded_through=min(cutoff_time, get_loaded_through(batch, now, context.policy)),
        reported_through=cutoff_time,
        newest_by_chain=batch.loads.newest_by_chain if batch.loads else None,
        ignores_unfilled=bool(
            batch.loads and not context.order_service and context.settings.unfilled_orders == "ignore"
        ),
    )
    unanswered_count = 0
    if client := context.order_service:
        rows, unanswered_count = _resolve_statuses(context, client, rows, coverage, now)
        coverage = replace(coverage, needs_status=True)
        if not run.is_preview:
            context.caches.statuses.flush_statuses(store, ttl_seconds=context.ttl_seconds)
    return LoadedOrders(
        rows=rows,
        coverage=coverage,
        directory=context.lookup_fillers(rows),
        invalid=batch.invalid,
        problems=batch.problems,
        unanswered_count=unanswered_count,
        merged_count=merged_count,
    )


def _merge_messages(orders: Sequence[Order], messages: Iterable[Order]) -> tuple[list[Order], int]:
    """Merge each message into its order's row as it arrives, so that a day of both is never in memory."""
    rows, merged_count = list(orders), 0
    index_by_hash = {row.order_hash: index for index, row in enumerate(rows) if not row.is_unreadable}
    for message in messages:
        index = index_by_hash.get(message.order_hash) if message.order_hash else None
        if index is not None and (merged := _merge_message(rows[index], message)):
            rows[index] = merged
            merged_count += 1
        else:
            rows.append(message)
    return rows, merged_count


def _merge_message(row: Order, message: Order) -> Order | None:
    """Return None for different orders. The result shares the row's objects, so the message's are freed."""
    confirmed = replace(row, is_outcome_reported=True)
    # The usual case: the message repeats the row, and may omit the status of a fill.
    if message == confirmed or (
        row.status is OrderStatus.FILLED and message == replace(confirmed, status=None)
    ):
        return confirmed
    merged, *others = deduplicate_orders([row, message])
    values = zip(astuple(row), astuple(merged), strict=True)
    return None if others else Order(*[old if old == new else new for old, new in values])


def get_loaded_through(batch: OrderBatch, now: int, policy: Policy) -> int:
    if batch.loads:
        return batch.loads.get_loaded_through(policy)
    # A source without loads is up to date, unless it has no order for so long that its writer has stopped.
    newest_deadline = batch.newest_deadline
    return (
        now
        if newest_deadline is None or now - newest_deadline <= policy.stale_data_seconds
        else newest_deadline
    )


def _resolve_statuses(
    context: AppContext, client: OrderStatusClient, rows: Sequence[Order], coverage: Coverage, now: int
) -> tuple[Sequence[Order], int]:
    """Return the rows with every known status, and the number of orders that still have none."""
    since, policy, cache = now - context.lookback_seconds, context.policy, context.caches.statuses
    cached = cache.get_statuses(context.store, since=since, now=now, period_seconds=policy.period_seconds)
    rows = apply_statuses(rows, cached)
    if not (unresolved := _find_unresolved_orders(rows, coverage, since, policy)):
        return rows, 0
    answered = client.fetch_statuses(unresolved)
    # `insufficient-funds` is cached too: the service soon rewrites it to `expired`.
    cache.add_statuses([order for order in answered if order.status is not OrderStatus.OPEN])
    rows = apply_statuses(rows, {order.order_hash: order for order in answered})
    return rows, len(unresolved) - len(answered)


def _find_unresolved_orders(
    rows: Sequence[Order], coverage: Coverage, since: int, policy: Policy
) -> list[Order]:
    """Return the orders that would be fades if they had expired."""
    # The service's answer does not depend on whether the order's chain has a later fill.
    coverage = replace(coverage, newest_by_chain=None)
    quote_ids = {row.quote_id for row in rows if is_status_unknown(row)}
    return [
        order
        for order in deduplicate_orders([row for row in rows if row.quote_id in quote_ids])
        if order.deadline >= since
        and is_status_unknown(order)
        and classify_order(replace(order, status=None), coverage, policy) is OrderClassification.NEVER_FILLED
    ]
