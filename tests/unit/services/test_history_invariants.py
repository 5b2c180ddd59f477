"""The guarantees of revocation, on random histories with late rows, late statuses and excuses."""

from collections import defaultdict
from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.decisions.probation import update_probation_score
from fadebreaker.domain.decisions.scopes import get_scope_state, select_window
from fadebreaker.domain.decisions.state import INITIAL_STATE
from fadebreaker.domain.decisions.transitions import ESCALATIONS, decide_transition
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.history.buckets import BucketCache
from tests.support.factories import NOW, make_order, make_window
from tests.support.harness import BreakerHarness

STEP_SECONDS = 30 * MINUTE
END = NOW + 8 * HOUR
SEEDS = range(12)

BROKEN_CHAIN_ID = 42161

for_each_policy = pytest.mark.parametrize(
    "policy",
    [
        pytest.param(replace(BUILT_IN[name], **settings), id=f"{name}{suffix}")
        for name in ("standard", "strict")
        for suffix, settings in [("", {}), (" by chain", {"chain_blocks": True, "chain_block_seconds": HOUR})]
    ],
)


class Scenario:
    """One filler's orders, and the time from which the source returns each row."""

    def __init__(self, seed, policy, *, has_late_data=True, source="complete"):
        self.random, self.source, self.harness = Random(seed), source, BreakerHarness()
        self.harness.policy, self.harness.live = policy, source in ("live", "messages")
        self.harness.source = None if source == "messages" else self.harness
        self.orders, self._rows = [], defaultdict(list)
        random = self.random
        for start in range(NOW, END, STEP_SECONDS):
            fade_rate, delay = (
                random.choice([0, 0.1, 0.3, 0.9]),
                random.choice([0, 0, 0, 1, 4]) * has_late_data,
            )
            for deadline in random.sample(
                range(start + 1, start + STEP_SECONDS - 60), random.choice([0, 2, 5, 9])
            ):
                order = make_order(deadline=deadline, faded=random.random() < fade_rate)
                if policy.chain_blocks and (fade_rate < 0.3 or random.random() < 0.5):
                    order = make_order(deadline=deadline, faded=random.random() < fade_rate / 4)
                elif policy.chain_blocks:
                    order = make_order(
                        deadline=deadline, faded=random.random() < 0.9, chain_id=BROKEN_CHAIN_ID
                    )
                order = replace(order, quote_id=f"quote-{deadline}")
                self.orders.append(order)
                self._rows[start + (1 + delay) * STEP_SECONDS].append(order)
                if (
                    delay
                    and (status := random.choice(["missing", "missing", OrderStatus.OPEN, None])) != "missing"
                ):
                    self._rows[start + STEP_SECONDS].append(replace(order, fill_time=None, status=status))

    def run_sweeps(self, before_sweep=lambda: None):
        """Continue until every row has arrived."""
        harness, reports, rows = self.harness, [], {}
        for now in range(NOW + STEP_SECONDS, END + 5 * STEP_SECONDS, STEP_SECONDS):
            rows |= {row.quote_id: row for row in self._rows[now]}
            harness.orders = list(rows.values())
            before_sweep()
            if harness.live:
                harness.deliver_messages(*self._rows[now], at=now - 45)
            if self.source in ("warehouse", "live"):
                harness.loaded_through = now - now % HOUR - 1
            reports.append(harness.run_sweep(now))
        return reports

    def add_excuse(self):
        """Excuse a span or some fades, and return the excuse's id."""
        random, fade_ids = self.random, [order.quote_id for order in self.orders if not order.is_filled]
        if fade_ids and random.random() < 0.5:
            fields = {"order": random.sample(fade_ids, random.randint(1, len(fade_ids)))}
        else:
            start = random.randrange(NOW, END)
            fields = {"from_": start, "to": start + random.randrange(MINUTE, 4 * HOUR)}
        return self.harness.run_command("excuse", **fields)["id"]

    def list_blocks(self):
        """Return the event of each block and extension, oldest first, and whether it is revoked."""
        events = self.harness.store.list_events("acme", limit=1000)[::-1]
        revoked_times = {(event.chain_id, at) for event in events for at in event.revoked_blocks}
        return [
            (event, (event.chain_id, event.at) in revoked_times)
            for event in events
            if event.event in ESCALATIONS
        ]

    def would_block(self, event):
        """Decide on the complete orders, without the code of revocation."""
        policy, before = self.harness.policy, event.before
        excuses = self.harness.store.get_fleet_record().controls.excuses
        orders = [
            order
            for order in self.orders
            if order.deadline < event.at
            and (order.is_filled or not any(excuse.covers_order(order, "acme") for excuse in excuses))
        ]
        window = make_window(orders, policy)
        if stored := before.probation:
            probation = update_probation_score(
                INITIAL_STATE, select_window(window, before, policy), event.at, stored.through, policy
            )
            before = replace(before, probation=probation)
        return decide_transition(window, before, event.at, event.at, policy).action in ESCALATIONS

    def read_outputs(self):
        """Return the record, and what the commands show of it."""
        harness = self.harness
        status, report = harness.run_command("status"), harness.run_command("report", since=NOW)
        return (
            replace(harness.store.get_record("acme"), version_token=None),
            status,
            report,
            harness.run_command("explain", filler="acme"),
            harness.run_command("log", event=["block", "extend"]),
        )


