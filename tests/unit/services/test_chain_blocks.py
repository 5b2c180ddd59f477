"""Blocks of a filler on one chain, through sweeps, the live handler and the commands."""

import pytest
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.decisions.scopes import get_scope_state, list_blocked_chains
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import NOW, make_order, make_orders, make_policy
from tests.support.harness import BreakerHarness

CHAIN_ID = 42161
BLOCK_END = NOW + 4 * HOUR


def make_failure(filler="acme", *, fade_count=4, ending=NOW - MINUTE, chain_id=CHAIN_ID):
    """Fades on `chain_id`, each followed by a clean fill on chain 1."""
    return [
        *make_orders(filler, faded=fade_count, ending=ending - 5, every=MINUTE, chain_id=chain_id),
        *make_orders(filler, clean=fade_count, ending=ending, every=MINUTE),
    ]


def make_harness(*fillers, **settings):
    harness = BreakerHarness()
    harness.policy = make_policy(**{"chain_blocks": True} | settings)
    harness.register_fillers(*fillers)
    for filler in fillers or ["acme"]:
        harness.add_orders(make_orders(filler, clean=40, ending=NOW - 2 * HOUR, every=MINUTE))
    return harness


def get_chain_ends(harness, filler="acme"):
    chains = list_blocked_chains(harness.get_state(filler), harness.now)
    return {chain.chain_id: chain.blocked_until for chain in chains}


@pytest.fixture
def blocked():
    harness = make_harness()
    harness.add_orders(make_failure(fade_count=12))
    harness.run_sweep()
    return harness


def test_failure_on_one_chain_blocks_only_that_chain(blocked):
    report = blocked.decide_filler(NOW + 10 * MINUTE)

    assert [(block.chain_id, block.blocked_until, block.level) for block in report.chain_blocks] == [
        (CHAIN_ID, BLOCK_END, 1)
    ]
    assert (report.blocked_until, report.level, report.fade_count) == (0, 0, 0)
    assert [(event.event, event.chain_id) for event in blocked.published_events] == [("block", CHAIN_ID)]


@pytest.mark.parametrize(
    "orders",
    [
        make_failure(fade_count=3),
        make_failure(chain_id=None),
        [*make_failure(ending=NOW - HOUR), *make_orders(clean=4, chain_id=CHAIN_ID)],
        [*make_failure(), *make_orders(faded=20, ending=NOW - 3 * HOUR), *make_orders(clean=30)],
        [*make_failure(), *make_orders(clean=300, ending=NOW - HOUR, chain_id=CHAIN_ID)],
    ],
    ids=["too few fades", "no chain", "already recovered", "high rate elsewhere", "too few for a busy chain"],
)
def test_chain_is_not_blocked_without_a_failure(orders):
    harness = make_harness()
    harness.add_orders(orders)
    harness.run_sweep()

    assert get_chain_ends(harness) == {}


@pytest.mark.parametrize("name", ["standard", "strict"])
@pytest.mark.parametrize("chain_ids", [[1], [1, 1, 1, 1, CHAIN_ID], [CHAIN_ID] * 5 + [1, 130]])
def test_filler_that_fades_everywhere_is_blocked_as_soon_as_without_chain_blocks(name, chain_ids):
    def find_first_event(chain_blocks):
        harness = make_harness()
        harness.policy = replace(BUILT_IN[name], chain_blocks=chain_blocks)
        for index in range(30):
            now, chain_id = NOW + index * 10 * MINUTE, chain_ids[index % len(chain_ids)]
            harness.add_orders([make_order(deadline=now - MINUTE, faded=True, chain_id=chain_id)])
            harness.run_sweep(now)
        event = harness.published_events[0]
        return event.at, event.event, event.chain_id

    assert find_first_event(True) == find_first_event(False)


