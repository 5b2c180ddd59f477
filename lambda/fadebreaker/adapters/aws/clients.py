"""AWS sessions, client timeouts and retries, and the translation of AWS errors."""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast, override

import botocore.session
import msgspec
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, InvalidRegionError, ProfileNotFound
from botocore.loaders import JSONFileLoader, Loader
from botocore.utils import parse_timestamp
lazy from boto3 import Session
lazy from botocore.client import BaseClient

from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError


class _ModelFileLoader(JSONFileLoader):
    """Decodes botocore's service models with msgspec, several times faster than its own decoder."""

    @override
    def load_file(self, file_path: str) -> Any:
        with suppress(FileNotFoundError):
            return msgspec.json.decode(Path(f"{file_path}.json").read_bytes())
        with suppress(FileNotFoundError):
            return msgspec.json.decode(gzip.decompress(Path(f"{file_path}.json.gz").read_bytes()))
        return None


class _ModelLoader(Loader):
    @override
    def list_available_services(self, type_name: str) -> list[str]:
        """The base method searches 400 directories per `type_name`. A missing file still raises later."""
        return os.listdir(self.BUILTIN_DATA_PATH)  # noqa: PTH208


class _ClientSession(botocore.session.Session):
    client = botocore.session.Session.create_client

    @property
    def region_name(self) -> Any:
        return self.get_config_variable("region")


def _parse_timestamp(value: Any) -> datetime:
    """Read the two usual forms without botocore's parser, whose import of dateutil takes 15 ms."""
    with suppress(ValueError, OverflowError):
        if not isinstance(value, str):
            return datetime.fromtimestamp(value, UTC)
        if value.endswith(("Z", "+00:00")):
            return datetime.fromisoformat(value)
    return parse_timestamp(value)


def create_session(profile: str | None = None, region: str | None = None) -> Session:
    """Return a session with only `client` and `region_name`. Importing boto3 would slow every start."""
    session = _ClientSession(profile=profile)
    session.register_component("data_loader", _ModelLoader(file_loader=_ModelFileLoader()))
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_timestamp)
    if region:
        session.set_config_variable("region", region)
    with translate_aws_errors("AWS settings"):
        session.get_scoped_config()  # raises if the profile does not exist
    return cast("Session", session)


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


def register_json_serializer(client: BaseClient) -> None:
    """Encode the items of DynamoDB writes with msgspec. Both write JSON, with Base64 for binary values."""

    def remove_items(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
        context["original_params"] = dict(params)
        # One item stays for the endpoint rules, which read its table's name.
        if "TransactItems" in params:
            params["TransactItems"] = params["TransactItems"][:1]
        else:
            params["RequestItems"] = {table: items[:1] for table, items in params["RequestItems"].items()}

    def restore_items(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
        # The serialized body adds what botocore generates, such as the idempotency token.
        params["body"] = msgspec.json.encode(msgspec.json.decode(params["body"]) | context["original_params"])

    for operation in ("BatchWriteItem", "TransactWriteItems"):
        client.meta.events.register(f"before-parameter-build.*.{operation}", remove_items)
        client.meta.events.register(f"before-call.*.{operation}", restore_items)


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
def translate_aws_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (InvalidRegionError, ProfileNotFound) as error:
        raise InvalidInputError(f"{what}: {error}") from error
    except (BotoCoreError, ClientError) as error:
        raise ServiceUnavailableError(f"{what}: {error}") from error
