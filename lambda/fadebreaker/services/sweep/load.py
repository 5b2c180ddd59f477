"""Merges the source's rows, the messages and the order service's statuses into the order history."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.aggregation import FleetWindows, build_windows
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.domain.orders.history import HistoryEntries, find_changed_entries, get_order_key, merge_rows
from fadebreaker.domain.orders.messages import merge_messages
from fadebreaker.domain.orders.order import Order, deduplicate_orders
from fadebreaker.domain.orders.status_requests import (
    apply_statuses,
    is_status_unknown,
    select_status_requests,
)
from fadebreaker.services.history.file_coverage import compute_file_coverage
from fadebreaker.services.history.items import RETENTION_SECONDS, Span, get_bucket, merge_spans
from fadebreaker.services.history.reading import OrderHistory, load_history, load_window, read_fleet_record
from fadebreaker.services.history.recording import Observation, record_orders
from fadebreaker.services.ports import OrderBatch, OrderStatusClient
from fadebreaker.services.records import FillerRecord
from fadebreaker.services.sweep.start import Run


class LoadedOrders(Struct, frozen=True, kw_only=True):
    rows: Sequence[Order]
    coverage: Coverage
    directory: Mapping[str, str]
    get_records: Callable[[], dict[str, FillerRecord]]  # read while the statuses were requested
    new_entries: HistoryEntries = {}  # changed or learned since the last run that finished
    invalid: int = 0
    problems: Sequence[str] = ()
    unanswered_count: int = 0
    is_incremental: bool = False  # rows that were written late may be missing
    merged_count: int = 0  # rows and messages that are not among `rows`: duplicates, or outside the window
    unreadable_bucket_count: int = 0  # of the history
    lacks_orders: bool = False  # the source cannot supply the orders of those buckets, so nothing is decided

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
    since = now - context.lookback_seconds
    history, batch = _read_history_and_source(run, since)
    get_records = context.start_read(context.store.list_records)
    new_rows = deduplicate_orders(batch.orders)
    rows = merge_rows(history.entries, new_rows, has_order_service=context.order_service is not None)
    merged_count = len(batch.orders) - sum(row.deadline >= since for row in new_rows)
    # A stored order that a message reported may have no row, so it does not show the source's age.
    batch = replace(batch, orders=[*new_rows, *(row for row in rows if not row.is_outcome_reported)])
    coverage = Coverage(
        loaded_through=min(cutoff_time, get_loaded_through(batch, now, context.policy)),
        data_time=get_data_time(batch, now, context.policy),
        reported_through=cutoff_time,
        newest_by_chain=batch.loads.newest_by_chain if batch.loads else None,
        ignores_unfilled=bool(
            batch.loads and not context.order_service and context.settings.unfilled_orders == "ignore"
        ),
    )
    if iterate_messages:
        rows, merged_message_count = merge_messages(rows, iterate_messages(since=since))
        # A stored order that only a message reported was read once, as that message.
        stored_keys = history.entries.keys() - map(get_order_key, new_rows)
        stored_message_count = sum(
            row.is_outcome_reported and row.deadline >= since and get_order_key(row) in stored_keys
            for row in rows
        )
        merged_count += max(merged_message_count - stored_message_count, 0)
    unanswered_orders: list[Order] = []
    if client := context.order_service:
        rows, unanswered_orders = _resolve_statuses(run, client, rows, coverage, history)
        unanswered_hashes = frozenset(order.order_hash for order in unanswered_orders) - {""}
        coverage = replace(coverage, needs_status=True, unanswered_hashes=unanswered_hashes)
    observation = Observation(
        now=now,
        orders=rows,
        coverage=coverage,
        directory=context.lookup_fillers(rows),
        covered_spans=_list_covered_spans(
            run, history, rows if context.source is None else new_rows, coverage
        ),
        checkpoint=batch.checkpoint,
    )
    # Before any decision, so that the history has the orders of every block.
    new_entries = _record_orders(run, history, observation) if context.settings.keeps_history else {}
    return LoadedOrders(
        rows=[row for row in rows if row.deadline >= since],
        coverage=coverage,
        directory=observation.directory,
        get_records=get_records,
        new_entries=new_entries,
        invalid=batch.invalid,
        problems=batch.problems,
        unanswered_count=len(unanswered_orders),
        is_incremental=batch.is_incremental,
        merged_count=merged_count,
        unreadable_bucket_count=len(history.unreadable_spans),
        lacks_orders=_lacks_orders(run, history, observation.covered_spans),
    )


def _record_orders(run: Run, history: OrderHistory, observation: Observation) -> HistoryEntries:
    """Return the entries that this run changes, and those that an interrupted run has learned."""
    if run.is_preview:
        changed_entries = find_changed_entries(
            history.entries,
            observation.orders,
            coverage=observation.coverage,
            directory=observation.directory,
            now=run.now,
            policy=run.context.policy,
        )
    else:
        changed_entries = record_orders(run.context, history, observation)
    last_run = run.fleet_record.last_run
    since = min(last_run.at + 1, run.now) if last_run else run.now
    learned_entries = {key: entry for key, entry in history.entries.items() if entry.known_at >= since}
    return learned_entries | {get_order_key(entry.order): entry for entry in changed_entries}


def _read_history_and_source(run: Run, since: int) -> tuple[OrderHistory, OrderBatch]:
    """Read the source from the history's checkpoint, and every bucket that it has a row of."""
    context, now = run.context, run.now
    # A second read follows this run's own append.
    fleet_record = read_fleet_record(context) if run.reads_all_rows else run.fleet_record
    history = load_window(context, fleet_record, since, now)
    if context.source is None:
        return history, OrderBatch(orders=[])
    checkpoint = None if run.reads_all_rows or history.unreadable_spans else history.index.checkpoint
    batch = context.source.read_orders(since=since, now=now, checkpoint=checkpoint)
    start = now - RETENTION_SECONDS
    older_buckets = {get_bucket(row.deadline) for row in batch.orders if start <= row.deadline < since}
    if context.settings.keeps_history and older_buckets - history.buckets.keys():
        history = load_history(context, fleet_record, [*older_buckets, *history.buckets])
    return history, batch


