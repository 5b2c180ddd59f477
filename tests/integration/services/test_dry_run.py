"""A dry run beside the cron: its state, its record of the cron's blocks, and the causes of differences."""

from random import Random

import pytest
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.timestamps import DAY, HOUR, MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.records import Transaction
from tests.support.dry_run import list_differences, open_dry_run_harness, run_compare
from tests.support.factories import NOW, make_address, make_order, make_orders, make_policy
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
    assert [(entry.start, entry.end) for entry in comparison.agreed] == [
        (NOW, NOW + 900 + CRON_OFFSET_SECONDS)
    ]
    assert list_differences(comparison) == []


def test_compare_names_run_timing_until_cron_has_run(harness):
    harness.add_orders(make_late_fills(count=3))
    harness.run_sweep(NOW)

    assert list_differences(run_compare(harness)) == [
        ("only_shadow", "acme", "run timing: the cron's next run has not been recorded yet")
    ]


def test_compare_starts_at_first_dry_run(harness):
    harness.run_sweep(NOW + 11 * HOUR)

    assert run_compare(harness).since == NOW - 600


def test_compare_keeps_earlier_blocks_when_first_run_time_was_not_stored(harness):
    harness.add_orders(make_late_fills(count=3))
    run_periods(harness, 1)
    last_run = replace(harness.store.get_fleet_record().last_run, first_run_at=0)  # as 0.2.0 stored it
    harness.store.commit(Transaction(last_run=last_run))
    harness.run_sweep(NOW + DAY)

    assert [entry.start for entry in run_compare(harness).agreed] == [NOW]


@pytest.mark.parametrize(
    ("unfilled_orders", "cron_status", "expected_list"),
    [("fade", OrderStatus.CANCELLED, "only_shadow"), ("ignore", OrderStatus.EXPIRED, "only_enforced")],
)
def test_compare_names_never_filled_orders_for_warehouse(
    harness, unfilled_orders, cron_status, expected_list
):
    harness.loaded_through, harness.unfilled_orders = NOW, unfilled_orders
    harness.unfilled_status = cron_status
    harness.add_orders(make_orders(clean=5, faded=3))

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [(expected_list, "acme", "never-filled orders")]


def test_compare_agrees_on_expired_orders_for_posted_orders(harness):
    harness.add_orders(make_orders(faded=3, status=OrderStatus.EXPIRED))

    run_periods(harness, 2)

    assert len(run_compare(harness).agreed) == 1


def test_compare_names_pending_load_when_in_flight_fades_resolve_late(harness):
    fades = make_late_fills(count=3)
    in_flight_orders = make_orders(faded=2, ending=NOW + 20, posted_at=NOW - 5, status=OrderStatus.OPEN)
    harness.add_orders(fades, in_flight_orders)
    harness.run_cron(NOW)
    run_periods(harness, 3)
    harness.orders = fades + [replace(order, status=OrderStatus.EXPIRED) for order in in_flight_orders]

    run_periods(harness, 2, start=NOW + HOUR)

    assert list_differences(run_compare(harness)) == [("only_shadow", "acme", "pending load")]


def test_compare_names_pending_load_when_cron_blocks_before_warehouse_loads(harness):
    harness.loaded_through = NOW - HOUR
    harness.add_orders(make_late_fills(count=3))

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [("only_enforced", "acme", "pending load")]


@pytest.mark.parametrize(
    "fields",
    [
        {"status": OrderStatus.CANCELLED},
        {"status": OrderStatus.ERROR},
        {"token_out": STANDARD.permissioned_tokens[0]},
    ],
)
@pytest.mark.parametrize(
    ("older_counts", "newer_counts", "expected_list"),
    [({"clean": 60}, {"faded": 3}, "only_enforced"), ({"faded": 5}, {"clean": 3}, "only_shadow")],
)
def test_compare_names_unscored_orders_when_they_fill_cron_window(
    harness, fields, older_counts, newer_counts, expected_list
):
    harness.add_orders(
        make_orders(**older_counts, ending=NOW - 2 * HOUR),
        make_orders(faded=97, ending=NOW - HOUR, **fields),
        make_orders(**newer_counts),
    )

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [(expected_list, "acme", "unscored orders")]


