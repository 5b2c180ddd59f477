from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN
from tests.support.factories import NOW, make_order, make_orders, make_policy
from tests.support.harness import BreakerHarness

FLEET = ("acme", "bolt", "cove", "dune", "echo", "fern")
START = NOW - 2 * HOUR


def add_fleet_orders(
    harness, is_faded, *, fillers=FLEET, start=NOW - 8 * HOUR, end=NOW, chains=(1,), every=300
):
    """One order per filler and chain, `every` seconds apart; `is_faded` takes (filler, time, chain)."""
    harness.register_fillers(*fillers)
    harness.add_orders(
        make_order(filler, deadline=time + 7 * index, chain_id=chain, faded=is_faded(filler, time, chain))
        for time in range(start, end - MINUTE, every)
        for index, filler in enumerate(fillers)
        for chain in chains
    )


def fade_between(start, end, *, fillers=None, chains=None):
    return lambda filler, time, chain: (
        start <= time < end and (not fillers or filler in fillers) and (not chains or chain in chains)
    )


def run_sweeps(harness, start, end, step=10 * MINUTE):
    return [harness.run_sweep(now) for now in range(start, end + 1, step)][-1]


def test_sweep_excuses_fades_and_scores_fills_of_platform_outage(harness):
    add_fleet_orders(harness, fade_between(START, START + HOUR), chains=(1, 10))

    report = harness.run_sweep()

    (incident,) = report.incidents
    assert (incident.start, incident.end) == (START - MINUTE, START + HOUR - 300 + 35)
    assert (incident.chain_id, incident.open, incident.filler_count, incident.fade_count) == (
        None,
        False,
        6,
        144,
    )
    assert {(row.action, row.fade_count, row.order_count) for row in report.fillers} == {("none", 0, 100)}
    assert harness.list_event_types() == ["incident"]


def test_incident_stays_open_until_fillers_fill_again(harness):
    add_fleet_orders(harness, fade_between(START, START + HOUR))

    assert run_sweeps(harness, START, START + 50 * MINUTE).incidents[0].open
    assert not run_sweeps(harness, START + HOUR, NOW).incidents[0].open
    assert harness.list_event_types() == ["incident", "incident-close"]


@pytest.mark.parametrize("chains", [(1,), (10,), (1, 10)], ids=str)
def test_incident_names_each_halted_chain_and_leaves_others_scored(harness, chains):
    is_halted = fade_between(START, START + HOUR, chains=chains)
    is_broken = fade_between(START, START + 80 * MINUTE, fillers=["fern"], chains=[8453])
    add_fleet_orders(harness, lambda *order: is_halted(*order) or is_broken(*order), chains=(1, 10, 8453))

    report = harness.run_sweep()

    assert tuple(incident.chain_id for incident in report.incidents) == chains
    assert harness.list_blocked() == ["fern"]


@pytest.mark.parametrize("faders", [FLEET[:1], FLEET[:2], FLEET[:3]], ids=len)
def test_sweep_blocks_busy_fillers_that_fade_while_others_fill(harness, faders):
    add_fleet_orders(harness, fade_between(START, NOW), fillers=faders, every=MINUTE)
    add_fleet_orders(harness, fade_between(0, 0), fillers=FLEET[len(faders) :])

    report = run_sweeps(harness, START, START + 30 * MINUTE)

    assert (report.incidents, harness.list_blocked()) == ([], list(faders))


@pytest.mark.parametrize(("filler_count", "incident_count"), [(2, 0), (3, 1)])
def test_incident_needs_three_active_fillers(harness, filler_count, incident_count):
    add_fleet_orders(harness, fade_between(START, NOW), fillers=FLEET[:filler_count])

    assert len(harness.run_sweep().incidents) == incident_count


def test_sweep_finds_no_incident_in_fleet_of_chronic_faders(harness):
    random = Random(1)
    add_fleet_orders(harness, lambda *_: random.random() < 0.5, start=NOW - DAY)

    assert (harness.run_sweep().incidents, len(harness.list_blocked())) == ([], 4)


