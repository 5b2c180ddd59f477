from threading import Barrier

import pytest

from fadebreaker.adapters.aws.clients import register_json_parser
from fadebreaker.adapters.aws.dynamodb_batch import iterate_items, put_items
from fadebreaker.common.errors import ServiceUnavailableError
from tests.support.dynamodb import FakeServiceError, create_tables
from tests.support.stores import create_dynamodb_client


def make_items(item_count):
    body = {"B": bytes(range(256))}
    return [{"pk": {"S": 'é "x"\n'}, "sk": {"S": f"{index:03}"}, "body": body} for index in range(item_count)]


@pytest.fixture
def client(fake_dynamodb):
    client = create_dynamodb_client(fake_dynamodb.url)
    register_json_parser(client)
    return client


@pytest.fixture
def table(client):
    return create_tables(client).operations


@pytest.mark.parametrize("body", [{"B": bytes(range(256))}, {"BS": [b"\xff"]}, {"S": '"B"'}, {"N": "-1.5"}])
def test_json_parser_returns_what_botocore_does(client, table, fake_dynamodb, body):
    nested = {"M": {"list": {"L": [{"NULL": True}, {"BOOL": False}, {"SS": ["é"]}]}}}
    items = [item | {"body": body, "nested": nested} for item in make_items(3)]
    put_items(client, table, items)
    keys = [{"pk": item["pk"], "sk": item["sk"]} for item in items]
    condition = {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": keys[0]["pk"]}}
    plain_client = create_dynamodb_client(fake_dynamodb.url)

    for operation, request in [
        ("scan", {"TableName": table, "Limit": 2}),
        ("query", {"TableName": table, **condition}),
        ("batch_get_item", {"RequestItems": {table: {"Keys": keys}}}),
    ]:
        actual, expected = (getattr(caller, operation)(**request) for caller in (client, plain_client))
        del actual["ResponseMetadata"], expected["ResponseMetadata"]
        assert actual == expected


def test_put_items_writes_batches_concurrently(client, table, fake_dynamodb):
    barrier = Barrier(2, timeout=5)
    fake_dynamodb.before = lambda operation, request: operation == "BatchWriteItem" and barrier.wait()

    put_items(client, table, make_items(50))

    assert len(list(iterate_items(client, "scan", TableName=table))) == 50


@pytest.mark.parametrize("operation", ["BatchWriteItem", "Scan"])
def test_error_in_a_thread_is_raised(client, table, fake_dynamodb, operation):
    def reject_later_requests(name, request):
        if name == operation and fake_dynamodb.calls[name] > 1:
            raise FakeServiceError("AccessDeniedException")

    def write_and_scan_items():
        put_items(client, table, make_items(60))
        list(iterate_items(client, "scan", TableName=table))

    fake_dynamodb.before, fake_dynamodb.page_bytes = reject_later_requests, 1000

    with pytest.raises(ServiceUnavailableError, match="AccessDeniedException"):
        write_and_scan_items()


def test_scan_returns_every_page_in_order(client, table, fake_dynamodb):
    put_items(client, table, items := make_items(20))
    fake_dynamodb.page_bytes = 1000

    assert list(iterate_items(client, "scan", TableName=table)) == items
    assert fake_dynamodb.calls["Scan"] == 5