def test_compare_names_unscored_orders_when_pending_orders_fill_cron_window(harness):
    harness.add_orders(
        make_orders(clean=60, ending=NOW - 2 * HOUR),
        make_orders(faded=97, ending=NOW - HOUR, status=OrderStatus.OPEN),
        make_orders(faded=3),
    )

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [("only_enforced", "acme", "unscored orders")]


def test_compare_names_cause_when_cancelled_and_untimed_orders_are_both_needed(harness):
    harness.add_orders(
        make_orders(clean=60, ending=NOW - 3 * HOUR),
        make_orders(faded=50, ending=NOW - 2 * HOUR, status=OrderStatus.CANCELLED),
        make_orders(clean=47, ending=NOW - HOUR, fill_time=None, status=OrderStatus.FILLED),
        make_orders(faded=3),
    )

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [("only_enforced", "acme", "untimed fills")]


@pytest.mark.parametrize("has_directory", [True, False])
def test_compare_names_address_owner_when_fillers_share_address(harness, has_directory):
    harness.directory = harness.directory if has_directory else {}
    harness.add_orders(
        make_orders("acme", clean=5, ending=NOW - HOUR, filler_id="acme"),
        make_orders("acme", faded=4, filler_id="bolt"),
    )

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [
        ("only_enforced", "acme", "address owner"),
        ("only_shadow", "bolt", "address owner"),
    ]


def test_compare_names_address_owner_when_owner_has_no_order(harness):
    harness.add_orders(make_orders("acme", faded=4, filler_id="bolt"))

    run_periods(harness, 2)

    assert [cause for _, _, cause in list_differences(run_compare(harness))] == ["address owner"] * 2


def test_compare_names_address_owner_when_address_has_no_owner(harness):
    harness.add_orders(
        make_orders(clean=5, filler_id="acme"),
        make_orders(faded=4, filler_id="acme", address=make_address("acme", 1)),
    )

    run_periods(harness, 2)

    assert list_differences(run_compare(harness)) == [("only_shadow", "acme", "address owner")]


@pytest.mark.parametrize("other_order_count", [0, 5])
@pytest.mark.parametrize("was_evaluated", [True, False])
def test_compare_names_not_evaluated_when_filler_left_roster(harness, was_evaluated, other_order_count):
    harness.add_orders(make_orders(clean=5, ending=NOW - HOUR), make_orders("bolt", clean=other_order_count))
    if was_evaluated:
        harness.run_cron(NOW - 600 + CRON_OFFSET_SECONDS)
    harness.roster.remove("acme")
    harness.add_orders(make_orders(faded=4, ending=NOW - 60))

    run_periods(harness, 3)

    assert [entry.cause_code for entry in run_compare(harness).only_shadow] == ["not_evaluated"]


def make_random_order(generator, posted_at):
    """Cove and bolt share an address."""
    filler = generator.choice(FILLERS)
    fields = generator.choices(
        [
            {},
            {"faded": True},
            {"faded": True, "status": OrderStatus.CANCELLED},
            {"fill_time": None, "status": OrderStatus.FILLED},
        ],
        weights=[4, 1, 4, 2],
    )[0]
    owner = "bolt" if filler == "cove" and generator.random() < 0.5 else filler
    return make_order(owner, posted_at=posted_at, deadline=posted_at + 60, filler_id=filler, **fields)


@pytest.mark.parametrize("has_directory", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_compare_names_cause_of_every_difference_on_random_orders(harness, seed, has_directory):
    generator = Random(seed)
    harness.directory = harness.directory if has_directory else {}

    def post_orders(start, end):
        rows = harness.cron_table.read_rows()
        for posted_at in sorted(generator.sample(range(start, end), (end - start) // 25)):
            order = make_random_order(generator, posted_at)
            if rows.get(order.filler_id, {}).get("blockUntilTimestamp", 0) <= posted_at:
                harness.add_orders([order])

    for time in range(NOW, NOW + 8 * HOUR, 600):
        harness.run_sweep(time)
        if time == NOW + 6 * HOUR:
            harness.roster.remove("acme")
        post_orders(time, time + CRON_OFFSET_SECONDS)
        harness.run_cron(time + CRON_OFFSET_SECONDS)
        post_orders(time + CRON_OFFSET_SECONDS, time + 600)

    causes = run_compare(harness).causes
    assert causes
    assert "unknown" not in causes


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
