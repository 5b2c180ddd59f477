from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json
from msgspec.structs import replace

from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.history.buckets import BucketCache
from tests.support.factories import NOW, make_address, make_order, make_orders, make_unreadable
from tests.support.harness import BreakerHarness, InterceptingStore, SimulatedCrashError


def excuse_span(harness, start, end, **fields):
    return harness.run_command("excuse", from_=start, to=end, **fields)


def add_block(harness, at, **counts):
    """Add orders that end just before `at`, and run a sweep that blocks or extends."""
    orders = make_orders(**{"faded": 4, "every": 1} | counts, ending=at - 5)
    harness.add_orders(orders)
    assert harness.decide_filler(at).action in ("block", "extend")
    return orders


def get_summary(harness):
    state = harness.get_state()
    return state.blocked_until, state.level, state.window_start


def test_excuse_restores_state_from_before_block(harness):
    harness.put_state(level=2, clean_runs=3, window_start=NOW - 5 * HOUR)
    add_block(harness, NOW)

    excuse_span(harness, NOW - HOUR, NOW)

    assert (*get_summary(harness), harness.get_state().clean_runs) == (0, 2, NOW - 5 * HOUR, 3)
    event = harness.store.list_events("acme", limit=1)[0]
    assert (event.event, event.cause, event.revoked_blocks) == ("revoke", "excuse", (NOW,))


def test_block_stands_when_remaining_fades_exceed_threshold(harness):
    add_block(harness, NOW, faded=5)

    excuse_span(harness, NOW - HOUR, NOW - 8)

    assert get_summary(harness) == (NOW + 900, 1, NOW + 900)


def test_block_is_revoked_when_two_excuses_together_remove_its_grounds(harness):
    orders = add_block(harness, NOW, faded=3)
    harness.run_command("excuse", order=[orders[0].quote_id])
    assert harness.list_blocked() == ["acme"]

    harness.run_command("excuse", order=[orders[1].quote_id])

    assert get_summary(harness) == (0, 0, 0)


@pytest.mark.parametrize("fields", [{"chain": 10}, {"filler": "bolt"}], ids=str)
def test_block_stands_when_excuse_is_for_other_orders(harness, fields):
    add_block(harness, NOW)

    excuse_span(harness, NOW - HOUR, NOW, **fields)

    assert harness.list_blocked() == ["acme"]


def test_excuse_revokes_chain_of_blocks_and_extensions_that_have_ended(harness):
    add_block(harness, NOW)
    add_block(harness, NOW + 600)
    add_block(harness, NOW + 2 * HOUR)
    harness.run_sweep(NOW + 20 * HOUR)

    excuse_span(harness, NOW - HOUR, NOW + 3 * HOUR)

    assert get_summary(harness) == (0, 0, 0)
    harness.run_sweep(NOW + 21 * HOUR)
    assert harness.list_event_types() == ["block", "extend", "block", "excuse", "revoke"]


def test_revoked_extension_restores_end_of_block_that_stands(harness):
    add_block(harness, NOW)
    add_block(harness, NOW + 600)

    excuse_span(harness, NOW + 1, NOW + 600)

    assert get_summary(harness) == (NOW + 900, 1, NOW + 900)
    assert harness.decide_filler(NOW + 700).action == "keep"


def test_later_block_stands_at_lower_level_when_earlier_one_is_revoked(harness):
    add_block(harness, NOW)
    add_block(harness, NOW + HOUR)

    excuse_span(harness, NOW - HOUR, NOW)
    assert get_summary(harness) == (NOW + HOUR + 1800, 1, NOW + HOUR + 1800)

    excuse_span(harness, NOW, NOW + HOUR)
    assert get_summary(harness) == (0, 0, 0)


def test_revocation_keeps_levels_lost_through_recovery(harness):
    harness.put_state(level=2)
    add_block(harness, NOW)
    harness.add_orders(make_orders(clean=6, ending=NOW + 2 * HOUR, every=600))
    for now in range(NOW + 600, NOW + 5 * HOUR, 600):
        harness.run_sweep(now)
    assert harness.get_state().level == 2

    excuse_span(harness, NOW - HOUR, NOW)

    assert harness.get_state().level == 1


@pytest.mark.parametrize("duration", [5, 120], ids=["shorter", "longer"])
def test_manual_block_stands_when_automatic_block_is_revoked(harness, duration):
    add_block(harness, NOW)
    harness.run_command("block", filler="acme", for_=f"{duration}m")

    excuse_span(harness, NOW - HOUR, NOW)

    assert get_summary(harness)[:2] == (NOW + duration * MINUTE, 0)