def test_one_fade_after_a_block_doubles_it_up_to_the_limit(blocked):
    durations, end = [], BLOCK_END
    for _ in range(3):
        now = end + 10 * MINUTE
        blocked.add_orders(make_orders(clean=10, ending=end), make_failure(fade_count=1, ending=now - MINUTE))
        blocked.run_sweep(now)
        end = get_chain_ends(blocked)[CHAIN_ID]
        durations.append((end - now) / HOUR)

    assert durations == [8, 16, 20]
    assert blocked.get_state().level == 0


def test_long_failure_is_detected_when_its_last_fades_have_no_fill_between_them():
    harness = make_harness()
    burst = make_orders(faded=4, ending=NOW - 10, every=1, chain_id=CHAIN_ID)
    harness.add_orders(make_failure(fade_count=20), burst)
    harness.run_sweep()

    assert (get_chain_ends(harness), harness.list_blocked()) == ({CHAIN_ID: BLOCK_END}, [])


def test_single_fade_does_not_block_a_chain_that_has_recovered(blocked):
    blocked.add_orders(make_orders(clean=10, faded=1, ending=BLOCK_END + HOUR, chain_id=CHAIN_ID))
    blocked.run_sweep(BLOCK_END + HOUR + MINUTE)

    assert get_chain_ends(blocked) == {}


def test_chain_level_decays_with_clean_fills_on_that_chain(blocked):
    for now in range(BLOCK_END + 10 * MINUTE, BLOCK_END + 4 * HOUR, 10 * MINUTE):
        blocked.add_orders([make_order(deadline=now - MINUTE, chain_id=CHAIN_ID)])
        blocked.run_sweep(now)

    assert get_scope_state(blocked.get_state(), CHAIN_ID).level == 0
    assert blocked.list_event_types("acme") == ["block", "decay"]


def test_fades_during_an_unenforced_chain_block_count_against_the_whole_filler(blocked):
    blocked.add_orders(make_failure(fade_count=12, ending=NOW + HOUR - MINUTE))
    report = blocked.run_sweep(NOW + HOUR)

    assert report.health.unenforced_orders == 12
    assert (report.fillers[0].fade_count, blocked.list_blocked()) == (12, ["acme"])


def test_probation_score_loses_the_fades_of_a_blocked_chain():
    harness = make_harness()
    harness.policy = replace(BUILT_IN["strict"], chain_blocks=True, score_credit=0)
    for hour in range(4):
        harness.add_orders(make_failure(fade_count=1, ending=NOW + hour * HOUR - MINUTE))
        harness.run_sweep(NOW + hour * HOUR)
    report = harness.decide_filler(NOW + 3 * HOUR + 10 * MINUTE)

    assert (len(report.chain_blocks), report.probation_score) == (1, 0)


def test_chain_keeps_its_share_of_fillers_and_withheld_ones_are_not_blocked_everywhere():
    fillers = [f"filler-{index}" for index in range(6)]
    harness = make_harness(*fillers, incident_detection=False)
    for now in (NOW, NOW + HOUR):
        unblocked = [filler for filler in fillers if not get_chain_ends(harness, filler)]
        harness.add_orders(*(make_failure(name, fade_count=12, ending=now - MINUTE) for name in unblocked))
        harness.run_sweep(now)

    assert sum(bool(get_chain_ends(harness, filler)) for filler in fillers) == 4
    assert harness.list_blocked() == []
    assert sorted(harness.list_event_types()) == ["block"] * 4 + ["withheld"] * 2


def test_excuse_revokes_chain_block_and_its_withdrawal_restores_it(blocked):
    before = blocked.get_state()
    excuse = blocked.run_command("excuse", from_=NOW - HOUR, to=NOW, chain=CHAIN_ID, at=NOW + MINUTE)

    chain = get_scope_state(blocked.get_state(), CHAIN_ID)
    assert (chain.blocked_until, chain.level) == (0, 0)
    assert (blocked.published_events + blocked.store.list_events("acme", limit=1))[-1].chain_id == CHAIN_ID
    blocked.run_command("excuse", withdraw=excuse["id"])
    assert blocked.get_state() == before


