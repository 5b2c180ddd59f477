"""Finds why two deciders disagree about a filler, by deciding again with the other's inputs substituted."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.formatting import format_duration
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.block_spans import BlockSpans, is_blocked_at
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.orders.classification import OrderClassification, classify_orders
from fadebreaker.domain.orders.order import Order, deduplicate_orders, resolve_filler
from fadebreaker.services.comparison.pairing import Cause, Diagnosis, are_spans_equivalent
from fadebreaker.services.policy_changes import list_changed_settings
from fadebreaker.services.records import FillerRecord
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.plan import FleetInput, plan_run


class Scenario(Struct, frozen=True, kw_only=True):
    """The inputs of one decision about one filler."""

    filler: str
    orders: LoadedOrders  # this filler's only
    state: FillerState
    controls: FleetControls
    policy: Policy
    now: int
    prevented_spans: BlockSpans = ()  # orders posted in these are dropped
    ignored_classification: OrderClassification | None = None
    waits_for_loads: bool = True

    def decide_state(self) -> FillerState:
        coverage, state = self.orders.coverage, self.state
        ignored = {self.ignored_classification}
        if not self.waits_for_loads:
            ignored.add(OrderClassification.PENDING)
            coverage = replace(coverage, loaded_through=self.now)
            # The watermarks are then derived from the previous run's time, as for a row of the cron.
            state = replace(state, recovery_updated_at=0, evaluated_order_count=0)
        classifications = classify_orders(self.orders.rows, self.orders.coverage, self.policy)
        rows = [
            order
            for order, classification in zip(self.orders.rows, classifications, strict=True)
            if classification not in ignored and not is_blocked_at(self.prevented_spans, order.posted_at)
        ]
        orders = replace(self.orders, rows=rows, coverage=coverage)
        fleet_input = FleetInput(
            fleet_windows=orders.build_windows(self.controls, self.now, self.policy),
            controls=self.controls,
            now=self.now,
            policy=self.policy,
        )
        decisions = plan_run(fleet_input, {self.filler: FillerRecord(state=state)}).decisions
        return decisions[0].state if decisions else state


class Substitution(Struct, frozen=True):
    """One respect in which the enforced decider's scenario differs from the shadow's."""

    cause: Cause
    fields: Mapping[str, Any]


def group_orders(loaded_orders: LoadedOrders, fillers: Collection[str]) -> dict[str, LoadedOrders]:
    rows: defaultdict[str | None, list[Order]] = defaultdict(list)
    for order in loaded_orders.rows if fillers else ():
        rows[resolve_filler(order, loaded_orders.directory)].append(order)
    return {
        filler: replace(loaded_orders, rows=deduplicate_orders(rows[filler]), invalid=0) for filler in fillers
    }


def are_blocks_equivalent(first: FillerState, second: FillerState, now: int, tolerance_seconds: int) -> bool:
    """Whether neither state is blocked, or their latest blocks are the same."""
    first_span, second_span = (
        (state.block_started_at, max(state.blocked_until, state.window_start)) for state in (first, second)
    )
    return not (first.is_blocked(now) or second.is_blocked(now)) or are_spans_equivalent(
        (first_span,), (second_span,), tolerance_seconds
    )


def diagnose_difference(
    scenario: Scenario,
    substitutions: Sequence[Substitution],
    enforced_state: FillerState,
    *,
    at: int,
    tolerance_seconds: int,
) -> Diagnosis | None:
    """Return the first substitution that reproduces `enforced_state` alone, or else the first necessary one.

    None if the cause is not among them: all of them together do not reproduce it, or none is needed.
    """

    def reproduces(*applied: Substitution) -> bool:
        fields = {name: value for each in applied for name, value in each.fields.items()}
        state = replace(scenario, **fields).decide_state()
        return are_blocks_equivalent(state, enforced_state, scenario.now, tolerance_seconds)

    if reproduces() or not reproduces(*substitutions):
        return None
    others: list[Substitution] = []
    if not (found := next((each for each in substitutions if reproduces(each)), None)):
        others = list(substitutions)
        for each in reversed(substitutions):
            if reproduces(*(remaining := [other for other in others if other is not each])):
                others = remaining
        found, *others = others
    detail = ""
    if found.cause is Cause.EARLIER_DIFFERENCE:
        detail = _describe_states(found.fields["state"], scenario.state)
    elif found.cause is Cause.POLICY_SETTING:
        changed = list_changed_settings(scenario.policy, found.fields["policy"])
        decisive = [
            name
            for name, (_, value) in changed.items()
            if reproduces(
                *others, replace(found, fields={"policy": replace(scenario.policy, **{name: value})})
            )
        ]
        detail = ", ".join(decisive or changed)
    return Diagnosis(at, scenario.filler, found.cause, detail)


def _describe_states(enforced: FillerState, shadow: FillerState) -> str:
    if enforced.level != shadow.level:
        return f"level {enforced.level} against {shadow.level}"
    if gap_seconds := abs(enforced.window_start - shadow.window_start):
        has_both = enforced.window_start and shadow.window_start
        return f"the previous blocks ended {format_duration(gap_seconds)} apart" if has_both else ""
    return ""