def test_revocation_keeps_window_reset_of_operator(harness):
    add_block(harness, NOW)
    harness.run_command("unblock", filler="acme", at=NOW + 60)

    excuse_span(harness, NOW - HOUR, NOW)

    assert get_summary(harness) == (0, 0, NOW + 60)


def test_revocation_keeps_window_reset_between_two_revoked_blocks(harness):
    add_block(harness, NOW)
    harness.run_command("unblock", filler="acme", at=NOW + 60)
    add_block(harness, NOW + 600)

    excuse_span(harness, NOW - HOUR, NOW + 600)

    assert get_summary(harness) == (0, 0, NOW + 60)


def test_revocation_happens_once_and_withdrawal_lets_next_sweep_block_again(harness):
    add_block(harness, NOW)
    excuse_ids = [excuse_span(harness, NOW - HOUR, NOW)["id"] for _ in range(2)]
    harness.run_sweep(NOW + 600)

    for excuse_id in excuse_ids:
        harness.run_command("excuse", withdraw=excuse_id)
    harness.run_sweep(NOW + 1200)

    assert harness.list_event_types("acme") == ["block", "revoke", "block"]
    assert harness.get_state().level == 1


@pytest.mark.parametrize(
    "fields",
    [{"fill_time": NOW - 60}, {"status": OrderStatus.CANCELLED}, {"status": OrderStatus.UNDERFUNDED}],
    ids=["fill", "cancellation", "insufficient funds"],
)
def test_sweep_revokes_block_when_fades_are_corrected(harness, fields):
    orders = add_block(harness, NOW)
    harness.add_orders(replace(order, **fields) for order in orders)

    report = harness.run_sweep(NOW + 600)

    assert (report.revoked, get_summary(harness)) == (["acme"], (0, 0, 0))
    assert harness.store.list_events("acme", limit=1)[0].cause == "correction"


@pytest.mark.parametrize(
    "read_again",
    [
        lambda orders: [],
        lambda orders: [make_unreadable(order) for order in orders],
        lambda orders: [replace(order, status=OrderStatus.OPEN) for order in orders],
        lambda orders: [make_order(deadline=order.deadline) for order in orders],
    ],
    ids=["missing", "unreadable", "pending", "other orders"],
)
def test_block_stands_without_positive_correction(harness, read_again):
    harness.orders = read_again(add_block(harness, NOW))

    harness.run_sweep(NOW + 600)

    assert get_summary(harness) == (NOW + 900, 1, NOW + 900)


def test_correction_is_remembered_after_its_order_leaves_source(harness):
    first, second, third = add_block(harness, NOW, faded=3)
    harness.add_orders([replace(first, status=OrderStatus.CANCELLED)])
    harness.run_sweep(NOW + 60)
    harness.orders = [second, third]

    harness.run_command("excuse", order=[second.quote_id])

    assert get_summary(harness) == (0, 0, 0)


def test_sweep_revokes_block_inside_incident_that_is_detected_later(harness):
    for index, filler in enumerate(("acme", "bolt", "cove")):
        harness.add_orders(make_orders(filler, clean=5, ending=NOW - HOUR))
        harness.add_orders(
            make_order(filler, deadline=NOW + 600 * index + 60 * n, faded=True) for n in (1, 2, 3)
        )
        harness.add_orders(make_orders(filler, clean=100, ending=NOW - 10 * HOUR) if index else [])
    harness.add_orders(make_orders(faded=3, ending=NOW + 1500))
    assert harness.decide_filler(NOW + 600).action == "block"

    report = harness.run_sweep(NOW + 1800)

    assert (report.revoked, get_summary(harness)) == (["acme"], (0, 0, 0))
    assert harness.store.list_events("acme", limit=1)[0].cause == "incident"


def test_sweep_revokes_nothing_while_stopped(harness):
    orders = add_block(harness, NOW)
    harness.add_orders(replace(order, status=OrderStatus.CANCELLED) for order in orders)
    harness.run_command("stop")

    report = harness.run_sweep(NOW + 60)

    assert (report.revoked, report.fillers[0].blocked_until, harness.list_blocked()) == (
        [],
        NOW + 900,
        ["acme"],
    )


