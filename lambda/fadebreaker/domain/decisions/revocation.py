"""Scores a block again without its excused or corrected fades, and undoes it if it has no grounds left."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from math import ceil
from operator import add

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.decisions.fade_references import Corrections, FadeReference, create_reference
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.probation import is_on_probation, subtract_fades
from fadebreaker.domain.decisions.state import FillerState, ProbationState
from fadebreaker.domain.decisions.transitions import Action, Decision, Reason, list_counted_fades
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow

# These keep a filler's item, and a transaction of them, far below DynamoDB's limits.
_MAX_BLOCK_COUNT = 32
_MAX_SAMPLE_SIZE = 150
_MAX_REFERENCE_COUNT = 400


class RateEvidence(Struct, frozen=True, gc=False, array_like=True):
    """The fades and the clean fills of one rate. Stored by position."""

    fades: tuple[FadeReference, ...] = ()
    clean_count: float = 0
    # Above _MAX_SAMPLE_SIZE fades, `fades` is an even sample, and each stands for this many.
    fade_weight: float = 1
    # The evicted orders that would count in place of removed fades, newest first. A number is clean fills.
    evicted: tuple[FadeReference | int, ...] = ()

    def count_orders(self, excused: Container[FadeReference]) -> tuple[float, float]:
        """Return the fade count and the order count without the `excused` fades."""
        remaining_count = sum(fade not in excused for fade in self.fades)
        capacity = (len(self.fades) - remaining_count) * self.fade_weight
        fade_count, clean_count = remaining_count * self.fade_weight, self.clean_count
        for entry in self.evicted:
            if isinstance(entry, int):
                clean_count, capacity = clean_count + min(entry, capacity), max(0, capacity - entry)
            elif capacity >= 1 and entry not in excused:
                fade_count, capacity = fade_count + 1, capacity - 1
        return fade_count, fade_count + clean_count

    def apply_corrections(self, corrections: Corrections) -> RateEvidence:
        clean_count = sum(corrections.get(fade, False) for fade in self.fades) * self.fade_weight
        fades = tuple(fade for fade in self.fades if fade not in corrections)
        evicted = tuple(
            int(corrections[entry]) if isinstance(entry, FadeReference) and entry in corrections else entry
            for entry in self.evicted
        )
        return RateEvidence(fades, self.clean_count + clean_count, self.fade_weight, evicted)


class RevocableBlock(Struct, frozen=True, gc=False, array_like=True):
    """One automatic block or extension: what it rested on, and what it replaced. Stored by position."""

    at: int
    blocked_until: int
    is_extension: bool
    previous_blocked_until: int
    previous_level: int
    previous_clean_runs: int
    previous_window_start: int
    previous_block_started_at: int
    previous_in_flight_watermark: int
    probation_score: float
    fade_rate: RateEvidence
    in_flight_rate: RateEvidence
    consecutive_fades: tuple[FadeReference, ...]

    def list_fades(self) -> list[FadeReference]:
        evicted = [entry for entry in self.fade_rate.evicted if not isinstance(entry, int)]
        return [*self.fade_rate.fades, *self.in_flight_rate.fades, *self.consecutive_fades, *evicted]


type RevocableBlocks = tuple[RevocableBlock, ...]


class Revocation(Struct, frozen=True):
    state: FillerState
    remaining: RevocableBlocks
    revoked: RevocableBlocks
    excuse: Excuse | None = None  # one that covers a fade of a revoked block; None if only corrections do


def record_block(
    blocks: RevocableBlocks, decision: Decision, window: SlidingWindow, now: int, policy: Policy
) -> RevocableBlocks:
    """Append the block or extension that `decision` makes at `now`."""
    before, scores, is_extension = decision.before, decision.scores, decision.action is Action.EXTEND
    in_flight_fades = list_counted_fades(window, decision, Reason.IN_FLIGHT_RATE)
    in_flight_count = scores.in_flight_order_count + scores.in_flight_pending_count
    fade_rate, consecutive_fades = RateEvidence(), RateEvidence()
    if not is_extension:
        counted_fades = list_counted_fades(window, decision, Reason.FADE_RATE)
        fade_rate = replace(
            _sample_fades(counted_fades, scores.order_count),
            evicted=tuple(_iterate_evicted(window, counted_fades, before.window_start)),
        )
        consecutive_fades = _sample_fades(list_counted_fades(window, decision, Reason.FADE_RUN), 0)
    block = RevocableBlock(
        at=now,
        blocked_until=decision.state.blocked_until,
        is_extension=is_extension,
        previous_blocked_until=before.blocked_until,
        previous_level=before.level,
        previous_clean_runs=before.clean_runs,
        previous_window_start=before.window_start,
        previous_block_started_at=before.block_started_at,
        previous_in_flight_watermark=before.in_flight_watermark,
        probation_score=scores.probation_score,
        fade_rate=fade_rate,
        in_flight_rate=_sample_fades(in_flight_fades, in_flight_count),
        consecutive_fades=consecutive_fades.fades,
    )
    blocks = (*prune_blocks(blocks, now, policy), block)[-_MAX_BLOCK_COUNT:]
    while len(blocks) > 1 and sum(len(each.list_fades()) for each in blocks) > _MAX_REFERENCE_COUNT:
        blocks = blocks[1:]
    return blocks


def prune_blocks(blocks: RevocableBlocks, now: int, policy: Policy) -> RevocableBlocks:
    """A block stays revocable until it has been over for `window_seconds`."""
    return tuple(block for block in blocks if block.blocked_until >= now - policy.window_seconds)


def _sample_fades(fades: Sequence[ClassifiedOrder], order_count: int) -> RateEvidence:
    if not fades:
        return RateEvidence(clean_count=order_count)
    sample = fades[:: ceil(len(fades) / _MAX_SAMPLE_SIZE)]
    references = tuple(create_reference(each) for each in sample)
    return RateEvidence(references, order_count - len(fades), len(fades) / len(sample))


def _iterate_evicted(
    window: SlidingWindow, fades: Sequence[ClassifiedOrder], window_start: int
) -> Iterator[FadeReference | int]:
    """Yield enough evicted orders to replace every fade. Further fades are omitted at _MAX_SAMPLE_SIZE."""
    reference_count = 0
    for address, fade_count in Counter(fade.order.address for fade in fades).items():
        needed_count, clean_count = fade_count, 0
        for each in window.iterate_evicted(address):
            if clean_count == needed_count or each.deadline <= window_start:
                break
            if not each.faded:
                clean_count += 1
            elif (reference_count := reference_count + 1) <= _MAX_SAMPLE_SIZE:
                if clean_count:
                    yield clean_count
                yield create_reference(each)
                needed_count, clean_count = needed_count - clean_count, 0
        if clean_count:
            yield clean_count


def list_referenced_fades(state: FillerState, blocks: RevocableBlocks) -> list[FadeReference]:
    recent_fades = state.probation.recent_fades if state.probation else ()
    return [*(fade for fade, _ in recent_fades), *(fade for block in blocks for fade in block.list_fades())]


def revoke_blocks(
    filler: str,
    state: FillerState,
    blocks: RevocableBlocks,
    *,
    excuses: Sequence[Excuse],
    corrections: Corrections = frozendict(),
    later_counts: tuple[int, int] | None = None,
    now: int,
    policy: Policy,
) -> Revocation:
    """Idempotent. It also subtracts the fades' probation points where no block is revoked.

    `later_counts` are the fades and orders since the last block ended. If they and the revoked blocks'
    remaining orders together exceed the threshold, the window is not restored, so that no new block follows.
    """
    fades = list_referenced_fades(state, blocks) if excuses else ()
    excused = {fade: excuse for fade in fades if (excuse := fade.find_excuse(excuses, filler))}
    if not (cleared := excused.keys() | corrections.keys()):
        return Revocation(state, blocks, ())

    probation = state.probation
    rescored: list[tuple[RevocableBlock, bool]] = []
    carried_counts = (0.0, 0.0)
    for stored_block in blocks:
        block = _apply_corrections(stored_block, corrections)
        if probation:
            points = probation.score - subtract_fades(probation, cleared, policy, before=block.at).score
            block = replace(block, probation_score=round(block.probation_score - points, 6))
        # Without a revoked predecessor, that block's orders would have stayed in the fade rate.
        is_revoked = (block != stored_block or not cleared.isdisjoint(block.list_fades())) and not all(
            _has_grounds(block, excused, counts, policy) for counts in ((0, 0), carried_counts)
        )
        fade_count, order_count = block.fade_rate.count_orders(excused)
        carried_counts = (
            (carried_counts[0] + fade_count, carried_counts[1] + order_count) if is_revoked else (0, 0)
        )
        rescored.append((block, is_revoked))

    if probation:
        state = replace(state, probation=subtract_fades(probation, cleared, policy, before=MAX_TIMESTAMP))
    revoked = tuple(block for block, is_revoked in rescored if is_revoked)
    if not revoked:
        return Revocation(state, tuple(block for block, _ in rescored), ())
    window_start = min(state.window_start, now)
    state, remaining = _undo_blocks(state, rescored, now, policy)
    if later_counts and carried_counts[0] and state.window_start < window_start:
        fade_count, order_count = map(add, carried_counts, later_counts, strict=True)
        if policy.exceeds_threshold(fade_count, order_count, is_on_probation(state.probation, policy)):
            state = replace(state, window_start=window_start, block_started_at=window_start)
    excuse = next(
        (excused[fade] for block in revoked for fade in block.list_fades() if fade in excused), None
    )
    if excuse is None and not corrections:  # only probation points were excused
        excuse = next(iter(excused.values()))
    return Revocation(state, remaining, revoked, excuse)


def _apply_corrections(block: RevocableBlock, corrections: Corrections) -> RevocableBlock:
    last_fill = max((fade.deadline for fade in block.consecutive_fades if corrections.get(fade)), default=0)
    return replace(
        block,
        fade_rate=block.fade_rate.apply_corrections(corrections),
        in_flight_rate=block.in_flight_rate.apply_corrections(corrections),
        consecutive_fades=tuple(
            fade for fade in block.consecutive_fades if fade.deadline > last_fill and fade not in corrections
        ),
    )


def _has_grounds(
    block: RevocableBlock,
    excused: Container[FadeReference],
    carried_counts: tuple[float, float],
    policy: Policy,
) -> bool:
    fade_count, order_count = block.fade_rate.count_orders(excused)
    has_probation = is_on_probation(ProbationState(block.probation_score), policy)
    consecutive_fades = [fade for fade in block.consecutive_fades if fade not in excused]
    return (
        policy.exceeds_threshold(*block.in_flight_rate.count_orders(excused))
        or policy.exceeds_threshold(
            fade_count + carried_counts[0], order_count + carried_counts[1], has_probation
        )
        or (
            policy.is_fade_run(len(consecutive_fades))
            and consecutive_fades[-1].deadline > block.previous_window_start
        )
    )


def _undo_blocks(
    state: FillerState, rescored: Sequence[tuple[RevocableBlock, bool]], now: int, policy: Policy
) -> tuple[FillerState, RevocableBlocks]:
    """Replay the level without the revoked blocks. Levels that were lost in between stay lost."""
    remaining = []
    level = actual_level = rescored[0][0].previous_level
    first_revoked: RevocableBlock | None = None  # of those since the last block that stands
    last_end = 0
    for block, is_revoked in rescored:
        if block.previous_window_start != last_end or block.previous_blocked_until > last_end:
            first_revoked = None  # an operator changed the state in between, which must not be undone
        last_end = block.blocked_until
        level = max(0, level + block.previous_level - actual_level)
        actual_level = min(block.previous_level + 1, policy.max_level)
        if is_revoked:
            first_revoked = first_revoked or block
            continue
        remaining.append(replace(_inherit_previous_state(block, first_revoked), previous_level=level))
        level, first_revoked = min(level + 1, policy.max_level), None
    level = max(0, level + state.level - actual_level)

    if first_revoked:
        if state.blocked_until <= last_end:  # a later end is an operator's
            manual_end = state.manual_block[1] if state.manual_block else 0
            blocked_until = min(state.blocked_until, max(first_revoked.previous_blocked_until, manual_end))
            state = replace(state, blocked_until=blocked_until if blocked_until > now else 0)
        if state.window_start == last_end:  # any other start is an operator's
            clean_runs = state.clean_runs + first_revoked.previous_clean_runs
            state = replace(
                state,
                window_start=first_revoked.previous_window_start,
                block_started_at=first_revoked.previous_block_started_at,
                in_flight_watermark=first_revoked.previous_in_flight_watermark,
                clean_runs=min(clean_runs, policy.clean_runs_per_decay - 1),
            )
    return replace(state, level=level, clean_runs=state.clean_runs if level else 0), tuple(remaining)


def _inherit_previous_state(block: RevocableBlock, predecessor: RevocableBlock | None) -> RevocableBlock:
    """If `block` is revoked later, it restores the state from before its revoked predecessors."""
    if predecessor is None:
        return block
    return replace(
        block,
        previous_blocked_until=predecessor.previous_blocked_until,
        previous_clean_runs=predecessor.previous_clean_runs,
        previous_window_start=predecessor.previous_window_start,
        previous_block_started_at=predecessor.previous_block_started_at,
        previous_in_flight_watermark=predecessor.previous_in_flight_watermark,
    )
