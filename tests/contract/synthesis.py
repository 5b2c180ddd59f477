"""Runs app.py on several configurations in one child process, which loads the CDK only once."""

import json
import os
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ORDER_SERVICE_URL = "https://orders.example.com/"
_WORKGROUP = 'workgroup = "analytics"\nworkgroup_id = "01234567-89ab-cdef-0123-456789abcdef"'

_CONFIGURATIONS_7C5B552 = {
    "warehouse": f"""
        order_service_url = "{ORDER_SERVICE_URL}"
        [warehouse]
        cluster = "analytics"
        db_user = "fadebreaker"
    """,
    "live only": """
        live = true
        charted_fillers = 0
        policy = { period_seconds = "1h", silence_seconds = "2h" }
    """,
    "all features": f"""
        stage = "prod"
        policy = "strict"
        shadow_policy = "standard"
        directory_table = "FillerAddress"
        live = true
        order_service_url = "{ORDER_SERVICE_URL}"
        alarm_emails = ["oncall@example.com"]
        memory_mb = 512
        timeout_seconds = 280
        reserved_concurrency = 2
        log_retention_days = 14
        [warehouse]
        backend = "data-api"
        database = "orders"
        timeout_seconds = 60
        cluster = "analytics"
        secret_arn = "arn:aws:secretsmanager:us-east-2:123456789012:secret:warehouse-AbCdEf"
        secret_key_arn = "arn:aws:kms:us-east-2:123456789012:key/01234567-89ab-cdef-0123-456789abcdef"
    """,
    "dry run in a VPC": f"""
        stage = "beta"
        dry_run = true
        state_table = "FillerCBTimestampsV2"
        directory_table = "FillerAddress"
        metrics_service = "Breaker"
        order_service_url = "{ORDER_SERVICE_URL}"
        [warehouse]
        backend = "connector"
        {_WORKGROUP}
        host = "analytics.example.com"
        port = 5440
        tls = true
        subnet_ids = ["subnet-0123456789abcdef0"]
        security_group_ids = ["sg-0123456789abcdef0"]
    """,
}
_POSTED_ORDERS = f"""
    stage = "prod"
    state_table = "FillerCBTimestampsV2"
    order_service_url = "{ORDER_SERVICE_URL}"
    alarm_emails = ["oncall@example.com"]
    posted_orders = {{ table = "PostedOrders" }}
"""
_CONFIGURATIONS_9902C6A = {
    "posted orders": f'{_POSTED_ORDERS}shadow_policy = "strict"',
    "dry run on posted orders": f"{_POSTED_ORDERS}dry_run = true",
    "warehouse with notifications": f"""
        stage = "prod"
        directory_table = "FillerAddress"
        live = true
        unfilled_orders = "fade"
        alarm_topic_arn = "arn:aws:sns:us-east-2:123456789012:oncall"
        notification_emails = ["trading-ops@example.com"]
        slack_webhook_secret_arn = "arn:aws:secretsmanager:us-east-2:123456789012:secret:slack-AbCdEf"
        tags = {{ team = "trading" }}
        permissions_boundary = "DeveloperBoundary"
        kms_key_arn = "arn:aws:kms:us-east-2:123456789012:key/01234567-89ab-cdef-0123-456789abcdef"
        [warehouse]
        {_WORKGROUP}
    """,
}
# Together they use every setting. A release's configurations have the settings that it added.
CONFIGURATIONS = {"7c5b552": _CONFIGURATIONS_7C5B552, "9902c6a": _CONFIGURATIONS_9902C6A}

_NAME_PROPERTIES = (
    *("AlarmName", "DashboardName", "FunctionName", "LogGroupName", "ManagedPolicyName"),
    *("QueueName", "RoleName", "TableName", "TopicName"),
)
# Properties that a user set or refers to, or whose change makes CloudFormation replace the resource.
_PINNED_PROPERTIES = (
    *("AttributeDefinitions", "BillingMode", "Endpoint", "FifoQueue", "Handler", "KeySchema"),
    *("KmsMasterKeyId", "PermissionsBoundary", "ReservedConcurrentExecutions", "RetentionInDays"),
    *("ScheduleExpression", "SSESpecification", "TimeToLiveSpecification", "VpcConfig"),
)
# Properties that are pinned only where their setting is given, because the default may change.
_SETTING_PROPERTIES = {"memory_mb": "MemorySize", "timeout_seconds": "Timeout", "tags": "Tags"}


def summarize_stack(stack):
    """An absent name is pinned as None, because adding a physical name replaces the resource."""
    settings, template = tomllib.loads(stack["configuration"]), stack["template"]
    pinned_names = [
        *_PINNED_PROPERTIES,
        *(name for key, name in _SETTING_PROPERTIES.items() if key in settings),
    ]
    resources = {}
    for logical_id, resource in template["Resources"].items():
        properties = resource.get("Properties", {})
        resources[logical_id] = {
            "Type": resource["Type"],
            "DeletionPolicy": resource.get("DeletionPolicy"),
            "Name": next((properties[name] for name in _NAME_PROPERTIES if name in properties), None),
            **{name: properties[name] for name in pinned_names if name in properties},
        }
    outputs = {name: output["Value"] for name, output in template["Outputs"].items()}
    return {"name": stack["name"], "outputs": outputs, "resources": resources}


def synthesize_stacks(directory, configurations, checkout=ROOT):
    """Returns the stack name and the template for each of `configurations`."""
    context = json.loads((checkout / "cdk.json").read_text())["context"]
    context |= {"config": str(directory / "config.toml"), "aws:cdk:bundling-stacks": []}
    environment = {"CDK_CONTEXT_JSON": json.dumps(context), "CDK_OUTDIR": str(directory / "cdk.out")}
    arguments = [sys.executable, "-P", __file__, directory, json.dumps(configurations)]
    subprocess.run(arguments, cwd=checkout, env=os.environ | environment, check=True)
    return json.loads((directory / "stacks.json").read_text())


def _run_app(directory, configuration):
    (directory / "config.toml").write_text(configuration)
    try:
        runpy.run_path("app.py", run_name="__main__")
    except SystemExit as system_exit:
        if system_exit.code:
            raise
    [path] = (directory / "cdk.out").glob("*.template.json")
    stack = {"name": path.name.removesuffix(".template.json"), "template": json.loads(path.read_text())}
    path.unlink()
    return stack | {"configuration": configuration}


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))  # as `python app.py` does
    output_directory = Path(sys.argv[1])
    stacks = {name: _run_app(output_directory, text) for name, text in json.loads(sys.argv[2]).items()}
    (output_directory / "stacks.json").write_text(json.dumps(stacks))
