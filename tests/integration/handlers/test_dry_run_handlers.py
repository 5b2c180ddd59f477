"""The Lambda entry points with `dry_run` set."""

import json
import random
from contextlib import suppress
from unittest.mock import patch

import pytest

from fadebreaker import handler
from fadebreaker.common.errors import FadebreakerError, InvalidInputError
from fadebreaker.common.timestamps import HOUR
from fadebreaker.config.metric_catalog import PREFIX
from fadebreaker.services.commands.registry import COMMANDS
from fadebreaker.services.records import Transaction
from tests.support.cron import DynamoCronTable
from tests.support.dynamodb import FakeServiceError
from tests.support.environment import ROOT
from tests.support.factories import NOW, make_address, make_orders
from tests.support.functions import deploy_functions
from tests.support.harness import FILLERS
from tests.support.order_files import format_message

EVENTS = {path.stem: json.loads(path.read_text()) for path in (ROOT / "examples/events").glob("*.json")}
READ_OPERATIONS = ("BatchGetItem", "DescribeTable", "GetItem", "Query", "Scan")
FAULT_CODES = ("AccessDeniedException", "ProvisionedThroughputExceededException", "ValidationException")


@pytest.fixture
def functions():
    with deploy_functions(dry_run=True) as functions:
        functions.load(make_orders(faded=4))
        yield functions


def test_sweep_emits_only_health_metrics_and_logs_no_block(functions):
    result = functions.invoke({})

    assert (result["outcome"], result["fillers"][0]["action"]) == ("dry_run", "block")
    assert f"{PREFIX}HEARTBEAT" in functions.metrics
    assert not any("BLOCKS" in name or "acme" in name for name in functions.metrics)
    assert '"message":"block"' not in functions.output
    assert '"would_block":["acme"]' in functions.output


def test_sweep_leaves_enforced_state_empty(functions):
    functions.invoke({})

    fleet_record = functions.store.get_fleet_record()
    assert (fleet_record.last_run, fleet_record.blocks_started) == (None, 0)
    assert (functions.store.list_records(), functions.store.list_events(None)) == ({}, [])


def test_status_shows_own_run_and_blocks(functions):
    functions.invoke({})

    status = functions.invoke(EVENTS["status"])

    assert (status["last_run"], status["fillers"][0]["blocked_until"]) == (NOW, NOW + 900)
    assert status["dry_run"]
    assert status["message"].startswith("Dry run")


def test_compare_event_lists_block_of_dry_run(functions):
    functions.invoke({})

    (entry,) = functions.invoke(EVENTS["compare"])["only_shadow"]

    assert (entry["filler"], entry["start"], entry["cause"]) == ("acme", NOW, "never-filled orders")


@pytest.mark.parametrize(
    "name", ["block", "maintenance", "unblock", "exempt", "retire", "excuse", "stop", "resume"]
)
def test_state_changing_event_is_rejected(functions, name):
    with pytest.raises(InvalidInputError, match="dry_run = true"):
        functions.invoke(EVENTS[name])

    assert functions.dynamodb.calls["TransactWriteItems"] == 0


@pytest.mark.parametrize("event", [EVENTS["status"], EVENTS["log"], {"command": "excuse", "list": True}])
def test_read_only_event_succeeds(functions, event):
    assert functions.invoke(event)["message"]


def test_store_of_cron_table_rejects_every_write(functions):
    store = handler.get_breaker(is_live_handler=False).context.cron.rows

    with pytest.raises(InvalidInputError, match="read-only"):
        store.commit(Transaction(new_block_count=1))
    with pytest.raises(InvalidInputError, match="read-only"):
        store.put_messages([("acme", order) for order in make_orders(faded=1)], ttl_seconds=60)


@pytest.mark.parametrize("seed", range(3))
def test_dry_run_writes_only_its_own_tables_under_random_events_and_faults(seed):
    generator, write_requests, orders = random.Random(seed), [], []

    def inject_fault(operation, request):
        if generator.random() < 0.03:
            raise FakeServiceError(generator.choice(FAULT_CODES))

    def record_request(operation, request):
        if operation not in READ_OPERATIONS:
            write_requests.append(json.dumps(request))
        inject_fault(operation, request)

    # The configuration rejects `live` with `dry_run`; the stores must not depend on that.
    with (
        deploy_functions(dry_run=True, live=True) as functions,
        patch("time.sleep"),
    ):
        dynamodb, tables = functions.dynamodb, functions.tables
        # Rows that an enforcing sweep would repair (milliseconds) or transfer (an id without addresses).
        cron_table = DynamoCronTable(functions.client, tables.state)
        rows = {
            "acme": {"blockUntilTimestamp": (NOW + 60) * 1000},
            make_address("bolt"): {"consecutiveBlocks": 3},
        }
        cron_table.write_rows(rows)
        assert COMMANDS.keys() <= EVENTS.keys()
        events = [*EVENTS.values(), {"command": "unblock", "all": True}, {"command": "doctor"}, *[{}] * 8]
        dynamodb.before, dynamodb.after = record_request, inject_fault
        dynamodb.leaves_unprocessed = lambda: generator.random() < 0.1
        for event in generator.sample(events, len(events)):
            functions.now += generator.choice([1, 600, HOUR])
            fades = make_orders(generator.choice(FILLERS), faded=3, ending=functions.now - 5)
            functions.load(orders := [*orders, *fades])
            with suppress(FadebreakerError):
                functions.deliver_messages([format_message(order) for order in fades])
            with suppress(FadebreakerError):
                functions.invoke(event)

    other_tables = (tables.state, tables.directory, tables.operations, tables.outcomes, tables.shadow)
    assert [table for table in other_tables if any(table in request for request in write_requests)] == []
    assert write_requests
    assert functions.metrics[f"{PREFIX}HEARTBEAT"]
