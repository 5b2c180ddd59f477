"""Keeps a run from acting on an incremental read, which lacks any row that was written late."""

from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action
from fadebreaker.services.sweep.classify import ClassifiedOrders
from fadebreaker.services.sweep.plan import RunPlan


def requires_complete_read(classified: ClassifiedOrders, plan: RunPlan) -> bool:
    """Other fillers' rows matter too: they decide whether there is an incident, and the fleet cap."""
    return classified.loaded_orders.is_incremental and (
        bool(classified.incident_update and classified.incident_update.events)
        or any(decision.action in (*ESCALATIONS, Action.WITHHELD) for decision in plan.decisions)
    )
