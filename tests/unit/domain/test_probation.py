import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fadebreaker.backtest import synthetic
from fadebreaker.backtest.replay import replay_history
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.config.policy_loader import make_policy
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from fadebreaker.domain.decisions.probation import (
    count_fills_to_end_probation,
    is_on_probation,
    update_probation_score,
)
from fadebreaker.domain.decisions.state import INITIAL_STATE, ProbationState, reset_scoring_window
from fadebreaker.domain.decisions.transitions import (
    Action,
    Reason,
    decide_live,
    decide_transition,
    withhold_block,
)
from tests.support.backtests import generate_history
from tests.support.factories import NOW, make_order, make_orders, make_state, make_window

STRICT = BUILT_IN["strict"]


def make_order_sequence(outcomes, *, every=HOUR, ending=NOW - 10):
    """One order for each character, oldest first: `F` is a fade and `.` a clean fill."""
    return [
        make_order(deadline=ending - (len(outcomes) - 1 - index) * every, faded=outcome == "F")
        for index, outcome in enumerate(outcomes)
    ]


def make_state_with_score(score, **fields):
    """A state whose probation score was `score` a day ago."""
    return make_state(probation=ProbationState(score=score, through=NOW - DAY), **fields)


def decide_orders(orders, state=INITIAL_STATE, *, now=NOW, cutoff_time=None, policy=STRICT):
    window = make_window([order for order in orders if now - DAY <= order.deadline < now])
    return decide_transition(window, state, now, cutoff_time or now, policy)


def compute_probation_score(orders, state=INITIAL_STATE):
    return decide_orders(orders, state).state.probation.score


def get_block_duration(decision, now=NOW):
    assert decision.action is Action.BLOCK
    return decision.state.blocked_until - now


class TestProbationScore:
    def test_score_rises_per_fade_and_falls_per_clean_fill(self):
        assert compute_probation_score(make_order_sequence("F..F.")) == 1.52

    def test_score_rises_at_most_one_point_per_hour(self):
        assert compute_probation_score(make_order_sequence("F" * 50, every=10)) == 1

    def test_score_rises_every_hour_for_high_volume_filler(self):
        assert compute_probation_score(make_order_sequence("..F" * 30, every=2 * MINUTE)) == 3

    def test_score_stays_between_credit_and_ceiling(self):
        assert compute_probation_score(make_order_sequence("F" * 20)) == STRICT.score_ceiling
        assert compute_probation_score(make_order_sequence("." * 90, every=MINUTE)) == -STRICT.score_credit

    def test_score_is_clamped_when_stored_above_ceiling(self):
        assert compute_probation_score(make_order_sequence("."), make_state_with_score(900)) == 4.59

    def test_score_counts_order_once_cutoff_time_passes_it(self):
        orders = make_order_sequence("FF")
        first = decide_orders(orders, cutoff_time=NOW - HOUR).state
        assert first.probation.score == 1
        assert first.probation.through <= NOW - HOUR
        assert compute_probation_score(orders, first) == 2

    @given(
        outcomes=st.lists(st.tuples(st.integers(0, 60), st.booleans()), max_size=40),
        cutoff_times=st.lists(st.integers(0, 60), max_size=10),
    )
    def test_score_counts_each_order_once_for_any_cutoff_sequence(self, outcomes, cutoff_times):
        start, step = NOW - DAY, 7 * MINUTE
        window = make_window(make_order(deadline=start + at * step, faded=faded) for at, faded in outcomes)
        state = INITIAL_STATE
        for cutoff_time in cutoff_times:
            state = make_state(
                probation=update_probation_score(state, window, NOW, start + cutoff_time * step, STRICT)
            )
        stepwise, direct = (
            update_probation_score(before, window, NOW, NOW, STRICT) for before in (state, INITIAL_STATE)
        )
        assert replace(stepwise, checkpoints=()) == replace(direct, checkpoints=())

    @given(hundredths=st.integers(200, 475))
    def test_count_fills_to_end_probation_is_exact(self, hundredths):
        state = make_state_with_score(hundredths / 100)
        required_fill_count = count_fills_to_end_probation(state.probation, STRICT)
        assert decide_orders(
            make_order_sequence("." * (required_fill_count - 1)), state
        ).scores.is_on_probation
        assert not decide_orders(make_order_sequence("." * required_fill_count), state).scores.is_on_probation

    def test_count_fills_to_end_probation_is_zero_without_probation(self):
        assert count_fills_to_end_probation(None, STRICT) == 0
        assert count_fills_to_end_probation(ProbationState(score=1.99), STRICT) == 0
        assert count_fills_to_end_probation(ProbationState(score=4), STANDARD) == 0


