"""`report` lists chain blocks, and never counts one as a block of the whole filler."""

import pytest

from fadebreaker.breaker import Breaker
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.presentation.reports.fleet_csv import get_csv_header, iterate_csv_rows
from tests.support.factories import NOW, make_orders, make_policy

CHAIN_ID = 42161


def get_report(harness, at=NOW + 5 * HOUR, **fields):
    harness.now = at
    return Breaker(harness.create_context()).execute_command("report", fields)


def list_blocks(report):
    return [(block.chain_id, block.start - NOW, block.end - NOW) for block in report.block_history]


def get_block_totals(totals):
    return totals.block_count, totals.blocked_seconds, totals.chain_block_count, totals.chain_blocked_seconds


def add_chain_failure(harness):
    harness.add_orders(
        make_orders(clean=40, every=MINUTE), make_orders(faded=4, every=MINUTE, chain_id=CHAIN_ID)
    )
    harness.run_sweep(NOW)


@pytest.fixture
def blocked(harness):
    """acme is blocked on `CHAIN_ID` for 4 hours from `NOW`."""
    harness.policy = make_policy(chain_blocks=True)
    add_chain_failure(harness)
    return harness


def test_overlapping_blocks_are_counted_per_scope(blocked):
    blocked.run_command("block", filler="acme", for_="1h", at=NOW + HOUR)
    blocked.run_command("block", filler="acme", chain=130, for_="30m", at=NOW + HOUR)

    report = get_report(blocked)

    assert list_blocks(report) == [(130, HOUR, 90 * MINUTE), (None, HOUR, 2 * HOUR), (CHAIN_ID, 0, 4 * HOUR)]
    for totals in (report.totals, report.fillers[0], report.days[-1]):
        assert get_block_totals(totals) == (1, HOUR, 2, 270 * MINUTE)
    assert [(chain.chain_id, chain.chain_blocked_seconds) for chain in report.totals.chains] == [
        (1, 0),
        (130, 30 * MINUTE),
        (CHAIN_ID, 4 * HOUR),
    ]


def test_chain_option_selects_its_chain_blocks_and_whole_blocks(blocked):
    blocked.run_command("block", filler="acme", for_="1h", at=NOW + HOUR)
    blocked.run_command("block", filler="bolt", chain=130, for_="1h", at=NOW + HOUR)

    for fields, expected_chain_ids in [
        ({"chain": 1}, [None]),
        ({"chain": CHAIN_ID}, [None, CHAIN_ID]),
        ({"chain": 130}, [130]),
        ({"chain": 130, "filler": "acme"}, [None]),
        ({"filler": "bolt"}, [130]),
    ]:
        assert [block.chain_id for block in get_report(blocked, **fields).block_history] == expected_chain_ids


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("unblock", {"filler": "acme", "chain": CHAIN_ID}),
        ("unblock", {"filler": "acme"}),
        ("unblock", {"all": True}),
        ("exempt", {"filler": "acme", "for_": "1h"}),
    ],
)
def test_command_ends_chain_block(blocked, command, fields):
    blocked.run_command(command, at=NOW + HOUR, **fields)

    report = get_report(blocked)

    assert (list_blocks(report), report.block_history[0].ended_manually) == ([(CHAIN_ID, 0, HOUR)], True)


def test_revoked_chain_block_is_not_counted_as_revoked_whole_block(blocked):
    blocked.run_command("excuse", filler="acme", from_=NOW - HOUR, to=NOW, at=NOW + HOUR)

    report = get_report(blocked)

    assert (list_blocks(report), report.block_history[0].revoked_at) == ([(CHAIN_ID, 0, HOUR)], NOW + HOUR)
    assert (report.totals.revoked_block_count, get_block_totals(report.totals)) == (0, (0, 0, 1, HOUR))


def test_chain_block_older_than_log_query_is_taken_from_state(harness):
    harness.run_command("block", filler="acme", chain=130, for_="25d", at=NOW)

    report = get_report(harness, NOW + 20 * DAY, since="1h")

    assert get_block_totals(report.totals) == (0, 0, 0, HOUR)


def test_chain_failure_event_is_not_a_block(harness):
    add_chain_failure(harness)

    assert [event.event for event in harness.published_events] == ["chain-failure"]
    assert get_report(harness).block_history == []


def test_csv_has_chain_blocks_in_separate_columns_and_records(blocked):
    report = get_report(blocked, filler="acme")

    rows = [dict(zip(get_csv_header(report), row, strict=True)) for row in iterate_csv_rows(report)]

    assert {row["blocks"] + row["blocked_hours"] for row in rows} == {""}
    assert [
        (row["chain_id"], row["chain_blocked_hours"]) for row in rows if row["chain_block_count"] == "1"
    ] == [(str(CHAIN_ID), "4.0000")]
    assert [(row["record"], row["chain_id"]) for row in rows if "block" in row["record"]] == [
        ("automatic chain block", str(CHAIN_ID))
    ]
