"""Applies revocation to one stored record, for a sweep and for `excuse`. No I/O."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.controls import Excuse, FleetControls
from fadebreaker.domain.decisions.block_spans import truncate_spans
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import (
    KnownOrders,
    OrderClassifier,
    RevocableBlocks,
    prune_blocks,
    revise_blocks,
)
from fadebreaker.domain.decisions.scopes import get_scope_state
from fadebreaker.domain.decisions.state import normalize_state
from fadebreaker.domain.events import SWEEP_ACTOR, AuditEvent, EventType, RevocationCause
from fadebreaker.domain.orders.classification import EXCLUDED, FADES, PENDING, Coverage, classify_orders
from fadebreaker.domain.orders.history import HistoryEntry, classify_entries
from fadebreaker.domain.orders.window import ClassifiedOrder
from fadebreaker.services.audit_text import describe_revocation
from fadebreaker.services.records import FillerRecord, RecordUpdate


class RevisionInput(Struct, frozen=True, kw_only=True):
    """The history of the fillers whose blocks are to be decided again."""

    entries: Mapping[str, Sequence[HistoryEntry]] = {}
    readable_from: int = 0
    run_time: int = 0  # of the current or the last sweep, by which a block ceases to be revocable
    coverage: Coverage = Coverage(loaded_through=0)  # for the entries that have no outcome yet
    has_new_excuses: bool = False

    def classify_orders(self, filler: str, excuses: Sequence[Excuse], policy: Policy) -> KnownOrders:
        known = [entry for entry in self.entries[filler] if entry.known_at]
        unknown = [entry for entry in self.entries[filler] if not entry.known_at]
        classifications = classify_entries(known, policy)
        classifications += classify_orders([entry.order for entry in unknown], self.coverage, policy)
        scored: list[ClassifiedOrder] = []
        excused: list[ClassifiedOrder] = []
        pending_deadlines: list[int] = []
        excluded_deadlines: list[int] = []
        for entry, classification in zip(known + unknown, classifications, strict=True):
            order, faded = entry.order, classification in FADES
            if classification in (PENDING, EXCLUDED):
                (pending_deadlines if classification is PENDING else excluded_deadlines).append(
                    order.deadline
                )
                continue
            is_excused = faded and any(excuse.covers_order(order, filler) for excuse in excuses)
            classified = ClassifiedOrder(
                min(order.posted_at, order.deadline), order.deadline, faded, order, filler
            )
            (excused if is_excused else scored).append(classified)
        return KnownOrders(
            scored=scored,
            excused=excused,
            pending_deadlines=pending_deadlines,
            excluded_deadlines=excluded_deadlines,
            readable_from=self.readable_from,
        )

    def create_classifier(self, filler: str, excuses: Sequence[Excuse]) -> OrderClassifier:
        return cache(partial(self.classify_orders, filler, excuses))


def revise_in_sweep(
    filler: str,
    record: FillerRecord,
    revision_input: RevisionInput,
    controls: FleetControls,
    now: int,
    policy: Policy,
) -> RecordUpdate | None:
    """Complete an interrupted `excuse`, revoke blocks, and make every revocation final."""
    if not (record.undo or filler in revision_input.entries):
        return None
    update = restore_record(filler, record, controls, now, by=SWEEP_ACTOR)
    if filler in revision_input.entries:
        revision = revise_record(filler, update.record, revision_input, controls, now, policy, by=SWEEP_ACTOR)
        update = join_updates(update, revision)
    update = replace(update, record=replace(update.record, undo=None))
    return update if update.record != record else None


def join_updates(first: RecordUpdate, second: RecordUpdate | None) -> RecordUpdate:
    return replace(first, record=second.record, events=first.events + second.events) if second else first


def restore_record(
    filler: str, record: FillerRecord, controls: FleetControls, now: int, *, by: str
) -> RecordUpdate:
    """Undo what `excuse` has changed since the last sweep, if one of those excuses has been withdrawn."""
    undo = record.get_valid_undo()
    if not undo or undo.excuse_ids <= {excuse.id for excuse in controls.excuses}:
        return RecordUpdate(filler, record, record)
    restored = undo.restore_fields(record)
    standing = {(block.before.chain_id, block.at) for block in record.revocable_blocks}
    times_by_chain: dict[int | None, list[int]] = {}
    for block in undo.revocable_blocks:
        if block.at in undo.revoked_blocks and (block.before.chain_id, block.at) not in standing:
            times_by_chain.setdefault(block.before.chain_id, []).append(block.at)
    events = tuple(
        AuditEvent(
            at=now,
            event=EventType.REINSTATE,
            by=by,
            reason="the excuse was withdrawn before the next run, which cancels its revocation",
            filler=filler,
            before=get_scope_state(record.state, chain_id),
            after=get_scope_state(restored.state, chain_id),
            reinstated_blocks=tuple(times),
        )
        for chain_id, times in times_by_chain.items()
    )
    return RecordUpdate(filler, record, restored, events)


def revise_record(
    filler: str,
    record: FillerRecord,
    revision_input: RevisionInput,
    controls: FleetControls,
    now: int,
    policy: Policy,
    *,
    by: str,
) -> RecordUpdate:
    excuses = controls.list_excuses(policy)
    classify = revision_input.create_classifier(filler, excuses)
    before = normalize_state(record.state, now, policy, controls.fleet_reset_at)
    blocks = prune_blocks(record.revocable_blocks, revision_input.run_time, policy)
    # A sweep may have just loaded fades from before its last evaluation, which must still be able to block.
    evaluated_through = before.evaluation_watermark if by == SWEEP_ACTOR else before.last_evaluated_at
    revision = revise_blocks(
        before, blocks, classify, evaluated_through=evaluated_through, now=now, policy=policy
    )
    if (after := revision.state, revision.remaining) == (before, blocks):
        return RecordUpdate(filler, record, record)
    revised = replace(record, state=after, revocable_blocks=revision.remaining)
    if not revision.revoked:
        return RecordUpdate(filler, record, revised)

    excuse, cause = None, RevocationCause.CORRECTION
    if revision_input.has_new_excuses and (
        excuse := _find_excuse(classify(policy), revision.revoked, excuses)
    ):
        cause = RevocationCause.EXCUSE if excuse in controls.excuses else RevocationCause.INCIDENT
    events = {}
    for chain_id, group in groupby(revision.revoked, lambda block: block.before.chain_id):
        revoked = tuple(group)
        events[chain_id] = AuditEvent(
            at=now,
            event=EventType.REVOKE,
            by=by,
            reason=describe_revocation(revoked, cause, excuse),
            filler=filler,
            before=get_scope_state(before, chain_id),
            after=get_scope_state(after, chain_id),
            cause=cause,
            revoked_blocks=tuple(block.at for block in revoked),
        )
    if not (event := events.get(None)):
        return RecordUpdate(filler, record, revised, tuple(events.values()))
    # A block that stands keeps the note that gives its reason.
    note = (
        record.note if after.is_blocked(now) and after.blocked_until == before.blocked_until else event.reason
    )
    spans = truncate_spans(record.past_blocks, max(now, after.blocked_until))
    return RecordUpdate(
        filler, record, replace(revised, note=note, past_blocks=spans), tuple(events.values())
    )


def _find_excuse(orders: KnownOrders, revoked: RevocableBlocks, excuses: Sequence[Excuse]) -> Excuse | None:
    """Return the newest excuse that covers a fade from before the last revoked block."""
    last_deadline = max(block.last_deadline for block in revoked)
    fades = [fade for fade in orders.excused if fade.deadline <= last_deadline]
    covering = [
        excuse for excuse in excuses if any(excuse.covers_order(fade.order, fade.filler) for fade in fades)
    ]
    return max(covering, key=lambda excuse: excuse.id, default=None)
