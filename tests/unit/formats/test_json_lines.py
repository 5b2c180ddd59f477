import json

import pytest

from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.common.errors import InvalidInputError
from tests.support.factories import make_order
from tests.support.order_files import format_json_lines, format_message

ORDERS = [make_order(), make_order(faded=True), make_order(order_type="Dutch_V3", fill_blocks=-1)]
RECORDS = [json.loads(format_message(order)) for order in ORDERS]
SPARSE_RECORDS = [{key: value for key, value in record.items() if value is not None} for record in RECORDS]


def convert_values(convert):
    return [{key: convert(value) for key, value in record.items()} for record in RECORDS]


TEXT = format_json_lines(RECORDS)
SPARSE_TEXT = format_json_lines(SPARSE_RECORDS)
VARIANTS = {
    "explicit nulls": TEXT,
    "omitted nulls": SPARSE_TEXT,
    "integers as text": format_json_lines(convert_values(lambda value: value and str(value))),
    "floats": format_json_lines(convert_values(lambda value: float(value) if type(value) is int else value)),
    "NaN": TEXT.replace("null", "NaN"),
    "mixed key spellings": TEXT.replace("fillTimestamp", "fill_timestamp", 1),
    "BOM, CRLF and empty lines": "\ufeff\r\n" + TEXT.replace("\n", "\r\n\r\n"),
    "UTF-16": TEXT.encode("utf-16"),
    "ignored nested value": format_json_lines(record | {"route": {"hops": ["\u2028"]}} for record in RECORDS),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_read_orders_returns_same_orders_for_json_lines_variant(write_file, content):
    assert read_orders(write_file(content, "part")) == ORDERS


def test_read_orders_accepts_part_that_omits_outcome_keys_of_unfilled_order(write_file):
    paths = [write_file(format_json_lines([record]), f"part{n}") for n, record in enumerate(SPARSE_RECORDS)]

    assert read_orders(*paths) == ORDERS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_json_lines(SPARSE_RECORDS[1:2]), "missing column fillTimestamp"),
        (SPARSE_TEXT.replace("fillTimestamp", "settledAt"), "missing column fillTimestamp"),
        (SPARSE_TEXT.replace("fillTimestamp", "fillTimestmp"), ".*did you mean 'fillTimestamp'"),
        (SPARSE_TEXT.replace("decayStartTime", "startTime"), "missing column decayStartTime"),
        (SPARSE_TEXT.replace("fillTimeBlocks", "blocks"), "missing column fillTimeBlocks"),
        (SPARSE_TEXT.replace("chainId", "chain"), ".*did you mean 'chainId'"),
        (TEXT + "\n" + format_json_lines([RECORDS[0] | {"chainId": [1]}]), "line 5: column chainId: must be"),
        (TEXT + format_json_lines([RECORDS[0] | {"deadline": None}]), "line 4: column deadline: is blank"),
        (TEXT + format_json_lines([RECORDS[0] | {"quoteId": "\ud800"}]), "line 4: column quoteId: .*Unicode"),
        (TEXT + format_json_lines([RECORDS[0] | {"quote_id": "q"}]), "line 4: column quoteId appears twice"),
        (TEXT[:-5], "line 3: not a valid JSON object"),
        (TEXT + "7\n", "line 4: not a JSON object"),
        (TEXT + '{"a":' + "1" * 5000, "line 4: a value is too long"),
        (TEXT + json.dumps({"a": "x" * 70_000}), "line 4: longer than the limit"),
        (TEXT + json.dumps({"a": "x" * 700_000}), "line 4: longer than the limit"),
        (TEXT.replace("\n", "") * 100 + '{"a" 1}' + TEXT.replace("\n", "") * 100, "line 1: not a valid JSON"),
        (format_json_lines([dict.fromkeys(range(300))]), "more than the limit of 256 columns"),
        (json.dumps(RECORDS), "is a JSON array"),
    ],
    ids=range(18),
)
def test_read_orders_names_cause_of_invalid_json_lines(write_file, text, message):
    with pytest.raises(InvalidInputError, match=f"part: {message}"):
        read_orders(write_file(text, "part"))
