"""Indicators of a failure in the data or the platform, as opposed to a filler."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.block_spans import BlockSpans, ChainSpans
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import ENFORCEMENT_DELAY_SECONDS
from fadebreaker.domain.feed_health import FeedHealth
from fadebreaker.domain.orders.aggregation import MIN_STALLED_ORDER_COUNT, FleetWindows
from fadebreaker.domain.orders.order import Order, OrderStatus

_MAX_NAMED_COUNT = 3
_STATUS_TIMEOUT_SECONDS = HOUR  # after the deadline
_MIN_STALLED_BACKLOG_COUNT = 20  # this many orders without a status are a stall even if later ones have one


class Health(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    loaded_through: int
    data_age: int
    stalled_chains: list[int]
    fleet_fade_rate: float
    worst_chain: int | None  # the chain with the most fades in the last loaded hour
    unattributed_share: float
    untimed_count: int
    unanswered_count: int = 0
    unknown_order_count: int = 0  # the order service is up, and has no status for them
    unenforced_orders: int = 0
    unreadable_bucket_count: int = 0  # of the order history
    lacks_orders: bool = False  # the source could not replace those buckets, so no decision was stored
    feed: FeedHealth | None = None
    # The most frequent values, with their order counts.
    unknown_order_types: dict[str, int] = {}
    unattributed_addresses: dict[str, int] = {}


def check_health(fleet_windows: FleetWindows, now: int, policy: Policy) -> Health:
    coverage, finished = fleet_windows.coverage, fleet_windows.finished
    loaded_through = coverage.loaded_through
    start = loaded_through - HOUR
    last_hour_orders = [order for order in finished if start < order.deadline <= loaded_through]
    last_hour_count, finished_count = len(last_hour_orders), len(finished)
    fade_counts = Counter(classified.order.chain_id for classified in last_hour_orders if classified.faded)
    unknown_orders = _list_unknown_orders(fleet_windows)
    return Health(
        loaded_through=loaded_through,
        data_age=now - min(loaded_through, coverage.data_time),
        stalled_chains=sorted(
            _find_unloaded_chains(fleet_windows, now, policy)
            | _find_untracked_chains(fleet_windows, unknown_orders, now)
        ),
        unknown_order_count=len(unknown_orders),
        fleet_fade_rate=fade_counts.total() / last_hour_count
        if last_hour_count >= policy.fleet_fade_orders
        else 0.0,
        worst_chain=max(
            fade_counts, key=lambda chain_id: (fade_counts[chain_id], chain_id or 0), default=None
        ),
        unattributed_share=fleet_windows.counts.unattributed / finished_count if finished_count else 0.0,
        untimed_count=fleet_windows.untimed_count,
        unknown_order_types={
            escape_control_characters(name): count
            for name, count in _list_most_common(fleet_windows.unknown_types)
        },
        unattributed_addresses=dict(_list_most_common(fleet_windows.unattributed_addresses)),
    )


def _list_unknown_orders(fleet_windows: FleetWindows) -> list[Order]:
    coverage = fleet_windows.coverage
    return [
        order
        for order in fleet_windows.overdue_orders
        if coverage.needs_status
        and order.status is None
        and order.order_hash
        and order.order_hash not in coverage.unanswered_hashes
    ]


def _find_unloaded_chains(fleet_windows: FleetWindows, now: int, policy: Policy) -> set[int]:
    """Return the chains whose fills the warehouse has stopped loading."""
    coverage = fleet_windows.coverage
    newest_by_chain = coverage.newest_by_chain or {}
    order_counts = Counter(
        order.chain_id for order in fleet_windows.overdue_orders if coverage.is_chain_behind(order)
    )
    return {
        chain_id
        for chain_id, order_count in order_counts.items()
        if chain_id
        and order_count >= MIN_STALLED_ORDER_COUNT
        and now - newest_by_chain.get(chain_id, 0) >= policy.stale_data_seconds
    }


def _find_untracked_chains(
    fleet_windows: FleetWindows, unknown_orders: Sequence[Order], now: int
) -> set[int]:
    """Return the chains whose statuses the order service has stopped updating."""
    cutoff_time = now - _STATUS_TIMEOUT_SECONDS
    open_orders = [
        order
        for order in fleet_windows.overdue_orders
        if order.status is OrderStatus.OPEN and order.deadline <= cutoff_time
    ]
    backlog_counts = Counter(
        order.chain_id for order in (*open_orders, *unknown_orders) if order.deadline <= cutoff_time
    )

    def is_stalled(chain_id: int) -> bool:
        newest_finished_deadline = max(
            (finished.deadline for finished in fleet_windows.finished if finished.order.chain_id == chain_id),
            default=0,
        )
        open_count = sum(
            order.chain_id == chain_id and order.deadline > newest_finished_deadline for order in open_orders
        )
        return open_count >= MIN_STALLED_ORDER_COUNT or backlog_counts[chain_id] >= _MIN_STALLED_BACKLOG_COUNT

    return {chain_id for chain_id in backlog_counts if chain_id and is_stalled(chain_id)}


def _list_most_common(counts: Counter[str]) -> list[tuple[str, int]]:
    """Ties go by name, so that the order of rows does not matter."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_MAX_NAMED_COUNT]


def count_unenforced_orders(
    fleet_windows: FleetWindows, block_spans: Mapping[str, BlockSpans], chain_spans: ChainSpans = frozendict()
) -> int:
    """Count the orders of the last two loaded hours that were posted during an enforceable block."""
    since, order_count = fleet_windows.coverage.loaded_through - 2 * HOUR, 0
    for filler, window in fleet_windows.windows.items():
        spans = [
            (chain_id, max(start + ENFORCEMENT_DELAY_SECONDS, since), end)
            for chain_id, scope_spans in [
                (None, block_spans.get(filler, ())),
                *chain_spans.get(filler, {}).items(),
            ]
            for start, end in scope_spans
            if end > since
        ]
        if spans:
            order_count += sum(
                any(
                    start < order.posted_at < end and chain_id in (None, order.order.chain_id)
                    for chain_id, start, end in spans
                )
                for order in window
            )
    return order_count
