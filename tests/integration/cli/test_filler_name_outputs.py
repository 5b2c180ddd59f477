"""A name in an order file reaches every output as text."""

import csv
import json
from pathlib import Path

import pytest

from fadebreaker.adapters.formats.order_files import write_order_file
from fadebreaker.adapters.formats.order_schema import ALL_COLUMNS
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.adapters.sources.posted_order_rows import decode_rows
from fadebreaker.cli import main
from tests.support.factories import NOW, make_address, make_orders

NAME = "=1+1<script>alert(1)</script>\x1b[2J\u202e"
SHOWN_NAME = r"=1+1<script>alert(1)</script>\x1b[2J\u202e"
STATE_OPTIONS = f"--state state.db --now {NOW}"


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    def run_command(command):
        assert main(command.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    orders = [
        *make_orders("acme", clean=2, faded=5, filler_id="acme", filler_name=NAME),
        *make_orders("bolt", clean=9, filler_id="bolt", filler_name=NAME),
    ]
    write_order_file(Path("orders.csv"), orders, ALL_COLUMNS)
    run_command(f"run --orders orders.csv {STATE_OPTIONS}")
    return run_command


@pytest.mark.parametrize(
    "command",
    [
        f"status {STATE_OPTIONS}",
        f"explain acme {STATE_OPTIONS}",
        f"log {STATE_OPTIONS}",
        f"report {STATE_OPTIONS}",
        f"report --filler acme {STATE_OPTIONS}",
        f"unblock --all --yes {STATE_OPTIONS}",
        f"excuse --from {NOW - 3600} --to {NOW} {STATE_OPTIONS}",
        "backtest orders.csv",
        "backtest --history --state state.db",
    ],
)
def test_terminal_shows_escaped_name_with_id(run_cli, command):
    output = run_cli(command)

    assert f"{SHOWN_NAME} (acme)" in output
    assert not {"\x1b", "\u202e"} & set(output)


@pytest.mark.parametrize(
    "command",
    [f"report {STATE_OPTIONS}", f"report --filler acme {STATE_OPTIONS}", "backtest orders.csv"],
)
def test_page_shows_name_as_text(run_cli, command):
    run_cli(f"{command} --html page.html")
    page = Path("page.html").read_text()

    assert "=1+1&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page


def test_csv_cell_is_not_formula(run_cli):
    run_cli(f"report {STATE_OPTIONS} --csv report.csv")
    run_cli("extract --history --state state.db --output history.csv")

    rows = csv.DictReader(Path("report.csv").read_text().splitlines())
    assert {(row["filler"], row["name"]) for row in rows if row["filler"]} == {
        ("acme", f"'{SHOWN_NAME}"),
        ("bolt", f"'{SHOWN_NAME}"),
    }
    assert ",=1+1" not in Path("history.csv").read_text()
    assert {order.filler_name for order in read_orders(Path("history.csv"))} == {SHOWN_NAME}


def test_json_keeps_id_and_blocked_list_has_only_ids(run_cli):
    rows = json.loads(run_cli(f"status --json {STATE_OPTIONS}"))["fillers"]

    assert [(row["filler"], row["name"]) for row in rows] == [("acme", SHOWN_NAME), ("bolt", SHOWN_NAME)]
    assert run_cli(f"status --blocked {STATE_OPTIONS}") == "acme\n"


def test_posted_order_item_gives_name():
    texts = {
        "orderHash": "0x" + "1" * 64,
        "fillerAddress": make_address("acme"),
        "fillerName": " Acme  Trading ",
    }
    item = {name: {"S": text} for name, text in texts.items()}

    (row,) = decode_rows([item | {"postedAt": {"N": str(NOW - 60)}, "deadline": {"N": str(NOW)}}], "table")

    assert row.order.filler_name == "Acme Trading"
