"""Whether a filler's fades on one chain cannot be explained by its fade rate on the others.

The score is a log-likelihood ratio between a broken chain and that rate. It is summed from the chain's newest
order backwards, so it is a function of the window and is not stored.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from math import log
from operator import attrgetter

from msgspec import Struct

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.timestamps import HOUR, MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import get_scope_state
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.orders.window import SlidingWindow

_BROKEN_RATE = 0.7
_MIN_REFERENCE_RATE = 0.05
_PRIOR_FADE_COUNT, _PRIOR_ORDER_COUNT = 1, 8
_MIN_REFERENCE_COUNT, _MAX_REFERENCE_COUNT = 10, 100
_PROBE_SCORE = 1  # the limit for all the orders since a block, which one fade reaches
_RECOVERED_SCORE = -4  # about four clean fills; older fades belong to a failure that has ended
_MIN_FILL_SURPLUS = 2  # of clean fills over fades on the other chains, during the failure
_RECOVERY_FILL_COUNT = 10
_BUSY_ORDER_COUNT = 100

type _Outcome = tuple[int, bool]  # a deadline, and whether the order faded

_get_deadline = attrgetter("deadline")


class ChainFailure(Struct, frozen=True, kw_only=True, gc=False, rename=EXTERNAL_NAMES):
    """The newest orders on a chain, whose score has reached the limit."""

    fade_count: int
    order_count: int
    other_fade_count: int  # among the filler's newest orders on other chains
    other_order_count: int


def list_candidate_chains(window: SlidingWindow, since: int) -> set[int]:
    """Return the chains with a fade from an hour before `since`: it may have awaited a fill elsewhere."""
    recent_orders = window.list_all_orders(since - HOUR - 1)
    return {chain_id for order in recent_orders if order.faded and (chain_id := order.order.chain_id)}


def detect_chain_failure(
    window: SlidingWindow, chain: FillerState, now: int, policy: Policy, overdue: OverdueOrders | None = None
) -> ChainFailure | None:
    """`window` is the whole filler's. An overdue order counts as a clean fill on `chain`."""
    # An excuse of fades on other chains raises the score, but only a new order may start a block.
    if window.find_next_deadline(chain.evaluation_watermark) == MAX_TIMESTAMP:
        return None
    is_probe = (
        chain.level > 0 and not chain.is_window_reset and chain.window_start >= now - policy.window_seconds
    )
    outcomes = [
        (order.deadline, order.faded)
        for order in window.list_all_orders(chain.window_start)
        if order.order.chain_id == chain.chain_id
    ]
    if not any(faded and deadline > chain.tolerated_through for deadline, faded in outcomes):
        return None
    outcomes += [(deadline, False) for deadline in overdue.deadlines] if overdue else []
    outcomes.sort(reverse=True)
    # Both the frequency of a false block and the fills that it costs grow with the chain's order count.
    limit = policy.chain_score + 2 * log(max(1, len(outcomes) / _BUSY_ORDER_COUNT))
    if not _select_failed_outcomes(outcomes, _MIN_REFERENCE_RATE, limit, is_probe):
        return None

    others = _iterate_outcomes(window, lambda chain_id: chain_id != chain.chain_id)
    reference = list(islice(others, _MAX_REFERENCE_COUNT))
    other_fade_count = sum(faded for _, faded in reference)
    rate = max(
        (other_fade_count + _PRIOR_FADE_COUNT) / (len(reference) + _PRIOR_ORDER_COUNT), _MIN_REFERENCE_RATE
    )
    if len(reference) < _MIN_REFERENCE_COUNT or rate >= _BROKEN_RATE:
        return None
    failed = _select_failed_outcomes(outcomes, rate, limit, is_probe)
    fade_deadlines = [deadline for deadline, faded in failed if faded]
    if not failed or not (is_probe or _is_filling_elsewhere(fade_deadlines, reference)):
        return None
    return ChainFailure(
        fade_count=len(fade_deadlines),
        order_count=len(failed),
        other_fade_count=other_fade_count,
        other_order_count=len(reference),
    )


def _select_failed_outcomes(
    outcomes: Sequence[_Outcome], rate: float, limit: float, is_probe: bool
) -> Sequence[_Outcome]:
    """Return the prefix of `outcomes` with the highest score against `rate`, if that reaches `limit`."""
    fade_points, fill_points = log(_BROKEN_RATE / rate), log((1 - _BROKEN_RATE) / (1 - rate))
    score, max_score, max_count = 0.0, 0.0, 0
    for count, (_, faded) in enumerate(outcomes, 1):
        score += fade_points if faded else fill_points
        if score > max_score:
            max_score, max_count = score, count
        if score <= _RECOVERED_SCORE:
            break
    if max_score >= limit:
        return outcomes[:max_count]
    return outcomes if is_probe and score >= _PROBE_SCORE else ()


def _is_filling_elsewhere(fade_deadlines: Sequence[int], reference: Sequence[_Outcome]) -> bool:
    """A filler that has begun to fade everywhere still has a low rate, but no fills between its fades."""
    concurrent = [faded for deadline, faded in reference if deadline >= fade_deadlines[-1]]
    median_deadline = fade_deadlines[(len(fade_deadlines) - 1) // 2]
    return concurrent.count(False) - concurrent.count(True) >= _MIN_FILL_SURPLUS and any(
        not faded and deadline >= median_deadline for deadline, faded in reference
    )


def update_failing_chains(
    failing_chains: Iterable[int],
    window: SlidingWindow,
    state: FillerState,
    now: int,
    policy: Policy,
    overdue: OverdueOrders | None = None,
) -> dict[int, ChainFailure | None]:
    """Return the chains that are failing now. Only one that is not in `failing_chains` has a value."""
    failures: dict[int, ChainFailure | None] = {
        chain_id: None for chain_id in failing_chains if _has_recent_fade(window, chain_id)
    }
    for chain_id in sorted(list_candidate_chains(window, state.evaluation_watermark) - failures.keys()):
        if failure := detect_chain_failure(window, get_scope_state(state, chain_id), now, policy, overdue):
            failures[chain_id] = failure
    return failures


def _has_recent_fade(window: SlidingWindow, chain_id: int) -> bool:
    outcomes = _iterate_outcomes(window, lambda order_chain_id: order_chain_id == chain_id)
    return any(faded for _, faded in islice(outcomes, _RECOVERY_FILL_COUNT))


def _iterate_outcomes(window: SlidingWindow, includes: Callable[[int | None], bool]) -> Iterator[_Outcome]:
    """Yield the outcomes on the included chains, newest first, in an order that does not depend on ties."""
    orders = (order for order in reversed(window.list_all_orders()) if includes(order.order.chain_id))
    for deadline, group in groupby(orders, _get_deadline):
        yield from sorted([(deadline, order.faded) for order in group], reverse=True)
