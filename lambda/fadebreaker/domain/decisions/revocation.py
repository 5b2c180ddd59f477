"""Makes each recent block's decision again on the corrected orders, and undoes those that it does not repeat.

The functions take one state and its orders, and do not depend on which orders that state is scored on.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.block_spans import truncate_spans
from fadebreaker.domain.decisions.policy import STANDARD, Policy
from fadebreaker.domain.decisions.probation import recompute_probation_score
from fadebreaker.domain.decisions.scopes import get_scope_state, is_attributed_to_chain, put_scope_state
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.decisions.state import FillerState, ProbationCheckpoint
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Decision, decide_transition
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow

_MAX_BLOCK_COUNT = 32  # keeps a filler's item, and a transaction of them, far below DynamoDB's limits


class _PriorState(FillerState, frozen=True, kw_only=True, omit_defaults=True):
    """Stored without the fields that have their default."""


class RevocableBlock(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An automatic block or extension, with every argument of its decision except the orders."""

    at: int
    blocked_until: int
    before: _PriorState
    policy: Policy = STANDARD
    loaded_through: int
    earliest_awaited_deadline: int = MAX_TIMESTAMP
    is_live: bool = False  # the live handler knows no overdue orders
    last_deadline: int  # an order with a later deadline is new, not late
    order_count: int  # of its window, including evicted orders

    @property
    def first_deadline(self) -> int:
        return self.at - self.policy.window_seconds


type RevocableBlocks = tuple[RevocableBlock, ...]


class KnownOrders(Struct, frozen=True, kw_only=True):
    """The orders of one state as they are known now, from `get_deadline_range`'s start."""

    scored: Sequence[ClassifiedOrder]  # clean fills, and fades that are not excused
    excused: Sequence[ClassifiedOrder] = ()
    pending_deadlines: Sequence[int] = ()
    excluded_deadlines: Sequence[int] = ()
    readable_from: int = 0  # orders with an earlier deadline may be missing

    def count_orders(self, start: int, end: int) -> int:
        deadlines = [classified.deadline for classified in (*self.scored, *self.excused)]
        deadlines += (*self.pending_deadlines, *self.excluded_deadlines)
        return sum(start <= deadline <= end for deadline in deadlines)


type OrderClassifier = Callable[[Policy], KnownOrders]  # a policy decides which orders are excluded


class Revision(Struct, frozen=True):
    state: FillerState
    remaining: RevocableBlocks
    revoked: RevocableBlocks


def record_block(
    blocks: RevocableBlocks,
    decision: Decision,
    window: SlidingWindow,
    *,
    now: int,
    loaded_through: int | None,
    overdue: OverdueOrders | None = None,
    policy: Policy,
) -> RevocableBlocks:
    """Append the block or extension that `decision` makes. `loaded_through` is None for a live block."""
    orders = window.list_all_orders()
    block = RevocableBlock(
        at=now,
        blocked_until=decision.state.blocked_until,
        before=_select_prior_state(decision.before),
        policy=policy,
        loaded_through=now if loaded_through is None else loaded_through,
        earliest_awaited_deadline=overdue.earliest_awaited_deadline if overdue else MAX_TIMESTAMP,
        is_live=loaded_through is None,
        last_deadline=max(orders[-1].deadline, min(loaded_through or 0, now - 1)),
        order_count=len(orders),
    )
    return (*prune_blocks(blocks, now, policy), block)[-_MAX_BLOCK_COUNT:]


def _select_prior_state(state: FillerState) -> _PriorState:
    """Omit the fields that neither decide a block nor are restored."""
    return _PriorState(
        **asdict(replace(state, last_evaluated_at=0, recovery_watermark=0, recovery_updated_at=0))
    )


def prune_blocks(blocks: RevocableBlocks, now: int, policy: Policy) -> RevocableBlocks:
    """A block stays revocable until it has been over for `window_seconds`."""
    return tuple(block for block in blocks if block.blocked_until >= now - policy.window_seconds)


def get_deadline_range(state: FillerState, blocks: RevocableBlocks, now: int, policy: Policy) -> range:
    """Return the deadlines of the orders that `blocks` and a recent probation score rest on."""
    probation = state.probation
    spans = [(block.first_deadline, block.last_deadline) for block in blocks]
    if probation and (blocks or probation.through >= now - policy.window_seconds):
        spans += [(checkpoint.through + 1, probation.through) for checkpoint in probation.checkpoints]
    for block in blocks:
        checkpoints = block.before.probation.checkpoints if block.before.probation else ()
        spans += [(checkpoint.through + 1, block.last_deadline) for checkpoint in checkpoints]
    return range(min(span[0] for span in spans), max(span[1] for span in spans) + 1) if spans else range(0)


