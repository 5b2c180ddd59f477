"""`explain --order`, `backtest --history` and `extract --history`."""

import json
from collections import Counter
from contextlib import closing
from random import Random

import pytest
from msgspec.structs import replace

from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.adapters.stores.sqlite import StateFile
from fadebreaker.cli import main
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.orders.classification import FADES, PENDING, Coverage, classify_order
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.history.buckets import BucketCache
from fadebreaker.services.history.items import get_bucket, get_segment_key
from fadebreaker.services.records import ItemWrite
from tests.support.factories import NOW, make_address, make_order, make_order_hash, make_orders
from tests.support.recorded_fleet import iterate_sweeps, make_fleet_orders
from tests.support.stores import make_sqlite_harness


@pytest.fixture
def breaker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(StateFile(tmp_path / "state.db")) as file:
        yield make_sqlite_harness(file)


@pytest.fixture
def run_cli(capsys):
    def run_command(command, status=0):
        assert main([*command.split(), "--state", "state.db"]) == status
        output, error = capsys.readouterr()
        return error if status else json.loads(output) if "--json" in command else output

    return run_command


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["standard", "strict"])
def test_commands_agree_about_every_order(breaker, run_cli, tmp_path, name, seed):
    random, breaker.policy = Random(seed), replace(BUILT_IN[name], window_orders=1000)
    orders = make_fleet_orders(random, 6, has_outage=seed != 1)
    for step, deliveries in enumerate(iterate_sweeps(breaker, orders, random, late_share=0.1)):
        if step == 35:  # directly after a sweep, because `status` has the counts of the last run
            break
        fade_indexes = [index for index, (order, _) in enumerate(deliveries) if not order.is_filled]
        if random.random() < 0.2:
            breaker.cache = BucketCache()
        if fade_indexes and random.random() < 0.3:
            order, known_at = deliveries[index := random.choice(fade_indexes)]
            correction = random.choice([{"fill_time": order.decay_start}, {"status": OrderStatus.CANCELLED}])
            deliveries[index] = replace(order, **correction), known_at
        if fade_indexes and random.random() < 0.2:
            breaker.run_command("excuse", order=deliveries[random.choice(fade_indexes)][0].order_hash)
        if step == 12:
            breaker.run_command("excuse", from_=NOW + HOUR, to=NOW + 2 * HOUR, filler="bolt")
        if step == 30:
            breaker.directory = breaker.directory | {make_address("bolt"): "bolt-2"}
    order_ids = [order.quote_id for order in breaker.orders]

    explained = [
        *breaker.run_command("explain", order=order_ids[start : start + 200])["orders"]
        for start in range(0, len(order_ids), 200)
    ]
    status, report = breaker.run_command("status"), breaker.run_command("report")
    [backtest] = run_cli(f"backtest --history --policy {name} --json")["policies"]
    run_cli("extract --history --output orders.csv")

    assert [order["quote_id"] for order in explained] == order_ids
    coverage = Coverage.for_complete_source()
    assert {order["quote_id"]: (order["filler"], order["classification"]) for order in explained} == {
        order.quote_id: (order.filler_id, classify_order(order, coverage, breaker.policy))
        for order in read_orders(tmp_path / "orders.csv", create_session=None)
    }
    scored = [order for order in explained if order["classification"] not in ("pending", "excluded")]
    order_counts = Counter(order["filler"] for order in scored)
    fade_counts = Counter(order["filler"] for order in scored if order["classification"] in FADES)
    excused_counts = Counter(order["filler"] for order in scored if order["excused"])
    assert order_counts.keys() == {"acme", "bolt-2", "cove"}
    assert excused_counts
    assert {row["filler"]: (row["orders"], row["fades"]) for row in report["fillers"]} == {
        filler: (count, fade_counts[filler] - excused_counts[filler])
        for filler, count in order_counts.items()
    }
    assert status["counts"]["scored"] == len(scored) - excused_counts.total()
    pending_count = sum(order["classification"] == PENDING for order in explained)
    assert status["counts"]["pending"] == backtest["counts"]["pending"] == pending_count
    # A backtest applies the operators' excuses, and detects incidents itself.
    operator_counts = Counter(
        order["filler"]
        for order in scored
        if any(excuse["origin"] == "operator" for excuse in order["excuses"])
    )
    assert {row["filler"]: (row["orders"], row["fades"]) for row in backtest["fillers"]} == {
        filler: (count - operator_counts[filler], fade_counts[filler] - operator_counts[filler])
        for filler, count in order_counts.items()
    }


