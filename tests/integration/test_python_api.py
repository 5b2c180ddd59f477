"""The public API, as docs/reference/python-api.md describes it."""

import re
import subprocess
import sys

import pytest

from fadebreaker import Breaker, InvalidInputError
from tests.support.environment import ROOT

ORDERS = [ROOT / "examples" / "orders.csv"]


def test_documented_example_blocks_and_unblocks(tmp_path, monkeypatch, capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/python-api.md").read_text(), re.S)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)

    exec(example, variables := {})

    assert "is blocked until" in capsys.readouterr().out
    with Breaker.from_state_file("state.db", now=variables["report"].now) as breaker:
        assert breaker.execute_command("status", {"blocked": True}).fillers == []


def test_sweep_without_orders_is_rejected(tmp_path):
    with (
        Breaker.from_state_file(tmp_path / "state.db") as breaker,
        pytest.raises(InvalidInputError, match="orders"),
    ):
        breaker.run_sweep()


def test_single_path_as_orders_is_one_file(tmp_path):
    with Breaker.from_state_file(tmp_path / "state.db", orders=str(ORDERS[0])) as breaker:
        assert breaker.run_sweep(dry_run=True).counts.read == len(ORDERS[0].read_text().splitlines()) - 1


def test_sweep_before_a_stored_command_is_rejected(tmp_path):
    with Breaker.from_state_file(tmp_path / "state.db") as breaker:
        breaker.execute_command("block", {"filler": "acme", "for": "1h", "new": True})

    with (
        Breaker.from_state_file(tmp_path / "state.db", orders=ORDERS, now=1_785_000_000) as breaker,
        pytest.raises(InvalidInputError, match="is before the command"),
    ):
        breaker.run_sweep()


def test_import_changes_no_process_setting():
    script = (
        "import gc, sys; read_settings = lambda: (gc.get_threshold(), sys.get_lazy_imports()); "
        "before = read_settings(); from fadebreaker import Breaker; Breaker.from_state_file; "
        "assert read_settings() == before"
    )

    subprocess.run([sys.executable, "-c", script], check=True)
