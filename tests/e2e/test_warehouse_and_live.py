"""One deployment with every feature on, in stages. A stage that fails affects only the tests after it."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.adapters.sources.filler_directory import to_checksum_address
from fadebreaker.common.timestamps import HOUR
from fadebreaker.config.metric_catalog import Metric
from fadebreaker.domain.orders.order import OrderStatus
from tests.e2e.metrics import collect_series, find_missing_series
from tests.e2e.proxy import RecordingProxy
from tests.support.data_api import FakeDataApi
from tests.support.deployment import create_table, deploy_stack
from tests.support.environment import ROOT
from tests.support.factories import make_address, make_order_hash, make_orders
from tests.support.order_files import format_message
from tests.support.order_service import FakeOrderService
from tests.support.warehouse import DuckWarehouse

SCHEDULED_EVENT = json.loads((ROOT / "examples/events/schedule.json").read_text())
PASSWORD = "hunter2"
IDS = {
    name: f"https://{name}.example/quote" for name in ("fader", "slow", "breaks", "honest", "steady", "calm")
}
FADER_DISPLAY_NAME = IDS["fader"]
IDS["fader"] = f"https://user:{PASSWORD}@fader.example/quote"


def make_history(now):
    earlier = now - now % HOUR - 3 * HOUR - 600  # inside one clock hour, which is too little for probation
    orders = [
        *make_orders("fader", clean=6, faded=6, ending=earlier),
        *make_orders("slow", clean=17, faded=3, ending=earlier),  # only the shadow blocks 4/40
        *(
            order
            for name in ("breaks", "honest", "steady", "calm")
            for order in make_orders(name, clean=8, ending=now - HOUR)
        ),
    ]
    return [replace(order, order_hash=make_order_hash(order.quote_id)) for order in orders]


def deploy_all_features(moto_url, output_directory, order_service):
    directory_items = [
        {"pk": {"S": to_checksum_address(make_address(name))}, "filler": {"S": filler_id}}
        for name, filler_id in IDS.items()
    ]
    directory_items += [
        {"pk": {"S": filler_id}, "addresses": {"SS": [to_checksum_address(make_address(name))]}}
        for name, filler_id in IDS.items()
    ]
    create_table(moto_url, "FillerAddress", "pk", directory_items)
    create_table(moto_url, "FillerCBTimestampsV2", "hash")
    values = {
        "stage": "prod",
        "state_table": "FillerCBTimestampsV2",
        "directory_table": "FillerAddress",
        "policy": {"probation": True},
        "shadow_policy": {"threshold": 0.09},
        "live": True,
        "order_service_url": order_service.url,
        "warehouse": {"cluster": "analytics", "db_user": "fadebreaker"},
    }
    return deploy_stack(values, moto_url, output_directory)


@pytest.fixture(scope="module")
def deployment(moto_url, tmp_path_factory):
    directory, warehouse = tmp_path_factory.mktemp("all-features"), DuckWarehouse()
    with FakeOrderService() as service, FakeDataApi(warehouse) as api, RecordingProxy(moto_url) as proxy:
        stack = deploy_all_features(moto_url, directory, service)
        warehouse.load(orders := make_history(now := int(time.time())))
        warehouse.mark_loaded(now)
        for order in orders:
            service.set_order_status(order, "filled" if order.is_filled else "expired")
        proxy.routes["redshift-data"] = api.url
        with (
            stack.start_function("Sweep", **proxy.build_environment("Sweep")) as sweep,
            stack.start_function("Live", **proxy.build_environment("Live")) as live,
        ):
            proxy.sweep_function = sweep
            yield SimpleNamespace(stack=stack, proxy=proxy, sweep=sweep, live=live, directory=directory)


def run_cli(deployment, caller, *arguments):
    """In a subprocess, because the program imports its modules lazily."""
    command = [sys.executable, "-m", "fadebreaker", *arguments, "--stack", deployment.stack.name, "--json"]
    return json.loads(
        subprocess.check_output(command, env=os.environ | deployment.proxy.build_environment(caller))
    )


def list_blocked(rows):
    return {name for name, filler_id in IDS.items() if rows.get(filler_id, {}).get("blockUntilTimestamp")}


@pytest.fixture(scope="module")
def preview(deployment):
    report = deployment.sweep.invoke({"dry_run": True}).result
    return SimpleNamespace(report=report, rows=deployment.stack.read_state_rows())


@pytest.fixture(scope="module")
def first_sweep(deployment, preview):
    report = deployment.sweep.invoke(SCHEDULED_EVENT).result
    return SimpleNamespace(report=report, rows=deployment.stack.read_state_rows())


@pytest.fixture(scope="module")
def messages(deployment, first_sweep):
    stack, path = deployment.stack, deployment.directory / "fades.jsonl"
    fades = make_orders("breaks", faded=3, ending=first_sweep.report["now"] - 5, status=OrderStatus.EXPIRED)
    path.write_text("\n".join(map(format_message, fades)))
    run_cli(deployment, "Producer", "send", str(path))
    stack.sqs.send_message(QueueUrl=stack.outputs["QueueUrl"], MessageBody="not an order")
    return SimpleNamespace(invocations=stack.deliver_messages(deployment.live), rows=stack.read_state_rows())


@pytest.fixture(scope="module")
def second_sweep(deployment, first_sweep, messages):
    time.sleep(max(0, first_sweep.report["now"] + 1 - time.time()))  # a run in the same second is skipped
    return SimpleNamespace(
        report=run_cli(deployment, "Operator", "run"), rows=deployment.stack.read_state_rows()
    )


@pytest.fixture(scope="module")
def read_responses(deployment, second_sweep):
    commands = (
        "status",
        "explain fader",
        "explain slow --shadow",
        "explain --order unknown",
        "log fader",
        "log --shadow",
        "compare",
        "report",
    )
    for command in ("status", "log", "compare"):
        assert deployment.sweep.invoke({"command": command}).result["message"]
    assert deployment.sweep.invoke({"command": "explain", "filler": "slow", "shadow": True}).result["blocked"]
    assert run_cli(deployment, "Operator", "explain", "slow", "--shadow")["shadow"]
    return {command: run_cli(deployment, "ReadOnly", *command.split()) for command in commands}


@pytest.fixture(scope="module")
def commands(deployment, read_responses):
    results, stack = SimpleNamespace(), deployment.stack
    for event in ({"command": "unblock", "filler": "fader"}, {"command": "stop"}, {"command": "resume"}):
        assert deployment.sweep.invoke(event).result["message"]
    results.rows_after_events = stack.read_state_rows()
    for command in ("block calm --for 2h", "exempt slow", "excuse --from=-2h --to=-1h", "stop", "resume"):
        run_cli(deployment, "Operator", *command.split())
    results.rows_after_cli = stack.read_state_rows()
    run_cli(deployment, "Operator", "explain", "slow", "--shadow")
    run_cli(deployment, "Operator", "explain", "--order", "unknown")
    results.revocation = run_cli(deployment, "Operator", "excuse", "--from=-1h", "--to=now")
    run_cli(deployment, "Operator", "unblock", "--all")
    results.last_status = run_cli(deployment, "Operator", "status")
    return results


def test_preview_decides_and_stores_nothing(preview):
    blocked = [filler["filler"] for filler in preview.report["fillers"] if filler["action"] == "block"]

    assert (blocked, preview.rows) == ([FADER_DISPLAY_NAME], {})


def test_sweep_writes_block_in_quoting_service_format(first_sweep):
    now = first_sweep.report["now"]

    assert list_blocked(first_sweep.rows) == {"fader"}
    assert first_sweep.rows[IDS["fader"]] == {
        "blockUntilTimestamp": now + 900,
        "fadeWindowStart": now + 900,
        "lastExaminedTimestamp": now,
        "consecutiveBlocks": 1,
        "consecutiveCleanRuns": 0,
    }


def test_shadow_disagrees_and_leaves_state_table_unchanged(first_sweep):
    assert [entry["filler"] for entry in first_sweep.report["shadow"]["disagreements"]] == [IDS["slow"]]
    assert "slow" not in list_blocked(first_sweep.rows)


def test_live_handler_blocks_and_fails_only_invalid_message(messages):
    assert list_blocked(messages.rows) == {"fader", "breaks"}
    assert sum(len(invocation.result["batchItemFailures"]) for invocation in messages.invocations) == 1


def test_second_sweep_keeps_levels(second_sweep):
    assert second_sweep.report["outcome"] == "stored"
    assert [second_sweep.rows[IDS[name]]["consecutiveBlocks"] for name in ("fader", "breaks")] == [1, 1]


def test_read_only_commands_show_blocks_of_both_policies(read_responses):
    blocked = {entry["filler"] for entry in read_responses["status"]["fillers"] if entry["blocked_until"]}
    (difference,) = read_responses["compare"]["only_shadow"]

    assert blocked == {FADER_DISPLAY_NAME, IDS["breaks"]}
    assert [entry["event"] for entry in read_responses["log fader"]["entries"]] == ["block"]
    assert read_responses["explain slow --shadow"]["blocked"]
    assert (difference["filler"], difference["cause"]) == (IDS["slow"], "policy setting: threshold")


def test_history_commands_agree_on_a_stack_and_as_an_event(deployment, read_responses, tmp_path):
    extract = run_cli(
        deployment, "ReadOnly", "extract", "--history", "--output", str(tmp_path / "orders.csv")
    )
    backtest = run_cli(deployment, "ReadOnly", "backtest", "--history")
    orders = read_orders(tmp_path / "orders.csv")
    fade = next(order for order in orders if order.filler_id == FADER_DISPLAY_NAME and not order.is_filled)

    event_response = deployment.sweep.invoke({"command": "explain", "order": fade.quote_id}).result
    cli_response = run_cli(deployment, "ReadOnly", "explain", "--order", fade.quote_id)

    assert extract["orders"] == len(orders) >= read_responses["report"]["totals"]["orders"] > 0
    assert FADER_DISPLAY_NAME in {filler["filler"] for filler in backtest["policies"][0]["fillers"]}
    assert event_response["orders"] == cli_response["orders"]
    assert [(order["filler"], order["faded"]) for order in cli_response["orders"]] == [
        (FADER_DISPLAY_NAME, True)
    ]


def test_commands_change_rows_as_events_and_from_cli(commands):
    assert list_blocked(commands.rows_after_events) == {"breaks"}
    assert list_blocked(commands.rows_after_cli) == {"breaks", "calm"}
    assert [entry["filler"] for entry in commands.revocation["revoked"]] == [IDS["breaks"]]
    assert not any(filler["blocked_until"] for filler in commands.last_status["fillers"])


@pytest.mark.usefixtures("commands")
def test_policies_allow_every_recorded_call(deployment):
    assert set(deployment.proxy.required_permissions) == {"Sweep", "Live", "ReadOnly", "Operator", "Producer"}
    assert deployment.proxy.list_denied_calls(deployment.stack.template) == set()


@pytest.mark.usefixtures("commands")
@pytest.mark.parametrize("caller", ["Sweep", "Live", "ReadOnly", "Operator"])
def test_policy_grants_no_unused_table_action(deployment, caller):
    granted = {
        grant for grant in deployment.stack.template.list_grants(caller) if grant[0].startswith("dynamodb:")
    }
    unused = granted - deployment.proxy.required_permissions[caller]

    # A table is described only by `doctor`, or to explain an error.
    assert {grant for grant in unused if grant[0] != "dynamodb:DescribeTable"} == set()


@pytest.mark.usefixtures("second_sweep")
def test_widgets_and_alarms_have_data(deployment):
    series = collect_series(deployment.sweep, deployment.live)
    fade_rate_name = Metric.FADE_RATE.format_series_name(FADER_DISPLAY_NAME)

    assert find_missing_series(deployment.stack.template, series) == set()
    assert sum(series[Metric.NEW_BLOCKS.full_name, "Service", "CircuitBreaker"]) == 2
    assert series[fade_rate_name, "Service", "CircuitBreaker"][0] == 7 / 32


def test_output_omits_password_of_filler_id(deployment, read_responses, commands):
    invocations = [*deployment.sweep.invocations, *deployment.live.invocations]
    visible_text = json.dumps(
        [[(invocation.payload, invocation.output) for invocation in invocations], read_responses]
    )

    assert FADER_DISPLAY_NAME in visible_text
    assert PASSWORD not in visible_text
