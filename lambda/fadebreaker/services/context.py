"""What every service is given: settings, dependencies and a cache. `fadebreaker.bootstrap` builds them."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from msgspec import Struct, field

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import STANDARD, Policy
from fadebreaker.domain.orders.classification import UnfilledOrders
from fadebreaker.domain.orders.order import IDENTITY_DIRECTORY, Order
from fadebreaker.services.history.buckets import BucketCache
from fadebreaker.services.ports import (
    MAX_COMMIT_WRITES,
    Clock,
    CronStores,
    EventPublisher,
    FillerDirectory,
    OrderSource,
    OrderStatusClient,
    Store,
)
from fadebreaker.services.records import FleetRecord


class ReadScheduler(Protocol):
    def __call__[T](self, read: Callable[[], T], /) -> Callable[[], T]:
        """Return a getter for the result of `read`, which runs at most once, possibly in a thread."""


class ServiceSettings(Struct, frozen=True, kw_only=True):
    policy: Policy | None = None  # None in an operator's CLI, which uses the last run's policy
    shadow_policy: Policy | None = None
    live: bool = False
    unfilled_orders: UnfilledOrders = "ignore"
    # The live handler calls neither the source nor the order service, but must know whether the sweep does.
    has_source: bool = False
    has_order_service: bool = False
    has_order_files: bool = False  # the source returns its whole history, not only the window
    keeps_history: bool = True  # false where the store ends with the run
    max_commit_writes: int = MAX_COMMIT_WRITES  # for a run's decisions
    # If true, a stored time later than the clock is clock skew, and not a request for an earlier state.
    uses_wall_clock: bool = False


class AppContext(Struct, frozen=True, kw_only=True):
    settings: ServiceSettings = ServiceSettings()
    cache: BucketCache = field(default_factory=BucketCache)  # all that a process keeps between runs
    store: Store
    clock: Clock
    source: OrderSource | None = None
    directory: FillerDirectory | None = None
    order_service: OrderStatusClient | None = None
    shadow_store: Store | None = None
    cron: CronStores | None = None  # on a dry-run stack, where `store` and `shadow_store` are its own tables
    publishers: Sequence[EventPublisher] = ()
    get_caller: Callable[[], str] = lambda: "unknown"
    start_read: ReadScheduler = functools.cache

    @property
    def is_dry_run_stack(self) -> bool:
        return self.cron is not None

    @property
    def policy(self) -> Policy:
        return self.settings.policy or STANDARD

    @property
    def lookback_seconds(self) -> int:
        return max(self.policy.window_seconds, (self.settings.shadow_policy or self.policy).window_seconds)

    @property
    def ttl_seconds(self) -> int:
        return self.lookback_seconds + HOUR

    def get_policy(self, fleet_record: FleetRecord) -> Policy:
        last_run = fleet_record.last_run
        return self.settings.policy or (last_run.policy if last_run else STANDARD)

    def lookup_fillers(self, orders: Collection[Order]) -> Mapping[str, str]:
        if self.directory is None:
            return IDENTITY_DIRECTORY
        return self.directory.lookup_fillers(
            {order.address for order in orders if not order.filler_id} - {""}
        )

    def list_addresses(self) -> Mapping[str, str]:
        return self.directory.list_addresses() if self.directory else {}
