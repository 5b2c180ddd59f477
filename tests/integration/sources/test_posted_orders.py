"""The PostedOrders source, in sweeps against DynamoDB and the order service on loopback."""

from contextlib import closing
from random import Random

import pytest
from msgspec.structs import replace

from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient
from fadebreaker.adapters.sources.posted_orders import PostedOrderSource
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.status_cache import StatusCache
from fadebreaker.services.sweep.run import run_sweep
from tests.support.dynamodb import FakeServiceError
from tests.support.factories import NOW, make_address, make_order, make_order_hash, make_orders, make_policy
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders import MAX_RESOLUTION_ATTEMPTS, PostedOrdersTable
from tests.support.stores import create_dynamodb_client

START = NOW + 10 * MINUTE  # NOW is a multiple of both scan periods


class Deployment:
    """One process that sweeps every minute, with no directory."""

    def __init__(self, harness, dynamodb, service):
        self.harness, self.dynamodb, self.service = harness, dynamodb, service
        self.table = PostedOrdersTable(harness.client, put_item=dynamodb.PutItem)
        harness.now, harness.policy = START, make_policy(period_seconds=MINUTE)
        harness.order_service = HttpOrderStatusClient(service.url, timer=lambda: harness.now)
        service.clock = lambda: harness.now
        self.restart_process()

    def restart_process(self):
        self.harness.source = PostedOrderSource(self.harness.client, self.table.name, self.harness.store)
        self.status_cache = StatusCache()

    def post_orders(self, filler="acme", *, ending=None, **options):
        orders = make_orders(filler, ending=ending or self.harness.now - 40, **{"every": 1} | options)
        orders = [
            replace(order, order_hash=make_order_hash(order.quote_id), filler_id=filler) for order in orders
        ]
        self.table.post_orders(orders)
        self.service.track_orders(orders)
        return orders

    def run_resolver(self):
        self.table.run_resolver(self.service, self.harness.now)

    def run_sweep(self, elapsed_seconds=0):
        self.harness.now += elapsed_seconds
        self.dynamodb.calls.clear()
        context = replace(self.harness.create_context(), directory=None, status_cache=self.status_cache)
        return run_sweep(context)


@pytest.fixture
def deployment(dynamodb_harness, fake_dynamodb):
    with FakeOrderService() as service:
        yield Deployment(dynamodb_harness, fake_dynamodb, service)


def get_scores(report):
    return {each.filler: (each.fade_count, each.order_count) for each in report.fillers}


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
    deployment.post_orders(clean=1)
    reads = record_posted_reads(deployment)
    deployment.dynamodb.units.clear()

    report = deployment.run_sweep(MINUTE)

    assert (report.counts.read, reads) == (301, ["pending-deadline-index"])
    assert deployment.dynamodb.calls.total() <= 7
    assert deployment.dynamodb.units["read"] <= 6


def test_cold_run_reads_known_fillers_without_scan(deployment):
    deployment.post_orders(clean=5, ending=START - 5 * HOUR)
    deployment.run_resolver()
    deployment.run_sweep()
    deployment.post_orders("bolt", clean=2)
    deployment.restart_process()
    reads = record_posted_reads(deployment)

    assert get_scores(deployment.run_sweep(MINUTE)) == {"acme": (0, 5), "bolt": (0, 2)}
    assert "Scan" not in reads


@pytest.mark.parametrize("is_cold", [False, True])
def test_new_filler_is_found_within_hour_when_resolver_took_all_its_rows(deployment, is_cold):
    deployment.run_sweep()
    deployment.post_orders("bolt", faded=3)
    deployment.run_resolver()
    if is_cold:
        deployment.restart_process()

    assert get_scores(deployment.run_sweep(50 * MINUTE)) == {"bolt": (3, 3)}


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
        deployment.post_orders(clean=2)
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

    assert (get_scores(report), report.health.unanswered_count) == ({"acme": (10, 50)}, 50)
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


def test_data_is_stale_when_table_gets_no_rows(deployment):
    deployment.post_orders(clean=1, ending=START - 2 * HOUR)

    assert deployment.run_sweep().health.data_age == 0
    report = deployment.run_sweep(2 * HOUR)
    assert report.health.data_age == 4 * HOUR
    assert report.warnings == ["the source's data is 4 h old; later orders are pending"]


@pytest.mark.parametrize("seed", range(4))
def test_incremental_reads_match_table_under_restarts_and_resolver_switches(deployment, seed):
    random, harness, posted_hashes = Random(seed), deployment.harness, set()
    fillers = ("acme", "bolt", "cove")
    for filler in fillers:
        posted_hashes |= {order.order_hash for order in deployment.post_orders(filler, clean=1)}
    has_resolver = False
    for _ in range(40):
        deployment.run_sweep()
        batch = harness.source.read_orders(since=harness.now - DAY, now=harness.now)
        assert {order.order_hash for order in batch.orders} == posted_hashes
        for _ in range(random.randrange(3)):
            [order] = deployment.post_orders(
                random.choice(fillers), clean=1, ending=harness.now + random.randrange(30, 700)
            )
            posted_hashes.add(order.order_hash)
        harness.now += 10 * MINUTE
        has_resolver ^= random.random() < 0.2
        if has_resolver:
            deployment.run_resolver()
        if random.random() < 0.15:
            deployment.restart_process()


def test_export_reads_each_day_from_one_scan(deployment):
    orders = deployment.post_orders(clean=2, every=DAY)
    source, reads = (
        PostedOrderSource(deployment.harness.client, deployment.table.name),
        record_posted_reads(deployment),
    )

    batches = [source.read_orders(since=s, until=s + DAY, now=START) for s in (START - 2 * DAY, START - DAY)]

    assert [batch.orders for batch in batches] == [[replace(order, fill_time=None)] for order in orders]
    assert reads == ["Scan"]


def test_requests_are_accepted_by_moto(moto_url):
    with closing(create_dynamodb_client(moto_url)) as client:
        table = PostedOrdersTable(client)
        source = PostedOrderSource(client, table.name)
        first, *later = [
            make_order(faded=True, deadline=START - 9, order_hash=make_order_hash(index), filler_id="acme")
            for index in range(3)
        ]
        table.post_orders([first])
        source.read_orders(since=START - DAY, now=START)
        table.post_orders(later)
        table.resolve_row(later[0].order_hash, "EXPIRED")

        orders = source.read_orders(since=START - DAY, now=START + MINUTE).orders

    assert set(orders) == {first, replace(later[0], status=OrderStatus.EXPIRED), later[1]}
