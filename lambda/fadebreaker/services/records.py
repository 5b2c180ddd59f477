"""What the stores keep. docs/reference/storage.md describes the formats."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import redact_fields
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.block_spans import BlockSpans, apply_window_reset
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import RevocableBlocks
from fadebreaker.domain.decisions.state import INITIAL_STATE, FillerState
from fadebreaker.domain.events import AuditEvent, DecisionDetails
from fadebreaker.domain.health import Health
from fadebreaker.domain.incidents.bursts import Burst
from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.domain.orders.classification import Coverage

ADDRESS_SUFFIX_LENGTH = 8
_RESTORED_FIELDS = ("state", "details", "note", "past_blocks", "revocable_blocks")

type ItemKey = tuple[str, str]  # a partition and a sort key


class ExcuseUndo(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A record's fields before the `excuse` commands since its last evaluation, for a withdrawal."""

    state: FillerState
    details: DecisionDetails | None = None
    note: str = ""
    past_blocks: BlockSpans = ()
    revocable_blocks: RevocableBlocks = ()
    # What those commands added, revoked and left.
    excuse_ids: frozenset[int] = frozenset()
    revoked_blocks: tuple[int, ...] = ()
    revised_state: FillerState | None = None

    @classmethod
    def from_record(cls, record: FillerRecord) -> ExcuseUndo:
        return cls(**{name: getattr(record, name) for name in _RESTORED_FIELDS})

    def restore_fields(self, record: FillerRecord) -> FillerRecord:
        return replace(record, undo=None, **{name: getattr(self, name) for name in _RESTORED_FIELDS})


class FillerRecord(Struct, frozen=True, kw_only=True):
    state: FillerState = INITIAL_STATE
    name: str = ""  # from its newest order that has one
    warned_at: int = 0  # its latest `near-threshold` event
    details: DecisionDetails | None = None
    note: str = ""  # why it is blocked, or what a command has done since its last run
    past_blocks: BlockSpans = ()  # recent automatic blocks
    revocable_blocks: RevocableBlocks = ()
    addresses: tuple[str, ...] = ()  # the last digits of each, to recognise the filler under a new id
    quoted_addresses: tuple[str, ...] = ()  # the same, from orders that name this id; newest last
    inherited_ends: tuple[int, ...] = ()  # of the blocks that it inherited from other ids
    former_ids: tuple[str, ...] = ()  # under which the history has orders that its state rests on
    undo: ExcuseUndo | None = None
    failing_chains: tuple[int, ...] = ()  # those of an ongoing `chain-failure` event
    converted: tuple[str, ...] = ()  # times that were stored in a unit smaller than seconds
    unreadable: tuple[str, ...] = ()  # attributes that were read as 0
    version_token: object = None  # opaque; a write is conditional on it

    def __post_init__(self) -> None:
        redact_fields(self, "note")

    def get_valid_undo(self) -> ExcuseUndo | None:
        """Return None if anything else has changed the state since, so that no command is undone."""
        return self.undo if self.undo and self.undo.revised_state == self.state else None

    @property
    def block_spans(self) -> BlockSpans:
        """Recent automatic blocks, the latest manual one and the latest maintenance."""
        state = self.state
        spans = apply_window_reset(self.past_blocks, state)
        if not self.past_blocks and 0 < state.block_started_at < state.window_start:  # stored without spans
            spans = ((state.block_started_at, state.window_start),)
        return (*spans, *filter(None, (state.manual_block, state.maintenance_span)))


def get_last_foreign_write(records: Mapping[str, FillerRecord], now: int) -> int:
    """Return when another process last wrote a row, or 0. The cron's writes erase the extension attribute."""
    return max(
        (
            record.state.last_evaluated_at
            for record in records.values()
            if not (record.details or record.note or record.state.recovery_updated_at)
            and record.state.last_evaluated_at <= now
        ),
        default=0,
    )


class LastRun(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    at: int
    cutoff_time: int
    policy: Policy
    shadow_policy: Policy | None = None
    shadow_started_at: int = 0  # the first run with this shadow policy
    first_run_at: int = 0  # 0 if an earlier release made that run
    counts: OrderCounts
    health: Health
    controls_version: int
    filler_count: int  # evaluated or blocked
    block_limit: int  # the fleet cap is reached when `FleetRecord.blocks_started` equals this
    has_snapshots: bool  # true only in format 1, whose readers require the field
    stopped: bool
    foreign_write_at: int = 0  # the latest write to the state table by another process, as seen by any run
    fades_per_second: float = 0  # the fleet's mean over the window, without excused fades
    bursts: tuple[Burst, ...] = ()  # those that incident detection examined
    coverage: Coverage | None = None  # with which commands classify the stored orders; None in format 1


def get_shadow_start(last_run: LastRun | None, policy: Policy | None, default: int) -> int:
    """Return the time of the first run with `policy` as the shadow policy, or `default` if it is new."""
    if policy is None:
        return 0
    return last_run.shadow_started_at if last_run and last_run.shadow_policy == policy else default


class FleetRecord(Struct, frozen=True, kw_only=True):
    controls: FleetControls = FleetControls()
    # Every new block adds one, so the live handler can apply the fleet cap without reading every filler.
    blocks_started: int = 0
    last_run: LastRun | None = None
    items: Mapping[ItemKey, bytes] = {}  # the requested items that exist


class RecordUpdate(Struct, frozen=True):
    filler: str
    expected_record: FillerRecord
    record: FillerRecord
    events: tuple[AuditEvent, ...] = ()

    @property
    def write_count(self) -> int:
        # An event is stored twice: in the fleet's log and in its filler's.
        return 1 + 2 * len(self.events)


class ItemWrite(Struct, frozen=True):
    """A binary item of the operations table."""

    key: ItemKey
    body: bytes
    expires: int
    is_conditional: bool = False
    expected_body: bytes | None = None  # None: the item does not exist


class Transaction(Struct, frozen=True, kw_only=True):
    """Stored atomically, and only if every condition holds."""

    controls_version: int | None = None  # condition: the controls are still at this version
    updates: Sequence[RecordUpdate] = ()  # condition: each record is still as it was read
    new_block_count: int = 0
    block_limit: int | None = None  # condition: `blocks_started` stays within this
    last_run: LastRun | None = None  # condition: no later run is stored
    controls: FleetControls | None = None
    fleet_events: Sequence[AuditEvent] = ()
    items: Sequence[ItemWrite] = ()  # condition: each conditional one has its expected body

    @property
    def events(self) -> list[AuditEvent]:
        """A filler's event carries its name, because the consumers of the log's stream read no record."""
        return [
            *self.fleet_events,
            *(replace(event, name=update.record.name) for update in self.updates for event in update.events),
        ]
