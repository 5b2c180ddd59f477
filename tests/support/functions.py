"""The two handlers in this process, configured as deployed, with a clock that a test sets."""

import io
import json
import os
from collections import defaultdict
from contextlib import contextmanager, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
from msgspec.structs import replace

from fadebreaker import bootstrap, handler
from fadebreaker.adapters.publishers.logs import logger
from fadebreaker.adapters.sources.filler_directory import to_checksum_address
from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.config.settings import ENVIRONMENT_VARIABLE, RuntimeSettings, WarehouseSettings
from tests.support.data_api import FakeDataApi
from tests.support.dynamodb import FakeDynamoDB, create_tables
from tests.support.factories import NOW, make_address
from tests.support.harness import FILLERS
from tests.support.stores import create_dynamodb_client
from tests.support.warehouse import DuckWarehouse

_CONTEXT = SimpleNamespace(aws_request_id="test-request")


def make_sqs_event(bodies):
    return {
        "Records": [
            {"messageId": str(index), "body": body, "eventSource": "aws:sqs"}
            for index, body in enumerate(bodies)
        ]
    }


class InProcessHandlers:
    """Calls the Lambda entry points in this process, at the time `now`, and captures their log."""

    def __init__(self, now=NOW):
        self.now = now
        self.log = io.StringIO()

    @contextmanager
    def start(self, environment):
        """One execution environment: the handlers keep their settings and caches until it ends."""
        with (
            patch.dict(os.environ, environment),
            patch.object(bootstrap, "read_wall_clock", lambda: self.now),
            patch.object(logger.registered_handler, "stream", self.log),
        ):
            handler.get_breaker.cache_clear()
            try:
                yield self
            finally:
                handler.get_breaker.cache_clear()

    def invoke(self, event):
        with redirect_stdout(self.log):
            return handler.handler(event, _CONTEXT)

    def deliver_messages(self, bodies):
        with redirect_stdout(self.log):
            return handler.live_handler(make_sqs_event(bodies), _CONTEXT)

    @property
    def output(self):
        return self.log.getvalue()

    @property
    def metrics(self):
        """Every value emitted so far by name, from records that CloudWatch would accept."""
        values = defaultdict(list)
        for record in map(json.loads, self.output.splitlines()):
            for directive in record.get("_aws", {}).get("CloudWatchMetrics", []):
                assert (directive["Namespace"], directive["Dimensions"]) == ("Uniswap", [["Service"]])
                assert record["Service"] == "CircuitBreaker"
                assert len(directive["Metrics"]) <= 100
                for metric in directive["Metrics"]:
                    values[metric["Name"]] += record[metric["Name"]]
        return dict(values)


class Functions(InProcessHandlers):
    def __init__(self, dynamodb, api):
        super().__init__()
        self.dynamodb, self.api = dynamodb, api
        self.client = create_dynamodb_client(dynamodb.url)
        self.tables = create_tables(self.client)
        self.store = DynamoStore(self.client, self.tables)

    def add_dry_run_tables(self):
        created = create_tables(self.client)
        self.tables = replace(
            self.tables,
            dry_run_state=created.state,
            dry_run_operations=created.operations,
            dry_run_cron_state=created.shadow,
        )

    def register_fillers(self, *names, filler=None):
        self.put_directory_rows({make_address(name): filler or name for name in names})

    def put_directory_rows(self, directory):
        for address, filler in directory.items():
            item = {"pk": {"S": to_checksum_address(address)}, "filler": {"S": filler}}
            self.dynamodb.PutItem({"TableName": self.tables.directory, "Item": item})

    def load(self, orders):
        self.api.warehouse.load(orders)
        self.api.warehouse.mark_loaded(self.now)


@contextmanager
def deploy_functions(*, warehouse_timeout=120, unfilled_orders="fade", **settings):
    with FakeDynamoDB() as dynamodb, FakeDataApi(DuckWarehouse()) as api:
        functions = Functions(dynamodb, api)
        functions.register_fillers(*FILLERS)
        if settings.get("dry_run"):
            functions.add_dry_run_tables()
        warehouse = WarehouseSettings(cluster="test", timeout_seconds=warehouse_timeout)
        deployed = RuntimeSettings(
            tables=functions.tables, warehouse=warehouse, unfilled_orders=unfilled_orders, **settings
        )
        environment = api.environment | {
            "AWS_ENDPOINT_URL_DYNAMODB": dynamodb.url,
            ENVIRONMENT_VARIABLE: msgspec.json.encode(deployed).decode(),
        }
        with functions.start(environment):
            yield functions
