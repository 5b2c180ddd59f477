"""Managed policies for the users of the breaker. The construct does not attach them."""

from aws_cdk import Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from constructs import Construct

from fadebreaker_cdk.function import FunctionContext
from fadebreaker_cdk.live_queue import LiveQueue
from fadebreaker_cdk.sweep_function import SweepFunction
from fadebreaker_cdk.tables import TableAccess

_READ_ACCESS: TableAccess = {
    "state": ("Scan",),
    "shadow": ("Scan", "GetItem"),
    "operations": ("BatchGetItem", "Query"),
    "outcomes": ("Scan",),
    "directory": ("Scan",),
}
_WRITE_ACCESS: TableAccess = {
    "state": ("UpdateItem",),
    "operations": ("ConditionCheckItem", "PutItem", "UpdateItem"),
    "outcomes": ("Query",),  # an excuse scores a live block's messages again
}


class AccessPolicies(Construct):
    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        context: FunctionContext,
        sweep: SweepFunction,
        live: LiveQueue | None,
        alarm_topic: sns.ITopic,
    ) -> None:
        super().__init__(scope, construct_id)
        self._encryption, tables, function_arn = (
            context.encryption,
            context.tables,
            sweep.function.function_arn,
        )
        inspect = [
            *tables.build_source_statements(),
            tables.build_describe_statement(),
            _allow_actions("lambda:GetFunctionConfiguration", function_arn),
            _allow_actions("sns:ListSubscriptionsByTopic", alarm_topic.topic_arn),
        ]
        send = [_allow_actions("sqs:SendMessage", live.queue.queue_arn)] if live else []
        operate = [
            *tables.build_statements(_READ_ACCESS, {} if context.config.dry_run else _WRITE_ACCESS),
            _allow_actions("lambda:InvokeFunction", function_arn),
        ]
        self.read_only = self._create_policy(
            "ReadOnly", "status, explain and log", [*tables.build_statements(_READ_ACCESS), *inspect]
        )
        self.operator = self._create_policy("Operator", "every command", [*operate, *inspect, *send])
        self.producer = self._create_policy("Producer", "sending order outcomes", send) if live else None

    def _create_policy(
        self, construct_id: str, purpose: str, statements: list[iam.PolicyStatement]
    ) -> iam.ManagedPolicy:
        """Never change a `purpose`: CloudFormation replaces a managed policy whose description changes."""
        stack = Stack.of(self)
        return iam.ManagedPolicy(
            self,
            construct_id,
            description=f"{stack.stack_name}: {purpose}",
            statements=[
                _allow_actions("cloudformation:DescribeStacks", stack.stack_id),
                *self._encryption.add_key_statements(statements),
            ],
        )


def _allow_actions(action: str, resource_arn: str) -> iam.PolicyStatement:
    return iam.PolicyStatement(actions=[action], resources=[resource_arn])
