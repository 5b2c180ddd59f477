"""`exempt`."""

from msgspec import field

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.manual_transitions import (
    apply_exemption,
    clear_exemption,
)
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import EventType
from fadebreaker.domain.maintenance import end_maintenance
from fadebreaker.services.commands.arguments import FillerNames, TimeValue, list_values, read_duration
from fadebreaker.services.commands.base import PreviewableRequest
from fadebreaker.services.commands.filler_change import (
    FillerChange,
    FillerChangeList,
    build_change_response,
    change_fillers,
)
from fadebreaker.services.commands.filler_lookup import FillerLookup
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.context import AppContext


class ExemptRequest(PreviewableRequest, frozen=True, kw_only=True):
    filler: FillerNames
    duration: TimeValue | None = field(name="for", default=None)
    clear: bool = False
    new: bool = False


def exempt_fillers(request: ExemptRequest, context: AppContext) -> FillerChange | FillerChangeList:
    if request.clear and request.duration is not None:
        raise InvalidInputError("exempt: give --for or --clear, not both")
    duration_seconds = None if request.duration is None else read_duration("for", request.duration)
    view = FleetView(context)
    names = FillerLookup(view).find_fillers(list_values(request.filler), new=request.new)

    def change_exemption(filler: str, state: FillerState, now: int) -> FillerState:
        if not request.clear:
            state = end_maintenance(state, now)
            return apply_exemption(state, now, now + duration_seconds if duration_seconds else MAX_TIMESTAMP)
        if not state.exempt_until:
            raise InvalidInputError(f"{names[filler]} is not exempt")
        return clear_exemption(state, now)

    event_type = EventType.EXEMPT_CLEAR if request.clear else EventType.EXEMPT
    return build_change_response(
        request.filler, change_fillers(view, names, request, event_type, change_exemption)
    )
