"""The part of a filler's record that every sweep changes, which DynamoDB stores for all fillers together.

An evaluation applies only to the version of the row that it was computed from. Without it, the row is the
record as of an earlier sweep. docs/development/storage-protocol.md describes the protocol.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.state import ProbationState
from fadebreaker.domain.decisions.transitions import Reason
from fadebreaker.domain.events import DecisionDetails
from fadebreaker.services.history.items import MAX_ITEM_BYTES, decode_item, encode_item
from fadebreaker.services.records import FillerRecord, RecordUpdate

ROW_REFRESH_SECONDS = 4 * HOUR
_FIRST_PART_SIZE = 32  # every write of a row is conditional on the first part, and is billed by its size
_logger = logging.getLogger(__name__)


class Evaluation(Struct, frozen=True, array_like=True):
    """Stored by position."""

    details: DecisionDetails | None
    last_evaluated_at: int
    in_flight_watermark: int
    recovery_watermark: int
    recovery_updated_at: int
    evaluation_watermark: int
    evaluated_order_count: int
    probation: ProbationState | None

    @classmethod
    def from_record(cls, record: FillerRecord) -> Evaluation:
        return cls(record.details, *(getattr(record.state, name) for name in _STATE_FIELDS))

    def apply_to_record(self, record: FillerRecord) -> FillerRecord:
        state = replace(record.state, **{name: getattr(self, name) for name in _STATE_FIELDS})
        return replace(record, state=state, details=self.details)


_STATE_FIELDS = Evaluation.__struct_fields__[1:]


class _Part(Struct, frozen=True):
    revision: int
    evaluations: dict[str, Evaluation]


class StoredEvaluations(Struct, frozen=True):
    by_row_digest: Mapping[str, Evaluation]
    revision: int
    first_body: bytes | None  # as stored, perhaps unreadable


@dataclass(frozen=True, slots=True)
class RowVersion:
    """The version token of a record that has a row."""

    attributes: bytes  # the row as stored, in MessagePack
    digest: str  # of the filler's id and the attributes that an evaluation replaces
    row: FillerRecord  # without its evaluation
    evaluations: StoredEvaluations = field(compare=False, repr=False)  # read before the row


def is_evaluation_only(update: RecordUpdate) -> bool:
    """Whether `update` is a sweep's, and changes nothing that a reader of the row alone needs."""
    record, version = update.record, update.expected_record.version_token
    if update.events or not (isinstance(version, RowVersion) and version.row.details and record.details):
        return False
    state, scores = record.state, record.details.scores
    previous_time, row_time = (
        update.expected_record.state.last_evaluated_at,
        version.row.state.last_evaluated_at,
    )
    return (
        previous_time < state.last_evaluated_at < row_time + ROW_REFRESH_SECONDS
        # With the row's older watermarks, a reader would count these fades again.
        and not (scores.in_flight_fade_count or (scores.new_fade_count and state.level))
        and record.details.reason is not Reason.AWAITING_DATA  # it rests on `evaluated_order_count`
        and Evaluation.from_record(record).apply_to_record(version.row) == replace(record, version_token=None)
    )


def format_part_key(index: int) -> str:
    return f"{index:04d}"


def decode_evaluations(bodies: Mapping[str, bytes]) -> StoredEvaluations:
    """A part that an earlier, longer write left may repeat a row. The latest revision applies."""
    parts = [part for body in bodies.values() if (part := decode_item(body, _Part))]
    if len(parts) < len(bodies):
        _logger.warning("Skipped %d unreadable items of evaluations", len(bodies) - len(parts))
    parts.sort(key=lambda part: part.revision)
    return StoredEvaluations(
        {digest: evaluation for part in parts for digest, evaluation in part.evaluations.items()},
        parts[-1].revision if parts else 0,
        bodies.get(format_part_key(0)),
    )


def encode_evaluations(
    stored: StoredEvaluations, updates: Iterable[tuple[RowVersion, RecordUpdate]]
) -> Iterator[bytes]:
    """Yield the parts that replace `stored`, after the `updates` of one transaction."""
    evaluations = dict(stored.by_row_digest)
    for version, update in updates:
        evaluations[version.digest] = Evaluation.from_record(update.record)
    entries = list(evaluations.items())
    yield from _encode_parts(stored.revision + 1, entries[:_FIRST_PART_SIZE])
    if other_entries := entries[_FIRST_PART_SIZE:]:
        yield from _encode_parts(stored.revision + 1, other_entries)


def _encode_parts(revision: int, entries: Sequence[tuple[str, Evaluation]]) -> Iterator[bytes]:
    body = encode_item(_Part(revision, dict(entries)))
    if len(body) <= MAX_ITEM_BYTES or len(entries) < 2:
        yield body
    else:
        yield from _encode_parts(revision, entries[: len(entries) // 2])
        yield from _encode_parts(revision, entries[len(entries) // 2 :])
