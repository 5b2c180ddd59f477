"""The CLI with credentials that may write, on stacks with and without the DryRun output."""

import time
import uuid

import pytest

from fadebreaker import Breaker
from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.cli import main
from fadebreaker.config.settings import StackOutput, TableNames
from fadebreaker.services.context import AppContext
from tests.e2e.proxy import RecordingProxy
from tests.support.deployment import create_table, deploy_stack
from tests.support.environment import ROOT

FILLER = "legit-a"
CRON_ROW = {"hash": {"S": FILLER}, "consecutiveBlocks": {"N": "2"}}
# A stack of version 0.1.0 has none of these.
DRY_RUN_OUTPUTS = ("DryRun", "DryRunStateTable", "DryRunOperationsTable", "DryRunCronStateTable")
STATE_CHANGING_COMMANDS = [
    f"unblock {FILLER} --reset-level",
    "unblock --all",
    f"block {FILLER} --for 1h",
    f"exempt {FILLER}",
    "excuse --from=-2h --to now",
    "excuse --withdraw 1",
    "stop",
    "resume",
]


@pytest.fixture
def proxy(moto_url, monkeypatch):
    with RecordingProxy(moto_url) as proxy:
        for name, value in proxy.build_environment("Administrator").items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def deploy_with_cron_row(moto_url, tmp_path):
    def deploy_with_cron_row(*, dry_run, has_output):
        stage, bundle = f"s{uuid.uuid4().hex[:8]}", tmp_path / "bundle"
        create_table(moto_url, f"{stage}-state", "hash", [CRON_ROW])
        create_table(moto_url, f"{stage}-directory", "pk")
        bundle.mkdir()
        (bundle / "handler.py").touch()
        values = {
            "stage": stage,
            "dry_run": dry_run,
            "state_table": f"{stage}-state",
            "directory_table": f"{stage}-directory",
            "unfilled_orders": "fade",
            "warehouse": {"cluster": "analytics"},
        }
        return deploy_stack(
            values, moto_url, tmp_path, bundle=bundle, omitted_outputs=() if has_output else DRY_RUN_OUTPUTS
        )

    return deploy_with_cron_row


def run_command(stack, command):
    return main([*command.split(), "--stack", stack.name])


def store_run(stack, run_time):
    names = (StackOutput.STATE_TABLE, StackOutput.OPERATIONS_TABLE, StackOutput.OUTCOMES_TABLE)
    state, operations, outcomes = (stack.outputs[name] for name in names)
    store = DynamoStore(stack.dynamodb, TableNames(state=state, operations=operations, outcomes=outcomes))
    Breaker(AppContext(store=store, clock=lambda: run_time)).run_sweep()


@pytest.mark.parametrize("has_output", [True, False])
def test_state_changing_command_is_rejected_on_dry_run_stack(deploy_with_cron_row, proxy, capsys, has_output):
    stack = deploy_with_cron_row(dry_run=True, has_output=has_output)
    store_run(stack, int(time.time()) - 60)  # as after a rollback, which deploys dry_run over stored runs
    expected_rows = stack.read_state_rows()

    for command in STATE_CHANGING_COMMANDS:
        assert run_command(stack, command) == 2
        assert ("dry_run = true" if has_output else "deploy it with this release") in capsys.readouterr().err

    assert [run_command(stack, command) for command in ("status", "log", "excuse --list")] == [0, 0, 0]
    assert run_command(stack, "compare") == 2  # the enforced run is not taken for the dry run's
    assert stack.read_state_rows() == expected_rows
    assert not any(
        action.endswith(("PutItem", "UpdateItem"))
        for action, _ in proxy.required_permissions["Administrator"]
    )


def test_send_is_rejected_on_dry_run_stack(deploy_with_cron_row, proxy, capsys):
    stack = deploy_with_cron_row(dry_run=True, has_output=True)

    assert main(["send", str(ROOT / "examples/orders.csv"), "--stack", stack.name]) == 2
    assert "dry_run = true" in capsys.readouterr().err


def test_state_changing_command_succeeds_on_enforcing_stack(deploy_with_cron_row, proxy):
    stack = deploy_with_cron_row(dry_run=False, has_output=True)

    assert run_command(stack, f"unblock {FILLER} --reset-level") == 0
    assert stack.read_state_rows()[FILLER]["consecutiveBlocks"] == 0
