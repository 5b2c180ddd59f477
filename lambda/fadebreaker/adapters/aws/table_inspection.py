"""Compares DynamoDB tables with their expected schemas."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

lazy from mypy_boto3_dynamodb import DynamoDBClient

from fadebreaker.adapters.aws.clients import translate_aws_errors
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.config.table_schemas import SCHEMAS

_SCHEMA_ERROR_CODES = frozenset({"ResourceNotFoundException", "ValidationException", "ValidationError"})


def find_table_error(
    client: DynamoDBClient, role: str, name: str, *, requires_indexes: bool = True
) -> str | None:
    """Return the cause and the fix if the table does not match `SCHEMAS[role]`."""
    schema = SCHEMAS[role]
    subject = f"table {name} ({schema.setting or f'the {role} table of the stack'})"
    fix = f"correct {schema.setting}" if schema.setting else "restore the table, or deploy a new stack"
    with translate_aws_errors(subject):
        try:
            table: Mapping[str, Any] = client.describe_table(TableName=name)["Table"]
        except client.exceptions.ResourceNotFoundException:
            return f"{subject} does not exist in {client.meta.region_name}; {fix}"
    types = {
        attribute["AttributeName"]: attribute["AttributeType"] for attribute in table["AttributeDefinitions"]
    }

    def format_key(description: Mapping[str, Any]) -> str:
        keys = sorted(description["KeySchema"], key=lambda key: key["KeyType"])
        return ", ".join(f"{key['AttributeName']} ({types[key['AttributeName']]})" for key in keys)

    if (key := format_key(table)) != schema.key:
        return f"{subject} has the key {key}, not {schema.key}; {fix}"
    indexes = {index["IndexName"]: index for index in table.get("GlobalSecondaryIndexes", ())}
    for index_name, index_key in schema.indexes.items() if requires_indexes else ():
        index = indexes.get(index_name)
        if not index or format_key(index) != index_key or index["Projection"]["ProjectionType"] != "ALL":
            return f"{subject} has no index {index_name} on {index_key} that projects all attributes; {fix}"
    return None


def register_table_diagnostics(client: DynamoDBClient, tables: Mapping[str, str]) -> None:
    """Add the table, its setting and the cause to errors for which DynamoDB names none of them."""

    def append_diagnosis(parsed: dict[str, Any], event_name: str, **_: object) -> None:
        error = parsed.get("Error", {})
        codes = {failure.get("Code") for failure in (error, *parsed.get("CancellationReasons", ()))}
        if codes & _SCHEMA_ERROR_CODES and not event_name.endswith(".DescribeTable"):
            for role, name in tables.items():
                with suppress(ServiceUnavailableError):
                    if message := find_table_error(client, role, name):
                        error["Message"] = f"{error.get('Message', '').rstrip('.')}. Cause: {message}"

    client.meta.events.register("after-call.dynamodb", append_diagnosis)