def test_excuse_on_other_chains_starts_no_chain_block_without_a_new_order():
    harness = make_harness(threshold=0.5)
    harness.add_orders(make_orders(faded=20, ending=NOW - 3 * HOUR), make_failure())
    harness.run_sweep()
    harness.run_command("excuse", from_=NOW - 4 * HOUR, to=NOW, chain=1)
    harness.run_sweep(NOW + 10 * MINUTE)

    assert get_chain_ends(harness) == {}


def test_late_fills_revoke_chain_block(blocked):
    blocked.orders = [replace(order, fill_time=order.posted_at + 12) for order in blocked.orders]
    report = blocked.run_sweep(NOW + 10 * MINUTE)

    assert (get_chain_ends(blocked), report.revoked) == ({}, ["acme"])


def test_incident_on_the_chain_revokes_chain_block():
    fillers = [f"filler-{index}" for index in range(6)]
    harness = make_harness(*fillers)
    for filler in fillers:
        harness.add_orders(make_orders(filler, clean=20, ending=NOW - HOUR, every=MINUTE, chain_id=CHAIN_ID))
    harness.add_orders(make_failure(fillers[0]))
    harness.run_sweep()
    assert get_chain_ends(harness, fillers[0])

    harness.add_orders(*(make_failure(name, fade_count=9, ending=NOW + 9 * MINUTE) for name in fillers[1:]))
    report = harness.run_sweep(NOW + 10 * MINUTE)

    assert [incident.chain_id for incident in report.incidents] == [CHAIN_ID]
    assert not any(get_chain_ends(harness, filler) for filler in fillers)


def test_failure_is_announced_once_and_warned_about_while_chain_blocks_are_off():
    harness = make_harness(chain_blocks=False, threshold=0.5)
    for now in range(NOW, NOW + HOUR, 10 * MINUTE):
        harness.add_orders(make_failure(ending=now - MINUTE))
        harness.run_sweep(now)

    assert [(event.event, event.chain_id) for event in harness.published_events] == [
        ("chain-failure", CHAIN_ID)
    ]
    assert harness.get_state().chains == ()
    assert any(
        f"acme is failing on chain {CHAIN_ID}" in text for text in harness.run_command("status")["warnings"]
    )

    harness.add_orders(make_orders(clean=10, ending=NOW + HOUR - MINUTE, chain_id=CHAIN_ID))
    harness.run_sweep(NOW + HOUR)
    assert not any("failing" in text for text in harness.run_command("status")["warnings"])


def test_live_handler_blocks_chains_within_the_cap():
    fillers = ("acme", "bolt", "cove")
    harness = make_harness(*fillers, incident_detection=False, fleet_cap=0.6)
    history, harness.live, harness.source = harness.orders, True, None
    history += [make_order(filler, deadline=NOW - 3 * HOUR, chain_id=CHAIN_ID) for filler in fillers]
    harness.deliver_messages(*history)
    harness.run_sweep()
    for filler in fillers:
        failure = make_failure(filler, ending=NOW + 5 * MINUTE)
        messages = [
            order if order.is_filled else replace(order, status=OrderStatus.EXPIRED) for order in failure
        ]
        harness.deliver_messages(*messages, at=NOW + 6 * MINUTE)

    assert [bool(get_chain_ends(harness, filler)) for filler in fillers] == [True, True, False]
    assert harness.list_blocked() == []


def test_manual_chain_block_and_unblock_leave_other_scopes(blocked):
    response = blocked.run_command("block", filler="acme", chain=130, for_="1h")
    assert get_chain_ends(blocked) == {130: NOW + HOUR, CHAIN_ID: BLOCK_END}
    assert "acme on chain 130 is blocked until" in response["message"]

    blocked.run_command("unblock", filler="acme", chain=CHAIN_ID, at=NOW + MINUTE)
    blocked.add_orders([make_order(deadline=NOW + 5 * MINUTE)])
    blocked.run_sweep(NOW + 10 * MINUTE)
    assert (get_chain_ends(blocked), blocked.list_blocked()) == ({130: NOW + HOUR}, [])


