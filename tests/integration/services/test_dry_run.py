"""A dry run beside the cron: its state, its record of the cron's blocks, and the causes of differences."""

import pytest
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.timestamps import HOUR, MAX_TIMESTAMP
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.dry_run import list_differences, open_dry_run_harness, run_compare
from tests.support.factories import NOW, make_orders, make_policy
from tests.support.harness import FILLERS

CRON_OFFSET_SECONDS = 200


@pytest.fixture
def harness():
    with open_dry_run_harness() as harness:
        harness.run_sweep(NOW - 600)
        yield harness


def make_late_fills(filler="acme", *, count, **fields):
    return [
        replace(order, fill_time=order.decay_start + 1)
        for order in make_orders(filler, clean=count, **fields)
    ]


def run_periods(harness, count, *, start=NOW):
    """Each period is a sweep and then a run of the cron. A last sweep records the cron's last run."""
    for time in range(start, start + count * 600, 600):
        harness.run_sweep(time)
        harness.run_cron(time + CRON_OFFSET_SECONDS)
    harness.run_sweep(start + count * 600)


def test_first_run_copies_cron_rows_and_later_runs_do_not():
    with open_dry_run_harness() as harness:
        harness.cron_table.write_rows({"acme": {"consecutiveBlocks": 2}})
        harness.add_orders(make_orders(faded=3))
        preview = harness.run_sweep(NOW, dry_run=True)
        assert (preview.fillers[0].level, harness.store.list_records()) == (3, {})

        report = harness.run_sweep(NOW)
        harness.cron_table.write_rows({"bolt": {"consecutiveBlocks": 5}})
        harness.run_sweep(NOW + 600)

        assert (report.outcome, harness.get_state().blocked_until) == ("dry_run", NOW + HOUR)
        assert harness.store.list_records().keys() == {"acme"}


def test_seed_is_copied_again_until_run_finishes():
    def fail_read():
        raise ServiceUnavailableError("no warehouse")

    with open_dry_run_harness() as harness:
        harness.cron_table.write_rows({"acme": {"consecutiveBlocks": 2}})
        harness.during_read = fail_read
        with pytest.raises(ServiceUnavailableError):
            harness.run_sweep(NOW)
        with pytest.raises(InvalidInputError, match="has not finished a run"):
            run_compare(harness)

        harness.cron_table.write_rows({"acme": {"consecutiveBlocks": 3}})
        harness.during_read = lambda: None
        harness.run_sweep(NOW + 600)

        assert harness.get_state().level == 3


def test_compare_agrees_when_runs_are_offset(harness):
    harness.add_orders(make_late_fills(count=3))

    run_periods(harness, 3)

    comparison = run_compare(harness)
    assert [(each.start, each.end) for each in comparison.agreed] == [(NOW, NOW + 900 + CRON_OFFSET_SECONDS)]
    assert list_differences(comparison) == []


def test_compare_names_run_timing_until_cron_has_run(harness):
    harness.add_orders(make_late_fills(count=3))
    harness.run_sweep(NOW)

    assert list_differences(run_compare(harness)) == [
        ("only_shadow", "acme", "run timing: the cron's next run has not been recorded yet")
    ]


def test_compare_names_never_filled_orders_for_warehouse(harness):
    harness.loaded_through = NOW
    harness.add_orders(make_orders(clean=5, faded=3))

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [("only_shadow", "acme", "never-filled orders")]


def test_compare_agrees_on_expired_orders_for_posted_orders(harness):
    harness.add_orders(make_orders(faded=3, status=OrderStatus.EXPIRED))

    run_periods(harness, 2)

    assert len(run_compare(harness).agreed) == 1


def test_compare_names_pending_load_when_in_flight_fades_load_late(harness):
    harness.loaded_through = NOW
    harness.add_orders(make_late_fills(count=3), make_late_fills(count=2, ending=NOW + 20))
    run_periods(harness, 3)
    harness.loaded_through = NOW + HOUR

    run_periods(harness, 2, start=NOW + HOUR)

    assert list_differences(run_compare(harness)) == [("only_shadow", "acme", "pending load")]


def test_compare_names_fleet_cap(harness):
    harness.policy = make_policy(incident_detection=False)
    harness.add_orders(
        *(make_late_fills(name, count=count) for name, count in [("acme", 5), ("bolt", 4), ("cove", 3)])
    )

    run_periods(harness, 1)

    assert list_differences(run_compare(harness)) == [("only_enforced", "cove", "fleet cap")]


