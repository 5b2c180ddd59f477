"""Deploys a synthesized template into this process: DynamoDB on moto, the other services as fakes."""

import io
import json
import os
import re
import threading
import time
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import batched
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

import boto3
import duckdb
from boto3.dynamodb.types import TypeSerializer
from botocore import xform_name
from botocore.client import BaseClient
from moto import mock_aws

from tests.contract.cli_runner import STACK_OPTIONS, run_json_command
from tests.contract.orders import DAY, NOW, write_order_file
from tests.contract.stored_items import decode_item, encode_item
from tests.contract.synthesis import ORDER_SERVICE_URL

_HASH_KEY_SCHEMA = [{"AttributeName": "hash", "KeyType": "HASH"}]
_RESOLVER_DELAY_SECONDS = 3  # the order service is asked about the newer orders
_LAMBDA_CONTEXT = SimpleNamespace(
    aws_request_id="request-1",
    function_name="fadebreaker",
    memory_limit_in_mb=512,
    invoked_function_arn="arn:aws:lambda:us-east-2:123456789012:function:fadebreaker",
    get_remaining_time_in_millis=lambda: 280_000,
)
_WAREHOUSE_SCHEMA = """
    CREATE TABLE postedorders AS SELECT
        quoteId, orderHash, rfqFiller AS filler, orderType, postTimestamp::text AS createdat,
        deadline::text AS deadline, chainId, tokenIn, tokenOut, decayStartTime::text AS starttime
    FROM orders;
    CREATE TABLE archivedorders AS SELECT
        quoteId, orderHash, actualFiller AS filler, orderStatus, fillTimestamp::text AS filltimestamp,
        fillTimestamp::text AS logtime, fillTimeBlocks::integer AS filltimeblocks, chainId AS tokeninchainid
    FROM orders WHERE orderStatus IS NOT NULL
"""


class _OrderServiceHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hashes = parse_qs(urlsplit(self.path).query)["orderHashes"][0].split(",")
        entries = [_make_status_entry(self.server.orders[order_hash]) for order_hash in hashes]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"orders": entries}).encode())

    def log_message(self, *arguments):
        pass


def _make_status_entry(order):
    timing = {"fillBlock": 1, "fillTimestamp": order["fillTimestamp"]} if order["orderStatus"] else {}
    return {"orderHash": order["orderHash"], "orderStatus": order["orderStatus"] or "expired"} | timing


def _make_posted_order_row(order, filler, now):
    row = {name: order[name] for name in ("orderHash", "quoteId", "orderType", "tokenIn", "tokenOut")}
    row |= {name: order[name] for name in ("chainId", "deadline", "decayStartTime")}
    row |= {"filler": filler, "fillerAddress": order["rfqFiller"], "postedAt": order["postTimestamp"]}
    row["ttl"] = order["deadline"] + 2 * DAY
    if (resolved_at := order["deadline"] + _RESOLVER_DELAY_SECONDS) > now:
        return row | {"outcome": "PENDING", "pending": "PENDING"}
    entry = _make_status_entry(order)
    return row | entry | {"outcome": entry["orderStatus"].upper(), "resolvedAt": resolved_at}


