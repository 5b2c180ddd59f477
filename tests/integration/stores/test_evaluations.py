"""DynamoDB stores most sweeps' evaluations apart from the rows. SQLite, which does not, is the reference."""

from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from fadebreaker.adapters.stores import evaluations
from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.adapters.stores.evaluations import ROW_REFRESH_SECONDS
from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.decisions.transitions import Reason
from fadebreaker.services.history.buckets import BucketCache
from fadebreaker.services.records import get_last_foreign_write
from tests.support.factories import NOW, make_orders
from tests.support.harness import FILLERS, InterceptingStore

PERIOD = 10 * MINUTE


def list_contents(store):
    return {filler: replace(record, version_token=None) for filler, record in store.list_records().items()}


def list_rows(harness):
    """The records as the cron or release 0.2.0 reads them."""
    tables = replace(harness.tables, operations="missing")
    return list_contents(DynamoStore(harness.client, tables, rows_only=True))


def get_evaluation_items(harness, dynamodb):
    return dynamodb.tables[harness.tables.operations][f"evaluations#{harness.tables.state}"]


def start_fleet(harness, fillers=FILLERS):
    harness.register_fillers(*fillers)
    harness.add_orders(*(make_orders(filler, clean=5) for filler in fillers))
    harness.run_sweep()
    harness.run_sweep(NOW + PERIOD)


def intercept_decisions(harness, action):
    """Return a store that calls `action` once, when a sweep has read the records and is about to commit."""
    actions = [action]

    def before_call(_, method):
        if method == "requires_row_write" and actions:
            actions.pop()()

    return InterceptingStore(harness.store, before_call)


def run_overlapping_sweeps(harness):
    def run_later_sweep():
        harness.cache = BucketCache()
        harness.run_sweep(harness.now + MINUTE)

    return harness.run_sweep(store=intercept_decisions(harness, run_later_sweep))


def apply_step(harness, step, filler, orders):
    """Return what the step reports."""
    harness.now += PERIOD
    harness.add_orders(orders)
    match step:
        case "restart":
            harness.cache = BucketCache()
        case "overlap":
            run_overlapping_sweeps(harness)
        case "messages":
            harness.deliver_messages(*orders)
        case "edit":
            harness.write_raw_attributes(filler, consecutiveBlocks=2)
        case "delay":
            harness.now += HOUR
        case "block" | "exempt":
            harness.run_command(step, filler=filler, for_="30m")
        case "excuse":
            harness.run_command(
                step, filler=filler, from_=str(harness.now - HOUR), to=str(harness.now), reason="x"
            )
        case "unblock":
            harness.run_command(step, filler=filler)
    return msgspec.to_builtins([harness.run_sweep(), harness.run_command("status")])


@pytest.mark.parametrize("seed", range(6))
def test_dynamodb_and_sqlite_store_and_report_the_same(harness, dynamodb_harness, seed):
    random, harnesses = Random(seed), (harness, dynamodb_harness)
    for subject in harnesses:
        subject.policy = BUILT_IN["strict" if seed % 2 else "standard"]
        subject.shadow_policy = BUILT_IN["standard" if seed % 2 else "strict"] if seed % 3 else None
        subject.live = seed >= 3
        start_fleet(subject)
    steps = ["sweep"] * 8 + ["restart", "overlap", "edit", "delay", "block", "exempt", "excuse", "unblock"]
    steps += ["messages"] * 12 * harness.live
    deferred_count = 0
    for _ in range(40):
        step, filler = random.choice(steps), random.choice(FILLERS)
        fade_count = random.choice([0, 0, 0, 0, 1, 4])
        orders = make_orders(
            filler, clean=random.randrange(8), faded=fade_count, ending=harness.now + PERIOD - 5
        )
        expected, actual = (apply_step(subject, step, filler, orders) for subject in harnesses)
        assert actual == expected, step
        records, rows = list_contents(dynamodb_harness.store), list_rows(dynamodb_harness)
        assert records == list_contents(harness.store), step
        assert list_contents(dynamodb_harness.shadow_store) == list_contents(harness.shadow_store), step
        for name in ("blocked_until", "window_start", "level", "clean_runs", "exempt_until"):
            assert all(getattr(rows[key].state, name) == getattr(records[key].state, name) for key in records)
        deferred_count += rows != records
    assert dynamodb_harness.list_event_types().count("block") == harness.list_event_types().count("block") > 0
    assert deferred_count > 20


