"""Sweeps store the order history, which `build_report` reads back."""

from base64 import b64decode
from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from fadebreaker import Breaker
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.history import items, recording
from fadebreaker.services.history.buckets import BucketCache
from fadebreaker.services.history.reading import load_history, read_fleet_record
from fadebreaker.services.history.report import build_report
from fadebreaker.services.records import ItemWrite
from tests.support.factories import NOW, make_order, make_order_hash, make_orders, make_policy
from tests.support.harness import FILLERS, InterceptingStore, SimulatedCrashError, replace_settings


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
    monkeypatch.setattr(items, "MAX_ITEM_BYTES", 400)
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


def test_dry_run_stores_no_order(harness):
    harness.add_orders([make_order()])

    harness.run_sweep(dry_run=True)

    assert get_counts(harness) == (None, None)


def list_entries(harness):
    context = replace(harness.create_context(), cache=BucketCache())
    buckets = items.list_buckets(NOW - 5 * DAY, harness.now)
    history = load_history(context, read_fleet_record(context), buckets)
    return [*bucket.entries.values() for bucket in history.buckets.values()]


def list_segment_keys(harness, bucket):
    partition, start = items.get_segment_partition(bucket), items.format_bucket(bucket)
    return [
        (partition, key) for key, _ in harness.store.iterate_items(partition, start=start, end=start + "~")
    ]


def test_warm_run_appends_only_new_orders_and_reads_no_segment(dynamodb_harness, fake_dynamodb):
    harness, written_items, read_keys = dynamodb_harness, [], []
    harness.add_orders(make_orders(clean=140, every=600))
    harness.run_sweep()

    def record_items(operation, request):
        if operation == "Query":
            read_keys.append(request["ExpressionAttributeValues"][":partition_key"]["S"])
        puts = [action["Put"]["Item"] for action in request.get("TransactItems", ()) if "Put" in action]
        written_items.extend(item for item in puts if item["pk"]["S"].startswith("history#"))

    fake_dynamodb.before = record_items
    harness.add_orders([order := make_order(deadline=NOW + MINUTE)])
    harness.run_sweep(NOW + HOUR)

    assert set(read_keys).isdisjoint(items.SEGMENT_PARTITIONS)
    assert [item["pk"]["S"] for item in written_items] == [items.get_segment_partition(NOW), "history#index"]
    segment = items.decode_segment(b64decode(written_items[0]["body"]["B"]))
    assert [(entry.order, entry.filler, entry.known_at) for entry in segment.entries] == [
        (order, "acme", NOW + HOUR)
    ]

    written_items.clear()
    harness.orders.reverse()
    harness.run_sweep(NOW + HOUR)
    assert written_items == []


@pytest.mark.parametrize("fields", [{"order_hash": make_order_hash(1)}, {"deadline": NOW - 9 * HOUR}])
def test_order_is_stored_once_when_its_hash_or_deadline_is_corrected(harness, fields):
    harness.orders = [order := make_order(posted_at=NOW - 10 * HOUR)]
    harness.run_sweep()

    harness.orders = [corrected_order := replace(order, **fields)]
    harness.run_sweep(NOW + HOUR)

    assert [entry.order for entry in list_entries(harness)] == [corrected_order]


@pytest.mark.parametrize("field", ["chain_id", "token_in", "filler_id", "decay_start", "quote_id"])
def test_later_row_keeps_posted_field_that_it_lacks(harness, field):
    order = make_order(faded=True, order_hash=make_order_hash(1), token_in="0x" + "a" * 40, filler_id="bolt")
    harness.orders = [order]
    harness.run_sweep()

    fill = fill_on_time(order)
    harness.orders = [replace(fill, **{field: "" if isinstance(getattr(order, field), str) else None})]
    harness.run_sweep(NOW + HOUR)

    assert [entry.order for entry in list_entries(harness)] == [fill]


@pytest.mark.parametrize("order_hash", ["", make_order_hash(1)])
def test_order_counts_once_when_letter_case_of_its_quote_id_changes(harness, order_hash):
    harness.orders = [fill := make_order(quote_id="QUOTE")]
    harness.run_sweep()

    harness.orders = [replace(fill, quote_id="quote", order_hash=order_hash, fill_time=None)]
    harness.run_sweep(NOW + HOUR)

    assert get_counts(harness) == (1, 0)


def test_outcome_is_known_from_the_run_that_learned_or_corrected_it(harness):
    fade, known_times = make_order(faded=True), []
    fill = fill_on_time(fade)
    rows = [
        replace(fade, status=OrderStatus.OPEN),
        fade,
        fade,
        fill,
        replace(fill, status=OrderStatus.FILLED),
    ]
    for minute, row in enumerate(rows):
        harness.orders = [row]
        harness.run_sweep(NOW + minute * MINUTE)
        known_times += [entry.known_at for entry in list_entries(harness)]

    assert known_times == [0, NOW + MINUTE, NOW + MINUTE, NOW + 3 * MINUTE, NOW + 3 * MINUTE]


def test_sweep_scores_stored_orders_that_its_source_no_longer_has(harness):
    harness.orders = make_orders(clean=60)
    harness.run_sweep()

    harness.orders = make_orders(faded=3, ending=NOW + HOUR - 1)
    report = harness.decide_filler(NOW + HOUR)

    assert (report.action, report.fade_count, report.order_count) == ("none", 3, 63)


