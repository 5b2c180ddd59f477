"""A sweep decides as one that scans the whole table every time, or blocks less until its next scan."""

from contextlib import closing
from random import Random

import pytest
from msgspec.structs import replace

from fadebreaker import Breaker
from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient
from fadebreaker.adapters.sources.posted_orders import SCAN_PERIOD_SECONDS
from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.decisions.transitions import ESCALATIONS
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.history.buckets import BucketCache
from tests.support.harness import BreakerHarness
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders_deployment import PostedOrdersDeployment
from tests.support.stores import create_dynamodb_client

FADE_RATES = {"acme": 0.02, "bolt": 0.15, "cove": 0.5, "dune": 0.05}
STEP_COUNT = 30
PERIOD_SECONDS = 10 * MINUTE


class ScanningSource:
    def __init__(self, source):
        self._source = source

    def read_orders(self, *, since, now, checkpoint):
        return self._source.read_orders(since=since, now=now)


class Scenario:
    """Random posts, stops, order service failures, resolver runs and restarts."""

    def __init__(self, deployment, seed, policy_name, resolver_mode):
        self.deployment, self.random = deployment, Random(f"{seed}/{policy_name}/{resolver_mode}")
        self.harnesses = [deployment.harness]
        deployment.harness.policy = BUILT_IN[policy_name]
        deployment.harness.register_fillers(*FADE_RATES)
        self._resolver_switch_rate = 0.15 if resolver_mode == "intermittent" else 0
        self._is_resolver_running, self._is_stopped = resolver_mode == "on", False

    def post_random_orders(self, filler, *, ending, order_count):
        fade_count = sum(self.random.random() < FADE_RATES[filler] for _ in range(order_count))
        orders = self.deployment.post_orders(
            filler,
            clean=order_count - fade_count,
            faded=fade_count,
            ending=ending,
            has_filler=self.random.random() < 0.8,
        )
        service = self.deployment.service
        for order in orders:
            match self.random.randrange(40):
                case 0:
                    service.absent_hashes.add(order.order_hash)
                case 1:
                    service.invalid_hashes.add(order.order_hash)
                case 2 if not order.is_filled:
                    service.track_orders([replace(order, status=OrderStatus.CANCELLED)])

    def post_late_orders(self):
        ending = self.deployment.harness.now - self.random.randrange(20 * MINUTE, 5 * HOUR)
        filler = self.random.choice(list(FADE_RATES))
        self.post_random_orders(filler, ending=ending, order_count=self.random.randrange(1, 12))

    def advance_period(self):
        random, deployment, service = self.random, self.deployment, self.deployment.service
        for filler in random.sample(list(FADE_RATES), random.randrange(4)):
            ending = deployment.harness.now + random.randrange(30, 900)
            self.post_random_orders(filler, ending=ending, order_count=random.randrange(1, 4))
        deployment.harness.now += PERIOD_SECONDS + random.randrange(-20, 20)
        service.is_down, service.is_overloaded = random.random() < 0.15, random.random() < 0.1
        if random.random() < 0.1:
            service.absent_hashes.clear()
            service.invalid_hashes.clear()
        self._is_resolver_running ^= random.random() < self._resolver_switch_rate
        if self._is_resolver_running:
            deployment.run_resolver()
        if random.random() < 0.1:
            deployment.restart_process()
        if random.random() < (0.4 if self._is_stopped else 0.05):
            self._is_stopped = not self._is_stopped
            for harness in self.harnesses:
                command = "stop" if self._is_stopped else "resume"
                harness.run_command(command, at=deployment.harness.now, reason="test")

    def run_scanning_sweep(self, harness, **options):
        """Run a new process whose source ignores the stored checkpoint."""
        service = self.deployment.service
        context = replace(
            harness.create_context(),
            cache=BucketCache(),
            clock=service.clock,
            source=ScanningSource(self.deployment.harness.source),
            order_service=HttpOrderStatusClient(service.url, timer=service.clock),
        )
        return Breaker(context).run_sweep(**options)


@pytest.fixture(params=["off", "on", "intermittent"])
def create_scenario(request, harness, fake_dynamodb):
    with FakeOrderService() as service, closing(create_dynamodb_client(fake_dynamodb.url)) as harness.client:
        deployment = PostedOrdersDeployment(harness, fake_dynamodb, service)
        yield lambda seed, policy_name: Scenario(deployment, seed, policy_name, request.param)


def list_decisions(report):
    return {row.filler: (row.action, row.fade_count, row.order_count) for row in report.fillers}


def list_states(harness):
    return {filler: record.state for filler, record in harness.store.list_records().items()}


@pytest.mark.parametrize(("seed", "policy_name"), [(0, "standard"), (1, "strict")])
def test_states_match_scanning_sweep_when_no_row_is_late(create_scenario, seed, policy_name):
    scenario, reference = create_scenario(seed, policy_name), BreakerHarness()
    harness = scenario.deployment.harness
    reference.policy, reference.directory = harness.policy, harness.directory
    reference.order_service = harness.order_service
    scenario.harnesses.append(reference)
    for _ in range(STEP_COUNT):
        scenario.advance_period()

        report, expected_report = scenario.deployment.run_sweep(), scenario.run_scanning_sweep(reference)

        assert (report.counts, report.health) == (expected_report.counts, expected_report.health)
        assert list_states(harness) == list_states(reference)
    assert "block" in harness.list_event_types()


@pytest.mark.parametrize(("seed", "policy_name"), [(0, "standard"), (2, "strict")])
def test_blocks_match_scanning_sweep_when_rows_are_late(create_scenario, seed, policy_name):
    scenario = create_scenario(seed, policy_name)
    deployment = scenario.deployment
    for _ in range(STEP_COUNT):
        if scenario.random.random() < 0.3:
            scenario.post_late_orders()
        scenario.advance_period()

        expected_decisions = list_decisions(scenario.run_scanning_sweep(deployment.harness, dry_run=True))
        decisions = list_decisions(deployment.run_sweep())

        if any(action in ESCALATIONS for action, *_ in decisions.values()):
            assert decisions == expected_decisions
    assert "block" in deployment.harness.list_event_types()

    deployment.harness.now += SCAN_PERIOD_SECONDS
    expected_report = scenario.run_scanning_sweep(deployment.harness, dry_run=True)

    assert deployment.run_sweep().counts == expected_report.counts
