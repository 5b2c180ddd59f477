"""Keeps a run from acting on an incremental read, which lacks any row that was written late."""

from collections.abc import Iterable

from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action
from fadebreaker.domain.events import EventType
from fadebreaker.services.history.reading import get_history_index
from fadebreaker.services.records import FillerRecord
from fadebreaker.services.sweep.classify import ClassifiedOrders
from fadebreaker.services.sweep.plan import RunPlan
from fadebreaker.services.sweep.start import Run


def requires_complete_read(
    run: Run, classified: ClassifiedOrders, plan: RunPlan, records: Iterable[FillerRecord]
) -> bool:
    """Other fillers' rows matter too: they decide whether there is an incident, and the fleet cap.

    The live handler, and a run that decides again after a write conflict, block without a complete read.
    The next run makes it, and revokes the block if late rows refute it.
    """
    checkpoint = get_history_index(run.fleet_record).checkpoint
    unverified_times = range(checkpoint.scanned_at + 1 if checkpoint else 0, run.now + 1)
    return classified.loaded_orders.is_incremental and (
        bool(classified.incident_update and classified.incident_update.events)
        or any(
            scope.block_started_at in unverified_times
            for record in records
            for scope in (record.state, *record.state.chains)
        )
        or any(
            decision.action in (*ESCALATIONS, Action.WITHHELD)
            or decision.count_chain_events(EventType.BLOCK, EventType.WITHHELD, EventType.CHAIN_FAILURE)
            for decision in plan.decisions
        )
    )
