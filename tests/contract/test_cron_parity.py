"""Decisions recorded from the production cron job, replayed through the CLI."""

import gzip
import json
import sqlite3
from contextlib import chdir, closing
from pathlib import Path

import pytest

from tests.contract.cli_runner import run_json_command
from tests.contract.orders import make_order, write_order_file
from tests.contract.stored_items import CRON_ATTRIBUTES, dump_state_file

DATA_DIRECTORY = Path(__file__).with_name("data")
CASE_COUNT = 800
CASES_PER_TEST = 100
CASES = [
    json.loads(line)
    for line in gzip.decompress((DATA_DIRECTORY / "transitions.jsonl.gz").read_bytes()).splitlines()
]


@pytest.fixture
def empty_state_file(tmp_path):
    """Enters a temporary directory, and returns the bytes of a state file that has seen no run."""
    with chdir(tmp_path):
        run_json_command("stop --state empty.db --now 1700000000")
        run_json_command("resume --state empty.db --now 1700000000")
        yield Path("empty.db").read_bytes()


def make_address(label):
    return "0x" + label.encode().hex().zfill(40)


def write_case_files(case, empty_state_file):
    orders = [
        make_order("acme", index, deadline, faded=faded, postTimestamp=posted, actualFiller=None)
        | {"rfqFiller": make_address(label), "decayStartTime": posted, "fillTimestamp": posted + faded}
        for index, (label, posted, deadline, faded) in enumerate(case["orders"])
    ]
    write_order_file(Path("orders.csv"), orders)
    addresses = {order["rfqFiller"] for order in orders}
    Path("fillers.csv").write_text("filler,address\n" + "".join(f"acme,{value}\n" for value in addresses))
    Path("state.db").write_bytes(empty_state_file)
    if state := case["state"]:
        with closing(sqlite3.connect("state.db", autocommit=True)) as database:
            database.execute(
                f"INSERT INTO fillers (hash, {', '.join(state)}) VALUES ('acme'{', ?' * len(state)})",
                list(state.values()),
            )


def run_case(case, empty_state_file):
    write_case_files(case, empty_state_file)
    run_json_command(f"run --orders orders.csv --fillers fillers.csv --state state.db --now {case['now']}")
    [row] = dump_state_file("state.db")["tables"]["fillers"]
    scorecard = row["fadebreaker"]["json"]["scorecard"]
    scores, watch = scorecard["scores"], scorecard["watch"]
    return {
        "stats": {
            "fadeRate": scores["fade_rate"],
            "duringBlockRate": scores["during_block_rate"],
            "newCompletions": scores["new_completions"],
            "newFades": scores["new_fades"],
            "chronicRate": watch["chronic_fades"] / (watch["chronic_orders"] or 1),
            "chronicTotal": watch["chronic_orders"],
            "saturatedAddresses": watch["saturated_addresses"],
        },
        "state": {name: row[name] for name in CRON_ATTRIBUTES},
    }


@pytest.mark.parametrize("first_index", range(0, CASE_COUNT, CASES_PER_TEST))
def test_run_matches_cron_scores_and_state(first_index, empty_state_file):
    for index in range(first_index, first_index + CASES_PER_TEST):
        expected = {name: CASES[index]["expected"][name] for name in ("stats", "state")}
        assert run_case(CASES[index], empty_state_file) == expected, f"line {index + 1}"


def test_backtest_matches_cron_blocks_over_14_days():
    with chdir(DATA_DIRECTORY):
        document = run_json_command("backtest fortnight.csv.gz --fillers fillers.csv")

    blocks = {filler["filler"]: filler["blocks"] for filler in document["policies"][0]["fillers"]}
    assert blocks == json.loads((DATA_DIRECTORY / "fortnight-blocks.json").read_text())
