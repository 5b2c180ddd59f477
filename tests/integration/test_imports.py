"""Each code path imports only the libraries that it uses."""

import subprocess
import sys

import pytest

from fadebreaker.cli import main
from fadebreaker.services.commands.registry import COMMANDS
from tests.support.environment import ROOT

RUN_CLI = "import sys, fadebreaker.__main__ as m; sys.argv[1:] = {!r}.split(); assert not m.run_program()"
CREATE_SETTINGS = (
    "from fadebreaker.adapters.sources.redshift import WarehouseSettings, open_warehouse; "
    "settings = WarehouseSettings(cluster='main')"
)
CASES = {
    "local commands": (
        "from fadebreaker.cli import backtest, operator_commands, run",
        {"botocore", "plotly", "rich", "aws_lambda_powertools"},
    ),
    "backtest": (
        RUN_CLI.format("backtest examples/orders.csv --fillers examples/fillers.csv"),
        {"botocore", "plotly", "rich", "multiprocessing"},
    ),
    "extract help": (RUN_CLI.format("extract --help"), {"botocore", "urllib3"}),
    "warehouse settings": (CREATE_SETTINGS, {"botocore"}),
    "data api": (
        f"{CREATE_SETTINGS}; from botocore.session import Session; open_warehouse(settings, Session())",
        {"redshift_connector"},
    ),
    "test fixtures": ("import tests.conftest, tests.support.stores", {"botocore", "duckdb", "moto"}),
}


def test_api_changes_no_process_setting(tmp_path):
    script = """
import gc, sys, stamina
from stamina.instrumentation import get_on_retry_hooks

def get_settings():
    return gc.get_threshold(), gc.get_freeze_count(), sys.get_lazy_imports(), get_on_retry_hooks()

expected = get_settings()
from fadebreaker import Breaker
from fadebreaker.common.errors import WriteConflictError
from fadebreaker.common.retry import retry_on_conflict

Breaker.from_state_file(sys.argv[1], orders=["examples/orders.csv"]).run_sweep(dry_run=True)
attempts = iter([True, True, False])

def commit_transaction():
    if next(attempts):
        raise WriteConflictError

retry_on_conflict(commit_transaction)
assert get_settings() == expected
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "state.db"], cwd=ROOT, check=True)


def list_imported_modules(code):
    script = f"{code}; import sys; print(); print(*sys.modules, flush=True)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    return set(output.splitlines()[-1].split())


@pytest.mark.parametrize(("code", "unused_modules"), CASES.values(), ids=CASES)
def test_code_path_imports_no_unused_library(code, unused_modules):
    modules = list_imported_modules(code)

    assert "sys" in modules
    assert unused_modules & modules == set()


@pytest.mark.parametrize("arguments", ["status", "block acme --for 1h --new", "stop", "log"])
def test_command_imports_no_other_command(tmp_path, arguments):
    state_path = tmp_path / "state.db"
    assert main(["stop", "--state", str(state_path)]) == 0
    tokens = [*arguments.split(), "--state", str(state_path)]

    modules = list_imported_modules(f"from fadebreaker.cli import main; assert not main({tokens})")

    imported_commands = [name for name in COMMANDS if f"fadebreaker.services.commands.{name}" in modules]
    assert imported_commands == arguments.split()[:1]