def revise_blocks(
    state: FillerState,
    blocks: RevocableBlocks,
    classify: OrderClassifier,
    *,
    evaluated_through: int,
    now: int,
    policy: Policy,
) -> Revision:
    """Return `state` without the revoked blocks, and with its probation score recomputed. Idempotent.

    After a revocation, the fades with a deadline up to `evaluated_through` cause no block by themselves.
    """
    remaining: list[RevocableBlock] = []
    revoked: list[RevocableBlock] = []
    for chain_id in dict.fromkeys([*(block.before.chain_id for block in blocks), None]):
        scope_blocks = tuple(block for block in blocks if block.before.chain_id == chain_id)
        scope = get_scope_state(state, chain_id)
        revision = _revise_scope(scope, scope_blocks, classify, evaluated_through, now, policy)
        if revision.state != scope:
            spans = truncate_spans(scope.past_blocks, max(now, revision.state.blocked_until))
            state = put_scope_state(state, replace(revision.state, past_blocks=spans))
        remaining += revision.remaining
        revoked += revision.revoked
    remaining.sort(key=lambda block: (block.at, block.before.chain_id is None, block.before.chain_id))
    return Revision(state, tuple(remaining), tuple(revoked))


def _revise_scope(
    state: FillerState,
    blocks: RevocableBlocks,
    classify: OrderClassifier,
    evaluated_through: int,
    now: int,
    policy: Policy,
) -> Revision:
    states = [*(block.before for block in blocks), state]
    remaining, revoked = [], []
    undo = _Undo()
    for block in blocks:
        orders, max_level = classify(block.policy), block.policy.max_level
        stored = _recompute_probation(block.before, states, orders, block.policy)
        before, stored_level = undo.apply(stored, block.at, block.policy), min(stored.level + 1, max_level)
        # It must follow both from the state that it had, and from that state without the revoked blocks.
        decisions = [repeat_decision(block, prior, orders) for prior in {stored, before}]
        if all(decision is None or decision.action in ESCALATIONS for decision in decisions):
            remaining.append(replace(block, before=_select_prior_state(before)))
            undo = _Undo(stored_level - min(before.level + 1, max_level))
        else:
            revoked.append(block)
            undo = _Undo(stored_level - before.level, before, block.blocked_until)
    orders = classify(policy)
    if undo.before and state.window_start == undo.blocked_until:
        end = max(evaluated_through, revoked[-1].last_deadline)
        fade_deadlines = [order.deadline for order in orders.scored if order.faded and order.deadline <= end]
        state = replace(
            state,
            in_flight_watermark=undo.before.in_flight_watermark,
            tolerated_through=max(fade_deadlines, default=0),
        )
    state = _recompute_probation(undo.apply(state, now, policy), states, orders, policy)
    return Revision(state, tuple(remaining), tuple(revoked))


def repeat_decision(block: RevocableBlock, before: FillerState, orders: KnownOrders) -> Decision | None:
    """Return None if `orders` lack a part of the block's window."""
    start, end = block.first_deadline, block.last_deadline
    if start < orders.readable_from or orders.count_orders(start, end) < block.order_count:
        return None
    window = SlidingWindow(block.policy, [order for order in orders.scored if start <= order.deadline <= end])
    overdue_end = -1 if block.is_live else min(end, block.loaded_through)
    deadlines = [deadline for deadline in orders.pending_deadlines if start <= deadline <= overdue_end]
    awaited = [deadline for deadline in deadlines if deadline >= block.earliest_awaited_deadline]
    overdue = OverdueOrders(deadlines, min(awaited, default=MAX_TIMESTAMP))
    return decide_transition(window, before, block.at, block.loaded_through, block.policy, overdue)


class _Undo(Struct, frozen=True):
    """What the revoked blocks so far have added to the next stored state."""

    level_count: int = 0
    before: FillerState | None = None  # the state before the previous block, if that is revoked
    blocked_until: int = 0  # that block's end

    def apply(self, state: FillerState, now: int, policy: Policy) -> FillerState:
        before, level = self.before, max(0, state.level - self.level_count)
        if before and state.blocked_until <= self.blocked_until:  # a later end is an operator's
            manual_end = state.manual_block[1] if state.manual_block else 0
            blocked_until = min(state.blocked_until, max(before.blocked_until, manual_end))
            state = replace(state, blocked_until=blocked_until if blocked_until > now else 0)
        if before and state.window_start == self.blocked_until:  # any other start is an operator's
            state = replace(
                state,
                window_start=before.window_start,
                block_started_at=before.block_started_at,
                clean_runs=min(state.clean_runs + before.clean_runs, policy.clean_runs_per_decay - 1),
            )
        return replace(state, level=level, clean_runs=state.clean_runs if level else 0)


def _recompute_probation(
    state: FillerState, states: Sequence[FillerState], orders: KnownOrders, policy: Policy
) -> FillerState:
    """Start from the oldest checkpoint that any of `states` has of the same score."""
    if not (probation := state.probation):
        return state
    checkpoints: list[ProbationCheckpoint] = [
        checkpoint
        for earlier in states
        if earlier.probation and earlier.probation.since == probation.since
        for checkpoint in earlier.probation.checkpoints
        if orders.readable_from - 1 <= checkpoint.through < probation.through
    ]
    if not checkpoints:
        return state
    scored = orders.scored
    if state.chains and policy.chain_blocks:
        scored = [order for order in scored if not is_attributed_to_chain(order, state)]
    probation = recompute_probation_score(probation, min(checkpoints), scored, policy)
    return replace(state, probation=probation)