def _list_covered_spans(
    run: Run, history: OrderHistory, rows: Sequence[Order], coverage: Coverage
) -> list[Span]:
    """Return the deadlines of which this run has every order."""
    context, now = run.context, run.now
    if context.settings.has_order_files:
        return compute_file_coverage([row.deadline for row in rows], now - RETENTION_SECONDS, now)
    start, end = now - context.lookback_seconds, min(now, coverage.loaded_through + 1)
    if context.source is None:  # the messages are the only source, and they began at some time
        spans = history.index.covered_spans
        start = max(start, spans[0][0] if spans else min((row.deadline for row in rows), default=end - 1))
    return [(start, end)]


def _lacks_orders(run: Run, history: OrderHistory, read_spans: Sequence[Span]) -> bool:
    """Whether an unreadable bucket may hold orders in the window that this run has not read again."""
    since = run.now - run.context.lookback_seconds
    lost_spans = [
        (max(start, covered_start, since), min(end, covered_end))
        for start, end in history.unreadable_spans
        for covered_start, covered_end in history.index.covered_spans
    ]
    return merge_spans([*read_spans, *lost_spans]) != merge_spans(read_spans)


def get_loaded_through(batch: OrderBatch, now: int, policy: Policy) -> int:
    """A streamed source that is stale still has the outcomes of its last orders."""
    data_time = get_data_time(batch, now, policy)
    if not batch.is_streamed or data_time == now:
        return data_time
    return max([data_time, *(order.deadline for order in batch.orders if order.deadline <= now)])


def get_data_time(batch: OrderBatch, now: int, policy: Policy) -> int:
    """Return the time from which the source's age is measured."""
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
    run: Run, client: OrderStatusClient, rows: list[Order], coverage: Coverage, history: OrderHistory
) -> tuple[list[Order], list[Order]]:
    """Return the rows with every known status, and the orders that have none for lack of a response."""
    context, now, last_run = run.context, run.now, run.fleet_record.last_run
    since, policy = now - context.lookback_seconds, context.policy
    requested_orders = select_status_requests(
        rows, coverage, since=since, previous_run_at=last_run.at if last_run else now, now=now, policy=policy
    )
    # An unreadable segment may hold `insufficient-funds`, for which the service now answers `expired`.
    for start, end in history.unreadable_spans:
        requested_orders = [order for order in requested_orders if not start <= order.deadline < end]
    if not requested_orders:
        return rows, []
    response = client.fetch_statuses(requested_orders)
    responses = {order.order_hash: order for order in response.orders}
    unanswered_orders = [
        order
        for order in requested_orders
        if is_status_unknown(order)
        and (not order.order_hash or order.order_hash in response.unanswered_hashes)
    ]
    return apply_statuses(rows, responses), unanswered_orders
