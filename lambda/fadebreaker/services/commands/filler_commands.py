"""`block`, `unblock` and `exempt`."""

from collections.abc import Mapping

from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.manual_transitions import (
    advance_evaluation_time,
    apply_exemption,
    apply_manual_block,
    apply_unblock,
    clear_exemption,
)
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import EventType
from fadebreaker.services.commands.filler_lookup import FillerLookup
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.mutations import (
    StateTransition,
    update_controls,
    update_fillers,
    update_records,
)
from fadebreaker.services.commands.requests import (
    BlockRequest,
    ExemptRequest,
    PreviewableRequest,
    UnblockRequest,
    list_values,
    read_duration,
)
from fadebreaker.services.commands.responses import (
    FillerChange,
    FillerListResponse,
    StateSummary,
    UnblockAllResponse,
)
from fadebreaker.services.context import AppContext


def block_fillers(request: BlockRequest, context: AppContext) -> FillerChange | FillerListResponse:
    duration_seconds = read_duration("for", request.duration)
    view = FleetView(context)
    names = FillerLookup(view).find_fillers(list_values(request.filler), new=request.new)

    def block_filler(filler: str, state: FillerState, now: int) -> FillerState:
        if state.exempt_until:
            raise InvalidInputError(
                f"{names[filler]} is exempt, so it cannot be blocked; run `exempt --clear` first"
            )
        return apply_manual_block(state, now, duration_seconds)

    return _build_response(request, _change_fillers(view, names, request, EventType.BLOCK, block_filler))


def unblock_fillers(
    request: UnblockRequest, context: AppContext
) -> FillerChange | FillerListResponse | UnblockAllResponse:
    if request.all == (request.filler is not None):
        raise InvalidInputError("unblock: name one or more fillers, or give --all")
    if request.reset_level and request.level is not None:
        raise InvalidInputError("unblock: give --level or --reset-level, not both")
    level = 0 if request.reset_level else request.level
    if request.all:
        return _unblock_all(request, context, level)
    view = FleetView(context)
    _validate_level(level, view.policy)
    names = FillerLookup(view).find_fillers(list_values(request.filler))
    changes = _change_fillers(
        view, names, request, EventType.UNBLOCK, lambda _, state, now: apply_unblock(state, now, level)
    )
    return _build_response(request, changes)


def _validate_level(level: int | None, policy: Policy) -> None:
    if level is not None and level > policy.max_level:
        raise InvalidInputError(f"--level: {level} is above the policy's max_level, {policy.max_level}")


def _unblock_all(request: UnblockRequest, context: AppContext, max_level: int | None) -> UnblockAllResponse:
    if max_level:
        _validate_level(max_level, context.get_policy(context.store.get_fleet_record()))
    # The fleet-wide reset comes first: it interrupts a running sweep, and covers fillers not yet blocked.
    _, reset_at = update_controls(
        context,
        request,
        EventType.UNBLOCK_ALL,
        lambda controls, event: replace(controls, fleet_reset_at=event.at),
    )

    def is_above_max_level(state: FillerState) -> bool:
        return max_level is not None and state.level > max_level

    view = FleetView(context)
    all_names = format_display_names(view.records)
    names = {
        filler: all_names[filler]
        for filler, record in sorted(view.records.items())
        if max(record.state.blocked_until, record.state.window_start) > reset_at
        or is_above_max_level(record.state)
    }

    def unblock_filler(_: str, state: FillerState, now: int) -> FillerState:
        return apply_unblock(state, now, max_level if is_above_max_level(state) else None)

    changes = _change_fillers(view, names, request, EventType.UNBLOCK, unblock_filler)
    if request.changes_state:
        # The cron does not read the controls, so the reset is also written to every other filler's record.
        other_fillers = FillerLookup(view).known_ids - names.keys()
        update_records(view, other_fillers, lambda _, state, __: advance_evaluation_time(state, reset_at))
    return UnblockAllResponse(
        now=reset_at,
        unblocked=[change.filler for change in changes if change.before.blocked_until > reset_at],
        fillers=changes,
        max_level=max_level,
        dry_run=request.dry_run,
    )


def exempt_fillers(request: ExemptRequest, context: AppContext) -> FillerChange | FillerListResponse:
    if request.clear and request.duration is not None:
        raise InvalidInputError("exempt: give --for or --clear, not both")
    duration_seconds = None if request.duration is None else read_duration("for", request.duration)
    view = FleetView(context)
    names = FillerLookup(view).find_fillers(list_values(request.filler), new=request.new)

    def change_exemption(filler: str, state: FillerState, now: int) -> FillerState:
        if not request.clear:
            return apply_exemption(state, now, now + duration_seconds if duration_seconds else MAX_TIMESTAMP)
        if not state.exempt_until:
            raise InvalidInputError(f"{names[filler]} is not exempt")
        return clear_exemption(state, now)

    event_type = EventType.EXEMPT_CLEAR if request.clear else EventType.EXEMPT
    return _build_response(request, _change_fillers(view, names, request, event_type, change_exemption))


def _change_fillers(
    view: FleetView,
    names: Mapping[str, str],
    request: PreviewableRequest,
    event_type: EventType,
    transition: StateTransition,
) -> list[FillerChange]:
    return [
        FillerChange.from_state(
            after,
            now=now,
            filler=names[filler],
            event=event_type,
            before=StateSummary.from_state(before),
            dry_run=request.dry_run,
        )
        for filler, before, after, now in update_fillers(view, names, request, event_type, transition)
    ]


def _build_response(
    request: BlockRequest | UnblockRequest | ExemptRequest, changes: list[FillerChange]
) -> FillerChange | FillerListResponse:
    if len(list_values(request.filler)) == 1:
        return changes[0]
    return FillerListResponse(now=changes[0].now, fillers=changes)
