import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from msgspec.structs import replace

from fadebreaker.adapters.formats.fillers_file import write_fillers
from fadebreaker.adapters.formats.order_files import write_orders
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.adapters.stores import sqlite
from fadebreaker.cli import main
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.environment import REFERENCE_DATA, ROOT
from tests.support.factories import NOW, make_address, make_order, make_orders

HISTORIES = {"example": (ROOT / "examples/orders.csv", ROOT / "examples/fillers.csv")}
if REFERENCE_DATA.exists():
    HISTORIES["reference"] = (REFERENCE_DATA / "fortnight.csv.gz", REFERENCE_DATA / "fillers.csv")
RUN = ("run", "--orders", "orders.csv", "--fillers", "fillers.csv")
STATE = ("--state", "state.db", "--now", str(NOW))


def save_orders(path, orders):
    with open_atomic_writer(path) as file:
        write_orders(file, orders)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_orders(tmp_path / "orders.csv", make_orders(clean=6, faded=4) + make_orders("bolt", clean=3))
    with open_atomic_writer(tmp_path / "fillers.csv") as file:
        write_fillers(file, {make_address(name): name for name in ("acme", "bolt")})

    def run_command(*arguments, status=0):
        assert main([str(word) for word in arguments]) == status, capsys.readouterr()
        return capsys.readouterr()

    return run_command


@pytest.mark.parametrize("files", HISTORIES.values(), ids=HISTORIES)
def test_run_shows_blocked_watchlisted_and_healthy_fillers(run_cli, files):
    arguments = ("run", "--orders", files[0], "--fillers", files[1], "--now", "latest")

    fillers = json.loads(run_cli(*arguments, "--json").out)["fillers"]
    text = run_cli(*arguments)

    kinds = {(bool(filler["blocked_until"]), filler["watchlist"]) for filler in fillers}
    assert kinds >= {(True, True), (False, True), (False, False)}
    assert all(filler["filler"] in text.out for filler in fillers)
    assert "(in 15 min)" in text.out
    assert "Nothing was stored" in text.err


def test_json_has_the_documented_shape(run_cli):
    document = json.loads(run_cli(*RUN, "--now", NOW, "--json").out)

    expected = {"filler": "acme", "action": "block", "blocked_until": NOW + 900, "level": 1, "clean_runs": 0}
    expected |= {"fade_rate": 5 / 30, "during_block_rate": 0.05, "chronic_rate": 0, "orders": 10, "fades": 4}
    assert document["fillers"][0].items() >= expected.items()
    assert document["counts"] == {"read": 13, "scored": 13} | dict.fromkeys(
        ("pending", "excluded", "unattributed", "invalid", "outside_window"), 0
    )


def test_run_uses_addresses_as_fillers_without_fillers_file(run_cli):
    document = json.loads(run_cli(*RUN[:3], "--now", "latest", "--json").out)

    assert (document["now"], document["fillers"][0]["filler"]) == (NOW - 599, make_address("acme"))


def test_run_reports_age_of_orders_outside_window(run_cli):
    assert "the newest ended 3 days ago" in run_cli(*RUN, "--now", NOW + 3 * 86400).err


