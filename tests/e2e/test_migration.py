"""docs/guides/migrate-from-the-cron.md. Each fixture is one stage of it."""

import copy
from types import SimpleNamespace

import pytest

from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.config.metric_catalog import PREFIX
from tests.e2e.exchange import PERIOD_SECONDS, STATE_TABLE, generate_orders
from tests.e2e.migration import Account, InstalledApp
from tests.support.factories import NOW

DRY_RUN_START = NOW + DAY
OUTAGE = range(NOW + 4 * DAY, NOW + 4 * DAY + 2 * HOUR)
DIFFERENCE_LISTS = ("different_duration", "only_enforced", "only_shadow")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return InstalledApp(tmp_path_factory.mktemp("app"))


@pytest.fixture(scope="module")
def account(app, moto_url):
    with Account(app, moto_url, generate_orders(NOW, NOW + 10 * DAY, OUTAGE), NOW) as account:
        account.run_schedules(DRY_RUN_START - NOW)
        yield account


@pytest.fixture(scope="module")
def first_run(account):
    results = SimpleNamespace(cron_rows=account.exchange.state_table.read_rows())
    results.config_checks = account.run_cli("Administrator", "doctor --config fadebreaker.toml --json")
    account.deploy(dry_run=True)
    results.run = account.run_cli("Operator", "run --json")
    results.stack_checks = account.run_cli("Operator", "doctor --json")
    results.status = account.run_cli("ReadOnly", "status")
    results.rejection = account.run_cli("Administrator", "unblock late", expected_status=2)
    results.cron_rows_after = account.exchange.state_table.read_rows()
    return results


@pytest.fixture(scope="module")
def week(account, first_run):
    account.run_schedules(2 * HOUR)
    account.start_function(is_recorded=False)
    account.run_schedules(7 * DAY - 2 * HOUR)
    tables = account.dynamodb.tables
    return SimpleNamespace(
        comparison=account.run_cli("ReadOnly", "compare --since 7d --json"),
        text=account.run_cli("ReadOnly", "compare --since 7d"),
        metric_names=account.handlers.metrics.keys(),
        cron_attributes={name for partition in tables[STATE_TABLE].values() for name in partition[""]},
        enforced_item_count=len(tables["StateOperations"]) + len(tables["StateOutcomes"]),
    )


@pytest.fixture(scope="module")
def switch(account, week):
    account.is_cron_enabled = False
    account.run_schedules(PERIOD_SECONDS)
    results = SimpleNamespace(at=account.now, cron_rows=account.exchange.state_table.read_rows())
    account.deploy(dry_run=False)
    results.table_names = set(account.dynamodb.tables)
    results.run = account.run_cli("Operator", "run --json")
    account.run_schedules(2 * PERIOD_SECONDS)
    results.checks = account.run_cli("Operator", "doctor --json")
    # Until a block is in force, so that the rollback has one to end.
    results.blocked = None
    while not results.blocked and account.now < results.at + DAY:
        account.run_schedules(PERIOD_SECONDS)
        entries = account.handlers.invoke({"command": "log", "event": "block"})["entries"]
        results.blocked = next(
            (entry for entry in entries if entry["after"]["blocked_until"] > account.now), None
        )
    results.rows = account.exchange.state_table.read_rows()
    results.log = account.handlers.invoke({"command": "log", "limit": 200})
    return results


@pytest.fixture(scope="module")
def rollback(account, switch):
    account.run_cli("Operator", "stop --reason rollback")
    account.run_cli("Operator", "unblock --all --yes")
    results = SimpleNamespace(
        at=account.now, enforced_items=copy.deepcopy(account.dynamodb.tables["StateOperations"])
    )
    account.deploy(dry_run=True)
    account.is_cron_enabled = True
    account.run_schedules(PERIOD_SECONDS)
    results.rows = account.exchange.state_table.read_rows()
    account.run_schedules(HOUR)
    results.status = account.handlers.invoke({"command": "status"})
    results.comparison = account.handlers.invoke({"command": "compare"})
    results.enforced_items_after = copy.deepcopy(account.dynamodb.tables["StateOperations"])
    account.deploy(dry_run=False)
    results.status_after_second_switch = account.handlers.invoke({"command": "status"})
    return results


