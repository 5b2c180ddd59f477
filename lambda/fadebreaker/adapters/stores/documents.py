"""Everything except filler records is a versioned document under a partition key and a sort key."""

import logging
import os
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any, Literal, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.redaction import compute_digest
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.events import EVENT_RETENTION_SECONDS, AuditEvent
from fadebreaker.domain.incidents.fleet_fading import RecentFade
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.comparison.pairing import Diagnosis
from fadebreaker.services.records import (
    FleetRecord,
    ItemKey,
    ItemWrite,
    LastRun,
    Transaction,
)

type TableRole = Literal["operations", "outcomes"]
type Body = str | bytes

_SHADOW_PREFIX = "shadow#"
MAX_KEY = "~"  # sorts after every character of a key
_FORMAT = 1
_SNAPSHOT_PARTITIONS = tuple(f"window#{digit:x}" for digit in range(16))
_MESSAGE_PREFIX = "outcome#"
_STATUS_PARTITION = "answer"
_RECENT_FADE_PARTITION = "fades"
_DIAGNOSIS_PARTITION = "diagnosis"
_logger = logging.getLogger(__name__)


class Document(Struct, frozen=True):
    partition_key: str
    key: str
    body: Body
    expires: int


class _Snapshot(Struct, frozen=True):
    filler: str
    orders: list[Order]


class _Envelope[T](Struct, array_like=True):
    format: Literal[1]
    content: T


@cache
def _get_decoder(content_type: Any) -> msgspec.json.Decoder[_Envelope[Any]]:
    return msgspec.json.Decoder(_Envelope[content_type])


def encode_document(content: object) -> str:
    return msgspec.json.encode((_FORMAT, content)).decode()


def _decode_document[T](body: Body, content_type: type[T]) -> T | None:
    """None if it is corrupt or from a later release."""
    try:
        text = zlib.decompress(body) if isinstance(body, bytes) else body
        return cast(T, _get_decoder(cast(Any, content_type)).decode(text).content)
    except (msgspec.DecodeError, RecursionError, UnicodeError, zlib.error) as error:
        _logger.warning("Skipped an unreadable stored %s: %s", content_type.__name__, error)
        return None


def _decode_documents[T](bodies: Iterable[Body], content_type: type[T]) -> Iterator[T]:
    return (content for body in bodies if (content := _decode_document(body, content_type)) is not None)


def decode_event(body: Body) -> AuditEvent | None:
    return _decode_document(body, AuditEvent)


def convert_to_bytes(body: Body) -> bytes:
    return body.encode() if isinstance(body, str) else body


def build_item_document(write: ItemWrite) -> Document:
    return Document(*write.key, write.body, write.expires)


def decode_fleet_record(
    controls: Body | None,
    blocks_started: int,
    last_run: Body | None,
    items: Mapping[ItemKey, bytes],
) -> FleetRecord:
    decoded = FleetControls() if controls is None else _decode_document(controls, FleetControls)
    if decoded is None:
        # A default value could undo a stop.
        raise ServiceUnavailableError(
            "the stored controls are corrupt or from a later release, so nothing was changed"
        )
    return FleetRecord(
        controls=decoded,
        blocks_started=blocks_started,
        last_run=None if last_run is None else _decode_document(last_run, LastRun),
        items=items,
    )