def test_state_file_supports_every_operator_command(run_cli):
    run_cli(*RUN, *STATE)

    assert "faded 4 of 10" in run_cli("status", *STATE).out
    assert "never filled" in run_cli("explain", make_address("acme"), *STATE).out
    assert "is unblocked" in run_cli("unblock", "acme", "--reset-level", "--reason", "our fault", *STATE).out
    assert "(in 2 h)" in run_cli("block", "bolt", "--for", "2 hours", *STATE).out
    assert "(in 24 h)" in run_cli("exempt", "acme", "--for", "1d", *STATE).out
    assert "Added excuse 1" in run_cli("excuse", "--from", "1h ago", "--to", "now", "--chain", 10, *STATE).out
    assert "Stopped" in run_cli("stop", *STATE).out
    assert "STOPPED" in run_cli("status", *STATE).out
    assert "Resumed" in run_cli("resume", *STATE).out
    assert "our fault" in run_cli("log", "acme", *STATE).out
    later = json.loads(run_cli(*RUN[:3], "--state", "state.db", "--now", NOW + 600, "--json").out)
    assert {filler["filler"]: filler["blocked_until"] for filler in later["fillers"]} == {
        "acme": 0,
        "bolt": NOW + 7200,
    }
    assert (
        json.loads(run_cli("status", "--state", "state.db", "--now", "latest", "--json").out)["now"]
        == NOW + 600
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((*RUN, *STATE, "--dry-run"), 0, ""),
        (("run", "--orders", "fillers.csv", *STATE), 2, "fillers.csv: line 1: no header row"),
        (("run", "--orders", "missing.csv", *STATE), 2, "missing.csv: No such file"),
        ((*RUN, *STATE, "--policy", "stirct"), 2, "not a built-in policy"),
        ((*RUN, "--state", "state.db", "--now", "teatime"), 2, "--now: 'teatime' is not a time"),
        ((*RUN, "--state", "nowhere/state.db"), 2, "state file (its directory does not exist)"),
        ((*RUN, "--state", "."), 2, "cannot be used as a state file (it is a directory)"),
        (("run", "orders.csv"), 2, "unexpected argument 'orders.csv' (see 'fadebreaker run --help')"),
        (("explain", *STATE), 2, "FILLER is required"),
        (("block", "acme", "2h", *STATE), 2, "--for is required"),
        (("block", "acme", *STATE, "--for"), 2, "--for requires a value"),
        (("stop", "--state", "nowhere/state.db"), 2, "its directory does not exist"),
        (("status", "--state"), 2, "--state requires a value"),
        (("run", "--orders"), 2, "--orders requires a value"),
        (("status", *STATE), 2, "no such state file"),
        (("excuse", "--from", "1h ago", *STATE), 2, "both --from and --to"),
        (("block", "acme", *STATE), 2, "--for"),
        (("status", "--stack", "x", "--now", "now"), 2, "--now goes with --state"),
        (("run", "--stack", "x", "--policy", "strict"), 2, "--policy goes with --orders"),
        (("status", "--stack", ""), 2, "--stack is empty"),
        (("run", "--stack", ""), 2, "--stack is empty"),
        ((*RUN, *STATE, "--policy", ""), 2, "--policy is empty"),
        ((*RUN, *STATE, "--policy", "naive", "--policy", "strict"), 2, "--policy specified multiple times"),
        (
            ("excuse", "--from", "1h ago", "--to", "now", "--chain", 1, "--chain", 10, *STATE),
            2,
            "multiple times",
        ),
        ((*RUN, "--state", "state.db", "--now", "in 9999999d"), 2, "not a plausible time"),
        (("status", "--stack", "x", "--profile", "nope"), 2, "nope"),
        (("status", "--stack", "x", "--region", "us east 2"), 2, "us east 2"),
        (("--json", "status", *STATE), 2, "command comes first"),
    ],
)
def test_command_writes_nothing_for_dry_run_or_invalid_input(run_cli, tmp_path, arguments, status, message):
    output = run_cli(*arguments, status=status)

    assert message in output.err
    assert (output.out == "", output.err.count("\n")) == (bool(status), bool(status))
    assert not (tmp_path / "state.db").exists()


def test_output_escapes_control_characters_in_names_and_reasons(run_cli, tmp_path):
    (tmp_path / "fillers.csv").write_text(f'filler,address\n"\x1b[2Jacme\nline",{make_address("acme")}\n')

    outputs = [run_cli(*RUN, *STATE), run_cli("stop", "--reason", "\x1b]0;x\x07", *STATE)]
    outputs += [run_cli(*arguments, *STATE) for arguments in (["status"], ["log"], ["explain", "acme"])]

    assert not any("\x1b" in output.out for output in outputs)
    assert "\\x1b[2Jacme\\nline" in outputs[0].out


def test_run_replaces_later_run_that_scored_no_order(run_cli):
    assert "add --now latest" in run_cli(*RUN, "--state", "state.db", "--now", NOW + 30 * 86400).err
    run_cli(*RUN, "--state", "state.db", "--now", "latest")

    assert "BLOCKED (1)" in run_cli("status", "--state", "state.db", "--now", "latest").out


