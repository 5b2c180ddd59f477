"""A deployed stack, found by its outputs."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgspec
from botocore.session import Session
lazy from mypy_boto3_cloudformation import CloudFormationClient
lazy from mypy_boto3_dynamodb import DynamoDBClient
lazy from mypy_boto3_lambda import LambdaClient

from fadebreaker.adapters.aws.clients import (
    build_client_config,
    create_client,
    register_json_parser,
    translate_aws_errors,
)
from fadebreaker.adapters.sources.filler_directory import DynamoDirectory
from fadebreaker.adapters.stores.dry_run import open_cron_stores
from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.config.settings import (
    ENVIRONMENT_VARIABLE,
    DryRunError,
    RuntimeSettings,
    StackOutput,
    TableNames,
)
from fadebreaker.services.ports import Clock, CronStores
lazy from fadebreaker.adapters.aws.queue_sender import send_messages

_LONGEST_RUN_SECONDS = 910


def _select_outputs(
    outputs: dict[str, str], construct_id: str, name: str, stack_label: str
) -> dict[str, str]:
    """The outputs of one breaker, without the prefix that its construct path gives their keys."""
    candidates = (key.removesuffix(StackOutput.OPERATIONS_TABLE) for key in sorted(outputs))
    required_keys = (StackOutput.OPERATIONS_TABLE, StackOutput.OUTCOMES_TABLE, StackOutput.STATE_TABLE)
    prefixes = [prefix for prefix in candidates if all(prefix + key in outputs for key in required_keys)]
    if not prefixes:
        raise InvalidInputError(f"{stack_label} is not a fadebreaker stack, or has not finished deploying")
    selected = [StackOutput.build_prefix(construct_id)] if construct_id else prefixes
    if len(selected) > 1 or selected[0] not in prefixes:
        cause = f"no breaker {construct_id!r}" if construct_id else f"{len(prefixes)} breakers"
        choices = " or ".join(f"--stack {name}/{prefix or 'Default'}" for prefix in prefixes)
        raise InvalidInputError(f"{stack_label} has {cause}; use {choices}")
    [prefix] = selected
    return {key.removeprefix(prefix): value for key, value in outputs.items() if key.startswith(prefix)}


class Stack:
    def __init__(self, name: str, session: Session) -> None:
        """`name` is STACK, or STACK/CONSTRUCT_ID if the stack contains several breakers."""
        if not session.get_config_variable("region"):
            raise InvalidInputError("no AWS region is set; give --region, or a --profile that has one")
        name, _, construct_id = (name, "", "") if name.startswith("arn:") else name.partition("/")
        self._name, self._session = name, session
        stack_label = f"stack {name!r} in {session.get_config_variable('region')}"
        with translate_aws_errors(stack_label):
            cloudformation: CloudFormationClient = create_client(
                session, "cloudformation", build_client_config(attempts=3)
            )
            try:
                stack = cloudformation.describe_stacks(StackName=name)["Stacks"][0]
            except cloudformation.exceptions.ClientError as error:
                if error.response["Error"]["Code"] == "ValidationError":
                    raise InvalidInputError(
                        f"there is no {stack_label}; check --stack, --region and --profile"
                    ) from None
                raise
        outputs = {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])}
        self._outputs = _select_outputs(outputs, construct_id, name, stack_label)
        self._tables = TableNames(
            state=self._outputs[StackOutput.STATE_TABLE],
            operations=self._outputs[StackOutput.OPERATIONS_TABLE],
            outcomes=self._outputs[StackOutput.OUTCOMES_TABLE],
            shadow=self._outputs.get(StackOutput.SHADOW_TABLE),
            directory=self._outputs.get(StackOutput.DIRECTORY_TABLE),
            dry_run_state=self._outputs.get(StackOutput.DRY_RUN_STATE_TABLE),
            dry_run_operations=self._outputs.get(StackOutput.DRY_RUN_OPERATIONS_TABLE),
            dry_run_cron_state=self._outputs.get(StackOutput.DRY_RUN_CRON_STATE_TABLE),
        )

    @cached_property
    def _dynamodb(self) -> DynamoDBClient:
        client: DynamoDBClient = create_client(self._session, "dynamodb", build_client_config(validate=False))
        register_json_parser(client)
        return client

    def get_output(self, key: str) -> str | None:
        return self._outputs.get(key)

    def get_settings(self) -> RuntimeSettings:
        """The deployed function's settings. Needs `lambda:GetFunctionConfiguration`."""
        with translate_aws_errors(f"the settings of stack {self._name!r}"):
            client: LambdaClient = create_client(self._session, "lambda", build_client_config(attempts=3))
            function = client.get_function_configuration(FunctionName=self._outputs[StackOutput.FUNCTION])
        encoded = function.get("Environment", {}).get("Variables", {}).get(ENVIRONMENT_VARIABLE, "")
        try:
            return msgspec.json.decode(encoded, type=RuntimeSettings)
        except msgspec.DecodeError as error:
            raise InvalidInputError(
                f"cannot decode the settings of stack {self._name!r} ({error}); "
                "use the fadebreaker version that deployed it"
            ) from None

    def open_read_only_store(self) -> DynamoStore:
        return DynamoStore(
            self._dynamodb, self._tables.select_dry_run_tables() or self._tables, read_only=True
        )

    def open_cron_stores(self) -> CronStores | None:
        return open_cron_stores(self._dynamodb, self._tables, read_only=True)

    def open_writable_store(self, command: str) -> DynamoStore:
        """Raises `DryRunError` on a stack with dry_run, whatever the caller's credentials allow."""
        self._require_enforcing_stack(command)
        return DynamoStore(self._dynamodb, self._tables)

    def _require_enforcing_stack(self, command: str) -> None:
        if StackOutput.DRY_RUN not in self._outputs:
            raise InvalidInputError(
                f"stack {self._name!r} has no {StackOutput.DRY_RUN} output, so it may be a dry run; "
                f"deploy it with this release before you use `{command}`"
            )
        if self._outputs[StackOutput.DRY_RUN] == "true":
            raise DryRunError(command)

    def open_shadow_store(self) -> DynamoStore | None:
        if self._tables.select_dry_run_tables():
            return self.open_read_only_store()
        if not self._tables.shadow:
            return None
        return DynamoStore(self._dynamodb, self._tables, shadow=True, read_only=True)

    def open_directory(self, clock: Clock) -> DynamoDirectory | None:
        table = self._tables.directory
        return DynamoDirectory(self._dynamodb, table, clock) if table else None

    def get_caller_identity(self) -> str | None:
        """None if STS cannot be reached, which must not keep an operator from acting."""
        try:
            with translate_aws_errors("STS"):
                sts = create_client(self._session, "sts", build_client_config(read_timeout=3, attempts=1))
                return str(sts.get_caller_identity()["Arn"])
        except ServiceUnavailableError:
            return None

    def invoke_sweep_function(self, event: dict[str, Any]) -> bytes:
        with translate_aws_errors("the sweep function"):
            client: LambdaClient = create_client(
                self._session, "lambda", build_client_config(read_timeout=_LONGEST_RUN_SECONDS, attempts=1)
            )
            reply = client.invoke(
                FunctionName=self._outputs[StackOutput.FUNCTION], Payload=msgspec.json.encode(event)
            )
            payload = reply["Payload"].read()
        if "FunctionError" in reply:
            raise ServiceUnavailableError(
                f"the run failed: {msgspec.json.decode(payload).get('errorMessage')}"
            )
        return payload

    def send_messages(self, bodies: Iterable[str]) -> None:
        self._require_enforcing_stack("send")
        if not (url := self._outputs.get(StackOutput.QUEUE_URL)):
            raise InvalidInputError(f"stack {self._name!r} has no live queue; deploy it with live = true")
        send_messages(self._session, url, bodies)
