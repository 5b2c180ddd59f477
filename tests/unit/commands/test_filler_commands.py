import pytest

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.decisions.state import ProbationState
from tests.support.factories import NOW, make_address, make_orders


def test_block_keeps_level_and_window_start(harness):
    harness.put_state(level=2, window_start=NOW - DAY)
    harness.add_orders(make_orders(clean=5))

    harness.run_command("block", filler="acme", for_="2h")
    harness.run_sweep(NOW + 600)

    state = harness.get_state()
    assert (state.blocked_until, state.level, state.window_start) == (NOW + 2 * HOUR, 2, NOW - DAY)


def test_block_never_shortens_existing_block(harness):
    harness.put_state(blocked_until=NOW + 8 * HOUR)

    reply = harness.run_command("block", filler="acme", for_="1h")

    assert (reply["blocked_until"], harness.get_state().blocked_until) == (NOW + 8 * HOUR,) * 2
    assert "never shortened" in reply["message"]


def test_unblock_excludes_finished_orders_from_both_rates(harness):
    harness.add_orders(make_orders(faded=4))
    harness.run_sweep(NOW)
    harness.add_orders(make_orders(faded=9, ending=NOW + 300))

    harness.run_command("unblock", filler="acme", at=NOW + 300)

    assert [harness.decide_filler(NOW + n * 600).action for n in (1, 2, 20)] == ["none"] * 3
    assert harness.get_state().level == 1
    harness.add_orders(make_orders(faded=2, ending=NOW + 4 * HOUR))
    assert harness.decide_filler(NOW + 5 * HOUR).action == "block"


def test_unblock_can_reset_the_level_and_always_ends_probation(harness):
    harness.policy = BUILT_IN["strict"]
    harness.put_state(
        level=7, clean_runs=3, blocked_until=NOW + DAY, probation=ProbationState(score=999, through=NOW - 60)
    )
    harness.run_sweep()
    assert harness.run_command("status")["fillers"][0].is_on_probation
    assert "On probation" in harness.run_command("explain", filler="acme")["message"]

    harness.run_command("unblock", filler="acme")
    assert not harness.run_command("status")["fillers"][0].is_on_probation
    harness.run_command("unblock", filler="acme", reset_level=True)

    assert (harness.get_state().level, harness.get_state().clean_runs) == (0, 0)


def test_unblock_all_also_clears_fillers_that_were_withheld_or_not_yet_seen(harness):
    harness.register_fillers("dune")
    harness.add_orders(*(make_orders(name, faded=5) for name in ("acme", "bolt", "cove")))
    harness.run_sweep(NOW)
    harness.add_orders(make_orders("dune", faded=5, ending=NOW + 30))

    reply = harness.run_command("unblock", all=True, at=NOW + 60)
    harness.run_sweep(NOW + 600)

    assert (reply["freed"], harness.list_blocked()) == (["acme", "bolt"], [])
    harness.add_orders(make_orders("cove", faded=2, ending=NOW + 900))
    harness.run_sweep(NOW + 1200)
    assert harness.list_blocked() == ["cove"]


def test_exempt_filler_is_scored_unblocked_and_reset_at_expiry(harness):
    harness.put_state(blocked_until=NOW + HOUR, window_start=NOW + HOUR, level=3)
    harness.run_command("exempt", filler="acme", for_="2h")
    harness.add_orders(make_orders(faded=9, ending=NOW + HOUR))

    during, after = harness.decide_filler(NOW + HOUR + 600), harness.decide_filler(NOW + 3 * HOUR)

    assert (during.fade_rate, during.blocked_until, during.exempt_until) == (10 / 29, 0, NOW + 2 * HOUR)
    assert (after.fade_rate, after.blocked_until, after.exempt_until) == (1 / 20, 0, 0)


def test_exempt_clear_resets_scoring_window(harness):
    harness.run_command("exempt", filler="acme")
    harness.add_orders(make_orders(faded=9, ending=NOW + 300))
    with pytest.raises(InvalidInputError, match="is exempt"):
        harness.run_command("block", filler="acme", for_="1h")

    harness.run_command("exempt", filler="acme", clear=True, at=NOW + 400)
    assert harness.decide_filler(NOW + 600).action == "none"

    harness.add_orders(make_orders(faded=2, ending=NOW + 900))
    assert harness.decide_filler(NOW + 1200).action == "block"


URL = "https://bot:hunter2@rfq.delta.example/quote?key=hunter2"


@pytest.mark.parametrize(
    "typed", [URL, "https://rfq.delta.example/quote", "DELTA", make_address("delta", 1).upper()]
)
def test_block_resolves_id_address_or_word(harness, typed):
    harness.directory |= {make_address("delta", n): URL for n in range(2)}

    reply = harness.run_command("block", filler=typed, for_="1h")

    assert harness.list_blocked() == [URL]
    assert "hunter2" not in str(reply)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("dleta", "did you mean https://rfq.delta.example/quote"),
        ("o", "could be bolt, cove"),
        (make_address("stranger"), "no filler matches"),
        ("https://a:hunter2@elsewhere.test/?hunter2", "no filler matches 'https://elsewhere.test/'"),
    ],
)
def test_block_stores_nothing_for_unknown_or_ambiguous_name(harness, typed, message):
    harness.directory[make_address("delta")] = URL

    with pytest.raises(InvalidInputError, match=message):
        harness.run_command("block", filler=typed, for_="1h")

    assert (harness.store.list_records(), harness.list_event_types()) == ({}, [])


def test_block_new_accepts_unseen_filler(harness):
    harness.run_command("block", filler="newcomer", for_="1h", new=True)

    assert harness.list_blocked() == ["newcomer"]


def test_block_new_stores_only_ids_that_quoting_service_reads(harness):
    harness.directory[make_address("delta")] = URL

    harness.run_command("block", filler="https://rfq.delta.example/quote", for_="1h", new=True)
    with pytest.raises(InvalidInputError, match="directory"):
        harness.run_command("block", filler=make_address("stranger"), for_="1h", new=True)

    assert harness.list_blocked() == [URL]