@pytest.mark.parametrize("day_count", [30, 200])
def test_history_keeps_corrections_after_later_run_that_scored_no_order(run_cli, tmp_path, day_count):
    state, fade = ("--state", "state.db"), make_order(faded=True)
    save_orders(tmp_path / "orders.csv", [fade])
    run_cli(*RUN, *state, "--now", NOW + day_count * 86400)
    run_cli(*RUN, *state, "--now", NOW)
    save_orders(tmp_path / "orders.csv", [replace(fade, fill_time=fade.posted_at + 1)])
    run_cli(*RUN, *state, "--now", NOW + 600)

    output = run_cli("explain", "--order", fade.quote_id, *state, "--now", "latest", "--json").out

    assert [order["faded"] for order in json.loads(output)["orders"]] == [False]


def test_run_warns_when_state_has_later_run(run_cli):
    run_cli(*RUN, *STATE)

    assert "has seen a later run" in run_cli(*RUN, "--state", "state.db", "--now", NOW - 300).err


def test_latest_skips_a_fill_that_its_duplicate_excludes(run_cli, tmp_path):
    fill = make_order(deadline=NOW, chain_id=None)
    save_orders(
        tmp_path / "orders.csv", [*make_orders(clean=9), fill, replace(fill, chain_id=5, fill_time=None)]
    )

    assert json.loads(run_cli(*RUN, "--now", "latest", "--json").out)["now"] == NOW - 599


def test_latest_rejects_mistyped_deadline(run_cli, tmp_path):
    typo = make_order(quote_id="typo", posted_at=NOW, deadline=NOW + 10**9)
    save_orders(tmp_path / "orders.csv", [*make_orders(faded=4), typo])

    assert "quote typo" in run_cli(*RUN, "--now", "latest", status=2).err


def test_run_warns_about_fills_without_timing(run_cli, tmp_path):
    save_orders(tmp_path / "orders.csv", make_orders(faded=4, fill_time=0, status=OrderStatus.FILLED))

    assert "4 fills have no usable timing" in run_cli(*RUN, "--now", NOW).out


def test_dry_run_leaves_empty_state_file_empty(run_cli, tmp_path):
    (tmp_path / "state.db").touch()

    run_cli(*RUN, *STATE, "--dry-run")

    assert (tmp_path / "state.db").read_bytes() == b""


def test_exit_status_is_1_for_locked_state_file(run_cli, monkeypatch):
    run_cli(*RUN, *STATE)
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_SECONDS", 0)

    with closing(sqlite3.connect("state.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert "locked" in run_cli("stop", *STATE, status=1).err


def test_stop_accepts_reason_with_invalid_encoding(run_cli):
    assert "Stopped" in run_cli("stop", "--reason", os.fsdecode(b"caf\xe9"), *STATE).out


def test_memory_error_prints_one_message(run_cli, monkeypatch):
    monkeypatch.setattr("fadebreaker.cli.run.read_orders", lambda *_, **__: bytearray(2**60))

    assert "out of memory" in run_cli(*RUN, status=1).err


def run_subprocess(*arguments, stdout=subprocess.PIPE, **environment):
    command = [sys.executable, "-m", "fadebreaker", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, stdout=stdout, stderr=subprocess.PIPE)


def test_output_escapes_unencodable_character_except_in_json(run_cli, tmp_path):
    (tmp_path / "fillers.csv").write_text(f"filler,address\nä日,{make_address('acme')}\n")

    text, document = (
        run_subprocess(*RUN, *STATE, *more, PYTHONIOENCODING="cp1252") for more in ([], ["--json"])
    )

    assert b"\xe4\\u65e5" in text.stdout
    assert json.loads(document.stdout.decode())["fillers"][0]["filler"] == "ä日"


def test_write_error_prints_one_message(run_cli, tmp_path):
    with (tmp_path / "orders.csv").open() as read_only:
        done = run_subprocess(*RUN, *STATE, stdout=read_only)

    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


def test_version_option_prints_version():
    assert run_subprocess("--version").stdout.startswith(b"fadebreaker 0.")
