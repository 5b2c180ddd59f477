"""The construct inside another app's stack."""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from aws_cdk import Environment, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from botocore.session import Session
from botocore.stub import Stubber
from uv import find_uv_bin

from fadebreaker.adapters.aws import deployed_stack
from fadebreaker.common.errors import InvalidInputError
from fadebreaker_cdk import Fadebreaker, FadebreakerStack, parse_config
from tests.infra.configurations import CONFIGURATIONS
from tests.support.environment import ROOT
from tests.support.templates import ACCOUNT, REGION, Template, create_app, synthesize_stack

LIVE_ONLY = parse_config({"live": True})


@pytest.fixture
def host_stack(tmp_path):
    return Stack(create_app(tmp_path), "Quoting")


def create_host_resources(stack):
    key = kms.Key(stack, "Key")

    def create_table(name, partition_key):
        attribute = dynamodb.Attribute(name=partition_key, type=dynamodb.AttributeType.STRING)
        return dynamodb.Table(stack, name, partition_key=attribute, encryption_key=key)

    s3.Bucket(stack, "BucketThatFailsCdkNag")
    iam.Role(stack, "UnrelatedRole", assumed_by=iam.AccountRootPrincipal())
    vpc = ec2.Vpc(stack, "Vpc")
    return {
        "state_table": create_table("Blocks", "hash"),
        "directory_table": create_table("Addresses", "pk"),
        "posted_orders_table": create_table("Orders", "orderHash"),
        "alarm_topic": sns.Topic(stack, "OnCall"),
        "event_bus": events.EventBus(stack, "Bus"),
        "kms_key": key,
        "vpc": vpc,
        "security_groups": [ec2.SecurityGroup(stack, "Group", vpc=vpc)],
    }


def test_construct_uses_given_objects_and_changes_no_host_resource(tmp_path, host_stack):
    stack_without_breaker = Stack(create_app(tmp_path / "without"), "Quoting")
    create_host_resources(stack_without_breaker)
    values = CONFIGURATIONS["organization"] | CONFIGURATIONS["posted orders"]
    config = parse_config(values | {"warehouse": None, "unfilled_orders": None})
    Fadebreaker(host_stack, "Breaker", config=config, **create_host_resources(host_stack))

    source = synthesize_stack(host_stack)
    template = Template(source, "Quoting")

    host_resources = {
        key: value for key, value in source["Resources"].items() if not key.startswith("Breaker")
    }
    assert host_resources == synthesize_stack(stack_without_breaker)["Resources"]
    function = template["BreakerSweepFunction"]
    settings = json.loads(function["Environment"]["Variables"]["FADEBREAKER_SETTINGS"])
    assert (settings["tables"]["state"], settings["tables"]["directory"]) == ("Blocks", "Addresses")
    assert settings["posted_orders"] == {"table": "Orders"}
    assert function["VpcConfig"]["SecurityGroupIds"] == ["Group"]
    assert template.allows_action("BreakerSweep", "ec2:CreateNetworkInterface", "*")
    assert template.allows_action("BreakerSweep", "kms:Decrypt", "Key")
    assert template.allows_action("BreakerEvents", "events:PutEvents", "Bus")
    assert template["BreakerStateOperations"]["SSESpecification"]["KMSMasterKeyId"] == "Key"
    assert {alarm["AlarmActions"][0] for alarm in template.list_resources("AWS::CloudWatch::Alarm")} == {
        "OnCall"
    }


def test_alarm_topic_accepts_alarms_in_stack_with_another_name(host_stack):
    Fadebreaker(host_stack, "Breaker", config=LIVE_ONLY)

    policy = Template(synthesize_stack(host_stack), "Quoting")["BreakerAlarmsTopicPolicy"]

    assert ":alarm:fadebreaker-dev-*" in json.dumps(policy)


def test_grants_allow_reading_state_and_sending_outcomes(host_stack):
    breaker = Fadebreaker(host_stack, "Breaker", config=LIVE_ONLY, kms_key=kms.Key(host_stack, "Key"))
    for name, grant in {"Reader": breaker.grant_read_state, "Sender": breaker.grant_send_outcomes}.items():
        grant(iam.Role(host_stack, f"{name}Role", assumed_by=iam.AccountRootPrincipal()))

    template = Template(synthesize_stack(host_stack), "Quoting")

    table_arn = f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/BreakerStateFillers"
    assert template.list_grants("Reader") == {
        *((f"dynamodb:{action}", table_arn) for action in ("BatchGetItem", "GetItem", "Scan")),
        ("kms:Decrypt", "Key"),
    }
    assert {action for action, _ in template.list_grants("Sender")} == {
        "sqs:SendMessage",
        "kms:Decrypt",
        "kms:GenerateDataKey",
    }