def test_sweep_writes_unchanged_rows_only_to_refresh_them(dynamodb_harness):
    start_fleet(harness := dynamodb_harness)
    harness.run_sweep(NOW + ROW_REFRESH_SECONDS - 1)
    assert list_rows(harness)["acme"].state.last_evaluated_at == NOW
    assert harness.get_state().last_evaluated_at == harness.now
    harness.run_sweep(NOW + ROW_REFRESH_SECONDS)
    assert list_rows(harness) == list_contents(harness.store)


def test_older_run_does_not_block_after_later_run_has_only_evaluated(dynamodb_harness):
    start_fleet(harness := dynamodb_harness)
    harness.add_orders(make_orders(faded=3, ending=harness.now))

    def run_later_sweep():
        harness.add_orders(make_orders(clean=90, every=1, ending=harness.now + 30))
        harness.run_sweep(harness.now + MINUTE)
        assert list_rows(harness)["acme"].state.last_evaluated_at == NOW

    report = harness.run_sweep(harness.now + PERIOD, store=intercept_decisions(harness, run_later_sweep))
    assert {filler.reason_code for filler in report.fillers} == {Reason.SUPERSEDED}
    assert harness.list_blocked() == []


@pytest.mark.parametrize("is_command", [True, False])
def test_evaluation_does_not_hide_concurrent_block(dynamodb_harness, is_command):
    start_fleet(harness := dynamodb_harness)

    def block_filler():
        if is_command:
            harness.run_command("block", filler="acme", for_="2h")
        else:
            harness.write_raw_attributes("acme", blockUntilTimestamp=harness.now + 2 * HOUR)

    harness.run_sweep(harness.now + PERIOD, store=intercept_decisions(harness, block_filler))
    assert harness.get_state().blocked_until == harness.now + 2 * HOUR


def test_row_that_cron_replaced_loses_its_evaluation_and_is_detected(dynamodb_harness):
    start_fleet(harness := dynamodb_harness)
    item = {"hash": {"S": "acme"}, "lastExaminedTimestamp": {"N": str(NOW + 1)}}
    harness.client.put_item(TableName=harness.tables.state, Item=item)
    assert get_last_foreign_write(harness.store.list_records(), harness.now) == NOW + 1


@pytest.mark.parametrize("is_corrupt", [True, False])
def test_lost_evaluations_do_not_merge_in_flight_intervals(dynamodb_harness, fake_dynamodb, is_corrupt):
    """Each interval's fades are within the threshold, but their sum is not."""
    start_fleet(harness := dynamodb_harness)
    harness.add_orders(make_orders(faded=5, ending=harness.now))
    harness.write_raw_attributes("acme", consecutiveBlocks=4)
    blocked_at = harness.now + 1
    harness.run_sweep(blocked_at)
    blocked_until = harness.get_state().blocked_until
    for _ in range(4):
        harness.add_orders(make_orders(faded=1, ending=harness.now + 60, posted_at=blocked_at - 1))
        harness.run_sweep(harness.now + PERIOD)
        items = get_evaluation_items(harness, fake_dynamodb)
        if is_corrupt:
            items["0000"]["body"] = {"B": "AAAA"}
        else:
            items.clear()
    assert harness.get_state().blocked_until == blocked_until > harness.now


def test_evaluations_are_split_by_size_and_outdated_parts_are_ignored(
    dynamodb_harness, fake_dynamodb, monkeypatch
):
    harness, fillers = dynamodb_harness, [f"filler-{index}" for index in range(120)]
    with monkeypatch.context() as patch:
        patch.setattr(evaluations, "MAX_ITEM_BYTES", 800)
        start_fleet(harness, fillers)
    assert len(get_evaluation_items(harness, fake_dynamodb)) > 2
    assert {record.details.at for record in harness.store.list_records().values()} == {harness.now}
    harness.run_sweep(harness.now + PERIOD)
    assert {record.details.at for record in harness.store.list_records().values()} == {harness.now}
    assert {row.details.at for row in list_rows(harness).values()} == {NOW}
