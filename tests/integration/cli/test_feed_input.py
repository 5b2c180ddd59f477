"""`run` and `backtest` on the order service's feeds, and on items of the `PostedOrders` table."""

import gzip
import json
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import boto3
import pytest
from boto3.dynamodb.types import TypeSerializer
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fadebreaker.adapters.formats.order_files import write_order_file
from fadebreaker.adapters.formats.order_schema import ALL_COLUMNS
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.cli import main
from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.extract import OutcomeSelector
from tests.support.factories import NOW, ZERO_ADDRESS, make_address, make_order, make_order_hash, make_orders
from tests.support.moto_server import run_moto_server
from tests.support.order_service import FakeOrderService

ACME = make_address("acme")
FEEDS = ("posted", "fills")
FADE = ("--unfilled-orders", "fade")


def add_hashes(orders):
    return [replace(order, order_hash=make_order_hash(order.quote_id)) for order in orders]


# Another filler's fills show that the fills feed covers these three hours.
MARKET = add_hashes(make_orders("bolt", clean=35, every=5 * MINUTE, ending=NOW - 4 * MINUTE))
ORDERS = add_hashes(make_orders(clean=10, faded=4, ending=NOW - 90 * MINUTE))


def make_posted_record(order):
    record = {
        "quoteId": order.quote_id,
        "orderHash": order.order_hash,
        "createdAt": str(order.posted_at),
        "deadline": order.deadline,
        "chainId": order.chain_id,
        "filler": "0x" + order.address[2:].upper(),
        "orderType": order.order_type,
        "inputStartAmount": "1" + "0" * 30,
        "startTime": order.decay_start,
        "startBlock": order.decay_start_block,
    }
    return {key: value for key, value in record.items() if value}


def make_outcome_record(order):
    record = {"orderHash": order.order_hash, "quoteId": order.quote_id, "orderType": order.order_type}
    if not order.is_filled:
        return record | {"orderStatus": order.status}
    return record | {
        "orderStatus": "filled",
        "exclusiveFiller": order.address,
        "filler": make_address("executor"),
        "fillTimestamp": order.fill_time,
        "blockNumber": order.fill_block or 20_000_000,
        "fillTimeBlocks": -1,
        "logTime": str(order.fill_time + 5),
    }


def build_objects(orders, separator="\n", buffer_start=0):
    """An object holds five minutes of records, and lies under the hour in which those began."""
    records = defaultdict(list)
    for order in orders:
        rows = [("posted", order.posted_at, make_posted_record(order))]
        if order.is_filled or order.status:
            rows.append(("fills", (order.fill_time or order.deadline) + 5, make_outcome_record(order)))
        for feed, time, record in rows:
            start = time - (time - buffer_start) % (5 * MINUTE)
            records[f"{feed}/{datetime.fromtimestamp(start, UTC):%Y/%m/%d/%H}/stream-{start}"].append(record)
    return {key: separator.join(map(json.dumps, values)) for key, values in records.items()}


