"""`retire` and `block --from` on a state file."""

from pathlib import Path

import pytest

from fadebreaker.adapters.formats.fillers_file import write_fillers
from fadebreaker.adapters.formats.order_files import write_orders
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.cli import main
from tests.support.factories import NOW, make_address, make_orders


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    def run_command(command, now=NOW):
        status, output = main(f"{command} --state state.db --now {now}".split()), capsys.readouterr()
        assert status == 0, output
        return output.out

    monkeypatch.chdir(tmp_path)
    with open_atomic_writer(Path("orders.csv")) as file:
        write_orders(file, make_orders(clean=3))
    with open_atomic_writer(Path("fillers.csv")) as file:
        write_fillers(file, {make_address("acme"): "acme"})
    run_command("run --orders orders.csv --fillers fillers.csv")
    return run_command


def test_retired_filler_is_listed_only_on_request(run_cli):
    assert "acme is retired" in run_cli("retire acme --reason left")

    assert "acme" not in run_cli("status") + run_cli("status --blocked")
    assert "1 retired filler" in run_cli("status")
    assert "acme" in run_cli("status --retired")
    assert "acme is no longer retired" in run_cli("retire acme --clear")
    assert run_cli("status --retired") == "No filler is retired.\n"


def test_maintenance_is_planned_started_and_cancelled(run_cli):
    assert "Planned maintenance 1 of acme: 1 h from" in run_cli("block acme --from +15m --for 1h --every 7d")
    assert run_cli("status --blocked") == ""

    run_cli("run --orders orders.csv", NOW + 600)

    assert run_cli("status --blocked", NOW + 600) == "acme\n"
    assert "In force until" in run_cli("block --list", NOW + 600)
    assert "Cancelled maintenance 1 of acme" in run_cli("block --cancel 1", NOW + 700)
    assert run_cli("status --blocked", NOW + 700) == ""
    assert run_cli("block --list", NOW + 700) == "No maintenance is planned.\n"