class DocumentStore(ABC):
    """The part of `ports.Store` that needs only puts, gets and ordered reads."""

    def __init__(self, *, shadow: bool) -> None:
        # A shadow policy has its own log and count of blocks, but shares the controls.
        self._key_prefix = _SHADOW_PREFIX if shadow else ""

    @abstractmethod
    def _put_documents(self, table: TableRole, documents: Sequence[Document]) -> None: ...

    @abstractmethod
    def _delete_items(self, keys: Sequence[ItemKey]) -> None: ...

    @abstractmethod
    def _query_items(
        self,
        table: TableRole,
        partition_key: str,
        start: str,
        end: str,
        *,
        is_ascending: bool,
        page_size: int | None,
    ) -> Iterator[tuple[str, Body]]:
        """The key and the body of each item with a key from `start` to `end`."""

    @abstractmethod
    def _scan_messages(self, *, prefix: str, start: str) -> Iterator[Body]:
        """The bodies with a key from `start` and a partition key that begins with `prefix`, unordered."""

    def _query_partition(
        self,
        table: TableRole,
        partition_key: str,
        *,
        start: str = "0",
        end: str = MAX_KEY,
        page_size: int | None = None,
    ) -> Iterator[Body]:
        """The bodies with a key from `start` to `end`, highest key first."""
        items = self._query_items(table, partition_key, start, end, is_ascending=False, page_size=page_size)
        return (body for _, body in items)

    def _get_log_partition_key(self, filler: str | None) -> str:
        return f"{self._key_prefix}log" + ("" if filler is None else f"#{compute_digest(filler)}")

    def _build_log_documents(self, transaction: Transaction) -> Iterator[Document]:
        for event in transaction.events:
            key = f"{event.at:012d}#{time.time_ns():020d}#{os.urandom(4).hex()}"
            expires = max(event.at + EVENT_RETENTION_SECONDS, event.after.blocked_until if event.after else 0)
            expires = min(expires, event.at + 10 * EVENT_RETENTION_SECONDS)
            yield Document(
                self._get_log_partition_key(None), key, encode_document(replace(event, evidence=())), expires
            )
            if event.filler is not None:
                yield Document(
                    self._get_log_partition_key(event.filler), key, encode_document(event), expires
                )

    def list_events(
        self,
        filler: str | None,
        *,
        limit: int | None = None,
        since: int = 0,
        until: int = MAX_TIMESTAMP,
        event_types: Collection[str] = (),
    ) -> list[AuditEvent]:
        if since > until:  # DynamoDB rejects an inverted range
            return []
        bodies = self._query_partition(
            "operations",
            self._get_log_partition_key(filler),
            start=f"{max(since, 0):012d}",
            end=f"{until:012d}{MAX_KEY}",
            page_size=None if event_types else limit,
        )
        events = _decode_documents(bodies, AuditEvent)
        return list(
            islice((event for event in events if not event_types or event.event in event_types), limit)
        )

    def iterate_items(
        self, partition: str, *, start: str = "0", end: str = MAX_KEY
    ) -> Iterator[tuple[str, bytes]]:
        items = self._query_items("operations", partition, start, end, is_ascending=True, page_size=None)
        return ((key, convert_to_bytes(body)) for key, body in items)

    def replace_items(self, writes: Sequence[ItemWrite], deleted_keys: Sequence[ItemKey]) -> None:
        self._put_documents("operations", list(map(build_item_document, writes)))
        self._delete_items(deleted_keys)

    def put_diagnoses(self, diagnoses: Sequence[Diagnosis]) -> None:
        documents = [
            Document(
                _DIAGNOSIS_PARTITION,
                f"{diagnosis.at:012d}#{compute_digest(diagnosis.filler)}",
                encode_document(diagnosis),
                diagnosis.at + EVENT_RETENTION_SECONDS,
            )
            for diagnosis in diagnoses
        ]
        self._put_documents("operations", documents)

    def list_diagnoses(self, *, since: int) -> list[Diagnosis]:
        bodies = self._query_partition("operations", _DIAGNOSIS_PARTITION, start=f"{max(since, 0):012d}")
        return list(_decode_documents(bodies, Diagnosis))

    def list_format_1_snapshots(self) -> list[tuple[str, list[Order]]]:
        bodies = (*self._query_partition("operations", partition) for partition in _SNAPSHOT_PARTITIONS)
        return [(snapshot.filler, snapshot.orders) for snapshot in _decode_documents(bodies, _Snapshot)]

    def list_format_1_statuses(self) -> list[Order]:
        return list(_decode_documents(self._query_partition("outcomes", _STATUS_PARTITION), Order))

    def put_messages(
        self,
        messages: Sequence[tuple[str, Order]],
        *,
        fades: Mapping[Order, str] = frozendict(),
        ttl_seconds: int,
    ) -> None:
        documents = {_create_message_document(filler, order, ttl_seconds) for filler, order in messages} | {
            Document(
                _RECENT_FADE_PARTITION,
                f"{order.deadline:012d}#{compute_digest(order.quote_id)}",
                encode_document(RecentFade(order.deadline, compute_digest(filler))),
                order.deadline + ttl_seconds,
            )
            for order, filler in fades.items()
        }
        self._put_documents(
            "outcomes",
            list({(document.partition_key, document.key): document for document in documents}.values()),
        )

    def list_recent_fades(self, *, since: int, limit: int) -> list[RecentFade]:
        bodies = self._query_partition(
            "outcomes", _RECENT_FADE_PARTITION, start=f"{since:012d}", page_size=limit
        )
        return list(islice(_decode_documents(bodies, RecentFade), limit))

    def list_messages(self, filler: str, *, since: int) -> list[Order]:
        bodies = self._query_partition(
            "outcomes", _MESSAGE_PREFIX + compute_digest(filler), start=f"{since:012d}"
        )
        return list(_decode_documents(bodies, Order))

    def iterate_messages(self, *, since: int) -> Iterator[Order]:
        return _decode_documents(self._scan_messages(prefix=_MESSAGE_PREFIX, start=f"{since:012d}"), Order)


def _create_message_document(filler: str, order: Order, ttl_seconds: int) -> Document:
    # Keyed by content: a duplicate overwrites itself, and differing reports are merged when read.
    partition_key, body = _MESSAGE_PREFIX + compute_digest(filler), encode_document(order)
    return Document(
        partition_key, f"{order.deadline:012d}#{compute_digest(body)}", body, order.deadline + ttl_seconds
    )