def test_sweep_finds_no_incident_in_burst_of_under_three_minutes(harness):
    add_fleet_orders(harness, fade_between(START, START + 100), start=NOW - 3 * HOUR, every=20)

    assert harness.run_sweep().incidents == []


@pytest.mark.parametrize("first_run", [START, NOW], ids=["every run", "one run"])
def test_incident_does_not_shield_filler_that_keeps_fading_afterwards(harness, first_run):
    add_fleet_orders(harness, fade_between(START, NOW), fillers=FLEET[:1], every=30)
    add_fleet_orders(harness, fade_between(START, START + HOUR), fillers=FLEET[1:])

    (incident,) = run_sweeps(harness, first_run, NOW).incidents

    assert incident.end < START + 70 * MINUTE
    assert not incident.open
    assert harness.list_blocked() == ["acme"]


def test_incident_stays_open_and_blocks_nobody_when_it_outlasts_window(harness):
    end = NOW + 30 * HOUR
    add_fleet_orders(harness, fade_between(NOW, end), end=end + 2 * HOUR, every=20 * MINUTE)

    (incident,) = run_sweeps(harness, NOW, end, step=HOUR).incidents
    assert (incident.start, incident.open, incident.fade_count) == (NOW - MINUTE, True, 540)
    assert not run_sweeps(harness, end + HOUR, end + 2 * HOUR, step=HOUR).incidents[0].open
    assert harness.list_event_types() == ["incident", "incident-close"]


def test_dismissed_incident_counts_its_fades_and_is_not_detected_again(harness):
    add_fleet_orders(harness, fade_between(START, NOW), chains=(1, 10))
    (incident,) = harness.run_sweep(START + HOUR).incidents

    harness.run_command("excuse", withdraw=incident.id)
    report = run_sweeps(harness, START + 70 * MINUTE, NOW)

    assert (report.incidents, len(harness.list_blocked())) == ([], 4)
    assert harness.list_event_types().count("incident") == 1


def test_naive_policy_detects_no_incident(harness):
    harness.policy = BUILT_IN["naive"]
    add_fleet_orders(harness, fade_between(START, NOW))

    assert (harness.run_sweep().incidents, len(harness.list_blocked())) == ([], 4)


def test_open_incident_closes_when_detection_is_switched_off(harness):
    add_fleet_orders(harness, fade_between(START, NOW))
    harness.run_sweep(START + HOUR)
    harness.policy = make_policy(incident_detection=False)

    assert not any(incident.open for incident in harness.run_sweep(NOW).incidents)
    assert len(harness.list_blocked()) == 4


def test_shadow_policy_applies_incidents_that_enforced_policy_ignores(harness):
    harness.policy, harness.shadow_policy = BUILT_IN["naive"], BUILT_IN["standard"]
    add_fleet_orders(harness, fade_between(START, NOW))

    disagreements = harness.run_sweep().shadow.disagreements

    assert [row.shadow_blocked_until for row in disagreements] == [0] * 4


def test_dry_run_reports_incident_and_stores_nothing(harness):
    add_fleet_orders(harness, fade_between(START, NOW))

    assert len(harness.run_sweep(dry_run=True).incidents) == 1
    assert harness.store.get_fleet_record().controls.incidents == ()


def test_late_batch_of_fills_blocks_nobody_when_unfilled_orders_are_fades(harness):
    add_fleet_orders(harness, fade_between(START, START + 15 * MINUTE), start=NOW - 3 * HOUR)
    harness.loaded_through = NOW

    assert len(harness.run_sweep().incidents) == 1
    assert harness.list_blocked() == []


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6))
def test_incidents_do_not_depend_on_row_order(seed):
    random, incidents = Random(seed), []
    orders = [
        make_order(filler, deadline=time, faded=random.random() < (0.8 if time > NOW - HOUR else 0.05))
        for time in range(NOW - 6 * HOUR, NOW, 600)
        for filler in FLEET
    ]
    for rows in (orders, random.sample(orders, len(orders))):
        harness = BreakerHarness()
        harness.register_fillers(*FLEET)
        harness.add_orders(rows)
        incidents.append(harness.run_sweep().incidents)

    assert incidents[0] == incidents[1] != []


