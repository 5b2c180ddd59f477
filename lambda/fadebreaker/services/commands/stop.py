"""`stop`."""

from msgspec.structs import replace

from fadebreaker.domain.controls import FleetControls, Stop
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.services.commands.base import Request, Response
from fadebreaker.services.commands.mutations import update_controls
from fadebreaker.services.context import AppContext


class StopRequest(Request, frozen=True, kw_only=True):
    @property
    def changes_state(self) -> bool:
        return True


class StopResponse(Response, frozen=True, kw_only=True):
    stopped: bool = True


def stop_enforcement(request: StopRequest, context: AppContext) -> StopResponse:
    def add_stop(controls: FleetControls, event: AuditEvent) -> FleetControls:
        return replace(controls, stop=controls.stop or Stop(at=event.at, by=event.by, reason=event.reason))

    _, now = update_controls(context, request, EventType.STOP, add_stop)
    return StopResponse(now=now)
