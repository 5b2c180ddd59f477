"""The output of each command, which is also its JSON document (docs/reference/json-output.md).

Fillers appear under their display names. `presentation` sets `message`, `recovery` and `change`.
"""

from typing import Any, Literal, Self

from msgspec import Struct, field

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import format_display_name, redact_urls
from fadebreaker.domain.controls import Excuse, FleetControls, Incident, Stop
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import DecisionDetails, RevocationCause
from fadebreaker.domain.health import Health
from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.audit_text import describe_fade
from fadebreaker.services.sweep.report import ChainReport, FillerReport, ShadowReport


class Response(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    now: int
    message: str = ""


class StateSummary(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    blocked_until: int
    level: int
    clean_runs: int
    window_start: int
    exempt_until: int

    @classmethod
    def from_state(cls, state: FillerState, **other_fields: Any) -> Self:
        return cls(**{name: getattr(state, name) for name in StateSummary.__struct_fields__}, **other_fields)


class FillerResponse(StateSummary, frozen=True, kw_only=True):
    now: int
    message: str = ""
    filler: str


class ExcuseSummary(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    id: int
    origin: Literal["operator", "detector"]
    start: int = field(name="from")
    end: int = field(name="to")
    chain_id: int | None
    filler: str | None = None
    order_ids: list[str] = []
    reason: str

    @classmethod
    def from_excuse(cls, excuse: Excuse) -> Self:
        return cls(
            id=excuse.id,
            origin="operator",
            start=excuse.start,
            end=excuse.end,
            chain_id=excuse.chain_id,
            filler=excuse.filler and format_display_name(excuse.filler),
            order_ids=sorted(map(redact_urls, excuse.order_ids)),
            reason=excuse.reason,
        )

    @classmethod
    def from_incident(cls, incident: Incident) -> Self:
        return cls(
            id=incident.id,
            origin="detector",
            start=incident.start,
            end=incident.end,
            chain_id=incident.chain_id,
            reason="detected incident",
        )


class ControlsSummary(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    stopped: bool
    excuses: list[ExcuseSummary]
    fleet_reset_at: int

    @classmethod
    def from_controls(cls, controls: FleetControls) -> Self:
        return cls(
            stopped=controls.stop is not None,
            excuses=[ExcuseSummary.from_excuse(excuse) for excuse in controls.excuses],
            fleet_reset_at=controls.fleet_reset_at,
        )


class FadedOrder(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    quote_id: str
    order_hash: str
    address: str
    order_type: str
    chain_id: int | None
    posted_at: int
    deadline: int
    description: str = field(name="why")

    @classmethod
    def from_order(cls, order: Order) -> Self:
        fields = {name: getattr(order, name) for name in cls.__struct_fields__ if name != "description"}
        return cls(**fields, description=describe_fade(order))


class FillerChange(FillerResponse, frozen=True, kw_only=True):
    """`block`, `unblock` or `exempt` for one filler. The inherited fields are the state after it."""

    event: str
    before: StateSummary
    dry_run: bool


class FillerListResponse(Response, frozen=True, kw_only=True):
    """A command that named several fillers."""

    fillers: list[FillerChange] | list[Explanation]


class UnblockAllResponse(Response, frozen=True, kw_only=True):
    unblocked: list[str] = field(name="freed")
    fillers: list[FillerChange]
    max_level: int | None
    dry_run: bool


class RevocationChange(Struct, frozen=True, kw_only=True):
    filler: str
    before: StateSummary
    after: StateSummary


class ExcuseListResponse(Response, frozen=True, kw_only=True):
    excuses: list[ExcuseSummary]
    incidents: list[Incident]


class ExcuseAddedResponse(ExcuseListResponse, frozen=True, kw_only=True):
    id: int
    revoked: list[RevocationChange]
    still_blocked: list[str]
    without_evidence: list[str]
    unmatched_order_ids: list[str]
    dry_run: bool


class ExcuseWithdrawnResponse(ExcuseListResponse, frozen=True, kw_only=True):
    withdrawn: int
    dry_run: bool


class StopResponse(Response, frozen=True, kw_only=True):
    stopped: bool = True


class ResumeResponse(Response, frozen=True, kw_only=True):
    stopped: bool = False
    was_stopped: bool
    orders_read_at: int | None
    would_block: list[str] | None
    would_extend: list[str] | None
    would_withhold: list[str] | None
    reasons: dict[str, str]


class RevocationSummary(Struct, frozen=True, kw_only=True):
    at: int
    filler: str
    cause: RevocationCause | None
    reason: str


class StatusResponse(Response, frozen=True, kw_only=True):
    policy: str
    dry_run: bool
    stopped: bool
    stop: Stop | None
    last_run: int | None
    last_run_age: int | None
    data_age: int | None
    fillers: list[FillerReport]
    counts: OrderCounts | None
    health: Health | None
    excuses: list[ExcuseSummary]
    incidents: list[Incident]
    revocations: list[RevocationSummary]
    warnings: list[str]
    shadow: ShadowReport | None


class BlockEvent(Struct, frozen=True, kw_only=True):
    """An event that started, changed or revoked the block that `explain` describes."""

    at: int
    event: str
    by: str
    reason: str
    before: StateSummary
    after: StateSummary
    details: DecisionDetails | None = field(name="arithmetic")
    policy: Policy | None
    chains: list[ChainReport]
    faded_orders: list[FadedOrder]
    revoked: bool
    cause: RevocationCause | None


class Explanation(FillerResponse, frozen=True, kw_only=True):
    blocked: bool
    is_on_probation: bool
    probation_score: float | None
    clean_fills_to_end_probation: int
    next_block_seconds: int
    threshold: float
    policy: Policy
    historical: bool
    shadow: bool
    dry_run: bool
    stopped: bool
    last_decision: DecisionDetails | None
    last_decision_reason: str | None
    chains: list[ChainReport]
    block: list[BlockEvent]
    faded_orders: list[FadedOrder]
    incidents: list[Incident]
    recovery: list[str] = []


class LogEntry(Struct, frozen=True, kw_only=True):
    at: int
    event: str
    filler: str | None
    by: str
    reason: str
    change: str = ""
    before: StateSummary | ControlsSummary | None
    after: StateSummary | ControlsSummary | None
    faded_orders: list[FadedOrder]
    revoked: bool
    cause: RevocationCause | None
    incident: Incident | None


class LogResponse(Response, frozen=True, kw_only=True):
    entries: list[LogEntry]
    limit_reached: bool
    dry_run: bool
