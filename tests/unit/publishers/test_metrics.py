"""Which series and log records a run emits."""

import json

import pytest
from msgspec.structs import replace

from fadebreaker.adapters.publishers.emf import emit_run_metrics
from fadebreaker.adapters.publishers.filler_series import SERIES_BUDGET
from fadebreaker.common.timestamps import HOUR
from fadebreaker.config.metric_catalog import FLAGGED_FILLER_MESSAGE, PREFIX, Metric, Scope
from fadebreaker.config.settings import RuntimeSettings, TableNames
from fadebreaker.domain.controls import Incident
from tests.support.factories import NOW, make_orders, make_policy
from tests.support.harness import BreakerHarness

TABLES = TableNames(state="state", operations="operations", outcomes="outcomes")
FLEET_SERIES = {metric.name for metric in Metric if metric.scope is Scope.FLEET}


def run_fleet(*, blocked=0, watchlisted=0, clean=0, blocked_by_hand=0):
    """The report of a second sweep, in which a blocked filler has all four of its series."""
    harness = BreakerHarness()
    harness.policy = make_policy(fleet_cap=1.0, incident_detection=False)
    for kind, filler_count, fade_count in [
        ("blocked", blocked, 5),
        ("listed", watchlisted, 1),
        ("clean", clean, 0),
    ]:
        for name in (f"{kind}-{index}" for index in range(filler_count)):
            harness.register_fillers(name)
            harness.add_orders(make_orders(name, clean=10, faded=fade_count, ending=NOW - 3 * HOUR))
    harness.run_sweep()
    if blocked_by_hand:
        harness.run_command("block", filler="cove", **{"for": "1h"})
    return harness.run_sweep(NOW + 600)


@pytest.fixture
def emit(capsys):
    def emit_report(report, **settings):
        """Returns the values by series name without the prefix, and the fillers that were logged."""
        emit_run_metrics(report, RuntimeSettings(tables=TABLES, **settings))
        records = list(map(json.loads, capsys.readouterr().out.splitlines()))
        series = {
            name.removeprefix(PREFIX): value[0]
            for record in records
            for name, value in record.items()
            if name.startswith(PREFIX)
        }
        return series, {
            record["filler"] for record in records if record.get("message") == FLAGGED_FILLER_MESSAGE
        }

    return emit_report


def test_fleet_of_25_keeps_every_series(emit):
    series, logged_fillers = emit(run_fleet(blocked=25))

    assert series.keys() - FLEET_SERIES == {
        f"{metric}_blocked-{index}"
        for metric in ("FADE_RATE", "DURING_BLOCK_RATE", "CHRONIC_RATE", "CONSECUTIVE_BLOCKS")
        for index in range(25)
    }
    assert not logged_fillers


def test_flagged_fillers_get_series_before_others_within_budget(emit):
    series, logged_fillers = emit(run_fleet(blocked=30, watchlisted=60, clean=60))

    assert len(series.keys() - FLEET_SERIES) == SERIES_BUDGET
    assert sum(name.startswith("CHRONIC_RATE_") for name in series) == 90
    assert not logged_fillers


def test_flagged_fillers_are_all_logged_when_budget_is_exceeded(emit):
    series, logged_fillers = emit(run_fleet(blocked=60, watchlisted=60, clean=10))

    assert len(series.keys() - FLEET_SERIES) == SERIES_BUDGET
    assert sum(name.startswith("CHRONIC_RATE_blocked") for name in series) == 60
    assert logged_fillers == {f"{kind}-{index}" for kind in ("blocked", "listed") for index in range(60)}


def test_blocked_filler_without_orders_is_logged(emit):
    assert emit(run_fleet(clean=3, blocked_by_hand=1))[1] == {"cove"}


@pytest.mark.parametrize("charted_fillers", [0, 2])
def test_charted_fillers_limits_series_and_not_log_records(emit, charted_fillers):
    series, logged_fillers = emit(run_fleet(blocked=3, clean=3), charted_fillers=charted_fillers)

    assert len(series.keys() - FLEET_SERIES) == 4 * charted_fillers
    assert len(logged_fillers) == 3


def test_incidents_and_revocations_are_counted(emit):
    incident = Incident(id=1, start=NOW - 900, end=NOW, detected_at=NOW)
    report = replace(
        run_fleet(clean=1), incidents=[incident, replace(incident, open=True)], revoked=["a", "b", "c"]
    )

    series, _ = emit(report)

    assert (series["INCIDENTS"], series["OPEN_INCIDENTS"], series["REVOCATIONS"]) == (2, 1, 3)


def test_dry_run_emits_only_health_and_incident_series(emit):
    series, logged_fillers = emit(run_fleet(blocked=2, clean=2), dry_run=True)

    assert set(series) == {
        *("HEARTBEAT", "FLEET_FADE_RATE", "PENDING_ORDERS", "UNTIMED_ORDERS", "BAD_STATE_ROWS"),
        *("READ_ORDERS", "INCIDENTS", "OPEN_INCIDENTS"),
    }
    assert not logged_fillers
