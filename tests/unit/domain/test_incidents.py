from itertools import cycle
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.incidents.baselines import estimate_baselines
from fadebreaker.domain.incidents.bursts import Burst, BurstScanner, find_bursts
from fadebreaker.domain.incidents.detection import close_incidents, detect_incidents, find_candidate_scopes
from fadebreaker.domain.orders.window import ClassifiedOrder, create_order_stub
from tests.support.factories import NOW

FLEET = ("acme", "bolt", "cove", "dune", "echo", "fern")
LARGE_FLEET = (*FLEET, *(f"small-{index}" for index in range(9)))
START = NOW - HOUR


def make_classified(filler, posted_at, *, faded=False, chain_id=1):
    return ClassifiedOrder(posted_at, posted_at + 30, faded, create_order_stub(filler, chain_id), filler)


def make_market(fillers, start, end, *, faded=False, every=MINUTE, chain_id=1):
    """An order every `every` seconds, which `fillers` win in turn."""
    return [
        make_classified(filler, time, faded=faded, chain_id=chain_id)
        for time, filler in zip(range(start, end, every), cycle(fillers), strict=False)
    ]


def make_history(fillers=FLEET, end=START, **options):
    return make_market(fillers, START - 8 * HOUR, end, **options)


def make_random_orders(random, order_count=300):
    fade_rate, orders = 0.1, []
    for _ in range(order_count):
        fade_rate = random.choice([0.05, 0.4, 0.9]) if random.random() < 0.05 else fade_rate
        time = (orders[-1].posted_at if orders else START) + random.choice([0, 30, 120])
        faded, chain_id = random.random() < fade_rate, random.choice([None, 1, 10])
        orders.append(make_classified(random.choice(FLEET), time, faded=faded, chain_id=chain_id))
    return orders


def update_controls(orders, controls=None, now=NOW, **options):
    visible_orders = [order for order in orders if order.deadline < now]
    return detect_incidents(visible_orders, controls or FleetControls(), now, **options).controls


def list_incidents(orders, **options):
    return update_controls(orders, **options).incidents


def test_burst_spans_its_fades_and_finishes_after_enough_fills():
    fades = make_market(FLEET, START, START + 10 * MINUTE, faded=True, chain_id=None)
    fills = make_market(FLEET, START + 10 * MINUTE, NOW, chain_id=None)

    burst = Burst(None, fades[0].deadline, fades[-1].deadline, fade_count=10)
    assert find_bursts(fades + fills[:5]) == [burst]
    assert find_bursts(fades + fills) == [replace(burst, is_finished=True)]


@pytest.mark.parametrize(("fade_count", "every"), [(4, MINUTE), (100, 1)], ids=["too few", "too brief"])
def test_find_bursts_ignores_fades(fade_count, every):
    assert find_bursts(make_market(FLEET, START, START + fade_count * every, faded=True, every=every)) == []


@settings(max_examples=30)
@given(seed=st.integers(0, 10**6), split_index=st.integers(0, 299))
def test_bursts_do_not_depend_on_batches_and_contain_those_of_every_suffix(seed, split_index):
    orders, scanner = make_random_orders(Random(seed)), BurstScanner()
    suffix = [order for order in orders if order.deadline >= orders[split_index].deadline]

    scanner.add_orders(orders[: -len(suffix)])
    scanner.add_orders(suffix)

    assert set(scanner.list_bursts()) == set(find_bursts(orders))
    for part in find_bursts(suffix):
        assert any(burst.contains_burst(part) for burst in scanner.list_bursts(suffix[0].deadline))


@pytest.mark.parametrize(
    ("previous_fields", "expected_scopes"),
    [
        ({}, set()),
        ({"start": START - MINUTE, "fade_count": 11}, set()),
        ({"is_finished": False}, {1}),
        ({"fade_count": 9}, {1}),
        ({"end": NOW - MINUTE}, {1}),
        ({"scope": 10}, {1}),
    ],
    ids=["same", "start expired", "in progress", "late fade", "grown", "other chain"],
)
def test_scope_is_candidate_until_its_burst_was_examined_in_full(previous_fields, expected_scopes):
    burst = Burst(1, START, NOW, fade_count=10, is_finished=True)
    previous_bursts = [replace(burst, **previous_fields)]

    assert find_candidate_scopes([burst], previous_bursts, FleetControls()) == expected_scopes


def test_baselines_are_clamped_and_smoothed():
    orders = [
        *make_market(["clean"], 0, 100 * MINUTE),
        *make_market(["chronic"], 0, 100 * MINUTE, faded=True),
        *make_market(["new"], 0, 2 * MINUTE, faded=True),
    ]

    baselines = estimate_baselines(["clean", "chronic", "new"], orders, [])

    assert baselines == {"clean": 0.05, "chronic": 0.6, "new": 0.3}


def test_outage_opens_incident_under_new_version_and_fills_close_it():
    orders = make_history() + make_market(FLEET, START, NOW, faded=True) + make_market(FLEET, NOW, NOW + HOUR)

    opened = update_controls(orders, FleetControls(version=4))
    closed = update_controls(orders, opened, NOW + HOUR)

    (incident,) = opened.incidents
    assert (opened.version, incident.id, incident.start, incident.open) == (5, 5, START, True)
    assert (incident.filler_count, incident.fade_count) == (6, 60)
    assert (closed.version, closed.incidents) == (6, (replace(incident, open=False),))
    assert update_controls(orders, closed, NOW + HOUR) == closed
    assert close_incidents(opened) == closed


