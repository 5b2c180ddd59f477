"""The stages that differ in live mode, where messages report outcomes and the live handler also blocks."""

from contextlib import suppress

from msgspec.structs import replace

from fadebreaker.common.errors import ServiceUnavailableError, WriteConflictError
from fadebreaker.domain.decisions.fleet import compute_block_quota
from fadebreaker.domain.feed_health import check_feed, distrust_biased_messages
from fadebreaker.services.context import AppContext
from fadebreaker.services.records import Transaction
from fadebreaker.services.sweep.classify import ClassifiedOrders, classify_orders
from fadebreaker.services.sweep.load import LoadedOrders, load_orders
from fadebreaker.services.sweep.reconcile import ReconciledFleet, reconcile_fleet
from fadebreaker.services.sweep.start import Run, start_run


def start_live_run(context: AppContext, is_preview: bool) -> Run:
    """Leave out the orders of the last `grace_seconds`, whose messages may be on their way."""
    run = start_run(context, is_preview)
    cutoff_time, last_run = run.now - context.policy.grace_seconds, run.fleet_record.last_run
    is_redundant = bool(not is_preview and last_run and cutoff_time <= last_run.cutoff_time)
    return replace(run, cutoff_time=cutoff_time, is_redundant=is_redundant)


def load_live_orders(run: Run) -> LoadedOrders:
    try:
        return load_orders(run, run.context.store.iterate_messages)
    except ServiceUnavailableError:
        if not run.is_preview:
            _renew_block_quota(run.context, run.now)
        raise


def reconcile_live_fleet(run: Run, loaded_orders: LoadedOrders) -> ReconciledFleet:
    """Read the block count again, or a live block during the load would count in it and in the records."""
    blocks_started = run.context.store.get_fleet_record().blocks_started
    fleet_record = replace(run.fleet_record, blocks_started=blocks_started)
    loaded_orders = replace(loaded_orders, get_records=run.context.store.list_records)  # after the count
    return reconcile_fleet(replace(run, fleet_record=fleet_record), loaded_orders)


def classify_checked_orders(
    run: Run, loaded_orders: LoadedOrders, fleet: ReconciledFleet
) -> ClassifiedOrders:
    """Check the messages against the source, and classify again without them where the feed is biased."""
    policy, coverage, last_run = run.context.policy, loaded_orders.coverage, run.fleet_record.last_run
    classified = classify_orders(run, loaded_orders, fleet)
    fleet_windows, previous = classified.fleet_input.fleet_windows, last_run and last_run.health
    counted_through = previous.loaded_through if previous else coverage.loaded_through - policy.period_seconds
    feed_health = check_feed(
        fleet_windows, loaded_orders.directory, previous.feed if previous else None, counted_through, policy
    )
    if (trusted_coverage := distrust_biased_messages(fleet_windows, feed_health)) != coverage:
        classified = classify_orders(run, replace(loaded_orders, coverage=trusted_coverage), fleet)
    return replace(classified, feed_health=feed_health)


def _renew_block_quota(context: AppContext, now: int) -> None:
    """Return ended blocks to the live handler's quota, which a long source outage would otherwise use up."""
    with suppress(WriteConflictError, ServiceUnavailableError):
        fleet_record = context.store.get_fleet_record()
        if last_run := fleet_record.last_run:
            states = (record.state for record in context.store.list_records().values())
            blocked_count = sum(
                state.enforced_until > now
                if state.last_evaluated_at >= last_run.at
                else state.is_blocked(now) and not state.has_manual_end
                for state in states
                if not state.is_retired
            )
            quota = compute_block_quota(
                filler_count=last_run.filler_count, blocked_count=blocked_count, policy=context.policy
            )
            last_run = replace(last_run, block_limit=fleet_record.blocks_started + quota)
            context.store.commit(
                Transaction(controls_version=fleet_record.controls.version, last_run=last_run)
            )
