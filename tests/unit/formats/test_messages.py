import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fadebreaker.adapters.formats.json_orders import (
    pack_messages,
    parse_message,
    parse_message_orders,
)
from fadebreaker.adapters.formats.order_schema import ALL_COLUMNS
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.orders.order import Order, OrderStatus
from tests.support.environment import ROOT
from tests.support.factories import NOW, make_address, make_order
from tests.support.order_files import format_message

SCHEMA = json.loads((ROOT / "examples/outcome.schema.json").read_text())
MINIMAL_MESSAGE = {
    "rfqFiller": make_address("acme"),
    "quoteId": "q",
    "orderType": "Dutch_V2",
    "postTimestamp": NOW,
    "deadline": NOW,
    "fillTimestamp": None,
}
WITHOUT_OUTCOME = {key: value for key, value in MINIMAL_MESSAGE.items() if key != "fillTimestamp"}


@pytest.mark.parametrize(
    "order",
    [
        make_order(),
        make_order(faded=True, status=OrderStatus.EXPIRED, chain_id=None),
        make_order(
            order_type="Dutch_V3", filler_id="https://acme.example/?key=1", decay_start_block=7, fill_block=-1
        ),
    ],
)
def test_format_message_matches_schema_and_round_trips(order):
    body = format_message(order)

    jsonschema.validate(json.loads(body), SCHEMA)
    assert parse_message(body) == order


def test_schema_lists_same_fields_as_parser():
    assert set(SCHEMA["properties"]) == set(ALL_COLUMNS)
    assert not parse_message(json.dumps(MINIMAL_MESSAGE)).is_filled
    for field in SCHEMA["required"]:
        with pytest.raises(InvalidInputError, match=f"lacks {field}"):
            parse_message(json.dumps({key: value for key, value in MINIMAL_MESSAGE.items() if key != field}))


def test_parse_message_ignores_unknown_fields():
    extra = {"timestamp": NOW, "startTime": NOW, "fillBlock": None, "filler": "acme"}

    assert parse_message(json.dumps(MINIMAL_MESSAGE | extra)) == parse_message(json.dumps(MINIMAL_MESSAGE))


def test_parse_message_accepts_spellings_of_order_files():
    extra = {
        "fill_timestamp": "2026-08-04T00:00:00Z",
        "DecayStartTime": NOW * 1000,
        "faded": True,
        "gas": {"a": 1},
    }

    order = parse_message(json.dumps(WITHOUT_OUTCOME | extra))

    assert (order.fill_time, order.decay_start) == (NOW, NOW)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (json.dumps(WITHOUT_OUTCOME | {"fillTimestmp": NOW}), "did you mean 'fillTimestamp'"),
        (json.dumps(WITHOUT_OUTCOME | {"filledAt": NOW}), "did you mean 'fillTimestamp'"),
        (json.dumps(MINIMAL_MESSAGE | {"deadline": "soon"}), "deadline: 'soon' is not a time"),
        (json.dumps(MINIMAL_MESSAGE | {"fillTimeBlocks": True}), "fillTimeBlocks: must be"),
        (json.dumps(MINIMAL_MESSAGE | {"quote_id": "other"}), "quoteId twice"),
        (json.dumps(MINIMAL_MESSAGE | {"padding": "x" * 20_000}), "limit"),
        ('{"a":' + "[" * 8000 + "]" * 8000 + "}", "not a JSON object|lacks"),
        ("", "not a JSON object"),
    ],
    ids=range(8),
)
def test_parse_message_names_cause_of_invalid_message(body, cause):
    with pytest.raises(InvalidInputError, match=cause):
        parse_message(body)


@pytest.mark.parametrize("fields", [{}, {"status": "filled", "settledAt": NOW}, {"orderStatus": None}])
def test_parse_message_and_schema_reject_message_without_outcome(fields):
    message = WITHOUT_OUTCOME | fields

    with pytest.raises(InvalidInputError, match="lacks both orderStatus and fillTimestamp"):
        parse_message(json.dumps(message))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(message, SCHEMA)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"status": "cancelled"}, "did you mean 'orderStatus'"),
        ({"status": "filled", "orderStatus": None}, "did you mean 'orderStatus'"),
        ({"chain": 5}, "did you mean 'chainId'"),
        ({"fillTimestamp": NOW + 7200}, "fillTimestamp: .*time zone"),
        ({"fillTimestamp": 0, "fillTimeBlocks": 0}, "fillTimestamp: 0 is ambiguous"),
        ({"fillTimeBlocks": 0}, "fillTimeBlocks: 0 is ambiguous"),
    ],
)
def test_parse_message_rejects_ambiguous_outcome(fields, cause):
    with pytest.raises(InvalidInputError, match=cause):
        parse_message(json.dumps(MINIMAL_MESSAGE | fields))


def test_parse_message_ignores_status_key_of_filled_order():
    assert parse_message(json.dumps(MINIMAL_MESSAGE | {"fillTimestamp": NOW, "status": "done"})).is_filled


def test_format_message_states_fill_known_only_by_zero_block_count():
    order = make_order(order_type="Dutch_V3", fill_time=None, fill_blocks=0)

    assert parse_message(format_message(order)).status is OrderStatus.FILLED


@settings(max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(ALL_COLUMNS), st.none() | st.integers() | st.floats() | st.text(), max_size=2
    )
)
def test_parse_message_returns_order_or_one_line_error_for_any_value(fields):
    try:
        assert isinstance(parse_message(json.dumps(MINIMAL_MESSAGE | fields)), Order)
    except InvalidInputError as error:
        assert "\n" not in str(error)  # noqa: PT017


@pytest.mark.parametrize(("fill_block", "expected_block_count"), [(101, 1), (100, 0), (-1, None)])
def test_parse_message_and_schema_accept_fill_block_as_outcome(fill_block, expected_block_count):
    message = WITHOUT_OUTCOME | {"orderType": "Dutch_V3", "decayStartBlock": 100, "fillBlock": fill_block}

    order = parse_message(json.dumps(message))

    jsonschema.validate(message, SCHEMA)
    assert (order.is_filled, order.blocks_after_decay_start) == (True, expected_block_count)


def test_format_message_omits_null_posted_order_fields():
    assert json.loads(format_message(make_order())).keys().isdisjoint({"fillerId", "fillBlock"})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[]", "has 0 elements; expected 1 to 20"),
        (json.dumps([MINIMAL_MESSAGE] * 21), "has 21 elements; expected 1 to 20"),
        (json.dumps([MINIMAL_MESSAGE])[:-1], "not a JSON array"),
        ("[" * 8000 + "]" * 8000, "not a JSON"),
        ("[" + " " * 20_000 + "]", "limit"),
        (json.dumps([[MINIMAL_MESSAGE]]), "element 0: message is not a JSON object"),
    ],
    ids=range(6),
)
def test_parse_message_orders_names_cause_of_invalid_array(body, cause):
    [error] = parse_message_orders(body)

    assert isinstance(error, InvalidInputError)
    assert cause in str(error)


@pytest.mark.parametrize(("padding_length", "expected_message_count"), [(0, 3), (1000, 41)])
def test_pack_messages_keeps_every_order_within_limits(padding_length, expected_message_count):
    bodies = [
        json.dumps(MINIMAL_MESSAGE | {"quoteId": f"q{index}", "padding": "x" * padding_length})
        for index in range(41)
    ]

    messages = list(pack_messages(bodies, 20))

    assert len(messages) == expected_message_count
    assert [*parse_message_orders(message) for message in messages] == list(map(parse_message, bodies))
