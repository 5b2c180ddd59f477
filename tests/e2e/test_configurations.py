"""The configurations that change the bundle or the grants: a direct connection, a dry run, and no source."""

import time

import msgspec
import pytest

from fadebreaker.adapters.sources.filler_directory import to_checksum_address
from fadebreaker.common.timestamps import HOUR
from fadebreaker.config.metric_catalog import Metric
from tests.e2e.metrics import collect_series, find_missing_series
from tests.e2e.proxy import RecordingProxy
from tests.support.deployment import create_client, create_table, deploy_stack
from tests.support.factories import make_address, make_orders
from tests.support.order_files import format_message
from tests.support.postgres import PostgresWarehouse

CRON_METRICS = tuple(metric.full_name for metric in list(Metric)[:9])


@pytest.fixture(scope="module")
def postgres(moto_url):
    """The [warehouse] table for a database in which one of two fillers has been fading."""
    now = int(time.time())
    orders = make_orders("fader", clean=6, faded=4, ending=now - 3 * HOUR)
    with PostgresWarehouse([*orders, *make_orders("honest", clean=10, ending=now - HOUR)]) as warehouse:
        warehouse.mark_loaded(now)
        secret = create_client("secretsmanager", moto_url).create_secret(
            Name="warehouse", SecretString=warehouse.secret
        )
        yield msgspec.to_builtins(warehouse.build_settings(secret_arn=secret["ARN"]))


@pytest.fixture(scope="module")
def connector_stack(moto_url, postgres, tmp_path_factory):
    return deploy_stack(
        {"stage": "direct", "warehouse": postgres, "unfilled_orders": "fade"},
        moto_url,
        tmp_path_factory.mktemp("direct"),
    )


def test_connector_sweep_blocks_in_new_state_table(moto_url, connector_stack):
    with (
        RecordingProxy(moto_url) as proxy,
        connector_stack.start_function("Sweep", **proxy.build_environment("Sweep")) as sweep,
    ):
        first = sweep.invoke({}).result
        sweep.invoke({})  # the during-block rate is charted from the second run

    assert {
        filler: row["blockUntilTimestamp"] for filler, row in connector_stack.read_state_rows().items()
    } == {
        make_address("fader"): first["now"] + 900,
        make_address("honest"): 0,
    }
    assert proxy.list_denied_calls(connector_stack.template) == set()
    assert find_missing_series(connector_stack.template, collect_series(sweep)) == set()


def test_dry_run_leaves_cron_table_and_metrics_unchanged(moto_url, postgres, connector_stack, tmp_path):
    directory_items = [
        {"pk": {"S": to_checksum_address(make_address(name))}, "filler": {"S": name}}
        for name in ("fader", "honest")
    ]
    create_table(moto_url, "Directory", "pk", directory_items)
    create_table(moto_url, "CronState", "hash", [{"hash": {"S": "fader"}, "consecutiveBlocks": {"N": "2"}}])
    values = {"stage": "trial", "dry_run": True, "state_table": "CronState", "directory_table": "Directory"}
    stack = deploy_stack(
        values | {"warehouse": postgres, "unfilled_orders": "fade"},
        moto_url,
        tmp_path,
        bundle=connector_stack.bundle,
    )

    with (
        RecordingProxy(moto_url) as proxy,
        stack.start_function("Sweep", **proxy.build_environment("Sweep")) as sweep,
    ):
        worst = sweep.invoke({}).result["fillers"][0]

    assert (worst["filler"], worst["action"], worst["level"]) == ("fader", "block", 3)
    assert stack.read_state_rows() == {"fader": {"consecutiveBlocks": 2}}
    assert proxy.list_denied_calls(stack.template) == set()
    assert find_missing_series(stack.template, series := collect_series(sweep)) == set()
    assert [name for name, *_ in series if name.startswith(CRON_METRICS)] == []


def test_live_stack_blocks_and_sweeps_without_order_source(moto_url, tmp_path):
    stack, now = deploy_stack({"stage": "live", "live": True}, moto_url, tmp_path), int(time.time())
    orders = [
        *make_orders("fader", clean=7, faded=3, ending=now - 3 * HOUR),
        *make_orders("honest", clean=2, ending=now - HOUR),
    ]
    for order in orders:
        stack.sqs.send_message(QueueUrl=stack.outputs["QueueUrl"], MessageBody=format_message(order))

    with (
        RecordingProxy(moto_url) as proxy,
        stack.start_function("Live", **proxy.build_environment("Live")) as live,
        stack.start_function("Sweep", **proxy.build_environment("Sweep")) as sweep,
    ):
        stack.deliver_messages(live)
        blocked_live = stack.read_state_rows()
        report = sweep.invoke({}).result

    assert list(blocked_live) == [make_address("fader")]
    assert [(filler["action"], filler["level"]) for filler in report["fillers"]] == [("keep", 1), ("none", 0)]
    assert proxy.list_denied_calls(stack.template) == set()
    assert find_missing_series(stack.template, collect_series(sweep, live)) == set()
