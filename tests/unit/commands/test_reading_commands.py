import re

import pytest
from msgspec.structs import replace

from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.controls import FleetControls, Incident
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.presentation.terminal.fleet import format_run
from fadebreaker.services.records import Transaction
from tests.support.factories import NOW, make_orders


def test_explain_lists_at_most_fifty_orders_after_window_expires(harness):
    harness.put_state(level=7)
    harness.add_orders(orders := make_orders(faded=60))
    harness.run_sweep()
    harness.run_sweep(NOW + 30 * HOUR)

    reply = harness.run_command("explain", filler="acme")

    assert [order["quote_id"] for order in reply["faded_orders"]] == [o.quote_id for o in orders[:-51:-1]]
    assert "and 10 older" in reply["message"]


def test_explain_covers_the_whole_of_the_latest_block_and_no_earlier_one(harness):
    harness.add_orders(make_orders(faded=2, ending=NOW - 5 * HOUR))
    harness.run_sweep(NOW - 4 * HOUR)
    harness.add_orders(first := make_orders(faded=3), in_flight := make_orders(faded=2, ending=NOW + 100))
    harness.run_sweep(NOW)
    harness.run_sweep(NOW + 600)
    harness.run_command("block", filler="acme", for_="1d", reason="quotes off the market")

    reply = harness.run_command("explain", filler="acme")

    assert [part["event"] for part in reply["block"]] == ["block", "extend", "block"]
    assert {order["quote_id"] for order in reply["faded_orders"]} == {o.quote_id for o in first + in_flight}
    assert "Blocked by an operator" in reply["message"]


@pytest.mark.parametrize(
    ("every", "duration_text", "recovery_text"),
    [
        (
            10,
            "Block duration: 1 h, the minimum for 4 consecutive fades",
            "probation score is 1; probation starts at 2",
        ),
        (1800, "Block duration: 8 h, for a probation score of 2", "Leaving takes 1 clean fill"),
        (HOUR, "Block duration: 32 h, for a probation score of 4", "Its next block would last 32 h"),
    ],
)
def test_explain_gives_cause_of_strict_block_duration(harness, every, duration_text, recovery_text):
    harness.policy = BUILT_IN["strict"]
    harness.add_orders(make_orders(faded=4, every=every))
    harness.run_sweep()

    text = harness.run_command("explain", filler="acme")["message"]

    assert duration_text in text
    assert recovery_text in text


def test_explain_reports_block_without_audit_event(harness):
    harness.write_raw_attributes("acme", blockUntilTimestamp=NOW + HOUR)

    assert "no record of why" in harness.run_command("explain", filler="acme")["message"]


def test_status_shows_every_filler_and_data_age(harness):
    harness.put_state("cove", level=2)
    harness.add_orders(
        make_orders(faded=4, ending=NOW - HOUR), make_orders("bolt", clean=18, faded=2, ending=NOW - 3 * HOUR)
    )
    harness.loaded_through = NOW - 1800
    harness.run_sweep(NOW)

    status = harness.run_command("status", at=NOW + 600)

    acme, bolt, cove = status["fillers"]
    assert (status["last_run_age"], status["data_age"], status["warnings"]) == (600, 2400, [])
    assert (acme.blocked_until, bolt.watchlist, cove.level, cove.fade_rate) == (NOW + 900, True, 2, None)
    later = harness.run_command("status", at=NOW + HOUR)
    assert later["warnings"] == ["no run has finished for 1 h"]
    assert not any(filler.blocked_until for filler in later["fillers"])


@pytest.mark.parametrize(("is_open", "label"), [(True, "In force"), (False, "Ended")])
def test_status_and_run_show_only_open_incident_as_in_force(harness, is_open, label):
    incident = Incident(id=1, start=NOW - 5 * HOUR, end=NOW - 4 * HOUR, detected_at=NOW, open=is_open)
    report = replace(harness.run_sweep(), incidents=[incident])
    controls = FleetControls(version=1, incidents=(incident,))
    harness.store.commit(Transaction(controls_version=0, controls=controls))

    for text in (harness.run_command("status")["message"], format_run(report)):
        assert re.findall(r"^(.*): incident 1 ", text, re.MULTILINE) == [label]
