"""The live handler's work: store each message, and block at once a filler with consecutive fades."""

from collections.abc import Sequence

from msgspec.structs import replace

from fadebreaker.common.redaction import compute_digest, format_display_name
from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.common.timestamps import HOUR, MAX_TIMESTAMP
from fadebreaker.domain.decisions.chain_failure import list_candidate_chains
from fadebreaker.domain.decisions.fleet import compute_block_quota, compute_chain_quota
from fadebreaker.domain.decisions.scopes import get_scope_state, select_window
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.decisions.state import normalize_state
from fadebreaker.domain.decisions.transitions import decide_live, withhold_block
from fadebreaker.domain.feed_health import FeedHealth
from fadebreaker.domain.incidents.fleet_fading import (
    LOOKBACK_SECONDS,
    MAX_RECENT_FADE_COUNT,
    defers_live_block,
)
from fadebreaker.domain.orders.aggregation import build_windows
from fadebreaker.domain.orders.classification import FADES, Coverage, classify_order
from fadebreaker.domain.orders.names import find_newest_names
from fadebreaker.domain.orders.order import Order, OrderStatus, resolve_filler
from fadebreaker.domain.orders.window import SlidingWindow
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.reading import load_window, read_fleet_record
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.records import FleetRecord, LastRun, Transaction
from fadebreaker.services.sweep.plan import FillerDecision, build_filler_decision


def store_messages(context: AppContext, orders: Sequence[Order]) -> dict[Order, str]:
    """Store a batch, and return the fades in it, each with the filler to evaluate.

    The whole batch is stored before any filler is evaluated, so that its order does not matter.
    """
    now = context.clock()
    recent_orders = [order for order in orders if order.deadline >= now - context.lookback_seconds]
    directory = context.lookup_fillers(recent_orders)
    # A late fill arrives before its deadline. It does not count yet, but earlier fades may by now.
    coverage = Coverage.for_live_messages(MAX_TIMESTAMP, has_order_service=context.settings.has_order_service)
    messages, fades = [], {}
    for order in recent_orders:
        filler = resolve_filler(order, directory)
        message = replace(order, is_outcome_reported=order.is_filled or order.status is not OrderStatus.OPEN)
        messages.append((filler or order.address, message))
        if filler and classify_order(message, coverage, context.policy) in FADES:
            fades[order] = filler
    context.store.put_messages(messages, fades=fades, ttl_seconds=context.ttl_seconds)
    return fades


def evaluate_filler(context: AppContext, filler: str) -> FillerDecision | None:
    """Return the block that was stored or withheld, if the filler is due one."""
    return retry_on_conflict(lambda: _evaluate_and_commit(context, filler))


def _evaluate_and_commit(context: AppContext, filler: str) -> FillerDecision | None:
    store, policy = context.store, context.policy
    fleet_record, record, now = read_fleet_record(context), store.get_record(filler), context.clock()
    controls, last_run = fleet_record.controls, fleet_record.last_run
    if (
        controls.stop
        or record.state.is_blocked(now)
        or (context.settings.has_source and not _has_checked_feed(last_run))
    ):
        return None
    # For a busy filler the last hour nearly always rules out a block, at a fraction of the cost.
    recent, _ = _build_window(
        context, filler, store.list_messages(filler, since=now - HOUR), fleet_record, now
    )
    chain_ids = list_candidate_chains(recent, now) if policy.chain_blocks else set()
    if all(
        window.clean_deadlines and window.count_consecutive_fades() < policy.live_fade_run
        for chain_id in (*chain_ids, None)
        for window in [select_window(recent, get_scope_state(record.state, chain_id), policy)]
    ):
        return None
    history = load_window(context, fleet_record, since := now - policy.window_seconds, now)
    if history.unreadable_spans:
        return None
    stored_orders = [
        replace(entry.order, is_outcome_reported=entry.known_at > 0)
        for entry in history.entries.values()
        if entry.filler == filler
    ]
    window, overdue = _build_window(
        context, filler, [*stored_orders, *store.list_messages(filler, since=since)], fleet_record, now
    )
    health = last_run.health if context.settings.has_source and last_run else None
    if health and health.feed and _is_feed_biased(health.feed, filler, window, health.loaded_through):
        return None
    state = normalize_state(record.state, now, policy, controls.fleet_reset_at)
    loaded_through = health.loaded_through if health else now
    if not (decision := decide_live(window, state, now, loaded_through, policy, overdue)):
        return None
    if policy.incident_detection and defers_live_block(
        compute_digest(filler),
        decision.before.level,
        store.list_recent_fades(since=now - LOOKBACK_SECONDS, limit=MAX_RECENT_FADE_COUNT),
        last_run.fades_per_second if last_run else 0,
        now,
    ):
        return None

    if not record.name:  # a sweep stores names, but this filler's record may be new
        orders = [classified.order for classified in window]
        names = find_newest_names(orders, {order.address: filler for order in orders})
        record = replace(record, name=names.get(filler, ""))
    block_limit = (
        last_run.block_limit
        if last_run
        else compute_block_quota(filler_count=1, blocked_count=0, policy=policy)
    )
    if (chain_id := decision.state.chain_id) is not None and fleet_record.blocks_started < block_limit:
        active_fillers = {filler} | {
            entry.filler
            for entry in history.entries.values()
            if entry.filler and entry.order.chain_id == chain_id and entry.order.deadline >= since
        }
        states = {active: store.get_record(active).state for active in active_fillers}
        # A chain's cap has no counter, so any concurrent block is a conflict.
        quota = compute_chain_quota(chain_id, active_fillers, states, now, policy)
        block_limit = fleet_record.blocks_started + min(quota, 1)
    if fleet_record.blocks_started >= block_limit:
        return build_filler_decision(filler, [withhold_block(decision)], record, window, now, policy)
    filler_decision = build_filler_decision(filler, [decision], record, window, now, policy)
    assert filler_decision.update
    commit_and_publish(
        context,
        Transaction(
            controls_version=controls.version,
            updates=[filler_decision.update],
            new_block_count=1,
            block_limit=block_limit,
        ),
    )
    return filler_decision


def _build_window(
    context: AppContext, filler: str, orders: Sequence[Order], fleet_record: FleetRecord, now: int
) -> tuple[SlidingWindow, OverdueOrders | None]:
    coverage = Coverage.for_live_messages(now, has_order_service=context.settings.has_order_service)
    if (last_run := fleet_record.last_run) and last_run.coverage:  # it says which pending orders are overdue
        coverage = replace(
            last_run.coverage,
            reported_through=coverage.reported_through,
            biased_chains=frozenset(),
            biased_addresses=frozenset(),
        )
    fleet_windows = build_windows(
        orders,
        coverage=coverage,
        directory={order.address: filler for order in orders},
        excuses=fleet_record.controls.list_excuses(context.policy),
        now=now,
        policy=context.policy,
    )
    return fleet_windows.windows.get(filler, SlidingWindow(context.policy)), fleet_windows.overdue.get(filler)


def _has_checked_feed(last_run: LastRun | None) -> bool:
    """Whether a sweep in live mode has stored the source's orders, and found the feed unbiased."""
    return bool(last_run and last_run.coverage and (feed := last_run.health.feed) and not feed.is_biased)


def _is_feed_biased(feed: FeedHealth, filler: str, window: SlidingWindow, loaded_through: int) -> bool:
    return format_display_name(filler) in feed.biased_fillers or any(
        each.deadline > loaded_through and each.order.chain_id in feed.biased_chains for each in window
    )
