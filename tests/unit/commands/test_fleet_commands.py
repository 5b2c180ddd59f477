import pytest

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN
from tests.support.factories import NOW, make_orders


def test_resume_reports_no_preview_without_run_since_stop(harness):
    harness.run_sweep(NOW - 600)
    harness.run_command("stop")

    reply = harness.run_command("resume")

    assert "No run has finished since the stop" in reply["message"]
    assert "would block" not in reply["message"]
    assert reply["would_block"] is None


def test_resume_counts_the_orders_of_an_excuse_that_was_withdrawn_while_stopped(harness):
    harness.add_orders(make_orders(faded=4))
    excuse = harness.run_command("excuse", from_="1h ago", to="now")
    harness.run_command("stop")
    harness.run_sweep()
    harness.run_command("excuse", withdraw=excuse["id"])

    assert harness.run_command("resume")["would_block"] == ["acme"]


def test_explain_previews_scores_while_stopped(harness):
    harness.add_orders(make_orders(clean=4, ending=NOW - HOUR))
    harness.run_sweep()
    harness.run_command("stop")
    harness.add_orders(make_orders(faded=6, ending=NOW + 500))
    harness.run_sweep(NOW + 600)

    message = harness.run_command("explain", filler="acme")["message"]

    assert "faded 6 of 10: (6 + 1) / (10 + 20) = 23.3%, over 12%; would be blocked" in message
    assert "stopped" in message


def test_excused_orders_use_no_window_capacity_until_withdrawn(harness):
    harness.add_orders(make_orders(clean=100, ending=NOW - 5 * HOUR), make_orders(faded=50))
    excuse = harness.run_command("excuse", from_=NOW - HOUR, to="now", filler="acme")
    report = harness.run_sweep()
    assert (report.fillers[0].fade_rate, report.counts.excluded) == (1 / 120, 50)
    assert [listed["id"] for listed in harness.run_command("excuse", list=True)["excuses"]] == [excuse["id"]]

    harness.run_command("excuse", withdraw=excuse["id"])

    assert harness.decide_filler(NOW + 600).action == "block"


def test_excuse_subtracts_probation_points_once(harness):
    harness.policy = BUILT_IN["strict"]
    harness.add_orders(
        make_orders(faded=1, ending=NOW - 9 * HOUR), make_orders(faded=3, ending=NOW - 600, every=HOUR)
    )
    assert harness.decide_filler(NOW).probation_score == 4

    harness.run_command("excuse", from_="3h ago", to="in 3h")
    harness.add_orders(make_orders(faded=2, ending=NOW + 300))

    assert [harness.decide_filler(NOW + n * 600).probation_score for n in (1, 2)] == [1, 1]


@pytest.mark.parametrize(
    ("command", "fields", "message"),
    [
        ("unblok", {}, "did you mean 'unblock'"),
        ("unblock", {"filer": "acme"}, "did you mean 'filler'"),
        ("unblock", {}, "name one or more fillers"),
        ("unblock", {"filler": "acme", "all": True}, "name one or more fillers"),
        ("unblock", {"all": "false"}, "all: Expected `bool`"),
        ("block", {"filler": "acme"}, "--for is required"),
        ("block", {"filler": "acme", "for": "2"}, "give a unit"),
        ("block", {"filler": "acme", "for": 2}, "give a unit"),
        ("excuse", {"from": "23:50", "to": "now"}, "yesterday 23:50"),
        ("excuse", {"from": "2h", "to": "now"}, "2h ago"),
        ("block", {"filler": "acme", "for": "400d"}, "at most 90 days"),
        ("exempt", {"filler": "acme", "clear": True}, "not exempt"),
        ("excuse", {"from": "1h ago"}, "both --from and --to"),
        ("excuse", {"from": "now", "to": "1h ago"}, "is before"),
        ("excuse", {"from": "2025-08-03", "to": "now"}, "14 days"),
        ("excuse", {"from": "03/08/2026", "to": "now"}, "day-first"),
        ("excuse", {"withdraw": 7}, "no excuse 7"),
        ("stop", {"reason": "x" * 501}, "length <= 500"),
    ],
)
def test_invalid_command_names_cause_and_stores_nothing(harness, command, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        harness.run_command(command, **fields)

    assert (
        harness.list_event_types(),
        harness.store.list_records(),
        harness.store.get_fleet_record().controls.version,
    ) == ([], {}, 0)
