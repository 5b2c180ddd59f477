"""The scenarios that were recorded from 9902c6a (0.2.0).

Three fields are masked where the release had them wrong: on PostedOrders, `data_age` did not come from post
times; `still_blocked` named fillers that own no excused order; and a dry run stored no `shadow_started_at`.
"""

import json
from pathlib import Path

from tests.contract.cli_runner import AWS_OPTIONS, STACK_OPTIONS, run_command, run_json_command
from tests.contract.orders import (
    ADDRESSES,
    DAY,
    FILLER_DIRECTORY,
    HOUR,
    MINUTE,
    NOW,
    make_history,
    make_order,
)
from tests.contract.scenario import Scenario
from tests.contract.scenarios.common_steps import invoke_scheduled_run, make_command_event, read_csv_columns
from tests.contract.synthesis import CONFIGURATIONS, ORDER_SERVICE_URL

_ADOPTED_TABLE = "FillerCBTimestampsV2"
_DIRECTORY = FILLER_DIRECTORY | {ADDRESSES["ember"]: "https://ember.example.com/quote?key=SECRET"}
_INCIDENT_START, _INCIDENT_END = 2 * HOUR, 2 * HOUR + 20 * MINUTE
_END = 5 * HOUR + 30 * MINUTE
_EXCUSED_FADES = [make_order("bolt", 300 + index, NOW + 100 + index, faded=True) for index in range(4)]
_EXCUSED_IDS = [_EXCUSED_FADES[0]["orderHash"], *(order["quoteId"] for order in _EXCUSED_FADES[1:])]


def _make_fleet_orders(offsets, fillers=ADDRESSES, *, faded=False):
    return [
        make_order(filler, 10_000 + offset, NOW + offset - index - 1, faded=faded, chainId=1 + index % 2 * 9)
        for offset in offsets
        for index, filler in enumerate(fillers)
    ]


def _make_timeline():
    """`acme` is blocked at 0 and extended, `bolt` is blocked at 600, and all fade in an incident."""
    return [
        *make_history(),
        *[make_order("acme", 300 + index, NOW + 20 + index, faded=True) for index in range(2)],
        *_EXCUSED_FADES,
        *_make_fleet_orders(range(-10 * MINUTE, _INCIDENT_START + 1, 10 * MINUTE), ["cove", "dune", "ember"]),
        *_make_fleet_orders(range(_INCIDENT_START + 4 * MINUTE, _INCIDENT_END + 1, 4 * MINUTE), faded=True),
        *_make_fleet_orders(range(_INCIDENT_END + 10 * MINUTE, _END + HOUR, 10 * MINUTE)),
        *[make_order("dune", 400 + index, NOW + _END + 100 + index, faded=True) for index in range(20)],
    ]


def run_sweep(target):
    """For a step that pins only the rows that it changes."""
    return target.run_json_command("run {source} {target}")["outcome"]


def write_report_files(target):
    target.run_json_command("report --since 8h --csv report.csv --html report.html {target}")
    return {"columns": read_csv_columns("report.csv"), "html": Path("report.html").exists()}


def publish_stored_events(target):
    return target.invoke_stream_handler()


def _index_checks(document):
    """An object, so that an added check passes."""
    return {check["name"]: check for check in document["checks"]}


def check_stack(target):
    return _index_checks(target.run_json_command("doctor {target}"))


def check_configuration(target):
    text = CONFIGURATIONS["9902c6a"]["posted orders"].replace(ORDER_SERVICE_URL, target.order_service_url)
    Path("config.toml").write_text(text)
    return _index_checks(run_json_command(f"doctor --config config.toml {AWS_OPTIONS}"))


def extract_orders(target):
    document = target.run_json_command("extract --days 1 --output extracted.csv {target}")
    return document | {"extracted columns": read_csv_columns("extracted.csv")}


def send_clean_fills(target):
    Path("fills.jsonl").write_text("\n".join(map(json.dumps, _make_fleet_orders([60], ["cove", "dune"]))))
    return target.run_json_command("send fills.jsonl {target}") | {
        "messages": [json.loads(message) for message in target.queued_messages],
        "response": target.invoke_live_handler(target.queued_messages),
    }


def deliver_fades(target):
    return target.invoke_live_handler(map(json.dumps, _EXCUSED_FADES))


def write_row_in_milliseconds(target):
    target.put_items(_ADOPTED_TABLE, [{"hash": "fjord", "blockUntilTimestamp": (NOW + 300) * 1000}])


def write_rows_as_cron(target):
    """The cron blocks `acme` and `bolt` as the dry run does, and an operator blocks `cove` in its table."""
    rows = {filler: {"hash": filler, "lastExaminedTimestamp": target.now} for filler in _DIRECTORY.values()}
    for filler, start in (("acme", NOW), ("bolt", NOW + 600)):
        if target.now >= start:
            end = start + 15 * MINUTE
            rows[filler] |= {"blockUntilTimestamp": end, "fadeWindowStart": end, "consecutiveBlocks": 1}
    if target.now >= NOW + 600:
        rows["cove"]["blockUntilTimestamp"] = NOW + 660
    target.put_items(_ADOPTED_TABLE, rows.values())


def reject_block_command(target):
    return run_command(f"block cove --for 1h {STACK_OPTIONS}", expected_status=2)


