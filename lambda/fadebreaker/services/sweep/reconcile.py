"""Corrects stored records before a sweep decides: time units, names, and transfers of state to new ids."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.errors import WriteConflictError
from fadebreaker.common.redaction import format_display_names
from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.events import SWEEP_ACTOR, AuditEvent, EventType
from fadebreaker.domain.orders.names import find_newest_names
from fadebreaker.services.ports import MAX_COMMIT_WRITES
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.records import (
    ADDRESS_SUFFIX_LENGTH,
    FillerRecord,
    FleetRecord,
    RecordUpdate,
    Transaction,
)
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.start import Run
from fadebreaker.services.sweep.transfers import AddressSuffixes, TransferPlanner

_MAX_ADDRESS_COUNT = 1000  # keeps a record far below DynamoDB's item limit
_GROUPS_PER_COMMIT = MAX_COMMIT_WRITES // 6  # a transfer is two logged changes of three writes each


class ReconciledFleet(Struct, frozen=True):
    fleet_record: FleetRecord
    records: dict[str, FillerRecord]
    addresses: AddressSuffixes
    filler_names: Mapping[str, str]
    warnings: list[str]


def group_addresses(directory: Mapping[str, str]) -> AddressSuffixes:
    suffixes: defaultdict[str, list[str]] = defaultdict(list)
    for address, filler in directory.items():
        suffixes[filler].append(address[-ADDRESS_SUFFIX_LENGTH:])
    return {filler: tuple(sorted(values)[:_MAX_ADDRESS_COUNT]) for filler, values in suffixes.items()}


def reconcile_fleet(run: Run, loaded_orders: LoadedOrders) -> ReconciledFleet:
    """Read every record. If the run stores no decision, the corrections apply only to the returned values."""
    context, fleet_record, now, write = run.context, run.fleet_record, run.now, run.stores_decisions
    addresses = group_addresses(loaded_orders.directory)
    filler_names = find_newest_names(loaded_orders.rows, loaded_orders.directory, now)
    store, warnings = context.store, dict[str, None]()
    initial_reads = [loaded_orders.get_records]

    def commit_corrections() -> ReconciledFleet:
        nonlocal fleet_record, write
        records = initial_reads.pop()() if initial_reads else store.list_records()
        planner = TransferPlanner(records, fleet_record.controls, now, context.policy)
        plan = planner.plan_transfers(addresses, loaded_orders.rows)
        transferred_ids = {update.filler for group in plan.groups for update in group}
        repairs = _plan_repairs(records, records.keys() - transferred_ids, addresses, filler_names, now)
        groups = [*plan.groups, *repairs]
        updates = [update for group in groups for update in group]
        names = format_display_names(update.filler for update in updates)
        warnings.update(
            {
                f"{names[update.filler]}: {update.events[0].reason}": None
                for update in updates
                if update.events
            }
        )
        version, controls = (
            fleet_record.controls.version,
            replace(fleet_record.controls, excuses=plan.excuses, maintenance=plan.maintenance),
        )
        if not (write and (groups or controls != fleet_record.controls)):
            records |= {update.filler: update.record for update in updates}
            return ReconciledFleet(
                replace(fleet_record, controls=controls), records, addresses, filler_names, list(warnings)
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
        return ReconciledFleet(fleet_record, store.list_records(), addresses, filler_names, list(warnings))

    return retry_on_conflict(commit_corrections)


def _plan_repairs(
    records: Mapping[str, FillerRecord],
    fillers: Iterable[str],
    addresses: AddressSuffixes,
    filler_names: Mapping[str, str],
    now: int,
) -> Iterator[list[RecordUpdate]]:
    """Yield an update for each record that has converted times, or outdated addresses or name."""
    for filler in fillers:
        record = records[filler]
        suffixes, name = addresses.get(filler, record.addresses), filler_names.get(filler, record.name)
        events: tuple[AuditEvent, ...] = ()
        if record.converted:
            event = AuditEvent(
                at=now,
                event=EventType.REPAIR,
                by=SWEEP_ACTOR,
                reason=f"converted {', '.join(record.converted)} to seconds",
                filler=filler,
                before=record.state,
                after=record.state,
            )
            events = (event,)
        if events or ((suffixes, name) != (record.addresses, record.name) and not record.unreadable):
            yield [
                RecordUpdate(
                    filler, record, replace(record, addresses=suffixes, name=name, converted=()), events
                )
            ]
