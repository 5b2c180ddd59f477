"""DynamoDB reads and writes that cover every page and every unprocessed key."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, Literal
lazy from concurrent.futures import ThreadPoolExecutor

lazy from mypy_boto3_dynamodb import DynamoDBClient

from fadebreaker.adapters.aws.clients import translate_aws_errors
from fadebreaker.common.retry import ThrottledError, retry_when_throttled

type Item = dict[str, Any]

_MAX_GET_COUNT = 100
_MAX_WRITE_COUNT = 25
_WRITE_THREAD_COUNT = 4


def iterate_items(
    client: DynamoDBClient, operation: Literal["query", "scan"], **request: Any
) -> Iterator[Item]:
    with translate_aws_errors(f"DynamoDB table {request['TableName']}"):
        while True:
            page = getattr(client, operation)(**request)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]


def get_items(client: DynamoDBClient, table: str, keys: Sequence[Item]) -> list[Item]:
    items: list[Item] = []
    pending_keys: Any

    def get_pending_items() -> None:
        nonlocal pending_keys
        response = client.batch_get_item(RequestItems={table: {"Keys": pending_keys, "ConsistentRead": True}})
        items.extend(response["Responses"].get(table, []))
        if unprocessed := response.get("UnprocessedKeys", {}).get(table):
            pending_keys = unprocessed["Keys"]
            raise ThrottledError(
                f"BatchGetItem on table {table} still had {len(pending_keys)} unprocessed keys"
            )

    with translate_aws_errors(f"DynamoDB table {table}"):
        for batch in batched(keys, _MAX_GET_COUNT, strict=False):
            pending_keys = list(batch)
            retry_when_throttled(get_pending_items)
    return items


def put_items(client: DynamoDBClient, table: str, items: Sequence[Item]) -> None:
    _write_batches(client, table, [{"PutRequest": {"Item": item}} for item in items])


def delete_items(client: DynamoDBClient, table: str, keys: Sequence[Item]) -> None:
    _write_batches(client, table, [{"DeleteRequest": {"Key": key}} for key in keys])


def _write_batches(client: DynamoDBClient, table: str, requests: Sequence[Item]) -> None:
    """Several batches are written concurrently, and so in no particular order."""
    batches = list(batched(requests, _MAX_WRITE_COUNT, strict=False))
    with translate_aws_errors(f"DynamoDB table {table}"):
        if len(batches) == 1:
            _write_batch(client, table, batches[0])
        elif batches:
            with ThreadPoolExecutor(_WRITE_THREAD_COUNT) as executor:
                list(executor.map(partial(_write_batch, client, table), batches))


def _write_batch(client: DynamoDBClient, table: str, requests: Sequence[Item]) -> None:
    pending_requests: Any = list(requests)

    def write_pending_items() -> None:
        nonlocal pending_requests
        response = client.batch_write_item(RequestItems={table: pending_requests})
        if pending_requests := response.get("UnprocessedItems", {}).get(table):
            raise ThrottledError(
                f"BatchWriteItem on table {table} still had {len(pending_requests)} unprocessed items"
            )

    retry_when_throttled(write_pending_items)
