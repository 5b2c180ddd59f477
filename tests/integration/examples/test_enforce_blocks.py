"""Both example readers, on a state table that the Lambda handler wrote."""

import json
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat
from pathlib import Path

import boto3
import pytest
from botocore.config import Config

from fadebreaker.common.timestamps import HOUR, MINUTE
from tests.support.cron import DynamoCronTable
from tests.support.dynamodb import FakeServiceError, create_tables
from tests.support.environment import ROOT
from tests.support.factories import NOW, make_orders, make_policy
from tests.support.functions import deploy_functions
from tests.support.stores import create_dynamodb_client

EXAMPLE = runpy.run_path(str(ROOT / "examples/enforce_blocks.py"))
CHAIN_ID = 42161
FILLER_IDS = ["acme", "bolt", "new"]


class PythonReader:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch

    def connect(self, endpoint, table_name, *, uses_example_client=False):
        """The example's client has a timeout that a busy test machine can exceed."""
        self._monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", endpoint)
        config = Config(retries={"total_max_attempts": 1})
        client = (
            EXAMPLE["create_client"]() if uses_example_client else boto3.client("dynamodb", config=config)
        )
        self._block_list = EXAMPLE["BlockList"](client, table_name, clock=lambda: self._now)

    def filter_concurrently(self, filler_ids, chain_id, now, call_count):
        self._now = now
        with ThreadPoolExecutor(call_count) as pool:
            return list(
                pool.map(self._block_list.filter_allowed, [filler_ids] * call_count, repeat(chain_id))
            )


class TypeScriptReader:
    def __init__(self, process):
        self._process = process

    def connect(self, endpoint, table_name, *, uses_example_client=False):
        self._send_request(
            "create", endpoint=endpoint, tableName=table_name, usesExampleClient=uses_example_client
        )

    def filter_concurrently(self, filler_ids, chain_id, now, call_count):
        return self._send_request(
            "filter", fillerIds=filler_ids, chainId=chain_id, time=now, callCount=call_count
        )

    def _send_request(self, operation, **fields):
        print(json.dumps({"operation": operation, **fields}), file=self._process.stdin, flush=True)
        response = self._process.stdout.readline()
        assert response, "Node.js exited; it needs `npm ci --prefix examples`, which tests/run runs"
        return json.loads(response)


def filter_allowed(reader, filler_ids=FILLER_IDS, chain_id=CHAIN_ID, *, now=NOW):
    return reader.filter_concurrently(filler_ids, chain_id, now, 1)[0]


