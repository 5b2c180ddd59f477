"""Finds why two deciders disagree about a filler, by deciding again with the other's inputs substituted."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.formatting import format_duration
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.block_spans import BlockSpans, is_blocked_at
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import was_chain_blocked
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action
from fadebreaker.domain.orders.classification import OrderClassification, UnfilledOrders, classify_orders
from fadebreaker.domain.orders.order import Order, deduplicate_orders, resolve_filler
from fadebreaker.services.comparison.pairing import Cause, Diagnosis, are_spans_equivalent
from fadebreaker.services.policy_changes import list_changed_settings
from fadebreaker.services.records import FillerRecord
from fadebreaker.services.sweep.commit import CommitResult
from fadebreaker.services.sweep.load import LoadedOrders
from fadebreaker.services.sweep.plan import FillerDecision, FleetInput, plan_run


class Scenario(Struct, frozen=True, kw_only=True):
    """The inputs of one decision about one filler. The defaults are the shadow's rules."""

    filler: str
    orders: LoadedOrders  # this filler's only
    state: FillerState
    controls: FleetControls
    policy: Policy
    now: int
    prevented_spans: BlockSpans  # orders posted in these are dropped
    unfilled_orders: UnfilledOrders | None = None  # None: as `orders.coverage` says
    scores_untimed_fills: bool = True
    limits_unscored_orders: bool = False  # unscored orders count towards `window_orders`
    waits_for_loads: bool = True

    def decide_state(self) -> FillerState:
        rows, coverage, state = self.orders.rows, self.orders.coverage, self.state
        ignored = set() if self.scores_untimed_fills else {OrderClassification.UNTIMED}
        if self.unfilled_orders:
            coverage = replace(coverage, ignores_unfilled=False)
            ignored |= {OrderClassification.NEVER_FILLED} if self.unfilled_orders == "ignore" else set()
        if self.limits_unscored_orders:
            rows = self._list_newest_orders()
        classifications = classify_orders(rows, coverage, self.policy)
        if not self.waits_for_loads:
            ignored.add(OrderClassification.PENDING)
            coverage = replace(coverage, loaded_through=self.now)
            # The watermarks are then derived from the previous run's time, as for a row of the cron.
            state = replace(state, recovery_updated_at=0, evaluated_order_count=0)
        rows = [
            order
            for order, classification in zip(rows, classifications, strict=True)
            if classification not in ignored
            and not is_blocked_at(self.prevented_spans, order.posted_at)
            and not (self.policy.chain_blocks and was_chain_blocked(state, order.chain_id, order.posted_at))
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

    def _list_newest_orders(self) -> list[Order]:
        """Return each address's newest `window_orders` orders, scored or not."""
        by_address: defaultdict[str, list[Order]] = defaultdict(list)
        for order in sorted(self.orders.rows, key=attrgetter("posted_at")):
            if order.deadline < self.now:
                by_address[order.address].append(order)
        return [order for orders in by_address.values() for order in orders[-self.policy.window_orders :]]


class Substitution(Struct, frozen=True):
    """One respect in which the enforced decider's scenario differs from the shadow's."""

    cause: Cause
    fields: Mapping[str, Any]


type Hypothesis = Sequence[Substitution]  # the enforced decider's whole scenario, in order of precedence


class EnforcedDecision(Struct, frozen=True, kw_only=True):
    """What is known of the enforced decider's latest decision about one filler."""

    at: int
    state: FillerState
    is_due: bool  # it needs a diagnosis even if the shadow did not start or extend a block in this run
    is_withheld: bool = False
    list_hypotheses: Callable[[Scenario], Iterable[Hypothesis]] = lambda _: ()
    default_cause: Cause | None = None  # if no hypothesis reproduces `state`


def diagnose_fillers(
    fillers: Iterable[str],
    get_enforced_decision: Callable[[FillerDecision], EnforcedDecision],
    loaded_orders: LoadedOrders,
    shadow_input: FleetInput,
    shadow_result: CommitResult,
    tolerance_seconds: int,
) -> Iterator[Diagnosis]:
    """`loaded_orders` includes the orders that the shadow's blocks would have prevented."""
    shadow_decisions = {decision.filler: decision for decision in shadow_result.decisions}
    group_orders = cache(partial(_group_orders, loaded_orders))
    for filler in fillers:
        record = shadow_result.records.get(filler, FillerRecord())
        shadow = shadow_decisions.get(filler) or FillerDecision(filler, record.state, record.state)
        enforced = get_enforced_decision(shadow)
        if not (enforced.is_due or shadow.action in ESCALATIONS) or _are_blocks_equivalent(
            shadow.state, enforced.state, shadow_input.now, tolerance_seconds
        ):
            continue
        if enforced.is_withheld or shadow.action is Action.WITHHELD:
            yield Diagnosis(enforced.at, filler, Cause.FLEET_CAP)
            continue
        scenario = Scenario(
            filler=filler,
            orders=replace(loaded_orders, rows=deduplicate_orders(group_orders()[filler]), invalid=0),
            state=shadow.before,
            controls=shadow_input.controls,
            policy=shadow_input.policy,
            now=shadow_input.now,
            prevented_spans=record.past_blocks,
        )
        for hypothesis in enforced.list_hypotheses(scenario):
            if diagnosis := _test_hypothesis(scenario, hypothesis, enforced, tolerance_seconds):
                yield diagnosis
                break
        else:
            if enforced.default_cause:
                yield Diagnosis(enforced.at, filler, enforced.default_cause)


def _group_orders(loaded_orders: LoadedOrders) -> Mapping[str | None, list[Order]]:
    by_filler: defaultdict[str | None, list[Order]] = defaultdict(list)
    for order in loaded_orders.rows:
        by_filler[resolve_filler(order, loaded_orders.directory)].append(order)
    return by_filler


def merge_fields(substitutions: Iterable[Substitution]) -> dict[str, Any]:
    return {name: value for substitution in substitutions for name, value in substitution.fields.items()}


def _are_blocks_equivalent(first: FillerState, second: FillerState, now: int, tolerance_seconds: int) -> bool:
    """Whether neither state is blocked, or their latest blocks are the same."""
    first_span, second_span = (
        (state.block_started_at, max(state.blocked_until, state.window_start)) for state in (first, second)
    )
    return not (first.is_blocked(now) or second.is_blocked(now)) or are_spans_equivalent(
        (first_span,), (second_span,), tolerance_seconds
    )


def _test_hypothesis(
    scenario: Scenario, hypothesis: Hypothesis, enforced: EnforcedDecision, tolerance_seconds: int
) -> Diagnosis | None:
    """Name the first substitution that reproduces `enforced.state` alone, or else the first necessary one.

    None if all substitutions together do not reproduce it, or if none is needed.
    """

    def reproduces_state(*substitutions: Substitution) -> bool:
        state = replace(scenario, **merge_fields(substitutions)).decide_state()
        return _are_blocks_equivalent(state, enforced.state, scenario.now, tolerance_seconds)

    if reproduces_state() or not reproduces_state(*hypothesis):
        return None
    others: list[Substitution] = []
    if not (decisive := next(filter(reproduces_state, hypothesis), None)):
        others = list(hypothesis)
        for substitution in reversed(hypothesis):
            if reproduces_state(*(remaining := [other for other in others if other is not substitution])):
                others = remaining
        decisive, *others = others
    detail = ""
    if decisive.cause is Cause.EARLIER_DIFFERENCE:
        detail = _describe_states(decisive.fields["state"], scenario.state)
    elif decisive.cause is Cause.POLICY_SETTING:
        changed_settings = list_changed_settings(scenario.policy, decisive.fields["policy"])
        decisive_names = [
            name
            for name, (_, value) in changed_settings.items()
            if reproduces_state(
                *others, replace(decisive, fields={"policy": replace(scenario.policy, **{name: value})})
            )
        ]
        detail = ", ".join(decisive_names or changed_settings)
    return Diagnosis(enforced.at, scenario.filler, decisive.cause, detail)


def _describe_states(enforced: FillerState, shadow: FillerState) -> str:
    if enforced.level != shadow.level:
        return f"level {enforced.level} against {shadow.level}"
    if enforced.window_start and shadow.window_start and enforced.window_start != shadow.window_start:
        gap_seconds = abs(enforced.window_start - shadow.window_start)
        return f"the previous blocks ended {format_duration(gap_seconds)} apart"
    return ""
