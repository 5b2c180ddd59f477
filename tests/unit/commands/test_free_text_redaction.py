"""No output shows a credential from `reason` or `by`, even if an earlier release stored it."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest

from fadebreaker.adapters.publishers.event_schema import build_published_event
from fadebreaker.adapters.publishers.notification_text import build_notification
from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
from tests.support.factories import NOW, make_orders
from tests.support.harness import BreakerHarness

SECRET_TEXT = "10.0.0.5:8545/quote?apikey=hunter2 is down"
READ_COMMANDS = [
    ("status", {}),
    ("log", {}),
    ("explain", {"filler": ["acme", "bolt"]}),
    ("excuse", {"list": True}),
    ("report", {}),
]


def run_writing_commands(path, text):
    """Return the responses, and the database as SQL statements."""
    with closing(StateFile(path)) as file:
        harness = BreakerHarness(SqliteStore(file))
        harness.add_orders(make_orders(faded=5), make_orders("bolt", clean=9))
        harness.run_sweep()
        responses = [
            harness.run_command(command, at=NOW + 1, reason=text, by=text, **fields)
            for command, fields in [
                ("block", {"filler": "bolt", "for": "1h"}),
                ("excuse", {"filler": "acme", "from": "3h ago", "to": "now"}),
                ("stop", {}),
            ]
        ]
    with closing(sqlite3.connect(path)) as connection:
        return responses, "\n".join(connection.iterdump())


def replace_stored_text(path, old_text, new_text):
    with closing(sqlite3.connect(path)) as connection, connection:
        for (table,) in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
            for _, column, *_ in connection.execute(f"PRAGMA table_info({table})").fetchall():
                connection.execute(
                    f"UPDATE {table} SET [{column}] = replace([{column}], ?, ?) WHERE typeof([{column}]) = 'text'",  # noqa: E501
                    (old_text, new_text),
                )


def test_commands_neither_store_nor_return_credentials(tmp_path):
    responses, database_dump = run_writing_commands(tmp_path / "state.db", SECRET_TEXT)

    assert "10.0.0.5:8545/quote is down" in database_dump
    assert "hunter2" not in database_dump + json.dumps(responses)


@pytest.fixture
def legacy_harness(tmp_path):
    """A breaker whose stored `reason`, `by` and `note` fields hold `SECRET_TEXT`."""
    path = tmp_path / "state.db"
    run_writing_commands(path, "PLACEHOLDER")
    replace_stored_text(path, "PLACEHOLDER", SECRET_TEXT)
    with closing(StateFile(path)) as file:
        yield BreakerHarness(SqliteStore(file))


@pytest.mark.parametrize(("command", "fields"), READ_COMMANDS)
def test_command_redacts_stored_text(legacy_harness, command, fields):
    output = msgspec.json.encode(legacy_harness.run_command(command, at=NOW + 2, **fields))

    assert b"10.0.0.5:8545/quote is down" in output
    assert b"hunter2" not in output


def test_sweep_and_published_events_redact_stored_text(legacy_harness):
    report = legacy_harness.run_sweep(NOW + 600)
    events = [build_published_event(event, "key", "prod") for event in legacy_harness.store.list_events(None)]

    for output in map(msgspec.json.encode, (report, events, build_notification(events))):
        assert b"10.0.0.5:8545/quote is down" in output
        assert b"hunter2" not in output