def test_revocation_restores_probation_score(harness):
    harness.policy = BUILT_IN["strict"]
    harness.add_orders(make_orders(clean=5, ending=NOW - 5 * HOUR))
    harness.add_orders(make_orders(faded=4, ending=NOW - 60, every=HOUR))
    assert harness.decide_filler().is_on_probation

    excuse_span(harness, NOW - 4 * HOUR, NOW)

    assert (harness.get_state().probation.score, *get_summary(harness)) == (-0.8, 0, 0, 0)


def test_block_without_stored_evidence_is_left_alone(harness):
    harness.put_state(blocked_until=NOW + 900, window_start=NOW + 900, block_started_at=NOW, level=1)

    response = excuse_span(harness, NOW - HOUR, NOW)

    assert harness.list_blocked() == ["acme"]
    assert "too old to revoke" in response["message"]


def test_block_on_thousands_of_fades_is_stored_compactly_and_revoked(harness):
    harness.add_orders(
        make_order(address=f"0x{index % 50:040x}", filler_id="acme", deadline=NOW - 10 - index, faded=True)
        for index in range(5000)
    )
    harness.run_sweep()
    assert len(json.encode(harness.store.get_record("acme").revocable_blocks)) < 200

    excuse_span(harness, NOW - DAY, NOW)

    assert get_summary(harness) == (0, 0, 0)


@settings(max_examples=60)
@given(
    outcomes=st.lists(st.booleans(), min_size=20, max_size=60), bounds=st.tuples(*[st.integers(0, 60)] * 2)
)
def test_block_is_revoked_exactly_when_earlier_excuse_would_have_prevented_it(outcomes, bounds):
    orders = [make_order(deadline=NOW - 100 + index, faded=faded) for index, faded in enumerate(outcomes)]
    start, end = NOW - 101 + min(bounds), NOW - 100 + max(bounds)
    harnesses = excused_before, excused_after = BreakerHarness(), BreakerHarness()
    for harness in harnesses:
        harness.policy = replace(harness.policy, window_orders=15)
        harness.add_orders(orders)

    excuse_span(excused_before, start, end)
    excused_before.run_sweep()
    was_blocked = excused_after.decide_filler().action == "block"
    excuse_span(excused_after, start, end)

    assert get_summary(excused_after) == (get_summary(excused_before) if was_blocked else (0, 0, 0))


@pytest.mark.parametrize(("level", "hours_later", "expected"), [(1, 3, ["acme"]), (0, 3, []), (1, 40, [])])
def test_excuse_names_filler_whose_level_comes_from_ended_block_without_evidence(
    harness, level, hours_later, expected
):
    harness.put_state(window_start=NOW + 900, block_started_at=NOW, level=level)
    now = NOW + hours_later * HOUR

    response = excuse_span(harness, now - 4 * HOUR, now, at=now)

    assert response["without_evidence"] == expected


def test_excuse_causes_no_block_by_joining_fades_from_before_and_after_ended_block(harness):
    orders = add_block(harness, NOW, faded=4, clean=10)
    harness.add_orders(make_orders(faded=2, clean=6, ending=NOW + 2 * HOUR))
    assert harness.decide_filler(NOW + 3 * HOUR).action == "none"

    harness.run_command("excuse", order=[order.quote_id for order in orders[-2:]])

    assert (harness.decide_filler(NOW + 4 * HOUR).action, harness.get_state().level) == ("none", 0)


@pytest.mark.parametrize("query", ["acme", "https://acme.example/old", "https://acme.example/new"])
def test_commands_follow_block_across_id_transfer(harness, query):
    harness.directory[make_address("acme")] = "https://acme.example/old"
    harness.add_orders(make_orders(faded=4))
    harness.run_sweep()
    harness.directory[make_address("acme")] = "https://acme.example/new"
    harness.run_sweep(NOW + 300)

    explanation = harness.run_command("explain", filler=query)
    assert (explanation["filler"], len(explanation["faded_orders"])) == ("https://acme.example/new", 4)

    excuse_span(harness, NOW - HOUR, NOW, filler=query)
    (entry,) = harness.run_command("log", filler=query, event="block")["entries"]
    assert (harness.list_blocked(), entry["revoked"]) == ([], True)


def test_excuse_causes_no_block_by_joining_remaining_fades_of_two_revoked_blocks(harness):
    first_orders, second_orders = (add_block(harness, at, faded=3) for at in (NOW, NOW + HOUR))

    harness.run_command("excuse", order=[order.quote_id for order in (*first_orders[1:], *second_orders[1:])])

    assert (harness.decide_filler(NOW + HOUR + 600).action, harness.get_state().level) == ("none", 0)


