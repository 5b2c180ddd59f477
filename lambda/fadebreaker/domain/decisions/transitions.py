"""Every way in which a run can change a filler's state. The first matching rule applies.

blocked, and the in-flight rate exceeds the threshold      extend
blocked                                                    keep
a rate exceeds the threshold, or enough consecutive fades  block
otherwise                                                  none, or decay after enough clean runs

A chain has the same transitions, except that only `detect_chain_failure` blocks it, and nothing extends.
"""

from enum import StrEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.domain.decisions.block_spans import add_span, apply_window_reset
from fadebreaker.domain.decisions.chain_failure import (
    ChainFailure,
    detect_chain_failure,
    list_candidate_chains,
)
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.probation import compute_block_duration, get_probation_state
from fadebreaker.domain.decisions.scopes import get_scope_state, select_window
from fadebreaker.domain.decisions.scoring import (
    OverdueOrders,
    Scores,
    are_clean_fills_missing,
    compute_scores,
)
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow


class Action(StrEnum):
    NONE = auto()
    BLOCK = auto()
    KEEP = auto()
    EXTEND = auto()
    DECAY = auto()
    WITHHELD = auto()


ESCALATIONS = (Action.BLOCK, Action.EXTEND)


class Reason(StrEnum):
    FADE_RATE = auto()
    IN_FLIGHT_RATE = "during_block_rate"  # the stored name
    FADE_RUN = auto()
    CHAIN_FAILURE = auto()
    STILL_BLOCKED = auto()
    WITHIN_THRESHOLD = auto()
    CLEAN_RUN = auto()
    RECOVERY_RESET = "streak_reset"  # the stored name
    EXEMPT = auto()
    AWAITING_DATA = auto()
    SUPERSEDED = auto()


class Decision(Struct, frozen=True, gc=False):
    action: Action
    reason: Reason
    scores: Scores
    before: FillerState
    state: FillerState
    chain_failure: ChainFailure | None = None


def decide_transition(
    window: SlidingWindow,
    before: FillerState,
    now: int,
    loaded_through: int,
    policy: Policy,
    overdue: OverdueOrders | None = None,
) -> Decision:
    """`window` is the whole filler's, also if `before` is the state of a chain."""
    if before.chain_id is not None:
        return _decide_chain(window, before, now, loaded_through, policy, overdue)
    if before.chains:
        window = select_window(window, before, policy)
    scores, state = compute_scores(window, before, now, loaded_through, policy, overdue)
    is_blocked = state.blocked_until > now
    if now < before.last_evaluated_at and before.is_superseded(now):
        return Decision(Action.KEEP if is_blocked else Action.NONE, Reason.SUPERSEDED, scores, before, before)
    # An in-flight order that is still pending counts as a clean fill.
    is_fading_in_flight = scores.in_flight_fade_count > 0 and policy.exceeds_threshold(
        scores.in_flight_fade_count, scores.in_flight_order_count + scores.in_flight_pending_count
    )
    if is_blocked:
        # Without this limit, a block that is not enforced would be extended at every run, for months.
        if is_fading_in_flight and state.blocked_until < (
            latest_end := now + 2 * policy.longest_block_seconds
        ):
            end = min(
                state.blocked_until + compute_block_duration(state.probation, state.level, policy), latest_end
            )
            state = replace(_escalate_block(state, end, policy), in_flight_watermark=loaded_through)
            return Decision(Action.EXTEND, Reason.IN_FLIGHT_RATE, scores, before, state)
        state = replace(state, clean_runs=0) if scores.new_fade_count else state
        return Decision(Action.KEEP, Reason.STILL_BLOCKED, scores, before, state)

    block_reason = suppression_reason = None
    is_fade_run = policy.is_fade_run(scores.consecutive_fade_count)
    if scores.fade_rate > policy.threshold:
        # While loads stall, old clean fills leave the window and none replace them, so use the last count.
        # An overdue order may be a clean fill, so it counts as one until its outcome is known.
        overdue_count = sum(deadline > state.window_start for deadline in overdue.deadlines) if overdue else 0
        order_count = max(state.evaluated_order_count, scores.order_count + overdue_count)
        if policy.exceeds_threshold(scores.fade_count, order_count, scores.is_on_probation):
            block_reason = Reason.FADE_RATE
        else:
            suppression_reason = Reason.AWAITING_DATA
    if block_reason is None and is_fading_in_flight:
        block_reason = Reason.IN_FLIGHT_RATE
    if block_reason is None and is_fade_run:
        block_reason = Reason.FADE_RUN
    if block_reason is not None:
        if block_reason is not Reason.IN_FLIGHT_RATE and are_clean_fills_missing(window, loaded_through):
            suppression_reason = Reason.AWAITING_DATA
        elif state.exempt_until > now:
            suppression_reason = Reason.EXEMPT
        else:
            min_duration = policy.fade_run_block_seconds if is_fade_run else 0
            end = now + max(compute_block_duration(state.probation, state.level, policy), min_duration)
            state = replace(_escalate_block(state, end, policy), block_started_at=now)
            return Decision(Action.BLOCK, block_reason, scores, before, state)

    action, reason, state = _update_recovery(state, scores, policy)
    if suppression_reason and action is Action.NONE:
        reason = suppression_reason
    return Decision(action, reason, scores, before, state)


