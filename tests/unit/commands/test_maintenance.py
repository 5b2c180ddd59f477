"""`block --from`, and the sweeps that start what it plans."""

import random
from contextlib import suppress

import pytest

from fadebreaker.adapters.stores.codec import decode_filler_record, encode_filler_record
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.presentation.terminal.fleet import format_run
from fadebreaker.services.commands.maintenance import MAX_SCHEDULE_COUNT
from fadebreaker.services.history.buckets import BucketCache
from tests.support.factories import NOW, make_orders, make_policy
from tests.support.harness import FILLERS, BreakerHarness, InterceptingStore, SimulatedCrashError

PERIOD = 10 * MINUTE


def add_schedule(harness, start, duration="1h", filler="acme", **fields):
    response = harness.run_command("block", filler=filler, from_=start, for_=duration, **fields)
    return response["maintenance"][0]["id"]


def get_stored_end(harness, filler="acme"):
    """Return the attribute that the quoting service reads."""
    return encode_filler_record(harness.store.get_record(filler))["blockUntilTimestamp"]


def raise_unavailable():
    raise ServiceUnavailableError("the source is down")


@pytest.mark.parametrize(
    ("start", "expected_end"),
    [("20m ago", NOW + 40 * MINUTE), ("now", NOW + HOUR), ("in 10m", NOW + 70 * MINUTE), ("in 11m", 0)],
)
def test_command_starts_occurrence_that_next_sweep_would_start_late(harness, start, expected_end):
    add_schedule(harness, start)

    assert get_stored_end(harness) == expected_end


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"from_": "2h ago", "for_": "1h"}, "would have ended at"),
        ({"from_": "in 400d", "for_": "1h"}, "more than a year ahead"),
        ({"from_": "now", "for_": "1h", "every": "60m"}, "must be longer than --for"),
        ({"for_": "1h", "every": "1d"}, "--every needs --from"),
        ({"from_": "now"}, "--for is required"),
        ({"list": True, "for_": "1h"}, "--list takes no"),
        ({"cancel": 1}, "--cancel takes only"),
        ({"cancel": 7, "filler": None}, "no maintenance schedule has the id 7"),
    ],
)
def test_invalid_request_is_rejected(harness, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        harness.run_command("block", **{"filler": "acme"} | fields)

    assert harness.list_event_types() == []


def test_previews_store_nothing(harness):
    schedule_id = add_schedule(harness, "in 15m")

    preview = harness.run_command("block", filler=["bolt", "cove"], from_="now", for_="1h", dry_run=True)
    harness.run_command("block", cancel=schedule_id, dry_run=True)
    harness.run_sweep(NOW + PERIOD, dry_run=True)

    assert [row["in_force_until"] for row in preview["maintenance"]] == [NOW + HOUR] * 2
    assert harness.list_event_types() == ["maintenance-schedule"]


def test_repeated_request_adds_one_schedule(harness):
    assert add_schedule(harness, NOW + DAY) == add_schedule(harness, NOW + DAY)
    assert len(harness.run_command("block", list=True)["maintenance"]) == 1


def test_limit_counts_only_unfinished_schedules(harness):
    for index in range(MAX_SCHEDULE_COUNT - 1):
        add_schedule(harness, NOW + HOUR + index)

    with pytest.raises(InvalidInputError, match="limit of 100 schedules"):
        add_schedule(harness, "in 1d", filler=["bolt", "cove"])
    assert harness.run_command("block", list=True, filler="bolt")["maintenance"] == []

    add_schedule(harness, "in 1d", filler=["bolt", "cove"], at=NOW + DAY)
    assert len(harness.store.get_fleet_record().controls.maintenance) == 2


def test_maintenance_is_not_reported_as_penalty(harness):
    harness.shadow_policy = BUILT_IN["strict"]
    harness.add_orders(make_orders(clean=5))
    add_schedule(harness, "in 15m", every="1d", reason="node upgrade")

    report = harness.run_sweep(NOW + PERIOD)

    end, (row,) = NOW + 75 * MINUTE, report.fillers
    assert (row.action, row.blocked_until, row.maintenance_until, row.penalty_until) == ("none", end, end, 0)
    assert "No filler is blocked." in format_run(report)
    assert "IN MAINTENANCE (1)" in format_run(report)
    assert [event.event for event in harness.published_events] == ["maintenance"]
    assert not report.shadow.disagreements
    assert harness.run_command("report")["block_history"] == []
    assert harness.run_command("log")["entries"][0]["change"].startswith("in maintenance until")
    explanation = harness.run_command("explain", filler="acme")
    assert explanation["message"].startswith("acme is in planned maintenance until")
    assert "outside the breaker" not in explanation["message"]
    (summary,) = harness.run_command("status")["maintenance"]
    assert (summary["in_force_until"], summary["next_start"]) == (end, NOW + 15 * MINUTE + DAY)


@pytest.mark.parametrize("command", ["unblock", "exempt"])
def test_command_ends_only_current_occurrence(harness, command):
    add_schedule(harness, "now", every="1d")

    harness.run_command(command, filler="acme", at=NOW + MINUTE)

    harness.run_sweep(NOW + PERIOD)
    assert get_stored_end(harness) == 0
    harness.run_sweep(NOW + DAY - PERIOD)
    assert get_stored_end(harness) == NOW + DAY + HOUR


def test_unblock_all_ends_block_and_keeps_maintenance(harness):
    add_schedule(harness, "now")
    harness.run_command("block", filler="acme", for_="3h")

    response = harness.run_command("unblock", all=True)

    assert (get_stored_end(harness), response["still_blocked"]) == (NOW + HOUR, ["acme"])


def test_cancellation_keeps_every_other_block(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    long_id, short_id = add_schedule(harness, "now", "5h"), add_schedule(harness, "now", "2h")

    harness.run_command("block", cancel=long_id)
    assert get_stored_end(harness) == NOW + 2 * HOUR

    response = harness.run_command("block", cancel=short_id)
    assert get_stored_end(harness) == NOW + 15 * MINUTE
    assert "It stays blocked until" in response["message"]


def test_revocation_keeps_maintenance(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    add_schedule(harness, "now", "5m")

    harness.run_command("excuse", from_="1h ago", to="now")

    assert (get_stored_end(harness), harness.get_state().level) == (NOW + 5 * MINUTE, 0)


def test_filler_in_maintenance_counts_towards_fleet_cap(harness):
    harness.policy = make_policy(incident_detection=False)
    harness.add_orders(make_orders(clean=1), make_orders("bolt", faded=5), make_orders("cove", faded=4))
    add_schedule(harness, "now")

    harness.run_sweep()

    assert harness.list_blocked() == ["bolt"]


def test_retired_filler_starts_no_maintenance(harness):
    add_schedule(harness, "in 15m")
    harness.run_command("retire", filler="acme")

    harness.run_sweep(NOW + PERIOD)

    assert harness.list_event_types() == ["maintenance-schedule", "retire"]


@pytest.mark.parametrize("edited_end", [0, NOW + MINUTE, NOW + DAY])
def test_edited_row_takes_precedence(harness, edited_end):
    add_schedule(harness, "now")
    row = encode_filler_record(harness.store.get_record("acme")) | {"blockUntilTimestamp": edited_end}

    assert decode_filler_record(row, None).state.enforced_until == edited_end


def test_sweep_makes_no_request_for_schedule_that_is_not_due():
    def count_store_calls(*starts):
        harness = BreakerHarness()
        harness.run_command("exempt", filler="acme")
        for start in starts:
            add_schedule(harness, start)
        store = InterceptingStore(harness.store, lambda *_: None)
        harness.run_sweep(NOW + PERIOD, store=store)
        return store.call_count

    assert count_store_calls("now", "in 2h") == count_store_calls()


@pytest.mark.parametrize("seed", range(20))
def test_occurrence_starts_once_in_last_sweep_before_it(seed):
    """Across source outages, crashes that Lambda retries, cold starts, stops and fleet-wide commands."""
    generator, harness = random.Random(seed), BreakerHarness()
    harness.live = seed % 4 == 0
    start, duration = NOW + generator.randint(-HOUR, HOUR), generator.randint(1, HOUR)
    interval = duration + generator.randint(1, HOUR)
    add_schedule(harness, start, f"{duration}s", every=f"{interval}s")
    starts = range(start, NOW + DAY, interval)
    commands = [("stop", {}), ("resume", {}), ("unblock", {"all": True}), ("status", {})]

    for now in range(NOW, NOW + 5 * HOUR, PERIOD):
        harness.during_read = raise_unavailable if generator.random() < 0.3 else lambda: None

        def crash(call_count, _, crash_count=generator.randint(1, 12)):  # noqa: B008
            if call_count == crash_count:
                raise SimulatedCrashError

        for store in (InterceptingStore(harness.store, crash), harness.store):
            harness.cache = BucketCache()
            with suppress(SimulatedCrashError, ServiceUnavailableError):
                harness.run_sweep(now, store=store)
        command, fields = generator.choice(commands)
        harness.run_command(command, **fields)

        ends = [start + duration for start in starts if start <= now + PERIOD]
        assert max(get_stored_end(harness), now) == max([now, *ends])

    events = harness.store.list_events("acme", event_types=["maintenance"])
    assert len({event.after.maintenance_until for event in events}) == len(events) > 0


@pytest.mark.parametrize("seed", range(10))
def test_maintenance_changes_no_decision_on_same_orders(seed):
    generator, harnesses = random.Random(seed), (BreakerHarness(), BreakerHarness())
    for harness in harnesses:
        harness.policy = make_policy(fleet_cap=1, probation=seed % 2 == 0)
    schedule_ids = []

    for now in range(NOW, NOW + 4 * HOUR, PERIOD):
        filler, roll = generator.choice(FILLERS), generator.random()
        orders = make_orders(filler, clean=2, faded=generator.choice([0, 0, 5]), ending=now - 1)
        if roll < 0.3:
            schedule_ids.append(add_schedule(harnesses[0], now + generator.randint(0, HOUR), filler=filler))
        elif roll < 0.4 and schedule_ids:
            with suppress(InvalidInputError):
                harnesses[0].run_command("block", cancel=schedule_ids.pop())
        for harness in harnesses:
            harness.add_orders(orders)
            harness.run_sweep(now)
            if roll > 0.9:
                harness.run_command("excuse", from_="30m ago", to="now")
            elif roll > 0.8:
                harness.run_command("block", filler=filler, for_="25m")

        for name in FILLERS:
            planned, unplanned = (harness.get_state(name) for harness in harnesses)
            assert (planned.blocked_until, planned.level) == (unplanned.blocked_until, unplanned.level)
            assert get_stored_end(harnesses[0], name) >= unplanned.blocked_until


def test_occurrence_that_started_during_retirement_outlasts_it(harness):
    add_schedule(harness, "in 15m")
    harness.run_command("retire", filler="acme")
    harness.run_sweep(NOW + PERIOD)

    response = harness.run_command("retire", filler="acme", clear=True)

    assert get_stored_end(harness) == NOW + 75 * MINUTE
    assert "It stays in planned maintenance until" in response["message"]


@pytest.mark.parametrize("command", ["unblock", "exempt"])
def test_command_that_ends_maintenance_reports_it(harness, command):
    add_schedule(harness, "now")

    response = harness.run_command(command, filler="acme")

    assert get_stored_end(harness) == 0
    assert "The maintenance that was in force is ended." in response["message"]
