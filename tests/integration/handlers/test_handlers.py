"""The Lambda entry points, on loopback services."""

import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.config.metric_catalog import PREFIX
from fadebreaker.services.commands.registry import COMMANDS, parse_request
from tests.support.dynamodb import FakeServiceError
from tests.support.environment import ROOT
from tests.support.factories import NOW, make_order, make_order_hash, make_orders, make_policy
from tests.support.functions import deploy_functions
from tests.support.order_files import format_message
from tests.support.order_service import FakeOrderService

EVENTS = {path.stem: json.loads(path.read_text()) for path in (ROOT / "examples/events").glob("*.json")}


@pytest.fixture
def functions():
    with deploy_functions() as functions:
        functions.load(make_orders(clean=6, faded=4))
        yield functions


@pytest.fixture
def live():
    with deploy_functions(live=True) as functions:
        functions.load([])
        functions.invoke({})
        yield functions


@pytest.mark.parametrize(
    "event",
    [
        {},
        {"command": "run"},
        EVENTS["schedule"],
        EVENTS["schedule"] | {"replay-name": "backfill", "reason": {"code": 1}},
        {"key1": "value1", "key2": "value2", "key3": "value3"},
    ],
)
def test_scheduled_or_empty_event_runs_one_sweep_at_clock_time(functions, event):
    result = functions.invoke(event)

    assert (result["now"], result["fillers"][0]["action"]) == (NOW, "block")
    assert functions.metrics[f"{PREFIX}NEW_BLOCKS"] == functions.metrics[f"{PREFIX}HEARTBEAT"] == [1]
    assert functions.metrics[f"{PREFIX}FADE_RATE_acme"] == [5 / 30]
    assert json.loads(json.dumps(result))["counts"]["scored"] == 10


def test_preview_event_writes_nothing_and_emits_no_metric(functions):
    result = functions.invoke(EVENTS["dry-run"])

    assert result["fillers"][0]["action"] == "block"
    assert (functions.metrics, functions.dynamodb.calls["TransactWriteItems"]) == ({}, 0)


@pytest.mark.parametrize(("unfilled_orders", "expected_action"), [("fade", "block"), ("ignore", "none")])
def test_unfilled_orders_setting_decides_block_without_order_service(unfilled_orders, expected_action):
    with deploy_functions(unfilled_orders=unfilled_orders) as functions:
        functions.load(make_orders(clean=10, faded=3))

        assert functions.invoke({})["fillers"][0]["action"] == expected_action


def test_sweep_counts_fades_from_order_service_when_chain_has_no_fill():
    orders = [make_order(faded=True, chain_id=10, order_hash=make_order_hash(index)) for index in range(50)]
    with FakeOrderService() as service, deploy_functions(order_service_url=service.url) as functions:
        functions.load(orders)
        for order in orders:
            service.set_order_status(order, "expired")

        assert functions.invoke({})["fillers"][0]["action"] == "block"
        assert functions.metrics[f"{PREFIX}FADE_RATE_acme"] == [51 / 70]


def test_sweep_ignores_estimated_fill_blocks_of_v2_orders(functions):
    functions.load(make_orders(clean=10, fill_blocks=2))

    functions.invoke({})

    assert functions.metrics[f"{PREFIX}FADE_RATE_acme"] == [1 / 30]


def test_unenforced_orders_metric_counts_orders_posted_during_block(functions):
    functions.invoke({})
    functions.now = NOW + 800
    functions.load(
        [make_order(posted_at=NOW + offset, deadline=NOW + offset + 60) for offset in (100, 200, 300)]
    )

    functions.invoke({})

    assert functions.metrics[f"{PREFIX}UNENFORCED_ORDERS"] == [0, 2]


def test_sweep_blocks_nobody_when_archive_status_is_unknown():
    with deploy_functions() as functions:
        functions.load(make_orders(clean=98, faded=2))
        functions.api.warehouse.execute("UPDATE archivedorders SET orderstatus = 'settled'")

        assert [filler["action"] for filler in functions.invoke({})["fillers"]] == ["none"]
        assert functions.metrics[f"{PREFIX}INVALID_ORDERS"] == [98]


@pytest.mark.parametrize(
    "event",
    [
        {"dryrun": True},
        {"dry_run": "true"},
        {"comand": "stop"},
        {"command": "stpo"},
        {"command": None},
        {"command": "stop", "dry_run": True},
        EVENTS["schedule"] | {"dryRun": True},
        [],
        "stop",
    ],
)
def test_invalid_event_is_rejected_without_sweep(functions, event):
    with pytest.raises(InvalidInputError):
        functions.invoke(event)

    assert functions.api.operations == []
    assert functions.store.list_events(None, limit=1) == []


def test_maintenance_and_retirement_block_rows_and_emit_no_block_metric(functions):
    functions.load([*make_orders("acme", clean=3), *make_orders("bolt", clean=3)])
    functions.invoke(EVENTS["maintenance"] | {"from": NOW + 900})
    functions.invoke(EVENTS["retire"] | {"filler": "bolt"})
    functions.now += 600

    functions.invoke({})

    assert functions.store.get_record("acme").state.enforced_until == NOW + 900 + 3600
    assert functions.store.get_record("bolt").state.is_retired
    assert functions.metrics[f"{PREFIX}NEW_BLOCKS"] == functions.metrics[f"{PREFIX}ACTIVE_BLOCKS"] == [0]
    assert not [name for name in functions.metrics if name.endswith("bolt")]


