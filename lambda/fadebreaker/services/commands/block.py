"""`block`."""

from typing import Annotated, override

from msgspec import Meta, field

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.decisions.manual_transitions import (
    apply_manual_block,
)
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import EventType
from fadebreaker.services.commands.arguments import (
    ChainId,
    FillerNames,
    TimeValue,
    list_values,
    read_duration,
)
from fadebreaker.services.commands.base import PreviewableRequest
from fadebreaker.services.commands.filler_change import (
    FillerChange,
    FillerChangeList,
    build_change_response,
    change_fillers,
)
from fadebreaker.services.commands.filler_lookup import FillerLookup
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.maintenance import (
    MaintenanceResponse,
    add_schedules,
    cancel_schedule,
    list_schedules,
    parse_schedule,
)
from fadebreaker.services.context import AppContext


class BlockRequest(PreviewableRequest, frozen=True, kw_only=True):
    filler: FillerNames | None = None
    duration: TimeValue | None = field(name="for", default=None)
    start: TimeValue | None = field(name="from", default=None)
    interval: TimeValue | None = field(name="every", default=None)
    is_list: bool = field(name="list", default=False)
    cancel: Annotated[int, Meta(ge=0)] | None = None
    chain: ChainId | None = None
    new: bool = False

    @property
    @override
    def changes_state(self) -> bool:
        return not (self.is_preview or self.is_list)

    def __post_init__(self) -> None:
        _validate_options(self)


def _validate_options(request: BlockRequest) -> None:
    has_times = (request.duration, request.start, request.interval) != (None, None, None)
    if request.cancel is not None and (request.is_list or request.filler or has_times):
        raise InvalidInputError(
            "block: --cancel takes only a schedule's id; omit FILLER, --list and any time"
        )
    if request.is_list and has_times:
        raise InvalidInputError("block: --list takes no --for, --from or --every")
    if request.chain is not None and (request.is_list or (request.start, request.cancel) != (None, None)):
        raise InvalidInputError(
            "block: maintenance covers every chain; omit --chain with --from, --list or --cancel"
        )
    if request.interval is not None and request.start is None:
        raise InvalidInputError("block: --every needs --from")
    if not (request.is_list or request.cancel is not None) and None in (request.filler, request.duration):
        raise InvalidInputError(f"block: {'--for' if request.filler else 'FILLER'} is required")


def block_fillers(
    request: BlockRequest, context: AppContext
) -> FillerChange | FillerChangeList | MaintenanceResponse:
    if request.cancel is not None:
        return cancel_schedule(request, context, request.cancel)
    if request.is_list:
        view, queries = FleetView(context), list_values(request.filler)
        return list_schedules(view, FillerLookup(view).find_fillers(queries, read_only=True))
    assert request.filler is not None
    assert request.duration is not None
    duration_seconds = read_duration("for", request.duration)
    view = FleetView(context)
    names = FillerLookup(view).find_fillers(list_values(request.filler), new=request.new)
    if request.start is not None:
        schedule = parse_schedule(request.start, request.duration, request.interval, context.clock())
        return add_schedules(request, view, names, schedule)

    def block_filler(filler: str, state: FillerState, now: int) -> FillerState:
        if (view.get_state(filler, now) if request.chain else state).exempt_until:
            raise InvalidInputError(
                f"{names[filler]} is exempt, so it cannot be blocked; run `exempt --clear` first"
            )
        return apply_manual_block(state, now, duration_seconds)

    return build_change_response(
        request.filler, change_fillers(view, names, request, EventType.BLOCK, block_filler, request.chain)
    )