class TestBlockDuration:
    @pytest.mark.parametrize(("before", "hours"), [(1, 8), (2.74, 8), (2.75, 32), (4.75, 32)])
    def test_block_duration_follows_score_on_probation(self, before, hours):
        decision = decide_orders(make_order_sequence("F"), make_state_with_score(before))
        assert get_block_duration(decision) == hours * HOUR
        assert decision.reason is Reason.FADE_RATE
        assert decision.state.level == 1

    def test_filler_is_not_blocked_for_one_fade_in_six_on_probation(self):
        assert decide_orders(make_order_sequence("....F"), make_state_with_score(4)).action is Action.BLOCK
        assert decide_orders(make_order_sequence(".....F"), make_state_with_score(4)).action is Action.NONE

    def test_block_needs_one_more_fade_than_standard_without_probation(self):
        assert (
            decide_orders(make_order_sequence("FF"), make_state_with_score(-5), policy=STANDARD).action
            is Action.BLOCK
        )
        assert decide_orders(make_order_sequence("FF"), make_state_with_score(-5)).action is Action.NONE
        assert (
            get_block_duration(decide_orders(make_order_sequence("FFF"), make_state_with_score(-5)))
            == 15 * MINUTE
        )

    @pytest.mark.parametrize("before", [-5, 0])
    def test_block_duration_follows_level_when_score_is_low(self, before):
        assert (
            get_block_duration(
                decide_orders(make_order_sequence("FFF"), make_state_with_score(before, level=6))
            )
            == 16 * HOUR
        )

    def test_block_duration_is_at_most_32_hours_at_any_level(self):
        policy = make_policy({"max_level": 10}, STRICT)
        assert (
            get_block_duration(
                decide_orders(make_order_sequence("FFF"), make_state_with_score(-5, level=10), policy=policy)
            )
            == 32 * HOUR
        )

    def test_extension_duration_follows_score(self):
        until = NOW + HOUR
        blocked = make_state_with_score(
            2, level=1, block_started_at=NOW - 600, blocked_until=until, window_start=until
        )
        decision = decide_orders(make_order_sequence("FFF", every=10), blocked)
        assert decision.action is Action.EXTEND
        assert decision.state.blocked_until == until + 8 * HOUR

    def test_expired_block_is_not_renewed_without_new_fades(self):
        orders = make_order_sequence("FFFFFF")
        state = decide_orders(orders).state
        end = state.blocked_until
        assert end == NOW + 32 * HOUR
        window = make_window(orders)  # as under a policy whose window_seconds exceeds the block duration
        for now in range(NOW + HOUR, end + DAY, HOUR):
            decision = decide_transition(window, state, now, now, STRICT)
            state = decision.state
            assert decision.action in (Action.KEEP, Action.NONE)
        assert decision.scores.is_on_probation

    def test_stalled_load_does_not_block_filler_on_probation(self):
        orders = make_order_sequence("." * 12 + "F")
        state = decide_orders(orders, make_state_with_score(4.75)).state
        for now in range(NOW + HOUR, NOW + DAY, HOUR):
            decision = decide_orders(orders, state, now=now, cutoff_time=NOW)
            state = decision.state
            assert decision.action is Action.NONE
        assert decision.scores.is_on_probation
        assert decision.reason is Reason.AWAITING_DATA


