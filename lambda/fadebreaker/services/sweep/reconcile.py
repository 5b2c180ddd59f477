"""Corrects stored records before a sweep decides: converts time units, and transfers state to new ids."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.errors import WriteConflictError
from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.state import INITIAL_STATE
from fadebreaker.domain.events import AuditEvent
from fadebreaker.services.ports import MAX_COMMIT_WRITES
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.records import FillerRecord, FleetRecord, RecordUpdate, Transaction
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.start import Run

_SUFFIX_LENGTH = 8
_MAX_ADDRESS_COUNT = 1000  # keeps a record far below DynamoDB's item limit
_GROUPS_PER_COMMIT = MAX_COMMIT_WRITES // 6  # a transfer is two logged changes of three writes each

type AddressSuffixes = Mapping[str, tuple[str, ...]]


class ReconciledFleet(Struct, frozen=True):
    fleet_record: FleetRecord
    records: dict[str, FillerRecord]
    addresses: AddressSuffixes
    warnings: list[str]


def group_addresses(directory: Mapping[str, str]) -> AddressSuffixes:
    suffixes: defaultdict[str, list[str]] = defaultdict(list)
    for address, filler in directory.items():
        suffixes[filler].append(address[-_SUFFIX_LENGTH:])
    return {filler: tuple(sorted(values)[:_MAX_ADDRESS_COUNT]) for filler, values in suffixes.items()}


def reconcile_fleet(run: Run, loaded_orders: LoadedOrders) -> ReconciledFleet:
    """Read every record. If the run stores no decision, the corrections apply only to the returned values."""
    context, fleet_record, now, write = run.context, run.fleet_record, run.now, run.stores_decisions
    addresses = group_addresses(loaded_orders.directory)
    store, warnings = context.store, dict[str, None]()

    def commit_corrections() -> ReconciledFleet:
        nonlocal fleet_record, write
        records = store.list_records()
        transfers = _find_transfers(records, addresses)
        groups = list(_plan_updates(records, transfers, addresses, now))
        updates = [update for group in groups for update in group]
        names = format_display_names(update.filler for update in updates)
        warnings.update(
            {f"{names[each.filler]}: {event.reason}": None for each in updates for event in each.events}
        )
        version, controls = fleet_record.controls.version, _transfer_excuses(fleet_record.controls, transfers)
        if not (write and groups):
            records |= {update.filler: update.record for update in updates}
            return ReconciledFleet(
                replace(fleet_record, controls=controls), records, addresses, list(warnings)
            )
        try:
            if controls != fleet_record.controls:
                controls = replace(controls, version=version + 1)
                commit_and_publish(context, Transaction(controls_version=version, controls=controls))
                fleet_record = replace(fleet_record, controls=controls)
            for batch in batched(groups, _GROUPS_PER_COMMIT, strict=False):
                updates = [update for group in batch for update in group]
                commit_and_publish(context, Transaction(controls_version=controls.version, updates=updates))
        except WriteConflictError:
            # After a command, the sweep's own commit is rejected too, and reports the interruption.
            write = store.get_fleet_record().controls.version == fleet_record.controls.version
            raise
        return ReconciledFleet(fleet_record, store.list_records(), addresses, list(warnings))

    return retry_on_conflict(commit_corrections)


def _transfer_excuses(controls: FleetControls, transfers: Mapping[str, str]) -> FleetControls:
    excuses = tuple(
        replace(excuse, filler=excuse.filler and transfers.get(excuse.filler, excuse.filler))
        for excuse in controls.excuses
    )
    return replace(controls, excuses=excuses)


def _find_transfers(records: Mapping[str, FillerRecord], addresses: AddressSuffixes) -> dict[str, str]:
    """Map each id that has no address left to the new id whose addresses all came from it."""
    previous_owners = {
        suffix: filler
        for filler, record in sorted(records.items(), key=lambda item: item[1].state.last_evaluated_at)
        if filler not in addresses
        # Without a directory, a filler's id is its address.
        for suffix in record.addresses or (filler[-_SUFFIX_LENGTH:],)
    }
    transfers: dict[str, str] = {}
    for filler, suffixes in addresses.items():
        if previous_owners and not (filler in records and records[filler].addresses):
            owner, *other_owners = {previous_owners.get(suffix) for suffix in suffixes}
            if owner and not other_owners and records[owner].state != INITIAL_STATE:
                transfers.setdefault(owner, filler)
    return transfers


def _plan_updates(
    records: Mapping[str, FillerRecord], transfers: Mapping[str, str], addresses: AddressSuffixes, now: int
) -> Iterator[list[RecordUpdate]]:
    """Yield groups of changes, each of which must be stored atomically."""

    def build_update(filler: str, record: FillerRecord, event: str = "", reason: str = "") -> RecordUpdate:
        stored_record = records.get(filler, FillerRecord())
        record = replace(
            record,
            addresses=addresses.get(filler, record.addresses),
            converted=(),
            version_token=stored_record.version_token,
        )
        audit_event = AuditEvent(
            at=now,
            event=event,
            by="sweep",
            reason=reason,
            filler=filler,
            before=stored_record.state,
            after=record.state,
        )
        return RecordUpdate(filler, stored_record, record, (audit_event,) if event else ())

    names = format_display_names([*transfers, *transfers.values()])
    for old_id, new_id in transfers.items():
        record, new_id_state = records[old_id], records.get(new_id, FillerRecord()).state
        if new_id_state.has_manual_end and new_id_state.blocked_until > record.state.blocked_until:
            record = replace(
                record, state=replace(record.state, blocked_until=new_id_state.blocked_until, exempt_until=0)
            )
        transfer_note = f"its addresses and state moved to {names[new_id]}"
        yield [
            build_update(new_id, record, "transfer", f"took over the addresses and state of {names[old_id]}"),
            build_update(old_id, FillerRecord(note=transfer_note), "transfer", transfer_note),
        ]
    for filler in records.keys() - names.keys():
        record = records[filler]
        if record.converted:
            yield [
                build_update(filler, record, "repair", f"converted {', '.join(record.converted)} to seconds")
            ]
        elif addresses.get(filler, record.addresses) != record.addresses and not record.unreadable:
            yield [build_update(filler, record)]
