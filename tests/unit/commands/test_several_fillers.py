"""Several fillers in one command, `--level` and `--dry-run`."""

import pytest

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import HOUR
from tests.support.factories import NOW, make_address, make_orders


def test_block_changes_each_named_filler_once(harness):
    response = harness.run_command("block", filler=["bolt", "acme", make_address("bolt")], for_="1h")

    assert [change["filler"] for change in response["fillers"]] == ["bolt", "acme"]
    assert (harness.list_blocked(), harness.list_event_types()) == (["acme", "bolt"], ["block"] * 2)
    assert harness.store.get_fleet_record().blocks_started == 2


def test_response_has_single_filler_shape_for_list_of_one(harness):
    assert harness.run_command("block", filler=["acme"], for_="1h")["blocked_until"] == NOW + HOUR


@pytest.mark.parametrize(("last_name", "message"), [("stranger", "no filler matches"), ("cove", "is exempt")])
def test_block_changes_nothing_when_filler_in_later_batch_is_invalid(harness, last_name, message):
    harness.register_fillers(*(names := [f"filler-{index}" for index in range(70)]))
    harness.run_command("exempt", filler="cove")

    with pytest.raises(InvalidInputError, match=message):
        harness.run_command("block", filler=[*names, last_name], for_="1h")

    assert (harness.list_blocked(), harness.list_event_types()) == ([], ["exempt"])


def test_explain_and_log_cover_each_named_filler(harness):
    for offset, name in enumerate(("acme", "bolt", "cove")):
        harness.run_command("block", filler=name, for_="1h", at=NOW + offset)

    explanations = harness.run_command("explain", filler=["acme", "cove"])["fillers"]
    entries = harness.run_command("log", filler=["acme", "cove"])["entries"]

    assert [explanation["message"].split()[0] for explanation in explanations] == ["acme", "cove"]
    assert [entry["filler"] for entry in entries] == ["cove", "acme"]


def test_unblock_sets_level_and_restarts_recovery_counter(harness):
    harness.put_state(level=5, clean_runs=3, blocked_until=NOW + HOUR)

    response = harness.run_command("unblock", filler="acme", level=2)

    assert (harness.get_state().level, harness.get_state().clean_runs, harness.list_blocked()) == (2, 0, [])
    assert "from 5 to 2" in response["message"]


def test_unblock_all_lowers_but_never_raises_levels(harness):
    harness.put_state("acme", level=5)
    harness.put_state("bolt", level=1, blocked_until=NOW + HOUR)

    response = harness.run_command("unblock", all=True, level=2)

    assert [harness.get_state(name).level for name in ("acme", "bolt", "cove")] == [2, 1, 0]
    assert response["freed"] == ["bolt"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"filler": "acme", "level": 8}, "max_level, 7"),
        ({"all": True, "level": 8}, "max_level, 7"),
        ({"filler": "acme", "level": 1, "reset_level": True}, "not both"),
        ({"filler": []}, "length >= 1"),
    ],
)
def test_unblock_rejects_invalid_options(harness, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        harness.run_command("unblock", **fields)

    assert harness.list_event_types() == []


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("block", {"filler": "bolt", "for_": "1h"}),
        ("unblock", {"filler": "acme", "level": 0}),
        ("unblock", {"all": True, "reset_level": True}),
        ("exempt", {"filler": ["acme", "bolt"]}),
        ("excuse", {"from_": "1h ago", "to": "now"}),
    ],
)
def test_dry_run_predicts_response_and_stores_nothing(harness, command, fields):
    harness.add_orders(make_orders(faded=4), make_orders("bolt", clean=4))
    harness.run_sweep()

    def read_store():
        return harness.store.list_records(), harness.store.get_fleet_record(), harness.list_event_types()

    def remove_text(value):
        if isinstance(value, dict):
            return {
                key: remove_text(item) for key, item in value.items() if key not in ("message", "dry_run")
            }
        return list(map(remove_text, value)) if isinstance(value, list) else value

    stored = read_store()
    preview = harness.run_command(command, dry_run=True, at=NOW + 60, **fields)

    assert read_store() == stored
    assert preview["message"].startswith("Dry run: nothing was stored.")
    assert remove_text(preview) == remove_text(harness.run_command(command, **fields))
    assert read_store() != stored