@pytest.mark.parametrize(
    ("other_fillers", "expected_blocked"), [(["bolt"], ["acme"]), (["bolt", "cove"], [])]
)
def test_live_handler_defers_block_while_two_other_fillers_fade(harness, other_fillers, expected_blocked):
    harness.live = True
    harness.run_sweep()
    for filler in other_fillers:
        harness.deliver_messages(make_order(filler, deadline=NOW + 50, faded=True), at=NOW + 60)

    harness.deliver_messages(*make_orders(faded=4, ending=NOW + 100), at=NOW + 105)

    assert harness.list_blocked() == expected_blocked


def test_live_handler_blocks_when_other_fillers_fade_at_their_usual_rate(harness):
    harness.live, harness.policy = True, make_policy(threshold=0.3)
    add_fleet_orders(harness, lambda _, time, __: time % 1500 == 0, fillers=FLEET[1:], start=NOW - DAY)
    harness.run_sweep()
    for filler in ("bolt", "cove"):
        harness.deliver_messages(make_order(filler, deadline=NOW + 50, faded=True), at=NOW + 60)

    harness.deliver_messages(*make_orders(faded=9, ending=NOW + 100), at=NOW + 105)

    assert harness.list_blocked() == ["acme"]


@pytest.mark.parametrize("history_hours", [1, 2, 5])
def test_single_run_detects_outage_that_is_longer_than_history_before_it(harness, history_hours):
    start = NOW - 9 * HOUR
    add_fleet_orders(harness, fade_between(start, NOW), start=start - history_hours * HOUR)

    (incident,) = harness.run_sweep().incidents

    assert (incident.start, incident.open, harness.list_blocked()) == (start - MINUTE, True, [])


@pytest.mark.parametrize("fader_count", [3, 4])
def test_open_incident_closes_when_half_of_fillers_fill_again(harness, fader_count):
    fillers = (*FLEET, "gale", "hive")
    add_fleet_orders(harness, fade_between(START, NOW), fillers=fillers[:fader_count], start=NOW - 4 * HOUR)
    add_fleet_orders(harness, fade_between(START, START + HOUR), fillers=fillers[fader_count:])

    (incident,) = run_sweeps(harness, START, NOW).incidents

    assert not incident.open
    assert incident.end < START + 70 * MINUTE
    assert tuple(filler for filler in fillers if harness.get_state(filler).level) == fillers[:fader_count]


@pytest.mark.parametrize(("fader_count", "every"), [(1, 20), (2, 120)])
def test_chain_halt_does_not_shield_fillers_that_fade_on_another_chain(harness, fader_count, every):
    faders, others = FLEET[:fader_count], FLEET[fader_count:]
    add_fleet_orders(harness, fade_between(START, NOW), fillers=faders, chains=(1, 10), every=every)
    add_fleet_orders(harness, fade_between(START, NOW, chains=[10]), fillers=others, chains=(1, 10))

    report = run_sweeps(harness, START, START + 30 * MINUTE)

    assert ([incident.chain_id for incident in report.incidents], harness.list_blocked()) == (
        [10],
        list(faders),
    )


def test_incident_is_retracted_when_later_orders_show_that_other_fillers_fill(harness):
    add_fleet_orders(harness, fade_between(START, NOW), fillers=FLEET[:3], every=MINUTE)
    add_fleet_orders(
        harness, fade_between(0, 0), fillers=FLEET[3:], start=START - 285 * MINUTE, every=20 * MINUTE
    )
    assert harness.run_sweep(START + 10 * MINUTE).incidents

    report = run_sweeps(harness, START + 20 * MINUTE, START + 20 * MINUTE)

    assert (report.incidents, harness.list_blocked()) == ([], list(FLEET[:3]))
    (event,) = harness.store.list_events(None, event_types=["incident-close"])
    assert event.reason.startswith("retracted")


