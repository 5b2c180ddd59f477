import msgspec
import pytest

from fadebreaker.config.settings import ENVIRONMENT_VARIABLE, RuntimeSettings, StackOutput, TableNames
from tests.infra.configurations import CONFIGURATIONS, KEY, VPC


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_stack_passes_cdk_nag_and_retains_enforced_tables(stack, name):
    template = stack(name)
    tables = {name: r for name, r in template.resources.items() if r["Type"] == "AWS::DynamoDB::Table"}

    assert len(tables) >= 2
    for table_name, table in tables.items():
        expected_policy = "Delete" if "DryRun" in table_name else "Retain"
        assert table["DeletionPolicy"] == table["UpdateReplacePolicy"] == expected_policy
        assert table["Properties"]["BillingMode"] == "PAY_PER_REQUEST"
        assert table["Properties"]["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]


def test_sweep_function_has_default_properties(stack):
    function = stack("plain")["SweepFunction"]

    assert (function["Runtime"], function["Architectures"]) == ("python3.15", ["arm64"])
    assert (function["MemorySize"], function["Timeout"]) == (256, 150)
    assert list(function["Environment"]["Variables"]) == [ENVIRONMENT_VARIABLE]
    assert "ReservedConcurrentExecutions" not in function


def test_function_limits_follow_configuration(stack):
    template = stack("everything")
    function = template["SweepFunction"]

    assert (function["MemorySize"], function["Timeout"]) == (512, 280)
    assert function["ReservedConcurrentExecutions"] == 2
    assert [group["RetentionInDays"] for group in template.list_resources("AWS::Logs::LogGroup")] == [14] * 4


@pytest.mark.parametrize(
    ("name", "minute", "seconds"),
    [
        ("plain", "0/10", 600),
        ("everything", "0/5", 300),
        ("live only", "0", 3600),
        ("posted orders", "0/1", 60),
    ],
)
def test_schedule_aligns_with_clock_and_drops_old_events(stack, name, minute, seconds):
    rule = stack(name)["SweepSchedule"]
    (invocation,) = stack(name).list_resources("AWS::Lambda::EventInvokeConfig")

    assert rule["ScheduleExpression"] == f"cron({minute} * * * ? *)"
    assert rule["Targets"][0]["RetryPolicy"] == {
        "MaximumEventAgeInSeconds": seconds,
        "MaximumRetryAttempts": 2,
    }
    assert (invocation["MaximumEventAgeInSeconds"], invocation["MaximumRetryAttempts"]) == (seconds, 1)


def test_schedule_sends_constant_input(stack):
    (target,) = stack("plain")["SweepSchedule"]["Targets"]

    assert msgspec.json.decode(target["Input"]) == {"command": "run"}


@pytest.mark.parametrize(("name", "expected"), [("plain", "false"), ("dry run", "true")])
def test_dry_run_output_follows_configuration(stack, name, expected):
    assert stack(name).source["Outputs"]["DryRun"]["Value"] == expected


def test_existing_tables_are_referenced_and_not_created(stack):
    template = stack("everything")
    variables = template["SweepFunction"]["Environment"]["Variables"]

    assert "StateFillers" not in template.resources
    assert msgspec.json.decode(variables[ENVIRONMENT_VARIABLE], type=RuntimeSettings).tables == TableNames(
        state="FillerCBTimestampsV2",
        operations="StateOperations",
        outcomes="StateOutcomes",
        shadow="StateShadow",
        directory="FillerAddress",
    )


def test_ttl_applies_only_to_operations_and_outcomes(stack):
    template = stack("plain")
    expiry = {"AttributeName": "expires", "Enabled": True}

    assert "TimeToLiveSpecification" not in template["StateFillers"]
    assert template["StateOperations"]["TimeToLiveSpecification"] == expiry
    assert template["StateOutcomes"]["TimeToLiveSpecification"] == expiry


def test_outputs_include_keys_that_cli_reads(stack):
    expected = {value for name, value in vars(StackOutput).items() if name.isupper()}

    dry_run_outputs = {name for name in expected if name.startswith("DryRun") and name.endswith("Table")}

    assert expected - set(stack("everything").outputs) == dry_run_outputs < set(stack("dry run").outputs)
    assert expected - set(stack("plain").outputs) == dry_run_outputs | {
        StackOutput.SHADOW_TABLE,
        StackOutput.DIRECTORY_TABLE,
        StackOutput.QUEUE_URL,
        StackOutput.MAX_ORDERS_PER_MESSAGE,
    }


def test_live_queue_has_no_batching_window_and_retries_for_15_minutes(stack):
    template = stack("live only")
    feed = template["LiveFunctionFeed"]
    queue = template["LiveQueue"]

    assert feed["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert "MaximumBatchingWindowInSeconds" not in feed
    assert feed["ScalingConfig"]["MaximumConcurrency"] < 10  # all that a new account may have
    assert queue["VisibilityTimeout"] >= 6 * template["LiveFunction"]["Timeout"]
    assert queue["VisibilityTimeout"] * (queue["RedrivePolicy"]["maxReceiveCount"] - 1) >= 15 * 60
    assert "LiveQueue" not in stack("plain").resources


@pytest.mark.parametrize("name", ["serverless in a vpc", "organization"])
def test_vpc_applies_only_to_sweep_with_either_back_end(stack, name):
    template = stack(name)

    assert template["SweepFunction"]["VpcConfig"] == {
        "SubnetIds": VPC["subnet_ids"],
        "SecurityGroupIds": VPC["security_group_ids"],
    }
    assert "VpcConfig" not in template["LiveFunction"]


def test_stages_share_no_physical_name(stack):
    def list_names(template):
        """The names that the template sets. CloudFormation derives the others from the stack's name."""
        return {
            value
            for resource in template.source["Resources"].values()
            for key, value in resource.get("Properties", {}).items()
            if key.endswith("Name") and key not in ("MetricName", "PolicyName") and isinstance(value, str)
        } | {template["DashboardPage"]["DashboardName"]}

    dev, prod = stack("serverless in a vpc"), stack("everything")

    assert "fadebreaker-dev-silence" in list_names(dev)
    assert not list_names(dev) & list_names(prod)
    assert not dev.list_named_series() & prod.list_named_series()


def test_posted_orders_sweep_is_sized_for_1500_fillers_and_alarms_before_its_limits(stack):
    template = stack("posted orders")
    function = template["SweepFunction"]

    assert (function["MemorySize"], function["Timeout"]) == (1024, 180)
    assert template.alarms["slow-runs"]["Threshold"] == 0.8 * 180_000
    assert template.alarms["near-capacity"]["Threshold"] > 1500 * 100


def test_stream_delivers_only_new_fleet_log_items(stack):
    template = stack("plain")
    mapping = template["EventsFunctionStream"]
    (event_filter,) = mapping["FilterCriteria"]["Filters"]

    assert template["StateOperations"]["StreamSpecification"] == {"StreamViewType": "NEW_IMAGE"}
    assert "/StateOperations/stream/" in mapping["EventSourceArn"]
    assert msgspec.json.decode(event_filter["Pattern"]) == {
        "eventName": ["INSERT"],
        "dynamodb": {"Keys": {"pk": {"S": ["log"]}}},
    }
    assert mapping["StartingPosition"] == "TRIM_HORIZON"
    assert not template.list_resources("AWS::SNS::Subscription")


def test_delivery_failures_end_in_dead_letter_queue_with_alarm(stack):
    template = stack("everything")
    queue_arn = "arn:aws:sqs:us-east-2:123456789012:EventsDeadLetters"
    mapping = template["EventsFunctionStream"]
    subscriptions = [
        subscription
        for subscription in template.list_resources("AWS::SNS::Subscription")
        if subscription["TopicArn"] == "EventsTopic"
    ]

    assert mapping["DestinationConfig"]["OnFailure"]["Destination"] == queue_arn
    assert mapping["MaximumRecordAgeInSeconds"] < 24 * 3600  # the stream's retention
    assert template["EventsSlackFunction"]["DeadLetterConfig"] == {"TargetArn": queue_arn}
    assert [subscription["RedrivePolicy"] for subscription in subscriptions] == [
        {"deadLetterTargetArn": queue_arn}
    ] * 2
    assert template.alarms["notification-dead-letters"]["Dimensions"] == [
        {"Name": "QueueName", "Value": "EventsDeadLetters"}
    ]


def test_dry_run_has_no_stream_and_no_event_delivery(stack):
    template = stack("dry run")

    assert not any(
        "StreamSpecification" in table for table in template.list_resources("AWS::DynamoDB::Table")
    )
    assert len(template.list_resources("AWS::Lambda::Function")) == 1


def test_tags_and_permissions_boundary_apply_to_all_resources(stack):
    template = stack("organization")
    kinds = ("DynamoDB::Table", "IAM::Role", "Lambda::Function", "Logs::LogGroup", "SNS::Topic", "SQS::Queue")

    for kind in kinds:
        assert {str(resource["Tags"]) for resource in template.list_resources(f"AWS::{kind}")} == {
            str([{"Key": "team", "Value": "trading"}])
        }
    assert [role["PermissionsBoundary"] for role in template.list_resources("AWS::IAM::Role")] == [
        "arn:aws:iam::123456789012:policy/DeveloperBoundary"
    ] * 4


def test_kms_key_encrypts_tables_live_queues_and_notification_topic(stack):
    template = stack("organization")

    assert [
        table["SSESpecification"]["KMSMasterKeyId"]
        for table in template.list_resources("AWS::DynamoDB::Table")
    ] == [KEY] * 3
    assert {template[name]["KmsMasterKeyId"] for name in ("LiveQueue", "LiveDeadLetters", "EventsTopic")} == {
        KEY
    }
