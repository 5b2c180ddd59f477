"""The switch and the rollback of docs/guides/migrate-from-the-cron.md, against the cron's test double.

Each test runs with and without a step of the guide, to show the failure that the step prevents.
"""

import runpy

import pytest
from boto3.dynamodb.types import TypeDeserializer
from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from tests.support.cron import DynamoCronTable, FakeCron
from tests.support.dry_run import open_dry_run_harness, run_compare
from tests.support.environment import ROOT
from tests.support.factories import NOW, make_order_hash, make_orders
from tests.support.harness import FILLERS, BreakerHarness
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders import PostedOrdersTable
from tests.support.stores import create_dynamodb_client

skip_backlog = runpy.run_path(str(ROOT / "examples/skip_backlog.py"))["skip_backlog"]


class Deployment:
    """An enforcing breaker, and a disabled cron on the same state table."""

    def __init__(self, harness, client, order_service):
        self.harness, self._client, self._order_service = harness, client, order_service
        self.posted_orders = PostedOrdersTable(client)
        self.state_table = DynamoCronTable(harness.client, harness.tables.state)

    def post_orders(self, filler, **options):
        orders = [
            replace(order, order_hash=make_order_hash(order.quote_id))
            for order in make_orders(filler, **options)
        ]
        self.harness.add_orders(orders)
        self.posted_orders.post_orders(orders, self.harness.directory)
        self._order_service.track_orders(orders)

    def reset_scoring_windows(self):
        """Stop the breaker, unblock every filler, and block again those that were blocked."""
        self.harness.run_command("stop")
        blocked_fillers = self.harness.run_command("status", blocked=True)["fillers"]
        self.harness.run_command("unblock", all=True)
        for report in blocked_fillers:
            remaining_seconds = report.blocked_until - self.harness.now
            self.harness.run_command("block", filler=report.filler, for_=f"{remaining_seconds}s")

    def skip_backlog(self):
        row_count = skip_backlog(self._client, self.posted_orders.name, self.harness.now)
        items = self._client.scan(TableName=self.posted_orders.name)["Items"]
        rows = [TypeDeserializer().deserialize({"M": item}) for item in items]
        self.posted_orders.rows = {row["orderHash"]: row for row in rows}
        return row_count

    def run_cron(self, at):
        """Return the blocked fillers."""
        self.harness.now = at
        self.posted_orders.run_resolver(self._order_service, at)
        FakeCron(self.state_table, self.harness.directory, FILLERS).run(self.posted_orders.rows.values(), at)
        return self.harness.list_blocked()


@pytest.fixture
def deployment(dynamodb_harness, moto_url):
    with FakeOrderService(lambda: dynamodb_harness.now) as order_service:
        yield Deployment(dynamodb_harness, create_dynamodb_client(moto_url), order_service)


@pytest.fixture
def small_resolver_limit(monkeypatch):
    monkeypatch.setattr("tests.support.posted_orders.MAX_RESOLVED_ROW_COUNT", 5)


@pytest.mark.parametrize(("follows_guide", "expected_blocked"), [(False, list(FILLERS)), (True, [])])
def test_cron_does_not_block_for_fades_of_incident(deployment, follows_guide, expected_blocked):
    for filler in FILLERS:
        deployment.post_orders(filler, clean=30, faded=10, every=120, ending=NOW - HOUR)
        deployment.post_orders(filler, clean=10, every=120)
    assert deployment.harness.run_sweep(NOW).incidents
    assert deployment.harness.list_blocked() == []

    if follows_guide:
        deployment.reset_scoring_windows()
        deployment.skip_backlog()

    assert deployment.run_cron(NOW + 600) == expected_blocked


@pytest.mark.parametrize(("resets_windows", "expected_blocked"), [(False, ["acme"]), (True, [])])
def test_cron_does_not_block_for_excused_fades_that_it_resolved_before_switch(
    deployment, resets_windows, expected_blocked
):
    deployment.post_orders("acme", faded=3, ending=NOW - HOUR)
    deployment.run_cron(NOW - HOUR + 60)
    deployment.state_table.write_rows({"acme": {}})
    deployment.harness.run_command("excuse", from_="2h ago", to="now", at=NOW)
    deployment.harness.run_sweep(NOW)

    if resets_windows:
        deployment.reset_scoring_windows()
    deployment.skip_backlog()

    assert deployment.run_cron(NOW + 600) == expected_blocked


def test_block_keeps_its_end_and_level_after_rollback(deployment):
    deployment.harness.put_state("acme", level=2)
    deployment.post_orders("acme", faded=3)
    deployment.harness.run_sweep(NOW)

    deployment.reset_scoring_windows()
    deployment.skip_backlog()
    deployment.post_orders("acme", clean=1, ending=NOW + 30)

    assert (deployment.run_cron(NOW + HOUR - 1), deployment.run_cron(NOW + HOUR)) == (["acme"], [])
    assert deployment.state_table.read_rows()["acme"]["consecutiveBlocks"] == 3


@pytest.mark.usefixtures("small_resolver_limit")
@pytest.mark.parametrize(("follows_guide", "expected_blocked"), [(False, ["acme"]), (True, [])])
def test_cron_does_not_block_on_oldest_part_of_backlog(deployment, follows_guide, expected_blocked):
    deployment.post_orders("acme", clean=2, faded=3, ending=NOW - HOUR)
    deployment.post_orders("acme", clean=20)
    deployment.harness.run_sweep(NOW)

    if follows_guide:
        deployment.reset_scoring_windows()
        deployment.skip_backlog()

    assert deployment.run_cron(NOW + 600) == expected_blocked


@pytest.mark.usefixtures("small_resolver_limit")
@pytest.mark.parametrize(("skips_backlog", "expected_blocked"), [(False, []), (True, ["bolt"])])
def test_first_cron_run_blocks_for_new_fades(deployment, skips_backlog, expected_blocked):
    deployment.post_orders("acme", clean=20)
    deployment.harness.run_sweep(NOW)
    deployment.reset_scoring_windows()
    deployment.post_orders("bolt", faded=3, ending=NOW + 300)

    if skips_backlog:
        assert (deployment.skip_backlog(), deployment.skip_backlog()) == (20, 0)

    assert deployment.run_cron(NOW + 600) == expected_blocked


@pytest.mark.parametrize(("restores_levels", "expected_seconds"), [(False, 1800), (True, 900)])
def test_level_that_cron_gave_during_outage_does_not_lengthen_block_after_switch(
    restores_levels, expected_seconds
):
    with open_dry_run_harness() as dry_run:
        dry_run.run_sweep(NOW - 600)
        for filler in FILLERS:
            dry_run.add_orders(make_orders(filler, clean=30, faded=10, every=120))
        dry_run.run_sweep(NOW)
        dry_run.run_cron(NOW + 200)
        dry_run.run_sweep(NOW + 600)
        entries = run_compare(dry_run).only_enforced
        levels = {report.filler: report.level for report in dry_run.run_command("status")["fillers"]}
        breaker = BreakerHarness(dry_run.cron_stores.rows)

        for entry in entries:
            if restores_levels and entry.cause_code == "incident":
                breaker.run_command("unblock", filler=entry.filler, level=levels[entry.filler], at=NOW + 700)
        breaker.add_orders(make_orders(faded=3, ending=NOW + HOUR - 60))
        breaker.run_sweep(NOW + HOUR)

        assert breaker.get_state().blocked_until == NOW + HOUR + expected_seconds
