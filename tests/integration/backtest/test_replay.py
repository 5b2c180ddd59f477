"""The replay slides windows and scans incrementally. It must still equal the real sweep, run by run."""

from random import Random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fadebreaker.backtest.history import build_history
from fadebreaker.backtest.replay import LIVE_DELAY_SECONDS, list_run_times, replay_history
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.decisions.scopes import get_scope_state
from tests.support.factories import NOW, make_address, make_order
from tests.support.harness import FILLERS
from tests.support.stores import StateFile, make_sqlite_harness

MARKET = (*FILLERS, "dune", "echo", "fern")
DIRECTORY = {make_address(name, index): name for name in MARKET for index in range(2)}


def make_random_orders(random):
    """Orders in bursts, with many deadlines at a sweep's time or within grace_seconds of it."""
    orders = []
    for name in FILLERS:
        rate, time = random.choice([0.05, 0.2, 0.5, 0.9]), NOW
        while (time := time + random.choice([5, 20, 90, 400, 400, 2000])) < NOW + 12 * HOUR:
            deadline = (
                time - time % 600 + random.choice([0, 570, 575, 595, 599]) if random.random() < 0.2 else time
            )
            posted_at = deadline - random.choice([60, 120, 300, 1500])
            address = make_address(name, random.randrange(2))
            orders.append(
                make_order(
                    address=address, posted_at=posted_at, deadline=deadline, faded=random.random() < rate
                )
            )
            rate = random.choice([0, 0.1, 0.9]) if random.random() < 0.03 else rate
    return orders


def run_reference_sweeps(orders, times, policy, load_every, live):
    file = StateFile(None)
    harness = make_sqlite_harness(file)
    harness.policy, harness.directory, harness.live = policy, DIRECTORY, live
    remaining_orders = sorted(orders, key=lambda order: (order.deadline, DIRECTORY[order.address]))

    def is_allowed(order):
        """The latest event before an order was posted says whether its filler was blocked then."""
        events = harness.store.list_events(DIRECTORY[order.address], until=order.posted_at)
        events = [event for event in events if event.event != "chain-failure"]
        latest_states = {event.chain_id: event.after for event in reversed(events)}
        return not any(
            state.is_blocked(order.posted_at)
            for chain_id, state in latest_states.items()
            if chain_id in (None, order.chain_id)
        )

    for now in times:
        while remaining_orders and (first := remaining_orders[0]).deadline < now - (
            LIVE_DELAY_SECONDS if live else 0
        ):
            key = (first.deadline, DIRECTORY[first.address])
            simultaneous_orders = [
                order for order in remaining_orders[:9] if (order.deadline, DIRECTORY[order.address]) == key
            ]
            del remaining_orders[: len(simultaneous_orders)]
            harness.add_orders(batch := list(filter(is_allowed, simultaneous_orders)))
            if live:
                harness.deliver_messages(*batch, at=first.deadline + LIVE_DELAY_SECONDS)
        harness.loaded_through = now // load_every * load_every - 1 if load_every else None
        harness.run_sweep(now)
    logs = {name: reversed(harness.store.list_events(name, limit=1000)) for name in MARKET}
    incidents = harness.store.get_fleet_record().controls.incidents
    file.close()
    return list(incidents), {
        name: [
            (event.at, event.event, event.after.blocked_until, event.after.level, event.chain_id)
            for event in log
            if event.event not in ("withheld", "chain-failure", "near-threshold")
        ]
        for name, log in logs.items()
    }


def list_replayed_events(replay):
    revocations = [
        (at, "revoke", get_scope_state(revocation.state, chain_id))
        for at, revocation in replay.revocations
        for chain_id in dict.fromkeys(block.before.chain_id for block in revocation.revoked)
    ]
    decisions = [
        (at, change.action, change.state) for at, change in replay.changes if change.action != "withheld"
    ]
    events = sorted(revocations + decisions, key=lambda event: event[0])
    return [(at, event, state.blocked_until, state.level, state.chain_id) for at, event, state in events]


def assert_replay_equals_sweeps(orders, policy, *, load_every=None, live=False):
    history = build_history(orders, DIRECTORY, policy)

    result = replay_history(history, policy, load_every=load_every, live=live)

    times = list_run_times(history, policy)
    expected_incidents, expected_events = run_reference_sweeps(orders, times, policy, load_every, live)
    replayed = {replay.filler: list_replayed_events(replay) for replay in result.fillers}
    assert result.incidents == expected_incidents
    assert {name: [] for name in MARKET} | replayed == expected_events
    return expected_events


@pytest.mark.parametrize("live", [False, True], ids=["sweep only", "live"])
@pytest.mark.parametrize("load_every", [None, HOUR], ids=["at once", "hourly"])
@pytest.mark.parametrize("name", BUILT_IN)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6),
    window_orders=st.sampled_from([6, 100]),
    clean_run_count=st.sampled_from([2, 6]),
)
def test_replay_equals_real_sweeps_without_incident_detection(
    name, load_every, live, seed, window_orders, clean_run_count
):
    base = BUILT_IN[name]
    policy = replace(
        base,
        window_seconds=4 * HOUR,
        window_orders=window_orders,
        lag_seconds=base.lag_seconds // 4,
        incident_detection=False,
        clean_runs_per_decay=min(clean_run_count, base.clean_runs_per_decay),
    )
    assert_replay_equals_sweeps(make_random_orders(Random(seed)), policy, load_every=load_every, live=live)


