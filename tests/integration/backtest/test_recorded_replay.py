"""A replay of the history, under the policy that ran, makes the blocks that the real sweeps made."""

from collections import deque
from random import Random

import pytest

from fadebreaker.backtest.history import build_recorded_histories
from fadebreaker.backtest.recorded_replay import replay_recorded_history
from fadebreaker.common.timestamps import HOUR, MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.services.history.export import iterate_exported_entries
from fadebreaker.services.history.reader import HistoryReader
from tests.support.factories import NOW, make_orders
from tests.support.recorded_fleet import iterate_sweeps, make_fleet_orders


def replay_stored_orders(harness):
    reader = HistoryReader(harness.create_context())
    batches = iterate_exported_entries(reader, 0, MAX_TIMESTAMP)
    [history] = build_recorded_histories(
        batches, [harness.policy], (), started_at=reader.index.started_at, last_run_at=harness.now
    )
    return replay_recorded_history(history, harness.policy)


def list_replayed_blocks(replay):
    return sorted(
        (at, filler.filler, decision.action, decision.state.blocked_until, decision.state.level)
        for filler in replay.fillers
        for at, decision in filler.changes
        if decision.action in ("block", "extend")
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "delivery",
    [{}, {"late_share": 0.2}, {"load_seconds": HOUR}],
    ids=["on time", "late statuses", "hourly loads"],
)
@pytest.mark.parametrize("name", ["standard", "strict"])
def test_replay_makes_recorded_blocks(harness, name, delivery, seed):
    random, harness.policy = Random(seed), BUILT_IN[name]
    orders = make_fleet_orders(random, 8, has_outage=seed % 2)
    deque(iterate_sweeps(harness, orders, random, offset=random.choice([0, 7, 333]), **delivery), maxlen=0)

    replay = replay_stored_orders(harness)

    expected_blocks = sorted(
        (event.at, event.filler, event.event, event.after.blocked_until, event.after.level)
        for event in harness.store.list_events(None, event_types=["block", "extend"])
    )
    assert expected_blocks
    assert list_replayed_blocks(replay) == expected_blocks


def test_outcomes_of_first_run_are_known_at_their_deadlines(harness):
    harness.add_orders(make_orders(faded=20, ending=NOW - 5 * HOUR - 1))
    harness.run_sweep(NOW)

    [(at, *_)] = list_replayed_blocks(replay_stored_orders(harness))

    assert at == NOW - 5 * HOUR


def test_outcome_learned_after_its_window_is_counted_but_not_scored(harness):
    harness.run_sweep(NOW)
    harness.add_orders(make_orders(faded=20, ending=NOW + HOUR))
    harness.run_sweep(NOW + 30 * HOUR)

    [filler] = replay_stored_orders(harness).fillers

    assert (filler.allowed_fade_count, filler.blocks) == (20, ())
