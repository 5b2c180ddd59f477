"""The scheduled run. `fadebreaker.bootstrap` chooses its stages once, so it has no modes."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.services.context import AppContext
from fadebreaker.services.sweep.classify import ClassifiedOrders, classify_orders
from fadebreaker.services.sweep.commit import commit_decisions
from fadebreaker.services.sweep.detect import apply_incidents, commit_incidents
from fadebreaker.services.sweep.last_run import FinishedRun, finish_run
from fadebreaker.services.sweep.load import LoadedOrders, load_orders
from fadebreaker.services.sweep.maintenance import start_due_maintenance
from fadebreaker.services.sweep.plan import RunPlan, plan_run
from fadebreaker.services.sweep.reconcile import ReconciledFleet, reconcile_fleet
from fadebreaker.services.sweep.report import RunReport, ShadowReport
from fadebreaker.services.sweep.revise import add_revision_input
from fadebreaker.services.sweep.start import Run, start_run
from fadebreaker.services.sweep.summary import build_run_report, build_skipped_report
from fadebreaker.services.sweep.verify import requires_complete_read

type CompareDeciders = Callable[[LoadedOrders, FinishedRun], ShadowReport | None]


def _skip_comparison(_: Run) -> CompareDeciders:
    return lambda *_: None


class SweepStages(Struct, frozen=True, kw_only=True):
    """The stages that live mode, a shadow policy or a dry-run stack replaces."""

    start_run: Callable[[AppContext, bool], Run] = start_run
    prepare_comparison: Callable[[Run], CompareDeciders] = _skip_comparison
    load_orders: Callable[[Run], LoadedOrders] = load_orders
    reconcile_fleet: Callable[[Run, LoadedOrders], ReconciledFleet] = reconcile_fleet
    classify_orders: Callable[[Run, LoadedOrders, ReconciledFleet], ClassifiedOrders] = classify_orders


def run_sweep(context: AppContext, stages: SweepStages, *, is_preview: bool) -> RunReport:
    run = start_due_maintenance(stages.start_run(context, is_preview))
    if run.is_redundant:
        return build_skipped_report(run)
    compare_deciders = stages.prepare_comparison(run)
    loaded_orders = stages.load_orders(run)
    fleet = stages.reconcile_fleet(run, loaded_orders)
    classified, plan = _decide_fleet(run, stages, loaded_orders, fleet)
    if requires_complete_read(run, classified, plan, fleet.records.values()):
        loaded_orders = stages.load_orders(replace(run, reads_all_rows=True))
        classified, plan = _decide_fleet(run, stages, loaded_orders, fleet)
    classified = commit_incidents(run, classified)
    result = commit_decisions(
        run.context,
        classified.fleet_input,
        fleet.fleet_record,
        fleet.records,
        plan,
        write=run.stores_decisions and not loaded_orders.lacks_orders,
    )
    finished = finish_run(run, classified, result)
    return build_run_report(run, finished, fleet.warnings, compare_deciders(loaded_orders, finished))


def _decide_fleet(
    run: Run, stages: SweepStages, loaded_orders: LoadedOrders, fleet: ReconciledFleet
) -> tuple[ClassifiedOrders, RunPlan]:
    classified = apply_incidents(run, stages.classify_orders(run, loaded_orders, fleet))
    fleet_input = add_revision_input(run, classified, classified.fleet_input, fleet.records)
    return replace(classified, fleet_input=fleet_input), plan_run(fleet_input, fleet.records)
