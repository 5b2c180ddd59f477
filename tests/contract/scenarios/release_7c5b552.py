"""The scenarios that were recorded from 7c5b552 (0.1.0)."""

import json
import socket
from pathlib import Path

lazy import boto3

from tests.contract.cli_runner import AWS_OPTIONS, run_command, run_json_command
from tests.contract.orders import DAY, HOUR, NOW, make_history, make_order
from tests.contract.scenario import Scenario
from tests.contract.scenarios.common_steps import invoke_scheduled_run, make_command_event, read_csv_columns

_BACKTEST = "backtest orders.csv --fillers fillers.csv"
_EXCUSED_SPAN = f"--from {NOW - 3 * DAY} --to {NOW - 2 * DAY}"
_EXTRACT = f"extract --days 1 --output extracted.csv --database orders --timeout-seconds 5 {AWS_OPTIONS}"
# Two orders on an excluded chain mark the warehouse's oldest and newest loaded time.
_MARKER_ORDERS = [make_order("cove", 200, NOW - 2 * DAY, chainId=5), make_order("cove", 201, NOW, chainId=5)]


def deliver_sent_messages(target):
    return {
        "first message": json.loads(target.queued_messages[0]),
        "response": target.invoke_live_handler(target.queued_messages),
    }


def deliver_fades_and_invalid_message(target):
    fades = [make_order("bolt", 300 + index, NOW + 100 + index, faded=True) for index in range(4)]
    return target.invoke_live_handler([*map(json.dumps, fades), "not JSON"])


def extract_with_each_login(target):
    secret = boto3.client("secretsmanager").create_secret(
        Name="warehouse", SecretString=json.dumps({"username": "testing", "password": "testing"})
    )
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        # Status 1 is a failed connection; a rejected option would be status 2.
        run_command(
            f"{_EXTRACT} --backend connector --host 127.0.0.1 --port {closed_port.getsockname()[1]} "
            f"--no-tls --secret-arn {secret['ARN']}",
            expected_status=1,
        )
    run_command(f"{_EXTRACT} --workgroup analytics --order-service-url {target.order_service_url}")
    document = run_json_command(
        f"{_EXTRACT} --cluster analytics --db-user fadebreaker --directory-table FillerAddress "
        f"--fillers-output owners.csv --order-service-url {target.order_service_url}"
    )
    return document | {
        "extracted columns": read_csv_columns("extracted.csv"),
        "extracted fillers": sorted(Path("owners.csv").read_text().split()),
    }


_STATE_FILE = Scenario(
    policy_options="--policy strict --shadow standard",
    orders=make_history(),
    write_steps=[
        (0, "run {source} {target} --dry-run"),
        (0, "run {source} {target}"),
        (0, "exempt cove --for 1d {target} {reason}"),
        (2, "block dune --for 2h {target} {reason}"),
        (
            3,
            f"excuse {_EXCUSED_SPAN} --chain 10 --filler ember {{target}} {{reason}}",
        ),
        (4, "stop {target} {reason}"),
        (600, "run {source} {target}"),
    ],
    follow_up_steps=[
        (601, "status {target}"),
        (601, "status --state state.db --now latest"),
        *[(601, f"explain {filler} {{target}}") for filler in ("acme", "bolt", "cove", "dune")],
        (601, "log {target}"),
        (601, "log acme --limit 1 {target}"),
        (601, "log --shadow {target}"),
        (601, "excuse --list {target}"),
        (602, "resume {target} {reason}"),
        (1200, "run {source} {target}"),
        (1200, "unblock acme --reset-level {target} {reason}"),
        (1201, "excuse --withdraw 1 {target} {reason}"),
        (1202, "exempt cove --clear {target} {reason}"),
        (1203, "block fjord --new --for 30m {target} {reason}"),
        (1204, "exempt grove --new {target} {reason}"),
        (1205, "unblock --all {target} {reason}"),
    ],
    final_steps=[
        (1205, f"run --orders orders.csv --now {NOW}"),
        (1205, f"{_BACKTEST} --policy standard --policy strict --policy naive --all-fillers"),
        (1205, f"{_BACKTEST} --vary threshold=0.12,0.2 --jobs 1"),
        (1205, f"{_BACKTEST} --load-every 1h --live --html report.html"),
        (1205, "simulate demo --seed 7 --days 1 --stress --copies 2 --force"),
    ],
)

_WAREHOUSE_AND_LIVE = Scenario(
    configuration="all features",
    orders=[*make_history(), *_MARKER_ORDERS],
    write_steps=[
        (0, "send orders.csv {target}"),
        (0, deliver_sent_messages),
        (0, {"dry_run": True}),
        (0, invoke_scheduled_run),
        (200, deliver_fades_and_invalid_message),
        (201, make_command_event("exempt", filler="cove", **{"for": "1d"})),
        (202, make_command_event("block", filler="dune", **{"for": "2h"})),
        (203, make_command_event("excuse", chain=10, **{"from": NOW - 3 * DAY, "to": NOW - 2 * DAY})),
        (204, make_command_event("stop")),
    ],
    follow_up_steps=[
        (300, {"command": "status"}),
        (300, {"command": "explain", "filler": "acme"}),
        (300, {"command": "log", "filler": "bolt", "limit": 20}),
        (300, "status {target}"),
        (300, "explain bolt {target}"),
        (300, "log {target}"),
        (300, "log --shadow {target}"),
        (300, "excuse --list {target}"),
        (300, "resume {target} {reason}"),
        (600, "run --dry-run {target}"),
        (600, "run {target}"),
        (600, make_command_event("unblock", filler="acme", reset_level=True)),
        (600, "unblock bolt {target} {reason}"),
        (600, "block ember --for 1h {target} {reason}"),
        (600, "exempt cove --clear {target} {reason}"),
        (600, "stop {target} {reason}"),
    ],
    final_steps=[(HOUR, extract_with_each_login)],
)

SCENARIOS = {"state-file": _STATE_FILE, "warehouse-and-live": _WAREHOUSE_AND_LIVE}
