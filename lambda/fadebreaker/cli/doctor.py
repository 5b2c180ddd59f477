"""`fadebreaker doctor`."""

import os
from pathlib import Path

import msgspec

from fadebreaker.adapters.aws.account import AwsAccount
from fadebreaker.adapters.aws.deployed_stack import Stack
from fadebreaker.bootstrap import create_doctor_target
from fadebreaker.cli.console import print_json, show_progress
from fadebreaker.cli.options import (
    STACK_VARIABLE,
    AwsOptions,
    aws_options,
    create_aws_session,
    define_command,
    file_option,
    json_flag,
    name_option,
)
from fadebreaker.common.errors import FadebreakerError, InvalidInputError
from fadebreaker.config.deployment import load_config
from fadebreaker.config.settings import StackOutput
from fadebreaker.presentation.terminal.doctor import format_checks
from fadebreaker.services.doctor import (
    CheckFailedError,
    CheckResult,
    DoctorReport,
    check_alarms,
    check_credentials,
    run_check,
    run_function_checks,
)


@define_command
@file_option("--config", help="A deployment configuration file, checked with your credentials.")
@name_option(
    "--stack", help=f"A deployed stack, checked from inside its function. Default: ${STACK_VARIABLE}."
)
@json_flag
@aws_options
def check_deployment(config: Path | None, stack: str | None, json: bool, aws: AwsOptions) -> None:
    """Check a configuration or a stack against AWS, without writing. Exit with 1 if a check fails."""
    if config and stack:
        raise InvalidInputError("give --config or --stack, not both")
    with show_progress("Running checks"):
        if config:
            checks = _check_config(config, aws)
        elif stack_name := stack or os.environ.get(STACK_VARIABLE):
            checks = _check_stack(stack_name, aws)
        else:
            raise InvalidInputError(f"give --config FILE or --stack NAME, or set {STACK_VARIABLE}")
    if json:
        print_json(DoctorReport(checks))
    else:
        print(format_checks(checks))
    if failed_names := [check.name for check in checks if not check.passed]:
        raise FadebreakerError(
            f"{len(failed_names)} of {len(checks)} checks failed: {', '.join(failed_names)}"
        )


def _check_config(path: Path, aws: AwsOptions) -> list[CheckResult]:
    config = load_config(path)
    session = create_aws_session(aws)
    target = create_doctor_target(config.build_settings(), session, undeployed_config=config)
    return [
        check_credentials(target.account.describe_caller),
        *run_function_checks(target),
        check_alarms(target.account, config.alarm_topic_arn, len(config.alarm_emails)),
    ]


def _check_stack(name: str, aws: AwsOptions) -> list[CheckResult]:
    session = create_aws_session(aws)
    account = AwsAccount(session)
    stack_checks: list[CheckResult] = []

    def run_stack_checks() -> str:
        stack = Stack(name, session)
        topic_arn = stack.get_output(StackOutput.ALARM_TOPIC)
        stack_checks.append(check_alarms(account, topic_arn))
        try:
            stack_checks[:0] = msgspec.json.decode(
                stack.invoke_sweep_function({"command": "doctor"}), type=DoctorReport
            ).checks
        except (FadebreakerError, msgspec.DecodeError) as error:
            stack_checks[:0] = run_function_checks(create_doctor_target(stack.get_settings(), session))
            if isinstance(error, msgspec.DecodeError):
                return "checked with your credentials, because the sweep function's response has no checks"
            if error.__cause__:  # an AWS error concerns the caller, not the function
                return f"checked with your credentials, because of an error in invoking {error}"
            raise CheckFailedError(
                f"{error}; check the sweep function's log, and that this version of fadebreaker is deployed"
            ) from None
        return f"{name} was checked from inside its sweep function"

    credentials_check = check_credentials(account.describe_caller)
    return [credentials_check, run_check("stack", run_stack_checks), *stack_checks]