def make_chain_orders(random):
    """Each filler's fade rate on each chain changes at random, and one chain has an incident."""
    orders = []
    for name in MARKET:
        rates, time = dict.fromkeys([1, 42161, None], 0.03), NOW
        while (time := time + random.choice([0, 20, 90, 400, 600])) < NOW + 10 * HOUR:
            chain_id = random.choice([1, 1, 1, 42161, 42161, None])
            is_incident = chain_id == 42161 and 6 * HOUR < time - NOW < 7 * HOUR
            faded = is_incident or random.random() < rates[chain_id]
            orders.append(make_order(name, deadline=time, faded=faded, chain_id=chain_id))
            if random.random() < 0.05:
                rates[chain_id] = random.choice([0, 0.03, 1])
    return orders


@pytest.mark.parametrize("live", [False, True], ids=["sweep only", "live"])
@pytest.mark.parametrize("load_every", [None, HOUR], ids=["at once", "hourly"])
@pytest.mark.parametrize("name", ["standard", "strict"])
@pytest.mark.parametrize("seed", range(2))
def test_replay_equals_real_sweeps_with_chain_blocks(seed, name, load_every, live):
    policy = replace(BUILT_IN[name], chain_blocks=True, chain_block_seconds=HOUR, window_seconds=6 * HOUR)

    events = assert_replay_equals_sweeps(
        make_chain_orders(Random(seed)), policy, load_every=load_every, live=live
    )

    assert any(event[1] == "block" and event[-1] for log in events.values() for event in log)


def test_replay_scores_evicted_fade_after_window_reentry():
    policy = replace(BUILT_IN["standard"], window_orders=2, prior_fades=0, prior_orders=2)
    orders = [
        make_order(posted_at=NOW - 10, deadline=NOW),
        make_order(posted_at=NOW - 5, deadline=NOW + 590),
        make_order(posted_at=NOW - 20, deadline=NOW + 1201, faded=True),
        make_order("bolt", deadline=NOW + 25 * HOUR),
    ]

    assert assert_replay_equals_sweeps(orders, policy)["acme"]


@pytest.mark.parametrize("live", [False, True], ids=["sweep only", "live"])
@pytest.mark.parametrize("load_every", [None, HOUR], ids=["at once", "hourly"])
@pytest.mark.parametrize("name", ["standard", "strict"])
def test_replay_equals_real_sweeps_through_incident(name, load_every, live):
    random = Random(3)
    orders = [
        make_order(
            filler,
            deadline=time,
            faded=NOW + 3 * HOUR - delay < time < NOW + 5 * HOUR or random.random() < 0.05,
        )
        for filler, delay in zip(FILLERS, (1500, 0, -600), strict=True)
        for time in sorted(random.sample(range(NOW, NOW + 9 * HOUR), 200))
    ]

    events = assert_replay_equals_sweeps(orders, BUILT_IN[name], load_every=load_every, live=live)

    assert replay_history(build_history(orders, DIRECTORY, BUILT_IN[name]), BUILT_IN[name]).incidents
    assert load_every or events["acme"]


def make_random_outages(random):
    """Phases in which every filler or some of them win orders, and fade at a shared rate on some chains."""
    orders, time = [], NOW
    while time < NOW + 10 * HOUR:
        fade_rate, end = random.choice([0.03, 0.03, 0.03, 0.4, 0.7, 1]), time + random.randint(600, HOUR)
        winners = random.sample(MARKET, random.choice([3, 4, 6, 6]) if fade_rate > 0.1 else 6)
        chain_ids = random.choice([[1], [42161], [1, 42161]])
        while (time := time + random.randint(10, 120)) < end:
            chain_id = random.choice([1, 1, 42161])
            faded = random.random() < (fade_rate if chain_id in chain_ids else 0.03)
            orders.append(make_order(random.choice(winners), deadline=time, chain_id=chain_id, faded=faded))
    return orders


@pytest.mark.parametrize("live", [False, True], ids=["sweep only", "live"])
@pytest.mark.parametrize("load_every", [None, HOUR], ids=["at once", "hourly"])
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
@example(seed=20)  # an incident stays open after a later one has closed
def test_replay_finds_same_incidents_as_real_sweeps(load_every, live, seed):
    policy = replace(BUILT_IN["standard"], window_seconds=4 * HOUR, lag_seconds=HOUR // 2)

    assert_replay_equals_sweeps(make_random_outages(Random(seed)), policy, load_every=load_every, live=live)


def test_live_block_keeps_watermarks_of_previous_sweep():
    policy = replace(BUILT_IN["naive"], live_fade_run=1, lag_seconds=2 * HOUR, base_block_seconds=60)
    orders = [
        make_order(deadline=NOW, faded=True),
        make_order(deadline=NOW + 6 * HOUR + 60, faded=True),
        make_order("bolt", deadline=NOW + 10 * HOUR),
    ]

    assert assert_replay_equals_sweeps(orders, policy, live=True)["acme"]


def test_sweep_uses_block_quota_before_message_in_same_second():
    policy = replace(BUILT_IN["standard"], fleet_cap=0.1)
    sweep_filler, live_filler = FILLERS[:2]
    first_run = NOW // 600 * 600
    orders = [
        make_order(address=make_address(name, 0), deadline=first_run - before, faded=True)
        for name, before in ((sweep_filler, 100), (live_filler, LIVE_DELAY_SECONDS))
        for _ in range(8)
    ]
    orders.append(make_order(address=make_address(sweep_filler, 0), deadline=first_run + 100))

    replays = replay_history(build_history(orders, DIRECTORY, policy), policy, live=True).fillers

    assert [replay.filler for replay in replays if replay.blocks] == [sweep_filler]


def test_build_history_rejects_span_over_two_years():
    with pytest.raises(InvalidInputError, match="2 years"):
        build_history([make_order(), make_order(deadline=NOW + 10**8)], None, BUILT_IN["standard"])