def list_differences(comparison):
    return [entry for name in DIFFERENCE_LISTS for entry in comparison[name]]


def test_doctor_passes_and_finds_cron_before_and_after_dry_deployment(first_run):
    for document in (first_run.config_checks, first_run.stack_checks):
        messages = {check["name"]: check["message"] for check in document["checks"]}
        assert messages["cron"].endswith("which a dry run only reads")


def test_first_dry_run_starts_from_cron_levels(first_run):
    levels = {filler["filler"]: filler["previous_level"] for filler in first_run.run["fillers"]}

    assert levels == {filler: row["consecutiveBlocks"] for filler, row in first_run.cron_rows.items()}
    assert any(levels.values())


def test_status_says_dry_run_and_unblock_is_rejected(first_run):
    assert first_run.status.startswith("Dry run")
    assert "dry_run = true" in first_run.rejection
    assert first_run.cron_rows_after == first_run.cron_rows


def test_dry_run_leaves_cron_table_enforced_tables_and_cron_metrics_unchanged(week):
    assert "fadebreaker" not in week.cron_attributes
    assert week.enforced_item_count == 0
    assert f"{PREFIX}HEARTBEAT" in week.metric_names
    assert [name for name in week.metric_names if "BLOCKS" in name or ".example" in name] == []


def test_compare_names_cause_of_every_difference(week):
    differences = list_differences(week.comparison)

    assert week.comparison["agreed"]
    assert differences
    assert [entry for entry in differences if entry["cause_code"] == "unknown"] == []
    assert "CAUSE" in week.text


def test_compare_names_incident_for_cron_blocks_during_outage(week):
    entries = [entry for entry in list_differences(week.comparison) if entry["cause_code"] == "incident"]

    assert entries
    assert all(OUTAGE.start <= entry["end"] and entry["start"] < OUTAGE.stop + DAY for entry in entries)


def test_switch_continues_from_cron_rows_and_not_from_dry_run(switch):
    levels = {filler["filler"]: filler["previous_level"] for filler in switch.run["fillers"]}

    assert switch.run["outcome"] == "stored"
    assert levels == {filler: row["consecutiveBlocks"] for filler, row in switch.cron_rows.items()}
    assert min(entry["at"] for entry in switch.log["entries"]) >= switch.at
    assert [name for name in switch.table_names if "DryRun" in name] == []


def test_block_reaches_cron_table_after_switch(switch):
    row = switch.rows[switch.blocked["filler"]]

    assert row["blockUntilTimestamp"] == switch.blocked["after"]["blocked_until"]


def test_cron_keeps_filler_unblocked_after_rollback(switch, rollback):
    row = rollback.rows[switch.blocked["filler"]]

    assert row["lastExaminedTimestamp"] > rollback.at
    assert (row["blockUntilTimestamp"], row["consecutiveBlocks"]) == (0, switch.blocked["after"]["level"])


def test_rollback_starts_new_dry_run_and_keeps_enforced_state(rollback):
    entries = [*rollback.comparison["agreed"], *list_differences(rollback.comparison)]

    assert (rollback.status["dry_run"], rollback.status["stopped"]) == (True, False)
    assert [entry for entry in entries if entry["start"] < rollback.at] == []
    assert rollback.enforced_items_after == rollback.enforced_items
    assert rollback.status_after_second_switch["stopped"]
    assert rollback.status_after_second_switch["last_run"] == rollback.at


@pytest.mark.usefixtures("rollback")
def test_policies_allow_every_recorded_call(account):
    account.check_permissions()

    assert account.denied_calls == set()
