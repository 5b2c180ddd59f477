"""Every release must read all that an earlier one stored. Never regenerate a sample; add one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from fadebreaker.adapters.stores.sqlite import StateFile
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import NOW, make_address
from tests.support.stores import make_sqlite_harness


def test_format_1_state_file_is_fully_readable(tmp_path, caplog):
    """DynamoDB holds the same records and documents, read by the same code."""
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript(Path(__file__).with_name("format-1.sql").read_text())

    with closing(StateFile(tmp_path / "state.db")) as file:
        harness = make_sqlite_harness(file)
        store, fleet_record, acme = (
            harness.store,
            harness.store.get_fleet_record(),
            harness.store.get_record("acme"),
        )

        assert (acme.state.blocked_until, acme.state.level, acme.state.probation.score) == (
            NOW + 8 * HOUR,
            1,
            3,
        )
        assert (acme.state.block_started_at, acme.details.scores.fade_count, acme.unreadable) == (NOW, 3, ())
        assert harness.get_state("bolt").exempt_until == NOW + DAY
        assert (fleet_record.controls.stop.reason, fleet_record.controls.excuses[0].chain_id) == ("drill", 10)
        assert (
            fleet_record.last_run.at,
            fleet_record.last_run.policy.probation,
            fleet_record.blocks_started,
        ) == (NOW, True, 1)
        assert harness.list_event_types() == ["block", "exempt", "excuse", "stop"]
        assert len(harness.run_command("explain", filler="acme")["faded_orders"]) == 3
        assert len(store.get_snapshot("acme").orders) == 3
        assert [order.address for order in store.iterate_messages(since=0)] == [make_address("bolt")]
        assert [order.status for order in store.list_cached_statuses(since=0)] == [OrderStatus.EXPIRED]
        assert harness.shadow_store.get_record("acme").past_blocks == ((NOW, NOW + 900),)
        assert file.load_directory()[make_address("acme")] == "acme"
    assert not caplog.records
