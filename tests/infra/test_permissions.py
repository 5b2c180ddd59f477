import pytest

from tests.infra.configurations import CONFIGURATIONS, KEY, SECRET, SLACK_SECRET, WORKGROUP_ID

READS = {f"dynamodb:{action}" for action in ("BatchGetItem", "DescribeTable", "GetItem", "Query", "Scan")}
REDSHIFT = "arn:aws:redshift:us-east-2:123456789012"
WORKGROUP = f"arn:aws:redshift-serverless:us-east-2:123456789012:workgroup/{WORKGROUP_ID}"
OWN_STATEMENTS = {
    (f"redshift-data:{action}", "*")
    for action in ("CancelStatement", "DescribeStatement", "GetStatementResult")
}


def list_actions(template, who, on=""):
    return {action for action, resource in template.list_grants(who) if on in resource}


def list_services(template, who):
    return {action.partition(":")[0] for action in list_actions(template, who)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "plain",
            {
                ("redshift-data:ExecuteStatement", f"{REDSHIFT}:cluster:analytics"),
                ("redshift:GetClusterCredentials", f"{REDSHIFT}:dbname:analytics/uniswap_x"),
                ("redshift:GetClusterCredentials", f"{REDSHIFT}:dbuser:analytics/fadebreaker"),
                *OWN_STATEMENTS,
            },
        ),
        (
            "everything",
            {
                ("redshift-data:ExecuteStatement", f"{REDSHIFT}:cluster:analytics"),
                ("secretsmanager:GetSecretValue", SECRET),
                ("kms:Decrypt", KEY),
                *OWN_STATEMENTS,
            },
        ),
        (
            "dry run",
            {
                ("redshift:GetClusterCredentialsWithIAM", f"{REDSHIFT}:dbname:analytics/uniswap_x"),
                ("redshift:DescribeClusters", f"{REDSHIFT}:cluster:analytics"),
            },
        ),
        (
            "serverless in a vpc",
            {
                ("redshift-serverless:GetCredentials", WORKGROUP),
                ("redshift-serverless:GetWorkgroup", WORKGROUP),
            },
        ),
        ("live only", set()),
    ],
)
def test_sweep_has_only_warehouse_grants_of_its_back_end_and_login(stack, name, expected):
    grants = stack(name).list_grants("Sweep")

    assert {grant for grant in grants if not grant[0].startswith(("dynamodb:", "logs:", "ec2:"))} == expected


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_roles_have_no_wildcard_action_or_managed_policy(stack, name):
    template = stack(name)

    assert not any("*" in action for action in list_actions(template, "Sweep"))
    assert not any("ManagedPolicyArns" in role for role in template.list_resources("AWS::IAM::Role"))


def list_writable_tables(template, who):
    writes = {
        grant
        for grant in template.list_grants(who)
        if grant[0].startswith("dynamodb:") and grant[0] not in READS
    }
    return {resource.rpartition("/")[2] for _, resource in writes}


def test_dry_run_grants_writes_only_to_sweep_on_dry_run_tables(stack):
    template = stack("dry run")

    assert list_writable_tables(template, "Sweep") == {
        "StateDryRunFillers",
        "StateDryRunOperations",
        "StateDryRunCronFillers",
    }
    assert list_writable_tables(template, "Operator") == list_writable_tables(template, "ReadOnly") == set()
    assert "FillerCBTimestampsV2" in list_writable_tables(stack("everything"), "Operator")


@pytest.mark.parametrize("who", ["Sweep", "ReadOnly", "Operator"])
def test_posted_orders_table_is_read_only(stack, who):
    table = "arn:aws:dynamodb:us-east-2:123456789012:table/PostedOrders"

    assert {grant for grant in stack("posted orders").list_grants(who) if table in grant[1]} == {
        ("dynamodb:DescribeTable", table),
        ("dynamodb:Scan", table),
        ("dynamodb:Query", f"{table}/index/pending-deadline-index"),
    }


def test_notification_functions_cannot_read_tables_and_only_slack_reads_its_secret(stack):
    template = stack("everything")
    secret_readers = [
        who
        for who in ("Sweep", "Live", "Events", "EventsSlack", "Operator")
        if template.allows_action(who, "secretsmanager:GetSecretValue", SLACK_SECRET)
    ]

    assert secret_readers == ["EventsSlack"]
    assert list_services(template, "EventsSlack") == {"logs", "secretsmanager", "sqs"}
    assert list_actions(template, "Events", on=":table/") == list_actions(template, "Events", on="/stream/")
    assert "events" not in list_services(template, "Sweep")


def test_list_streams_is_granted_on_all_resources(stack):
    """The action has no resource type in IAM's service authorization reference."""
    grants = stack("everything").list_grants("Events")

    assert [resource for action, resource in grants if action == "dynamodb:ListStreams"] == ["*"]


@pytest.mark.parametrize(
    ("who", "may_encrypt"),
    [
        ("Sweep", False),
        ("Live", False),
        ("ReadOnly", False),
        ("EventsSlack", False),
        ("Events", True),
        ("Operator", True),
        ("Producer", True),
    ],
)
def test_key_is_usable_only_through_services(stack, who, may_encrypt):
    (statement,) = (
        granted for granted in stack("organization").list_statements(who) if granted["Resource"] == KEY
    )

    assert statement["Action"] == (["kms:Decrypt", "kms:GenerateDataKey"] if may_encrypt else "kms:Decrypt")
    assert statement["Condition"]["StringLike"]["kms:ViaService"]


def test_managed_policies_keep_release_descriptions(stack):
    """CloudFormation replaces a managed policy, and so detaches it, if its description changes."""
    assert [
        policy["Description"] for policy in stack("live only").list_resources("AWS::IAM::ManagedPolicy")
    ] == [
        "fadebreaker-dev: status, explain and log",
        "fadebreaker-dev: every command",
        "fadebreaker-dev: sending order outcomes",
    ]


@pytest.mark.parametrize("who", ["Sweep", "Live", "Operator"])
def test_adopted_rows_cannot_be_replaced_or_deleted(stack, who):
    template = stack("everything")

    assert list_actions(template, who, on="table/FillerCBTimestampsV2") - READS == {"dynamodb:UpdateItem"}
    assert list_actions(template, who, on="table/FillerAddress") <= READS


def test_live_handler_has_no_scan_warehouse_or_shadow_grant(stack):
    template = stack("everything")

    assert list_services(template, "Live") == {"dynamodb", "logs", "sqs"}
    assert "dynamodb:Scan" not in list_actions(template, "Live")
    assert list_actions(template, "Live", on="Shadow") == {"dynamodb:DescribeTable"}


def test_sweep_cannot_access_outcomes_without_live_or_order_service(stack):
    assert list_actions(stack("plain"), "Sweep", on="Outcomes") == {"dynamodb:DescribeTable"}


def test_managed_policies_grant_only_their_purpose(stack):
    template = stack("everything")

    assert list_actions(template, "ReadOnly") == READS | {
        "cloudformation:DescribeStacks",
        "lambda:GetFunctionConfiguration",
        "sns:ListSubscriptionsByTopic",
    }
    assert list_actions(template, "Producer") == {"sqs:SendMessage", "cloudformation:DescribeStacks"}
    assert template.list_grants("ReadOnly") | template.list_grants("Producer") < template.list_grants(
        "Operator"
    )
    assert list_services(template, "Operator") == {"cloudformation", "dynamodb", "lambda", "sns", "sqs"}
    assert list_actions(template, "Operator", on="Shadow") <= READS
