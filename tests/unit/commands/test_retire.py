"""`retire`."""

import random
from contextlib import suppress

import pytest

from fadebreaker.adapters.stores.codec import decode_filler_record, encode_filler_record
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE, YEAR
from fadebreaker.domain.decisions.policy import BUILT_IN
from tests.support.factories import NOW, make_orders, make_policy
from tests.support.harness import FILLERS, BreakerHarness, InterceptingStore


def get_stored_end(harness, filler="acme"):
    return encode_filler_record(harness.store.get_record(filler))["blockUntilTimestamp"]


def test_stored_attribute_alone_holds_retirement(harness):
    harness.run_command("retire", filler="acme")

    record = decode_filler_record({"blockUntilTimestamp": get_stored_end(harness)}, None)

    assert NOW + 1000 * YEAR < get_stored_end(harness) < 10**12
    assert (record.state.is_retired, record.converted) == (True, ())


def test_preview_stores_nothing(harness):
    response = harness.run_command("retire", filler="acme", dry_run=True)

    assert "acme would be retired" in response["message"]
    assert (harness.list_blocked(), harness.list_event_types()) == ([], [])


def test_clear_unblocks_and_keeps_level(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    harness.run_command("retire", filler="acme", at=NOW + MINUTE)

    harness.run_command("retire", filler="acme", clear=True, at=NOW + HOUR)
    harness.run_sweep(NOW + HOUR + MINUTE)

    assert (get_stored_end(harness), harness.get_state().level) == (0, 1)
    changes = [entry["change"] for entry in harness.run_command("log")["entries"]]
    assert changes[:2] == ["unblocked", "retired"]


def test_clear_rejects_filler_that_is_only_blocked(harness):
    harness.run_command("block", filler="acme", for_="1h")

    with pytest.raises(InvalidInputError, match="acme is not retired"):
        harness.run_command("retire", filler="acme", clear=True)


@pytest.mark.parametrize(
    ("command", "fields"),
    [("unblock", {}), ("exempt", {}), ("block", {"for_": "1h"}), ("block", {"for_": "1h", "from_": "now"})],
)
def test_command_on_retired_filler_is_rejected_and_changes_no_filler(harness, command, fields):
    harness.run_command("retire", filler="acme")

    with pytest.raises(InvalidInputError, match="acme is retired; run `retire --clear` first"):
        harness.run_command(command, filler=["bolt", "acme"], **fields)

    assert harness.list_event_types() == ["retire"]


@pytest.mark.parametrize("command", ["unblock", "exempt"])
def test_command_does_not_end_concurrent_retirement(harness, command):
    def retire_before_commit(_, method):
        if method == "commit" and not harness.get_state().is_retired:
            harness.run_command("retire", filler="acme")

    with pytest.raises(InvalidInputError, match="acme is retired"):
        harness.run_command(
            command, filler="acme", store=InterceptingStore(harness.store, retire_before_commit)
        )

    assert harness.get_state().is_retired


def test_retired_filler_with_chain_block_is_omitted_from_run(harness):
    harness.policy = make_policy(chain_blocks=True)
    harness.run_sweep()
    harness.run_command("block", filler="acme", for_="1d", chain=1)
    harness.run_command("retire", filler="acme")

    assert harness.run_sweep(NOW + HOUR).fillers == []


def test_unblock_all_keeps_and_names_retired_filler(harness):
    harness.run_command("retire", filler="acme")
    harness.run_command("block", filler="bolt", for_="1h")

    response = harness.run_command("unblock", all=True, reset_level=True)

    assert (response["freed"], response["still_blocked"]) == (["bolt"], ["acme"])
    assert harness.list_blocked() == ["acme"]


def test_retired_filler_is_omitted_from_run_status_and_shadow(harness):
    harness.shadow_policy = BUILT_IN["strict"]
    harness.add_orders(make_orders("acme", faded=9), make_orders("bolt", clean=1))
    harness.run_command("retire", filler="acme", reason="contract ended")

    report = harness.run_sweep()

    status = harness.run_command("status")
    assert [row.filler for row in report.fillers] == [row.filler for row in status["fillers"]] == ["bolt"]
    assert (report.bad_state_rows, status["warnings"], status["retired_count"]) == (0, [], 1)
    assert report.shadow.disagreements == status["shadow"].disagreements == []
    assert harness.shadow_store.list_events(None) == []
    (row,) = harness.run_command("status", retired=True)["fillers"]
    assert (row.filler, row.reason) == ("acme", "retire by operator: contract ended")
    assert harness.run_command("explain", filler="acme")["message"].startswith("acme is retired.")


@pytest.mark.parametrize(("fleet_cap", "expected_count"), [(0.5, 1), (0.6, 2)])
def test_retired_fillers_count_on_neither_side_of_fleet_cap(harness, fleet_cap, expected_count):
    retired = ["dune", "echo", "fern"]
    harness.policy = make_policy(fleet_cap=fleet_cap, incident_detection=False)
    harness.register_fillers(*retired)
    harness.add_orders(*(make_orders(filler, faded=5) for filler in ("acme", "bolt", *retired)))
    harness.run_command("retire", filler=retired)

    harness.run_sweep()

    assert len(harness.list_blocked()) - len(retired) == expected_count


def test_report_ends_manual_block_at_retirement(harness):
    harness.run_command("block", filler="acme", for_="2h")
    harness.run_command("retire", filler="acme", at=NOW + HOUR)
    harness.run_sweep(NOW + 9 * DAY)

    (block,) = harness.run_command("report")["block_history"]

    assert (block["start"], block["end"]) == (NOW, NOW + HOUR)
    assert harness.run_command("report", since="1d")["block_history"] == []


@pytest.mark.parametrize("seed", range(12))
def test_only_clear_ends_retirement(seed):
    generator, harness = random.Random(seed), BreakerHarness()
    harness.policy = BUILT_IN[generator.choice(["standard", "strict"])]
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    if seed % 2:
        harness.run_command("exempt", filler="acme", for_="30m")
    harness.run_command("retire", filler="acme")
    level = harness.get_state().level
    commands = [
        ("unblock", {"all": True, "reset_level": True}),
        ("unblock", {"filler": "acme"}),
        ("exempt", {"filler": "acme"}),
        ("excuse", {"from_": "2d ago", "to": "now"}),
        ("excuse", {"withdraw": generator.randint(1, 3)}),
        ("stop", {}),
        ("resume", {}),
    ]
    for _ in range(20):
        harness.now += generator.choice([1, 10 * MINUTE, 3 * HOUR])
        harness.add_orders(make_orders(generator.choice(FILLERS), faded=4, ending=harness.now - 1, every=1))
        command, fields = generator.choice(commands)
        with suppress(InvalidInputError):
            harness.run_command(command, **fields)

        assert harness.run_sweep().bad_state_rows == 0
        assert get_stored_end(harness) > NOW + 1000 * YEAR
        assert harness.get_state().level <= level
