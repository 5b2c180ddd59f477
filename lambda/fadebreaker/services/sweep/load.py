"""Loads a sweep's orders from the source, the stored messages and the order service."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.aggregation import FleetWindows, build_windows
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.domain.orders.order import Order, OrderStatus, deduplicate_orders
from fadebreaker.domain.orders.status_requests import (
    apply_statuses,
    is_status_unknown,
    select_status_requests,
)
from fadebreaker.services.ports import OrderBatch, OrderStatusClient
from fadebreaker.services.sweep.start import Run


class LoadedOrders(Struct, frozen=True, kw_only=True):
    rows: Sequence[Order]
    coverage: Coverage
    directory: Mapping[str, str]
    invalid: int = 0
    problems: Sequence[str] = ()
    unanswered_count: int = 0
    is_incremental: bool = False  # rows that were written late may be missing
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
    batch = OrderBatch(orders=[])
    if source := context.source:
        batch = context.caches.rows.read_window(source, since=since, now=now, complete=run.reads_all_rows)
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
    unanswered_orders: list[Order] = []
    if client := context.order_service:
        rows, unanswered_orders = _resolve_statuses(run, client, rows, coverage)
        unanswered_hashes = frozenset(order.order_hash for order in unanswered_orders) - {""}
        coverage = replace(coverage, needs_status=True, unanswered_hashes=unanswered_hashes)
        if not run.is_preview:
            context.caches.statuses.flush_statuses(store, ttl_seconds=context.ttl_seconds)
    return LoadedOrders(
        rows=rows,
        coverage=coverage,
        directory=context.lookup_fillers(rows),
        invalid=batch.invalid,
        problems=batch.problems,
        unanswered_count=len(unanswered_orders),
        is_incremental=batch.is_incremental,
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
    if not batch.is_streamed:
        return now
    # It is up to date, unless it has had no new row for so long that its writer has stopped.
    newest_post_time = get_newest_post_time(batch, now, policy)
    return now if now - newest_post_time <= policy.stale_data_seconds else newest_post_time


def get_newest_post_time(batch: OrderBatch, now: int, policy: Policy) -> int:
    """Ignores post times after `now`. Without any order, returns the start of the window."""
    post_times = (order.posted_at for order in batch.orders if order.posted_at <= now)
    return max(post_times, default=now - policy.window_seconds)


def _resolve_statuses(
    run: Run, client: OrderStatusClient, rows: Sequence[Order], coverage: Coverage
) -> tuple[Sequence[Order], list[Order]]:
    """Return the rows with every known status, and the orders that have none for lack of a response."""
    context, now, last_run = run.context, run.now, run.fleet_record.last_run
    since, policy, cache = now - context.lookback_seconds, context.policy, context.caches.statuses
    cached = cache.get_statuses(context.store, since=since, now=now, period_seconds=policy.period_seconds)
    rows = apply_statuses(rows, cached)
    requested_orders = select_status_requests(
        rows, coverage, since=since, previous_run_at=last_run.at if last_run else now, now=now, policy=policy
    )
    if not requested_orders:
        return rows, []
    response = client.fetch_statuses(requested_orders)
    responses = {order.order_hash: order for order in response.orders}
    cache.add_statuses(
        [
            updated
            for order, updated in zip(
                requested_orders, apply_statuses(requested_orders, responses), strict=True
            )
            if updated is not order and not is_status_unknown(updated)
        ]
    )
    unanswered_orders = [
        order
        for order in requested_orders
        if is_status_unknown(order)
        and (not order.order_hash or order.order_hash in response.unanswered_hashes)
    ]
    return apply_statuses(rows, responses), unanswered_orders
