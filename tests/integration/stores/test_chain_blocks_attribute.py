"""`chainBlocks`, which the quoting service reads."""

from contextlib import closing

import pytest

from fadebreaker.adapters.stores.sqlite import StateFile
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.scopes import get_scope_state
from tests.support.factories import NOW
from tests.support.stores import make_sqlite_harness


def block_chains(harness):
    harness.run_command("block", filler="acme", chain=130, for_="1h")
    harness.run_command("block", filler="acme", chain=8453, for_="2h")


@pytest.mark.parametrize("make_harness", ["fake-dynamodb", "moto"], indirect=True)
def test_row_has_a_map_while_a_chain_is_blocked(make_harness):
    harness = make_harness()

    def get_row():
        return harness.client.get_item(TableName=harness.tables.state, Key={"hash": {"S": "acme"}})["Item"]

    block_chains(harness)
    assert get_row()["chainBlocks"] == {
        "M": {"130": {"N": str(NOW + HOUR)}, "8453": {"N": str(NOW + 2 * HOUR)}}
    }
    assert get_row()["blockUntilTimestamp"] == {"N": "0"}

    harness.run_command("unblock", filler="acme")
    assert "chainBlocks" not in get_row()


def test_chain_blocks_outlast_a_release_that_drops_their_states(harness_per_store):
    block_chains(harness_per_store)

    harness_per_store.write_raw_attributes("acme", fadebreaker='{"format":1}')

    assert get_scope_state(harness_per_store.get_state(), 8453).blocked_until == NOW + 2 * HOUR


@pytest.mark.parametrize("value", ["soon", '{"base":1}', '{"130":"soon"}', 7])
def test_unreadable_map_is_reported_and_keeps_the_whole_block(harness_per_store, value):
    block_chains(harness_per_store)
    harness_per_store.run_command("block", filler="acme", for_="1h")

    harness_per_store.write_raw_attributes("acme", chainBlocks=value)

    assert harness_per_store.store.get_record("acme").unreadable == ("chainBlocks",)
    assert harness_per_store.list_blocked() == ["acme"]


def test_state_file_gains_a_column_and_keeps_its_format():
    with closing(StateFile(None)) as file:
        block_chains(make_sqlite_harness(file))

        expected = f'{{"130":{NOW + HOUR},"8453":{NOW + 2 * HOUR}}}'
        assert file.select_rows("SELECT blockUntilTimestamp, chainBlocks FROM fillers") == [(0, expected)]
        assert file.select_rows("PRAGMA user_version") == [(1,)]
