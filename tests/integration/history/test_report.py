"""`report`: excuses, incidents, blocks and options."""

import msgspec
import pytest

from fadebreaker.breaker import Breaker
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.events import EVENT_RETENTION_SECONDS
from fadebreaker.handler import invocation
from fadebreaker.presentation.terminal.report import format_report
from fadebreaker.services.commands.registry import execute_command, parse_request
from fadebreaker.services.history.format_1 import STATISTICS_INDEX_KEY
from fadebreaker.services.history.items import BUCKET_SECONDS, encode_item
from fadebreaker.services.records import ItemWrite
from tests.support.dry_run import open_dry_run_harness
from tests.support.factories import NOW, make_address, make_order, make_order_hash, make_orders


def get_report(harness, at=None, **fields):
    harness.now = at or harness.now
    return msgspec.to_builtins(Breaker(harness.create_context()).execute_command("report", fields))


def get_fade_counts(harness, at=None):
    totals = get_report(harness, at, since="90d")["totals"]
    return totals["orders"], totals["fades"], totals["excused_fades"]


def get_block_totals(totals):
    return totals["blocks"], totals["revoked_blocks"], totals["blocked_seconds"]


def add_excuse(harness, **fields):
    harness.run_command("excuse", **fields)
    return harness.store.get_fleet_record().controls.excuses[-1].id


def test_report_has_totals_per_filler_chain_and_day(harness_per_store):
    harness = harness_per_store
    harness.add_orders(make_orders(clean=3, faded=1), make_orders(clean=4, chain_id=8453, ending=NOW + HOUR))
    harness.add_orders(make_orders("bolt", clean=2), make_orders("unlisted", faded=2))
    harness.run_sweep(NOW + 2 * HOUR)

    acme, bolt = get_report(harness)["fillers"]

    assert (acme["filler"], acme["orders"], acme["fades"], acme["fade_rate"]) == ("acme", 8, 1, 0.125)
    assert [(chain["chain_id"], chain["orders"], chain["fades"]) for chain in acme["chains"]] == [
        (1, 4, 1),
        (8453, 4, 0),
    ]
    assert [(day["date"], day["orders"], day["fades"]) for day in acme["days"]] == [
        ("2026-08-03", 4, 1),
        ("2026-08-04", 4, 0),
    ]
    assert (bolt["orders"], bolt["blocks"], bolt["blocked_seconds"]) == (2, 0, 0)
    assert [
        (filler["filler"], filler["orders"]) for filler in get_report(harness, chain=8453)["fillers"]
    ] == [("acme", 4)]
    assert get_report(harness, filler="bolt")["totals"]["orders"] == 2
    assert get_report(harness, until="2026-08-03")["totals"]["orders"] == 6


@pytest.mark.parametrize(
    "fields",
    [
        {"from_": NOW - HOUR, "to": NOW - 600},
        {"from_": NOW - 2 * HOUR, "to": NOW, "chain": 8453},
        {"from_": NOW - HOUR, "to": NOW, "filler": "acme"},
        {"order": make_order_hash(1)},
        {"order": "disputed"},
    ],
)
def test_excuse_applies_and_is_withdrawn_after_orders_left_window(harness, fields):
    excused = make_order(faded=True, chain_id=8453, order_hash=make_order_hash(1), quote_id="disputed")
    harness.add_orders([excused, make_order(), make_order("bolt", faded=True, deadline=NOW - 599)])
    harness.run_sweep()

    excuse_id = add_excuse(harness, at=NOW + 3 * DAY, **fields)
    assert get_fade_counts(harness) == (3, 1, 1)

    harness.run_command("excuse", withdraw=excuse_id)
    assert get_fade_counts(harness) == (3, 2, 0)


def test_fade_counts_again_when_excuse_that_preceded_sweep_is_withdrawn(harness):
    harness.add_orders([make_order(faded=True)])
    excuse_id = add_excuse(harness, from_=NOW - HOUR, to=NOW)
    harness.run_sweep()
    assert get_fade_counts(harness) == (1, 0, 1)

    harness.run_command("excuse", withdraw=excuse_id, at=NOW + 3 * DAY)
    assert get_fade_counts(harness) == (1, 1, 0)


