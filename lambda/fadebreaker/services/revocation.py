"""Applies revocation to stored records: within a sweep, or at once after an operator's excuse."""

from collections.abc import Sequence
from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.controls import Excuse, FleetControls
from fadebreaker.domain.decisions.block_spans import truncate_spans
from fadebreaker.domain.decisions.fade_references import Corrections, match_corrections
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import list_referenced_fades, revoke_blocks
from fadebreaker.domain.decisions.state import normalize_state
from fadebreaker.domain.events import SWEEP_ACTOR, AuditEvent, EventType, RevocationCause
from fadebreaker.domain.orders.aggregation import FleetWindows
from fadebreaker.domain.orders.classification import EXCLUDED_STATUSES
from fadebreaker.services.audit_text import describe_revocation
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import MAX_COMMIT_WRITES
from fadebreaker.services.records import FillerRecord, RecordUpdate, Transaction


class RevocationResult(Struct, frozen=True, kw_only=True):
    events: list[AuditEvent]  # one `revoke` event per changed filler, with its state before and after
    still_blocked: list[str]  # manually, or by a block that has grounds
    without_evidence: list[str]  # the block is in force or still raises the level, and cannot be scored again


def revoke_record(
    filler: str,
    record: FillerRecord,
    controls: FleetControls,
    excuses: Sequence[Excuse],
    now: int,
    policy: Policy,
    *,
    fleet_windows: FleetWindows | None = None,
    by: str = SWEEP_ACTOR,
) -> RecordUpdate | None:
    """Return the update that removes the excused fades, and those that `fleet_windows` corrects."""
    if not (record.revocable_blocks or record.state.probation):
        return None
    corrections = _find_corrections(filler, record, fleet_windows) if fleet_windows else {}
    if not (excuses or corrections):
        return None
    before = normalize_state(record.state, now, policy, controls.fleet_reset_at)
    revocation = revoke_blocks(
        filler,
        before,
        record.revocable_blocks,
        excuses=excuses,
        corrections=corrections,
        later_counts=None if fleet_windows else _count_orders_since_block(record),
        now=now,
        policy=policy,
    )
    after = revocation.state
    if (after, revocation.remaining) == (before, record.revocable_blocks):
        return None
    updated_record = replace(record, state=after, revocable_blocks=revocation.remaining)
    if not revocation.revoked:
        return RecordUpdate(filler, record, updated_record)

    if revocation.excuse is None:
        cause = RevocationCause.CORRECTION
    else:
        cause = RevocationCause.EXCUSE if revocation.excuse in controls.excuses else RevocationCause.INCIDENT
    event = AuditEvent(
        at=now,
        event=EventType.REVOKE,
        by=by,
        reason=describe_revocation(revocation, cause),
        filler=filler,
        before=before,
        after=after,
        cause=cause,
        revoked_blocks=tuple(block.at for block in revocation.revoked),
    )
    # A block that stands keeps the note that gives its reason.
    note = (
        record.note if after.is_blocked(now) and after.blocked_until == before.blocked_until else event.reason
    )
    spans = truncate_spans(record.past_blocks, max(now, after.blocked_until))
    return RecordUpdate(filler, record, replace(updated_record, note=note, past_blocks=spans), (event,))


def _count_orders_since_block(record: FillerRecord) -> tuple[int, int]:
    """Return the fades and orders that the last run counted, if it followed the end of the last block."""
    if (details := record.details) is None or details.at < record.state.window_start:
        return 0, 0
    return details.scores.fade_count, details.scores.order_count


def _find_corrections(filler: str, record: FillerRecord, fleet_windows: FleetWindows) -> Corrections:
    """Only positive evidence corrects a fade: a missing, pending or unreadable row does not."""
    if not (fades := list_referenced_fades(record.state, record.revocable_blocks)):
        return {}
    window = fleet_windows.windows.get(filler)
    orders = window.list_all_orders() if window else []
    return match_corrections(
        fades,
        [each.order for each in orders if not (each.faded or each.order.is_unreadable)],
        [
            order
            for order in fleet_windows.unscored.get(filler, ())
            if order.status in EXCLUDED_STATUSES and not order.is_filled
        ],
    )


def revoke_excused_blocks(
    context: AppContext, controls: FleetControls, now: int, *, write: bool, by: str
) -> RevocationResult:
    """Revoke every block that `controls`, whose last excuse is new, leaves without grounds.

    Without `write`, only compute the result.
    """
    events: list[AuditEvent] = []

    def commit_revocations() -> dict[str, FillerRecord]:
        fleet_record, records = context.store.get_fleet_record(), context.store.list_records()
        # After a conflict the stored controls may be newer, and may have withdrawn the excuse.
        current = fleet_record.controls if write else controls
        policy = context.get_policy(fleet_record)
        excuses = current.list_excuses(policy)
        updates = [
            update
            for filler, record in sorted(records.items())
            if (update := revoke_record(filler, record, current, excuses, now, policy, by=by))
        ]
        for batch in batched(updates, MAX_COMMIT_WRITES // 3, strict=False):
            transaction = Transaction(controls_version=current.version, updates=batch)
            if write:
                context.store.commit(transaction)
            events.extend(transaction.events)
        return records | {update.filler: update.record for update in updates}

    result, excuse = (
        RevocationResult(events=events, still_blocked=[], without_evidence=[]),
        controls.excuses[-1],
    )
    for filler, record in sorted(retry_on_conflict(commit_revocations).items()):
        if excuse.filler not in (None, filler):
            continue
        state, block_ends = record.state, {block.blocked_until for block in record.revocable_blocks}
        if not state.is_blocked(now):
            if _has_ended_block_without_evidence(record, excuse):
                result.without_evidence.append(filler)
        elif state.has_manual_end or state.blocked_until in block_ends:
            result.still_blocked.append(filler)
        else:
            result.without_evidence.append(filler)
    return result


def _has_ended_block_without_evidence(record: FillerRecord, excuse: Excuse) -> bool:
    """Whether the last block still raises the level, and lies within a day of `excuse`."""
    state = record.state
    return (
        state.level > 0
        and not (record.revocable_blocks or state.is_window_reset)
        and state.window_start >= (excuse.start - DAY if excuse.order_ids else excuse.start)
        and state.block_started_at <= excuse.end + DAY
    )