def _decide_chain(
    window: SlidingWindow,
    before: FillerState,
    now: int,
    loaded_through: int,
    policy: Policy,
    overdue: OverdueOrders | None,
) -> Decision:
    chain_window, chain_policy = select_window(window, before, policy), replace(policy, probation=False)
    scores, state = compute_scores(chain_window, before, now, loaded_through, chain_policy, overdue)
    if state.is_blocked(now):
        return Decision(Action.KEEP, Reason.STILL_BLOCKED, scores, before, before)
    failure = detect_chain_failure(window, before, now, policy, overdue) if policy.chain_blocks else None
    if failure is None or are_clean_fills_missing(chain_window, loaded_through):
        action, reason, state = _update_recovery(state, scores, policy)
        return Decision(action, reason, scores, before, state)
    end = now + policy.compute_chain_duration(state.level)
    state = replace(
        _escalate_block(state, end, policy),
        block_started_at=now,
        attributed_through=now,
        past_blocks=add_span(apply_window_reset(before.past_blocks, before), now, end),
    )
    return Decision(Action.BLOCK, Reason.CHAIN_FAILURE, scores, before, state, failure)


def _escalate_block(state: FillerState, end: int, policy: Policy) -> FillerState:
    level = min(state.level + 1, policy.max_level)
    return replace(
        state,
        blocked_until=end,
        window_start=end,
        level=level,
        clean_runs=0,
        evaluated_order_count=0,
        tolerated_through=0,
    )


def _update_recovery(
    state: FillerState, scores: Scores, policy: Policy
) -> tuple[Action, Reason, FillerState]:
    action, reason, level, clean_runs = Action.NONE, Reason.WITHIN_THRESHOLD, state.level, state.clean_runs
    if level == 0:
        clean_runs = 0
    elif scores.new_fade_count and not policy.any_order_recovers:
        reason, clean_runs = Reason.RECOVERY_RESET, 0
    elif scores.new_completion_count:
        reason, clean_runs = Reason.CLEAN_RUN, clean_runs + 1
        if clean_runs == policy.clean_runs_per_decay:
            action, level, clean_runs = Action.DECAY, level - 1, 0
    if state.blocked_until or level != state.level or clean_runs != state.clean_runs:
        state = replace(state, blocked_until=0, level=level, clean_runs=clean_runs)
    return action, reason, state


def withhold_block(decision: Decision) -> Decision:
    """Leave the filler unblocked and its window unchanged, so that the next run evaluates it again."""
    before, state = decision.before, decision.state
    # The probation score advances, or orders could leave the window uncounted while the cap holds.
    unblocked = replace(
        before,
        last_evaluated_at=state.last_evaluated_at,
        blocked_until=0,
        recovery_updated_at=state.recovery_updated_at,
        probation=state.probation,
        # Otherwise these fades would block the whole filler, which the chain would then lose as well.
        attributed_through=state.attributed_through,
    )
    return replace(decision, action=Action.WITHHELD, state=unblocked)


def decide_live(
    window: SlidingWindow,
    before: FillerState,
    now: int,
    loaded_through: int,
    policy: Policy,
    overdue: OverdueOrders | None = None,
) -> Decision | None:
    """Return the block that a fade message starts, if any. Everything else waits for the sweep."""
    if policy.chain_blocks and before.exempt_until <= now and not before.is_blocked(now):
        for chain_id in sorted(list_candidate_chains(window, now)):
            chain = get_scope_state(before, chain_id)
            if decision := _decide_live_scope(window, chain, now, loaded_through, policy, overdue):
                return decision
    return _decide_live_scope(window, before, now, loaded_through, policy, overdue)


def _decide_live_scope(
    window: SlidingWindow,
    before: FillerState,
    now: int,
    loaded_through: int,
    policy: Policy,
    overdue: OverdueOrders | None,
) -> Decision | None:
    scope_window = select_window(window, before, policy)
    # Evaluating after every single fade would block honest fillers at the peak of their rate.
    if scope_window.count_consecutive_fades() < policy.live_fade_run or are_clean_fills_missing(
        scope_window, loaded_through
    ):
        return None
    decision = decide_transition(window, before, now, now, policy, overdue)
    if decision.action is not Action.BLOCK:
        return None
    # Messages may be missing, so only the sweep moves a watermark.
    state = replace(
        decision.state,
        in_flight_watermark=before.in_flight_watermark,
        recovery_watermark=before.recovery_watermark,
        recovery_updated_at=before.recovery_updated_at or 1,
        evaluation_watermark=before.evaluation_watermark,
        probation=get_probation_state(before)
        if policy.probation and before.chain_id is None
        else before.probation,
    )
    return replace(decision, state=state)


def list_counted_fades(window: SlidingWindow, decision: Decision, reason: Reason) -> list[ClassifiedOrder]:
    """Return the fades that `decision` counted in the score behind `reason`, oldest first.

    `window` is the result of `select_window` for the decision's scope.
    """
    before, scores = decision.before, decision.scores
    fades = sorted([counted for counted in window if counted.faded], key=lambda fade: fade.deadline)
    if decision.chain_failure:
        return fades[-decision.chain_failure.fade_count :]
    if reason is Reason.IN_FLIGHT_RATE:
        start = before.in_flight_start
        return [fade for fade in fades if fade.deadline > start][: scores.in_flight_fade_count]
    fade_count = scores.consecutive_fade_count if reason is Reason.FADE_RUN else scores.fade_count
    return fades[len(fades) - fade_count :]