@for_each_policy
@pytest.mark.parametrize("source", ["complete", "warehouse", "live", "messages"])
@pytest.mark.parametrize("seed", range(2))
def test_restart_changes_no_decision_and_no_report(seed, policy, source):
    def prepare_sweep(scenario, restart_probability, random):
        if random.random() < restart_probability:
            scenario.harness.cache = BucketCache()
        if scenario.random.random() < 0.1:
            scenario.add_excuse()

    results = []
    for restart_probability in (0, 0.6):
        scenario = Scenario(seed, policy, source=source)
        reports = scenario.run_sweeps(partial(prepare_sweep, scenario, restart_probability, Random(seed)))
        results.append((reports, scenario.read_outputs()))

    assert results[0] == results[1]


@for_each_policy
def test_no_block_remains_that_complete_data_would_not_have_made(policy):
    outcomes = set()
    for seed in SEEDS:
        scenario = Scenario(seed, policy)
        scenario.run_sweeps()

        for event, is_revoked in scenario.list_blocks():
            assert is_revoked or scenario.would_block(event), seed
            outcomes.add(is_revoked)
    assert outcomes == {False, True}


@for_each_policy
@pytest.mark.parametrize("seed", SEEDS)
def test_excuse_gives_no_later_end_no_higher_level_and_no_new_block(seed, policy):
    excused, unexcused = scenarios = Scenario(seed, policy), Scenario(seed, policy)
    for scenario in scenarios:
        scenario.run_sweeps()

    excused.add_excuse()

    for now in range(excused.harness.now, END + 26 * HOUR, 90 * MINUTE):
        for scenario in scenarios if now > excused.harness.now else ():
            scenario.harness.run_sweep(now)
        for chain_id in (None, BROKEN_CHAIN_ID):
            state, limit = (get_scope_state(scenario.harness.get_state(), chain_id) for scenario in scenarios)
            assert state.blocked_until <= max(now, limit.blocked_until)
            assert state.level <= limit.level
        assert len(excused.list_blocks()) <= len(unexcused.list_blocks())


@for_each_policy
@pytest.mark.parametrize("seed", SEEDS)
def test_excuses_and_their_withdrawals_change_nothing(seed, policy):
    scenario = Scenario(seed, policy)
    scenario.run_sweeps()
    expected = scenario.read_outputs()

    excuse_ids = [scenario.add_excuse() for _ in range(1 + seed % 3)]
    for excuse_id in scenario.random.sample(excuse_ids, len(excuse_ids)):
        scenario.harness.run_command("excuse", withdraw=excuse_id)

    assert scenario.read_outputs() == expected


@for_each_policy
def test_block_is_revoked_exactly_when_its_decision_is_not_repeated(policy):
    outcomes = set()
    for seed in SEEDS:
        scenario = Scenario(seed, policy, has_late_data=False)
        scenario.run_sweeps()
        scenario.add_excuse()

        follows_revoked_block = defaultdict(bool)  # by chain id
        for event, is_revoked in scenario.list_blocks():
            if scenario.would_block(event):
                # Without its revoked predecessor, it may have had more fills in its window.
                assert follows_revoked_block[event.chain_id] or not is_revoked, seed
            else:
                assert is_revoked, seed
            follows_revoked_block[event.chain_id] = is_revoked
            outcomes.add((event.chain_id, is_revoked))
    chain_id = BROKEN_CHAIN_ID if policy.chain_blocks else None
    assert outcomes >= {(chain_id, False), (chain_id, True)}


@for_each_policy
@pytest.mark.parametrize("source", ["complete", "warehouse", "live"])
@pytest.mark.parametrize("seed", range(3))
def test_deciding_again_on_unchanged_orders_changes_nothing(seed, policy, source):
    def excuse_unknown_order():
        """It covers no fade, but makes the next sweep decide every revocable block again."""
        examined.harness.run_command("excuse", order="unknown")

    examined, unexamined = Scenario(seed, policy, source=source), Scenario(seed, policy, source=source)

    examined.run_sweeps(excuse_unknown_order)
    unexamined.run_sweeps()

    assert examined.list_blocks() == unexamined.list_blocks()
    assert examined.harness.get_state() == unexamined.harness.get_state()