@pytest.mark.parametrize(
    ("command", "fields"),
    [("unblock", {"filler": "acme"}), ("unblock", {"all": True}), ("exempt", {"filler": "acme"})],
)
def test_command_for_the_whole_filler_ends_chain_blocks(blocked, command, fields):
    response = blocked.run_command(command, at=NOW + MINUTE, **fields)
    assert get_chain_ends(blocked) == {}
    assert "not blocked" not in response["message"]

    blocked.add_orders([make_order(deadline=NOW + 5 * MINUTE)])
    blocked.run_sweep(NOW + 10 * MINUTE)
    assert (get_chain_ends(blocked), blocked.list_blocked()) == ({}, [])


def test_exempt_filler_is_not_blocked_on_a_chain(blocked):
    blocked.run_command("exempt", filler="acme", at=NOW + MINUTE)
    blocked.add_orders(*(make_failure(ending=NOW + 9 * MINUTE, chain_id=chain) for chain in (130, CHAIN_ID)))
    blocked.run_sweep(NOW + 10 * MINUTE)

    assert get_chain_ends(blocked) == {}
    with pytest.raises(InvalidInputError, match="is exempt"):
        blocked.run_command("block", filler="acme", chain=130, for_="1h")


@pytest.mark.parametrize("chain", [0, -1, "base", 1.5, True, 2**53 + 1])
@pytest.mark.parametrize(("command", "fields"), [("block", {"for_": "1h"}), ("unblock", {}), ("explain", {})])
def test_invalid_chain_id_is_rejected(blocked, command, fields, chain):
    with pytest.raises(InvalidInputError, match="chain"):
        blocked.run_command(command, filler="acme", chain=chain, **fields)


def test_explain_and_log_show_the_chain_block(blocked):
    whole, chain = (
        blocked.run_command("explain", filler="acme", **fields) for fields in ({}, {"chain": CHAIN_ID})
    )

    assert (whole["blocked"], whole["block"]) == (False, [])
    assert whole["chain_blocks"] == [{"chain_id": CHAIN_ID, "blocked_until": BLOCK_END, "level": 1}]
    assert (chain["blocked"], chain["next_block_seconds"]) == (True, 8 * HOUR)
    assert {order["chain"] for order in chain["faded_orders"]} == {CHAIN_ID}
    assert [entry["chain_id"] for entry in blocked.run_command("log")["entries"]] == [CHAIN_ID]


def test_explain_for_a_chain_names_a_block_of_the_whole_filler(blocked):
    end = blocked.run_command("block", filler="acme", for_="2h")["blocked_until"]

    explanation = blocked.run_command("explain", filler="acme", chain=CHAIN_ID + 1)

    assert explanation["all_chains_blocked_until"] == end
    assert "It is blocked on every chain until" in explanation["message"]


def test_explain_reconstructs_earlier_chain_blocks(blocked):
    blocked.run_command("unblock", filler="acme", chain=CHAIN_ID, at=NOW + HOUR)
    counts = [
        len(blocked.run_command("explain", filler="acme", at_=time)["chain_blocks"])
        for time in (NOW - 1, NOW + MINUTE, NOW + HOUR)
    ]

    assert counts == [0, 1, 0]


def test_shadow_policy_with_chain_blocks_is_compared_by_scope():
    harness = make_harness(chain_blocks=False)
    harness.shadow_policy = make_policy(name="by chain", chain_blocks=True)
    harness.add_orders(make_failure(fade_count=12))
    report = harness.run_sweep()
    harness.add_orders(make_failure(fade_count=20, ending=NOW + HOUR - MINUTE))
    later_report = harness.run_sweep(NOW + HOUR)

    assert [item.chain_id for item in report.shadow.disagreements] == [None, CHAIN_ID]
    assert [item.chain_id for item in later_report.shadow.disagreements] == [None, CHAIN_ID]
    comparison = harness.run_command("compare")
    entries = [*comparison["only_shadow"], comparison["only_enforced"][-1]]
    assert [(entry["chain_id"], entry["cause_code"], entry["detail"]) for entry in entries] == [
        (CHAIN_ID, "policy_setting", "chain_blocks"),
        (None, "policy_setting", "chain_blocks"),
    ]


