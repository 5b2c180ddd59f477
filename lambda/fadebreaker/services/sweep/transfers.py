"""Plans the transfer of state to a filler's new id. No I/O.

The quoting service looks a block up by the full id. So an id that orders name keeps its state, and the new
id inherits a copy. State moves only from an id that the directory alone gave, together with its orders.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.credentials import strip_credentials
from fadebreaker.common.redaction import format_display_names
from fadebreaker.domain.controls import Excuse, FleetControls
from fadebreaker.domain.decisions.block_spans import add_span
from fadebreaker.domain.decisions.manual_transitions import apply_unblock
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import INITIAL_STATE, FillerState, normalize_state
from fadebreaker.domain.decisions.transfer import get_block_end, merge_states, should_inherit
from fadebreaker.domain.events import SWEEP_ACTOR, AuditEvent, EventType
from fadebreaker.domain.maintenance import MaintenanceSchedule
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.records import ADDRESS_SUFFIX_LENGTH, FillerRecord, RecordUpdate

_MAX_INHERITED_COUNT = 16
_MAX_FORMER_ID_COUNT = 3

type AddressSuffixes = Mapping[str, tuple[str, ...]]


class TransferPlan(Struct, frozen=True):
    groups: list[list[RecordUpdate]]  # each must be stored atomically, and has two events
    excuses: tuple[Excuse, ...]
    maintenance: tuple[MaintenanceSchedule, ...]


class TransferPlanner:
    def __init__(
        self, records: Mapping[str, FillerRecord], controls: FleetControls, now: int, policy: Policy
    ) -> None:
        self._records, self._controls, self._now, self._policy = records, controls, now, policy
        self._groups: list[list[RecordUpdate]] = []
        self._excuses = list(controls.excuses)
        self._schedules = {(schedule.id, schedule.filler): schedule for schedule in controls.maintenance}

    def plan_transfers(self, addresses: AddressSuffixes, rows: Sequence[Order]) -> TransferPlan:
        """`addresses` are the directory's. A record changes at most once, so a chain takes several runs."""
        named_ids = {row.filler_id for row in rows} - {""}
        successors = _find_successors(self._records, addresses)
        for old_id, new_id in successors.items():
            is_named = old_id in named_ids or bool(self._records[old_id].quoted_addresses)
            self._plan_address_move(old_id, new_id, addresses[new_id], is_named=is_named)
        fillers = (self._records.keys() | named_ids) - successors.keys() - set(successors.values())
        for filler, siblings, sources in _iterate_siblings(fillers, self._records, rows):
            self._plan_inheritance(filler, siblings, sources)
        return TransferPlan(self._groups, tuple(self._excuses), tuple(self._schedules.values()))

    def _get_record(self, filler: str) -> FillerRecord:
        return self._records.get(filler, FillerRecord())

    def _get_state(self, filler: str) -> FillerState:
        state = self._get_record(filler).state
        return normalize_state(state, self._now, self._policy, self._controls.fleet_reset_at)

    def _plan_address_move(
        self, old_id: str, new_id: str, addresses: tuple[str, ...], *, is_named: bool
    ) -> None:
        old_record, old_state, new_record = (
            self._records[old_id],
            self._get_state(old_id),
            self._get_record(new_id),
        )
        names = format_display_names([old_id, new_id])
        if is_named:
            old_reason = f"its addresses moved to {names[new_id]}, which inherited its state"
            if get_block_end(old_state) not in new_record.inherited_ends:
                new_record = self._inherit_record(new_id, old_id)
            old_record = replace(old_record, addresses=())
            self._copy_excuses(old_id, new_id)
            self._copy_schedules(old_id, new_id)
        else:
            old_reason = f"its addresses and state moved to {names[new_id]}"
            state = merge_states(old_state, self._get_state(new_id), self._now)
            is_old_later = get_block_end(old_state) >= get_block_end(new_record.state)
            former_ids = self._list_former_ids(old_id)
            new_record = replace(
                old_record if is_old_later else new_record, state=state, former_ids=former_ids
            )
            old_record = FillerRecord(note=old_reason)
            self._excuses = [
                replace(excuse, filler=new_id) if excuse.filler == old_id else excuse
                for excuse in self._excuses
            ]
            self._copy_schedules(old_id, new_id)
            self._schedules = {key: value for key, value in self._schedules.items() if value.filler != old_id}
        # Rows without a filler id now count for `new_id`, and one of the two ids has counted them already.
        states = (old_state, self._get_state(new_id))
        state = replace(
            new_record.state,
            in_flight_watermark=max(counted.in_flight_watermark for counted in states),
            recovery_watermark=max(counted.recovery_watermark for counted in states),
        )
        new_record = replace(new_record, state=state, addresses=addresses)
        new_reason = f"took over the addresses and state of {names[old_id]}"
        self._groups.append(
            [
                self._build_update(new_id, new_record, new_reason),
                self._build_update(old_id, old_record, old_reason),
            ]
        )

    def _plan_inheritance(self, filler: str, siblings: Sequence[str], sources: Sequence[str]) -> None:
        """`siblings` differ from `filler` in credentials alone; `sources` also share an address with it."""
        record, state = self._get_record(filler), self._get_state(filler)
        if not state.evaluation_watermark:
            for source in sources:
                self._copy_excuses(source, filler)
                self._copy_schedules(source, filler)
        if candidates := [source for source in sources if self._can_inherit(filler, source)]:
            source = max(candidates, key=lambda candidate: get_block_end(self._get_state(candidate)))
            source_state, verb = self._get_state(source), "inherited the state"
            ends = dict.fromkeys(
                (*record.inherited_ends, source_state.window_start, get_block_end(source_state))
            )
            record = replace(
                self._inherit_record(filler, source), inherited_ends=tuple(ends)[-_MAX_INHERITED_COUNT:]
            )
        elif revoked_sibling := self._find_revoked_origin(filler, siblings):
            source, verb = revoked_sibling, "lost the revoked block"
            origin = self._get_state(source)
            state = apply_unblock(state, self._now, min(state.level, origin.level))
            record = replace(record, state=replace(state, probation=origin.probation), revocable_blocks=())
        else:
            return
        names = format_display_names([filler, *siblings])
        reason = f"{names[filler]} {verb} of {names[source]}, which differs only in its credentials"
        update = self._build_update(filler, replace(record, note=reason), reason)
        source_event = self._build_update(source, self._records[source], reason).events[0]
        self._groups.append([replace(update, events=(*update.events, source_event))])

    def _can_inherit(self, filler: str, source: str) -> bool:
        """A block is inherited once, so that a later command or revocation is not undone."""
        state, source_state = self._get_state(filler), self._get_state(source)
        end = get_block_end(source_state)
        if end in self._get_record(filler).inherited_ends:
            return False
        # A copy must not return to the id that it came from.
        is_copy = end in self._get_record(source).inherited_ends
        return not (is_copy and state.evaluation_watermark) and should_inherit(state, source_state, self._now)

    def _find_revoked_origin(self, filler: str, siblings: Sequence[str]) -> str | None:
        """Return the sibling from which `filler` inherited its automatic block, if that was revoked there."""
        state = self._get_state(filler)
        end = state.blocked_until
        if end <= self._now or state.has_manual_end or end not in self._get_record(filler).inherited_ends:
            return None
        origins = {
            sibling: self._get_state(sibling)
            for sibling in siblings
            if end not in self._get_record(sibling).inherited_ends
        }
        if any(origin.is_blocked(self._now) or origin.is_window_reset for origin in origins.values()):
            return None
        return max(origins, key=lambda sibling: origins[sibling].last_evaluated_at, default=None)

    def _inherit_record(self, filler: str, source: str) -> FillerRecord:
        record, source_state, now = self._get_record(filler), self._get_state(source), self._now
        own_state = self._get_state(filler)
        state = merge_states(own_state, source_state, now)
        # The inherited spans start now, because `filler` was free to win orders until now.
        if (span := state.manual_block) and span != own_state.manual_block:
            state = replace(state, manual_block=(min(now, span[1]), span[1]))
        if (end := state.window_start) > max(own_state.window_start, state.block_started_at):
            record = replace(record, past_blocks=add_span(record.past_blocks, min(now, end), end))
        if not own_state.window_start:  # otherwise a revocation would restore a window that was scored
            record = replace(record, revocable_blocks=self._records[source].revocable_blocks)
        return replace(record, state=state, former_ids=self._list_former_ids(source))

    def _list_former_ids(self, source: str) -> tuple[str, ...]:
        return (*self._records[source].former_ids, source)[-_MAX_FORMER_ID_COUNT:]

    def _copy_excuses(self, source: str, filler: str) -> None:
        """A copy keeps the id, so that one withdrawal removes both."""
        since = self._now - self._policy.window_seconds
        for excuse in self._controls.excuses:
            copy = replace(excuse, filler=filler)
            if excuse.filler == source and excuse.is_in_force(since) and copy not in self._excuses:
                self._excuses.append(copy)

    def _copy_schedules(self, source: str, filler: str) -> None:
        """A copy keeps the id, so that one cancellation removes both."""
        for schedule in self._controls.maintenance:
            if schedule.filler == source and not schedule.is_finished(self._now):
                self._schedules.setdefault((schedule.id, filler), replace(schedule, filler=filler))

    def _build_update(self, filler: str, record: FillerRecord, reason: str) -> RecordUpdate:
        stored_record = self._get_record(filler)
        event = AuditEvent(
            at=self._now,
            event=EventType.TRANSFER,
            by=SWEEP_ACTOR,
            reason=reason,
            filler=filler,
            before=stored_record.state,
            after=record.state,
        )
        record = replace(record, converted=(), version_token=stored_record.version_token)
        return RecordUpdate(filler, stored_record, record, (event,))


