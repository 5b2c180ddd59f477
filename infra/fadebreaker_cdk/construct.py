"""The `Fadebreaker` construct: it composes the parts, and declares the outputs."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from aws_cdk import CfnOutput, Stack, Tags
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from constructs import Construct
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.deployment import DeploymentConfig
from fadebreaker.config.settings import MAX_ORDERS_PER_MESSAGE, PostedOrdersSettings, StackOutput
from fadebreaker_cdk.access_policies import AccessPolicies
from fadebreaker_cdk.alarms import Alarms
from fadebreaker_cdk.bundling import PrebuiltBundle, build_bundle
from fadebreaker_cdk.dashboard import Dashboard
from fadebreaker_cdk.encryption import Encryption
from fadebreaker_cdk.event_delivery import EventDelivery
from fadebreaker_cdk.function import FunctionContext, Network
from fadebreaker_cdk.live_queue import LiveQueue
from fadebreaker_cdk.sweep_function import SweepFunction
from fadebreaker_cdk.tables import StateTables

_STATE_READ_ACTIONS = ("dynamodb:BatchGetItem", "dynamodb:GetItem", "dynamodb:Scan")


class Fadebreaker(Construct):
    """A complete breaker. It changes nothing outside its own scope, including the objects that it is given.

    An object takes precedence over the setting that names the same resource.
    docs/guides/use-the-construct.md describes the arguments and attributes.
    """

    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        *,
        config: DeploymentConfig,
        state_table: dynamodb.ITable | None = None,
        directory_table: dynamodb.ITable | None = None,
        posted_orders_table: dynamodb.ITable | None = None,
        alarm_topic: sns.ITopic | None = None,
        event_bus: events.IEventBus | None = None,
        kms_key: kms.IKey | None = None,
        vpc: ec2.IVpc | None = None,
        vpc_subnets: ec2.SubnetSelection | None = None,
        security_groups: Sequence[ec2.ISecurityGroup] | None = None,
        bundle: PrebuiltBundle | None = None,
    ) -> None:
        super().__init__(scope, construct_id)
        # `replace` validates the combination again.
        self.config = config = replace(
            config,
            state_table=state_table.table_name if state_table else config.state_table,
            directory_table=directory_table.table_name if directory_table else config.directory_table,
            posted_orders=PostedOrdersSettings(table=posted_orders_table.table_name)
            if posted_orders_table
            else config.posted_orders,
            alarm_topic_arn=alarm_topic.topic_arn if alarm_topic else config.alarm_topic_arn,
            kms_key_arn=kms_key.key_arn if kms_key else config.kms_key_arn,
        )
        self._reject_duplicate_stage()
        network = _select_network(config, vpc, vpc_subnets, security_groups)
        given_tables = filter(None, (state_table, directory_table, posted_orders_table))
        self._encryption = Encryption(self, config.kms_key_arn, given_tables)
        tables = StateTables(self, "State", config, self._encryption.key)

        # CDK copies the directory when the first function uses it, and hashes exactly what is deployed.
        with TemporaryDirectory() as temporary_directory:
            bundle = bundle or self._build_bundle(Path(temporary_directory))
            code = lambda_.Code.from_asset(str(bundle.directory))
            context = FunctionContext(config, code, bundle.architecture, tables, self._encryption)
            sweep = SweepFunction(self, "Sweep", context, network)
        live = LiveQueue(self, "Live", context) if config.live else None
        # A dry run's blocks are not enforced, so they must not be announced.
        delivery = None if config.dry_run else EventDelivery(self, "Events", context, event_bus)
        alarms = Alarms(self, "Alarms", config, sweep, live, delivery)
        policies = AccessPolicies(self, "Access", context, sweep, live, alarms.topic)
        dashboard = Dashboard(self, "Dashboard", config, sweep, live, alarms)

        self.state_table = state_table or tables.state
        self.operations_table = tables.operations
        self.outcomes_table = tables.outcomes
        self.sweep_function: lambda_.Function = sweep.function
        self.live_function: lambda_.Function | None = live.function if live else None
        self.queue = live.queue if live else None
        self.dead_letter_queue = live.dead_letter_queue if live else None
        self.notification_topic = delivery.topic if delivery else None
        self.notification_dead_letter_queue = delivery.dead_letter_queue if delivery else None
        self.alarm_topic = alarm_topic or alarms.topic
        self.alarms = alarms.by_name
        self.dashboard = dashboard.page
        self.read_only_policy = policies.read_only
        self.operator_policy = policies.operator
        self.producer_policy = policies.producer

        self._add_outputs(tables, sweep)
        for key, value in config.tags.items():
            Tags.of(self).add(key, value)
        if config.permissions_boundary:
            self._apply_permissions_boundary(config.permissions_boundary)

    def grant_read_state(self, grantee: iam.IGrantable) -> None:
        """Allow a quoting service to read the blocks in `state_table`."""
        self._grant_access(grantee, _STATE_READ_ACTIONS, self.state_table.table_arn)

    def grant_send_outcomes(self, grantee: iam.IGrantable) -> None:
        """Allow a producer to send order outcomes to `queue`."""
        if not self.queue:
            raise InvalidInputError("grant_send_outcomes: there is no queue; set live = true")
        self._grant_access(grantee, ["sqs:SendMessage"], self.queue.queue_arn)

    def _grant_access(self, grantee: iam.IGrantable, actions: Sequence[str], resource_arn: str) -> None:
        statement = iam.PolicyStatement(actions=list(actions), resources=[resource_arn])
        for granted in self._encryption.add_key_statements([statement]):
            grantee.grant_principal.add_to_principal_policy(granted)

    def _reject_duplicate_stage(self) -> None:
        for other in Stack.of(self).node.find_all():
            if (
                isinstance(other, Fadebreaker)
                and other is not self
                and other.config.stage == self.config.stage
            ):
                raise InvalidInputError(
                    f"{self.node.path} and {other.node.path} both have stage = {self.config.stage!r}; "
                    "the names of alarms, dashboard and metrics derive from it, so it must differ"
                )

    def _build_bundle(self, directory: Path) -> PrebuiltBundle:
        if Stack.of(self).bundling_required:
            build_bundle(directory, self.config.build_settings())
        else:  # `cdk list`, `cdk destroy`, another stack's deployment, or a test
            (directory / "bundling-skipped").touch()
        return PrebuiltBundle(directory)

    def _apply_permissions_boundary(self, name_or_arn: str) -> None:
        policy = (
            iam.ManagedPolicy.from_managed_policy_arn(self, "Boundary", name_or_arn)
            if name_or_arn.startswith("arn:")
            else iam.ManagedPolicy.from_managed_policy_name(self, "Boundary", name_or_arn)
        )
        iam.PermissionsBoundary.of(self).apply(policy)

    def _add_outputs(self, tables: StateTables, sweep: SweepFunction) -> None:
        names, notification_queue = tables.names, self.notification_dead_letter_queue
        outputs = {
            StackOutput.FUNCTION: sweep.function.function_name,
            StackOutput.STATE_TABLE: names.state,
            StackOutput.OPERATIONS_TABLE: names.operations,
            StackOutput.OUTCOMES_TABLE: names.outcomes,
            StackOutput.SHADOW_TABLE: names.shadow,
            StackOutput.DIRECTORY_TABLE: names.directory,
            StackOutput.DRY_RUN_STATE_TABLE: names.dry_run_state,
            StackOutput.DRY_RUN_OPERATIONS_TABLE: names.dry_run_operations,
            StackOutput.DRY_RUN_CRON_STATE_TABLE: names.dry_run_cron_state,
            StackOutput.QUEUE_URL: self.queue and self.queue.queue_url,
            StackOutput.MAX_ORDERS_PER_MESSAGE: self.queue and str(MAX_ORDERS_PER_MESSAGE),
            StackOutput.DRY_RUN: "true" if self.config.dry_run else "false",
            StackOutput.ALARM_TOPIC: self.alarm_topic.topic_arn,
            "DeadLetterQueueUrl": self.dead_letter_queue and self.dead_letter_queue.queue_url,
            "NotificationTopic": self.notification_topic and self.notification_topic.topic_arn,
            "NotificationDeadLetterQueueUrl": notification_queue and notification_queue.queue_url,
            "SweepRole": sweep.function.execution_role.role_name,
            "ReadOnlyPolicy": self.read_only_policy.managed_policy_arn,
            "OperatorPolicy": self.operator_policy.managed_policy_arn,
            "ProducerPolicy": self.producer_policy and self.producer_policy.managed_policy_arn,
            "DashboardName": self.dashboard.dashboard_name,
        }
        # The CLI finds a breaker by these keys, so they have a predictable prefix and no hash.
        prefix = StackOutput.build_prefix(self.node.path.removeprefix(Stack.of(self).node.path))
        for key, value in outputs.items():
            if isinstance(value, str):
                CfnOutput(self, key, key=prefix + key, value=value)


def _select_network(
    config: DeploymentConfig,
    vpc: ec2.IVpc | None,
    subnets: ec2.SubnetSelection | None,
    security_groups: Sequence[ec2.ISecurityGroup] | None,
) -> Network | None:
    if vpc and config.warehouse and config.warehouse.subnet_ids:
        raise InvalidInputError("pass vpc or set warehouse.subnet_ids, not both")
    if not vpc and (subnets or security_groups):
        raise InvalidInputError("vpc_subnets and security_groups need vpc")
    return Network(vpc, subnets, security_groups) if vpc else None
