"""A sweep must decide, report and store the same whether or not its source packs fills."""

from random import Random

import pytest
from msgspec.structs import replace

from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.services.history.segments import BUCKET_SECONDS, get_bucket, get_orders_key
from tests.support.factories import NOW, make_address, make_order, make_order_hash, make_orders
from tests.support.harness import BreakerHarness

FADE_RATES = {"acme": 0.03, "bolt": 0.15, "cove": 0.5, "dune": 0.05, "echo": 0.05, "unlisted": 0.1}
RUN_TIMES = range(NOW, NOW + 4 * HOUR, HOUR // 2)
OUTAGE = range(NOW + HOUR, NOW + 2 * HOUR)


def generate_orders(random):
    """Deadlines are distinct, because the order of simultaneous fills is not defined."""
    orders = []
    for deadline in random.sample(range(NOW - DAY - 2 * HOUR, RUN_TIMES.stop), 1500):
        filler = random.choice(list(FADE_RATES))
        faded = random.random() < FADE_RATES[filler] or deadline in OUTAGE
        chain_id = random.choice([1, 42161, 5, None])
        orders.append(
            make_order(
                filler,
                deadline=deadline,
                faded=faded,
                chain_id=chain_id,
                order_hash=make_order_hash(deadline),
            )
        )
    duplicates = [replace(order, fill_time=None, order_hash="") for order in random.sample(orders, 20)]
    return [*orders, *duplicates, *random.sample(orders, 20)]


def list_stored_values(harness):
    buckets = range(get_bucket(NOW - DAY), RUN_TIMES.stop, BUCKET_SECONDS)
    fleet_record = harness.store.get_fleet_record([("index", "index"), *map(get_orders_key, buckets)])
    snapshots = {each.filler: sorted(each.orders) for each in harness.store.list_snapshots()}
    return [fleet_record, harness.store.list_records(), snapshots]


@pytest.mark.parametrize("seed", range(6))
def test_packing_changes_no_report_and_no_stored_value(seed):
    random, harnesses = Random(seed), [BreakerHarness(), BreakerHarness()]
    orders, harnesses[1].packs_fills = generate_orders(random), False
    policy = replace(BUILT_IN[("standard", "strict")[seed % 2]], fleet_cap=(1.0, 0.2, 0.6)[seed % 3])
    for now in RUN_TIMES:
        for index in random.sample(range(len(orders)), 60):  # fills that the source loads late
            if orders[index].deadline < NOW:
                orders[index] = replace(orders[index], fill_time=orders[index].posted_at)
        for harness in harnesses:
            harness.register_fillers("dune", "echo")
            harness.orders, harness.policy = orders, policy

        packed_report, expected_report = (harness.run_sweep(now) for harness in harnesses)

        assert packed_report == expected_report
        assert list_stored_values(harnesses[0]) == list_stored_values(harnesses[1])
    assert {"block", "incident"} <= set(harnesses[0].list_event_types())


def test_packed_fill_corrects_the_fade_that_caused_a_block():
    harness, fades = BreakerHarness(), make_orders(faded=8)
    harness.add_orders(fades, make_orders("bolt", clean=8))
    harness.run_sweep()
    assert harness.list_blocked() == ["acme"]

    harness.orders = [replace(order, fill_time=order.posted_at) for order in harness.orders]

    assert harness.run_sweep(NOW + 600).revoked == ["acme"]


def test_snapshots_are_the_same_when_built_for_a_few_fillers_at_a_time(monkeypatch):
    monkeypatch.setattr("fadebreaker.services.snapshots._UNPACKED_FILL_COUNT", 100)
    orders, harnesses = generate_orders(Random(0)), [BreakerHarness(), BreakerHarness()]
    harnesses[1].packs_fills = False
    for harness in harnesses:
        harness.add_orders(orders)
        harness.run_command("stop")
        harness.run_sweep()

    assert list_stored_values(harnesses[0]) == list_stored_values(harnesses[1])
    assert len(harnesses[0].store.list_snapshots()) == 3


def test_statistics_follow_an_address_to_a_filler_with_a_similar_checksum():
    harness, other_order = BreakerHarness(), make_order("bolt")
    harness.add_orders(make_orders(clean=8), [other_order])
    harness.directory = dict.fromkeys([make_address("acme"), other_order.address], "firm64")
    harness.run_sweep()

    harness.directory[other_order.address] = "firm533"  # the checksums are equal modulo 65,521
    harness.run_sweep(NOW + 600)

    fillers = harness.run_command("report")["fillers"]
    assert {each["filler"]: each["orders"] for each in fillers} == {"firm64": 8, "firm533": 1}