def write_files(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        assert main(list(arguments)) == status, capsys.readouterr()
        return capsys.readouterr()

    return run_command


@pytest.fixture
def count_fades(run_cli):
    def run_sweep(*arguments, filler=ACME):
        """Return the filler's fade count and order count."""
        output = run_cli("run", "--now", str(NOW), "--json", "--orders", *arguments).out
        (row,) = [row for row in json.loads(output)["fillers"] if row["filler"] == filler]
        return row["fades"], row["orders"]

    return run_sweep


@pytest.mark.parametrize("separator", ["\n", ""])
@pytest.mark.parametrize(("rule", "expected_counts"), [("fade", (4, 14)), ("ignore", (0, 10))])
def test_run_joins_feeds(count_fades, separator, rule, expected_counts):
    write_files(build_objects(MARKET + ORDERS, separator))

    assert count_fades(*FEEDS, "--unfilled-orders", rule) == expected_counts


def test_backtest_of_two_s3_prefixes_equals_that_of_order_file(run_cli, monkeypatch):
    write_order_file(Path("orders.csv"), MARKET + ORDERS, ALL_COLUMNS)
    expected_document = json.loads(run_cli("backtest", "orders.csv", "--json").out)
    with run_moto_server() as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", url)
        client = boto3.Session().client("s3", region_name="us-east-1")
        for bucket in FEEDS:
            client.create_bucket(Bucket=bucket)
        for path, body in build_objects(MARKET + ORDERS, "").items():
            bucket, _, key = path.partition("/")
            client.put_object(Bucket=bucket, Key=key, Body=body)

        output = run_cli("backtest", "s3://posted/2026/08/", "s3://fills/2026/08/", *FADE, "--json")

    assert json.loads(output.out) == expected_document
    assert "Unfilled orders scored as fades, unconfirmed by an order service: 4" in output.err


def test_run_times_fills_by_decay_start_and_block_number(count_fades):
    v3_fields = {"order_type": "Dutch_V3", "decay_start": None, "decay_start_block": 100}
    orders = [make_order(fill_block=block, **v3_fields) for block in (99, 100, 101, -1)]
    late_fill = make_order(fill_time=NOW - 610)
    orders += [late_fill, replace(late_fill, quote_id="untimed", fill_block=-1)]
    write_files(build_objects(MARKET + add_hashes(orders)))

    assert count_fades(*FEEDS, *FADE) == (2, 6)


@pytest.mark.parametrize(
    "fields",
    [
        {"status": OrderStatus.CANCELLED},
        {"quote_id": ""},
        {"order_hash": ""},
        {"address": ZERO_ADDRESS},
        {"order_type": "Priority", "decay_start": None},
        {"order_type": "Limit", "deadline": 2**53},
        {"chain_id": 8453},  # the feed has no later fill on it
        {"posted_at": NOW - 6 * MINUTE, "decay_start": None, "deadline": NOW - 5 * MINUTE},
        {"posted_at": NOW - 5 * HOUR, "decay_start": None, "deadline": NOW - 5 * HOUR + 60},
    ],
    ids=str,
)
def test_run_scores_no_fade_without_evidence(run_cli, count_fades, fields):
    orders = [order if order.is_filled else replace(order, **fields) for order in ORDERS]
    write_files(build_objects(MARKET + orders))

    assert count_fades(*FEEDS, *FADE) == (0, 10)
    assert count_fades(*FEEDS, *FADE, filler=make_address("bolt")) == (0, 35)


def test_run_ignores_repeated_records_and_fills_without_posted_record(count_fades):
    objects = build_objects(MARKET + ORDERS)
    cancellation = make_outcome_record(replace(ORDERS[0], fill_time=None, status=OrderStatus.CANCELLED))
    orphan = make_outcome_record(*add_hashes([make_order(fill_time=NOW - 601)]))
    write_files(objects | {"copy": "".join(objects.values()) + json.dumps(cancellation) + json.dumps(orphan)})

    assert count_fades(".", *FADE) == (4, 14)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sets(st.integers(19, 23), max_size=3), st.integers(0, 5 * MINUTE), st.integers(0, 2 * HOUR))
def test_read_orders_finds_no_fade_whichever_hours_of_fills_are_missing(
    tmp_path_factory, missing_hours, buffer_start, delivery_lag
):
    orders = add_hashes(make_orders(clean=400, every=44))
    directory = tmp_path_factory.mktemp("feeds")
    contents = {
        directory / key: content
        for key, content in build_objects(orders, buffer_start=buffer_start).items()
        if key.startswith("posted")
        or (int(key.split("/")[4]) not in missing_hours and int(key[-10:]) < NOW - delivery_lag)
    }
    write_files(contents | {directory / "cancelled": json.dumps(make_outcome_record(orders[0]))})

    actual_orders = read_orders(*contents, directory / "cancelled", selector=OutcomeSelector(None, "fade"))

    assert actual_orders
    assert all(order.is_filled for order in actual_orders)


def test_commands_fetch_missing_outcomes_once_from_order_service(run_cli, count_fades):
    write_files(build_objects(MARKET + ORDERS))
    write_order_file(Path("overlap.csv"), ORDERS[:1])  # the backtest then reads its input twice
    with FakeOrderService() as service:
        service.set_order_status(ORDERS[10], "expired")
        service.set_order_status(ORDERS[11], "filled", fillBlock=-1)
        service.set_order_status(ORDERS[12], "insufficient-funds")

        output = run_cli("backtest", *FEEDS, "overlap.csv", "--order-service-url", service.url)
        requested_hashes = [*hashes for hashes in service.requests]

        assert count_fades(*FEEDS, "--order-service-url", service.url) == (1, 12)
    assert sorted(requested_hashes) == sorted(order.order_hash for order in ORDERS[10:])
    assert "no final answer from an order service: 1" in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (FEEDS, "which record no expiries; give `run` or `backtest` --order-service-url URL"),
        (("posted", *FADE), "only one of the order service's two feeds; add the path of its fills"),
        (("fills", *FADE), "add the path of its posted orders"),
        ((*FEEDS, *FADE, "--order-service-url", "http://127.0.0.1/"), "--unfilled-orders is not allowed"),
        (("orders.csv", "--unfilled-orders", "ignore"), "apply only to the order service's feeds"),
        ((*FEEDS, "bad-posted", *FADE), "bad-posted: line 1: column createdAt: 'soon' is not a time"),
        ((*FEEDS, "bad-fill", *FADE), "bad-fill: line 1: column orderHash: '0x1' is not an order hash"),
    ],
)
@pytest.mark.parametrize("command", [("backtest",), ("run", "--orders")])
def test_command_names_cause_of_unusable_feeds(run_cli, command, arguments, message):
    invalid_objects = {
        "bad-posted": json.dumps(make_posted_record(ORDERS[0]) | {"createdAt": "soon"}),
        "bad-fill": json.dumps(make_outcome_record(ORDERS[0]) | {"orderHash": "0x1"}),
    }
    write_files(build_objects(ORDERS) | invalid_objects)
    write_order_file(Path("orders.csv"), ORDERS)

    assert message in run_cli(*command, *arguments, status=2).err


