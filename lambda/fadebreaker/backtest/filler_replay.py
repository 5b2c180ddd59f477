"""One filler's window and results during a replay."""

from collections.abc import Sequence

from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.decisions.block_spans import BlockSpans, add_span, is_blocked_at, truncate_spans
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import (
    KnownOrders,
    Revision,
    RevocableBlocks,
    get_deadline_range,
    prune_blocks,
    record_block,
    revise_blocks,
)
from fadebreaker.domain.decisions.scopes import get_scope_state
from fadebreaker.domain.decisions.scoring import OverdueOrders
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Decision
from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow


class FillerReplay:
    def __init__(self, filler: str, policy: Policy) -> None:
        self.filler = filler
        self.window = SlidingWindow(policy)
        self.blocks: BlockSpans = ()
        self.blocked_until = 0  # the latest end of a span of any scope
        self.chain_blocks: dict[int | None, BlockSpans] = {}
        self.changes: list[tuple[int, Decision]] = []  # every decision other than none and keep
        self.revocations: list[tuple[int, Revision]] = []
        self.allowed_fade_count = 0
        self.prevented_fade_count = self.lost_fill_count = 0  # posted during a block, so never delivered
        self.excused: list[ClassifiedOrder] = []  # fades that an incident keeps out of the window
        self._policy = policy
        self._revocable_blocks: RevocableBlocks = ()

    def is_prevented(self, order: ClassifiedOrder) -> bool:
        chain_spans = self.chain_blocks.get(order.order.chain_id, ())
        return is_blocked_at(self.blocks, order.posted_at) or is_blocked_at(chain_spans, order.posted_at)

    def record_decision(
        self,
        decision: Decision,
        window: SlidingWindow,
        now: int,
        loaded_through: int | None = None,
        overdue: OverdueOrders | None = None,
    ) -> None:
        """`loaded_through` is None for a decision of the live handler."""
        chain_id, end = decision.state.chain_id, decision.state.blocked_until
        self.changes.append((now, decision))
        if decision.action in ESCALATIONS:
            self.blocked_until = max(self.blocked_until, end)
            if chain_id is None:
                self.blocks = add_span(self.blocks, now, end)
            else:
                self.chain_blocks[chain_id] = add_span(self.chain_blocks.get(chain_id, ()), now, end)
            self._revocable_blocks = record_block(
                self._revocable_blocks,
                decision,
                window,
                now=now,
                loaded_through=loaded_through,
                overdue=overdue,
                policy=self._policy,
            )

    def apply_excuses(self, excuses: Sequence[Excuse], now: int) -> None:
        """Rebuild the window under `excuses`."""
        window_start = now - self._policy.window_seconds
        self.excused = [fade for fade in self.excused if fade.deadline >= window_start]
        orders = self.window.list_all_orders() + self.excused
        excused = [order for order in orders if order.faded and is_excused(order, excuses)]
        if sorted(excused) != sorted(self.excused):
            counted = [order for order in orders if not (order.faded and is_excused(order, excuses))]
            self.window, self.excused = SlidingWindow(self._policy, counted), excused
            self.window.slide_to(now)

    def get_revisable_deadlines(self, state: FillerState, now: int) -> range:
        blocks = prune_blocks(self._revocable_blocks, now, self._policy)
        return get_deadline_range(state, blocks, now, self._policy)

    def revise_state(self, state: FillerState, known_orders: KnownOrders, now: int) -> FillerState:
        """Return `state` without the blocks that `known_orders` do not justify."""
        blocks = prune_blocks(self._revocable_blocks, now, self._policy)
        revision = revise_blocks(
            state,
            blocks,
            lambda _: known_orders,
            evaluated_through=state.evaluation_watermark,
            now=now,
            policy=self._policy,
        )
        self._revocable_blocks = revision.remaining
        if revision.revoked:
            self.revocations.append((now, revision))
            self.blocks = truncate_spans(self.blocks, max(now, revision.state.blocked_until))
            for chain_id, spans in self.chain_blocks.items():
                end = get_scope_state(revision.state, chain_id).blocked_until
                self.chain_blocks[chain_id] = truncate_spans(spans, max(now, end))
        return revision.state


def build_known_orders(
    orders: Sequence[ClassifiedOrder], excuses: Sequence[Excuse], overdue: OverdueOrders | None
) -> KnownOrders:
    scored: list[ClassifiedOrder] = []
    excused: list[ClassifiedOrder] = []
    for order in orders:
        (excused if order.faded and is_excused(order, excuses) else scored).append(order)
    return KnownOrders(scored=scored, excused=excused, pending_deadlines=overdue.deadlines if overdue else ())


def is_excused(fade: ClassifiedOrder, excuses: Sequence[Excuse]) -> bool:
    return any(excuse.covers_span(fade.deadline, fade.order.chain_id, fade.filler) for excuse in excuses)
