import re
import tomllib

import msgspec
import pytest

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.deployment import DeploymentConfig, WarehouseConfig, load_config, parse_config
from fadebreaker.config.settings import ENVIRONMENT_VARIABLE, RuntimeSettings
from fadebreaker.domain.decisions.policy import BUILT_IN
from tests.infra.configurations import CLUSTER, CONFIGURATIONS, KEY, VPC
from tests.support.environment import ROOT
from tests.support.factories import make_address


def configure(**values):
    defaults = {} if "order_service_url" in values else {"unfilled_orders": "ignore"}
    return parse_config({"warehouse": CLUSTER} | defaults | values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"warehouse": None}, "no source of orders"),
        ({"warehouse": "analytics"}, "warehouse: Expected `object | null`"),
        ({"memory": 512}, "unknown setting 'memory'; did you mean 'memory_mb'?"),
        ({"threshold": 0.2}, "'threshold'; it belongs in the [policy] table"),
        ({"warehouse": {"clustr": "a"}}, "'warehouse.clustr'; did you mean 'cluster'?"),
        ({"warehouse": CLUSTER | {"live": True}}, "'warehouse.live'; move it above the first [table]"),
        ({"live": "yes"}, "live: Expected `bool`, got `str`"),
        ({"memory_mb": 64}, "memory_mb: Expected `int` >= 128"),
        ({"charted_fillers": 501}, "charted_fillers: Expected `int` <= 500"),
        ({"stage": "Prod 1"}, "stage: must be up to 20 lower-case"),
        ({"stage": ""}, "stage: must be"),
        ({"state_table": "Fillers"}, "state_table: needs directory_table"),
        ({"state_table": "Same", "directory_table": "Same"}, "must differ from directory_table"),
        ({"directory_table": "Filler*"}, "directory_table: must be a DynamoDB table's name"),
        ({"metrics_service": "a' OR b"}, "metrics_service: must be"),
        ({"alarm_emails": ["a@b.co, c@d.co"]}, "alarm_emails[0]: must be one email address"),
        ({"alarm_emails": ["a@b.co", "a@b.co"]}, "lists an address twice"),
        ({"dry_run": True, "live": True}, "dry_run: cannot be combined with live"),
        ({"dry_run": True, "shadow_policy": "strict"}, "dry_run: cannot be combined with shadow_policy"),
        ({"shadow_policy": {"name": "another", "threshold": 0.12}}, "shadow_policy: is the same as policy"),
        ({"shadow_policy": {"period_seconds": 300}}, "one schedule runs both"),
        ({"shadow_policy": "strikt"}, "shadow_policy: strikt: no such file, and not a built-in"),
        ({"policy": {"threshold": 0.01}}, "policy: threshold: must be above the prior"),
        ({"policy": {"silence_seconds": "2d"}}, "silence_seconds must be at most a day"),
        ({"policy": 3}, "policy: must be a built-in policy's name"),
        ({"policy": {"permissioned_tokens": [make_address(n) for n in range(90)]}}, "environment holds 4096"),
        ({"timeout_seconds": 149}, "a run may need 150 s"),
        ({"timeout_seconds": 150, "order_service_url": "https://o.example/"}, "a run may need 170 s"),
        ({"order_service_url": "http://orders.example.com/"}, "must have the form https://"),
        ({"order_service_url": "orders"}, "must have the form https://"),
        ({"unfilled_orders": None}, 'Set order_service_url, or set unfilled_orders to "fade"'),
        ({"unfilled_orders": None, "live": True}, "Set order_service_url, or set unfilled_orders"),
        ({"unfilled_orders": "count"}, "unfilled_orders: Invalid enum value 'count'"),
        ({"unfilled_orders": "fade", "order_service_url": "https://o.example/"}, "remove one of the two"),
        ({"unfilled_orders": "fade", "warehouse": None, "live": True}, "unfilled_orders: needs [warehouse]"),
        ({"reserved_concurrency": 1}, "a command would have to wait"),
        ({"log_retention_days": 45}, "log_retention_days: must be one of 1, 3"),
        ({"warehouse": {}}, "warehouse: set cluster or workgroup"),
        ({"warehouse": CLUSTER | {"db_user": "*"}}, "warehouse.db_user: must be"),
        ({"warehouse": {"workgroup": "analytics"}}, "set both workgroup and workgroup_id"),
        ({"warehouse": CLUSTER | {"secret_key_arn": KEY}}, "secret_key_arn needs secret_arn"),
        ({"warehouse": CLUSTER | {"secret_key_arn": "alias/key"}}, "a KMS key's ARN"),
        ({"posted_orders": {"table": "PostedOrders"}}, "set [posted_orders] or [warehouse], not both"),
        ({"posted_orders": {"table": "Posted"}, "warehouse": None}, "posted_orders: needs order_service_url"),
        ({"posted_orders": {}}, "posted_orders.table: is required"),
        ({"posted_orders": {"tabel": "Posted"}}, "'posted_orders.tabel'; did you mean 'table'?"),
        ({"posted_orders": {"table": "Posted*"}}, "posted_orders.table: must be a DynamoDB table's name"),
        ({"stage": "dev\n"}, "stage: must be"),
        ({"order_service_url": "https://orders.example:port/"}, "must have the form https://"),
        ({"notification_emails": ["a@b.co", "a@b.co"]}, "notification_emails: lists an address twice"),
        ({"slack_webhook_secret_arn": "https://hooks.example/T0"}, "must be a secret's full ARN"),
        ({"alarm_topic_arn": "oncall"}, "alarm_topic_arn: must be a standard SNS topic's ARN"),
        ({"kms_key_arn": "alias/key"}, "kms_key_arn: must be a KMS key's ARN"),
        ({"permissions_boundary": "a b"}, "permissions_boundary: must be a managed policy's name or ARN"),
        ({"tags": {"aws:team": "a"}}, "not start with 'aws:'"),
        ({"tags": {"team": "a,b"}}, "tags: 'team' and its value may contain only"),
        ({"tags": {"team": 1}}, "Expected `str`, got `int`"),
        ({"warehouse": CLUSTER | VPC | {"subnet_ids": []}}, "set both subnet_ids and security_group_ids"),
        ({"warehouse": CLUSTER | VPC | {"subnet_ids": ["vpc-1"]}}, "subnet_ids[0]: must be"),
    ],
)
def test_invalid_setting_is_rejected_by_name(values, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        configure(**values)


@pytest.mark.parametrize("url", ["https://me:hunter2@orders.example/", "https://orders.example/?key=hunter2"])
def test_order_service_url_with_credential_is_rejected_without_echo(url):
    with pytest.raises(InvalidInputError, match=r"order.service") as error_info:
        configure(order_service_url=url)
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_environment_decodes_to_configured_settings(name):
    config = parse_config(CONFIGURATIONS[name])

    assert (
        msgspec.json.decode(config.build_environment()[ENVIRONMENT_VARIABLE], type=RuntimeSettings)
        == config.build_settings()
    )


@pytest.mark.parametrize("value", ["fade", "ignore"])
def test_unfilled_orders_reaches_function_settings(value):
    assert configure(unfilled_orders=value).build_settings().unfilled_orders == value


def test_service_dimension_has_stage_suffix_except_in_prod():
    assert configure(stage="prod").build_settings().metrics_service == "CircuitBreaker"
    assert configure(stage="beta").build_settings().metrics_service == "CircuitBreaker-beta"
    assert configure(stage="prod", metrics_service="Trial").build_settings().metrics_service == "Trial"


def test_policy_path_is_relative_to_configuration_file(tmp_path):
    (tmp_path / "lenient.toml").write_text("threshold = 0.2")
    (tmp_path / "stage.toml").write_text('live = true\npolicy = "lenient.toml"\nshadow_policy = "strict"')

    config = load_config(tmp_path / "stage.toml")

    assert (config.policy.name, config.policy.threshold) == ("lenient", 0.2)
    assert config.shadow_policy == BUILT_IN["strict"]


def test_example_file_requests_unfilled_orders_from_order_service():
    config = load_config(ROOT / "fadebreaker.toml")

    assert (bool(config.order_service_url), config.unfilled_orders) == (True, None)


def test_example_file_and_reference_name_every_setting():
    shipped = (ROOT / "fadebreaker.toml").read_text()
    values = tomllib.loads(re.sub(r"(?m)^# (?=\w+ = )", "", shipped))
    manual = set(re.findall(r"`\[?(\w+)\]?`", (ROOT / "docs/reference/configuration.md").read_text()))

    assert set(values) == set(DeploymentConfig.__struct_fields__)
    assert set(values["warehouse"]) == set(WarehouseConfig.__struct_fields__) - {"tls"}
    assert {*DeploymentConfig.__struct_fields__, *WarehouseConfig.__struct_fields__} <= manual
