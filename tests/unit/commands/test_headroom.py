"""`fades_until_block`, and the `near-threshold` event."""

from random import Random

import pytest

from fadebreaker.adapters.publishers.event_schema import build_published_event
from fadebreaker.adapters.publishers.notification_text import build_notification
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.headroom import compute_headroom
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from fadebreaker.services.history.buckets import BucketCache
from tests.support.factories import (
    NOW,
    make_address,
    make_order,
    make_orders,
    make_policy,
    make_state,
    make_window,
)
from tests.support.harness import BreakerHarness, InterceptingStore

POLICIES = {
    "standard": STANDARD,
    "strict": BUILT_IN["strict"],
    "eviction": make_policy(window_orders=20),
}


def get_headroom(harness, filler="acme"):
    """Return `fades_until_block`, on which `status` and `explain` must agree."""
    (row,) = (row for row in harness.run_command("status")["fillers"] if row.filler == filler)
    assert harness.run_command("explain", filler=filler)["fades_until_block"] == row.fades_until_block
    return row.fades_until_block


def create_harness(*, clean, faded):
    harness = BreakerHarness()
    harness.add_orders(make_orders(clean=clean, faded=faded))
    harness.run_sweep()
    return harness


def run_random_history(policy, seed):
    """Return a harness whose filler is not blocked, after sweeps and perhaps a command."""
    random, harness = Random(seed), BreakerHarness()
    harness.policy = policy
    addresses = [make_address("acme", index) for index in range(random.choice([1, 2]))]
    harness.directory |= dict.fromkeys(addresses, "acme")
    fade_rate = random.choice([0, 0.05, 0.15, 0.5])
    for _ in range(random.randint(1, 5)):
        start = max(harness.now, harness.get_state().blocked_until)
        harness.add_orders(
            make_order(
                deadline=start + 70 + 8 * index,
                faded=random.random() < fade_rate,
                address=random.choice(addresses),
            )
            for index in range(random.randint(1, 60))
        )
        harness.run_sweep(start + 600)
    harness.now += 1
    match random.choice(["excuse", "unblock", "exempt", None, None, None]):
        case "excuse":
            harness.run_command("excuse", from_=harness.now - 300, to=harness.now)
        case "unblock":
            harness.run_command("unblock", filler="acme")
        case "exempt":
            harness.run_command("exempt", filler="acme", for_="1m")
            harness.now += 60
    harness.now = max(harness.now, harness.get_state().blocked_until)
    return harness


def is_blocked_after_fades(harness, fade_count):
    newest, now = max(harness.orders, key=lambda order: order.posted_at), harness.now
    harness.add_orders(
        make_order(deadline=now + 20, posted_at=now + 1, faded=True, address=newest.address)
        for _ in range(fade_count)
    )
    harness.run_sweep(now + 60)
    return harness.list_blocked() == ["acme"]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_headroom_blocks_at_next_sweep_and_one_fade_fewer_does_not(policy, seed):
    harness = run_random_history(policy, seed)
    fade_count = get_headroom(harness)

    assert is_blocked_after_fades(harness, fade_count)
    assert not (fade_count and is_blocked_after_fades(run_random_history(policy, seed), fade_count - 1))


def run_chain_history(seed):
    """Chain 10 fades more than chain 1. The result has no block in force, but may have had some."""
    random, harness = Random(seed), BreakerHarness()
    harness.policy = make_policy(chain_blocks=True)
    fade_rates = {1: random.choice([0, 0.04]), 10: random.choice([0, 0.3, 0.6, 1])}
    for order_count in (80, random.randint(1, 25)):
        start = harness.now
        harness.add_orders(
            make_order(
                deadline=start + 70 + 6 * index,
                chain_id=(chain_id := 10 if index % 8 == 0 else 1),
                faded=random.random() < fade_rates[chain_id] and (index > 40 or order_count < 80),
            )
            for index in range(order_count)
        )
        harness.run_sweep(start + 600)
        state = harness.get_state()
        harness.now = max(harness.now, *(scope.blocked_until for scope in (state, *state.chains)))
    return harness


@pytest.mark.parametrize("seed", range(20))
def test_headroom_with_chain_blocks_is_fewest_fades_that_block_any_scope(seed):
    def is_blocked_on_any_chain(fade_count):
        for chain_id in (1, 10):
            harness = run_chain_history(seed)
            now = harness.now
            harness.add_orders(
                make_order(deadline=now + 20, posted_at=now + 1, faded=True, chain_id=chain_id)
                for _ in range(fade_count)
            )
            harness.run_sweep(now + 60)
            state = harness.get_state()
            if any(scope.is_blocked(harness.now) for scope in (state, *state.chains)):
                return True
        return False

    fade_count = get_headroom(run_chain_history(seed))

    assert is_blocked_on_any_chain(fade_count)
    assert not (fade_count and is_blocked_on_any_chain(fade_count - 1))