def test_bucket_is_compacted_once_it_has_stopped_changing(harness_per_store):
    harness = harness_per_store
    for index in range(1, 6):
        harness.add_orders([make_order(deadline=NOW + index * MINUTE)])
        harness.run_sweep(NOW + index * 10 * MINUTE)
    entries = list_entries(harness)

    harness.run_sweep(NOW + 6 * HOUR)

    assert (len(entries), len(list_segment_keys(harness, NOW))) == (5, 1)
    assert set(list_entries(harness)) == set(entries)


def test_history_fits_dynamodb_limits_with_5000_long_filler_ids(dynamodb_harness):
    harness, random = dynamodb_harness, Random(1)
    harness.run_command("stop")  # so that the sweep writes no filler records
    harness.orders = [make_order(filler_id=random.randbytes(500).hex(), faded=True) for _ in range(5000)]

    harness.run_sweep()

    assert get_counts(harness) == (5000, 5000)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.usefixtures("small_segments")
def test_counts_match_final_outcomes_under_random_corrections_and_crashes(harness, seed):
    random, orders, caches = Random(seed), {}, [BucketCache() for _ in range(3)]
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
        harness.cache = random.choice(caches)

        def crash_at_random(call_count, method):
            if method in ("commit", "replace_items") and random.random() < 0.3:
                raise SimulatedCrashError

        try:
            harness.run_sweep(now, store=InterceptingStore(harness.store, crash_at_random))
        except SimulatedCrashError:
            harness.run_sweep(now)

    assert get_daily_counts(get_report(harness)) == count_expected(orders.values(), harness.directory)
    assert sorted(entry.order.quote_id for entry in list_entries(harness)) == sorted(orders)
    since, until = sorted(order.deadline for order in random.sample(list(orders.values()), 2))
    selected = [order for order in orders.values() if since <= order.deadline <= until]
    report = get_report(harness, since=since, until=until)
    assert get_daily_counts(report) == count_expected(selected, harness.directory)


def corrupt_item(harness, key):
    harness.store.replace_items([ItemWrite(key, b"corrupt", NOW + DAY)], [])
    harness.cache = BucketCache()


def test_report_reads_orders_when_counts_item_is_corrupt(harness):
    harness.add_orders(make_orders(clean=2, faded=1))
    harness.run_sweep()

    corrupt_item(harness, (items.COUNTS_PARTITION, items.format_bucket(items.get_bucket(NOW - 1))))

    assert get_counts(harness) == (3, 1)


def test_day_is_partly_covered_when_bucket_is_unreadable(harness):
    harness.add_orders(make_orders(clean=2, faded=1))
    harness.run_sweep()
    bucket = items.get_bucket(NOW - 1)

    corrupt_item(harness, (items.COUNTS_PARTITION, items.format_bucket(bucket)))
    corrupt_item(harness, *list_segment_keys(harness, bucket))
    assert get_report(harness).days[-2].coverage == "partial"

    harness.run_sweep()
    assert get_counts(harness) == (3, 1)


def test_corrections_apply_after_the_index_was_unreadable(harness):
    for minute in range(3):
        harness.add_orders(make_orders(faded=1))
        harness.run_sweep(NOW + minute)

    corrupt_item(harness, items.INDEX_KEY)
    harness.orders = list(map(fill_on_time, harness.orders))
    harness.run_sweep(NOW + MINUTE)

    assert {entry.order for entry in list_entries(harness)} == set(harness.orders)


@pytest.mark.parametrize("has_order_files", [False, True])
def test_unreadable_segment_is_reported_and_blocks_nobody(harness, has_order_files):
    harness.orders = make_orders(clean=60, ending=NOW - 5 * HOUR)

    def run_sweep():
        return Breaker(
            replace_settings(harness.create_context(), has_order_files=has_order_files)
        ).run_sweep()

    run_sweep()
    corrupt_item(harness, *list_segment_keys(harness, items.get_bucket(NOW - 5 * HOUR)))

    harness.orders = make_orders(faded=3) + ([] if has_order_files else harness.orders)
    report = run_sweep()

    assert harness.list_blocked() == []
    assert (report.health.unreadable_bucket_count, report.health.lacks_orders) == (1, has_order_files)
    assert "unreadable bucket" in " ".join(report.warnings)


def test_live_handler_blocks_nobody_while_a_segment_is_unreadable(harness):
    harness.live, harness.orders = True, make_orders(clean=60, ending=NOW - 5 * HOUR)
    harness.run_sweep()
    corrupt_item(harness, *list_segment_keys(harness, items.get_bucket(NOW - 5 * HOUR)))

    assert harness.deliver_messages(*make_orders(faded=3, ending=NOW + 100), at=NOW + 105) == []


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
    caches = [BucketCache(), BucketCache()]
    for index in range(6):
        harness.cache = caches[index % 3 == 0]
        harness.source.orders = make_orders("acme", clean=3, faded=1, ending=harness.now - 1, every=1)
        harness.run_sweep()
        harness.now += 10 * MINUTE

    assert get_counts(harness) == (24, 6)