@pytest.mark.parametrize("prefix", ["0x", "0X", "\\x", ""])
def test_explain_finds_old_order_in_any_notation(harness_per_store, prefix):
    harness, order = harness_per_store, make_order(order_hash=make_order_hash(1), faded=True)
    harness.add_orders([order])
    harness.run_sweep(NOW)
    harness.orders = []
    harness.run_sweep(NOW + 80 * DAY)

    for order_id in (prefix + order.order_hash[2:].upper(), order.quote_id.upper()):
        [found] = harness.run_command("explain", order=order_id)["orders"]
        assert (found["order_hash"], found["filler"], found["why"]) == (
            order.order_hash,
            "acme",
            "never filled",
        )


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({}, "Not a fade: filled within"),
        ({"decay_start": NOW - 655}, "Fade: filled 7 s after"),
        ({"order_type": "Limit"}, "the type Limit is not scored"),
        ({"chain_id": 5}, "excludes chain 5"),
        ({"faded": True, "status": OrderStatus.CANCELLED}, "its status is cancelled"),
        ({"faded": True, "status": OrderStatus.OPEN}, "pending"),
        ({"address": make_address("unknown")}, "no filler has the address"),
    ],
)
def test_explain_gives_reason_for_classification(breaker, run_cli, fields, expected_text):
    breaker.add_orders([order := make_order(**fields)])
    breaker.run_sweep()

    assert expected_text in run_cli(f"explain --order {order.quote_id}")


def test_explain_lists_block_for_fade_beyond_those_in_event(harness):
    harness.add_orders(orders := make_orders(faded=110))
    harness.run_sweep()

    evicted, counted = harness.run_command("explain", order=[orders[9].quote_id, orders[10].quote_id])[
        "orders"
    ]

    assert (evicted["blocks"], [block["at"] for block in counted["blocks"]]) == ([], [NOW])


def test_explain_finds_order_that_only_a_message_has(harness_per_store):
    harness = harness_per_store
    harness.live, harness.source = True, None
    harness.deliver_messages(order := make_order(faded=True))

    [found] = harness.run_command("explain", order=order.quote_id)["orders"]

    assert (found["filler"], found["faded"]) == ("acme", True)


def test_commands_report_start_of_history_and_unreadable_bucket(breaker, run_cli):
    breaker.add_orders(make_orders(clean=5), make_orders(clean=3, ending=NOW - 9 * HOUR))
    breaker.run_sweep()
    bucket = get_bucket(NOW - 9 * HOUR)
    breaker.store.replace_items([ItemWrite(get_segment_key(bucket, 9, "append"), b"x", NOW + DAY)], [])

    for command in (
        "explain --order absent",
        "backtest --history",
        "extract --history --output orders.parquet",
    ):
        output = " ".join(run_cli(command).split())
        assert f"has whole orders from {format_timestamp(NOW - DAY)}" in output
        assert f"unreadable from {format_timestamp(bucket)}" in output


def test_commands_say_that_history_has_no_orders(breaker, run_cli):
    assert "no whole orders yet" in run_cli("explain --order absent")
    assert "no whole orders yet" in run_cli("extract --history --output orders.csv")
    assert "no whole orders yet" in run_cli("backtest --history", status=2)


def test_backtest_selects_period_and_says_that_prevented_orders_are_absent(breaker, run_cli, tmp_path):
    breaker.add_orders(make_orders(clean=10, every=HOUR, ending=NOW - HOUR))
    breaker.run_sweep()
    command = f"backtest --history --since {NOW - 5 * HOUR} --until {NOW - 2 * HOUR}"

    document = run_cli(f"{command} --json --vary threshold=0.1,0.2 --jobs 1 --html page.html")

    assert (document["policies"][0]["totals"]["orders"], len(document["sweep"])) == (4, 2)
    for text in (document["notes"][0], run_cli(command), (tmp_path / "page.html").read_text()):
        assert "Orders that real blocks prevented are absent" in " ".join(text.split())


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("explain", "FILLER is required, unless you give --order"),
        ("explain acme --order a", "omit FILLER"),
        ("explain --order a,b", "without commas"),
        ("backtest", "give order files or --history"),
        ("backtest orders.csv --history", "not both"),
        ("backtest orders.csv --since 7d", "--since requires --history"),
        ("backtest --history --live", "--live is not allowed"),
        ("backtest --history --load-every 1h", "--load-every is not allowed"),
        ("backtest --history --unfilled-orders fade", "--unfilled-orders is not allowed"),
        ("backtest --history --since 2026-08-02 --until 2026-08-01", "is before --since"),
        ("backtest --history --html state.db", "would overwrite it"),
        ("extract --output orders.csv", "--state requires --history"),
        ("extract --history --output orders.csv --cluster a", "--cluster is not allowed"),
        ("extract --history --output orders.csv --days 1 --since 2d", "not both"),
        ("extract --history --output state.db", "would overwrite it"),
    ],
)
def test_conflicting_options_are_rejected(breaker, run_cli, command, expected_text):
    assert expected_text in run_cli(command, status=2)


def test_commands_report_period_that_no_run_recorded(breaker, run_cli):
    for now in (NOW, NOW + 3 * DAY):
        breaker.orders = make_orders(clean=3, ending=now - HOUR)
        breaker.run_sweep(now)

    for command in ("explain --order absent", "backtest --history", "extract --history --output orders.csv"):
        assert f"{format_timestamp(NOW)} to {format_timestamp(NOW + 2 * DAY)}" in " ".join(
            run_cli(command).split()
        )
    assert run_cli("explain --order absent --json")["history"]["gaps"] == [[NOW, NOW + 2 * DAY]]
