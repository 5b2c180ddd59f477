"""The PostedOrders source, in sweeps against DynamoDB and the order service on loopback."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from fadebreaker.adapters.sources.posted_orders import SCAN_PERIOD_SECONDS, PostedOrderSource
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.extract import OrderExtractor
from fadebreaker.services.history.items import get_bucket, get_segment_partition
from fadebreaker.services.records import ItemWrite
from tests.support.dynamodb import FakeServiceError
from tests.support.factories import make_address, make_order, make_order_hash, make_policy
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders import MAX_RESOLUTION_ATTEMPTS, PostedOrdersTable
from tests.support.posted_orders_deployment import START, PostedOrdersDeployment
from tests.support.stores import create_dynamodb_client


@pytest.fixture
def deployment(dynamodb_harness, fake_dynamodb):
    with FakeOrderService() as service:
        yield PostedOrdersDeployment(dynamodb_harness, fake_dynamodb, service)


def get_scores(report):
    return {row.filler: (row.fade_count, row.order_count) for row in report.fillers}


def record_posted_reads(deployment):
    reads = []
    deployment.dynamodb.before = lambda operation, request: (
        request.get("TableName") == deployment.table.name
        and reads.append(request.get("IndexName", operation))
    )
    return reads


V3 = {"order_type": "Dutch_V3", "decay_start": None, "decay_start_block": 500}
EARLY, LATE = START - 95, START - 45


@pytest.mark.parametrize(
    ("fields", "outcome", "attributes", "expected_scores"),
    [
        ({}, "EXPIRED", {"faded": 0}, {"acme": (1, 1)}),
        ({}, "FILLED", {"fillTimestamp": EARLY, "fillBlock": 7, "faded": 1}, {"acme": (0, 1)}),
        ({}, "FILLED", {"fillTimestamp": LATE, "fillBlock": 7}, {"acme": (1, 1)}),
        ({}, "FILLED", {"fillTimestamp": LATE, "fillBlock": -1}, {"acme": (0, 1)}),
        ({}, "FILLED", {}, {"acme": (0, 1)}),
        (V3, "FILLED", {"fillTimestamp": LATE, "fillBlock": 500}, {"acme": (0, 1)}),
        (V3, "FILLED", {"fillTimestamp": EARLY, "fillBlock": 501}, {"acme": (1, 1)}),
        (V3, "FILLED", {"fillBlock": -1}, {"acme": (0, 1)}),
        *(({}, outcome, {"faded": 1}, {}) for outcome in ("CANCELLED", "INSUFFICIENT_FUNDS", "ERROR")),
    ],
)
def test_final_outcome_is_scored_without_request(deployment, fields, outcome, attributes, expected_scores):
    [order] = deployment.post_orders(faded=1, **fields)
    deployment.table.resolve_row(order.order_hash, outcome, **attributes)

    assert get_scores(deployment.run_sweep()) == expected_scores
    assert deployment.service.requests == []


@pytest.mark.parametrize(("fill_block", "fade_count"), [(500, 0), (501, 1)])
def test_pending_v3_row_is_timed_by_service_fill_block(deployment, fill_block, fade_count):
    deployment.post_orders(clean=1, fill_block=fill_block, **V3)
    assert get_scores(deployment.run_sweep()) == {"acme": (fade_count, 1)}

    deployment.restart_process()

    assert get_scores(deployment.run_sweep(MINUTE)) == {"acme": (fade_count, 1)}
    assert len(deployment.service.requests) == 1


def test_unresolved_row_is_requested_from_service(deployment):
    [order] = deployment.post_orders(faded=1)
    deployment.service.absent_hashes = {order.order_hash}
    for _ in range(MAX_RESOLUTION_ATTEMPTS):
        deployment.run_resolver()
    deployment.service.absent_hashes = set()

    assert deployment.table.rows[order.order_hash]["outcome"] == "UNRESOLVED"
    assert get_scores(deployment.run_sweep()) == {"acme": (1, 1)}


def test_row_is_requested_after_deadline_until_status_is_final(deployment):
    deployment.post_orders(faded=1, ending=START + 50)

    pending_counts = [deployment.run_sweep(seconds).counts.pending for seconds in (0, 60, 60, 60)]

    assert (pending_counts, len(deployment.service.requests)) == ([1, 1, 0, 0], 2)


def test_underfunded_order_stays_excluded_when_seen_before_rewrite(deployment):
    deployment.post_orders(faded=3, ending=START - 5, status=OrderStatus.UNDERFUNDED)
    deployment.run_sweep()
    deployment.restart_process()

    assert deployment.run_sweep(MINUTE).counts.excluded == 3


def test_underfunded_order_is_no_fade_after_its_segment_becomes_unreadable(deployment):
    [order, *_] = deployment.post_orders(faded=3, ending=START - 5, status=OrderStatus.UNDERFUNDED)
    deployment.run_sweep()
    store, partition = deployment.harness.store, get_segment_partition(get_bucket(order.deadline))
    store.replace_items(
        [ItemWrite((partition, key), b"corrupt", START + DAY) for key, _ in store.iterate_items(partition)],
        [],
    )
    deployment.restart_process()

    report = deployment.run_sweep(10 * MINUTE)

    assert (report.health.unreadable_bucket_count, deployment.harness.list_blocked()) == (1, [])


def test_row_filler_overrides_directory(deployment):
    deployment.post_orders("https://rival.example.com/rfq", faded=3, address=make_address("acme"))

    deployment.harness.run_sweep()

    assert deployment.harness.list_blocked() == ["https://rival.example.com/rfq"]


def test_invalid_row_is_counted_and_kept_only_if_filled(deployment):
    fill, fade = deployment.post_orders(clean=1, faded=1)
    deployment.table.resolve_row(fill.order_hash, "FILLED", fillTimestamp="soon")
    deployment.table.resolve_row(fade.order_hash, "EXPIRED", postedAt=None)

    for report in (deployment.run_sweep(), deployment.run_sweep(MINUTE)):
        assert (report.counts.invalid, get_scores(report)) == (2, {"acme": (0, 1)})


def test_warm_run_queries_only_pending_index_when_resolver_is_off(deployment):
    for filler in ("acme", "bolt", "cove"):
        deployment.post_orders(filler, clean=100, every=10 * MINUTE)
    deployment.run_sweep()
    deployment.post_orders(clean=1, ending=START + 10)
    reads = record_posted_reads(deployment)
    deployment.dynamodb.units.clear()

    report = deployment.run_sweep(MINUTE)

    assert (report.counts.read, reads) == (301, ["pending-deadline-index"])
    assert deployment.dynamodb.calls.total() <= 7
    assert deployment.dynamodb.units["read"] <= 6


@pytest.mark.parametrize("cause", ["outage", "stop"])
@pytest.mark.parametrize("is_cold", [False, True])
def test_new_filler_is_blocked_after_interruption(deployment, cause, is_cold):
    deployment.post_orders(clean=1, ending=START - HOUR)
    deployment.run_sweep()
    deployment.post_orders("bolt", faded=10, ending=START + MINUTE)
    deployment.service.is_down = cause == "outage"
    if cause == "stop":
        deployment.harness.run_command("stop", reason="test")
    for _ in range(3):
        deployment.run_sweep(10 * MINUTE)
    deployment.service.is_down = False
    if cause == "stop":
        deployment.harness.run_command("resume", reason="test")
    if is_cold:
        deployment.restart_process()

    deployment.run_sweep(10 * MINUTE)

    assert deployment.harness.list_blocked() == ["bolt"]


def test_cold_run_reads_rows_without_filler(deployment):
    deployment.post_orders(clean=60, ending=START - HOUR, has_filler=False)
    deployment.run_sweep()
    deployment.post_orders(faded=3, ending=START + 10, has_filler=False)
    deployment.restart_process()

    assert get_scores(deployment.run_sweep(MINUTE)) == {"acme": (3, 63)}
    assert deployment.harness.list_blocked() == []


@pytest.mark.parametrize("has_filler", [True, False])
@pytest.mark.parametrize("delay_seconds", [30 * MINUTE, 20 * HOUR])
def test_late_rows_are_read_before_block(deployment, has_filler, delay_seconds):
    deployment.post_orders(clean=1, ending=START - 20 * MINUTE)
    deployment.run_sweep()
    deployment.post_orders(clean=60, ending=START - delay_seconds, has_filler=has_filler)
    deployment.post_orders(faded=3, ending=START + 10)

    assert get_scores(deployment.run_sweep(MINUTE)) == {"acme": (3, 64)}
    assert deployment.harness.list_blocked() == []


def test_late_fades_are_read_by_periodic_scan(deployment):
    deployment.post_orders(clean=1, ending=START - 20 * MINUTE)
    deployment.run_sweep()
    deployment.post_orders("bolt", faded=5, ending=START - HOUR)

    deployment.run_sweep(SCAN_PERIOD_SECONDS)

    assert deployment.harness.list_blocked() == ["bolt"]


@pytest.mark.parametrize("is_cold", [False, True])
def test_new_filler_is_found_at_once_when_resolver_took_all_its_rows(deployment, is_cold):
    deployment.post_orders(clean=1, ending=START - HOUR)
    deployment.run_sweep()
    deployment.post_orders("bolt", faded=3, ending=START + 10)
    deployment.harness.now += MINUTE
    deployment.run_resolver()
    if is_cold:
        deployment.restart_process()

    assert get_scores(deployment.run_sweep()) == {"acme": (0, 1), "bolt": (3, 3)}


def test_resolved_rows_are_read_when_resolver_restarts(deployment):
    deployment.post_orders(clean=1, ending=START - HOUR)
    deployment.run_sweep()
    deployment.post_orders(faded=3)
    deployment.run_resolver()

    assert get_scores(deployment.run_sweep(MINUTE)) == {"acme": (3, 4)}


def test_row_is_read_after_index_lag(deployment):
    deployment.post_orders(clean=1, ending=START - HOUR)
    deployment.run_sweep()
    with deployment.dynamodb.freeze_indexes(deployment.table.name):
        deployment.post_orders(clean=2, ending=START + 10)
        assert [deployment.run_sweep(MINUTE).counts.read for _ in range(3)] == [1, 1, 1]

    assert deployment.run_sweep(MINUTE).counts.read == 3


def test_stale_index_entry_does_not_replace_resolved_row(deployment):
    [order] = deployment.post_orders(faded=1)
    with deployment.dynamodb.freeze_indexes(deployment.table.name):
        deployment.table.resolve_row(order.order_hash, "CANCELLED")
        deployment.run_sweep()

        assert deployment.run_sweep(MINUTE).counts.excluded == 1


def test_throttled_page_fails_run_and_next_run_reads_every_row(deployment, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    deployment.post_orders(clean=1, ending=START - HOUR)
    deployment.run_sweep()
    deployment.post_orders("bolt", clean=30, faded=2)
    deployment.dynamodb.page_bytes = 4000

    def throttle_later_pages(operation, request):
        if "ExclusiveStartKey" in request:
            raise FakeServiceError("ProvisionedThroughputExceededException")

    deployment.dynamodb.before = throttle_later_pages
    with pytest.raises(ServiceUnavailableError, match=deployment.table.name):
        deployment.run_sweep(MINUTE)
    record_posted_reads(deployment)

    assert get_scores(deployment.run_sweep(MINUTE)) == {"acme": (0, 1), "bolt": (2, 32)}


@pytest.mark.parametrize("cause", ["rate-limit", "absent-hashes"])
def test_filler_is_not_blocked_while_its_clean_fills_are_unanswered(deployment, cause):
    orders = deployment.post_orders(clean=90, faded=10)
    if cause == "rate-limit":
        deployment.service.rate_limit = 1
    else:
        deployment.service.absent_hashes = {order.order_hash for order in orders[:50]}

    report = deployment.run_sweep()

    assert (get_scores(report), report.counts.pending) == ({"acme": (10, 50)}, 50)
    expected_counts = (50, 0) if cause == "rate-limit" else (0, 50)
    assert (report.health.unanswered_count, report.health.unknown_order_count) == expected_counts
    assert deployment.harness.list_blocked() == []


def test_filler_is_blocked_when_fades_exceed_threshold_even_if_unanswered_are_clean(deployment):
    orders = deployment.post_orders(faded=20)
    deployment.service.absent_hashes = {order.order_hash for order in orders[:10]}

    deployment.run_sweep()

    assert deployment.harness.list_blocked() == ["acme"]


def test_level_takes_one_hour_to_decay_at_one_minute_period(deployment):
    deployment.harness.policy = make_policy(period_seconds=MINUTE, lag_seconds=0)
    deployment.harness.put_state("acme", level=2, last_evaluated_at=START)
    levels = []
    for _ in range(60):
        deployment.post_orders(clean=1, ending=deployment.harness.now + 20)
        deployment.run_sweep(MINUTE)
        levels.append(deployment.harness.get_state().level)

    assert levels == [2] * 59 + [1]


@pytest.mark.parametrize("lifetime_seconds", [MINUTE, DAY, 7 * DAY])
def test_data_age_is_measured_from_newest_post_time(deployment, lifetime_seconds):
    posted_at = START - 2 * HOUR
    deployment.post_orders(clean=1, posted_at=posted_at, ending=posted_at + lifetime_seconds)

    assert deployment.run_sweep().health.data_age == 0
    report = deployment.run_sweep(3 * HOUR)
    assert report.health.data_age == 5 * HOUR
    assert report.warnings == ["the source's data is 5 h old; later orders are pending"]


def test_messages_do_not_hide_age_of_source(deployment):
    harness = deployment.harness
    harness.live = True
    deployment.post_orders(clean=1, posted_at=START - 120)
    deployment.run_sweep()
    for hour in range(1, 6):
        time = START + hour * HOUR - 120
        harness.deliver_messages(make_order(deadline=time - 300), at=time)
        report = deployment.run_sweep()

    assert report.health.data_age == 5 * HOUR


def deliver_three_fades(deployment):
    fades = deployment.post_orders(faded=3, ending=deployment.harness.now + 10)
    messages = [replace(order, status=OrderStatus.EXPIRED) for order in fades]
    return deployment.harness.deliver_messages(*messages, at=deployment.harness.now + 15)


def test_live_block_is_revoked_by_next_sweep_when_clean_rows_were_late(deployment):
    deployment.harness.live = True
    deployment.post_orders("bolt", clean=1, ending=START - 20 * MINUTE)
    deployment.run_sweep()
    deployment.post_orders(clean=60, ending=START - HOUR)
    assert deliver_three_fades(deployment)

    deployment.run_sweep(5 * MINUTE)

    assert (deployment.harness.list_blocked(), deployment.harness.get_state().level) == ([], 0)
    reads = record_posted_reads(deployment)
    deployment.run_sweep(5 * MINUTE)
    assert "Scan" not in reads


@pytest.mark.parametrize(("unanswered_count", "expected_fillers"), [(2, ["acme"]), (60, [])])
def test_live_handler_counts_unanswered_orders_as_clean(deployment, unanswered_count, expected_fillers):
    deployment.harness.live, deployment.service.is_down = True, True
    deployment.post_orders(clean=unanswered_count, ending=START - HOUR)
    deployment.run_sweep()

    deliver_three_fades(deployment)

    assert deployment.harness.list_blocked() == expected_fillers


def test_last_orders_of_stale_source_are_scored(deployment):
    deployment.post_orders(faded=10, ending=START - 5 * HOUR)

    report = deployment.run_sweep()

    assert (get_scores(report), report.health.data_age) == ({"acme": (10, 10)}, 5 * HOUR + MINUTE)


@pytest.mark.parametrize("is_cold", [False, True])
@pytest.mark.parametrize(
    ("first_entry", "later_entry", "expected_scores"),
    [
        (("quarantined", {}), ("expired", {}), {"acme": (1, 1)}),
        (("filled", {}), ("filled", {"fillTimestamp": LATE, "fillBlock": 7}), {"acme": (1, 1)}),
        (("filled", {"fillBlock": -1}), ("filled", {"fillTimestamp": LATE}), {"acme": (1, 1)}),
        (("cancelled", {}), ("filled", {"fillTimestamp": EARLY}), {"acme": (0, 1)}),
        (("expired", {}), ("filled", {"fillTimestamp": EARLY}), {"acme": (0, 1)}),
        (("insufficient-funds", {}), ("expired", {}), {}),
        (("filled", {}), ("expired", {}), {"acme": (0, 1)}),
    ],
)
def test_revisable_status_is_requested_again(deployment, first_entry, later_entry, expected_scores, is_cold):
    [order] = deployment.post_orders(faded=1)
    for (status, fields), elapsed_seconds in ((first_entry, 0), (later_entry, 10 * MINUTE)):
        deployment.service.set_order_status(order, status, **fields)
        deployment.run_sweep(elapsed_seconds)
    deployment.service.is_down = True
    if is_cold:
        deployment.restart_process()

    assert get_scores(deployment.run_sweep(MINUTE)) == expected_scores


def test_retries_back_off_until_order_leaves_window(deployment):
    [order] = deployment.post_orders(faded=1)
    deployment.service.set_order_status(order, "quarantined")
    request_minutes = []
    for minute in range(0, 26 * 60, 20):
        deployment.service.requests.clear()
        deployment.post_orders("bolt", clean=1)
        deployment.run_sweep()
        request_minutes += [minute for hashes in deployment.service.requests if order.order_hash in hashes]
        deployment.harness.now += 20 * MINUTE

    assert request_minutes == [0, 20, 40, 80, *range(160, 24 * 60, 160)]


def test_unknown_hashes_neither_delay_recovery_nor_count_as_outage(deployment):
    deployment.harness.policy = make_policy()
    deployment.harness.put_state("acme", level=3, last_evaluated_at=START)
    deployment.post_orders(clean=12, ending=START - 5 * MINUTE, every=10 * MINUTE)
    deployment.service.absent_hashes = {order.order_hash for order in deployment.post_orders(clean=3)}
    for _ in range(18):
        deployment.post_orders(clean=1, ending=deployment.harness.now + 5 * MINUTE)
        health = deployment.run_sweep(10 * MINUTE).health
        assert (health.unanswered_count, health.unknown_order_count, health.stalled_chains) == (0, 3, [])

    assert deployment.harness.get_state().level == 0


@pytest.mark.parametrize(
    ("open_count", "later_fill_count", "expected_chains"),
    [(40, 0, [10]), (40, 1, [10]), (3, 0, [10]), (3, 1, []), (2, 0, [])],
)
def test_chain_is_stalled_when_orders_stay_open(deployment, open_count, later_fill_count, expected_chains):
    for order in deployment.post_orders(faded=open_count, chain_id=10):
        deployment.service.set_order_status(order, "open")
    deployment.post_orders(clean=later_fill_count, chain_id=10, ending=START + MINUTE)

    assert deployment.run_sweep(30 * MINUTE).health.stalled_chains == []
    assert deployment.run_sweep(HOUR).health.stalled_chains == expected_chains


def test_extract_reads_every_day_from_one_scan(deployment):
    orders = deployment.post_orders(clean=2, every=DAY)
    reads, harness = record_posted_reads(deployment), deployment.harness

    days = OrderExtractor(harness.source, harness.order_service, day_count=2, now=START).iterate_days()

    assert [[order.order_hash for order in day] for day in days] == [[order.order_hash] for order in orders]
    assert reads == ["Scan"]


def test_requests_are_accepted_by_moto(moto_url):
    with closing(create_dynamodb_client(moto_url)) as client:
        table = PostedOrdersTable(client)
        source = PostedOrderSource(client, table.name)
        old, new = [
            make_order(faded=True, deadline=deadline, order_hash=make_order_hash(deadline), filler_id="acme")
            for deadline in (START - HOUR, START + 9)
        ]
        table.post_orders([old])
        checkpoint = source.read_orders(since=START - DAY, now=START).checkpoint
        table.post_orders([new])

        batch = source.read_orders(since=START - DAY, now=START + MINUTE, checkpoint=checkpoint)

    assert batch.orders == [replace(order, filler_name="Example filler") for order in (old, new)]
    assert batch.is_incremental