class TestFadeRun:
    def make_outage_orders(self, fade_count):
        return make_orders(clean=90, faded=fade_count, ending=NOW - 10)

    def test_four_consecutive_fades_block_for_one_hour_below_threshold(self):
        assert decide_orders(self.make_outage_orders(3)).action is Action.NONE
        decision = decide_orders(self.make_outage_orders(4))
        assert get_block_duration(decision) == HOUR
        assert decision.reason is Reason.FADE_RUN

    def test_clean_fill_resets_consecutive_fade_count(self):
        assert (
            decide_orders([*self.make_outage_orders(4), make_order(deadline=NOW - 5)]).action is Action.NONE
        )

    @pytest.mark.parametrize(
        ("after", "action"), [("", Action.NONE), ("F", Action.BLOCK), (".F", Action.NONE)]
    )
    def test_consecutive_fade_count_continues_after_block(self, after, action):
        orders, later = self.make_outage_orders(4), NOW + HOUR + 600
        orders_after = make_order_sequence(after, every=10, ending=later - 10)
        assert decide_orders(orders + orders_after, decide_orders(orders).state, now=later).action is action

    def test_consecutive_fades_do_not_block_after_cutoff_time(self):
        assert decide_orders(self.make_outage_orders(4), cutoff_time=NOW - 20).action is Action.NONE

    def test_consecutive_fades_block_without_probation(self):
        policy = make_policy({"fade_run": 4})
        assert get_block_duration(decide_orders(self.make_outage_orders(4), policy=policy)) == HOUR

    def test_live_block_leaves_stored_score_for_sweep_to_update(self):
        orders = make_order_sequence("FFFF")
        live = decide_live(make_window(orders), INITIAL_STATE, NOW, NOW, STRICT)
        assert get_block_duration(live) == 32 * HOUR
        assert live.scores.probation_score == 4
        assert live.state.probation.score == 0
        late_fill = make_order(deadline=NOW - 2 * HOUR)
        assert decide_orders([*orders, late_fill], live.state, now=NOW + 600).state.probation.score == 3.84


class TestProbationState:
    def test_withheld_block_keeps_duration_after_orders_leave_window(self):
        orders = make_order_sequence("F" + "." * 3 + "FFFF", every=3 * HOUR)
        decision = decide_orders(orders)
        later = NOW + 5 * HOUR
        retried = decide_orders(orders, withhold_block(decision).state, now=later)
        assert get_block_duration(retried, later) == get_block_duration(decision)
        assert retried.state.probation == decision.state.probation

    def test_window_reset_clears_probation_and_consecutive_fades(self):
        orders = make_order_sequence("FFFFFF")
        reset_state = reset_scoring_window(make_state_with_score(4.75), NOW)
        assert not is_on_probation(reset_state.probation, STRICT)
        decision = decide_orders(
            [*orders, make_order(deadline=NOW + 60, faded=True)], reset_state, now=NOW + 600
        )
        assert decision.action is Action.NONE
        assert (decision.scores.probation_score, decision.scores.consecutive_fade_count) == (1, 1)

    def test_switch_to_standard_keeps_block_and_clears_probation(self):
        orders = make_order_sequence("FFFF")
        strict = decide_orders(orders).state
        decision = decide_orders(orders, strict, now=NOW + 600, policy=STANDARD)
        assert decision.action is Action.KEEP
        assert decision.state.blocked_until == strict.blocked_until
        assert decision.state.probation is None

    def test_switch_to_strict_ignores_fades_before_expired_block(self):
        orders = make_order_sequence("FFFF")
        standard = decide_orders(orders, policy=STANDARD).state
        decision = decide_orders(orders, standard, now=NOW + HOUR)
        assert decision.action is Action.NONE
        assert decision.state.probation.score == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"probation_extra_fades": 2.5},
        {"probation_score": 1},
        {"probation_score": 5, "long_block_score": 5},
        {"long_block_score": 1.5},
        {"long_block_seconds": "33h"},
        {"long_block_seconds": "4h"},
        {"fade_run_block_seconds": "2d"},
        {"score_per_clean": 0},
    ],
    ids=str,
)
def test_make_policy_names_invalid_probation_setting(settings):
    with pytest.raises(InvalidInputError, match=f"^{next(iter(settings))}: "):
        make_policy(settings, STRICT)


def test_make_policy_accepts_built_in_probation_settings():
    assert make_policy({}, STRICT) == STRICT
    assert make_policy({"probation": True}).probation


def test_strict_allows_fewer_fades_than_standard_with_blocks_up_to_32_hours():
    unreliable = [profile for profile in synthetic.BASE if profile.fade_rate > 0.15]
    history = generate_history(1, unreliable)
    standard, strict = (
        replay_history(history, make_policy({"fleet_cap": 1}, policy), load_every=HOUR).fillers
        for policy in (STANDARD, STRICT)
    )

    def count_allowed_fades(replays):
        return sum(replay.allowed_fade_count for replay in replays)

    assert count_allowed_fades(standard) > 1.8 * count_allowed_fades(strict)
    block_durations = [
        decision.state.blocked_until - max(now, decision.before.blocked_until)
        for replay in strict
        for now, decision in replay.changes
    ]
    assert max(block_durations) == 32 * HOUR


def test_rejection_of_extra_fades_at_the_limit_excludes_the_limit():
    with pytest.raises(InvalidInputError, match=r"must be below 2\.1 "):
        make_policy({"threshold": 0.105}, STRICT)
