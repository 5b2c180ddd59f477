"""State follows a filler whose rows name it by a URL, when that URL changes."""

import pytest
from msgspec.structs import replace

from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN
from tests.support.factories import NOW, make_address, make_orders
from tests.support.harness import InterceptingStore

OLD_ID, NEW_ID, THIRD_ID = (f"https://acme.example/q?key={number}" for number in (1, 2, 3))


@pytest.fixture(autouse=True)
def disable_directory_and_fleet_cap(harness):
    harness.directory = {}
    harness.policy = replace(harness.policy, fleet_cap=1)


def add_orders_and_sweep(harness, filler_id, at, owner="acme", **counts):
    """The orders carry the address of `owner`."""
    harness.add_orders(make_orders(owner, filler_id=filler_id, ending=at - 1, every=1, **counts))
    return harness.run_sweep(at)


def get_block(harness, filler):
    state = harness.get_state(filler)
    return state.blocked_until, state.level


def block_manually(harness, filler=OLD_ID):
    add_orders_and_sweep(harness, filler, NOW, clean=1)
    harness.run_command("block", filler=filler, for_="90d")


def test_new_key_inherits_retirement_once(harness):
    add_orders_and_sweep(harness, OLD_ID, NOW, clean=1)
    harness.run_command("retire", filler=OLD_ID)
    harness.run_command("unblock", all=True, at=NOW + MINUTE)

    add_orders_and_sweep(harness, NEW_ID, NOW + HOUR, clean=1)
    assert harness.get_state(NEW_ID).is_retired

    harness.run_command("retire", filler=NEW_ID, clear=True)
    add_orders_and_sweep(harness, NEW_ID, NOW + 2 * HOUR, clean=1)
    assert harness.list_blocked() == [OLD_ID]


def test_retiring_old_key_does_not_retire_key_in_use(harness):
    add_orders_and_sweep(harness, OLD_ID, NOW, clean=1)
    add_orders_and_sweep(harness, NEW_ID, NOW + HOUR, clean=1)
    harness.run_command("retire", filler=OLD_ID)

    add_orders_and_sweep(harness, NEW_ID, NOW + 2 * HOUR, clean=1)

    assert harness.list_blocked() == [OLD_ID]


def test_new_key_inherits_maintenance_and_one_cancellation_ends_both(harness):
    add_orders_and_sweep(harness, OLD_ID, NOW, clean=1)
    response = harness.run_command("block", filler=OLD_ID, from_="now", for_="1h", every="1d")

    add_orders_and_sweep(harness, NEW_ID, NOW + 10 * MINUTE, clean=1)
    assert harness.get_state(NEW_ID).enforced_until == NOW + HOUR
    harness.run_sweep(NOW + DAY)
    assert harness.get_state(NEW_ID).enforced_until == NOW + DAY + HOUR

    harness.run_command("block", cancel=response["maintenance"][0]["id"])
    assert [harness.get_state(filler).enforced_until for filler in (OLD_ID, NEW_ID)] == [0, 0]


@pytest.mark.parametrize(
    ("old_id", "new_id"),
    [
        (OLD_ID, NEW_ID),
        ("https://acme.example/q", "https://acme.example/q?apiKey=x"),
        ("https://acme.example/q?chain=1&token=a", "https://acme.example/q?token=b&chain=1"),
        ("https://pat:one@acme.example/q", "https://sam:two@acme.example/q"),
        ("https://acme.example/0123456789abcdef01/q", "https://acme.example/fedcba9876543210fe/q"),
        ("https://acme.example/key/one/q", "https://acme.example/key/two/q"),
    ],
)
def test_new_key_inherits_block_and_old_key_keeps_it(harness, old_id, new_id):
    add_orders_and_sweep(harness, old_id, NOW, faded=5)

    add_orders_and_sweep(harness, new_id, NOW + 10 * MINUTE, clean=1)

    assert get_block(harness, new_id) == get_block(harness, old_id) == (NOW + 15 * MINUTE, 1)
    assert harness.list_event_types(new_id) == ["transfer"]


