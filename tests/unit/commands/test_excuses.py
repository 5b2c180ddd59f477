"""`excuse`: single orders, limits, incidents and revocation."""

import msgspec
import pytest
from msgspec.structs import replace

from fadebreaker import Breaker
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.controls import FleetControls, Incident
from fadebreaker.services.commands.excuse import MAX_EXCUSE_COUNT
from fadebreaker.services.history.buckets import BucketCache
from fadebreaker.services.records import Transaction
from tests.support.factories import NOW, make_order_hash, make_orders
from tests.support.harness import InterceptingStore, replace_settings


@pytest.fixture
def incident(harness):
    incident = Incident(id=1, start=NOW - HOUR, end=NOW - 60, chain_id=1, detected_at=NOW, filler_count=3)
    controls = FleetControls(version=1, incidents=(incident,))
    harness.store.commit(Transaction(controls_version=0, controls=controls))
    return incident


def test_excuse_order_matches_hash_in_any_case_and_quote_id(harness):
    orders = [replace(order, order_hash=make_order_hash(order.quote_id)) for order in make_orders(faded=3)]
    harness.add_orders(orders)

    harness.run_command("excuse", order=[orders[0].order_hash.upper(), orders[1].quote_id])

    assert harness.decide_filler().fade_count == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"order": "a", "filler": "acme"}, "omit --from"),
        ({"order": "a", "list": True}, "only one of"),
        ({"order": "a,b"}, "without commas"),
        ({"order": [str(index) for index in range(201)]}, "length <= 200"),
    ],
)
def test_excuse_order_rejects_invalid_options(harness, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        harness.run_command("excuse", **fields)


def test_excuse_limit_keeps_event_below_dynamodb_item_limit(harness):
    def add_excuses():
        for index in range(MAX_EXCUSE_COUNT):
            harness.run_command("excuse", order=[make_order_hash((index, number)) for number in range(200)])

    with pytest.raises(InvalidInputError, match="bytes"):
        add_excuses()

    assert 150_000 < len(msgspec.json.encode(harness.store.list_events(None, limit=1))) < 210_000


def test_excuse_limit_excludes_incidents(harness, incident):
    for _ in range(MAX_EXCUSE_COUNT):
        harness.run_command("excuse", from_="1h ago", to="now")

    with pytest.raises(InvalidInputError, match="limit of 50"):
        harness.run_command("excuse", from_="1h ago", to="now")


def test_incident_appears_in_excuse_list_status_and_explain(harness, incident):
    listing = harness.run_command("excuse", list=True)

    assert [(excuse["id"], excuse["origin"]) for excuse in listing["excuses"]] == [(1, "detector")]
    for response in (listing, harness.run_command("status"), harness.run_command("explain", filler="acme")):
        assert response["incidents"] == [msgspec.to_builtins(incident)]
        assert "incident 1 on chain 1" in response["message"]


def test_withdraw_dismisses_incident_once(harness, incident):
    response = harness.run_command("excuse", withdraw=1)

    assert harness.store.get_fleet_record().controls.incidents == (replace(incident, dismissed=True),)
    assert (response["excuses"], harness.run_command("status")["incidents"]) == ([], [])
    assert "dismissed incident 1" in harness.run_command("log")["entries"][0]["change"]
    with pytest.raises(InvalidInputError, match="no excuse 1"):
        harness.run_command("excuse", withdraw=1)


@pytest.fixture
def faded_orders(harness):
    """acme and bolt are blocked at NOW, for fades on chains 1 and 10. Returns acme's."""
    orders = make_orders(faded=3)
    harness.add_orders(orders, make_orders("bolt", faded=3, chain_id=10), make_orders("cove", clean=9))
    harness.run_sweep()
    return orders


def test_excuse_revokes_block_and_names_blocks_that_stay(harness, faded_orders):
    harness.run_command("block", filler="cove", for_="1h")

    response = harness.run_command("excuse", from_="1h ago", to="now", chain=1, at=NOW + 60)

    assert "Revoked a block of acme: unblocked, level 1 to 0." in response["message"]
    assert response["still_blocked"] == harness.list_blocked() == ["bolt", "cove"]


def test_excuse_order_revokes_block_only_when_enough_fades_are_excused(harness, faded_orders):
    responses = [harness.run_command("excuse", order=order.quote_id) for order in faded_orders[:2]]

    assert [[change["filler"] for change in response["revoked"]] for response in responses] == [[], ["acme"]]


@pytest.mark.parametrize("dry_run", [False, True])
def test_excuse_order_names_ids_that_match_no_fade(harness, faded_orders, dry_run):
    response = harness.run_command("excuse", order=["typo", faded_orders[0].quote_id], dry_run=dry_run)

    assert "Warning: no known fade matches typo. " in response["message"]
    assert response["unmatched_order_ids"] == ["typo"]
    assert ("`excuse --withdraw 1`" in response["message"]) is not dry_run


def test_excuse_order_applies_to_fade_that_loads_later(harness):
    orders = make_orders(faded=3)

    response = harness.run_command("excuse", order=orders[0].quote_id)
    harness.add_orders(orders)

    assert response["unmatched_order_ids"] == [orders[0].quote_id]
    assert harness.decide_filler().fade_count == 2


@pytest.mark.parametrize("delay_seconds", [MINUTE, 3 * DAY])
def test_excuse_order_matches_fades_of_last_run_but_no_clean_fill(harness, delay_seconds):
    fill, *fades = make_orders(clean=1, faded=2, every=7 * HOUR)
    fades[0] = replace(fades[0], order_hash=make_order_hash(1))
    harness.add_orders([fill, *fades])
    harness.run_sweep()
    order_ids = [fill.quote_id, fades[0].order_hash.upper(), fades[1].quote_id]

    response = harness.run_command("excuse", order=order_ids, at=NOW + delay_seconds)

    assert harness.store.get_record("acme").revocable_blocks == ()
    assert response["unmatched_order_ids"] == [fill.quote_id]


def test_excuse_order_matches_fades_of_revocable_block_after_they_leave_window(harness):
    orders = make_orders(faded=3, ending=NOW - 20 * HOUR)
    orders[0] = replace(orders[0], order_hash=make_order_hash(1))
    harness.add_orders(orders)
    harness.run_sweep()
    harness.run_sweep(NOW + 12 * HOUR)

    response = harness.run_command("excuse", order=[orders[0].order_hash, orders[1].quote_id])

    assert [change["filler"] for change in response["revoked"]] == ["acme"]
    assert response["unmatched_order_ids"] == []
    assert "Warning" not in response["message"]


def test_excuse_reports_block_without_evidence_and_leaves_it(harness):
    harness.put_state(level=1, block_started_at=NOW - 60, blocked_until=NOW + 840, window_start=NOW + 840)

    response = harness.run_command("excuse", from_="1h ago", to="now")

    assert response["without_evidence"] == harness.list_blocked() == ["acme"]
    assert "too old to revoke, or predates release 0.3.0: acme" in response["message"]


@pytest.mark.parametrize("delay_seconds", [60, 2 * HOUR])
def test_revocation_appears_in_status_explain_and_log(harness, faded_orders, delay_seconds):
    harness.run_command("excuse", from_="3h ago", to="now", filler="acme", by="pat", at=NOW + delay_seconds)

    status, explanation = harness.run_command("status"), harness.run_command("explain", filler="acme")
    revocation, block = harness.run_command("log", filler="acme")["entries"]

    assert [(revocation["filler"], revocation["cause"]) for revocation in status["revocations"]] == [
        ("acme", "excuse")
    ]
    assert [(event["event"], event["revoked"]) for event in explanation["block"]] == [
        ("block", True),
        ("revoke", False),
    ]
    assert "which was revoked" in explanation["message"]
    assert not [name for name in ("bolt", "pat ") if name in str(explanation)]
    assert (revocation["by"], block["revoked"]) == ("pat via operator", True)


def test_excuse_order_is_stored_when_fade_lookup_fails(harness, faded_orders):
    def fail_scan(_, method):
        if method == "list_records":
            raise ServiceUnavailableError("scan failed")

    with pytest.raises(ServiceUnavailableError, match="excuse 1 was stored"):
        harness.run_command("excuse", order="typo", store=InterceptingStore(harness.store, fail_scan))

    assert [excuse.order_ids for excuse in harness.store.get_fleet_record().controls.excuses] == [{"typo"}]


def test_excuse_reports_that_it_was_stored_when_revocation_fails(harness, faded_orders):
    def fail_scan(_, method):
        if method == "list_records":
            raise ServiceUnavailableError("scan failed")

    with pytest.raises(ServiceUnavailableError, match="excuse 1 was stored"):
        harness.run_command(
            "excuse", from_="1h ago", to="now", store=InterceptingStore(harness.store, fail_scan)
        )
    harness.run_sweep(NOW + 60)

    assert harness.list_blocked() == []


def test_next_sweep_revokes_block_when_excuse_cannot_read_history(harness):
    harness.add_orders(orders := make_orders(faded=3))
    harness.run_sweep()
    harness.cache = BucketCache()

    def fail_read(_, method):
        if method == "iterate_items":
            raise ServiceUnavailableError("read failed")

    with pytest.raises(ServiceUnavailableError, match="the next run retries it"):
        harness.run_command(
            "excuse",
            order=[order.quote_id for order in orders],
            store=InterceptingStore(harness.store, fail_read),
        )

    assert harness.run_sweep(NOW + 60).revoked == ["acme"]


def test_excuse_order_gives_no_warning_when_last_run_stored_no_history(harness):
    harness.add_orders(orders := make_orders(clean=20, faded=1))
    Breaker(replace_settings(harness.create_context(), keeps_history=False)).run_sweep()

    assert harness.run_command("excuse", order=orders[-1].quote_id)["unmatched_order_ids"] == []


@pytest.mark.parametrize("lead_seconds", [30 * MINUTE, 5 * HOUR, 3 * DAY, 13 * DAY])
@pytest.mark.parametrize("window_seconds", [DAY, 14 * DAY])
def test_excuse_order_stays_in_force_until_later_orders_leave_window(harness, lead_seconds, window_seconds):
    harness.policy = replace(harness.policy, window_seconds=window_seconds)
    orders = make_orders(clean=1, faded=5, ending=NOW + lead_seconds)
    harness.run_sweep()
    harness.run_command("excuse", order=[order.quote_id for order in orders[1:]])
    harness.add_orders(orders)
    last_counted_at = NOW + lead_seconds + window_seconds - MINUTE

    harness.run_command("excuse", from_="1h ago", to="now", filler="bolt", at=last_counted_at)

    assert harness.decide_filler().fade_count == 0
    assert [excuse["id"] for excuse in harness.run_command("status")["excuses"]] == [1, 2]


def test_excuse_order_is_deleted_once_none_of_its_orders_can_count(harness):
    harness.run_command("excuse", order="quote")

    response = harness.run_command("excuse", from_="1h ago", to="now", at=NOW + 15 * DAY + 1)

    assert [excuse["id"] for excuse in response["excuses"]] == [2]


@pytest.mark.parametrize("blocked_until", [NOW - 30, NOW + HOUR])
@pytest.mark.parametrize("scope", ["order", "chain", "span"])
def test_excuse_names_only_owner_of_excused_fade_as_without_evidence(harness, blocked_until, scope):
    fade = make_orders(faded=1, ending=NOW - 2 * HOUR, chain_id=10)[0]
    harness.add_orders([fade], make_orders("bolt", faded=1, ending=NOW - 5 * HOUR))
    for filler in ("acme", "bolt", "cove"):
        harness.put_state(filler, level=1, blocked_until=blocked_until, window_start=blocked_until)
    harness.run_sweep()
    fields = {
        "order": {"order": fade.quote_id},
        "chain": {"from_": "6h ago", "to": "now", "chain": 10},
        "span": {"from_": "3h ago", "to": "now"},
    }

    assert harness.run_command("excuse", **fields[scope])["without_evidence"] == ["acme"]


def test_excuse_order_names_only_owner_as_still_blocked(harness, faded_orders):
    assert harness.run_command("excuse", order=faded_orders[0].quote_id)["still_blocked"] == ["acme"]


@pytest.mark.parametrize("prefix", ["0X", "\\x", ""])
def test_excuse_order_accepts_every_notation_that_explain_accepts(harness, prefix):
    first, second = make_orders(faded=2)
    harness.add_orders([first, replace(second, order_hash=make_order_hash(1))])
    harness.run_sweep()
    order_ids = [first.quote_id.upper(), prefix + make_order_hash(1)[2:].upper()]

    assert harness.run_command("excuse", order=order_ids)["unmatched_order_ids"] == []
    assert [order["excused"] for order in harness.run_command("explain", order=order_ids)["orders"]] == [
        True
    ] * 2


@pytest.mark.parametrize("scope", ["order", "span"])
def test_excuse_names_block_that_earlier_release_made_after_rollback(harness, scope):
    harness.run_sweep(NOW - HOUR)
    last_run = replace(harness.store.get_fleet_record().last_run, at=NOW, coverage=None)  # as in format 1
    harness.store.commit(Transaction(last_run=last_run))
    harness.put_state(level=1, block_started_at=NOW, blocked_until=NOW + 900, window_start=NOW + 900)
    fields = {"order": {"order": "unrecorded"}, "span": {"from_": "1h ago", "to": "now"}}

    response = harness.run_command("excuse", at=NOW + 60, **fields[scope])

    assert (response["without_evidence"], response["unmatched_order_ids"]) == (["acme"], [])
