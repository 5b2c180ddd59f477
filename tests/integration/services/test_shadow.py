import pytest

from fadebreaker import Breaker
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import HOUR
from fadebreaker.presentation.terminal.fleet import format_run, format_status
from tests.support.factories import NOW, make_orders, make_policy
from tests.support.harness import FILLERS, InterceptingStore, SimulatedCrashError

HARSH = make_policy(name="harsh", threshold=0.08, base_block_seconds=HOUR)


def test_shadow_block_is_reported_and_not_enforced(harness_per_store):
    harness = harness_per_store
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=1))

    report = harness.run_sweep()

    (disagreement,) = report.shadow.disagreements
    assert (disagreement.enforced_blocked_until, disagreement.shadow_blocked_until) == (0, NOW + HOUR)
    assert (
        harness.list_blocked(),
        harness.list_event_types(),
        harness.store.get_fleet_record().blocks_started,
    ) == (
        [],
        ["near-threshold"],  # of the enforced policy
        0,
    )
    assert harness.run_command("status")["shadow"] == report.shadow
    assert [entry["event"] for entry in harness.run_command("log", shadow=True)["entries"]] == ["block"]


def test_shadow_ignores_orders_posted_during_its_block(harness):
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=1))
    harness.run_sweep(NOW)
    harness.add_orders(make_orders(faded=9, ending=NOW + HOUR + 30))

    report = harness.run_sweep(NOW + 2 * HOUR)

    assert (harness.list_blocked(), harness.shadow_store.get_record("acme").state.level) == (["acme"], 1)
    assert report.shadow.disagreements[0].shadow_blocked_until == 0


def test_shadow_follows_unblock_and_exempt(harness):
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=4), make_orders("bolt", faded=4), make_orders("cove", clean=1))
    harness.run_sweep(NOW)
    harness.run_command("unblock", filler="acme", at=NOW + 60)
    harness.run_command("exempt", filler="bolt")
    harness.add_orders(make_orders("bolt", faded=4, ending=NOW + 500))

    assert harness.run_sweep(NOW + 600).shadow.disagreements == []


def test_enforced_run_succeeds_when_shadow_fails(harness):
    def simulate_crash(call_count, method):
        raise SimulatedCrashError("no table")

    harness.shadow_policy, harness.shadow_store = (
        HARSH,
        InterceptingStore(harness.shadow_store, simulate_crash),
    )
    harness.add_orders(make_orders(faded=4))

    report = harness.run_sweep()

    assert (report.outcome, harness.list_blocked(), report.shadow.error) == (
        "stored",
        ["acme"],
        "SimulatedCrashError: no table",
    )


def test_status_reports_error_when_shadow_table_is_unreadable(harness):
    def fail_call(call_count, method):
        raise ServiceUnavailableError("no table")

    harness.shadow_policy = HARSH
    harness.run_sweep()
    harness.shadow_store = InterceptingStore(harness.shadow_store, fail_call)

    assert harness.run_command("status")["shadow"].error == "no table"


def test_shadow_stores_nothing_in_preview_or_stopped_run(harness):
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=1))

    assert harness.run_sweep(dry_run=True).shadow.disagreements
    harness.run_command("stop")
    harness.run_sweep()

    assert harness.shadow_store.list_records() == {}


def test_new_shadow_policy_starts_from_enforced_state_when_first_run_is_stopped(harness):
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=1))
    harness.run_sweep(NOW)
    harness.run_command("stop")
    harness.shadow_policy = make_policy(name="lenient", threshold=0.3)
    harness.run_sweep(NOW + 600)
    harness.run_command("resume")

    assert harness.run_sweep(NOW + 1200).shadow.disagreements == []


def test_copied_block_is_revoked_in_shadow_too(harness):
    harness.add_orders(make_orders(clean=1, faded=3))
    harness.run_sweep(NOW)
    harness.shadow_policy = HARSH
    harness.run_sweep(NOW + 60)
    harness.run_command("excuse", from_="1h ago", to="now")

    assert harness.run_sweep(NOW + 600).shadow.disagreements == []
    assert harness.shadow_store.get_record("acme").state.level == 0


def run_outage(harness, *, has_enforced_detection):
    harness.policy = make_policy(name="enforced", incident_detection=has_enforced_detection)
    harness.shadow_policy = make_policy(name="candidate", incident_detection=not has_enforced_detection)
    for name in FILLERS:
        harness.add_orders(make_orders(name, clean=30, faded=10, every=120))
    return harness.run_sweep()


def test_incident_is_shown_as_shadow_policy_only_when_enforced_policy_has_no_detection(harness):
    report = run_outage(harness, has_enforced_detection=False)
    status = Breaker(harness.create_context()).execute_command("status", {})
    excuses = harness.run_command("excuse", list=True)
    (event,) = harness.store.list_events(None, event_types=["incident"])

    assert harness.list_blocked()
    for response, text in ((report, format_run(report)), (status, format_status(status))):
        assert (list(response.incidents), len(response.shadow.incidents)) == ([], 1)
        assert "In force" not in text
        assert "Only the shadow policy, candidate, excuses incident 1" in text
    assert "not scored" not in harness.run_command("explain", filler="acme")["message"]
    assert "not scored" in harness.run_command("explain", filler="acme", shadow=True)["message"]
    assert excuses["excuses"] == []
    assert "only a shadow policy" in excuses["message"]
    assert event.reason.startswith("shadow policy only: incident 1")


def test_incident_is_not_shown_for_shadow_policy_without_detection(harness):
    report = run_outage(harness, has_enforced_detection=True)

    assert (len(report.incidents), list(report.shadow.incidents)) == (1, [])
    assert harness.run_command("explain", filler="acme", shadow=True)["incidents"] == []
    assert "shadow" not in harness.run_command("excuse", list=True)["message"]


def test_incident_is_not_shown_after_detection_is_turned_off(harness):
    run_outage(harness, has_enforced_detection=True)
    harness.policy, harness.shadow_policy = make_policy(incident_detection=False), None

    assert list(harness.run_sweep(NOW + 600).incidents) == []
    assert harness.run_command("status")["incidents"] == []
    assert harness.run_command("explain", filler="acme")["incidents"] == []


@pytest.mark.parametrize("change", ["excuse", "late fills"])
@pytest.mark.parametrize("failed_method", ["list_records", "commit"])
def test_shadow_revokes_block_for_change_that_its_failed_run_missed(harness, change, failed_method):
    def simulate_crash(call_count, method):
        if method == failed_method:
            raise SimulatedCrashError

    harness.shadow_policy, shadow_store = HARSH, harness.shadow_store
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep(NOW)
    if change == "excuse":
        harness.run_command("excuse", from_="1h ago", to="now")
    else:
        harness.add_orders(make_orders(clean=60))
    harness.shadow_store = InterceptingStore(shadow_store, simulate_crash)
    assert harness.run_sweep(NOW + 600).shadow.error
    harness.shadow_store = shadow_store

    harness.run_sweep(NOW + 1200)

    assert not shadow_store.get_record("acme").state.is_blocked(NOW + 1200)