def _find_successors(records: Mapping[str, FillerRecord], addresses: AddressSuffixes) -> dict[str, str]:
    """Map each id that has no address left to the new id whose addresses all came from it."""
    previous_owners = {
        suffix: filler
        for filler, record in sorted(records.items(), key=lambda item: item[1].state.last_evaluated_at)
        if filler not in addresses
        # Without a directory, a filler's id is its address.
        for suffix in record.addresses or (filler[-ADDRESS_SUFFIX_LENGTH:],)
    }
    successors: dict[str, str] = {}
    for filler, suffixes in addresses.items():
        if previous_owners and not (filler in records and records[filler].addresses):
            owner, *other_owners = {previous_owners.get(suffix) for suffix in suffixes}
            if owner and not other_owners and records[owner].state != INITIAL_STATE:
                successors.setdefault(owner, filler)
    return successors


def _iterate_siblings(
    fillers: set[str], records: Mapping[str, FillerRecord], rows: Sequence[Order]
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield each id with the ids that differ from it in credentials alone, and those it can inherit from.

    An id inherits only while it has orders, and only from an id that has quoted with one of their addresses.
    """
    ids_by_url: defaultdict[str, list[str]] = defaultdict(list)
    for filler in sorted(fillers):
        ids_by_url[strip_credentials(filler)].append(filler)
    families = [ids for ids in ids_by_url.values() if len(ids) > 1]
    row_suffixes: dict[str, set[str]] = {filler: set() for family in families for filler in family}
    for row in rows if families else ():
        if row.address and row.filler_id in row_suffixes:
            row_suffixes[row.filler_id].add(row.address[-ADDRESS_SUFFIX_LENGTH:])
    for family in families:
        for filler in family:
            siblings = [sibling for sibling in family if sibling != filler and sibling in records]
            sources = [
                sibling
                for sibling in siblings
                if not row_suffixes[filler].isdisjoint(
                    (*row_suffixes[sibling], *records[sibling].quoted_addresses, *records[sibling].addresses)
                )
            ]
            yield filler, siblings, sources
