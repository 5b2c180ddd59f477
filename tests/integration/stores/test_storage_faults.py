"""Sweeps on each store, with service errors, crashes, concurrent writes and corrupt values."""

import time
from itertools import count

import pytest

from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import HOUR
from tests.support.dynamodb import FakeServiceError
from tests.support.factories import NOW, make_orders
from tests.support.harness import InterceptingStore, SimulatedCrashError


@pytest.fixture(autouse=True)
def disable_sleep(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


def add_fillers(harness, filler_count):
    """Add fillers with orders, and return those that exceed the threshold: every second one."""
    names = [f"filler-{index:04}" for index in range(filler_count)]
    harness.register_fillers(*names)
    for index, name in enumerate(names):
        harness.add_orders(make_orders(name, clean=1, faded=3 * (index % 2)))
    return names[1::2]


@pytest.mark.parametrize("filler_count", [26, 101])
def test_sweep_stores_every_filler_beyond_batch_limits(harness_per_store, filler_count):
    expected_blocked = add_fillers(harness_per_store, filler_count)

    harness_per_store.run_sweep()

    assert (len(harness_per_store.store.list_records()), harness_per_store.list_blocked()) == (
        filler_count,
        expected_blocked,
    )


def test_sweep_stays_within_dynamodb_limits_with_5000_fillers(dynamodb_harness):
    expected_blocked = add_fillers(dynamodb_harness, 5000)

    dynamodb_harness.run_sweep()

    assert (len(dynamodb_harness.store.list_records()), dynamodb_harness.list_blocked()) == (
        5000,
        expected_blocked,
    )


def test_unprocessed_keys_are_retried_and_never_treated_as_missing(dynamodb_harness, fake_dynamodb):
    dynamodb_harness.add_orders(make_orders(faded=4))
    dynamodb_harness.run_sweep(NOW - 3 * HOUR)
    dynamodb_harness.run_command("stop")
    calls = count()
    fake_dynamodb.leaves_unprocessed = lambda: next(calls) % 3 < 2
    assert dynamodb_harness.store.get_fleet_record().last_run.at == NOW - 3 * HOUR
    assert dynamodb_harness.run_sweep(NOW).outcome == "stopped"
    assert dynamodb_harness.run_command("status")["fillers"][0].would == "block"

    fake_dynamodb.leaves_unprocessed = lambda: True
    with pytest.raises(ServiceUnavailableError, match="still had 1 unprocessed keys"):
        dynamodb_harness.run_sweep()


def test_sweep_fails_when_state_table_is_unreadable(dynamodb_harness, fake_dynamodb):
    dynamodb_harness.put_state(blocked_until=NOW + 8 * HOUR, level=6)
    dynamodb_harness.add_orders(make_orders(clean=5))

    def reject_scans(operation, request):
        if operation == "Scan":
            raise FakeServiceError("ProvisionedThroughputExceededException")

    fake_dynamodb.before = reject_scans
    with pytest.raises(ServiceUnavailableError, match="ProvisionedThroughputExceeded"):
        dynamodb_harness.run_sweep()

    assert dynamodb_harness.get_state().blocked_until == NOW + 8 * HOUR


@pytest.mark.parametrize("reason", ["ThrottlingError", "TransactionConflict"])
def test_cancelled_transaction_is_retried(dynamodb_harness, fake_dynamodb, reason):
    dynamodb_harness.add_orders(make_orders(faded=4))
    attempts = count()

    def cancel_twice(operation, request):
        if operation == "TransactWriteItems" and next(attempts) < 2:
            raise FakeServiceError(
                "TransactionCanceledException", CancellationReasons=[{"Code": "None"}, {"Code": reason}]
            )

    fake_dynamodb.before = cancel_twice
    dynamodb_harness.run_sweep()

    assert (dynamodb_harness.list_blocked(), dynamodb_harness.list_event_types()) == (["acme"], ["block"])


def test_crashed_sweep_publishes_committed_events_and_next_sweep_completes(harness_per_store):
    harness = harness_per_store
    expected_blocked = add_fillers(harness, 90)
    commits = count()

    def crash_at_second_batch(call_count, method):
        if method == "commit" and next(commits) == 2:  # the first stores the order history
            raise SimulatedCrashError

    with pytest.raises(SimulatedCrashError):
        harness.run_sweep(store=InterceptingStore(harness.store, crash_at_second_batch))
    assert 0 < len(harness.list_blocked()) < len(expected_blocked)
    assert (
        sorted(event.filler for event in harness.published_events if event.event == "block")
        == harness.list_blocked()
    )

    harness.run_sweep(NOW + 60)

    assert harness.list_blocked() == expected_blocked
    assert {harness.get_state(name).level for name in expected_blocked} == {1}


def test_manual_edit_is_preserved_between_read_and_commit(harness_per_store):
    harness = harness_per_store
    harness.add_orders(make_orders(clean=5))
    harness.run_sweep(NOW - 300)

    def edit_before_first_write(call_count, method):
        if method == "commit" and not harness.get_state().blocked_until:
            harness.write_raw_attributes("acme", blockUntilTimestamp=NOW + HOUR)

    harness.run_sweep(NOW, store=InterceptingStore(harness.store, edit_before_first_write))

    assert (harness.get_state().blocked_until, harness.get_state().last_evaluated_at) == (NOW + HOUR, NOW)


def test_older_sweep_changes_nothing_when_it_commits_last(harness_per_store):
    harness = harness_per_store
    harness.add_orders(make_orders(clean=5), make_orders(faded=4, ending=NOW + 300))
    newer_records = []

    def run_newer_sweep(call_count, method):
        if method == "commit" and not newer_records:
            harness.run_sweep(NOW + 600)
            newer_records.append(harness.store.list_records())

    harness.run_sweep(NOW, store=InterceptingStore(harness.store, run_newer_sweep))

    assert harness.store.list_records() == newer_records[0]
    assert (harness.list_blocked(), harness.store.get_fleet_record().last_run.at) == (["acme"], NOW + 600)


def test_repeated_sweep_produces_same_block(harness_per_store):
    harness_per_store.add_orders(make_orders(faded=4))

    runs = [harness_per_store.decide_filler(NOW + delay) for delay in (0, 0, 5)]

    assert {(acme.blocked_until, acme.level) for acme in runs} == {(NOW + 900, 1)}
    assert harness_per_store.list_event_types() == ["block"]


@pytest.mark.parametrize(
    ("attributes", "level", "blocked_until", "is_reported"),
    [
        ({"consecutiveBlocks": "abc"}, 1, NOW + 900, True),
        ({"consecutiveBlocks": -5}, 1, NOW + 900, False),
        ({"consecutiveBlocks": 1_000_000}, 7, NOW + 32 * HOUR, False),
        ({"consecutiveCleanRuns": -1000}, 1, NOW + 900, False),
        ({"fadeWindowStart": "abc"}, 1, NOW + 900, True),
        ({"fadebreaker": "{"}, 1, NOW + 900, True),
        ({"lastExaminedTimestamp": NOW * 100}, 1, NOW + 900, True),
        ({"blockUntilTimestamp": 1e30}, 0, pytest.approx(1e30), True),
        ({"blockUntilTimestamp": 1e40, "fadeWindowStart": 1e40}, 0, pytest.approx(1e40), True),
    ],
)
def test_corrupt_attribute_affects_no_other_filler(
    harness_per_store, attributes, level, blocked_until, is_reported
):
    harness = harness_per_store
    harness.write_raw_attributes("acme", **attributes)
    harness.add_orders(make_orders(faded=4), make_orders("bolt", faded=3), make_orders("cove", clean=3))

    report = harness.run_sweep()

    assert (harness.get_state().level, harness.get_state().blocked_until) == (level, blocked_until)
    assert (harness.get_state("bolt").blocked_until, report.bad_state_rows) == (NOW + 900, is_reported)
    harness.run_command("unblock", filler="acme")
    assert harness.run_sweep(NOW + 600).bad_state_rows == 0


def test_state_item_has_quoting_service_attributes_and_keeps_unknown_attributes(dynamodb_harness):
    harness = dynamodb_harness
    harness.write_raw_attributes("acme", _et="Entity", consecutiveBlocks=1)
    harness.add_orders(make_orders(faded=4))

    harness.run_sweep()
    harness.run_command("stop")

    (item,) = harness.client.scan(TableName=harness.tables.state)["Items"]
    assert item.pop("fadebreaker")["S"].startswith('{"format":1,')
    assert item == {
        "hash": {"S": "acme"},
        "_et": {"S": "Entity"},
        "lastExaminedTimestamp": {"N": str(NOW)},
        "blockUntilTimestamp": {"N": str(NOW + 1800)},
        "fadeWindowStart": {"N": str(NOW + 1800)},
        "consecutiveBlocks": {"N": "2"},
        "consecutiveCleanRuns": {"N": "0"},
    }
