"""Applies an added or withdrawn excuse to the stored records at once, without waiting for a sweep."""

from collections.abc import Mapping
from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.controls import Excuse, FleetControls
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import repeat_decision
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action, decide_transition
from fadebreaker.domain.events import AuditEvent, DecisionDetails
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.domain.orders.history import HistoryEntry, get_order_key
from fadebreaker.domain.orders.messages import merge_messages
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.items import INDEX_KEY
from fadebreaker.services.history.reading import read_fleet_record
from fadebreaker.services.history.revision_input import get_revisable_deadlines, load_revision_input
from fadebreaker.services.ports import MAX_COMMIT_WRITES
from fadebreaker.services.records import ExcuseUndo, FillerRecord, LastRun, RecordUpdate, Transaction
from fadebreaker.services.revocation import RevisionInput, join_updates, restore_record, revise_record
from fadebreaker.services.sweep.plan import build_details


class ExcuseEffects(Struct, kw_only=True):
    events: list[AuditEvent] = []  # `revoke` and `reinstate`
    records: dict[str, FillerRecord] = {}  # after the change
    fades: list[ClassifiedOrder] = []  # the recent ones that the excuse covers
    has_history: bool = False  # otherwise the last run stored no orders, so `fades` lacks them
    readable_from: int = 0  # `fades` may lack those with an earlier deadline


def apply_excuse_change(
    context: AppContext, controls: FleetControls, excuse: Excuse, now: int, *, write: bool, by: str
) -> ExcuseEffects:
    """`excuse` has just been added to `controls` or withdrawn. Without `write`, only compute the effects."""
    effects = ExcuseEffects()

    def commit_updates() -> None:
        fleet_record, records = read_fleet_record(context), context.store.list_records()
        # After a conflict the stored controls may be newer, and may have withdrawn the excuse.
        current, policy = fleet_record.controls if write else controls, context.get_policy(fleet_record)
        revision_input = _load_orders(context, records, fleet_record.last_run, now, policy)
        effects.records, effects.fades, updates = dict(records), [], []
        # After a rollback the index exists, but the last run is of format 1 and has no `coverage`.
        last_run = fleet_record.last_run
        effects.has_history = not last_run or bool(last_run.coverage and INDEX_KEY in fleet_record.items)
        effects.readable_from = revision_input.readable_from if fleet_record.last_run else now
        for filler, record in sorted(records.items()):
            fades = revision_input.classify_orders(filler, [excuse], policy).excused
            effects.fades += fades
            update = restore_record(filler, record, current, now, by=by)
            excuse_ids = {excuse.id, *(undo.excuse_ids if (undo := record.get_valid_undo()) else ())}
            excuse_ids &= {stored.id for stored in current.excuses}
            is_restored = update.record != record
            if fades and not is_restored and excuse.id not in excuse_ids:  # withdrawn, so its fades may block
                chains = tuple(replace(chain, tolerated_through=0) for chain in record.state.chains)
                state = replace(record.state, tolerated_through=0, chains=chains)
                update = replace(update, record=replace(record, state=state))
            if excuse_ids if is_restored else fades:
                revision = _revise_record(update, revision_input, excuse_ids, current, now, policy, by=by)
                update = join_updates(update, revision)
            if update.record != record:
                updates.append(update)
        write_count = max((update.write_count for update in updates), default=1)
        for batch in batched(updates, max(1, MAX_COMMIT_WRITES // write_count), strict=False):
            transaction = Transaction(controls_version=current.version, updates=batch)
            if write:
                context.store.commit(transaction)
            effects.events += transaction.events
            effects.records |= {update.filler: update.record for update in batch}

    retry_on_conflict(commit_updates)
    return effects


def _load_orders(
    context: AppContext,
    records: Mapping[str, FillerRecord],
    last_run: LastRun | None,
    now: int,
    policy: Policy,
) -> RevisionInput:
    """Add the messages of each filler with a live block, which no sweep may have stored yet."""
    run_time = min(now, last_run.at) if last_run else now
    ranges = [get_revisable_deadlines(record, run_time, policy) for record in records.values()]
    since = min([run_time - policy.window_seconds, *(deadlines.start for deadlines in ranges if deadlines)])
    coverage = (last_run and last_run.coverage) or Coverage.for_live_messages(now, has_order_service=False)
    revision_input = load_revision_input(context, records, since=since, now=now, coverage=coverage)
    entries = dict(revision_input.entries)
    for filler, record in records.items():
        if any(block.is_live for block in (record.undo or record).revocable_blocks):
            known_at = {get_order_key(entry.order): entry.known_at for entry in entries[filler]}
            messages = context.store.list_messages(filler, since=since)
            orders, _ = merge_messages([entry.order for entry in entries[filler]], messages)
            entries[filler] = [
                HistoryEntry(order, filler, known_at.get(get_order_key(order), 0)) for order in orders
            ]
    return replace(revision_input, entries=entries, run_time=run_time, has_new_excuses=True)


def _revise_record(
    restored: RecordUpdate,
    revision_input: RevisionInput,
    excuse_ids: set[int],
    controls: FleetControls,
    now: int,
    policy: Policy,
    *,
    by: str,
) -> RecordUpdate:
    """Also recompute the displayed scores, and keep what withdrawing one of `excuse_ids` restores."""
    filler, record = restored.filler, restored.record
    update = revise_record(filler, record, revision_input, controls, now, policy, by=by)
    details = _recompute_details(filler, update.record, revision_input, controls, policy)
    undo = record.get_valid_undo() or ExcuseUndo.from_record(record)
    undo = replace(
        undo,
        excuse_ids=frozenset(excuse_ids),
        revoked_blocks=(
            *undo.revoked_blocks,
            *(at for event in update.events for at in event.revoked_blocks),
        ),
        revised_state=update.record.state,
    )
    return replace(update, record=replace(update.record, details=details, undo=undo if excuse_ids else None))


def _recompute_details(
    filler: str, record: FillerRecord, revision_input: RevisionInput, controls: FleetControls, policy: Policy
) -> DecisionDetails | None:
    """Return the scores of the record's last evaluation, under the excuses in `controls`."""
    if not (details := record.details):
        return None
    state, at = record.state, details.at
    orders = revision_input.classify_orders(filler, controls.list_excuses(policy), policy)
    if (start := at - policy.window_seconds) < orders.readable_from or not orders.count_orders(start, at):
        return details
    window = SlidingWindow(policy, [order for order in orders.scored if start <= order.deadline < at])
    blocks = (block for block in record.revocable_blocks if block.before.chain_id is None)
    block = next((block for block in blocks if block.at == at), None)
    if block and (decision := repeat_decision(block, block.before, orders)):
        recomputed = build_details(decision, window, details, at, policy)
        return replace(recomputed, block_duration_seconds=details.block_duration_seconds)
    loaded_through = min(at, revision_input.coverage.loaded_through)
    decision = decide_transition(window, replace(state, last_evaluated_at=at), at, loaded_through, policy)
    if decision.action in ESCALATIONS:  # only a sweep makes the block
        decision = replace(decision, action=Action.KEEP if state.is_blocked(at) else Action.NONE, state=state)
    return build_details(decision, window, details, at, policy)
