"""Per-chain counts, log filters, `explain --at` and `explain --shadow`."""

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from fadebreaker.services.audit_text import format_rate_arithmetic
from fadebreaker.services.commands.registry import execute_command, parse_request
from tests.support.factories import NOW, make_order_hash, make_orders, make_policy
from tests.support.harness import replace_settings


@pytest.fixture
def blocks(harness):
    """Block acme at NOW and a day later, and return each block's faded orders."""
    orders_by_block = []
    for time in (NOW, NOW + DAY):
        orders = make_orders(faded=4, ending=time - 600)
        orders_by_block.append(
            [replace(order, order_hash=make_order_hash(order.quote_id)) for order in orders]
        )
        harness.add_orders(orders_by_block[-1])
        harness.run_sweep(time)
        harness.run_sweep(time + HOUR)
    harness.run_command("stop", at=NOW + 2 * DAY)
    return orders_by_block


@pytest.mark.parametrize(
    ("fields", "expected_times"),
    [
        ({"since": NOW + DAY}, [NOW + 2 * DAY, NOW + DAY]),
        ({"since": "30h"}, [NOW + 2 * DAY, NOW + DAY]),
        ({"until": "2026-08-04"}, [NOW]),
        ({"event": "block", "limit": 1}, [NOW + DAY]),
        ({"event": ["stop", "block"], "since": "1d ago", "filler": "acme"}, [NOW + DAY]),
    ],
)
def test_log_filters_by_time_and_type(harness, blocks, fields, expected_times):
    assert [entry["at"] for entry in harness.run_command("log", **fields)["entries"]] == expected_times


@pytest.mark.parametrize("fields", [{}, {"filler": "acme"}])
def test_log_lists_faded_orders_of_each_block(harness, blocks, fields):
    entries = harness.run_command("log", event="block", **fields)["entries"]

    hashes = [{order["order_hash"] for order in entry["faded_orders"]} for entry in reversed(entries)]
    assert hashes == [{order.order_hash for order in orders} for orders in blocks]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": "log", "event": "blok"}, "did you mean 'block'"),
        ({"command": "log", "since": "1h", "until": "2h ago"}, "is before --since"),
        ({"command": "explain", "filler": "acme", "at": "in 1h"}, "later than now"),
        ({"command": "explain", "filler": "acme", "shadow": True}, "needs a shadow policy"),
    ],
)
def test_query_rejects_invalid_options(harness, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        execute_command(fields["command"], parse_request(fields), harness.create_context())


@pytest.mark.parametrize("uses_wall_clock", [True, False])
def test_explain_at_describes_block_in_force_then(harness, blocks, uses_wall_clock):
    harness.run_command("unblock", all=True, reset_level=True)
    context = replace_settings(harness.create_context(), uses_wall_clock=uses_wall_clock)
    request = parse_request({"command": "explain", "filler": "acme", "at": NOW + 300})

    explanation = execute_command("explain", request, context)

    assert (explanation.blocked_until, explanation.level, explanation.stopped) == (NOW + 900, 1, False)
    assert {order.order_hash for order in explanation.faded_orders} == {
        order.order_hash for order in blocks[0]
    }


def test_explain_text_names_order_hashes(harness, blocks):
    assert blocks[1][0].order_hash in harness.run_command("explain", filler="acme")["message"]


def test_status_and_explain_name_single_faulty_chain_throughout_block(harness):
    harness.add_orders(make_orders(clean=9), make_orders(faded=5, chain_id=10))
    expected_chains = [{"chain_id": 1, "fades": 0, "orders": 9}, {"chain_id": 10, "fades": 5, "orders": 5}]

    for time in (NOW, NOW + 600):
        harness.run_sweep(time)
        response = harness.run_command("explain", filler="acme")

        assert response["chains"] == expected_chains
        assert response["message"].count("All fades are on chain 10.") == 1
        assert to_builtins(harness.run_command("status")["fillers"][0].chains) == expected_chains


def test_extension_names_single_faulty_chain(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep(NOW)
    harness.add_orders(
        make_orders(clean=2, ending=NOW + 300, every=1),
        make_orders(faded=4, chain_id=10, ending=NOW + 300, every=1),
    )

    [report] = harness.run_sweep(NOW + 600).fillers

    assert [(chain.chain_id, chain.fade_count, chain.order_count) for chain in report.chains] == [
        (1, 0, 2),
        (10, 4, 4),
    ]
    assert "all fades on chain 10; extended by" in report.reason


def test_explain_shadow_uses_shadow_policy_and_state(harness):
    harness.shadow_policy = make_policy(name="tight", threshold=0.06)
    harness.add_orders(make_orders(clean=4, faded=1))
    harness.run_sweep()

    enforced, shadow = (
        harness.run_command("explain", filler="acme", shadow=is_shadow) for is_shadow in (False, True)
    )

    assert (enforced["blocked"], shadow["blocked"], shadow["threshold"]) == (False, True, 0.06)
    assert shadow["message"].startswith("Shadow policy tight")


@pytest.mark.parametrize(
    ("policy", "arguments", "expected"),
    [
        (STANDARD, (17, 18), "(17 + 1) / (18 + 20) = 47.4%"),
        (STANDARD, (9, 63), "(9 + 1) / (63 + 20) = 12.048%"),
        (BUILT_IN["strict"], (3, 5), "3 / (5 + 20) = 12.0%"),
        (BUILT_IN["strict"], (1, 1, True), "(1 + 2.1 for probation) / (1 + 20) = 14.8%"),
    ],
)
def test_rate_arithmetic_shows_prior(policy, arguments, expected):
    assert format_rate_arithmetic(policy, *arguments) == expected