def test_chain_incident_widens_when_other_chains_turn_out_to_fade_from_same_start(harness):
    add_fleet_orders(harness, fade_between(START, NOW), every=120)
    add_fleet_orders(harness, fade_between(START, NOW), start=START - 288 * MINUTE, chains=[10], every=1200)
    (first,) = harness.run_sweep(START + 10 * MINUTE).incidents

    (widened,) = run_sweeps(harness, START + 20 * MINUTE, START + HOUR).incidents

    assert (first.chain_id, widened.chain_id, widened.id, widened.start) == (1, None, first.id, first.start)
    assert harness.list_event_types() == ["incident", "incident"]


@pytest.mark.parametrize("fade_count", [3, 5, 20])
@pytest.mark.parametrize("clean_count", [4, 10])
def test_sweep_detects_outage_of_three_fillers_with_short_history(harness, clean_count, fade_count):
    for filler in FLEET[:3]:
        harness.add_orders(make_orders(filler, clean=clean_count, faded=fade_count, every=200))

    assert (len(harness.run_sweep().incidents), harness.list_blocked()) == (1, [])


def test_small_chain_has_no_incident_when_its_only_fillers_fade_on_every_chain(harness):
    add_fleet_orders(harness, fade_between(START, NOW), fillers=FLEET[:3], chains=(1, 10))
    add_fleet_orders(harness, fade_between(0, 0), fillers=(*FLEET[3:], "gale"))

    report = run_sweeps(harness, START, START + HOUR)

    assert (report.incidents, harness.list_blocked()) == ([], list(FLEET[:3]))


def test_incident_keeps_its_id_when_one_filler_failed_shortly_before_it(harness):
    add_fleet_orders(harness, fade_between(START - 25 * MINUTE, NOW), fillers=FLEET[:1], every=MINUTE)
    add_fleet_orders(harness, fade_between(START, NOW), fillers=FLEET[1:], every=2 * MINUTE)

    run_sweeps(harness, START, START + HOUR)

    assert [name for name in harness.list_event_types() if name.startswith("incident")] == ["incident"]


def test_live_handler_blocks_filler_above_level_zero_while_other_fillers_fade(harness):
    harness.live = True
    harness.put_state(level=1)
    harness.run_sweep()
    for filler in ("bolt", "cove"):
        harness.deliver_messages(make_order(filler, deadline=NOW + 50, faded=True), at=NOW + 60)

    harness.deliver_messages(*make_orders(faded=4, ending=NOW + 100), at=NOW + 105)

    assert harness.list_blocked() == ["acme"]


@pytest.mark.parametrize(("blocked_until", "incident_count"), [(START, 0), (NOW, 1)])
def test_absent_fillers_prevent_incident_unless_they_are_blocked(harness, blocked_until, incident_count):
    add_fleet_orders(harness, fade_between(START, NOW), fillers=FLEET[:4])
    add_fleet_orders(harness, fade_between(0, 0), fillers=FLEET[4:], end=START)
    for filler in FLEET[4:]:
        harness.put_state(filler, blocked_until=blocked_until, manual_block=(START - MINUTE, blocked_until))

    assert len(harness.run_sweep().incidents) == incident_count


def test_sweep_examines_finished_burst_again_when_late_fades_arrive(harness):
    is_faded = fade_between(START, START + 30 * MINUTE)
    add_fleet_orders(harness, is_faded, fillers=FLEET[:2])
    assert harness.run_sweep().incidents == []

    add_fleet_orders(harness, is_faded, fillers=FLEET[2:])

    assert (len(harness.run_sweep(NOW + 10 * MINUTE).incidents), harness.list_blocked()) == (1, [])
