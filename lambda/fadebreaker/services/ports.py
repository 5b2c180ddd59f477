"""The interfaces that services depend on. Each raises `ServiceUnavailableError` rather than return part."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.events import AuditEvent
from fadebreaker.domain.incidents.fleet_fading import RecentFade
from fadebreaker.domain.orders.classification import LoadWatermarks
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.comparison.pairing import Diagnosis
from fadebreaker.services.records import (
    FillerRecord,
    FleetRecord,
    ItemKey,
    ItemWrite,
    RecordUpdate,
    Transaction,
)

type Clock = Callable[[], int]

# A DynamoDB transaction takes 100 actions. Three go to the controls, the fleet record and the evaluations.
MAX_COMMIT_WRITES = 97
MAX_PROBLEMS = 5
PROBE_HASH = "0x" + "0" * 63 + "1"  # well-formed, and the hash of no order


class SourceCheckpoint(Struct, frozen=True, kw_only=True):
    """Where an incremental read resumes. Valid only while its holder has every order read before it."""

    scanned_at: int  # the last complete read
    # The deadlines, inclusive, that the next read repeats, and the checksum of the pending rows among them.
    overlap_start: int
    overlap_end: int
    overlap_checksum: int


class OrderBatch(Struct, frozen=True, kw_only=True):
    orders: Sequence[Order]
    invalid: int = 0
    problems: Sequence[str] = ()  # what was wrong with the first MAX_PROBLEMS invalid rows
    loads: LoadWatermarks | None = None  # None when the source is complete
    is_streamed: bool = False  # the source is written as orders are posted, so post times give its age
    is_incremental: bool = False  # rows before the checkpoint were not read, so late rows may be missing
    checkpoint: SourceCheckpoint | None = None  # None if the next read must be complete


class OrderSource(Protocol):
    def read_orders(
        self, *, since: int, until: int | None = None, now: int, checkpoint: SourceCheckpoint | None = None
    ) -> OrderBatch:
        """Return at least the orders with `since <= deadline < until`, including duplicates.

        With the `checkpoint` of an earlier batch, the source may return an incremental batch instead.
        """


class StatusResponse(Struct, frozen=True, kw_only=True):
    orders: list[Order]  # those that the service knows, with their status and fill
    unanswered_hashes: frozenset[str]  # not requested, or requested while the service was failing


class OrderStatusClient(Protocol):
    def fetch_statuses(self, orders: Sequence[Order]) -> StatusResponse:
        """Never raises."""


class FillerDirectory(Protocol):
    """Maps lower-case addresses to filler ids."""

    def lookup_fillers(self, addresses: Collection[str]) -> Mapping[str, str]:
        """Return at least those of the addresses that have a filler."""

    def list_addresses(self) -> Mapping[str, str]: ...


class EventPublisher(Protocol):
    def publish_events(self, events: Sequence[AuditEvent]) -> None:
        """Called after each transaction with the events that it stored."""


class StateStore(Protocol):
    """Filler records, the fleet record and the audit log, which commit together."""

    def get_fleet_record(self, item_keys: Sequence[ItemKey] = ()) -> FleetRecord:
        """The items are read in the same request."""

    def list_records(self) -> dict[str, FillerRecord]: ...

    def get_record(self, filler: str) -> FillerRecord:
        """Return an empty record if the filler has none."""

    def requires_row_write(self, update: RecordUpdate) -> bool:
        """The updates that require none share a few items, so a run commits them together, and last."""

    def commit(self, transaction: Transaction) -> None:
        """Store all of it, or raise `WriteConflictError`."""

    def list_events(
        self,
        filler: str | None,
        *,
        limit: int | None = None,
        since: int = 0,
        until: int = MAX_TIMESTAMP,
        event_types: Collection[str] = (),
    ) -> list[AuditEvent]:
        """Return the events with `since <= at <= until`, newest first, and of `event_types` if any are given.

        They have evidence only when a filler is named. An event may outlive its retention.
        """


class HistoryStore(Protocol):
    def iterate_items(
        self, partition: str, *, start: str = "0", end: str = "~"
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the sort key and the body of each item with a sort key from `start` to `end`, in order."""

    def replace_items(self, writes: Sequence[ItemWrite], deleted_keys: Sequence[ItemKey]) -> None:
        """Store every write without a condition, and only then delete."""

    def list_format_1_snapshots(self) -> list[tuple[str, list[Order]]]:
        """Return each filler's orders. Those whose outcome was known have `is_outcome_reported` set."""

    def list_format_1_statuses(self) -> list[Order]:
        """Return the orders with their cached status from the order service."""


class MessageStore(Protocol):
    def put_messages(
        self,
        messages: Sequence[tuple[str, Order]],
        *,
        fades: Mapping[Order, str] = frozendict(),
        ttl_seconds: int,
    ) -> None:
        """Store each message under its filler, and index the `fades` among them for the fleet. Idempotent."""

    def list_recent_fades(self, *, since: int, limit: int) -> list[RecentFade]:
        """Return the newest indexed fades. A filler's key is the digest of its id."""

    def list_messages(self, filler: str, *, since: int) -> list[Order]: ...

    def iterate_messages(self, *, since: int) -> Iterator[Order]:
        """Yield every filler's messages, in any order."""


class DiagnosisStore(Protocol):
    def put_diagnoses(self, diagnoses: Sequence[Diagnosis]) -> None:
        """Idempotent. They are kept as long as events."""

    def list_diagnoses(self, *, since: int) -> list[Diagnosis]: ...


class Store(StateStore, HistoryStore, MessageStore, DiagnosisStore, Protocol):
    pass


class CronStores(Struct, frozen=True, kw_only=True):
    """A dry run's view of the cron."""

    rows: Store  # the table that the cron writes; read-only
    recorded: StateStore  # those rows as last seen, and a log of the cron's blocks