@pytest.fixture(scope="module")
def node_process():
    command = ["node", Path(__file__).with_name("block_list_driver.mjs")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def functions():
    """One sweep has blocked acme everywhere for 15 minutes, and bolt on `CHAIN_ID` for 4 hours."""
    with deploy_functions(policy=make_policy(chain_blocks=True)) as functions:
        functions.load(
            [
                *make_orders("acme", faded=3),
                *make_orders("bolt", clean=40, every=MINUTE),
                *make_orders("bolt", faded=6, every=MINUTE, chain_id=CHAIN_ID),
            ]
        )
        functions.api.warehouse.mark_loaded(NOW, chains=[CHAIN_ID])
        functions.invoke({})
        functions.dynamodb.calls.clear()
        yield functions


@pytest.fixture(params=["python", "typescript"])
def reader(request, functions, node_process, monkeypatch):
    reader = PythonReader(monkeypatch) if request.param == "python" else TypeScriptReader(node_process)
    reader.connect(functions.dynamodb.url, functions.tables.state)
    yield reader
    monkeypatch.undo()  # before `functions` restores the environment


def test_chain_block_applies_to_one_chain_and_whole_block_to_all(reader, functions):
    assert filter_allowed(reader) == ["new"]
    assert filter_allowed(reader, chain_id=1) == filter_allowed(reader, chain_id=None) == ["bolt", "new"]
    assert functions.dynamodb.calls == {"BatchGetItem": 1}


def test_projection_expression_returns_both_attributes_on_moto(reader, functions, moto_url):
    client = create_dynamodb_client(moto_url)
    table_name = create_tables(client).state
    for item in functions.client.scan(TableName=functions.tables.state)["Items"]:
        client.put_item(TableName=table_name, Item=item)
    reader.connect(moto_url, table_name)

    assert filter_allowed(reader) == ["new"]


def test_blocks_expire_without_a_write(reader):
    times = [NOW + 15 * MINUTE - 1, NOW + 15 * MINUTE, NOW + 4 * HOUR - 1, NOW + 4 * HOUR]

    assert [filter_allowed(reader, ["acme", "bolt"], now=now) for now in times] == [
        [],
        ["acme"],
        ["acme"],
        ["acme", "bolt"],
    ]


def test_unblock_takes_effect_after_cache_seconds(reader, functions):
    filter_allowed(reader)
    functions.invoke({"command": "unblock", "filler": "acme"})
    functions.invoke({"command": "unblock", "filler": "bolt", "chain": CHAIN_ID})

    assert filter_allowed(reader, now=NOW + 9) == ["new"]
    assert filter_allowed(reader, now=NOW + 10) == FILLER_IDS


def test_rows_that_the_cron_wrote_are_enforced(reader, functions):
    rows = {
        "blocked": {"blockUntilTimestamp": NOW + 60.5},
        "expired": {"blockUntilTimestamp": NOW - 60},
        "never-blocked": {"lastExaminedTimestamp": NOW},
    }
    DynamoCronTable(functions.client, functions.tables.state).write_rows(rows)

    assert filter_allowed(reader, list(rows), now=NOW + 60) == ["expired", "never-blocked"]


@pytest.mark.parametrize("value", [{"S": "soon"}, {"NULL": True}, {"M": {str(CHAIN_ID): {"S": "soon"}}}])
def test_malformed_chain_blocks_attribute_keeps_whole_block(reader, functions, value):
    for filler_id, end in (("acme", NOW + 60), ("bolt", 0)):
        item = {"hash": {"S": filler_id}, "blockUntilTimestamp": {"N": str(end)}, "chainBlocks": value}
        functions.client.put_item(TableName=functions.tables.state, Item=item)

    assert filter_allowed(reader) == ["bolt", "new"]


def test_blocks_are_enforced_with_more_than_100_and_repeated_ids(reader, functions):
    filler_ids = [f"filler-{index:03}" for index in range(250)]
    functions.register_fillers(*filler_ids)
    functions.invoke({"command": "block", "filler": filler_ids[::10], "for": "1h", "chain": CHAIN_ID})

    expected_ids = [filler_id for filler_id in filler_ids if filler_id not in filler_ids[::10]]
    assert filter_allowed(reader, [*filler_ids, "acme", "acme"]) == expected_ids


def test_concurrent_first_calls_share_one_read(reader, functions):
    assert reader.filter_concurrently(FILLER_IDS, CHAIN_ID, NOW, 5) == [["new"]] * 5
    assert functions.dynamodb.calls == {"BatchGetItem": 1}


@pytest.mark.parametrize(("unprocessed_count", "expected_ids"), [(2, []), (3, ["bolt"])])
def test_unprocessed_key_is_retried_twice(reader, functions, unprocessed_count, expected_ids):
    functions.dynamodb.leaves_unprocessed = chain([True] * unprocessed_count, repeat(False)).__next__

    assert filter_allowed(reader, ["bolt"]) == expected_ids


def test_read_error_keeps_known_blocks_and_allows_other_fillers(reader, functions):
    def fail_call(operation, request):
        raise FakeServiceError("InternalServerError", status=500)

    filter_allowed(reader, ["bolt"])
    functions.dynamodb.before = fail_call

    assert [filter_allowed(reader, now=NOW + 60) for _ in range(5)] == [["acme", "new"]] * 5
    assert functions.dynamodb.calls == {"BatchGetItem": 2}


def test_example_client_times_out_and_fails_open(reader, functions):
    functions.dynamodb.before = lambda operation, request: functions.dynamodb.closing.wait(30)
    reader.connect(functions.dynamodb.url, functions.tables.state, uses_example_client=True)

    assert filter_allowed(reader) == FILLER_IDS