def test_example_event_succeeds_for_every_command():
    with deploy_functions(shadow_policy=make_policy(threshold=0.2)) as functions:
        functions.load(make_orders(clean=6, faded=4))
        functions.invoke({})
        for name in COMMANDS:
            assert json.loads(json.dumps(functions.invoke(EVENTS[name])))["message"]

        entries = functions.store.list_events(None, limit=7)
    assert [entry.event for entry in entries] == [
        "resume",
        "stop",
        "excuse",
        "retire",
        "exempt",
        "unblock",
        "block",
    ]
    assert entries[0].by == "on-call via Lambda request test-request"


@pytest.mark.parametrize(("filler_count", "expected_series_count"), [(130, 130), (260, 150)])
def test_sweep_emits_valid_records_with_highest_rates_for_large_fleet(filler_count, expected_series_count):
    names = [f"filler-{index}" for index in range(filler_count)]
    with deploy_functions(charted_fillers=150) as functions:
        functions.register_fillers(*names)
        functions.load(
            [order for name in names for order in make_orders(name, clean=1, faded=int(name == names[-1]))]
        )

        result = functions.invoke({})

    rates = [name for name in functions.metrics if name.startswith(f"{PREFIX}FADE_RATE_")]
    assert len(rates) == expected_series_count
    assert f"{PREFIX}FADE_RATE_{names[-1]}" in rates
    assert len(result["fillers"]) + result.get("fillers_omitted", 0) == filler_count


def test_responses_and_log_omit_credentials_of_filler_id(functions):
    functions.register_fillers("leaky", filler="https://bot:hunter2@rfq.example/quote?key=hunter2")
    functions.load(make_orders("leaky", faded=4))
    events = [{}, EVENTS["status"], {"command": "log"}, {"command": "explain", "filler": "rfq"}]
    events += [{"command": "excuse", "from": "1h ago", "to": "now", "filler": "rfq"}, {"command": "log"}]

    visible_text = json.dumps([functions.invoke(event) for event in events]) + functions.output

    assert f"{PREFIX}FADE_RATE_https://rfq.example/quote" in functions.metrics
    assert "hunter2" not in visible_text


def test_failed_sweep_publishes_only_stored_events(functions):
    names = [f"filler-{index}" for index in range(90)]
    functions.register_fillers(*names)
    functions.load([order for name in names for order in make_orders(name, faded=3)])
    commits = count()

    def deny_second_batch(operation, request):
        if operation == "TransactWriteItems" and next(commits) > 1:  # the first stores the order history
            raise FakeServiceError("AccessDeniedException")

    functions.dynamodb.before = deny_second_batch
    with pytest.raises(ServiceUnavailableError):
        functions.invoke({})

    stored_count = len(functions.store.list_records())
    assert (
        functions.metrics[f"{PREFIX}NEW_BLOCKS"]
        == [stored_count]
        == [functions.output.count('"message":"block"')]
    )
    assert 0 < stored_count < 60
    assert f"{PREFIX}HEARTBEAT" not in functions.metrics


def test_batch_response_lists_only_invalid_message(live):
    bodies = [format_message(order) for order in make_orders(faded=3, ending=NOW - 5)]

    reply = live.deliver_messages([bodies[2], "{not json", bodies[0], *[bodies[1]] * 5])

    assert reply == {"batchItemFailures": [{"itemIdentifier": "1"}]}
    assert (len(live.store.list_messages("acme", since=0)), live.store.get_record("acme").state.level) == (
        3,
        1,
    )
    assert (live.metrics[f"{PREFIX}LIVE_BLOCKS"], min(live.metrics[f"{PREFIX}LIVE_DELAY"])) == ([1], 5)
    assert live.api.operations.count("ExecuteStatement") == 1
    assert live.deliver_messages(["[]"]) == {"batchItemFailures": [{"itemIdentifier": "0"}]}


def test_array_message_fails_but_counts_valid_elements_when_one_is_invalid(live):
    fill, *fades = map(format_message, make_orders(clean=1, faded=3, ending=NOW - 5))
    bodies = [f"[{fill}]", f"[{{}},{','.join(fades)}]"]

    for _ in range(2):  # the second delivery changes nothing
        assert live.deliver_messages(bodies) == {"batchItemFailures": [{"itemIdentifier": "1"}]}
        assert len(live.store.list_messages("acme", since=0)) == 4
        assert live.store.get_record("acme").state.level == 1
    assert "element 0: message lacks" in live.output


def test_fade_is_redelivered_when_its_commit_fails(live):
    def deny_commits(operation, request):
        if operation == "TransactWriteItems":
            raise FakeServiceError("AccessDeniedException")

    bodies = [format_message(order) for order in make_orders(clean=1, faded=3, ending=NOW - 5)]
    live.dynamodb.before = deny_commits
    assert [item["itemIdentifier"] for item in live.deliver_messages(bodies)["batchItemFailures"]] == [
        "1",
        "2",
        "3",
    ]

    live.dynamodb.before = lambda operation, request: None
    live.deliver_messages(bodies[1:])

    assert live.store.get_record("acme").state.level == 1


values = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers(), max_size=2)
)
options = st.sampled_from(["filler", "for", "from", "to", "all", "chain", "limit", "reason", "withdraw", "x"])


@settings(max_examples=300)
@given(st.sampled_from(list(COMMANDS)) | values, st.dictionaries(options, values, max_size=3))
def test_parse_request_returns_request_or_one_line_error_for_any_event(command, fields):
    try:
        request = parse_request({"command": command, **fields})
    except InvalidInputError as error:
        assert "\n" not in str(error)  # noqa: PT017
    else:
        assert type(request).__name__ == COMMANDS[command].request_name
