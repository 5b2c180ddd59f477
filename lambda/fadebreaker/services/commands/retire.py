"""`retire`."""

from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.decisions.manual_transitions import apply_manual_block, apply_unblock
from fadebreaker.domain.decisions.state import RETIRED_UNTIL, FillerState
from fadebreaker.domain.events import EventType
from fadebreaker.services.commands.arguments import FillerNames, list_values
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


class RetireRequest(PreviewableRequest, frozen=True, kw_only=True):
    filler: FillerNames
    clear: bool = False
    new: bool = False


def retire_fillers(request: RetireRequest, context: AppContext) -> FillerChange | FillerChangeList:
    view = FleetView(context)
    names = FillerLookup(view).find_fillers(list_values(request.filler), new=request.new)

    def change_retirement(filler: str, state: FillerState, now: int) -> FillerState:
        if not request.clear:
            state = apply_manual_block(state, now, RETIRED_UNTIL - now)
            return replace(state, blocked_until=RETIRED_UNTIL, exempt_until=0)
        if not state.is_retired:
            raise InvalidInputError(f"{names[filler]} is not retired")
        return apply_unblock(state, now)

    event_type = EventType.RETIRE_CLEAR if request.clear else EventType.RETIRE
    return build_change_response(
        request.filler, change_fillers(view, names, request, event_type, change_retirement)
    )
