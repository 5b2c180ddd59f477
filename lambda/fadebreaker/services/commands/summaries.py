"""The parts that several responses contain."""

from typing import Any, Literal, Self

from msgspec import Struct, field

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import format_display_name, redact_urls
from fadebreaker.domain.controls import Excuse, Incident
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.orders.classification import compute_lateness
from fadebreaker.domain.orders.order import Order, OrderStatus


class StateSummary(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    blocked_until: int
    penalty_until: int
    maintenance_until: int
    level: int
    clean_runs: int
    window_start: int
    exempt_until: int

    @classmethod
    def from_state(cls, state: FillerState, **other_fields: Any) -> Self:
        fields = {name: getattr(state, name) for name in StateSummary.__struct_fields__}
        return cls(**fields | {"blocked_until": state.enforced_until}, **other_fields)


class FillerResponse(StateSummary, frozen=True, kw_only=True):
    now: int
    message: str = ""
    filler: str
    name: str | None
    chain_id: int | None = field(name="chain_id")  # if set, the state is that of this chain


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


class FadedOrder(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    quote_id: str
    order_hash: str
    address: str
    order_type: str
    chain_id: int | None
    posted_at: int
    deadline: int
    status: OrderStatus | None
    lateness: int | None  # None if it was not filled; blocks for Dutch_V3, and otherwise seconds
    description: str = field(name="why", default="")

    @classmethod
    def from_order(cls, order: Order) -> Self:
        fields = {
            name: getattr(order, name) for name in cls.__struct_fields__ if name in Order.__struct_fields__
        }
        return cls(**fields, lateness=compute_lateness(order) if order.is_filled else None)
