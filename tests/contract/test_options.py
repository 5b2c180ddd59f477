"""The options and exit statuses of the command line."""

import re

import pytest

from tests.contract.cli_runner import run_command, run_json_command
from tests.contract.golden import RELEASES, load_golden
from tests.contract.orders import MINUTE, NOW, make_history, write_order_file

OPTIONS = {release: load_golden(release, "options") for release in RELEASES}


@pytest.mark.parametrize(
    ("release", "command"), [(release, command) for release in RELEASES for command in OPTIONS[release]]
)
def test_help_lists_release_options(release, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    assert set(OPTIONS[release][command]) <= set(re.findall(r"--[a-z-]+", run_command(f"{command} --help")))


def test_run_uses_second_after_last_deadline_when_now_is_latest(tmp_path):
    write_order_file(tmp_path / "orders.csv", make_history())

    document = run_json_command(f"run --orders {tmp_path / 'orders.csv'} --now latest")

    assert document["now"] == NOW - 20 * MINUTE + 1


def test_version_option_prints_name_and_version():
    assert re.match(r"fadebreaker \d+\.\d+", run_command("--version"))


def test_exit_status_is_2_for_unknown_option():
    assert run_command("status --unknown-option", expected_status=2) == ""