def test_chain_state_is_unchanged_while_the_chain_has_no_new_orders(blocked):
    """A change would rewrite the filler's row in every sweep."""
    for now in (NOW + HOUR, BLOCK_END + HOUR, BLOCK_END + 2 * HOUR):
        chains = blocked.get_state().chains
        blocked.add_orders([make_order(deadline=now - MINUTE)])
        blocked.run_sweep(now)

        # The first sweep after the block counts the fades from before it.
        assert blocked.get_state().chains == chains or now == BLOCK_END + HOUR


def test_withdrawal_reports_reinstated_block_with_its_chain(blocked):
    excuse = blocked.run_command("excuse", from_=NOW - HOUR, to=NOW, chain=CHAIN_ID, at=NOW + MINUTE)

    response = blocked.run_command("excuse", withdraw=excuse["id"])

    assert f"Reinstated a block of acme on chain {CHAIN_ID}: blocked until" in response["message"]
    [event] = blocked.store.list_events("acme", limit=1)
    assert (event.event, event.chain_id, event.reinstated_blocks) == ("reinstate", CHAIN_ID, (NOW,))
    assert event.after.blocked_until == BLOCK_END


@pytest.mark.parametrize(
    ("command", "fields", "expected"),
    [
        ("retire", {}, "Quotes resume when an operator runs `retire --clear`."),
        ("block", {"for_": "8h"}, "Quotes resume when its block on every chain ends."),
        ("block", {"from_": "now", "for_": "8h"}, "Quotes resume when its block on every chain ends."),
        ("block", {"for_": "1h"}, "Quotes resume when the block ends, with an empty scoring window."),
    ],
)
def test_explain_chain_resumes_quotes_after_the_later_block(blocked, command, fields, expected):
    blocked.run_command(command, filler="acme", **fields)

    assert blocked.run_command("explain", filler="acme", chain=CHAIN_ID)["recovery"][0] == expected


def test_chain_failure_warning_shows_the_name_and_ends_with_retirement():
    harness = make_harness(chain_blocks=False, threshold=0.5)
    harness.add_orders([replace(order, filler_name="Acme Trading") for order in make_failure()])
    harness.run_sweep()

    [warning] = [text for text in harness.run_command("status")["warnings"] if "failing" in text]
    assert warning.startswith("Acme Trading (acme) is failing")

    harness.run_command("retire", filler="acme")
    assert not [text for text in harness.run_command("status")["warnings"] if "failing" in text]


def test_status_names_the_chain_of_a_revoked_block(blocked):
    blocked.run_command("excuse", from_=NOW - HOUR, to=NOW, chain=CHAIN_ID)

    assert f"acme on chain {CHAIN_ID} (excuse)" in blocked.run_command("status")["message"]


def test_unblock_of_a_chain_reports_a_block_on_every_chain(blocked):
    blocked.run_command("block", filler="acme", for_="1h")

    response = blocked.run_command("unblock", filler="acme", chain=CHAIN_ID)

    assert response["all_chains_blocked_until"] == NOW + HOUR
    assert "It stays blocked on every chain until" in response["message"]


def test_compare_starts_no_later_than_a_block_that_outlived_log_retention():
    harness = make_harness(chain_blocks=False)
    harness.shadow_policy = make_policy(name="by chain", chain_blocks=True)
    harness.add_orders(make_failure(fade_count=12))
    harness.run_sweep()

    comparison = harness.run_command("compare", at=NOW + 100 * DAY)

    assert comparison["since"] == comparison["only_shadow"][0]["start"] == NOW
