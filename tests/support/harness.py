"""An application context whose clock, source and directory a test can set."""

import msgspec
from msgspec.structs import replace

from fadebreaker import Breaker
from fadebreaker.adapters.sources.in_memory import InMemoryFillerDirectory
from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.orders.classification import LoadWatermarks
from fadebreaker.services.context import AppContext, ServiceSettings
from fadebreaker.services.history.buckets import BucketCache
from fadebreaker.services.live import evaluate_filler, store_messages
from fadebreaker.services.ports import MAX_COMMIT_WRITES, OrderBatch
from fadebreaker.services.records import FillerRecord, RecordUpdate, Transaction
from tests.support.factories import NOW, make_address

FILLERS = ("acme", "bolt", "cove")


def replace_settings(context, **fields):
    return replace(context, settings=replace(context.settings, **fields))


class BreakerHarness:
    def __init__(self, store=None, shadow_store=None):
        if store is None:
            file = StateFile(None)
            store, shadow_store = SqliteStore(file), SqliteStore(file, shadow=True)
        self.store, self.shadow_store = store, shadow_store
        self.now = NOW
        self.orders = []
        self.directory = {make_address(name): name for name in FILLERS}
        self.policy = STANDARD
        self.shadow_policy = None
        self.loaded_through = None  # None for a complete source
        self.source = self
        self.order_service = None
        self.cache = BucketCache()
        self.unfilled_orders = "fade"
        self.live = False
        self.max_commit_writes = MAX_COMMIT_WRITES
        self.during_read = lambda: None
        self.read_count = 0
        self.published_events = []

    def read_orders(self, *, since, until=None, now, checkpoint=None):
        self.read_count += 1
        self.during_read()
        if self.loaded_through is None:
            return OrderBatch(orders=list(self.orders))
        newest = self.loaded_through + self.policy.load_margin_seconds
        loaded = [order for order in self.orders if order.deadline <= self.loaded_through]
        return OrderBatch(
            orders=loaded,
            invalid=sum(order.is_unreadable for order in loaded),
            loads=LoadWatermarks(newest, newest, {1: newest, 42161: newest}),
        )

    def publish_events(self, events):
        self.published_events += events

    def add_orders(self, *groups):
        for orders in groups:
            self.orders += orders

    def register_fillers(self, *names):
        self.directory |= {make_address(name): name for name in names}

    def create_context(self, store=None):
        return AppContext(
            settings=ServiceSettings(
                policy=self.policy,
                shadow_policy=self.shadow_policy,
                live=self.live,
                unfilled_orders=self.unfilled_orders,
                has_source=self.source is not None,
                has_order_service=self.order_service is not None,
                max_commit_writes=self.max_commit_writes,
            ),
            cache=self.cache,
            store=store or self.store,
            clock=lambda: self.now,
            source=self.source,
            directory=InMemoryFillerDirectory(self.directory),
            order_service=self.order_service,
            shadow_store=self.shadow_store,
            publishers=[self],
            get_caller=lambda: "operator",
        )

    def run_sweep(self, at=None, *, store=None, **options):
        self.now = at or self.now
        return Breaker(self.create_context(store)).run_sweep(**options)

    def decide_filler(self, at=None, filler="acme"):
        """Run a sweep, and return one filler's part of the report."""
        return next(report for report in self.run_sweep(at).fillers if report.filler == filler)

    def deliver_messages(self, *orders, at=None, store=None):
        """Deliver one batch, and return the blocks that it started or that were withheld."""
        self.now = at or self.now
        context = self.create_context(store)
        fillers = sorted(set(store_messages(context, orders).values()))
        return [decision for filler in fillers if (decision := evaluate_filler(context, filler))]

    def run_command(self, command, *, at=None, store=None, **fields):
        self.now = at or self.now
        context = replace_settings(self.create_context(store), policy=None)
        fields = {name.rstrip("_"): value for name, value in fields.items()}  # for_ and from_
        response = Breaker(context).execute_command(command, fields)
        document = msgspec.json.decode(msgspec.json.encode(response))
        if command == "status":  # these stay structs, so that a test can compare them with a RunReport's
            document |= {"fillers": response.fillers, "shadow": response.shadow}
        return document

    def get_state(self, filler="acme"):
        return self.store.get_record(filler).state

    def put_state(self, filler="acme", **fields):
        update = RecordUpdate(
            filler, self.store.get_record(filler), FillerRecord(state=FillerState(**fields))
        )
        self.store.commit(Transaction(updates=[update]))

    def list_blocked(self):
        records = self.store.list_records()
        return sorted(filler for filler, record in records.items() if record.state.is_blocked(self.now))

    def list_event_types(self, filler=None):
        return [event.event for event in reversed(self.store.list_events(filler, limit=1000))]


class SimulatedCrashError(Exception):
    """The function terminated."""


class InterceptingStore:
    """A store that calls `before_call(call_count, method)` ahead of each of its calls."""

    def __init__(self, store, before_call):
        self._store, self._before_call = store, before_call
        self.call_count = 0

    def __getattr__(self, method):
        def call_method(*arguments, **options):
            self.call_count += 1
            self._before_call(self.call_count, method)
            return getattr(self._store, method)(*arguments, **options)

        return call_method


class StaticSource:
    def __init__(self, orders, *, newest=NOW, chain_ids=(1,), invalid=0):
        loads = LoadWatermarks(newest, newest, dict.fromkeys(chain_ids, newest))
        self.batch = OrderBatch(orders=orders, loads=loads, invalid=invalid)

    def read_orders(self, **_):
        return self.batch