_TIMELINE_STEPS = [
    (0, run_sweep),
    (600, "run {source} {target}"),
    (700, f"excuse --order {' '.join(_EXCUSED_IDS)} --dry-run {{target}} {{reason}}"),
    (700, f"excuse --order {' '.join(_EXCUSED_IDS)} {{target}} {{reason}}"),
    (1200, run_sweep),
    (_INCIDENT_START, run_sweep),
    (_INCIDENT_END, "run {source} {target}"),
    *[(offset, run_sweep) for offset in (3 * HOUR, *range(4 * HOUR + 40 * MINUTE, _END + 1, 10 * MINUTE))],
]
# The follow-up steps revoke no block, because a release need not revoke those that an earlier one stored.
_TIMELINE_FOLLOW_UP_STEPS = [
    (_END, "status {target}"),
    (_END, "explain bolt {target}"),
    (_END, "log {target}"),
    (_END, "report --since 8h {target}"),
    (_END, "compare --since 5h {target}"),
    (_END + 600, "run {source} {target}"),
]

_STATE_FILE = Scenario(
    policy_options="--shadow strict",
    orders=_make_timeline(),
    directory=_DIRECTORY,
    masked_fields={"still_blocked"},
    write_steps=_TIMELINE_STEPS,
    follow_up_steps=[
        *_TIMELINE_FOLLOW_UP_STEPS,
        (_END + 600, "status --blocked {target}"),
        (_END + 600, f"explain acme --at {NOW + 900} {{target}}"),
        (_END + 600, "explain cove ember --shadow {target}"),
        (
            _END + 600,
            f"log acme bolt --since {NOW} --until {NOW + 900} --event extend --event revoke {{target}}",
        ),
        (_END + 600, f"report --filler dune --chain 10 --since {NOW} --until {NOW + _END} {{target}}"),
        (_END + 600, write_report_files),
        (_END + 600, "excuse --list {target}"),
        (_END + 601, "block cove ember --for 1h --dry-run {target} {reason}"),
        (_END + 602, "unblock dune --level 3 {target} {reason}"),
        (_END + 603, "unblock --all --level 1 --yes {target} {reason}"),
    ],
    final_steps=[
        (_END + 1200, "run --orders orders.csv --fillers fillers.csv --policy strict {target}"),
        (_END + 1200, "log --event policy-change {target}"),
        # Before the incident, whose fades the releases counted in a backtest's bands.
        (HOUR, "backtest orders.csv --fillers fillers.csv --state state.db"),
        (
            HOUR,
            (
                "simulate demo --days 1 --incident 1h --incident-chain 1 --incident-late-fills "
                "--incident-fade-probability 0.8"
            ),
        ),
    ],
)

_POSTED_ORDERS = Scenario(
    configuration="posted orders",
    orders=_make_timeline(),
    directory=_DIRECTORY,
    write_steps=[
        (0, write_row_in_milliseconds),
        *[step for step in _TIMELINE_STEPS if "--dry-run" not in str(step)],
        (_END, make_command_event("exempt", filler="ember")),
    ],
    follow_up_steps=[
        (_END, publish_stored_events),
        *_TIMELINE_FOLLOW_UP_STEPS,
        (_END + 600, {"command": "compare", "since": "1h"}),
    ],
    final_steps=[(_END + 600, step) for step in (check_stack, check_configuration, extract_orders)],
    masked_fields={"data_age", "still_blocked"},
)

_WAREHOUSE_AND_LIVE = Scenario(
    configuration="warehouse with notifications",
    orders=[make_order("cove", 200, NOW - 2 * DAY, chainId=5), *_make_timeline()],
    write_steps=[
        (0, invoke_scheduled_run),
        (90, send_clean_fills),
        (200, deliver_fades),
        (600, run_sweep),
        (601, make_command_event("block", filler="dune", **{"for": "2h"})),
        (602, make_command_event("excuse", chain=10, **{"from": NOW - 3 * DAY, "to": NOW - 2 * DAY})),
        (603, make_command_event("excuse", withdraw=1)),
        (604, make_command_event("exempt", filler="cove")),
        (605, make_command_event("exempt", filler="cove", clear=True)),
        (606, make_command_event("unblock", filler="dune")),
        (607, make_command_event("stop")),
        (1200, run_sweep),
    ],
    follow_up_steps=[
        (1201, "explain bolt {target}"),
        (1201, "report --since 6h {target}"),
        (1202, "resume {target} {reason}"),
        (1800, invoke_scheduled_run),
        (1801, make_command_event("unblock", all=True)),
        (1801, publish_stored_events),
    ],
    final_steps=[(1801, check_stack), (1801, extract_orders)],
)

_DRY_RUN = Scenario(
    configuration="dry run on posted orders",
    orders=[order for order in _make_timeline() if order["quoteId"] not in ("acme-300", "acme-301")],
    directory=_DIRECTORY,
    write_steps=[(offset, step) for offset in (0, 600, 1200) for step in (write_rows_as_cron, run_sweep)],
    follow_up_steps=[
        (1201, "status {target}"),
        (1201, "explain bolt {target}"),
        (1201, "log {target}"),
        (1201, "compare --since 10m {target}"),
        (1201, "block cove --for 1h --dry-run {target} {reason}"),
        (1201, reject_block_command),
        (1800, write_rows_as_cron),
        (1800, invoke_scheduled_run),
    ],
    final_steps=[(1800, check_stack)],
    masked_fields={"data_age", "shadow_started_at"},
)

SCENARIOS = {
    "state-file": _STATE_FILE,
    "posted-orders": _POSTED_ORDERS,
    "warehouse-and-live": _WAREHOUSE_AND_LIVE,
    "dry-run": _DRY_RUN,
}
