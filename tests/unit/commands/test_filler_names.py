"""Fillers' names, from an order source to the commands and the events."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fadebreaker.adapters.formats.json_orders import format_messages, parse_message
from fadebreaker.adapters.publishers.event_schema import build_published_event
from fadebreaker.adapters.publishers.notification_text import build_notification
from fadebreaker.adapters.publishers.slack import build_slack_payload
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.filler_names import MAX_NAME_LENGTH, sanitize_name
from tests.support.factories import NOW, make_address, make_order, make_orders
from tests.support.harness import BreakerHarness

ACME, BOLT = "https://rfq.acme.example/quote", "https://bolt.example/quote"


def create_fleet(names):
    harness = BreakerHarness()
    for filler, name in names.items():
        harness.register_fillers(filler)
        harness.add_orders(make_orders(filler, clean=3, filler_name=name))
    harness.run_sweep()
    return harness


def block_filler(harness, query, **options):
    return harness.run_command("block", filler=query, for_="1h", **options)["filler"]


def test_newest_name_wins_and_outlasts_its_orders():
    harness = BreakerHarness()
    harness.add_orders([make_order(deadline=NOW - 900, filler_name="Old"), make_order(deadline=NOW - 300)])
    assert harness.decide_filler().name == "Old"

    harness.add_orders([make_order(deadline=NOW + 500, filler_name="New")])
    harness.add_orders([make_order(deadline=NOW - 800, filler_name="Written late")])
    harness.add_orders([make_order(deadline=NOW + 10**6, filler_name="Not posted yet")])
    assert harness.decide_filler(NOW + 600).name == "New"

    harness.add_orders([make_order(deadline=NOW + 3 * 86_400 - 60)])
    assert harness.decide_filler(NOW + 3 * 86_400).name == "New"


def test_message_gives_name_to_row_without_one():
    harness = BreakerHarness()
    harness.live = True
    harness.add_orders([make_order(quote_id="shared")])
    harness.deliver_messages(make_order(quote_id="shared", filler_name="Acme Trading"))

    assert harness.decide_filler().name == "Acme Trading"


def test_live_block_has_name_before_first_sweep():
    harness = BreakerHarness()
    harness.live, harness.source = True, None

    harness.deliver_messages(*make_orders(faded=3, filler_name="Acme Trading"))

    assert [(event.event, event.name) for event in harness.published_events] == [("block", "Acme Trading")]


@pytest.mark.parametrize("query", ["Blue Whale", "blue  whale", "whale"])
def test_command_accepts_name(query):
    harness = create_fleet({ACME: "Blue Whale", BOLT: "Bolt"})

    response = harness.run_command("block", filler=query, for_="1h")

    assert (response["filler"], response["name"]) == (ACME, "Blue Whale")
    assert response["message"].startswith(f"Blue Whale ({ACME}) is blocked")
    assert harness.run_command("log")["entries"][0]["name"] == "Blue Whale"
    assert harness.run_command("explain", filler=query)["name"] == "Blue Whale"


def test_shared_name_is_rejected_with_candidates():
    harness = create_fleet({ACME: "Blue Whale", BOLT: "blue whale"})

    with pytest.raises(InvalidInputError) as error:
        block_filler(harness, "Blue Whale")

    assert f"Blue Whale ({ACME}), blue whale ({BOLT})" in str(error.value)
    assert harness.list_blocked() == []


@pytest.mark.parametrize("query", [ACME, ACME.upper(), make_address(ACME), "cove"])
def test_name_cannot_capture_id_or_address(query):
    harness = create_fleet({ACME: "", BOLT: query})

    assert block_filler(harness, query) == ("cove" if query == "cove" else ACME)


@pytest.mark.parametrize("name", ["rfq.acme.example", "not rfq.acme.example"])
def test_name_cannot_capture_part_of_id(name):
    with pytest.raises(InvalidInputError, match="could be"):
        block_filler(create_fleet({ACME: "", BOLT: name}), "rfq.acme.example")


@pytest.mark.parametrize("query", ["https://new.example/quote", make_address("unlisted")])
def test_name_cannot_capture_unknown_id_or_address(query):
    with pytest.raises(InvalidInputError, match="no filler matches"):
        block_filler(create_fleet({BOLT: query}), query)


def test_new_id_is_not_captured_and_is_not_a_name():
    harness = create_fleet({ACME: "Blue Whale", BOLT: "https://new.example/quote"})

    assert block_filler(harness, "https://new.example/quote", new=True) == "https://new.example/quote"
    with pytest.raises(InvalidInputError, match="is the name of"):
        block_filler(harness, "Blue Whale", new=True)


@given(st.text(st.characters(), max_size=300))
def test_any_name_becomes_one_short_printable_line(text):
    name = sanitize_name(text)

    assert name.isprintable()
    assert len(name) <= MAX_NAME_LENGTH


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b[2JAcme\u202e\nLtd", r"\x1b[2JAcme\u202e Ltd"),
        ("https://user:hunter2@acme.example/?key=1", "https://acme.example/"),
        ("x" * 5000, "x" * 61 + "..."),
        ("NULL", ""),
    ],
    ids=["controls", "credentials", "long", "null"],
)
def test_message_with_any_name_is_valid(text, expected):
    (body,) = format_messages([make_order(filler_name=text)])

    assert parse_message(body).filler_name == expected


def test_event_and_notification_have_name_as_text():
    harness = BreakerHarness()
    harness.add_orders(make_orders(faded=5, filler_name="<!channel> & Co"))
    harness.run_sweep()
    (stored_event,) = harness.store.list_events("acme")

    event = build_published_event(stored_event, "key", "fadebreaker-prod")
    payload = build_slack_payload(build_notification([event]))

    assert (event.filler, event.name) == ("acme", "<!channel> & Co")
    assert "&lt;!channel&gt; &amp; Co (acme) was blocked" in payload["blocks"][1]["text"]["text"]
    assert {order.filler_name for order in stored_event.evidence} == {""}
