"""AWS sessions, client timeouts and retries, and the translation of AWS errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, InvalidRegionError, ProfileNotFound
from botocore.session import Session

from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError


def create_session(profile: str | None = None, region: str | None = None) -> Session:
    """A botocore session: importing boto3 takes about 50 ms more."""
    session = Session(profile=profile)
    if region := region or os.environ.get("AWS_REGION"):  # the AWS CLI reads AWS_REGION; botocore does not
        session.set_config_variable("region", region)
    with translate_aws_errors("AWS settings"):
        session.get_scoped_config()  # raises an error for an unknown profile or an invalid file
    return session


def create_client(session: Session, service: str, config: Config, region: str | None = None) -> Any:
    """The class is generated at run time, so the caller declares the client's type."""
    return session.create_client(service, region_name=region, config=config)


def register_json_parser(client: BaseClient) -> None:
    """Decode large DynamoDB and Data API results with msgspec: botocore visits each value in Python."""

    def parse_items(
        response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
    ) -> None:
        body = response_dict["body"]
        # Only binary values need botocore's parser, which decodes their Base64.
        if response_dict["status_code"] == 200 and not (is_dynamodb and (b'"B"' in body or b'"BS"' in body)):
            with suppress(msgspec.DecodeError):
                customized_response_dict.update(msgspec.json.decode(body))
                response_dict["body"] = b"{}"

    is_dynamodb = client.meta.service_model.service_name == "dynamodb"
    for operation in ("BatchGetItem", "Query", "Scan", "GetStatementResultV2"):
        client.meta.events.register(f"before-parse.*.{operation}", parse_items)


def build_client_config(*, read_timeout: int = 10, attempts: int = 6, validate: bool = True) -> Config:
    """`validate` checks each request against the service's model, which the service does again."""
    return Config(
        parameter_validation=validate,
        connect_timeout=3,
        read_timeout=read_timeout,
        retries={"mode": "standard", "total_max_attempts": attempts},
        tcp_keepalive=True,
    )


@contextmanager
def translate_aws_errors(resource_name: str) -> Iterator[None]:
    try:
        yield
    except (InvalidRegionError, ProfileNotFound) as error:
        raise InvalidInputError(f"{resource_name}: {error}") from error
    except (BotoCoreError, ClientError) as error:
        raise ServiceUnavailableError(f"{resource_name}: {error}") from error
