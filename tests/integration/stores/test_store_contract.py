"""The contract of `ports.Store`, on each implementation."""

import pytest
from msgspec.structs import asdict

from fadebreaker.common.errors import WriteConflictError
from fadebreaker.domain.controls import FleetControls
from fadebreaker.domain.decisions.state import ProbationState
from fadebreaker.domain.events import AuditEvent
from fadebreaker.services.records import (
    FillerRecord,
    ItemWrite,
    RecordUpdate,
    Transaction,
)
from tests.support.factories import NOW, make_order, make_orders, make_state

pytestmark = pytest.mark.parametrize("make_harness", ["sqlite", "fake-dynamodb", "moto"], indirect=True)


@pytest.fixture
def store(harness_per_store):
    return harness_per_store.store


def make_event(event, filler=None, **fields):
    return AuditEvent(at=NOW, event=event, by="test", reason="", filler=filler, **fields)


def make_update(filler, stored_record=None, **fields):
    return RecordUpdate(
        filler,
        stored_record or FillerRecord(),
        FillerRecord(state=make_state(**fields)),
        (make_event("block", filler),),
    )


def test_filler_record_round_trips(store):
    defaults = asdict(make_state())
    names = [name for name, default in defaults.items() if default == 0 and name != "attributed_through"]
    state = make_state(
        **{name: index for index, name in enumerate(names, start=1)},
        manual_block=(1, 2),
        maintenance_span=(3, 4),
    )
    record = FillerRecord(
        state=make_state(probation=ProbationState(score=1.5)), note="why", past_blocks=((1, 2),)
    )

    store.commit(
        Transaction(
            updates=[
                RecordUpdate("a", FillerRecord(), FillerRecord(state=state)),
                RecordUpdate("b", FillerRecord(), record),
            ]
        )
    )

    stored_record = store.get_record("b")
    assert store.list_records()["a"].state == state
    assert (stored_record.state, stored_record.note, stored_record.past_blocks) == (
        record.state,
        "why",
        ((1, 2),),
    )
    assert store.get_record("unknown") == FillerRecord()


@pytest.mark.parametrize(
    "transaction_fields",
    [
        {"updates": [make_update("b", level=1), make_update("a", level=5)]},
        {"updates": [make_update("b", level=1)], "controls_version": 0},
        {"updates": [make_update("b", level=1)], "controls_version": 2},
        {"updates": [make_update("b", level=1)], "new_block_count": 2, "block_limit": 2},
    ],
    ids=["record", "first controls", "later controls", "fleet cap"],
)
def test_commit_stores_nothing_on_conflict(store, transaction_fields):
    store.commit(Transaction(updates=[make_update("a", level=1)], new_block_count=1, block_limit=1))
    store.commit(Transaction(controls_version=0, controls=FleetControls(version=1)))
    before = store.get_fleet_record(), store.list_records(), store.list_events(None, limit=9)

    with pytest.raises(WriteConflictError):
        store.commit(Transaction(**transaction_fields))

    assert (store.get_fleet_record(), store.list_records(), store.list_events(None, limit=9)) == before
    assert before[0].blocks_started == 1


def test_block_limit_applies_to_first_block(store):
    with pytest.raises(WriteConflictError):
        store.commit(Transaction(updates=[make_update("a")], new_block_count=1, block_limit=0))


def test_list_events_returns_newest_first_within_one_second(store):
    evidence = (make_order(),)
    for event in (
        make_event("first", "a", evidence=evidence),
        make_event("second"),
        make_event("third", "b"),
    ):
        store.commit(Transaction(fleet_events=[event]))

    assert [event.event for event in store.list_events(None, limit=2)] == ["third", "second"]
    assert [event.evidence for event in store.list_events("a", limit=9)] == [evidence]


def test_list_events_selects_inclusive_time_range_and_types(store):
    types = ["block", "decay", "block", "block", "decay"]
    events = [AuditEvent(at=NOW + index, event=name, by="", reason="") for index, name in enumerate(types)]
    store.commit(Transaction(fleet_events=events))

    assert store.list_events(None, since=NOW + 1, until=NOW + 3) == events[3:0:-1]
    assert store.list_events(None, limit=2, event_types=["block"]) == [events[3], events[2]]
    assert store.list_events(None, since=NOW + 2, until=NOW + 1) == []


def test_messages_are_deduplicated_and_listed_by_filler_and_time(store):
    old, *recent = make_orders(clean=31, ending=NOW)
    other = make_order("bolt", deadline=NOW)
    for _ in range(2):
        store.put_messages(
            [("a", order) for order in [old, *recent, *recent]] + [("b", other)], ttl_seconds=9
        )

    assert sorted(store.list_messages("a", since=recent[0].deadline)) == sorted(recent)
    assert len(list(store.iterate_messages(since=0))) == 32


def test_replace_items_stores_and_deletes_and_lists_in_key_order(store):
    store.replace_items([ItemWrite(("items", f"{number:02d}"), b"old", NOW) for number in range(30)], [])

    store.replace_items(
        [ItemWrite(("items", "30"), b"new", NOW)], [("items", f"{number:02d}") for number in range(1, 30)]
    )

    assert list(store.iterate_items("items")) == [("00", b"old"), ("30", b"new")]


def test_shadow_store_shares_only_controls(harness_per_store):
    store, shadow = harness_per_store.store, harness_per_store.shadow_store
    store.commit(Transaction(controls_version=0, controls=FleetControls(version=1)))

    shadow.commit(Transaction(controls_version=1, updates=[make_update("a", level=1)], new_block_count=1))

    assert (
        store.list_records(),
        store.list_events(None, limit=9),
        store.get_fleet_record().blocks_started,
    ) == ({}, [], 0)
    assert (list(shadow.list_records()), shadow.get_fleet_record().blocks_started) == (["a"], 1)


def test_item_write_is_conditional_on_expected_body(harness_per_store):
    store, key = harness_per_store.store, ("counts", "1")

    def commit_item(body, expected_body):
        store.commit(Transaction(items=[ItemWrite(key, body, NOW, True, expected_body)]))

    commit_item(b"first", None)
    for expected_body in (None, b"other"):
        with pytest.raises(WriteConflictError):
            commit_item(b"rejected", expected_body)
    commit_item(b"second", b"first")

    assert store.get_fleet_record([key, ("counts", "2")]).items == {key: b"second"}
    assert list(store.iterate_items("counts")) == [(key[1], b"second")]
