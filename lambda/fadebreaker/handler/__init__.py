"""The Lambda entry points. Each builds its `Breaker` once per cold start."""

# ruff: noqa: E402
import gc

# Before the other imports: garbage collection during them takes a seventh of a cold start.
gc.set_threshold(100_000)

import os
from functools import cache
from typing import Any

import msgspec
from stamina.instrumentation import set_on_retry_hooks
lazy from aws_lambda_powertools.utilities.typing import LambdaContext

from fadebreaker import bootstrap
from fadebreaker.adapters.aws.clients import create_session
from fadebreaker.breaker import DeployedBreaker
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.settings import ENVIRONMENT_VARIABLE, RuntimeSettings
from fadebreaker.handler.invocation import handle_invocation
lazy from fadebreaker.handler.sqs_batch import handle_sqs_batch

set_on_retry_hooks([])  # a retry is routine, so it is not logged


def handler(event: object, context: LambdaContext) -> dict[str, Any]:
    """Handle the schedule, manual runs and commands."""
    caller = f"Lambda request {context.aws_request_id}"
    return handle_invocation(event, get_breaker(is_live_handler=False), caller)


def live_handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    return handle_sqs_batch(event, get_breaker(is_live_handler=True))


def _read_settings() -> RuntimeSettings:
    try:
        return msgspec.json.decode(os.environ.get(ENVIRONMENT_VARIABLE, ""), type=RuntimeSettings)
    except msgspec.DecodeError as error:
        raise InvalidInputError(f"{ENVIRONMENT_VARIABLE}: {error}") from None


@cache
def get_breaker(*, is_live_handler: bool) -> DeployedBreaker:
    settings = _read_settings()
    context = bootstrap.create_deployed_context(settings, create_session(), is_live_handler=is_live_handler)
    gc.freeze()  # the SDK's models live as long as the function, so the collector need not traverse them
    return DeployedBreaker(context, settings)