@pytest.mark.parametrize(
    ("old_id", "rival_id", "owner"),
    [
        (OLD_ID, NEW_ID, "bolt"),
        (OLD_ID, "https://bolt.example/q?key=1", "acme"),
        (OLD_ID, "https://acme.example/bolt?key=1", "acme"),
        (OLD_ID, "https://acme.example:8443/q?key=1", "acme"),
        ("https://host.example/q?filler=acme", "https://host.example/q?filler=bolt", "acme"),
        ("https://host.example/q?id=0123456789abcdef", "https://host.example/q?id=fedcba9876543210", "acme"),
        ("https://0123456789abcdef.host.example/q", "https://fedcba9876543210.host.example/q", "acme"),
        (f"https://host.example/{make_address('a')}", f"https://host.example/{make_address('b')}", "acme"),
    ],
)
def test_block_stays_with_its_id_without_same_url_and_same_address(harness, old_id, rival_id, owner):
    block_manually(harness, old_id)

    add_orders_and_sweep(harness, rival_id, NOW + HOUR, owner, clean=1)

    assert harness.list_blocked() == [old_id]


@pytest.mark.parametrize("delay_seconds", [HOUR, 40 * DAY])
def test_every_later_key_inherits_manual_block(harness_per_store, delay_seconds):
    harness = harness_per_store
    harness.directory = {}
    block_manually(harness)

    add_orders_and_sweep(harness, NEW_ID, NOW + delay_seconds, clean=1)
    report = add_orders_and_sweep(harness, THIRD_ID, NOW + 2 * delay_seconds, clean=1)

    assert {get_block(harness, filler) for filler in (OLD_ID, NEW_ID, THIRD_ID)} == {(NOW + 90 * DAY, 0)}
    assert harness.get_state(THIRD_ID).has_manual_end
    assert not report.health.unenforced_orders


def test_level_follows_rotation_in_both_directions(harness):
    add_orders_and_sweep(harness, OLD_ID, NOW, faded=5)
    add_orders_and_sweep(harness, NEW_ID, NOW + 2 * DAY, faded=5)

    add_orders_and_sweep(harness, OLD_ID, NOW + 4 * DAY, faded=5)

    assert get_block(harness, NEW_ID) == (NOW + 2 * DAY + 30 * MINUTE, 2)
    assert get_block(harness, OLD_ID) == (NOW + 4 * DAY + HOUR, 3)


def test_key_that_quotes_concurrently_is_blocked_by_next_sweep(harness):
    add_orders_and_sweep(harness, NEW_ID, NOW - HOUR, clean=50)
    add_orders_and_sweep(harness, OLD_ID, NOW, faded=5)

    harness.run_sweep(NOW + 10 * MINUTE)

    assert get_block(harness, NEW_ID) == get_block(harness, OLD_ID) == (NOW + 15 * MINUTE, 1)


def test_new_key_recovers_although_old_key_keeps_its_level(harness):
    add_orders_and_sweep(harness, OLD_ID, NOW, faded=5)

    for now in range(NOW + 10 * MINUTE, NOW + 5 * HOUR, 10 * MINUTE):
        add_orders_and_sweep(harness, NEW_ID, now, clean=1)

    assert harness.list_event_types(NEW_ID) == ["transfer", "decay"]
    assert harness.get_state(OLD_ID).level == 1


@pytest.mark.parametrize("command", ["unblock", "exempt"])
@pytest.mark.parametrize(("released_id", "blocked_id"), [(OLD_ID, NEW_ID), (NEW_ID, OLD_ID)])
def test_command_releases_only_its_id_and_is_not_undone(harness, command, released_id, blocked_id):
    block_manually(harness)
    add_orders_and_sweep(harness, NEW_ID, NOW + HOUR, clean=1)
    harness.run_command(command, filler=released_id)

    for now in (NOW + 2 * HOUR, NOW + 3 * HOUR):
        add_orders_and_sweep(harness, released_id, now, clean=1)

    assert harness.list_blocked() == [blocked_id]


@pytest.mark.parametrize(
    ("fields", "expected"), [({}, []), ({"filler": OLD_ID}, []), ({"filler": NEW_ID}, [OLD_ID])]
)
def test_excuse_revokes_inherited_block(harness, fields, expected):
    add_orders_and_sweep(harness, OLD_ID, NOW, faded=5)
    add_orders_and_sweep(harness, NEW_ID, NOW + MINUTE, clean=1)
    harness.run_command("excuse", from_="1h ago", to="now", **fields)

    for now in (NOW + 2 * MINUTE, NOW + 3 * MINUTE):
        harness.run_sweep(now)

    assert (harness.list_blocked(), harness.get_state(NEW_ID).level) == (expected, 0)


