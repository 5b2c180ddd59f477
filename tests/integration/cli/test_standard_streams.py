"""A closed or unwritable standard stream causes no traceback, and does not change what a command does."""

import json
import shutil
import subprocess
import sys

import pytest

from fadebreaker.cli import main
from tests.support.environment import ROOT

STATE = "--state state.db --now latest"


@pytest.fixture
def run_shell(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/orders.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(f"run --orders orders.csv {STATE}".split()) == 0

    def run_command(command):
        script = f'exec "$0" -m fadebreaker {command}'
        return subprocess.run(["/bin/sh", "-c", script, sys.executable], capture_output=True, text=True)

    return run_command


@pytest.mark.parametrize("command", [f"status {STATE}", f"report {STATE}", "backtest orders.csv", "--help"])
def test_command_succeeds_with_closed_stdout(run_shell, command):
    result = run_shell(f"{command} >&-")

    assert "Traceback" not in result.stderr
    assert result.returncode == 0


@pytest.mark.parametrize("redirection", ["2>&-", "2</dev/null"], ids=["closed", "unwritable"])
def test_unusable_stderr_changes_neither_stdout_nor_exit_status(run_shell, redirection):
    created = run_shell(f"stop --state new.db --json {redirection}")  # prints a note about the new file
    failed = run_shell(f"status --state absent.db {redirection}")

    assert (created.returncode, json.loads(created.stdout)["stopped"]) == (0, True)
    assert (failed.returncode, failed.stdout) == (2, "")


def test_command_changes_state_with_every_stream_closed(run_shell):
    assert run_shell(f"stop {STATE} <&- >&- 2>&-").returncode == 0

    assert json.loads(run_shell(f"status {STATE} --json").stdout)["stopped"]


def test_closed_stdin_is_an_input_error(run_shell):
    result = run_shell("backtest - <&-")

    assert result.returncode == 2
    assert "standard input" in result.stderr
