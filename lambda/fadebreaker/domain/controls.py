"""Fleet-wide controls: the stop, operators' excuses, detected incidents and maintenance schedules."""

from msgspec import Struct

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import redact_fields
from fadebreaker.common.timestamps import DAY, MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.maintenance import MaintenanceSchedule
from fadebreaker.domain.orders.order import Order

# The longest span, how far ahead an excuse reaches, and the longest `window_seconds`.
MAX_EXCUSE_SECONDS = 14 * DAY


class Excuse(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    """Fades with a deadline from `start` to `end` are not scored; or those of `order_ids`, if it is set."""

    id: int  # the version of the controls that introduced it
    start: int
    end: int
    chain_id: int | None = None
    filler: str | None = None
    reason: str = ""
    order_ids: frozenset[str] = frozenset()  # quote ids and lower-case order hashes

    def __post_init__(self) -> None:
        redact_fields(self, "reason")

    def is_in_force(self, since: int) -> bool:
        """Whether it can cover a deadline from `since`. With `order_ids`, `end` is when it was added."""
        return self.end + (MAX_EXCUSE_SECONDS if self.order_ids else 0) >= since

    def covers_order(self, order: Order, filler: str | None) -> bool:
        if self.order_ids:
            is_named = order.quote_id in self.order_ids or order.order_hash in self.order_ids
            return is_named and self.filler in (None, filler)
        return self.covers_span(order.deadline, order.chain_id, filler)

    def covers_span(self, deadline: int, chain_id: int | None, filler: str | None) -> bool:
        return (
            self.start <= deadline <= self.end
            and self.chain_id in (None, chain_id)
            and self.filler in (None, filler)
        )


class Incident(Struct, frozen=True, kw_only=True):
    """A span in which most active fillers faded far more than usual. It acts as an excuse."""

    id: int  # unique among incidents and excuses
    start: int  # from the post time of its first fade to the deadline of its last
    end: int
    chain_id: int | None = None  # None: every chain
    open: bool = False  # fillers have not filled again yet
    detected_at: int
    filler_count: int = 0
    fade_count: int = 0
    order_count: int = 0
    dismissed: bool = False  # an operator withdrew it, so it excuses nothing and is not detected again

    def to_excuse(self) -> Excuse:
        end = MAX_TIMESTAMP if self.open else self.end
        return Excuse(id=self.id, start=self.start, end=end, chain_id=self.chain_id)


class Stop(Struct, frozen=True, kw_only=True):
    at: int
    by: str
    reason: str

    def __post_init__(self) -> None:
        redact_fields(self, "by", "reason")


class FleetControls(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    version: int = 0
    stop: Stop | None = None
    excuses: tuple[Excuse, ...] = ()
    fleet_reset_at: int = 0  # when `unblock --all` last reset every scoring window
    incidents: tuple[Incident, ...] = ()
    maintenance: tuple[MaintenanceSchedule, ...] = ()

    def list_incidents(self, since: int) -> list[Incident]:
        """Return the incidents that are in force for orders with a deadline from `since`."""
        return [
            incident
            for incident in self.incidents
            if not incident.dismissed and (incident.open or incident.end >= since)
        ]

    def list_applied_incidents(self, policy: Policy, since: int) -> list[Incident]:
        """The same for one policy. The enforced and the shadow policy share the stored incidents."""
        return self.list_incidents(since) if policy.incident_detection else []

    def list_excuses(self, policy: Policy) -> list[Excuse]:
        """Return the operators' excuses, followed by the incidents that act as excuses under `policy`."""
        incidents = self.list_applied_incidents(policy, 0)
        return [*self.excuses, *(incident.to_excuse() for incident in incidents)]
