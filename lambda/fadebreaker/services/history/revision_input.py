"""Reads the part of the order history that revocation needs."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import get_deadline_range, prune_blocks
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.domain.orders.history import HistoryEntries, HistoryEntry
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.items import list_buckets
from fadebreaker.services.history.reading import get_history_index, load_history, read_fleet_record
from fadebreaker.services.records import FillerRecord
from fadebreaker.services.revocation import RevisionInput


def get_revisable_deadlines(record: FillerRecord, now: int, policy: Policy) -> range:
    """Include those of the blocks that a withdrawal would reinstate."""
    if undo := record.get_valid_undo():
        record = undo.restore_fields(record)
    return get_deadline_range(record.state, prune_blocks(record.revocable_blocks, now, policy), now, policy)


def load_revision_input(
    context: AppContext,
    records: Mapping[str, FillerRecord],
    *,
    since: int,
    now: int,
    coverage: Coverage,
    new_entries: HistoryEntries = frozendict(),
) -> RevisionInput:
    """Read the orders of `records` from `since`. `new_entries` need not be stored, as in a preview."""
    fleet_record = read_fleet_record(context)
    buckets = list_buckets(since, get_history_index(fleet_record).recorded_at)
    history = load_history(context, fleet_record, buckets)
    entries_by_id: defaultdict[str, list[HistoryEntry]] = defaultdict(list)
    for entry in (history.entries | dict(new_entries)).values():
        entries_by_id[entry.filler].append(entry)
    return RevisionInput(
        entries={
            filler: [entry for owner in {filler, *record.former_ids} for entry in entries_by_id[owner]]
            for filler, record in records.items()
        },
        readable_from=max([since, *(end for _, end in history.unreadable_spans)]),
        run_time=now,
        # A live block rests on every message, also one that a sweep does not trust yet.
        coverage=replace(
            coverage, reported_through=now, biased_chains=frozenset(), biased_addresses=frozenset()
        ),
    )
