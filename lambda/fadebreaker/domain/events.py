"""The values that record what happened. Each is stored in the transaction that makes its change."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import redact_fields
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.controls import FleetControls, Incident
from fadebreaker.domain.decisions.chain_failure import ChainFailure
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scoring import Scores, WatchlistStats
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Action, Reason
from fadebreaker.domain.maintenance import MaintenanceSchedule
from fadebreaker.domain.orders.order import Order

EVENT_RETENTION_SECONDS = 90 * DAY
SWEEP_ACTOR = "sweep"
LIVE_ACTOR = "live lane"  # the stored name of the live handler


class EventType(StrEnum):
    BLOCK = "block"  # automatic if the event has `details`, otherwise an operator's
    EXTEND = "extend"
    DECAY = "decay"
    WITHHELD = "withheld"
    NEAR_THRESHOLD = "near-threshold"
    CHAIN_FAILURE = "chain-failure"  # only while `chain_blocks` is off
    REVOKE = "revoke"
    REINSTATE = "reinstate"
    INCIDENT = "incident"
    INCIDENT_CLOSE = "incident-close"
    POLICY_CHANGE = "policy-change"
    REPAIR = "repair"
    TRANSFER = "transfer"
    UNBLOCK = "unblock"
    UNBLOCK_ALL = "unblock-all"
    EXEMPT = "exempt"
    EXEMPT_CLEAR = "exempt-clear"
    RETIRE = "retire"
    RETIRE_CLEAR = "retire-clear"
    MAINTENANCE = "maintenance"  # an occurrence was started
    MAINTENANCE_SCHEDULE = "maintenance-schedule"
    MAINTENANCE_CANCEL = "maintenance-cancel"
    EXCUSE = "excuse"
    EXCUSE_WITHDRAW = "excuse-withdraw"
    STOP = "stop"
    RESUME = "resume"


class RevocationCause(StrEnum):
    EXCUSE = "excuse"
    INCIDENT = "incident"
    CORRECTION = "correction"


class DecisionDetails(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    """The arithmetic of one decision."""

    at: int
    action: Action
    reason: Reason
    scores: Scores
    watchlist_stats: WatchlistStats
    block_duration_seconds: int = 0
    # For each chain with an order in the fade rate: its id (0 if unknown), fade count and order count.
    chains: tuple[tuple[int, int, int], ...] = ()
    headroom: int | None = None  # from `compute_headroom`, for the state after the decision
    chain_failure: ChainFailure | None = None


class AuditEvent(Struct, frozen=True, kw_only=True, omit_defaults=True, rename=EXTERNAL_NAMES):
    at: int
    event: str  # an EventType; text, so that an event from a later release is still read
    by: str
    reason: str
    filler: str | None = None
    name: str = ""  # the filler's, at that time
    before: FillerState | None = None
    after: FillerState | None = None
    controls_before: FleetControls | None = None
    controls_after: FleetControls | None = None
    details: DecisionDetails | None = None
    policy: Policy | None = None
    evidence: tuple[Order, ...] = ()  # the counted fades, newest first
    incident: Incident | None = None
    maintenance: MaintenanceSchedule | None = None
    cause: RevocationCause | None = None
    revoked_blocks: tuple[int, ...] = ()  # `at` of each block or extension event that this one revokes
    reinstated_blocks: tuple[int, ...] = ()  # the same, for the revocations that this one cancels

    def __post_init__(self) -> None:
        redact_fields(self, "by", "reason")

    @property
    def chain_id(self) -> int | None:
        """Set if the event concerns a filler on one chain. `before` and `after` are then that chain's."""
        return self.after.chain_id if self.after else None


def drop_cancelled_revocations(events: Iterable[AuditEvent]) -> list[AuditEvent]:
    """Omit each `reinstate` event and the revocations that it cancels. `events` are newest first."""
    remaining = []
    # Counted, because a chain and its filler can have blocks with the same time.
    reinstated: Counter[tuple[str | None, int]] = Counter()
    for event in events:
        if event.reinstated_blocks:
            reinstated.update((event.filler, at) for at in event.reinstated_blocks)
        elif any(reinstated[event.filler, at] > 0 for at in event.revoked_blocks):
            reinstated.subtract((event.filler, at) for at in event.revoked_blocks)
        else:
            remaining.append(event)
    return remaining
