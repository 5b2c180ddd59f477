import pytest
from msgspec.structs import replace

from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from fadebreaker.domain.decisions.revocation import (
    KnownOrders,
    get_deadline_range,
    prune_blocks,
    record_block,
    revise_blocks,
)
from fadebreaker.domain.decisions.state import INITIAL_STATE
from fadebreaker.domain.decisions.transitions import ESCALATIONS, decide_transition
from tests.support.factories import NOW, make_orders, make_state, make_window

STRICT = BUILT_IN["strict"]


class Timeline:
    """A filler's state, orders and revocable blocks over successive decisions."""

    def __init__(self, policy=STANDARD, state=INITIAL_STATE):
        self.policy, self.state, self.orders, self.blocks, self.now = policy, state, [], (), NOW

    def decide_orders(self, now, **counts):
        """Add orders that end just before `now`, decide, and return those orders."""
        self.now, added = now, make_orders(ending=now - 5, **counts)
        self.orders += added
        window = make_window([order for order in self.orders if order.deadline >= now - DAY], self.policy)
        decision = decide_transition(window, self.state, now, now, self.policy)
        self.state = decision.state
        if decision.action in ESCALATIONS:
            self.blocks = record_block(
                self.blocks, decision, window, now=now, loaded_through=now, policy=self.policy
            )
        return added

    def revise_blocks(self, *, excused=(), missing=(), late=(), readable_from=0):
        scored = [order for order in (*self.orders, *late) if order not in (*excused, *missing)]
        orders = KnownOrders(
            scored=make_window(scored).list_all_orders(),
            excused=make_window(excused).list_all_orders(),
            readable_from=readable_from,
        )
        revision = revise_blocks(
            self.state,
            self.blocks,
            lambda _: orders,
            evaluated_through=self.now,
            now=self.now,
            policy=self.policy,
        )
        self.state, self.blocks = revision.state, revision.remaining
        return [block.at for block in revision.revoked]


@pytest.mark.parametrize("policy", [STANDARD, STRICT], ids=["standard", "strict"])
def test_revision_on_unchanged_orders_changes_nothing(policy):
    timeline = Timeline(policy)
    for now in (NOW, NOW + 600, NOW + 5 * HOUR, NOW + 20 * HOUR):
        timeline.decide_orders(now, clean=3, faded=4)
    expected = timeline.state, timeline.blocks

    assert timeline.revise_blocks() == []
    assert (timeline.state, timeline.blocks) == expected


def test_revision_is_idempotent():
    timeline = Timeline()
    fades = timeline.decide_orders(NOW, faded=4)
    timeline.decide_orders(NOW + HOUR, faded=4)
    assert timeline.revise_blocks(excused=fades) == [NOW]
    expected = timeline.state, timeline.blocks

    assert timeline.revise_blocks(excused=fades) == []
    assert (timeline.state, timeline.blocks) == expected


def test_late_fills_also_revoke_later_block_whose_window_they_return_to():
    timeline = Timeline()
    for now in (NOW, NOW + HOUR):
        timeline.decide_orders(now, faded=3)

    assert timeline.revise_blocks(late=make_orders(clean=60, ending=NOW - HOUR)) == [NOW, NOW + HOUR]
    assert (timeline.state.level, timeline.state.blocked_until, timeline.state.window_start) == (0, 0, 0)


def test_block_stands_when_its_orders_are_missing():
    timeline = Timeline()
    fades = timeline.decide_orders(NOW, faded=4)

    assert timeline.revise_blocks(missing=fades[1:]) == []


@pytest.mark.parametrize(("readable_from", "expected"), [(NOW - DAY, [NOW]), (NOW - DAY + 1, [])])
def test_block_stands_when_part_of_its_window_is_unreadable(readable_from, expected):
    timeline = Timeline()
    fades = timeline.decide_orders(NOW, faded=4)

    assert timeline.revise_blocks(excused=fades, readable_from=readable_from) == expected


def test_revocation_keeps_level_when_block_did_not_raise_it():
    timeline = Timeline(state=make_state(level=STANDARD.max_level))

    assert timeline.revise_blocks(excused=timeline.decide_orders(NOW, faded=4)) == [NOW]
    assert timeline.state.level == STANDARD.max_level


@pytest.mark.parametrize("day_count", [0, 1, 5])
def test_probation_score_equals_that_of_orders_without_excused_fade(day_count):
    excused, reference = Timeline(STRICT), Timeline(STRICT)
    end = NOW + day_count * DAY
    for timeline in (excused, reference):
        for now in range(NOW - 6 * HOUR, end, 6 * HOUR):
            timeline.decide_orders(now, clean=2)
    fades = excused.decide_orders(end, faded=1)
    for timeline in (excused, reference):
        timeline.decide_orders(end + 20 * HOUR, clean=2)

    excused.revise_blocks(excused=fades)

    assert excused.state.probation.score == reference.state.probation.score
    assert len(get_deadline_range(excused.state, (), excused.now, STRICT)) <= 3 * DAY


def test_late_fades_do_not_raise_probation_score():
    timeline = Timeline(STRICT)
    timeline.decide_orders(NOW, clean=5)
    expected = timeline.state

    timeline.revise_blocks(late=make_orders(faded=3, ending=NOW - HOUR, every=HOUR))

    assert timeline.state == expected


def test_block_is_revocable_until_it_has_been_over_for_window_seconds():
    timeline = Timeline()
    timeline.decide_orders(NOW, faded=4)
    end, policy = timeline.state.blocked_until, replace(STANDARD, window_seconds=3 * HOUR)

    assert [len(prune_blocks(timeline.blocks, end + 3 * HOUR + extra, policy)) for extra in (0, 1)] == [1, 0]