def get_scores(harness):
    """Return the fades and orders that `status` and `explain` show."""
    (row,) = harness.run_command("status")["fillers"]
    scores = harness.run_command("explain", filler="acme")["last_decision"]["scores"]
    assert (row.fade_count, row.order_count) == (scores["fades"], scores["orders"])
    return row.fade_count, row.order_count


def test_excuse_causes_no_block_by_joining_remaining_fade_and_in_flight_fade(harness):
    first, _ = add_block(harness, NOW, faded=2)
    harness.add_orders(make_orders(faded=1, ending=NOW + 30))
    harness.run_sweep(NOW + 600)

    harness.run_command("excuse", order=first.quote_id, at=NOW + 2 * HOUR)

    assert (harness.decide_filler(NOW + 2 * HOUR + 600).action, harness.get_state().level) == ("none", 0)


def test_excuse_causes_no_block_when_returned_fills_leave_window_before_returned_fades(harness):
    harness.add_orders(make_orders(clean=10, ending=NOW - 20 * HOUR))
    orders = add_block(harness, NOW, faded=4)
    harness.run_command("excuse", order=[order.quote_id for order in orders[:2]])
    assert get_scores(harness) == (2, 12)

    for hours in range(1, 9):
        harness.run_sweep(NOW + hours * HOUR)

    assert harness.list_event_types("acme") == ["block", "revoke"]


def test_returned_fades_count_with_new_fade(harness):
    first, _ = add_block(harness, NOW, faded=2)
    harness.run_command("excuse", order=first.quote_id)

    add_block(harness, NOW + 600, faded=1)

    assert get_scores(harness) == (2, 2)


def test_sweep_that_revokes_block_blocks_on_fades_that_it_has_just_loaded(harness):
    orders = add_block(harness, NOW)
    harness.add_orders(replace(order, status=OrderStatus.CANCELLED) for order in orders)

    add_block(harness, NOW + HOUR)

    assert (harness.list_event_types("acme"), harness.get_state().level) == (["block", "revoke", "block"], 1)


@pytest.mark.parametrize(
    ("name", "delay_seconds"), [("strict", 60), ("standard", 60), ("standard", 10 * HOUR)]
)
def test_withdrawal_before_next_sweep_restores_block(harness, name, delay_seconds):
    harness.policy = BUILT_IN[name]
    add_block(harness, NOW, every=HOUR)
    harness.run_sweep(NOW + delay_seconds)
    state, fleet_record = harness.get_state(), harness.store.get_fleet_record()
    excuse_id = excuse_span(harness, NOW - 5 * HOUR, NOW)["id"]

    response = harness.run_command("excuse", withdraw=excuse_id, at=harness.now + 10)

    assert harness.get_state() == state
    assert harness.store.get_fleet_record().blocks_started == fleet_record.blocks_started
    assert [change["filler"] for change in response["reinstated"]] == ["acme"]
    assert harness.run_command("log", event="block")["entries"][0]["revoked"] is False
    harness.run_sweep(harness.now + 600)
    assert harness.list_event_types("acme") == ["block", "revoke", "reinstate"]


def test_withdrawal_of_one_excuse_keeps_revocation_of_another(harness):
    add_block(harness, NOW)
    add_block(harness, NOW + HOUR)
    excuse_span(harness, NOW - HOUR, NOW)
    excuse_id = excuse_span(harness, NOW + 1, NOW + HOUR)["id"]

    harness.run_command("excuse", withdraw=excuse_id)

    entries = harness.run_command("log", event="block")["entries"]
    assert [entry["revoked"] for entry in entries] == [False, True]
    assert get_summary(harness) == (NOW + HOUR + 1800, 1, NOW + HOUR + 1800)


def test_withdrawal_does_not_undo_later_exemption(harness):
    add_block(harness, NOW)
    excuse_id = excuse_span(harness, NOW - HOUR, NOW)["id"]
    harness.run_command("exempt", filler="acme", for_="1h", at=NOW + 5)

    harness.run_command("excuse", withdraw=excuse_id)

    assert (harness.list_blocked(), harness.get_state().exempt_until) == ([], NOW + 5 + HOUR)