def test_construct_rejects_state_table_object_without_directory(host_stack):
    table = dynamodb.Table.from_table_name(host_stack, "Blocks", "Blocks")

    with pytest.raises(InvalidInputError, match="state_table: needs directory_table"):
        Fadebreaker(host_stack, "Breaker", config=LIVE_ONLY, state_table=table)


def test_construct_rejects_subnets_without_vpc(host_stack):
    with pytest.raises(InvalidInputError, match="need vpc"):
        Fadebreaker(host_stack, "Breaker", config=LIVE_ONLY, vpc_subnets=ec2.SubnetSelection(one_per_az=True))


def test_construct_rejects_second_breaker_with_same_stage(host_stack):
    Fadebreaker(host_stack, "First", config=LIVE_ONLY)

    with pytest.raises(InvalidInputError, match="Quoting/Second and Quoting/First both have stage = 'dev'"):
        Fadebreaker(host_stack, "Second", config=LIVE_ONLY)


def test_stack_takes_environment(tmp_path):
    environment = Environment(account=ACCOUNT, region="eu-west-1")

    stack = FadebreakerStack(create_app(tmp_path), "Breaker", config=LIVE_ONLY, env=environment)

    assert stack.environment == f"aws://{ACCOUNT}/eu-west-1"


def open_stack(monkeypatch, outputs, name):
    session = Session()
    stubber = Stubber(session.create_client("cloudformation"))
    description = {
        "StackName": "Quoting",
        "StackStatus": "CREATE_COMPLETE",
        "CreationTime": datetime.now(UTC),
        "Outputs": [{"OutputKey": key, "OutputValue": value} for key, value in outputs.items()],
    }
    stubber.add_response("describe_stacks", {"Stacks": [description]}, {"StackName": "Quoting"})
    monkeypatch.setattr(session, "create_client", lambda *_, **__: stubber.client)
    with stubber:
        return deployed_stack.Stack(name, session)


def test_cli_finds_breaker_in_host_stack(monkeypatch, host_stack):
    Fadebreaker(host_stack, "circuit-breaker", config=LIVE_ONLY)
    outputs = Template(synthesize_stack(host_stack), "Quoting").outputs | {
        "AuditOperationsTable": "unrelated"
    }

    for name in ("Quoting", "Quoting/circuit-breaker"):
        assert open_stack(monkeypatch, outputs, name).get_output("QueueUrl") == "circuitbreakerLiveQueue"


def test_cli_needs_construct_id_with_two_breakers_in_one_stack(monkeypatch, host_stack):
    Fadebreaker(host_stack, "Breaker", config=LIVE_ONLY)
    Fadebreaker(host_stack, "BreakerBeta", config=parse_config({"live": True, "stage": "beta"}))
    outputs = Template(synthesize_stack(host_stack), "Quoting").outputs

    for name in ("Breaker", "BreakerBeta"):
        assert (
            open_stack(monkeypatch, outputs, f"Quoting/{name}").get_output("QueueUrl") == f"{name}LiveQueue"
        )
    with pytest.raises(InvalidInputError, match=r"has 2 breakers; use .*--stack Quoting/BreakerBeta"):
        open_stack(monkeypatch, outputs, "Quoting")
    with pytest.raises(InvalidInputError, match="has no breaker 'Other'"):
        open_stack(monkeypatch, outputs, "Quoting/Other")


HOST_APP = """
import sys
sys.modules["cdk_nag"] = None  # the `cdk` extra does not install it

import aws_cdk, fadebreaker, fadebreaker_cdk
from fadebreaker_cdk import Fadebreaker, load_config

app = aws_cdk.App(outdir="assembly")
Fadebreaker(aws_cdk.Stack(app, "Quoting"), "Breaker", config=load_config("fadebreaker.toml"))
app.synth()
print(fadebreaker.__file__, fadebreaker_cdk.__file__)
"""


def test_construct_builds_bundle_from_wheel_outside_checkout(tmp_path):
    uv, site_directory = find_uv_bin(), tmp_path / "site"
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site_directory, "zip")
    shutil.copy(ROOT / "fadebreaker.toml", tmp_path)

    output = subprocess.check_output(
        [sys.executable, "-c", HOST_APP],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site_directory)},
        text=True,
    )

    assert [path.startswith(str(site_directory)) for path in output.split()] == [True, True]
    (asset,) = (tmp_path / "assembly").glob("asset.*")
    for path in ("fadebreaker/handler/notifications.py", "fadebreaker/sql/orders.sql", "boto3/__init__.py"):
        assert (asset / path).is_file()
