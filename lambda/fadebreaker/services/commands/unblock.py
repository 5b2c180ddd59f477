"""`unblock`."""

from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.redaction import format_display_names
from fadebreaker.domain.decisions.manual_transitions import (
    advance_evaluation_time,
    apply_unblock,
)
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import EventType
from fadebreaker.domain.maintenance import end_maintenance
from fadebreaker.services.commands.arguments import ChainId, FillerNames, list_values
from fadebreaker.services.commands.base import PreviewableRequest, Response
from fadebreaker.services.commands.filler_change import (
    FillerChange,
    FillerChangeList,
    build_change_response,
    change_fillers,
)
from fadebreaker.services.commands.filler_lookup import FillerLookup
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.mutations import (
    update_controls,
    update_records,
)
from fadebreaker.services.context import AppContext


class UnblockRequest(PreviewableRequest, frozen=True, kw_only=True):
    filler: FillerNames | None = None
    chain: ChainId | None = None
    all: bool = False
    reset_level: bool = False
    level: Annotated[int, Meta(ge=0)] | None = None


class UnblockAllResponse(Response, frozen=True, kw_only=True):
    unblocked: list[str] = field(name="freed")
    fillers: list[FillerChange]
    still_blocked: list[str]  # retired, or in maintenance
    max_level: int | None
    is_preview: bool


def unblock_fillers(
    request: UnblockRequest, context: AppContext
) -> FillerChange | FillerChangeList | UnblockAllResponse:
    if request.all == (request.filler is not None):
        raise InvalidInputError("unblock: name one or more fillers, or give --all")
    if request.reset_level and request.level is not None:
        raise InvalidInputError("unblock: give --level or --reset-level, not both")
    level = 0 if request.reset_level else request.level
    if request.all and request.chain is not None:
        raise InvalidInputError("unblock: --chain needs the names of fillers, and cannot be used with --all")
    if request.all:
        return _unblock_all(request, context, level)
    view = FleetView(context)
    _validate_level(level, view.policy)
    names = FillerLookup(view).find_fillers(list_values(request.filler))
    changes = change_fillers(
        view,
        names,
        request,
        EventType.UNBLOCK,
        lambda _, state, now: apply_unblock(end_maintenance(state, now), now, level),
        request.chain,
    )
    return build_change_response(request.filler, changes)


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
        if not record.state.is_retired
        and any(
            max(scope.blocked_until, scope.window_start) > reset_at or is_above_max_level(scope)
            for scope in (record.state, *record.state.chains)
        )
    }

    def unblock_filler(_: str, state: FillerState, now: int) -> FillerState:
        chains = tuple(unblock_filler(_, chain, now) for chain in state.chains)
        return replace(
            apply_unblock(state, now, max_level if is_above_max_level(state) else None), chains=chains
        )

    changes = change_fillers(view, names, request, EventType.UNBLOCK, unblock_filler)
    if request.changes_state:
        # The cron does not read the controls, so the reset is also written to every other filler's record.
        other_fillers = FillerLookup(view).known_ids - names.keys()
        update_records(view, other_fillers, lambda _, state, __: advance_evaluation_time(state, reset_at))
    return UnblockAllResponse(
        now=reset_at,
        unblocked=[
            change.filler
            for change in changes
            if change.before.penalty_until > reset_at or change.unblocked_chains
        ],
        fillers=changes,
        still_blocked=sorted(
            all_names[filler]
            for filler, record in view.records.items()
            if record.state.is_retired or record.state.maintenance_until > reset_at
        ),
        max_level=max_level,
        is_preview=request.is_preview,
    )