def test_headroom_is_one_after_chain_block_until_chain_is_unblocked():
    harness = BreakerHarness()
    harness.policy = make_policy(chain_blocks=True)
    harness.add_orders(make_orders(clean=60), make_orders(faded=5, every=50, chain_id=10))
    harness.run_sweep()
    (chain,) = harness.get_state().chains
    assert get_headroom(harness) == 10

    harness.now = chain.blocked_until
    assert get_headroom(harness) == 1

    harness.run_command("unblock", filler="acme", chain=10)
    assert get_headroom(harness) == 10


@pytest.mark.parametrize("estimate", [None, 0, 1, 10, 11, 12, 500])
def test_estimate_does_not_change_headroom(estimate):
    window = make_window(make_orders(clean=60, faded=1))

    # (1 + 9 + 1) / (61 + 9 + 20) is the first rate above 12%.
    assert compute_headroom(window, make_state(), NOW, STANDARD, estimate) == 9
    assert len(window) == 61


def test_fades_continue_on_next_address_when_first_is_full():
    orders = [*make_orders(clean=100, address=make_address("acme", index)) for index in range(10)]

    # (122 + 1) / (1000 + 20) is the first rate above 12%.
    assert compute_headroom(make_window(orders), make_state(), NOW, STANDARD) == 122


def test_headroom_is_null_while_blocked_or_exempt():
    harness = create_harness(clean=0, faded=5)
    assert get_headroom(harness) is None

    harness.run_command("exempt", filler="acme", for_="1h")
    assert get_headroom(harness) is None


def test_headroom_is_zero_if_only_a_stop_prevents_block():
    harness = BreakerHarness()
    harness.run_command("stop")
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()

    assert get_headroom(harness) == 0


def test_status_reads_no_order_after_sweep_or_unblock():
    harness, methods = create_harness(clean=60, faded=1), set()
    harness.run_command("unblock", filler="bolt")
    harness.cache = BucketCache()

    store = InterceptingStore(harness.store, lambda _, method: methods.add(method))
    rows = harness.run_command("status", store=store)["fillers"]

    assert {row.filler: row.fades_until_block for row in rows} == {"acme": 9, "bolt": 2}
    assert "iterate_items" not in methods


def test_explain_lists_counted_fades_until_they_expire():
    harness = create_harness(clean=60, faded=2)
    oldest, newest = harness.orders[-2:]

    def list_quote_ids(at):
        response = harness.run_command("explain", filler="acme", at=at)
        return [order["quote_id"] for order in response["counted_fades"]]

    response = harness.run_command("explain", filler="acme")
    assert "8 more fades in a row would block it." in response["message"]
    assert oldest.quote_id in response["message"]
    assert list_quote_ids(response["oldest_fade_expires_at"] - 1) == [newest.quote_id, oldest.quote_id]
    assert list_quote_ids(response["oldest_fade_expires_at"]) == [newest.quote_id]


def list_warnings(harness):
    return harness.store.list_events("acme", event_types=["near-threshold"])[::-1]


@pytest.mark.parametrize(
    ("clean", "faded", "expected"),
    [(0, 0, []), (1, 0, []), (60, 7, []), (60, 8, [2]), (60, 9, [1]), (60, 10, [])],
)
def test_warning_needs_fade_that_leaves_one_or_two(clean, faded, expected):
    warnings = list_warnings(create_harness(clean=clean, faded=faded))

    assert [event.details.headroom for event in warnings] == expected


def test_warning_needs_new_fade_and_six_hours_across_restarts():
    harness = create_harness(clean=60, faded=8)
    harness.run_sweep()
    harness.cache = BucketCache()
    harness.add_orders(make_orders(faded=1, ending=NOW + HOUR))
    harness.run_sweep(NOW + 6 * HOUR - 1)
    harness.run_sweep(NOW + 7 * HOUR)
    assert [event.at for event in list_warnings(harness)] == [NOW]

    harness.add_orders(make_orders(clean=10, faded=1, ending=NOW + 8 * HOUR - 60))
    harness.run_sweep(NOW + 8 * HOUR)
    assert [event.at for event in list_warnings(harness)] == [NOW, NOW + 8 * HOUR]


def test_live_block_and_unblock_do_not_reset_warning_interval():
    harness = BreakerHarness()
    harness.live, harness.source = True, None
    harness.deliver_messages(*make_orders(faded=1))
    harness.run_sweep()
    assert harness.deliver_messages(*make_orders(faded=3, ending=NOW + 100), at=NOW + 120)
    harness.run_command("unblock", filler="acme", at=NOW + 200)
    harness.deliver_messages(*make_orders(faded=1, ending=NOW + 400), at=NOW + 420)

    assert harness.decide_filler(NOW + 1200).fades_until_block == 1
    assert [event.at for event in list_warnings(harness)] == [NOW]


def test_fade_that_arrives_late_warns():
    harness = create_harness(clean=60, faded=7)
    harness.add_orders(make_orders(faded=1, ending=NOW - DAY // 2))
    harness.run_sweep(NOW + 600)

    assert len(list_warnings(harness)) == 1


def test_warning_is_notified_only_on_request():
    (warning,) = list_warnings(create_harness(clean=60, faded=8))
    event = build_published_event(warning, "key", "fadebreaker-prod")

    assert event.decision.fades_until_block == 2
    assert build_notification([event]) is None
    assert "acme is close to a block" in build_notification([event], includes_warnings=True).body
