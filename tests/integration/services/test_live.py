"""The live handler on each store."""

import pytest

from fadebreaker.common.timestamps import HOUR
from tests.support.factories import NOW, make_order, make_orders
from tests.support.harness import InterceptingStore
from tests.support.live import enable_live_mode, make_fades


def test_third_consecutive_fade_blocks_without_warehouse_query(harness_per_store):
    harness = enable_live_mode(harness_per_store)
    first, second, third = make_fades()

    assert harness.deliver_messages(first, at=NOW + 105) == harness.deliver_messages(second) == []
    harness.deliver_messages(third)

    assert (harness.get_state().blocked_until, harness.get_state().level, harness.read_count) == (
        NOW + 105 + 900,
        1,
        1,
    )
    assert harness.run_command("log")["entries"][0]["by"] == "live lane"
    assert len(harness.run_command("explain", filler="acme")["faded_orders"]) == 3


def test_live_handler_scores_history_merged_with_messages(harness_per_store):
    harness = enable_live_mode(harness_per_store, make_orders(clean=97, ending=NOW - 2 * HOUR))
    harness.deliver_messages(*make_fades(), at=NOW + 105)
    assert harness.list_blocked() == []

    harness.deliver_messages(*make_fades(fade_count=11, ending=NOW + 300), at=NOW + 305)

    assert harness.store.get_record("acme").details.scores.fade_rate == 15 / 120


def test_fleet_cap_applies_across_both_handlers(harness_per_store):
    history = [make_orders(name, clean=1, ending=NOW - 2 * HOUR) for name in ("bolt", "cove")]
    harness = enable_live_mode(harness_per_store, make_fades(ending=NOW - 2 * HOUR), *history)

    results = [
        harness.deliver_messages(*make_fades(name), at=NOW + 105)[0].action for name in ("bolt", "cove")
    ]

    assert (results, harness.list_blocked()) == (["block", "withheld"], ["acme", "bolt"])


@pytest.mark.parametrize("concurrent_filler", ["acme", "bolt"])
def test_live_block_escalates_once_within_fleet_cap_during_concurrent_sweep(make_harness, concurrent_filler):
    for call_index in range(1, 8):
        harness = make_harness()
        enable_live_mode(
            harness, *(make_orders(name, clean=1, ending=NOW - 2 * HOUR) for name in ("acme", "bolt", "cove"))
        )
        for name in ("acme", "cove"):
            harness.add_orders(make_fades(name, ending=NOW - 600))
        harness.loaded_through = NOW

        def deliver_at_call_index(call_count, method, harness=harness, call_index=call_index):
            if call_count == call_index:
                harness.deliver_messages(*make_fades(concurrent_filler, ending=NOW + 590))

        harness.run_sweep(NOW + 600, store=InterceptingStore(harness.store, deliver_at_call_index))

        assert (len(harness.list_blocked()), harness.list_event_types().count("block")) == (2, 2), call_index


def test_live_mode_blocks_and_decays_without_warehouse(harness_per_store):
    harness = harness_per_store
    harness.live, harness.source = True, None
    harness.deliver_messages(*make_fades(), at=NOW + 105)
    assert harness.list_blocked() == ["acme"]

    for now in range(NOW + 1800, NOW + 4 * HOUR, 600):
        harness.deliver_messages(make_order(deadline=now - 100), at=now - 95)
        harness.run_sweep(now)

    assert harness.list_event_types() == ["block", "decay"]


def test_live_handler_uses_orders_of_newer_sweep_that_an_older_one_overlaps(harness_per_store):
    harness = harness_per_store
    harness.live = True
    harness.add_orders(make_orders(clean=1, ending=NOW - 4000))

    def run_newer_sweep(_, method):
        if method == "commit" and len(harness.orders) == 1:
            harness.add_orders(make_orders(clean=97))
            harness.run_sweep(NOW + 60)

    harness.run_sweep(NOW, store=InterceptingStore(harness.store, run_newer_sweep))

    assert harness.deliver_messages(*make_fades(), at=NOW + 105) == []
