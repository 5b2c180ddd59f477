"""Sweeps store order statistics, which `build_report` reads back."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.history import recording, segments
from fadebreaker.services.history.report import build_report
from fadebreaker.services.records import StatisticsWrite, Transaction
from tests.support.factories import NOW, make_order, make_order_hash, make_orders, make_policy
from tests.support.harness import FILLERS, InterceptingStore, SimulatedCrashError


def get_report(harness, **options):
    options = {"since": NOW - 5 * DAY, "until": harness.now} | options
    return build_report(harness.create_context(), **options)


def get_counts(harness, **options):
    totals = get_report(harness, **options).totals
    return totals.order_count, totals.fade_count


def get_daily_counts(report):
    return {
        (filler.filler, day.date, chain.chain_id): (chain.order_count, chain.fade_count)
        for filler in report.fillers
        for day in filler.days
        for chain in day.chains
    }


def count_expected(orders, directory):
    counts = Counter(
        (directory[order.address], format_timestamp(order.deadline)[:10], order.chain_id, order.is_filled)
        for order in orders
        if order.status is not OrderStatus.CANCELLED
    )
    groups = {key[:3] for key in counts}
    return {group: (counts[*group, True] + counts[*group, False], counts[*group, False]) for group in groups}


def fill_on_time(order):
    return replace(order, fill_time=order.posted_at + 1, status=None)


def cancel_order(order):
    return replace(order, fill_time=None, status=OrderStatus.CANCELLED)


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(segments, "MAX_SEGMENT_BYTES", 300)
    monkeypatch.setattr(recording, "MAX_TRANSACTION_BYTES", 2000)


def test_order_counts_once_under_duplicate_and_overlapping_runs(harness_per_store):
    harness = harness_per_store
    orders = make_orders(clean=140, faded=10)  # more than an address's window holds
    harness.add_orders(orders, orders[:5])

    for time in (NOW, NOW, NOW + 10 * MINUTE, NOW + 5 * MINUTE, NOW + 23 * HOUR + 40 * MINUTE, NOW + 2 * DAY):
        harness.run_sweep(time)

    assert get_counts(harness) == (150, 10)


@pytest.mark.parametrize(("correct", "expected"), [(fill_on_time, (2, 1)), (cancel_order, (1, 1))])
def test_correction_applies_in_last_second_of_window(harness, correct, expected):
    older, newer = (make_order(deadline=NOW - HOUR + offset, faded=True) for offset in (-1, 0))
    harness.add_orders([older, newer])
    harness.run_sweep()

    harness.orders = [correct(newer)]
    harness.run_sweep(newer.deadline + DAY)

    assert get_counts(harness) == expected


def test_order_stays_when_later_read_lacks_it_or_has_it_pending(harness):
    missing, reopened = make_order(), make_order(faded=True)
    harness.add_orders([missing, reopened])
    harness.run_sweep()

    harness.orders = [replace(reopened, status=OrderStatus.OPEN), make_order()]
    harness.run_sweep(NOW + HOUR)

    assert get_counts(harness) == (3, 1)


def test_orders_with_same_quote_id_and_different_hashes_both_count(harness):
    first = make_order(order_hash=make_order_hash(1))
    harness.add_orders([first])
    harness.run_sweep()

    harness.add_orders([replace(first, order_hash=make_order_hash(2))])
    harness.run_sweep(NOW + HOUR)

    assert get_counts(harness) == (2, 0)


def test_late_run_does_not_overwrite_correction(harness):
    fade = make_order(faded=True)
    harness.orders = [fill_on_time(fade)]
    harness.run_sweep(NOW + HOUR)

    harness.orders = [fade]
    harness.run_sweep(NOW)

    assert get_counts(harness) == (1, 0)


def test_run_merges_again_when_earlier_run_commits_first(harness_per_store):
    harness = harness_per_store
    earlier_order, later_order = make_order(), make_order(faded=True)

    def run_earlier_sweep():
        harness.during_read, harness.orders = lambda: None, [earlier_order]
        harness.run_sweep(NOW)
        harness.now, harness.orders = NOW + MINUTE, [later_order]

    harness.during_read = run_earlier_sweep
    harness.run_sweep(NOW + MINUTE)

    assert get_counts(harness) == (2, 1)
    assert harness.store.get_fleet_record().last_run.at == NOW + MINUTE


def test_dry_run_stores_no_statistics(harness):
    harness.add_orders([make_order()])

    harness.run_sweep(dry_run=True)

    assert get_counts(harness) == (None, None)


def test_warm_run_writes_only_changed_bucket_and_makes_no_extra_request(dynamodb_harness, fake_dynamodb):
    harness, written_keys = dynamodb_harness, []
    harness.add_orders(make_orders(clean=140, every=600))
    harness.run_sweep()

    def record_keys(operation, request):
        items = [action["Put"]["Item"] for action in request.get("TransactItems", ()) if "Put" in action]
        written_keys.extend(item["pk"]["S"] for item in items)

    fake_dynamodb.before = record_keys
    fake_dynamodb.calls.clear()
    harness.add_orders([make_order(deadline=NOW + MINUTE)])
    harness.run_sweep(NOW + HOUR)

    assert fake_dynamodb.calls == {"BatchGetItem": 1, "Scan": 1, "TransactWriteItems": 2}
    assert written_keys == [f"statistics#orders#{NOW:012d}", "statistics#counts", "statistics#index"]

    written_keys.clear()
    harness.orders.reverse()
    harness.run_sweep(NOW + HOUR)
    assert written_keys == []


def test_statistics_fit_dynamodb_limits_with_5000_long_filler_ids(dynamodb_harness):
    harness, random = dynamodb_harness, Random(1)
    harness.run_command("stop")  # so that the sweep writes no filler records
    harness.store.put_snapshots = lambda snapshots, expires: None
    harness.orders = [make_order(filler_id=random.randbytes(500).hex(), faded=True) for _ in range(5000)]

    harness.run_sweep()

    assert get_counts(harness) == (5000, 5000)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.usefixtures("small_segments")
def test_counts_match_final_outcomes_under_random_corrections_and_crashes(harness, seed):
    random, orders = Random(seed), {}
    harness.policy = make_policy(incident_detection=False)
    while harness.now < NOW + 3 * DAY:
        now = harness.now + random.choice([0, MINUTE, HOUR, 7 * HOUR])
        for _ in range(random.randrange(40)):
            deadline = now - random.choice([1, DAY, random.randrange(1, DAY)])
            filler, chain_id = random.choice(FILLERS), random.choice([1, 8453])
            order = make_order(filler, deadline=deadline, chain_id=chain_id, faded=random.random() < 0.3)
            orders[order.quote_id] = order
        in_window = [order for order in orders.values() if order.deadline >= now - DAY]
        for order in random.sample(in_window, min(5, len(in_window))):
            orders[order.quote_id] = random.choice([fill_on_time, cancel_order])(order)
        harness.orders = [order for order in orders.values() if order.deadline >= now - DAY]
        random.shuffle(harness.orders)

        def crash_at_random(call_count, method):
            if method == "commit" and random.random() < 0.3:
                raise SimulatedCrashError

        try:
            harness.run_sweep(now, store=InterceptingStore(harness.store, crash_at_random))
        except SimulatedCrashError:
            harness.run_sweep(now)

    assert get_daily_counts(get_report(harness)) == count_expected(orders.values(), harness.directory)
    since, until = sorted(order.deadline for order in random.sample(list(orders.values()), 2))
    selected = [order for order in orders.values() if since <= order.deadline <= until]
    report = get_report(harness, since=since, until=until)
    assert get_daily_counts(report) == count_expected(selected, harness.directory)


def corrupt_item(harness, key):
    harness.store.commit(Transaction(statistics=[StatisticsWrite(key, b"corrupt", NOW + DAY, False, None)]))


def test_report_reads_orders_when_counts_item_is_corrupt(harness):
    harness.add_orders(make_orders(clean=2, faded=1))
    harness.run_sweep()

    corrupt_item(harness, segments.get_counts_key(segments.get_bucket(NOW - 1)))

    assert get_counts(harness) == (3, 1)


def test_day_is_partly_covered_when_bucket_is_unreadable_until_next_run(harness):
    harness.add_orders(make_orders(clean=2, faded=1))
    harness.run_sweep()
    bucket = segments.get_bucket(NOW - 1)

    corrupt_item(harness, segments.get_counts_key(bucket))
    corrupt_item(harness, segments.get_orders_key(bucket))
    assert get_report(harness).days[-2].coverage == "partial"

    corrupt_item(harness, segments.INDEX_KEY)
    harness.run_sweep()
    assert get_counts(harness) == (3, 1)


def test_days_without_run_have_no_data_and_no_zeros(harness):
    harness.add_orders([make_order(deadline=NOW - HOUR)])
    harness.run_sweep(NOW)
    harness.run_sweep(NOW + 2 * DAY + 6 * HOUR)

    report = get_report(harness, since=NOW - 2 * DAY)

    assert [(day.coverage, day.order_count, day.block_count) for day in report.days] == [
        ("none", None, None),
        ("full", 1, 0),
        ("none", None, None),
        ("partial", 0, 0),
        ("partial", 0, 0),
    ]


def test_coverage_ends_where_warehouse_is_loaded(harness):
    harness.loaded_through = NOW - HOUR

    harness.run_sweep(NOW + HOUR)

    assert [day.coverage for day in get_report(harness, since=NOW - DAY).days] == ["partial", "none"]


def test_coverage_starts_at_first_message_without_source(harness):
    harness.live, harness.source = True, None
    harness.deliver_messages(make_order(deadline=NOW + HOUR, is_outcome_reported=True), at=NOW + HOUR + 5)

    harness.run_sweep(NOW + 2 * HOUR)
    harness.run_sweep(NOW + 3 * HOUR)

    days = get_report(harness, since=NOW - DAY).days
    assert [(day.coverage, day.order_count) for day in days] == [("none", None), ("partial", 1)]


def test_alternating_processes_count_every_order(harness):
    caches = [{}, {}]
    for index in range(6):
        harness.statistics_cache = caches[index % 3 == 0]
        harness.source.orders = make_orders("acme", clean=3, faded=1, ending=harness.now - 1, every=1)
        harness.run_sweep()
        harness.now += 10 * MINUTE

    assert get_counts(harness) == (24, 6)
