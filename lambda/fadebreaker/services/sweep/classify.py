"""Builds each filler's window from the loaded orders."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from fadebreaker.domain.decisions.block_spans import BlockSpans, ChainSpans
from fadebreaker.domain.decisions.scopes import list_chain_spans
from fadebreaker.domain.feed_health import FeedHealth
from fadebreaker.domain.incidents.bursts import Burst
from fadebreaker.services.records import Transaction
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.plan import FleetInput
from fadebreaker.services.sweep.reconcile import ReconciledFleet
from fadebreaker.services.sweep.start import Run


class ClassifiedOrders(Struct, frozen=True, kw_only=True):
    fleet_input: FleetInput
    loaded_orders: LoadedOrders  # those that the windows were built from
    block_spans: Mapping[str, BlockSpans]
    chain_spans: ChainSpans
    feed_health: FeedHealth | None = None
    bursts: Sequence[Burst] = ()  # those that detection examined
    incident_update: Transaction | None = None  # stores the changes that detection made to the controls


def classify_orders(run: Run, loaded_orders: LoadedOrders, fleet: ReconciledFleet) -> ClassifiedOrders:
    controls, policy = fleet.fleet_record.controls, run.context.policy
    fleet_input = FleetInput(
        fleet_windows=loaded_orders.build_windows(controls, run.now, policy),
        controls=controls,
        now=run.now,
        policy=policy,
        addresses=fleet.addresses,
        filler_names=fleet.filler_names,
    )
    block_spans = {filler: record.block_spans for filler, record in fleet.records.items()}
    chain_spans = {
        filler: {chain.chain_id: list_chain_spans(chain) for chain in record.state.chains}
        for filler, record in fleet.records.items()
        if record.state.chains
    }
    return ClassifiedOrders(
        fleet_input=fleet_input, loaded_orders=loaded_orders, block_spans=block_spans, chain_spans=chain_spans
    )
