"""Commits a run's decisions in batches, and decides again after a write conflict."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.retry import retry_on_conflict
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.domain.events import EventType
from fadebreaker.services.context import AppContext
from fadebreaker.services.publishing import commit_and_publish
from fadebreaker.services.records import FillerRecord, FleetRecord, Transaction
from fadebreaker.services.sweep.plan import FillerDecision, FleetInput, RunPlan, plan_run

_EVALUATION_WRITE_COUNT = 16  # more items of evaluations than the 4 MB of a transaction can hold


class CommitResult(Struct, frozen=True, kw_only=True):
    records: Mapping[str, FillerRecord]  # as last read
    committed: list[FillerDecision]
    uncommitted: list[FillerDecision]
    block_limit: int
    filler_count: int
    is_interrupted: bool = False  # the controls changed, so the remaining decisions were not stored

    @property
    def decisions(self) -> list[FillerDecision]:
        return [*self.committed, *self.uncommitted]


def commit_decisions(
    context: AppContext,
    fleet_input: FleetInput,
    fleet_record: FleetRecord,
    records: Mapping[str, FillerRecord],
    plan: RunPlan | None = None,
    *,
    write: bool,
) -> CommitResult:
    """`fleet_record` must have been read before `records`, so that every block is in one or the other.

    `plan` is the result of `plan_run` for `records`, if the caller already has it.
    """
    version = fleet_input.controls.version
    fleet_record = replace(fleet_record, controls=fleet_input.controls)
    committed: list[FillerDecision] = []
    initial_reads = [(fleet_record, records, plan)]

    def commit_remaining() -> CommitResult:
        store = context.store
        fleet_record, records, plan = (
            initial_reads.pop() if initial_reads else (store.get_fleet_record(), store.list_records(), None)
        )
        plan = plan or plan_run(fleet_input, records, committed={decision.filler for decision in committed})
        chain_block_count = sum(decision.count_chain_events(EventType.BLOCK) for decision in plan.decisions)
        block_limit = commit_limit = fleet_record.blocks_started + plan.block_quota + chain_block_count
        if chain_block_count:  # a chain's cap has no counter, so any concurrent block is a conflict
            commit_limit = fleet_record.blocks_started + _count_new_blocks(plan.decisions)
        is_interrupted = write and fleet_record.controls.version != version
        should_commit = write and not is_interrupted
        for batch in _split_into_batches(context, plan.decisions) if should_commit else ():
            if updates := [decision.update for decision in batch if decision.update]:
                transaction = Transaction(
                    controls_version=version,
                    updates=updates,
                    new_block_count=_count_new_blocks(batch),
                    block_limit=commit_limit,
                )
                commit_and_publish(context, transaction)
            committed.extend(batch)
        return CommitResult(
            records=records,
            committed=committed,
            uncommitted=[] if should_commit else plan.decisions,
            block_limit=block_limit,
            filler_count=plan.filler_count,
            is_interrupted=is_interrupted,
        )

    return retry_on_conflict(commit_remaining)


def _count_new_blocks(decisions: Sequence[FillerDecision]) -> int:
    return sum(
        (decision.action is Action.BLOCK) + decision.count_chain_events(EventType.BLOCK)
        for decision in decisions
    )


def _split_into_batches(
    context: AppContext, decisions: Sequence[FillerDecision]
) -> Iterator[list[FillerDecision]]:
    groups: list[tuple[list[FillerDecision], int]] = []  # each with its write count
    evaluations = []
    for decision in decisions:
        if decision.update and not context.store.requires_row_write(decision.update):
            evaluations.append(decision)
        else:
            groups.append(([decision], decision.update.write_count if decision.update else 0))
    if evaluations:
        groups.append((evaluations, _EVALUATION_WRITE_COUNT))
    batch: list[FillerDecision] = []
    batch_write_count = 0
    for group, write_count in groups:
        if batch_write_count + write_count > context.settings.max_commit_writes:
            yield batch
            batch, batch_write_count = [], 0
        batch += group
        batch_write_count += write_count
    yield batch
