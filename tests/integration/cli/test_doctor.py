"""`fadebreaker doctor`, against moto, the Data API and the order service on loopback."""

import json
import time
import uuid
from unittest.mock import patch

import boto3
import msgspec
import pytest
from msgspec.structs import replace

from fadebreaker.adapters.aws.deployed_stack import Stack
from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.cli import main
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.config.deployment import DeploymentConfig
from fadebreaker.config.settings import RuntimeSettings
from fadebreaker.config.warehouse import WarehouseSettings
from tests.support.data_api import FakeDataApi
from tests.support.dynamodb import create_tables
from tests.support.environment import CLOSED_PORT
from tests.support.factories import make_address, make_order_hash, make_orders
from tests.support.functions import deploy_functions
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders import PostedOrdersTable
from tests.support.warehouse import DuckWarehouse

SECRET = "hunter2hunter2"
FILLER = f"https://acme.example.com/rfq?key={SECRET}"


class Account:
    """A healthy account with both sources."""

    def __init__(self, directory, capsys, api, service):
        self.api, self.service, self.now = api, service, int(time.time())
        self._path, self._capsys = directory / "fadebreaker.toml", capsys
        self.client = boto3.client("dynamodb")
        self.tables, self.posted_orders = create_tables(self.client), PostedOrdersTable(self.client)
        self.client.put_item(
            TableName=self.tables.directory, Item={"pk": {"S": make_address("acme")}, "filler": {"S": FILLER}}
        )
        orders = make_orders(clean=4, faded=1, ending=self.now - 10 * MINUTE)
        self.orders = [replace(order, order_hash=make_order_hash(order.quote_id)) for order in orders]
        self.posted_orders.post_orders(self.orders, {make_address("acme"): FILLER})
        api.warehouse.load(self.orders)
        api.warehouse.mark_loaded(self.now)
        service.track_orders(self.orders)
        self.settings = {
            "state_table": self.tables.state,
            "directory_table": self.tables.directory,
            "order_service_url": service.url + SECRET + "/",
            "alarm_emails": ["operator@example.com"],
            "posted_orders.table": self.posted_orders.name,
        }

    def select_warehouse(self):
        del self.settings["posted_orders.table"]
        self.settings["warehouse.cluster"] = "main"

    def write_cron_row(self, examined_at, **numbers):
        numbers["lastExaminedTimestamp"] = examined_at
        item = {"hash": {"S": FILLER}} | {name: {"N": str(value)} for name, value in numbers.items()}
        self.client.put_item(TableName=self.tables.state, Item=item)

    def run_doctor(self, *options):
        """Return the messages of the failed checks by name, and keep all checks in `self.checks`."""
        self._path.write_text(
            "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.settings.items())
        )
        exit_status = main(["doctor", "--json", *(options or ("--config", str(self._path)))])
        output = self._capsys.readouterr()
        self.checks = {check["name"]: check for check in json.loads(output.out)["checks"]}
        failures = {name: check["message"] for name, check in self.checks.items() if not check["passed"]}
        assert exit_status == bool(failures)
        assert SECRET not in output.out + output.err
        return failures

    def create_stack(self, topic_arn):
        outputs = {
            "FunctionName": "sweep",
            "StateTable": self.tables.state,
            "OperationsTable": self.tables.operations,
            "OutcomesTable": self.tables.outcomes,
            "AlarmTopic": topic_arn,
        }
        template = {
            "Resources": {"Topic": {"Type": "AWS::SNS::Topic"}},
            "Outputs": {key: {"Value": value} for key, value in outputs.items()},
        }
        name = f"stack-{uuid.uuid4().hex}"
        boto3.client("cloudformation").create_stack(StackName=name, TemplateBody=json.dumps(template))
        return name


