"""The response that `block`, `unblock`, `exempt` and `retire` share."""

from collections.abc import Mapping

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.decisions.scopes import get_scope_state, list_blocked_chains
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import EventType
from fadebreaker.services.commands.arguments import FillerNames, list_values
from fadebreaker.services.commands.base import PreviewableRequest, Response
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.mutations import (
    StateTransition,
    update_fillers,
)
from fadebreaker.services.commands.summaries import FillerResponse, StateSummary


class FillerChange(FillerResponse, frozen=True, kw_only=True):
    """A command's change to one filler. The inherited fields are the state after it."""

    event: str
    before: StateSummary
    unblocked_chains: list[int | None]  # by a command for the whole filler
    all_chains_blocked_until: int  # the end of a block of the whole filler, also with `chain_id`; or 0
    is_preview: bool


class FillerChangeList(Response, frozen=True, kw_only=True):
    fillers: list[FillerChange]


def reject_retired(display_id: str, state: FillerState) -> None:
    if state.is_retired:
        raise InvalidInputError(f"{display_id} is retired; run `retire --clear` first")


def change_fillers(
    view: FleetView,
    names: Mapping[str, str],
    request: PreviewableRequest,
    event_type: EventType,
    transition: StateTransition,
    chain_id: int | None = None,
) -> list[FillerChange]:
    def change_state(filler: str, state: FillerState, now: int) -> FillerState:
        if event_type not in (EventType.RETIRE, EventType.RETIRE_CLEAR):
            # After a write conflict `view` is outdated, but a chain's `state` does not show a retirement.
            reject_retired(names[filler], view.get_state(filler, now) if chain_id else state)
        return transition(filler, state, now)

    def get_whole_block_end(filler: str, after: FillerState, now: int) -> int:
        end = (view.get_state(filler, now) if chain_id else after).enforced_until
        return end if end > now else 0

    return [
        FillerChange.from_state(
            after,
            now=now,
            filler=names[filler],
            name=view.get_name(filler),
            chain_id=chain_id,
            event=event_type,
            unblocked_chains=[
                chain.chain_id
                for chain in list_blocked_chains(before, now)
                if not get_scope_state(after, chain.chain_id).is_blocked(now)
            ],
            all_chains_blocked_until=get_whole_block_end(filler, after, now),
            before=StateSummary.from_state(before),
            is_preview=request.is_preview,
        )
        for filler, before, after, now in update_fillers(
            view, names, request, event_type, change_state, chain_id
        )
    ]


def build_change_response(
    queries: FillerNames | None, changes: list[FillerChange]
) -> FillerChange | FillerChangeList:
    """The response's type depends on the number of `queries`, even if they all name one filler."""
    if len(list_values(queries)) == 1:
        return changes[0]
    return FillerChangeList(now=changes[0].now, fillers=changes)