def make_item(order, outcome):
    attributes = {
        "orderHash": order.order_hash,
        "quoteId": order.quote_id,
        "orderType": order.order_type,
        "filler": "acme",
        "fillerAddress": order.address,
        "postedAt": order.posted_at,
        "deadline": order.deadline,
        "decayStartTime": order.decay_start,
        "outcome": outcome,
        "fillTimestamp": order.fill_time,
        "faded": outcome == "EXPIRED",
    }
    return TypeSerializer().serialize(attributes)["M"]


OUTCOMES = ["FILLED"] * 10 + ["EXPIRED", "CANCELLED", "PENDING", "UNRESOLVED"]
ITEMS = list(map(make_item, ORDERS, OUTCOMES, strict=True))


def format_page(items, *, sort_keys=False, **fields):
    page = {"Items": items, "Count": len(items), "ScannedCount": len(items), "ConsumedCapacity": None}
    return json.dumps(page | fields, indent=4, sort_keys=sort_keys) + "\n"


EXPORT = "items/AWSDynamoDB/01785801600000-a1b2c3d4"
ITEM_FILES = {
    "scan": {"items": format_page(ITEMS)},
    "large scan": {"items": format_page(ITEMS * 60, sort_keys=True)},
    "page files": {
        "items/1.json": format_page(ITEMS[:5], NextToken="token"),
        "items/2.json": format_page(ITEMS[5:], LastEvaluatedKey={"orderHash": {"S": "0x"}}),
        "items/3.json": format_page([]),
    },
    "appended pages": {"items": format_page(ITEMS[:5], NextToken="token") + format_page(ITEMS[5:])},
    "bare items": {"items": "\n".join(map(json.dumps, ITEMS))},
    "export": {
        f"{EXPORT}/_started": "",
        f"{EXPORT}/manifest-summary.json": '{"outputFormat": "DYNAMODB_JSON"}',
        f"{EXPORT}/manifest-summary.md5": "digest",
        f"{EXPORT}/manifest-files.checksum": "digest",
        f"{EXPORT}/manifest-files.json": "\n".join(
            json.dumps({"dataFileS3Key": f"{EXPORT}/data/{name}.json.gz"}) for name in "ab"
        ),
        f"{EXPORT}/data/a.json.gz": gzip.compress(
            "\n".join(json.dumps({"Item": item}) for item in ITEMS).encode()
        ),
        f"{EXPORT}/data/b.json.gz": gzip.compress(b""),
    },
}


@pytest.mark.parametrize("contents", ITEM_FILES.values(), ids=ITEM_FILES)
def test_commands_read_items_and_omit_unresolved_ones(run_cli, count_fades, contents):
    write_files(contents)

    assert count_fades("items", filler="acme") == count_fades("items", *FADE, filler="acme") == (1, 11)
    assert "no final answer from an order service: 2" in run_cli("backtest", "items").err


def test_run_resolves_pending_items_with_order_service(count_fades):
    write_files(ITEM_FILES["scan"])
    with FakeOrderService() as service:
        service.set_order_status(ORDERS[12], "expired")
        service.set_order_status(ORDERS[13], "filled", fillBlock=-1)

        assert count_fades("items", "--order-service-url", service.url, filler="acme") == (2, 13)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_page(ITEMS, NextToken="token"), "the input lacks its last page"),
        (format_page(ITEMS).partition("]")[0], "the file ends inside the Items array"),
        (format_page([{"pk": {"S": ACME}}]), "line 3: not a PostedOrders item: it lacks orderHash"),
        (format_page([ITEMS[0] | {"deadline": NOW}]), "line 3: not an item in DynamoDB JSON"),
        (
            format_page([ITEMS[0] | {"deadline": {"N": "1"}}]),
            "line 3: column deadline: '1' is not a plausible",
        ),
    ],
    ids=range(5),
)
def test_backtest_names_cause_of_unusable_items(run_cli, text, message):
    write_files({"items": text})

    assert message in run_cli("backtest", "items", status=2).err
