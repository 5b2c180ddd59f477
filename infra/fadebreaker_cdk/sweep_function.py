"""The function that runs the scheduled sweep and operators' commands."""

from aws_cdk import Duration
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.config.deployment import WarehouseConfig
from fadebreaker_cdk.function import BreakerFunction, FunctionContext, Network
from fadebreaker_cdk.redshift_access import grant_warehouse_access
from fadebreaker_cdk.tables import TableAccess

_SWEEP_ACCESS: TableAccess = {
    "state": ("Scan", "UpdateItem"),
    "shadow": ("Scan", "GetItem", "UpdateItem"),
    "operations": ("BatchGetItem", "Query", "PutItem", "UpdateItem", "ConditionCheckItem", "BatchWriteItem"),
    "directory": ("Scan",),
}
_MESSAGE_ACCESS: TableAccess = {"outcomes": ("Query", "Scan")}
_FORMAT_1_STATUS_ACCESS: TableAccess = {"outcomes": ("Query",)}  # the history starts with those statuses
_NETWORK_ACTIONS = (
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
)


class SweepFunction(Construct):
    def __init__(
        self, scope: Construct, construct_id: str, context: FunctionContext, network: Network | None
    ) -> None:
        super().__init__(scope, construct_id)
        config, tables = context.config, context.tables
        table_statements = tables.build_statements(
            _SWEEP_ACCESS,
            _MESSAGE_ACCESS if config.live else {},
            _FORMAT_1_STATUS_ACCESS if config.order_service_url else {},
        )
        self.function = BreakerFunction(
            self,
            context,
            handler="handler",
            description="Scores fillers, blocks the unreliable ones, and takes operators' commands",
            timeout_seconds=config.sweep_timeout_seconds,
            memory_mb=config.sweep_memory_mb,
            reserved_concurrent_executions=config.reserved_concurrency,
            statements=[
                *table_statements,
                *tables.build_source_statements(),
                tables.build_describe_statement(),
            ],
            **network._asdict() if network else {},
        )
        if network:
            self._allow_network_interfaces()
        if config.warehouse:
            grant_warehouse_access(self.function, config.warehouse)
            if config.warehouse.subnet_ids:
                self._join_subnets(config.warehouse)
        self._add_schedule(config.policy.period_seconds)

    def _join_subnets(self, warehouse: WarehouseConfig) -> None:
        # Set by id, because an `IVpc` would need a lookup in the account at synthesis.
        resource = self.function.node.default_child
        assert isinstance(resource, lambda_.CfnFunction)
        resource.vpc_config = lambda_.CfnFunction.VpcConfigProperty(
            subnet_ids=list(warehouse.subnet_ids), security_group_ids=list(warehouse.security_group_ids)
        )
        self._allow_network_interfaces()

    def _allow_network_interfaces(self) -> None:
        self.function.allow_all_resources(
            _NETWORK_ACTIONS, "Lambda needs these on every resource to join a VPC."
        )
        # The condition key is present only on calls from the function's code, not on Lambda's own.
        self.function.add_to_role_policy(
            iam.PolicyStatement(
                effect=iam.Effect.DENY,
                actions=list(_NETWORK_ACTIONS),
                resources=["*"],
                conditions={"Null": {"lambda:SourceFunctionArn": "false"}},
            )
        )

    def _add_schedule(self, period_seconds: int) -> None:
        # An event older than one period is dropped, because the next one does the same work.
        max_event_age = Duration.seconds(period_seconds)
        self.function.configure_async_invoke(retry_attempts=1, max_event_age=max_event_age)
        target = targets.LambdaFunction(
            self.function,
            event=events.RuleTargetInput.from_object({"command": "run"}),
            retry_attempts=2,
            max_event_age=max_event_age,
        )
        # A rate expression would count from the deployment, so runs would not align with policy periods.
        minute = "0" if period_seconds == HOUR else f"0/{period_seconds // MINUTE}"
        events.Rule(self, "Schedule", schedule=events.Schedule.cron(minute=minute), targets=[target])
