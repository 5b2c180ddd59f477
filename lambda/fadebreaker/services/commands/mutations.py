"""How commands change stored state. Each function retries after a write conflict."""

from collections.abc import Callable, Collection, Iterator
from itertools import batched

from msgspec.structs import replace

from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.scopes import get_scope_state, put_scope_state
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.events import AuditEvent, EventType
from fadebreaker.services.commands.base import Request
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import MAX_COMMIT_WRITES
from fadebreaker.services.records import RecordUpdate, Transaction

_MAX_NOTE_LENGTH = 160

type StateTransition = Callable[[str, FillerState, int], FillerState]  # (filler, state, now) -> state


def get_actor(context: AppContext, request: Request) -> str:
    """A preview stores no event, so it does not look up the caller."""
    caller = context.get_caller() if request.changes_state else "operator"
    return escape_control_characters(f"{request.by} via {caller}" if request.by else caller)


def create_event(context: AppContext, request: Request, event_type: EventType) -> AuditEvent:
    reason = escape_control_characters(request.reason) or "no reason given"
    return AuditEvent(at=context.clock(), event=event_type, by=get_actor(context, request), reason=reason)


def _iterate_views(view: FleetView) -> Iterator[FleetView]:
    """Yield `view` for the first attempt, and a new read for each retry."""
    while True:
        yield view
        view = FleetView(view.context)


def update_fillers(
    view: FleetView,
    fillers: Collection[str],
    request: Request,
    event_type: EventType,
    transition: StateTransition,
    chain_id: int | None = None,
) -> list[tuple[str, FillerState, FillerState, int]]:
    """Store each filler's new state with an event, unless the request is a preview.

    `transition` runs for every filler before the first write, so if it raises, nothing is stored.
    With `chain_id`, it receives that chain's state, as does the result.
    Returns each filler's id, its states before and after, and the time of the change.
    """
    context, views = view.context, _iterate_views(view)
    changes: dict[str, tuple[str, FillerState, FillerState, int]] = {}

    def commit_remaining() -> None:
        view, template = next(views), create_event(context, request, event_type)
        now = template.at
        note = f"{event_type} by {template.by.rpartition('/')[2]}: {template.reason}"[:_MAX_NOTE_LENGTH]
        pending = []
        for filler in fillers:
            if filler not in changes:
                record, state = view.get_record(filler), view.get_state(filler, now)
                before = get_scope_state(state, chain_id)
                after = transition(filler, before, now)
                event = replace(template, filler=filler, before=before, after=after)
                new_note = note if after != before and chain_id is None else record.note
                new_record = replace(record, state=put_scope_state(state, after), note=new_note)
                pending.append((RecordUpdate(filler, record, new_record, (event,)), before, after))
        batch_size = MAX_COMMIT_WRITES // pending[0][0].write_count if pending else 1
        for batch in batched(pending, batch_size, strict=False):
            if request.changes_state:
                block_count = sum(
                    after.penalty_until > now >= before.enforced_until for _, before, after in batch
                )
                updates = [update for update, _, _ in batch]
                context.store.commit(Transaction(updates=updates, new_block_count=block_count))
            changes.update(
                {update.filler: (update.filler, before, after, now) for update, before, after in batch}
            )

    retry_on_conflict(commit_remaining)
    return list(changes.values())


def update_records(view: FleetView, fillers: Collection[str], transition: StateTransition) -> None:
    """Store each filler's new state if it differs from the stored one, without events."""
    context, views = view.context, _iterate_views(view)

    def commit_updates() -> None:
        view, now = next(views), context.clock()
        updates = []
        for filler in sorted(fillers):
            record, state = view.get_record(filler), transition(filler, view.get_state(filler, now), now)
            if state != record.state:
                updates.append(RecordUpdate(filler, record, replace(record, state=state)))
        for batch in batched(updates, MAX_COMMIT_WRITES, strict=False):
            context.store.commit(Transaction(updates=batch))

    retry_on_conflict(commit_updates)


def update_controls(
    context: AppContext,
    request: Request,
    event_type: EventType,
    change_controls: Callable[[FleetControls, AuditEvent], FleetControls],
) -> tuple[FleetControls, int]:
    """Store the changed controls under a new version, which interrupts a running sweep.

    `change_controls` receives controls that already have the new version. A preview stores nothing.
    """

    def commit_controls() -> tuple[FleetControls, int]:
        before = context.store.get_fleet_record().controls
        event = create_event(context, request, event_type)
        after = change_controls(replace(before, version=before.version + 1), event)
        if request.changes_state:
            incident = next((changed for changed in after.incidents if changed not in before.incidents), None)
            event = replace(event, controls_before=before, controls_after=after, incident=incident)
            context.store.commit(
                Transaction(controls_version=before.version, controls=after, fleet_events=[event])
            )
        return after, event.at

    return retry_on_conflict(commit_controls)