def test_excuse_still_applies_after_controls_dropped_it(harness):
    harness.add_orders([make_order(faded=True)])
    harness.run_sweep()
    add_excuse(harness, from_=NOW - HOUR, to=NOW)

    add_excuse(harness, from_="1h ago", to="now", at=NOW + 20 * DAY)

    assert len(harness.store.get_fleet_record().controls.excuses) == 1
    assert get_fade_counts(harness, NOW + 89 * DAY) == (1, 0, 1)


def test_incident_is_marked_and_excuses_fades_until_dismissed(harness):
    fillers = [f"filler-{number}" for number in range(6)]
    harness.register_fillers(*fillers)
    for filler in fillers:
        harness.add_orders(make_orders(filler, clean=20, faded=6, ending=NOW - 3 * HOUR, every=600))
        harness.add_orders(make_orders(filler, clean=10, every=600))
    harness.run_sweep()

    report = get_report(harness, NOW + 2 * DAY)
    [incident] = report["incidents"]
    assert [day["date"] for day in report["days"] if incident["id"] in day["incident_ids"]] == ["2026-08-03"]
    assert get_fade_counts(harness) == (216, 0, 36)

    harness.run_command("excuse", withdraw=incident["id"])
    assert get_report(harness)["incidents"] == []
    assert get_fade_counts(harness) == (216, 36, 0)


def test_block_time_is_split_at_midnight_and_counted_until_now(harness):
    harness.run_sweep(NOW - HOUR)
    harness.run_command("block", filler="acme", for_="5h")
    harness.run_command("block", filler="acme", for_="6h", at=NOW)

    [acme] = get_report(harness, NOW + 2 * HOUR)["fillers"]

    assert get_block_totals(acme) == (1, 0, 3 * HOUR)
    assert list(map(get_block_totals, acme["days"])) == [(1, 0, HOUR), (0, 0, 2 * HOUR)]
    assert get_block_totals(get_report(harness, NOW + DAY, since=NOW)["totals"]) == (0, 0, 6 * HOUR)


@pytest.mark.parametrize(
    ("command", "fields", "is_revoked"),
    [
        ("unblock", {"filler": "acme"}, False),
        ("unblock", {"all": True}, False),
        ("exempt", {"filler": "acme"}, False),
        ("excuse", {"from_": NOW - HOUR, "to": NOW}, True),
    ],
)
def test_block_ends_at_command_that_ends_it(harness, command, fields, is_revoked):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()

    harness.run_command(command, at=NOW + 5 * MINUTE, **fields)
    harness.run_sweep()

    report = get_report(harness, NOW + DAY)
    assert get_block_totals(report["fillers"][0]) == (1, is_revoked, 5 * MINUTE)
    [block] = report["block_history"]
    assert (block["manual"], block["revoked"], block["ended_manually"]) == (False, is_revoked, not is_revoked)