def test_excuse_covers_both_keys_until_it_is_withdrawn(harness):
    add_orders_and_sweep(harness, OLD_ID, NOW, clean=1)
    harness.run_command("excuse", filler=OLD_ID, from_=NOW, to=NOW + DAY)
    add_orders_and_sweep(harness, OLD_ID, NOW + HOUR, faded=5)

    add_orders_and_sweep(harness, NEW_ID, NOW + 2 * HOUR, faded=5)

    assert harness.list_blocked() == []
    assert harness.run_command("excuse", withdraw=1)["excuses"] == []


def test_new_key_inherits_exemption(harness):
    add_orders_and_sweep(harness, OLD_ID, NOW, clean=1)
    harness.run_command("exempt", filler=OLD_ID)

    add_orders_and_sweep(harness, NEW_ID, NOW + 10 * MINUTE, faded=5)

    assert harness.list_blocked() == []


def test_new_key_inherits_probation_score(harness):
    harness.policy = BUILT_IN["strict"]
    add_orders_and_sweep(harness, OLD_ID, NOW, faded=1)

    add_orders_and_sweep(harness, NEW_ID, NOW + 2 * HOUR, faded=1)

    assert harness.get_state(NEW_ID).probation.score == 2


def test_live_block_of_new_key_does_not_replace_longer_block(harness):
    harness.live = True
    harness.add_orders(*(make_orders(name, clean=1, filler_id=name) for name in ("bolt", "cove")))
    block_manually(harness)
    harness.deliver_messages(
        *make_orders(faded=5, filler_id=NEW_ID, ending=NOW + MINUTE), at=NOW + 2 * MINUTE
    )
    live_block = get_block(harness, NEW_ID)

    harness.run_sweep(NOW + 10 * MINUTE)

    assert (live_block, get_block(harness, NEW_ID)) == ((NOW + 17 * MINUTE, 1), (NOW + 90 * DAY, 1))


def test_sweep_after_transfer_reads_and_commits_no_more_than_sweep_before(harness):
    def list_store_calls(at):
        methods = []
        harness.run_sweep(
            at, store=InterceptingStore(harness.store, lambda _, method: methods.append(method))
        )
        return [method for method in methods if method in ("commit", "list_records")]

    block_manually(harness)
    expected = list_store_calls(NOW + 10 * MINUTE)
    add_orders_and_sweep(harness, NEW_ID, NOW + 20 * MINUTE, clean=1)

    assert list_store_calls(NOW + 30 * MINUTE) == expected


@pytest.mark.parametrize(("old_level", "new_level"), [(0, 3), (4, 0)])
def test_moved_address_row_keeps_later_end_and_higher_level(harness, old_level, new_level):
    old_id, new_id = "https://old.example/q", "https://new.example/q"
    harness.directory = {make_address("acme"): old_id}
    harness.put_state(old_id, level=old_level)
    harness.put_state(new_id, level=new_level)
    add_orders_and_sweep(harness, old_id, NOW, faded=5)
    add_orders_and_sweep(harness, new_id, NOW + HOUR, faded=5)
    blocks = [get_block(harness, filler) for filler in (old_id, new_id)]
    harness.directory = {make_address("acme"): new_id}

    harness.run_sweep(NOW + 70 * MINUTE)

    assert get_block(harness, new_id) == tuple(map(max, *blocks, strict=True))
    harness.run_sweep(NOW + 8 * HOUR)
    assert [harness.list_event_types(filler) for filler in (old_id, new_id)] == [["block", "transfer"]] * 2


def test_moved_address_row_does_not_score_in_flight_fades_twice(harness):
    harness.directory = {make_address("acme"): "acme"}
    harness.add_orders(make_orders(clean=1, ending=NOW - 2 * DAY))
    harness.run_sweep(NOW - 2 * DAY + MINUTE)
    add_orders_and_sweep(harness, NEW_ID, NOW, faded=5)
    add_orders_and_sweep(harness, NEW_ID, NOW + 10 * MINUTE, faded=5)
    harness.directory = {make_address("acme"): NEW_ID}

    harness.run_sweep(NOW + 20 * MINUTE)

    assert harness.list_event_types(NEW_ID) == ["block", "extend", "transfer"]


def test_moved_address_row_does_not_restore_inherited_block_after_unblock(harness):
    harness.directory = {make_address("acme"): OLD_ID}
    block_manually(harness)
    add_orders_and_sweep(harness, NEW_ID, NOW + HOUR, clean=1)
    harness.run_command("unblock", filler=NEW_ID)
    harness.directory = {make_address("acme"): NEW_ID}

    harness.run_sweep(NOW + 2 * HOUR)

    assert harness.list_blocked() == [OLD_ID]
