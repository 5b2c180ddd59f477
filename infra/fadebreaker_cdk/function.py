"""What the functions share: the code, the runtime, a log group, and a role with no managed policy."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aws_cdk import Acknowledgment, Duration, Validations
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct, IConstruct

from fadebreaker.config.deployment import DeploymentConfig
from fadebreaker_cdk.bundling import PYTHON_VERSION, Architecture
from fadebreaker_cdk.encryption import Encryption
from fadebreaker_cdk.tables import StateTables


class FunctionContext(NamedTuple):
    config: DeploymentConfig
    code: lambda_.Code
    architecture: Architecture
    tables: StateTables
    encryption: Encryption


class Network(NamedTuple):
    """The VPC options of `aws_lambda.Function`."""

    vpc: ec2.IVpc
    vpc_subnets: ec2.SubnetSelection | None
    security_groups: Sequence[ec2.ISecurityGroup] | None


def acknowledge_finding(scope: IConstruct, rule: str, reason: str) -> None:
    """Record why a cdk-nag finding is accepted. This has no effect in an app without cdk-nag."""
    Validations.of(scope).acknowledge(Acknowledgment(id=f"AwsSolutions::AwsSolutions-{rule}", reason=reason))


class BreakerFunction(lambda_.Function):
    def __init__(
        self,
        scope: Construct,
        context: FunctionContext,
        *,
        handler: str,
        timeout_seconds: int,
        statements: Sequence[iam.PolicyStatement],
        memory_mb: int | None = None,
        environment: Mapping[str, str] | None = None,
        **function_options: Any,
    ) -> None:
        """`handler` is relative to `fadebreaker.handler`. `environment` defaults to the runtime settings."""
        config = context.config
        log_group = logs.LogGroup(scope, "Logs")
        resource = log_group.node.default_child
        assert isinstance(resource, logs.CfnLogGroup)
        resource.retention_in_days = config.log_retention_days  # `LogGroup` accepts only an enum member
        role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        log_group.grant_write(role)
        super().__init__(
            scope,
            "Function",
            runtime=lambda_.Runtime(f"python{PYTHON_VERSION}", lambda_.RuntimeFamily.PYTHON),
            architecture=lambda_.Architecture.custom(context.architecture),
            code=context.code,
            handler=f"fadebreaker.handler.{handler}",
            environment=environment or config.build_environment(context.tables.names),
            memory_size=memory_mb or config.function_memory_mb,
            timeout=Duration.seconds(timeout_seconds),
            log_group=log_group,
            role=role,
            initial_policy=context.encryption.add_key_statements(statements),
            **function_options,
        )
        self.execution_role = role
        acknowledge_finding(
            self, "L1", f"The bundle is compiled for Python {PYTHON_VERSION}, and tested on it."
        )

    def allow_all_resources(
        self, actions: Sequence[str], reason: str, conditions: Mapping[str, object] | None = None
    ) -> None:
        self.add_to_role_policy(
            iam.PolicyStatement(actions=list(actions), resources=["*"], conditions=conditions)
        )
        acknowledge_finding(self.execution_role, "IAM5[Resource::*]", reason)