class FakeDeployment:
    """Each table is named by its logical ID. A `_fake_<operation>` method replaces that AWS operation."""

    def __init__(self, template, scenario, order_service_url):
        self.now = NOW
        self.order_service_url = order_service_url
        self.queued_messages = []
        self._template = template
        self._scenario = scenario
        self._function_log = io.StringIO()
        self._dynamodb = boto3.client("dynamodb")
        self._statement_rows = []
        self._published_events = []
        self._notified_topics = []
        self._posted_order_rows = {}
        self._key_schemas = {
            name: table["KeySchema"] for name, table in self._find_resources("AWS::DynamoDB::Table").items()
        } | {"FillerCBTimestampsV2": _HASH_KEY_SCHEMA}
        for name, key_schema in self._key_schemas.items():
            self._create_table(name, key_schema)
        self._create_table("FillerAddress", [{"AttributeName": "pk", "KeyType": "HASH"}])
        self.put_items(
            "FillerAddress", [{"pk": key, "filler": value} for key, value in scenario.directory.items()]
        )
        self._create_posted_orders_table()

    def get_function_environment(self):
        functions = self._find_resources("AWS::Lambda::Function").values()
        return {
            name: _resolve_value(value).replace(ORDER_SERVICE_URL, self.order_service_url)
            for function in functions
            for name, value in function["Environment"]["Variables"].items()
        }

    def set_time(self, now):
        """Loads into each source the orders that it would have at `now`."""
        self.now = now
        orders, directory = self._scenario.orders, self._scenario.directory
        write_order_file(Path("orders.csv"), [order for order in orders if order["deadline"] <= now])
        if "posted orders" in self._scenario.configuration:
            rows = {
                order["orderHash"]: _make_posted_order_row(order, directory[order["rfqFiller"]], now)
                for order in orders
                if order["postTimestamp"] <= now
            }
            self.put_items(
                "PostedOrders", [row for key, row in rows.items() if row != self._posted_order_rows.get(key)]
            )
            self._posted_order_rows = rows

    def run_json_command(self, command):
        return run_json_command(command.format(target=STACK_OPTIONS, source=""))

    def invoke_handler(self, event):
        with redirect_stdout(self._function_log):
            from fadebreaker.handler import handler  # after the environment is set, as on Lambda

            return json.loads(json.dumps(handler(event, _LAMBDA_CONTEXT)))

    def invoke_live_handler(self, bodies):
        records = [
            {
                "messageId": f"message-{index}",
                "body": body,
                "eventSource": "aws:sqs",
                "attributes": {"SentTimestamp": f"{self.now}000", "ApproximateReceiveCount": "1"},
            }
            for index, body in enumerate(bodies)
        ]
        with redirect_stdout(self._function_log):
            from fadebreaker.handler import live_handler

            return live_handler({"Records": records}, _LAMBDA_CONTEXT)

    def invoke_stream_handler(self):
        """Delivers every stored item as a stream record, and returns what the handler published."""
        from fadebreaker.handler.notifications import stream_handler

        records = [
            {
                "eventName": "INSERT",
                "dynamodb": {"Keys": {"pk": item["pk"], "sk": item["sk"]}, "NewImage": item},
            }
            for table in self._key_schemas
            for item in self._dynamodb.scan(TableName=table)["Items"]
            if "sk" in item
        ]
        records.sort(key=lambda record: record["dynamodb"]["Keys"]["sk"]["S"])
        with redirect_stdout(self._function_log):
            stream_handler({"Records": records}, _LAMBDA_CONTEXT)
        return {"events": self._published_events, "notified topics": sorted(set(self._notified_topics))}

    def list_metrics(self):
        """The namespace, dimensions and unit of each series in the log's embedded-metric-format records."""
        lines = self._function_log.getvalue().splitlines()
        return {
            metric["Name"]: [
                directive["Namespace"],
                [[f"{name}={record[name]}" for name in names] for names in directive["Dimensions"]],
                metric.get("Unit", "None"),
            ]
            for record in (json.loads(line) for line in lines if '"_aws"' in line)
            for directive in record["_aws"]["CloudWatchMetrics"]
            for metric in directive["Metrics"]
        }

    def dump_items(self):
        return {"tables": {table: self._scan_table(table) for table in self._key_schemas}}

    def dump_rows(self):
        tables = [table for table, key_schema in self._key_schemas.items() if key_schema == _HASH_KEY_SCHEMA]
        return {table: self._scan_table(table) for table in tables}

    def restore_items(self, stored):
        for table, items in stored["tables"].items():
            self.put_items(table, map(encode_item, items))

    def put_items(self, table, items):
        requests = [{"PutRequest": {"Item": TypeSerializer().serialize(item)["M"]}} for item in items]
        for batch in batched(requests, 25, strict=False):
            self._dynamodb.batch_write_item(RequestItems={table: batch})

    def _scan_table(self, table):
        converters = {"S": str, "N": int, "B": bytes}
        return [
            decode_item(
                {
                    name: converters.get(value_type, repr)(value)
                    for name, typed_value in item.items()
                    for value_type, value in typed_value.items()
                }
            )
            for item in self._dynamodb.scan(TableName=table)["Items"]
        ]

    def _find_resources(self, resource_type):
        resources = self._template["Resources"].items()
        return {name: value["Properties"] for name, value in resources if value["Type"] == resource_type}

    def _create_table(self, name, key_schema):
        self._dynamodb.create_table(
            TableName=name,
            KeySchema=key_schema,
            AttributeDefinitions=[
                {"AttributeName": key["AttributeName"], "AttributeType": "S"} for key in key_schema
            ],
            BillingMode="PAY_PER_REQUEST",
        )

    def _create_posted_orders_table(self):
        types = {"orderHash": "S", "filler": "S", "pending": "S", "deadline": "N"}
        self._dynamodb.create_table(
            TableName="PostedOrders",
            KeySchema=[{"AttributeName": "orderHash", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": types[name]} for name in types],
            GlobalSecondaryIndexes=[
                {
                    "IndexName": f"{key}-deadline-index",
                    "KeySchema": [
                        {"AttributeName": key, "KeyType": "HASH"},
                        {"AttributeName": "deadline", "KeyType": "RANGE"},
                    ],
                    "Projection": {"ProjectionType": "ALL"},
                }
                for key in ("filler", "pending")
            ],
            BillingMode="PAY_PER_REQUEST",
        )

    def _fake_get_function_configuration(self, request):
        function = self._template["Resources"][request["FunctionName"]]["Properties"]
        limits = {name: function[name] for name in ("MemorySize", "Timeout")}
        return limits | {"Environment": {"Variables": self.get_function_environment()}}

    def _fake_list_subscriptions_by_topic(self, request):
        return {"Subscriptions": [{"SubscriptionArn": f"{request['TopicArn']}:1"}]}

    def _fake_publish(self, request):
        self._notified_topics.append(request["TopicArn"])
        return {"MessageId": "message-1"}

    def _fake_describe_stacks(self, request):
        outputs = [
            {"OutputKey": name, "OutputValue": _resolve_value(output["Value"])}
            for name, output in self._template["Outputs"].items()
        ]
        stack = {"StackName": request["StackName"], "CreationTime": datetime(2026, 1, 1, tzinfo=UTC)}
        return {"Stacks": [stack | {"Outputs": outputs}]}

    def _fake_get_caller_identity(self, request):
        return {"Arn": "arn:aws:iam::123456789012:user/operator"}

    def _fake_invoke(self, request):
        response = self.invoke_handler(json.loads(request["Payload"]))
        return {"StatusCode": 200, "Payload": io.BytesIO(json.dumps(response).encode())}

    def _fake_send_message_batch(self, request):
        self.queued_messages += [entry["MessageBody"] for entry in request["Entries"]]
        return {"Successful": [{"Id": entry["Id"]} for entry in request["Entries"]], "Failed": []}

    def _fake_put_events(self, request):
        for entry in request["Entries"]:
            detail = json.loads(entry["Detail"])
            detail["id"] = type(detail["id"]).__name__  # it has a random part
            self._published_events.append(entry | {"Time": str(entry.get("Time")), "Detail": detail})
        return {"FailedEntryCount": 0, "Entries": [{"EventId": "event-1"} for _ in request["Entries"]]}

    def _fake_execute_statement(self, request):
        parameters = {parameter["name"]: parameter["value"] for parameter in request["Parameters"]}
        sql = re.sub(r"(?<![:\w]):(?=[a-z])", "$", request["Sql"])
        with duckdb.connect() as warehouse:
            warehouse.execute("CREATE TABLE orders AS FROM read_csv('orders.csv', all_varchar = true)")
            warehouse.execute(_WAREHOUSE_SCHEMA)
            self._statement_rows = warehouse.execute(sql, parameters).fetchall()
        return {"Id": "statement-1", "Status": "FINISHED"}

    def _fake_describe_statement(self, request):
        return {"Id": request["Id"], "Status": "FINISHED"}

    def _fake_get_statement_result_v2(self, request):
        text = "".join(",".join(cell or "" for cell in row) + "\r\n" for row in self._statement_rows)
        return {"Records": [{"CSVRecords": text}], "TotalNumRows": len(self._statement_rows)}


def _resolve_value(value):
    match value:
        case {"Ref": logical_id} if "Topic" in logical_id:
            return f"arn:aws:sns:us-east-2:123456789012:{logical_id}"
        case {"Ref": logical_id} | {"Fn::GetAtt": [logical_id, _]}:
            return logical_id
        case {"Fn::Join": [separator, parts]}:
            return separator.join(map(_resolve_value, parts))
    return value


@contextmanager
def deploy_template(template, scenario):
    """Use it once per process, because the handlers cache their settings and clients."""
    make_api_call = BaseClient._make_api_call

    def route_api_call(client, operation, request):
        if client.meta.service_model.service_name in ("dynamodb", "secretsmanager"):
            return make_api_call(client, operation, request)
        return getattr(deployment, f"_fake_{xform_name(operation)}")(request)

    with (
        HTTPServer(("127.0.0.1", 0), _OrderServiceHandler) as order_service,
        patch.dict(os.environ),
        mock_aws(),
    ):
        # moto intercepts only requests that are addressed to AWS's own endpoints.
        os.environ.pop("AWS_ENDPOINT_URL", None)
        order_service.orders = {order["orderHash"]: order for order in scenario.orders}
        threading.Thread(target=order_service.serve_forever, daemon=True).start()
        deployment = FakeDeployment(template, scenario, f"http://127.0.0.1:{order_service.server_port}/")
        os.environ.update(deployment.get_function_environment())
        with (
            patch.object(BaseClient, "_make_api_call", route_api_call),
            patch.object(time, "time", lambda: float(deployment.now)),
        ):
            yield deployment
