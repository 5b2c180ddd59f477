"""`block`."""

from msgspec import field

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.decisions.manual_transitions import (
    apply_manual_block,
)
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import EventType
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


class BlockRequest(PreviewableRequest, frozen=True, kw_only=True):
    filler: FillerNames
    duration: TimeValue = field(name="for")
    new: bool = False


def block_fillers(request: BlockRequest, context: AppContext) -> FillerChange | FillerChangeList:
    duration_seconds = read_duration("for", request.duration)
    view = FleetView(context)
    names = FillerLookup(view).find_fillers(list_values(request.filler), new=request.new)

    def block_filler(filler: str, state: FillerState, now: int) -> FillerState:
        if state.exempt_until:
            raise InvalidInputError(
                f"{names[filler]} is exempt, so it cannot be blocked; run `exempt --clear` first"
            )
        return apply_manual_block(state, now, duration_seconds)

    return build_change_response(
        request.filler, change_fillers(view, names, request, EventType.BLOCK, block_filler)
    )
