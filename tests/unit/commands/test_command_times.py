import pytest
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY, HOUR, parse_timestamp
from fadebreaker.domain.controls import Excuse, FleetControls, Stop
from fadebreaker.domain.events import AuditEvent
from fadebreaker.services.commands.reconstruction import validate_run_time
from fadebreaker.services.records import RecordUpdate, Transaction
from tests.support.factories import NOW, make_orders

SCORING_RESETS = [("unblock", {"filler": "acme"}), ("exempt", {"filler": "acme"}), ("unblock", {"all": True})]


@pytest.mark.parametrize(("command", "fields"), SCORING_RESETS)
def test_scoring_reset_advances_both_timestamps_that_cron_reads(harness, command, fields):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep(NOW)
    harness.run_command("stop", at=NOW + 200)

    harness.run_command(command, at=NOW + 300, **fields)

    state = harness.get_state()
    assert (state.blocked_until, state.window_start, state.last_evaluated_at) == (0, NOW + 300, NOW + 300)


@pytest.mark.parametrize("date", ["2026-08-03", "2026/8/3", " 2026-08-03 "])
def test_excuse_includes_whole_day_when_end_is_date(harness, date):
    midnight = parse_timestamp("2026-08-03")

    [excuse] = harness.run_command("excuse", from_=date, to=date, at=midnight + 2 * DAY)["excuses"]

    assert (excuse["from"], excuse["to"]) == (midnight, midnight + DAY - 1)


@pytest.mark.parametrize("time", ["now", "14:05", NOW])
def test_excuse_rejects_empty_span(harness, time):
    with pytest.raises(InvalidInputError, match="empty"):
        harness.run_command("excuse", from_=time, to=time)


@pytest.mark.parametrize(
    ("command", "fields"), [*SCORING_RESETS, ("block", {"filler": "acme", "for_": "1h"})]
)
def test_validate_run_time_rejects_time_before_command_until_command_is_repeated(harness, command, fields):
    harness.run_command(command, at=NOW + 5 * DAY, **fields)
    validate_run_time(harness.store, NOW + 5 * DAY)

    with pytest.raises(
        InvalidInputError, match=f"{format_timestamp(NOW)}.*{format_timestamp(NOW + 5 * DAY)}"
    ):
        validate_run_time(harness.store, NOW)

    harness.run_command("unblock", at=NOW, **({"all": True} if "all" in fields else {"filler": "acme"}))
    validate_run_time(harness.store, NOW)


@pytest.mark.parametrize(
    ("offset", "blocked_until", "level", "block_times"),
    [(-600, 0, 0, []), (300, NOW + 900, 1, [NOW]), (HOUR, 0, 1, [NOW])],
)
def test_explain_and_status_describe_state_at_earlier_time(
    harness, offset, blocked_until, level, block_times
):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep(NOW)
    harness.run_sweep(NOW + 1200)
    harness.add_orders(make_orders(faded=5, ending=NOW + 2 * HOUR))
    assert harness.decide_filler(NOW + 2 * HOUR + 60).action == "block"
    harness.run_command("stop", at=NOW + 3 * HOUR)

    reply = harness.run_command("explain", filler="acme", at=NOW + offset)
    status = harness.run_command("status")

    assert (reply["blocked"], reply["level"]) == (bool(blocked_until), level)
    assert [event["at"] for event in reply["block"]] == block_times
    assert reply["last_decision"] is None
    assert "stopped" not in reply["message"]
    [filler] = status["fillers"]
    assert (filler.blocked_until, filler.level, status["stopped"]) == (blocked_until, level, False)


def test_explain_reports_block_at_earlier_time_after_run_cleared_it(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep(NOW)
    harness.run_sweep(NOW + 1200)

    assert harness.run_command("explain", filler="acme", at=NOW + 300)["blocked_until"] == NOW + 900


def store_entry(harness, event, *, by, reason, **fields):
    read = harness.store.get_record("acme")
    after = replace(read.state, **fields)
    entry = AuditEvent(
        at=NOW, event=event, by=by, reason=reason, filler="acme", before=read.state, after=after
    )
    harness.store.commit(
        Transaction(updates=[RecordUpdate("acme", read, replace(read, state=after, note=reason), (entry,))])
    )


@pytest.mark.parametrize("event", ["repair", "transfer"])
def test_explain_attributes_maintenance_event_to_sweep(harness, event):
    store_entry(harness, event, by="sweep", reason="the cause", blocked_until=NOW + HOUR)

    message = harness.run_command("explain", filler="acme")["message"]

    assert "by the sweep" in message
    assert "the cause" in message
    assert "operator" not in message


def test_replies_redact_reason_that_was_stored_unredacted(harness):
    reason = "https://rfq.example/quote;key=hunter2 is down"
    store_entry(harness, "block", by="operator", reason=reason, blocked_until=NOW + HOUR)
    excuse = Excuse(id=1, start=NOW - 60, end=NOW, reason=reason)
    controls = FleetControls(version=1, stop=Stop(at=NOW, by="operator", reason=reason), excuses=(excuse,))
    harness.store.commit(Transaction(controls_version=0, controls=controls))

    replies = [
        harness.run_command("explain", filler="acme"),
        harness.run_command("status"),
        harness.run_command("log"),
    ]

    assert "hunter2" not in str(replies)


def test_block_records_manual_interval(harness):
    harness.run_command("block", filler="acme", for_="1h")
    assert harness.get_state().manual_block == (NOW, NOW + HOUR)

    harness.run_command("block", filler="acme", for_="2h", at=NOW + 60)
    assert harness.get_state().manual_block == (NOW, NOW + 60 + 2 * HOUR)


@pytest.mark.parametrize(("command", "fields"), SCORING_RESETS)
def test_scoring_reset_truncates_manual_interval(harness, command, fields):
    harness.run_command("block", filler="acme", for_="1h")

    harness.run_command(command, at=NOW + 60, **fields)

    assert harness.get_state().manual_block == (NOW, NOW + 60)
