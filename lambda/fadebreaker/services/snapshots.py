"""Snapshots of the windows, which a sweep stores for the live handler and for previews."""

from collections import Counter
from collections.abc import Set

from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.classification import PENDING, SCORED_TYPES, classify_order
from fadebreaker.domain.orders.order import Order
from fadebreaker.domain.orders.window import SlidingWindow
from fadebreaker.services.records import FleetRecord, WindowSnapshot
from fadebreaker.services.sweep.plan import FleetInput


def build_snapshots(fleet_input: FleetInput, stored_fillers: Set[str]) -> list[WindowSnapshot]:
    """Each of `stored_fillers` without orders gets an empty snapshot, which replaces its previous one."""
    fleet_windows, now, policy = fleet_input.fleet_windows, fleet_input.now, fleet_input.policy
    fillers = sorted(fleet_windows.windows.keys() | fleet_windows.unscored.keys() | stored_fillers)

    def is_outcome_known(order: Order) -> bool:
        return classify_order(order, fleet_windows.coverage, policy) is not PENDING

    return [
        WindowSnapshot(
            filler=filler,
            at=now,
            orders=[
                *[
                    each.order
                    if each.order.is_outcome_reported
                    else replace(each.order, is_outcome_reported=True)
                    for each in fleet_windows.windows.get(filler, ())
                ],
                # These can override a message, as a cancellation does, or count once an excuse is withdrawn.
                *[
                    replace(order, is_outcome_reported=is_outcome_known(order))
                    for order in fleet_windows.unscored.get(filler, ())
                    if order.order_type in SCORED_TYPES
                ],
            ],
        )
        for filler in fillers
    ]


def is_snapshot_valid(
    snapshot: WindowSnapshot, window: SlidingWindow, fleet_record: FleetRecord, policy: Policy
) -> bool:
    """Whether `window`, built from `snapshot` and the messages, holds everything that the last sweep knew."""
    last_run = fleet_record.last_run
    # Snapshots are written without a condition, so an overlapping older run may have overwritten this one.
    # A snapshot older than any run can last only means that the filler has had no orders since.
    if not (last_run and snapshot.complete) or last_run.at - HOUR < snapshot.at < last_run.at:
        return False
    # A later excuse makes evicted orders count again, and a snapshot has none of those.
    excuses = [
        each for each in fleet_record.controls.list_excuses(policy) if each.id > last_run.controls_version
    ]
    known_orders = [order for order in snapshot.orders if order.is_outcome_reported]
    snapshot_counts = Counter(order.address for order in known_orders)
    window_counts = Counter(each.order.address for each in window)
    return not any(
        window_counts[order.address] < policy.window_orders <= snapshot_counts[order.address]
        for order in known_orders
        if any(excuse.covers_order(order, snapshot.filler) for excuse in excuses)
    )