@pytest.fixture
def account(moto_url, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    with FakeDataApi(DuckWarehouse()) as api, FakeOrderService() as service:
        monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
        monkeypatch.setenv("AWS_ENDPOINT_URL_REDSHIFT_DATA", api.url)
        yield Account(tmp_path, capsys, api, service)


def create_topic(*, is_subscribed):
    sns = boto3.client("sns")
    topic_arn = sns.create_topic(Name=uuid.uuid4().hex)["TopicArn"]
    if is_subscribed:
        sns.subscribe(TopicArn=topic_arn, Protocol="email", Endpoint="operator@example.com")
    return topic_arn


@pytest.mark.parametrize("source", ["posted_orders", "warehouse"])
def test_config_passes_with_one_order_service_request_and_no_write(account, source):
    if source == "warehouse":
        account.select_warehouse()

    assert account.run_doctor() == {}
    assert account.checks.keys() - {"posted_orders_table"} == {
        *("credentials", "state_table", "directory_table", "source", "freshness", "order_service"),
        *("known_fillers", "cron", "enforcement", "alarms", "capacity"),
    }
    assert len(account.service.requests) == 1
    assert DynamoStore(account.client, account.tables).list_records() == {}


def test_text_output_has_one_line_per_check(account, tmp_path, capsys):
    account.settings["alarm_emails"] = []
    account.run_doctor()

    assert main(["doctor", "--config", str(tmp_path / "fadebreaker.toml")]) == 1
    lines = capsys.readouterr().out.splitlines()[1:]
    assert [line.split()[:2] for line in lines] == [
        ["FAILED" if name == "alarms" else "ok", name] for name in account.checks
    ]


def test_independent_failures_are_all_reported(account):
    account.settings |= {
        "state_table": "Misspelt",
        "directory_table": account.tables.state,
        "alarm_emails": [],
    }
    account.service.is_down = True

    failures = account.run_doctor()

    assert "table Misspelt (state_table) does not exist in us-east-2" in failures["state_table"]
    assert "has the key hash (S), not pk (S); correct directory_table" in failures["directory_table"]
    assert "HTTP 503" in failures["order_service"]
    assert "set alarm_emails" in failures["alarms"]
    assert account.checks["source"]["passed"]


def test_posted_orders_table_fails_without_pending_index(account):
    update = {"Delete": {"IndexName": "pending-deadline-index"}}
    account.client.update_table(TableName=account.posted_orders.name, GlobalSecondaryIndexUpdates=[update])

    assert "no index pending-deadline-index" in account.run_doctor()["posted_orders_table"]


def test_source_failure_names_missing_column(account):
    account.select_warehouse()
    account.api.warehouse.execute("ALTER TABLE postedorders DROP COLUMN starttime")

    failures = account.run_doctor()

    assert "starttime" in failures["source"]
    assert failures.keys() == {"source", "freshness", "capacity", "known_fillers"}


def test_source_failure_names_unreadable_column(account):
    account.posted_orders.update_row(account.orders[0].order_hash, decayStartTime="soon")

    assert "column decayStartTime" in account.run_doctor()["source"]


def test_freshness_fails_when_archive_is_stalled(account):
    account.select_warehouse()
    account.api.warehouse.load(account.orders, archived_through=0)
    account.api.warehouse.mark_loaded(account.now, archived=account.now - 5 * HOUR)

    assert "stale_data_seconds" in account.run_doctor()["freshness"]


def test_freshness_ignores_deadline_in_future(account):
    table = PostedOrdersTable(account.client)
    account.settings["posted_orders.table"] = table.name
    order = replace(account.orders[0], posted_at=account.now - 5 * HOUR, deadline=account.now + 19 * HOUR)
    table.post_orders([order], {make_address("acme"): FILLER})

    assert "the data is 5 h old" in account.run_doctor()["freshness"]


@pytest.mark.parametrize(("max_order_count", "expected_failures"), [(7, set()), (6, {"capacity"})])
def test_capacity_fails_before_window_reaches_limit(account, monkeypatch, max_order_count, expected_failures):
    monkeypatch.setattr(DeploymentConfig, "max_order_count", max_order_count)

    assert account.run_doctor().keys() == expected_failures


def test_freshness_fails_when_table_is_empty(account):
    account.settings["posted_orders.table"] = PostedOrdersTable(account.client).name

    assert account.run_doctor().keys() == {"freshness"}


def test_order_service_fails_when_unreachable_or_of_other_stage(account):
    account.service.absent_hashes = {order.order_hash for order in account.orders}
    assert "knows none of" in account.run_doctor()["order_service"]

    account.settings["order_service_url"] = f"http://127.0.0.1:{CLOSED_PORT}/{SECRET}/"

    assert "Connection refused" in account.run_doctor()["order_service"]


def test_order_service_passes_when_response_omits_one_order(account):
    account.service.absent_hashes = {max(account.orders, key=lambda order: order.deadline).order_hash}

    assert account.run_doctor() == {}
    assert len(account.service.requests) == 1


def test_known_fillers_fails_and_names_address_missing_from_directory(account):
    account.select_warehouse()
    account.api.warehouse.load([*account.orders, *make_orders("bolt", clean=5, ending=account.now - HOUR)])

    assert make_address("bolt") in account.run_doctor()["known_fillers"]


@pytest.mark.parametrize(
    ("dry_run", "write_age", "passes"),
    [(False, 5 * MINUTE, False), (False, HOUR, True), (True, 5 * MINUTE, True), (True, HOUR, False)],
)
def test_cron_passes_only_with_one_writer(account, dry_run, write_age, passes):
    account.settings["dry_run"] = dry_run
    account.write_cron_row(account.now - write_age)

    assert account.run_doctor().keys() == (set() if passes else {"cron"})


@pytest.mark.parametrize(("block_age", "passes"), [(HOUR, False), (5 * MINUTE, True)])
def test_enforcement_fails_when_blocked_filler_wins_orders(account, block_age, passes):
    account.settings["dry_run"] = True
    blocked_until = account.now - block_age + 2 * HOUR
    account.write_cron_row(account.now - MINUTE, blockUntilTimestamp=blocked_until, consecutiveBlocks=4)

    assert account.run_doctor().keys() == (set() if passes else {"enforcement"})


@pytest.mark.parametrize("missing_names", [("AWS_REGION", "AWS_DEFAULT_REGION"), ("AWS_ACCESS_KEY_ID",)])
def test_credentials_failure_does_not_hide_other_checks(account, monkeypatch, missing_names):
    for name in missing_names:
        monkeypatch.delenv(name)

    assert {"credentials", "state_table", "source"} <= account.run_doctor().keys()
    assert account.checks["order_service"]["passed"]


@pytest.mark.parametrize("is_subscribed", [False, True])
def test_stack_combines_function_checks_with_alarm_check(account, is_subscribed):
    stack_name = account.create_stack(create_topic(is_subscribed=is_subscribed))
    with deploy_functions() as functions:
        functions.load(make_orders(clean=3))
        payload = msgspec.json.encode(functions.invoke({"command": "doctor"}))

    with patch.object(Stack, "invoke_sweep_function", return_value=payload):
        failures = account.run_doctor("--stack", stack_name)

    assert failures.keys() == (set() if is_subscribed else {"alarms"})
    assert {"operations_table", "source", "last_run"} <= account.checks.keys()


def test_stack_is_checked_with_caller_credentials_when_function_fails(account):
    stack_name = account.create_stack(create_topic(is_subscribed=True))
    settings = RuntimeSettings(tables=account.tables, warehouse=WarehouseSettings(cluster="main"))

    with (
        patch.object(
            Stack, "invoke_sweep_function", side_effect=ServiceUnavailableError("the run failed: timeout")
        ),
        patch.object(Stack, "get_settings", return_value=settings),
    ):
        assert account.run_doctor("--stack", stack_name) == {
            "stack": "the run failed: timeout; check the sweep function's log, "
            "and that this version of fadebreaker is deployed"
        }

    assert account.checks["source"]["passed"]


def test_stack_is_checked_with_caller_credentials_when_response_has_no_checks(account):
    stack_name = account.create_stack(create_topic(is_subscribed=True))
    settings = RuntimeSettings(tables=account.tables, warehouse=WarehouseSettings(cluster="main"))

    with (
        patch.object(Stack, "invoke_sweep_function", return_value=b"{}"),
        patch.object(Stack, "get_settings", return_value=settings),
    ):
        assert account.run_doctor("--stack", stack_name) == {}

    assert "checked with your credentials" in account.checks["stack"]["message"]
    assert account.checks["source"]["passed"]


def test_unknown_stack_fails_its_check(account):
    assert "there is no stack 'absent'" in account.run_doctor("--stack", "absent")["stack"]


@pytest.mark.parametrize("options", [[], ["--config", "a.toml", "--stack", "b"], ["--config", "absent.toml"]])
def test_invalid_options_exit_with_2(options):
    assert main(["doctor", *options]) == 2


def test_doctor_event_reports_cron_write_after_sweep_overwrote_row():
    with deploy_functions() as functions:
        functions.load(make_orders(clean=3))
        item = {"hash": {"S": "acme"}, "lastExaminedTimestamp": {"N": str(functions.now - MINUTE)}}
        functions.client.put_item(TableName=functions.tables.state, Item=item)
        functions.invoke({})

        checks = functions.invoke({"command": "doctor"})["checks"]

    assert [check["name"] for check in checks if not check["passed"]] == ["cron"]


@pytest.mark.parametrize(
    ("key_name", "has_item", "cause"),
    [(None, False, "does not exist"), ("id", False, "has the key id"), ("id", True, "key is not hash")],
)
def test_sweep_error_names_table_setting_and_cause(key_name, has_item, cause):
    with deploy_functions() as functions:
        functions.load(make_orders(clean=3))
        table = functions.tables.state
        del functions.dynamodb.tables[table]
        if key_name:
            functions.client.create_table(
                TableName=table,
                KeySchema=[{"AttributeName": key_name, "KeyType": "HASH"}],
                AttributeDefinitions=[{"AttributeName": key_name, "AttributeType": "S"}],
            )
        if has_item:
            functions.client.put_item(TableName=table, Item={key_name: {"S": "acme"}})

        with pytest.raises(ServiceUnavailableError, match=rf"{table} \(state_table\).*{cause}"):
            functions.invoke({})
