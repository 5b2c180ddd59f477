"""Environment defaults, terminal behaviour and option forms of the operator commands."""

import io
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from fadebreaker.cli import console, main
from fadebreaker.presentation.terminal.layout import format_table
from tests.support.environment import ROOT


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """The example orders are in the state file that FADEBREAKER_STATE names."""
    monkeypatch.chdir(ROOT / "examples")
    monkeypatch.delenv("FADEBREAKER_STACK", raising=False)
    monkeypatch.setenv("FADEBREAKER_STATE", str(tmp_path / "state.db"))

    def run_command(command, status=0):
        actual_status, output = main(shlex.split(command)), capsys.readouterr()
        assert actual_status == status, output
        return output

    run_command("run --orders orders.csv --fillers fillers.csv --now latest")
    return run_command


def test_status_blocked_prints_one_name_per_line(run_cli):
    fillers = json.loads(run_cli("status --now latest --json").out)["fillers"]
    blocked_names = [filler["filler"] for filler in fillers if filler["blocked_until"]]

    assert run_cli("status --now latest --blocked").out.splitlines() == blocked_names != []
    run_cli(f"unblock {shlex.join(blocked_names)} --now latest")
    assert run_cli("status --now latest --blocked").out == ""


def test_state_option_is_required_when_both_variables_are_set(run_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("FADEBREAKER_STACK", "unused")

    assert "are both set" in run_cli("status", status=2).err
    run_cli(f"status --state {tmp_path}/state.db")


def test_time_option_accepts_leading_hyphen(run_cli):
    assert json.loads(run_cli("status --now -2h --json").out)["now"] == pytest.approx(
        time.time() - 7200, abs=60
    )


def test_status_shows_stored_state_without_now_when_last_run_is_later_than_clock(run_cli):
    run_cli("block newcomer --new --for 1h --now 'in 10m'")

    assert "newcomer" in run_cli("status --blocked").out


@pytest.mark.parametrize(
    ("answer", "options", "status"), [("y\n", "", 0), ("\n", "", 1), ("", "", 1), ("", "--yes", 0)]
)
def test_unblock_all_asks_for_confirmation_on_terminal(run_cli, monkeypatch, answer, options, status):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)

    output = run_cli(f"unblock --all --now latest {options}", status)

    assert ("Would unblock 2 fillers" in output.err) == (not options)
    assert bool(run_cli("status --now latest --blocked").out) == bool(status)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_table_has_color_only_on_terminal_and_never_reads_markup(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("NO_COLOR", raising=False)

    table = format_table(["FILLER", "NOTE"], [["[bold]acme", "word " * 40]], color="red")

    assert "[bold]acme" in table
    assert ("\x1b[" in table, table.count("\n") > 1) == (is_terminal, is_terminal)


@pytest.mark.parametrize(("delay_seconds", "is_shown"), [(0, True), (60, False)])
def test_progress_appears_only_after_delay(capsys, monkeypatch, delay_seconds, is_shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(console, "PROGRESS_DELAY_SECONDS", delay_seconds)

    with console.show_progress("Counting", total=2):
        time.sleep(0.1)

    assert ("Counting" in capsys.readouterr().err) == is_shown


def test_run_names_version_mismatch_when_stack_report_lacks_fields(run_cli, monkeypatch):
    stack = SimpleNamespace(invoke_sweep_function=lambda event: b'{"now": 1}')
    monkeypatch.setattr("fadebreaker.cli.run.open_stack", lambda *_: stack)
    monkeypatch.setattr("fadebreaker.bootstrap.create_stack_context", lambda _: None)

    assert "another version" in run_cli("run --stack old", status=1).err


@pytest.mark.parametrize(("words", "expected"), [("unb", "unblock"), ("block acme --dr", "--dry-run")])
def test_bash_completion_completes_commands_and_options(run_cli, words, expected):
    script = run_cli("completion bash").out
    script += f"\nCOMP_WORDS=(fadebreaker {words}); COMP_CWORD={len(words.split())}"
    script += (
        f'\n_fadebreaker_completion {Path(sys.executable).with_name("fadebreaker")}; echo "${{COMPREPLY[@]}}"'
    )

    result = subprocess.run(["bash", "-s"], input=script, capture_output=True, text=True, check=True)

    assert result.stdout.split() == [expected]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("status --reason x", "no such option '--reason'"),
        ("explain acme --reason x", "no such option '--reason'"),
        ("log --reason x", "no such option '--reason'"),
        ("unblock --all --reason --dry-run", "--reason requires a value"),
        ("excuse --order q1 -dry-run", "no such option"),
        ("report --html -json", "--html requires a value"),
        ("explain -- ''", "an argument is empty"),
        ("log --limit https://user:secret@acme.example/x", "--limit: 'https://acme.example/x' is not"),
        ("status --now --json", "--now requires a value"),
        ("excuse --order q1 --reason bad fill", "unexpected argument 'fill'"),
        ("excuse --order q1 --dry-run q2", "unexpected argument 'q2'"),
        ("excuse --chain=1 --chain=10", "--chain specified multiple times"),
        ("status --state=", "--state is empty"),
        ("explain acme ''", "an argument is empty"),
        ("status --blockd", "'--blocked'"),
        ("statsu", "'status'"),
    ],
)
def test_invalid_arguments_are_rejected(run_cli, command, message):
    assert message in run_cli(command, status=2).err


@pytest.mark.parametrize("command", ["stop --reason -h", "excuse --order -h", "status --help --state"])
def test_help_option_takes_precedence(run_cli, command):
    assert run_cli(command).out.startswith("Usage: ")


@pytest.mark.parametrize("options", ["--order q1 q2", "--order=q1 q2", "--order q1 --reason '' --order q2"])
def test_list_option_takes_values_up_to_next_option(run_cli, options):
    response = json.loads(run_cli(f"excuse {options} --now latest --json").out)

    assert response["unmatched_order_ids"] == ["q1", "q2"]


@pytest.mark.parametrize("reason", ["-2% slippage", "--all was a mistake", "--retry=3 was wrong"])
def test_reason_accepts_leading_hyphen(run_cli, reason):
    run_cli(f"stop --reason '{reason}' --now latest")

    assert reason in run_cli("log --now latest").out