def test_compare_names_incident(harness):
    for name in FILLERS:
        harness.add_orders(make_orders(name, clean=30, faded=10, every=120, status=OrderStatus.EXPIRED))

    run_periods(harness, 1)

    assert list_differences(run_compare(harness)) == [("only_enforced", name, "incident") for name in FILLERS]


def test_compare_names_revocation_when_fade_is_corrected(harness):
    harness.add_orders(make_orders(faded=3, status=OrderStatus.EXPIRED))
    harness.run_sweep(NOW)
    harness.run_cron(NOW + CRON_OFFSET_SECONDS)
    expired_orders = list(harness.orders)
    harness.orders = [replace(order, fill_time=order.decay_start, status=None) for order in expired_orders]
    harness.run_sweep(NOW + 600)

    assert list_differences(run_compare(harness)) == [
        ("different_duration", "acme", "revocation: correction")
    ]


def test_compare_names_untimed_fills_for_posted_orders(harness):
    untimed_fills = make_orders(clean=20, fill_time=None, status=OrderStatus.FILLED)
    harness.add_orders(untimed_fills, make_late_fills(count=2))

    run_periods(harness, 1)

    assert list_differences(run_compare(harness)) == [("only_enforced", "acme", "untimed fills")]


def test_compare_names_policy_setting(harness):
    harness.policy = make_policy(threshold=0.3)
    harness.add_orders(make_late_fills(count=3))

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [("only_enforced", "acme", "policy setting: threshold")]


@pytest.mark.parametrize(
    ("fade_end", "expected_list"), [(NOW - 10, "only_shadow"), (NOW + 100, "only_enforced")]
)
def test_compare_names_run_timing_when_rate_is_high_for_one_run(harness, fade_end, expected_list):
    harness.add_orders(
        make_late_fills(count=2, ending=fade_end), make_orders(clean=9, ending=fade_end + 200 - 5, every=1)
    )

    run_periods(harness, 3)

    assert list_differences(run_compare(harness)) == [(expected_list, "acme", "run timing")]


def test_compare_says_unknown_when_cron_blocks_without_fades(harness):
    harness.add_orders(make_orders(clean=9))
    row = {"lastExaminedTimestamp": NOW - 5, "consecutiveBlocks": 1}
    harness.cron_table.write_rows(
        {"acme": row | dict.fromkeys(["blockUntilTimestamp", "fadeWindowStart"], NOW + 895)}
    )
    harness.run_sweep(NOW)

    assert list_differences(run_compare(harness)) == [("only_enforced", "acme", "unknown")]


def test_compare_says_unknown_when_cron_ignores_late_fills(harness):
    harness.add_orders(make_late_fills(count=3))
    for time in (NOW, NOW + 600, NOW + 1200):
        harness.run_sweep(time)
        harness.cron_table.write_rows({"acme": {"lastExaminedTimestamp": time + CRON_OFFSET_SECONDS}})

    assert list_differences(run_compare(harness)) == [("only_shadow", "acme", "unknown")]


def test_compare_names_operator_command_when_cron_row_is_edited(harness):
    harness.cron_table.write_rows({"acme": {"blockUntilTimestamp": MAX_TIMESTAMP}})
    harness.run_sweep(NOW)
    harness.cron_table.write_rows({"acme": {}})
    harness.run_sweep(NOW + 600)

    (entry,) = run_compare(harness).only_enforced

    assert (entry.start, entry.end, entry.cause_code) == (NOW, NOW + 600, "operator_command")


@pytest.mark.parametrize("level", [0, 1, 6, 7])
def test_cron_block_has_exact_start_when_sweeps_were_missed(harness, level):
    harness.cron_table.write_rows({"acme": {"consecutiveBlocks": level}})
    harness.add_orders(make_late_fills(count=3))
    for time in range(NOW, NOW + HOUR, 600):
        harness.run_cron(time)

    harness.run_sweep(NOW + HOUR)
    harness.run_sweep(NOW + HOUR)

    (event,) = harness.cron_stores.recorded.list_events(None)
    assert (event.event, event.at, event.after.blocked_until) == ("block", NOW, NOW + (900 << level))


def test_dry_run_ignores_orders_that_its_block_would_have_prevented(harness):
    harness.loaded_through = NOW
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep(NOW)
    harness.add_orders(make_orders(faded=9, ending=NOW + 500))
    harness.loaded_through = NOW + 600

    report = harness.run_sweep(NOW + 600)

    assert (report.fillers[0].action, report.health.unenforced_orders) == ("keep", 0)
