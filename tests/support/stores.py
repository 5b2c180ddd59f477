"""Fixtures that provide a harness on SQLite, on the fake DynamoDB, or on each in turn."""

from contextlib import ExitStack, closing

import pytest
lazy import boto3

from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
from tests.support.harness import BreakerHarness
from tests.support.moto_server import run_moto_server
lazy from fadebreaker.adapters.aws.clients import build_client_config
lazy from fadebreaker.adapters.stores.dynamodb import DynamoStore
lazy from tests.support.dynamodb import FakeDynamoDB, create_tables


def create_dynamodb_client(url):
    return boto3.client("dynamodb", endpoint_url=url, config=build_client_config())


def make_dynamodb_harness(client):
    tables = create_tables(client)
    harness = BreakerHarness(DynamoStore(client, tables), DynamoStore(client, tables, shadow=True))
    harness.client, harness.tables = client, tables

    def write_raw_attributes(filler, **attributes):
        key = {"hash": {"S": filler}}
        item = client.get_item(TableName=tables.state, Key=key).get("Item", key)
        item |= {
            name: {"S" if isinstance(value, str) else "N": str(value)} for name, value in attributes.items()
        }
        client.put_item(TableName=tables.state, Item=item)

    harness.write_raw_attributes = write_raw_attributes
    return harness


def make_sqlite_harness(file):
    harness = BreakerHarness(SqliteStore(file), SqliteStore(file, shadow=True))

    def write_raw_attributes(filler, **attributes):
        with file.open_transaction() as database:
            database.execute("INSERT OR IGNORE INTO fillers (hash) VALUES (?)", (filler,))
            for name, value in attributes.items():
                database.execute(f"UPDATE fillers SET {name} = ? WHERE hash = ?", (value, filler))

    harness.write_raw_attributes = write_raw_attributes
    return harness


@pytest.fixture(scope="session")
def moto_url():
    with run_moto_server() as url:
        yield url


@pytest.fixture
def fake_dynamodb():
    with FakeDynamoDB() as fake:
        yield fake


@pytest.fixture
def dynamodb_harness(fake_dynamodb):
    return make_dynamodb_harness(create_dynamodb_client(fake_dynamodb.url))


@pytest.fixture(params=["sqlite", "fake-dynamodb"])
def make_harness(request):
    """A factory of harnesses with empty stores. Parametrize it indirectly to add "moto"."""
    with ExitStack() as stack:
        if request.param == "sqlite":
            yield lambda: make_sqlite_harness(stack.enter_context(closing(StateFile(None))))
        else:
            is_moto = request.param == "moto"
            url = (
                request.getfixturevalue("moto_url")
                if is_moto
                else request.getfixturevalue("fake_dynamodb").url
            )
            client = stack.enter_context(closing(create_dynamodb_client(url)))
            yield lambda: make_dynamodb_harness(client)


@pytest.fixture
def harness_per_store(make_harness):
    return make_harness()


@pytest.fixture
def harness():
    with closing(StateFile(None)) as file:
        yield make_sqlite_harness(file)
