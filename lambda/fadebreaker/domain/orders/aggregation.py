"""Classifies a batch of rows, builds each filler's window, and accounts for every row."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain

from msgspec import Struct
from msgspec.structs import astuple

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.orders.classification import (
    EXCLUDED,
    FADES,
    PENDING,
    SCORED_TYPES,
    UNTIMED,
    Coverage,
    OrderClassification,
    classify_orders,
)
from fadebreaker.domain.orders.order import Order, OrderStatus, deduplicate_orders, resolve_filler
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow

# One expired order on a quiet chain also waits for a later row, and is no sign of a stall.
MIN_STALLED_ORDER_COUNT = 3
BATCH_SIZE = 512  # of orders, so that several passes over a batch find it in the processor's cache
_KNOWN_TYPES = (*SCORED_TYPES, "Dutch", "Limit", "Priority", "Relay")


class OrderCounts(Struct):
    """`read` is the sum of the others."""

    read: int = 0
    scored: int = 0
    pending: int = 0
    excluded: int = 0
    unattributed: int = 0
    invalid: int = 0
    outside_window: int = 0


class FleetWindows(Struct, frozen=True, kw_only=True):
    coverage: Coverage
    counts: OrderCounts
    windows: dict[str, SlidingWindow]
    finished: list[ClassifiedOrder]  # every clean fill and unexcused fade, also if unattributed or evicted
    excused: list[ClassifiedOrder]  # the fades that an excuse or an incident covers
    unscored: dict[str, list[Order]]  # each filler's pending, excluded and excused orders
    overdue: dict[str, OverdueOrders]
    overdue_orders: list[Order]  # pending, although the source has loaded past them
    untimed_count: int
    unknown_types: Counter[str]
    unattributed_addresses: Counter[str]


def build_windows(
    rows: Sequence[Order],
    *,
    coverage: Coverage,
    directory: Mapping[str, str],
    excuses: Sequence[Excuse] = (),
    invalid: int = 0,
    now: int,
    policy: Policy,
) -> FleetWindows:
    start = now - policy.window_seconds
    excuses = [excuse for excuse in excuses if excuse.is_in_force(start)]
    by_filler: defaultdict[str, list[ClassifiedOrder]] = defaultdict(list)
    finished: list[ClassifiedOrder] = []  # in row order, which is also the order in memory
    excused: list[ClassifiedOrder] = []
    excluded: list[Order] = []
    pending: list[Order] = []
    untimed_count = 0
    for order, classification in _iterate_classifications(deduplicate_orders(rows), start, coverage, policy):
        deadline = order.deadline
        if classification is EXCLUDED:
            excluded.append(order)
        elif classification is PENDING or deadline >= now:
            pending.append(order)
        else:
            filler, faded = resolve_filler(order, directory) or "", classification in FADES
            posted_at = order.posted_at if order.posted_at < deadline else deadline
            classified = ClassifiedOrder(posted_at, deadline, faded, order, filler)
            # An excuse removes only fades: removing a clean fill would raise the rate.
            if faded and excuses and any(excuse.covers_order(order, filler) for excuse in excuses):
                excused.append(classified)
                continue
            finished.append(classified)
            by_filler[filler].append(classified)
            if classification is UNTIMED and filler and not order.is_unreadable:
                untimed_count += 1

    unattributed = [classified.order for classified in by_filler.pop("", ())]
    windows = {filler: SlidingWindow(policy, by_filler.pop(filler)) for filler in list(by_filler)}
    unscored: defaultdict[str, list[Order]] = defaultdict(list)
    for order in (*excluded, *pending, *(classified.order for classified in excused)):
        if owner := resolve_filler(order, directory):
            unscored[owner].append(order)

    def count_readable(orders: Iterable[Order], order_count: int) -> int:
        """An unreadable fill is scored as clean, but is counted only as invalid."""
        return order_count - sum(order.is_unreadable for order in orders) if invalid else order_count

    scored = (classified.order for window in windows.values() for classified in window)
    counts = OrderCounts(
        scored=count_readable(scored, sum(map(len, windows.values()))),
        pending=count_readable(pending, len(pending)),
        excluded=count_readable(excluded, len(excluded)) + len(excused),
        unattributed=count_readable(unattributed, len(unattributed)),
        invalid=invalid,
    )
    read_count = count_readable(rows, len(rows)) + invalid
    counts.outside_window, counts.read = read_count - sum(astuple(counts)), read_count
    overdue = [order for order in pending if order.deadline <= min(now - 1, coverage.loaded_through)]
    return FleetWindows(
        coverage=coverage,
        counts=counts,
        windows=windows,
        finished=finished,
        excused=excused,
        unscored=dict(unscored),
        overdue=_group_overdue_orders(overdue, coverage, directory, now, policy),
        overdue_orders=overdue,
        untimed_count=untimed_count,
        unknown_types=Counter(
            order.order_type
            for order in excluded
            if order.quote_id and order.address and order.order_type not in _KNOWN_TYPES
        ),
        unattributed_addresses=Counter(order.address for order in unattributed),
    )


def _iterate_classifications(
    orders: Iterable[Order], start: int, coverage: Coverage, policy: Policy
) -> Iterator[tuple[Order, OrderClassification]]:
    """Omit the orders with a deadline before `start`."""
    batches = (
        [order for order in batch if order.deadline >= start]
        for batch in batched(orders, BATCH_SIZE, strict=False)
    )
    return chain.from_iterable(
        zip(batch, classify_orders(batch, coverage, policy), strict=True) for batch in batches
    )


def _group_overdue_orders(
    overdue: Sequence[Order], coverage: Coverage, directory: Mapping[str, str], now: int, policy: Policy
) -> dict[str, OverdueOrders]:
    """Recovery waits for a stalled chain or order service, but for an isolated order only `lag_seconds`.

    An isolated pending order may never resolve, and would suspend its filler's recovery for a whole window.
    An order that the service reports as open, or does not know, is always isolated.
    """

    def get_dependency(order: Order) -> int | str | None:
        if coverage.is_chain_behind(order):
            return order.chain_id
        return "order service" if order.order_hash in coverage.unanswered_hashes else None

    waiting_counts = Counter(
        get_dependency(order) for order in overdue if order.status is not OrderStatus.OPEN
    )
    del waiting_counts[None]
    deadlines: defaultdict[str, list[int]] = defaultdict(list)
    earliest_awaited_deadline: dict[str, int] = {}
    for order in overdue:
        if filler := resolve_filler(order, directory):
            deadlines[filler].append(order.deadline)
            is_stalled = waiting_counts[get_dependency(order)] >= MIN_STALLED_ORDER_COUNT
            if is_stalled or order.deadline > now - policy.lag_seconds:
                earliest_awaited_deadline[filler] = min(
                    order.deadline, earliest_awaited_deadline.get(filler, MAX_TIMESTAMP)
                )
    return {
        filler: OverdueOrders(filler_deadlines, earliest_awaited_deadline.get(filler, MAX_TIMESTAMP))
        for filler, filler_deadlines in deadlines.items()
    }