def test_withdrawal_after_sweep_lets_older_fades_block_again(harness):
    orders = add_block(harness, NOW)
    excuse_id = harness.run_command("excuse", order=[order.quote_id for order in orders[:3]])["id"]
    harness.run_sweep(NOW + 600)

    harness.run_command("excuse", withdraw=excuse_id)

    assert get_scores(harness) == (4, 4)
    assert harness.decide_filler(NOW + 1200).action == "block"


def test_pending_orders_count_in_revocation_as_in_sweep(harness):
    harness.add_orders(make_orders(faded=50, ending=NOW - 2000, status=OrderStatus.OPEN))
    orders = add_block(harness, NOW, faded=20, clean=30)

    response = harness.run_command("excuse", order=[order.quote_id for order in orders[-10:]])

    assert [change["filler"] for change in response["revoked"]] == ["acme"]


@pytest.mark.parametrize("name", ["standard", "strict"])
def test_late_fills_revoke_block(harness, name):
    harness.policy = BUILT_IN[name]
    add_block(harness, NOW, faded=3, clean=1)
    harness.add_orders(make_orders(clean=60, ending=NOW - HOUR))

    assert harness.run_sweep(NOW + HOUR).revoked == ["acme"]
    assert get_summary(harness) == (0, 0, 0)


def test_fills_after_loaded_through_time_of_block_are_not_late(harness):
    harness.loaded_through = NOW - HOUR
    harness.add_orders(make_orders(faded=3, ending=NOW - HOUR), make_orders(clean=60))
    harness.run_sweep()
    harness.loaded_through = NOW

    assert (harness.run_sweep(NOW + 600).revoked, harness.list_blocked()) == ([], ["acme"])


@pytest.mark.parametrize("failing_commit", [2, 3])
def test_late_fills_revoke_block_once_after_interrupted_run(harness, failing_commit):
    add_block(harness, NOW)
    harness.add_orders(make_orders(clean=60, ending=NOW - HOUR))
    commit_numbers = count(1)

    def crash(_, method):
        if method == "commit" and next(commit_numbers) == failing_commit:
            raise SimulatedCrashError

    with pytest.raises(SimulatedCrashError):
        harness.run_sweep(NOW + 300, store=InterceptingStore(harness.store, crash))
    harness.run_sweep(NOW + 600)

    assert harness.list_event_types("acme") == ["block", "revoke"]


def test_late_fills_that_stopped_run_read_revoke_block_after_resume(harness):
    add_block(harness, NOW)
    harness.run_command("stop")
    harness.add_orders(make_orders(clean=60, ending=NOW - HOUR))
    harness.run_sweep(NOW + 300)
    harness.run_command("resume")

    assert harness.run_sweep(NOW + 600).revoked == ["acme"]


def test_status_and_explain_show_scores_without_excused_fades(harness):
    add_block(harness, NOW, faded=5, clean=10)

    excuse_id = excuse_span(harness, NOW - HOUR, NOW)["id"]
    assert get_scores(harness) == (0, 10)

    harness.run_command("excuse", withdraw=excuse_id)
    assert get_scores(harness) == (5, 15)


def test_excuse_revokes_live_block_before_any_sweep(harness):
    harness.live, harness.source = True, None
    assert harness.deliver_messages(*make_orders(faded=3, ending=NOW - 5))

    excuse_span(harness, NOW - HOUR, NOW)

    assert get_summary(harness) == (0, 0, 0)


@pytest.mark.parametrize("fields", [{"threshold": 0.9}, {"excluded_chains": (1,)}], ids=str)
def test_block_is_decided_again_under_policy_that_made_it(harness, fields):
    orders = add_block(harness, NOW)
    harness.policy = replace(harness.policy, **fields)
    harness.run_sweep(NOW + 60)

    harness.run_command("excuse", order=orders[0].quote_id)
    harness.run_sweep(NOW + 120)

    assert get_summary(harness) == (NOW + 900, 1, NOW + 900)


@pytest.mark.parametrize("name", ["standard", "strict"])
def test_cold_sweep_reads_only_its_window_when_no_order_is_late(harness, name):
    harness.policy = BUILT_IN[name]
    add_block(harness, NOW)
    harness.orders = make_orders(clean=5, ending=NOW + 20 * HOUR - 60)
    harness.cache, starts = BucketCache(), []
    iterate_items = harness.store.iterate_items

    def record_start(partition, **options):
        starts.append(int(options["start"]))
        return iterate_items(partition, **options)

    harness.store.iterate_items = record_start
    harness.run_sweep(NOW + 20 * HOUR)

    assert min(starts) == NOW - 4 * HOUR