@pytest.mark.parametrize(
    ("fleet", "stale_count"), [(FLEET[:4], 3), (FLEET, 3), (FLEET, 4), (LARGE_FLEET, 4), (LARGE_FLEET, 8)]
)
def test_fillers_that_win_and_fade_every_order_are_no_incident(fleet, stale_count):
    stale_orders = make_market(fleet[:stale_count], START, NOW, faded=True)

    assert list_incidents(make_history(fleet) + stale_orders) == ()


def test_single_fade_of_outbid_filler_does_not_excuse_stale_fillers():
    history = make_history(("acme", "acme", "acme", *FLEET[1:5]))
    stale_orders = make_market(FLEET[1:5], START, NOW, faded=True)

    assert list_incidents([*history, *stale_orders, make_classified("acme", START + 90, faded=True)]) == ()


def test_stale_fillers_are_no_incident_on_chain_with_few_orders():
    small_chain = {"chain_id": 10, "every": 8 * MINUTE}
    orders = make_history() + make_market(FLEET[:4], START, NOW, faded=True)
    orders += make_history(**small_chain) + make_market(FLEET[:4], START, NOW, faded=True, **small_chain)

    assert list_incidents(orders) == ()


def test_stale_fillers_are_no_incident_once_earlier_orders_have_left_window():
    orders = make_market(FLEET[:4], START, NOW, faded=True) + make_market(FLEET, NOW, NOW + 8 * HOUR)

    assert list_incidents(orders, now=NOW + 8 * HOUR) == ()


def test_open_incident_is_retracted_when_usual_winners_stay_absent():
    orders = make_history() + make_market(FLEET[:4], START, NOW, faded=True)
    opened = update_controls(orders, now=START + 10 * MINUTE)

    assert opened.incidents
    assert update_controls(orders, opened).incidents == ()


def test_incident_covers_first_fades_when_other_fillers_take_over_and_fade_too():
    orders = make_history() + make_market(FLEET[:4], START, NOW, faded=True)
    orders += make_market(FLEET[4:], NOW, NOW + 10 * MINUTE, faded=True)

    (incident,) = list_incidents(orders, now=NOW + 10 * MINUTE)

    assert (incident.start, incident.filler_count) == (START, 6)


@pytest.mark.parametrize(
    ("spans", "incident_count"),
    [
        (((START, NOW),), 1),
        (((START - HOUR, START + 40 * MINUTE), (START + 20 * MINUTE, NOW + HOUR)), 1),
        (((START - HOUR, START + 5 * MINUTE),), 0),
    ],
    ids=["blocked throughout", "overlapping blocks", "unblocked early"],
)
def test_blocked_fillers_are_not_expected_to_win(spans, incident_count):
    orders = make_history() + make_market(FLEET[:4], START, NOW, faded=True)

    assert len(list_incidents(orders, block_spans=dict.fromkeys(FLEET[4:], spans))) == incident_count


def test_fillers_that_left_hours_ago_are_not_expected_to_win():
    orders = make_history(end=START - 3 * HOUR) + make_market(FLEET[:4], START - 3 * HOUR, START)

    assert list_incidents(orders + make_market(FLEET[:4], START, NOW, faded=True))


def test_chain_halt_is_incident_although_busiest_fillers_stop_quoting():
    usual_winners = (*FLEET[:2] * 6, *LARGE_FLEET[2:])
    orders = make_history(usual_winners, end=NOW, chain_id=10) + make_history(usual_winners)

    (incident,) = list_incidents(orders + make_market(LARGE_FLEET[2:], START, NOW, faded=True))

    assert incident.chain_id == 1


def test_incident_stays_open_when_fillers_stop_quoting_after_their_first_fades():
    orders = make_history() + make_market(FLEET, START, START + 20 * MINUTE, faded=True)
    orders += make_market(FLEET[:3], START + 20 * MINUTE, NOW + 5 * HOUR, faded=True)

    (incident,) = list_incidents(orders, controls=update_controls(orders), now=NOW + 5 * HOUR)

    assert (incident.start, incident.open) == (START, True)


@pytest.mark.parametrize(
    ("filler_count", "order_count", "fade_rate"), [(3, 36, 0.5), (4, 48, 0.4), (3, 60, 0.5)]
)
def test_small_fleet_that_fades_at_random_has_no_incident(filler_count, order_count, fade_rate):
    orders = make_market(FLEET[:filler_count], NOW - order_count * 2 * MINUTE, NOW, every=2 * MINUTE)

    for seed in range(1000):
        random = Random(seed)
        assert list_incidents([replace(order, faded=random.random() < fade_rate) for order in orders]) == ()


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6))
def test_incidents_do_not_depend_on_order_of_input(seed):
    random = Random(seed)
    orders = make_history() + make_random_orders(random)

    shuffled_orders = random.sample(orders, len(orders))

    assert list_incidents(shuffled_orders, now=NOW + 9 * HOUR) == list_incidents(orders, now=NOW + 9 * HOUR)


def test_short_outage_is_incident_although_some_fillers_win_nothing_by_chance():
    fleet = [f"filler-{index}" for index in range(19)]
    weights = [0.7**index for index in range(19)]
    for seed in range(100):
        times = range(START - 8 * HOUR, START + 20 * MINUTE, MINUTE)
        winners = Random(seed).choices(fleet, weights, k=len(times))
        orders = [
            make_classified(filler, time, faded=time >= START)
            for filler, time in zip(winners, times, strict=True)
        ]

        assert list_incidents(orders), seed
