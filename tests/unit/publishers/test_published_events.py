"""The public form of events, and the messages made from it."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import validate

from fadebreaker.adapters.publishers.event_schema import build_json_schema, build_published_event
from fadebreaker.adapters.publishers.notification_text import MAX_LISTED_EVENTS, build_notification
from fadebreaker.adapters.publishers.slack import build_slack_payload
from fadebreaker.domain.controls import Incident
from fadebreaker.domain.events import EventType, RevocationCause
from tests.support.environment import ROOT
from tests.support.factories import NOW, make_address, make_orders, make_state
from tests.support.harness import BreakerHarness
from tests.support.published_events import make_event

SCHEMA = json.loads((ROOT / "examples/event.schema.json").read_text())
SECRET_ID = "https://bot:hunter2@rfq.example/quote?key=hunter2"


@pytest.fixture(scope="module")
def stored_events():
    """Events of real sweeps and commands, for a filler whose id contains credentials."""
    harness = BreakerHarness()
    harness.directory[make_address("acme")] = SECRET_ID
    harness.add_orders(make_orders(clean=6, faded=4), make_orders("bolt", clean=9))
    harness.run_sweep()
    for index, (command, fields) in enumerate(
        [
            ("unblock", {"filler": SECRET_ID}),
            ("block", {"filler": SECRET_ID, "for": "1h"}),
            ("exempt", {"filler": SECRET_ID, "for": "1h"}),
            ("excuse", {"filler": SECRET_ID, "from": "2h ago", "to": "1h ago"}),
            ("stop", {}),
            ("resume", {}),
        ]
    ):
        harness.run_command(command, at=NOW + 1 + index, reason=f"see {SECRET_ID}.", **fields)
    events = reversed(harness.store.list_events(None, limit=100))
    return [
        build_published_event(event, str(index), "fadebreaker-prod") for index, event in enumerate(events)
    ]


def test_schema_file_matches_published_event():
    assert build_json_schema() == SCHEMA, "run: python -m fadebreaker.adapters.publishers.event_schema"


def test_reference_describes_every_field_and_event_type():
    reference = (ROOT / "docs/reference/events.md").read_text()

    for name in [*SCHEMA["$defs"]["PublishedEvent"]["properties"], *EventType]:
        assert f"`{name}`" in reference


def test_stored_events_match_schema_and_omit_credentials(stored_events):
    notification = build_notification(stored_events)

    assert [event.event for event in stored_events] == [
        *("block", "unblock", "block", "exempt", "excuse", "stop", "resume")
    ]
    for event in stored_events:
        validate(msgspec.json.decode(msgspec.json.encode(event)), SCHEMA)
    assert b"hunter2" not in msgspec.json.encode([stored_events, notification])
    assert "(id 1, all chains, 2026-08-03 22:00:04 UTC to 2026-08-03 23:00:04 UTC)" in notification.body
    assert stored_events[0].filler == "https://rfq.example/quote"
    assert (stored_events[0].decision.fades, stored_events[0].decision.orders) == (4, 10)
    assert (stored_events[4].excuse.start, stored_events[4].excuse.chain_id) == (NOW + 4 - 7200, None)


def test_incident_and_revocation_events_match_schema():
    harness, fillers = BreakerHarness(), [f"filler-{index}" for index in range(6)]
    harness.register_fillers(*fillers)
    for filler in fillers:
        harness.add_orders(make_orders(filler, clean=20, ending=NOW - 3600))
    harness.add_orders(make_orders(fillers[0], faded=6, ending=NOW - 60, every=60))
    harness.run_sweep()
    for filler in fillers[1:]:
        harness.add_orders(make_orders(filler, faded=10, ending=NOW + 300, every=75))
    harness.run_sweep(NOW + 600)

    stored = harness.store.list_events(None, limit=100)
    events = {event.event: build_published_event(event, "key", "fadebreaker-prod") for event in stored}

    for event in events.values():
        validate(msgspec.json.decode(msgspec.json.encode(event)), SCHEMA)
    assert events["incident"].incident.open
    assert (events["revoke"].cause, events["revoke"].revoked_blocks) == ("incident", (events["block"].at,))


def get_newest_published_event(harness):
    return build_published_event(harness.store.list_events(None, limit=1)[0], "key", "fadebreaker-prod")


def test_order_excuse_names_its_orders_and_no_span(harness):
    harness.run_command("excuse", order=["q2", "q1"])

    event = get_newest_published_event(harness)

    assert event.excuse.order_ids == ["q1", "q2"]
    assert "(id 1, 2 orders)" in build_notification([event]).body


def test_extension_has_figures_of_orders_during_block(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    harness.add_orders(make_orders(clean=1, faded=4, ending=NOW + 300, every=1))
    harness.run_sweep(NOW + 600)

    event = get_newest_published_event(harness)

    assert (event.event, event.decision.fades, event.decision.orders) == ("extend", 4, 5)
    assert event.decision.fade_rate == (4 + 1) / (5 + 20)


@pytest.mark.parametrize("event_type", EventType)
def test_every_event_type_except_decay_has_wording(event_type):
    notification = build_notification([make_event(event_type)], includes_warnings=True)

    if event_type is EventType.DECAY:
        assert notification is None
    else:
        assert "later release" not in notification.body


def test_notification_counts_chain_blocks_separately():
    chain_state = make_state(chain_id=130, blocked_until=NOW + 4 * 3600, level=1)
    events = [make_event(), make_event(after=chain_state), make_event("chain-failure", after=chain_state)]

    notification = build_notification(events)

    assert notification.subject == "fadebreaker-prod: 1 block, 1 single-chain block, 1 chain failure"
    assert [line.partition(" UTC: ")[2] for line in notification.body.split("\n\n")] == [
        "acme was blocked.",
        "acme was blocked on chain 130 (until 2026-08-04 04:00:00 UTC, 4 h; level 1).",
        "acme is failing on chain 130.",
    ]


def test_notification_summarizes_run_in_one_message():
    incident = Incident(id=7, start=NOW - 900, end=NOW - 60, chain_id=42161, detected_at=NOW)
    events = [
        make_event(after=make_state(blocked_until=NOW + 900, level=1), reason="faded 4 of 10"),
        make_event(EventType.REVOKE, filler="bolt", after=make_state(), cause=RevocationCause.INCIDENT),
        make_event(EventType.INCIDENT, filler=None, incident=incident, reason="incident 7 on chain 42161"),
        make_event(EventType.STOP, filler=None, by="on-call", reason="upgrade"),
    ]

    notification = build_notification(events)

    assert notification.subject == "fadebreaker-prod: 1 incident, 1 stop, 1 block, 1 revocation"
    assert [line.removeprefix("2026-08-04 00:00:00 UTC: ") for line in notification.body.split("\n\n")] == [
        "An incident was detected. Reason: incident 7 on chain 42161",
        "The breaker was stopped by on-call. Reason: upgrade",
        "acme was blocked (until 2026-08-04 00:15:00 UTC, 15 min; level 1). Reason: faded 4 of 10",
        "bolt had a block revoked (level 0).",
    ]


def test_notification_keeps_fleet_events_when_truncated():
    events = [
        *(make_event(filler=f"filler-{index}") for index in range(1000)),
        make_event("stop", filler=None),
    ]

    notification = build_notification(events)

    lines = notification.body.split("\n\n")
    assert notification.subject == "fadebreaker-prod: 1 stop, 1,000 blocks"
    assert len(lines) == MAX_LISTED_EVENTS + 1
    assert "stopped" in lines[0]
    assert lines[-1].startswith("976 more events")


HOSTILE_FRAGMENTS = ["<!channel>", "<https://evil.example|bank>", "@here", "\r\nBcc: x", "\u2028", "&" * 3000]
user_text = st.lists(st.sampled_from(HOSTILE_FRAGMENTS) | st.text(max_size=5), max_size=4).map("".join)


@given(st.lists(st.tuples(st.sampled_from(EventType), user_text, user_text, user_text), max_size=30))
def test_user_text_stays_text_within_sns_and_slack_limits(rows):
    events = [
        make_event(kind, filler=filler or None, by=by, reason=reason) for kind, filler, by, reason in rows
    ]
    events.append(make_event())

    notification = build_notification(events, includes_warnings=True)
    payload = build_slack_payload(notification)

    reported_count = sum(event.event != EventType.DECAY for event in events)
    assert len(notification.subject) < 100
    assert notification.subject.isprintable()
    assert len(notification.body.encode()) < 256 * 1024
    assert len(payload["blocks"]) == 1 + min(reported_count, MAX_LISTED_EVENTS + 1) <= 50
    assert not {"<", ">"} & set(json.dumps(payload))
    for block in payload["blocks"]:
        assert block["text"]["type"] == "plain_text"
        assert 1 <= len(block["text"]["text"]) <= 3000


@pytest.mark.parametrize("character", ["x", "&", '"', "é", "🔥"])
@pytest.mark.parametrize("event_count", [2, 15, 40])
def test_slack_payload_lists_every_line_within_message_limit(character, event_count):
    events = [make_event(filler=f"filler-{index}", reason=character * 900) for index in range(event_count)]

    payload = build_slack_payload(build_notification(events))

    lines = [block["text"]["text"] for block in payload["blocks"][1:]]
    assert len(json.dumps(payload)) < 12_000
    assert all(f"filler-{index} was blocked" in line for index, line in enumerate(lines[:MAX_LISTED_EVENTS]))
    assert len(lines) == min(event_count, MAX_LISTED_EVENTS + 1)
