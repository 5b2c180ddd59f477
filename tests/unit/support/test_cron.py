"""The test double of the cron must make the cron's recorded decisions."""

import gzip
import json

import pytest

from tests.support.cron import decide_row, get_faded, select_window
from tests.support.environment import REFERENCE_DATA


def test_decide_row_matches_every_recorded_decision():
    lines = gzip.decompress((REFERENCE_DATA / "transitions.jsonl.gz").read_bytes()).splitlines()
    cases = [json.loads(line) for line in lines]

    rows = [
        decide_row(case["state"] or {}, select_window(case["orders"], case["now"]), case["now"])
        for case in cases
    ]

    assert len(rows) == 800
    assert rows == [case["expected"]["state"] for case in cases]


@pytest.mark.parametrize(
    ("attributes", "expected_faded"),
    [
        ({"outcome": "EXPIRED"}, True),
        ({"outcome": "EXPIRED", "tokenOut": "0xpermissioned"}, None),
        ({"outcome": "CANCELLED"}, None),
        ({"outcome": "UNRESOLVED"}, None),
        ({"fillTimestamp": 100}, False),
        ({"fillTimestamp": 101}, True),
        ({"fillBlock": -1}, None),
        ({"orderType": "Dutch_V3", "decayStartBlock": 7, "fillBlock": 8}, True),
        ({"orderType": "Dutch_V3", "decayStartBlock": 7, "fillBlock": -1}, None),
    ],
)
def test_get_faded_scores_only_expiries_and_timed_fills(attributes, expected_faded):
    row = {"orderType": "Dutch_V2", "outcome": "FILLED", "decayStartTime": 100} | attributes

    assert get_faded(row, ["0xpermissioned"]) is expected_faded


def test_select_window_drops_unscored_orders_after_applying_limit():
    outcomes = [("address", time, time, None if time >= 50 else False) for time in range(148)]

    assert select_window(outcomes, 200) == [(48, False), (49, False)]