def test_block_is_marked_revoked_when_excused_after_it_ended(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    duration = harness.get_state().blocked_until - NOW

    add_excuse(harness, from_=NOW - HOUR, to=NOW, at=NOW + 2 * HOUR)
    harness.run_sweep()

    assert get_block_totals(get_report(harness, until=NOW + HOUR)["fillers"][0]) == (1, 1, duration)


@pytest.mark.parametrize("has_later_event", [False, True])
def test_long_block_counts_when_it_began_before_events_that_are_read(harness, has_later_event):
    harness.run_command("block", filler="acme", for_="20d")
    if has_later_event:
        harness.run_command("block", filler="acme", for_="1h", at=NOW + 25 * DAY)

    report = get_report(
        harness, NOW + EVENT_RETENTION_SECONDS + DAY, since=NOW + 19 * DAY, until=NOW + 21 * DAY
    )

    assert get_block_totals(report["fillers"][0]) == (0, 0, DAY)
    assert report["fillers"][0]["orders"] is None


def test_history_follows_filler_to_new_id(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    duration = harness.get_state().blocked_until - NOW
    harness.directory[make_address("acme")] = "acme-rotated"
    harness.orders = [make_order(deadline=NOW + 30)]
    harness.run_sweep(NOW + MINUTE)

    [filler] = get_report(harness, NOW + DAY)["fillers"]

    assert (filler["filler"], filler["orders"]) == ("acme-rotated", 6)
    assert get_block_totals(filler) == (1, 0, duration)


def test_filler_report_omits_other_fillers_and_operator_text(harness):
    harness.add_orders(make_orders(clean=1), make_orders("bolt", faded=5))
    harness.run_sweep()
    harness.run_command("block", filler="acme", for_="1h", reason="colludes with bolt", by="alice")

    text = msgspec.json.encode(get_report(harness, NOW + DAY, filler="acme")).decode()

    assert [word for word in ("acme", "bolt", "alice", "operator") if word in text] == ["acme"]
    assert "colludes with bolt" in [block["reason"] for block in get_report(harness)["block_history"]]


def test_days_beyond_retention_have_no_data(harness):
    harness.add_orders([make_order()])
    harness.run_sweep()

    assert get_report(harness, NOW + 89 * DAY, since="120d")["totals"]["orders"] == 1
    report = get_report(harness, NOW + 91 * DAY, since="120d")
    assert (report["totals"]["orders"], report["fillers"]) == (None, [])
    assert report["message"] == "No data: 2026-07-06 to 2026-11-03."


def test_message_confirms_coverage_when_every_day_is_full(harness):
    harness.add_orders([make_order()])
    harness.run_sweep(NOW + DAY)

    assert get_report(harness, since=NOW, until=NOW + DAY - 1)["message"] == "Every day is fully covered."


def test_lambda_response_omits_fillers_beyond_size_limit(harness, monkeypatch):
    monkeypatch.setattr(invocation, "MAX_REPORT_FILLER_BYTES", 800)
    harness.add_orders([make_order("acme", faded=True), make_order("bolt"), make_order("cove")])
    harness.run_sweep()

    report = invocation.handle_invocation({"command": "report"}, Breaker(harness.create_context()), "caller")

    assert ([filler["filler"] for filler in report["fillers"]], report["fillers_omitted"]) == (["acme"], 2)
    assert report["totals"]["orders"] == 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"since": "in 1h"}, "must be before the end"),
        ({"since": "2026-08-02", "until": "2026-08-01"}, "must be before the end"),
        ({"since": "400d"}, "at most 366 days"),
        ({"since": "last month"}, "is not a time"),
        ({"filler": "acne"}, "did you mean acme"),
    ],
)
def test_invalid_request_is_rejected(harness, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        get_report(harness, **fields)


def test_lambda_event_accepts_every_option(harness):
    harness.add_orders(
        make_orders(clean=2), make_orders(clean=1, chain_id=8453), make_orders("bolt", clean=1)
    )
    harness.run_sweep()
    request = parse_request(
        {"command": "report", "since": "7d", "until": "now", "filler": "acme", "chain": 1}
    )

    report = execute_command("report", request, harness.create_context())

    assert [(filler.filler, filler.order_count) for filler in report.fillers] == [("acme", 2)]


@pytest.mark.parametrize("order_count", [0, 2])
def test_filler_report_has_its_blocks_when_chain_has_none_of_its_orders(harness, order_count):
    harness.add_orders(make_orders(clean=order_count), make_orders("bolt", clean=1, chain_id=8453))
    harness.run_sweep()
    harness.run_command("block", filler="acme", for_="1h")

    report = get_report(harness, NOW + 2 * HOUR, filler="acme", chain=8453)

    assert get_block_totals(report["totals"]) == get_block_totals(report["fillers"][0]) == (1, 0, HOUR)
    assert (report["totals"]["orders"], len(report["block_history"])) == (0, 1)


def list_blocks(report):
    return [
        (block["manual"], block["start"] - NOW, block["end"] - NOW, block["extensions"])
        for block in report["block_history"]
    ]


@pytest.mark.parametrize(("manual_seconds", "blocked_seconds"), [(6 * HOUR, 6 * HOUR + 60), (300, 900)])
def test_manual_block_during_automatic_one_is_listed_and_time_counts_once(
    harness, manual_seconds, blocked_seconds
):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    harness.run_command("block", filler="acme", for_=f"{manual_seconds}s", at=NOW + 60)

    report = get_report(harness, NOW + DAY)

    assert list_blocks(report) == [(True, 60, 60 + manual_seconds, 0), (False, 0, 900, 0)]
    assert get_block_totals(report["totals"]) == (2, 0, blocked_seconds)


def test_unblock_ends_overlapping_blocks(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    harness.run_command("block", filler="acme", for_="6h", at=NOW + 60)
    harness.run_command("unblock", filler="acme", at=NOW + 120)

    report = get_report(harness, NOW + DAY)

    assert list_blocks(report) == [(True, 60, 120, 0), (False, 0, 120, 0)]
    assert [block["ended_manually"] for block in report["block_history"]] == [True, True]


def test_filler_report_has_each_extension_and_cause_of_revoked_one(harness):
    harness.add_orders(make_orders(faded=5))
    harness.run_sweep()
    for run_time in (NOW + 600, NOW + 1200):
        harness.add_orders(make_orders(faded=4, ending=run_time - 10))
        harness.run_sweep(run_time)
    add_excuse(harness, from_=NOW + 601, to=NOW + 1200, at=NOW + 1260)

    [block] = get_report(harness, NOW + DAY, filler="acme")["block_history"]

    assert (block["end"], block["extensions"], block["revoked"]) == (NOW + 45 * MINUTE, 2, False)
    assert [
        (step["start"], step["end"], step["revoked_at"], step["revocation_cause"])
        for step in block["extension_history"]
    ] == [(NOW + 600, NOW + 45 * MINUTE, None, None), (NOW + 1200, NOW + 105 * MINUTE, NOW + 1260, "excuse")]


def test_filler_report_lists_fades_with_outcome_and_excuse_but_no_operator_text(harness):
    deadline = NOW - 10 * HOUR
    harness.add_orders(
        [
            make_order(quote_id="v2", deadline=deadline, decay_start=deadline - 30, fill_time=deadline - 23),
            make_order(
                quote_id="v3", deadline=deadline + 1, order_type="Dutch_V3", fill_blocks=2, chain_id=10
            ),
            make_order(quote_id="named", deadline=NOW - 6 * HOUR, faded=True),
            make_order(quote_id="in-period", faded=True),
            make_order("bolt", quote_id="of-bolt", faded=True),
        ],
        make_orders(clean=30),
    )
    harness.run_sweep()
    add_excuse(harness, order="named", reason="asked by alice")
    add_excuse(harness, from_=NOW - HOUR, to=NOW, reason="bolt's node")

    report = get_report(harness, NOW + 3 * DAY, filler="acme")

    assert [
        (fade["quote_id"], fade["chain"], fade["why"], fade["excuse"] and fade["excuse"]["kind"])
        for fade in report["faded_orders"]
    ] == [
        ("in-period", 1, "never filled", "period"),
        ("named", 1, "never filled", "order"),
        ("v3", 10, "filled 2 blocks after its exclusive period", None),
        ("v2", 1, "filled 7 s after its exclusive period", None),
    ]
    assert [word for word in ("bolt", "alice") if word in str(report)] == []
    assert len(get_report(harness, filler="acme", chain=10)["faded_orders"]) == 1
    assert get_report(harness)["faded_orders"] == []


@pytest.mark.parametrize("fields", [{}, {"filler": "acme"}], ids=["from counts", "from orders"])
def test_fades_are_split_with_median_delay_per_order_type(harness, fields):
    deadline = NOW - 10 * HOUR
    harness.add_orders(
        [
            make_order(deadline=deadline, decay_start=deadline - 50, fill_time=deadline - 50 + delay)
            for delay in (1, 4, 40)
        ],
        [make_order(deadline=deadline, order_type="Dutch_V3", fill_blocks=delay) for delay in (0, 1, 2)],
        [make_order(deadline=deadline, faded=True), make_order(order_type="Dutch_V3", fill_blocks=90)],
    )
    harness.run_sweep()
    add_excuse(harness, from_=NOW - HOUR, to=NOW)

    report = get_report(harness, **fields)

    expected = {"never_filled": 1, "filled_late": 5, "unknown": 0}
    expected |= {"median_delay_seconds": 4, "median_delay_blocks": 1.5}
    assert report["fade_split"] == report["fillers"][0]["fade_split"] == expected


def test_previous_period_has_equal_length_and_only_covered_data(harness):
    harness.add_orders(make_orders(clean=3, faded=1, ending=NOW - 1))
    harness.run_sweep()
    harness.run_command("block", filler="acme", for_="2h", at=NOW + DAY - HOUR)
    harness.add_orders(make_orders(clean=2, ending=NOW + DAY + 10))
    for day in range(1, 5):
        harness.run_sweep(NOW + day * DAY)

    report = get_report(harness, since=NOW + DAY, until=NOW + 4 * DAY - 1)

    previous = report["previous"]
    assert (previous["since"], previous["until"]) == (NOW - 2 * DAY, NOW + DAY - 1)
    assert (previous["covered_seconds"], report["covered_seconds"]) == (2 * DAY, 3 * DAY)
    assert (previous["totals"]["fade_rate"], report["totals"]["fade_rate"]) == (0.25, 0)
    assert get_block_totals(previous["totals"]) == (1, 0, HOUR)
    assert get_block_totals(report["totals"]) == (0, 0, HOUR)
    assert get_report(harness, since="7d")["previous"] is None


def test_lambda_response_has_newest_fades_and_counts_omitted_ones(harness):
    harness.add_orders(orders := make_orders(faded=invocation.MAX_RESPONSE_ITEM_COUNT + 5))
    harness.run_sweep()

    event = {"command": "report", "filler": "acme"}
    report = invocation.handle_invocation(event, Breaker(harness.create_context()), "caller")

    assert (report["faded_orders"][0]["quote_id"], report["faded_orders_omitted"]) == (orders[-1].quote_id, 5)
    assert report["fade_split"]["never_filled"] == len(orders)


def test_dry_run_reports_its_own_blocks_and_not_those_of_cron():
    with open_dry_run_harness() as harness:
        harness.add_orders(make_orders("bolt", faded=5))
        harness.run_cron(NOW)
        harness.orders = make_orders(faded=5)
        harness.run_sweep()

        report = get_report(harness, NOW + HOUR)

    assert report["dry_run"]
    assert [block["filler"] for block in report["block_history"]] == ["acme"]


def test_filler_report_has_start_and_extensions_of_block_that_began_long_before_period(harness):
    harness.run_sweep()
    for day in (0, 5):
        harness.run_command("block", filler="acme", for_="20d", at=NOW + day * DAY)

    assert list_blocks(get_report(harness, NOW + 22 * DAY, filler="acme", since="1d")) == [
        (True, 0, 25 * DAY, 1)
    ]


@pytest.mark.parametrize("fields", [{}, {"filler": "acme"}], ids=["from counts", "from orders"])
def test_fades_of_format_1_statistics_are_not_split(harness, fields):
    bucket = NOW - 2 * DAY
    segment = {"format": 1, "start_key": 0, "end_key": BUCKET_SECONDS << 32, "groups": [["acme", 1]]}
    orders = {
        "bucket": bucket,
        "keys": [1 << 32, 2 << 32],
        "group_indexes": [0, 0],
        "fade_ids": {1: ["q", "0x1"]},
    }
    items = {
        STATISTICS_INDEX_KEY: {"format": 1, "covered_spans": [[bucket, NOW]]},
        ("statistics#counts", f"{bucket:012d}#0"): segment | {"order_counts": [2], "fade_counts": [1]},
        (f"statistics#orders#{bucket:012d}", "0"): segment | orders,
    }
    harness.store.replace_items(
        [ItemWrite(key, encode_item(item), NOW + DAY) for key, item in items.items()], []
    )
    harness.add_orders([make_order(faded=True)])
    harness.run_sweep()

    report = Breaker(harness.create_context()).execute_command("report", fields)

    assert (report.fade_split.never_filled_count, report.fade_split.unknown_count) == (1, 1)
    assert "before version 0.3.0 cannot be split" in " ".join(format_report(report).split())
    expected_outcomes = ["never_filled", "unknown"] if fields else []
    assert [fade.outcome for fade in report.faded_orders] == expected_outcomes
