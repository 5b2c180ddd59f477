"""Multi-file input, `--now latest`, and the state file's checks and expiry."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from fadebreaker.adapters.aws.deployed_stack import Stack
from fadebreaker.adapters.formats import input_files
from fadebreaker.adapters.formats.fillers_file import write_fillers
from fadebreaker.adapters.formats.order_files import write_orders
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.cli import main
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import NOW, make_address, make_order, make_orders

RUN = f"run --orders orders.csv --fillers fillers.csv --state state.db --now {NOW}"


def save_orders(name, orders):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open_atomic_writer(Path(name)) as file:
        write_orders(file, orders)


def execute_sql(statement):
    with closing(sqlite3.connect("state.db")) as database, database:
        return database.execute(statement).fetchall()


@pytest.fixture
def orders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_orders("orders.csv", orders := make_orders(clean=6, faded=4))
    with open_atomic_writer(Path("fillers.csv")) as file:
        write_fillers(file, {make_address("acme"): "acme"})
    return orders


@pytest.fixture
def run_cli(orders, capsys):
    def run_command(command, status=0):
        actual_status, output = main(command.split()), capsys.readouterr()
        assert actual_status == status, output
        return output

    return run_command


@pytest.fixture
def export_directory(orders):
    """The orders in parts, one of them in both: unfilled in the first and filled in the second."""
    save_orders("export/0000_part_00", [replace(orders[0], fill_time=None), *orders[5:]])
    save_orders("export/day=2/0001_part_00.gz", orders[:5])
    Path("export/0002_part_00").touch()
    Path("export/.git").mkdir()
    Path("export/day=2/loop").symlink_to("..")
    for name in ("_SUCCESS", "manifest", "orders_manifest.json", ".DS_Store", ".git/HEAD"):
        Path("export", name).write_text("{}")


@pytest.mark.usefixtures("export_directory")
@pytest.mark.parametrize(
    "paths",
    [
        "export",
        "export/**/*part*",
        "export/0000_part_00 export/day=2",
        "export/0000_part_00 --orders export/day=2/0001_part_00.gz",
        "export/_SUCCESS export/manifest export/0000_part_00 export/day=2 export",
    ],
)
def test_run_and_backtest_read_parts_as_one_input(run_cli, paths):
    for command, parts in (
        ("run --now latest --json --orders", paths),
        ("backtest --json", paths.replace("--orders", "")),
    ):
        actual, expected = (
            json.loads(run_cli(f"{command} {source}").out) for source in (parts, "orders.csv")
        )
        for document in (actual, expected):
            document.get("policies", [document])[0].pop("counts")

        assert actual == expected


@pytest.mark.usefixtures("export_directory")
def test_send_merges_duplicates_across_parts(run_cli, monkeypatch):
    messages = []
    monkeypatch.setattr(Stack, "__init__", lambda stack, *_: setattr(stack, "_outputs", {}))
    monkeypatch.setattr(Stack, "send_messages", lambda _, bodies: messages.extend(bodies))

    run_cli("send export/0000_part_00 export/day=2 --stack test")

    assert [json.loads(body)["fillTimestamp"] is None for body in messages] == [False] * 6 + [True] * 4


def test_directory_input_omits_files_named_by_other_options(run_cli):
    for _ in range(2):
        assert "faded 4 of 10" in run_cli(RUN.replace("orders.csv", ".")).out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("orders.csv part*", "part*: no file matches"),
        ("orders.csv empty", "empty: contains no order file"),
        ("orders.csv missing.csv", "missing.csv: No such file"),
        ("orders.csv fillers.csv", "fillers.csv: line 1: no header row"),
        ("orders.csv --fillers fillers.csv --fillers fillers.csv", "--fillers specified multiple times"),
    ],
)
def test_run_rejects_input_with_unusable_part(run_cli, options, message):
    Path("empty").mkdir()

    assert message in run_cli(f"run --orders {options}", status=2).err


def test_run_rejects_empty_path_instead_of_reading_working_directory(orders, capsys):
    assert main(["run", "--orders", ""]) == 2
    assert "is empty" in capsys.readouterr().err


@pytest.mark.usefixtures("export_directory")
def test_run_applies_row_limit_to_all_parts_together(run_cli, monkeypatch):
    monkeypatch.setattr(input_files, "MAX_ROWS", 10)

    assert "limit of 10 rows" in run_cli("run --orders export", status=2).err


@pytest.mark.usefixtures("export_directory")
def test_backtest_rejects_html_path_of_input_part(run_cli):
    assert "is an input" in run_cli("backtest export --html export/0000_part_00", status=2).err


@pytest.mark.parametrize(
    "fields",
    [
        {"order_type": "Limit"},
        {"address": ""},
        {"address": make_address("unlisted")},
        {"chain_id": 5},
        {"faded": True, "status": OrderStatus.OPEN},
        {"faded": True, "status": OrderStatus.CANCELLED},
    ],
    ids=str,
)
def test_latest_ignores_order_that_cannot_be_scored(run_cli, orders, fields):
    save_orders("orders.csv", [*orders, make_order(posted_at=NOW, deadline=NOW + 7 * DAY, **fields)])

    report = json.loads(run_cli("run --orders orders.csv --fillers fillers.csv --now latest --json").out)

    assert (report["now"], report["counts"]["scored"]) == (NOW - 599, 10)


def test_latest_rejects_scored_order_that_outlasts_window(run_cli, orders):
    save_orders("orders.csv", [*orders, make_order(quote_id="long", posted_at=NOW, deadline=NOW + 7 * DAY)])

    assert "quote long" in run_cli("run --orders orders.csv --now latest", status=2).err


@pytest.mark.parametrize("command", ["unblock acme", "unblock --all", "exempt acme", "block acme --for 1h"])
def test_run_is_rejected_before_stored_operator_command(run_cli, command):
    run_cli(RUN)
    run_cli(f"{command} --state state.db --now {NOW + 5 * DAY}")
    content = Path("state.db").read_bytes()

    error = run_cli(f"{RUN} --now {NOW + DAY}", status=2).err

    assert format_timestamp(NOW + DAY) in error
    assert format_timestamp(NOW + 5 * DAY) in error
    assert Path("state.db").read_bytes() == content
    run_cli(f"{RUN} --now {NOW + 5 * DAY}")


def test_run_deletes_expired_items_unless_read_only(run_cli):
    run_cli(RUN)
    execute_sql(f"INSERT INTO outcomes VALUES ('answer', 'key', '', {NOW + DAY})")
    query = (
        "SELECT (SELECT count(*) FROM operations WHERE shelf GLOB 'log*'), (SELECT count(*) FROM outcomes)"
    )

    run_cli(f"{RUN} --now {NOW + 100 * DAY} --dry-run")
    run_cli(f"status --state state.db --now {NOW + 100 * DAY}")
    assert execute_sql(query) == [(2, 1)]
    run_cli(f"{RUN} --now {NOW + 2 * DAY}")
    assert execute_sql(query) == [(2, 0)]
    run_cli(f"{RUN} --now {NOW + 100 * DAY}")
    assert execute_sql(query) == [(0, 0)]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM controls",
        "DELETE FROM fleet WHERE lane = ''",
        "UPDATE fleet SET blocks_started = NULL",
        "UPDATE fleet SET ran_at = 'x'",
        "UPDATE fleet SET body = 7",
        "UPDATE controls SET body = 7",
        "UPDATE fillers SET hash = NULL",
        "UPDATE addresses SET filler = x'00'",
        "UPDATE addresses SET filler = CAST(x'ff0a' AS TEXT)",
        "UPDATE operations SET body = NULL",
        "DROP TABLE operations",
    ],
)
def test_damaged_state_file_gives_one_message(run_cli, statement):
    run_cli(RUN)
    execute_sql(statement)

    error = run_cli("status --state state.db", status=2).err

    assert error.startswith("fadebreaker: state.db: cannot be used as a state file")
    assert error.count("\n") == 1


def test_randomly_damaged_state_file_raises_no_exception(run_cli):
    run_cli(RUN)
    original = Path(shutil.copy("state.db", "original.db")).read_bytes()
    offsets = [offset for offset, byte in enumerate(original) if byte]
    generator = random.Random(1)
    for _ in range(100):
        content = bytearray(original)
        content[generator.choice(offsets)] = generator.randrange(256)
        Path("state.db").write_bytes(content)

        for command in ("status --state state.db", "explain acme --state state.db", RUN):
            assert main(command.split()) in (0, 1, 2)


def report_daily_coverage(run_cli, parts):
    """Run on one file for each list of deadlines. Return the coverage of the ten days before `NOW`."""
    for index, deadlines in enumerate(parts):
        save_orders(f"parts/{index}.csv", [make_order(deadline=deadline) for deadline in deadlines])
    run_cli(RUN.replace("orders.csv", "parts"))
    output = run_cli(f"report --state state.db --now {NOW} --since 10d --until {NOW - 1} --json").out
    return [day["coverage"] for day in json.loads(output)["days"]]


@pytest.mark.parametrize("is_single_file", [False, True])
@pytest.mark.parametrize("gap_day_count", [1, 3])
def test_days_between_exports_have_no_data(run_cli, is_single_file, gap_day_count):
    first = range(NOW - 10 * DAY + 1800, NOW - 7 * DAY, HOUR)
    second = range(NOW - (7 - gap_day_count) * DAY + 1800, NOW, HOUR)

    coverage = report_daily_coverage(run_cli, [[*first, *second]] if is_single_file else [first, second])

    assert coverage == ["full"] * 3 + ["none"] * gap_day_count + ["full"] * (7 - gap_day_count)


@pytest.mark.parametrize("gap_hours", [6, 23])
def test_missing_hours_of_busy_fleet_are_not_covered(run_cli, gap_hours):
    gap = range(NOW - 3 * DAY - gap_hours * HOUR, NOW - 3 * DAY)
    deadlines = [deadline for deadline in range(NOW - 10 * DAY, NOW, 600) if deadline not in gap]

    assert report_daily_coverage(run_cli, [deadlines]) == ["full"] * 6 + ["partial"] + ["full"] * 3


@pytest.mark.parametrize("interval_hours", [5, 24])
def test_hours_without_orders_are_covered_in_quiet_fleet(run_cli, interval_hours):
    deadlines = range(NOW - 11 * DAY, NOW + DAY, interval_hours * HOUR)

    assert report_daily_coverage(run_cli, [deadlines]) == ["full"] * 10


def test_outlying_deadlines_do_not_cover_days_in_between(run_cli):
    deadlines = [NOW - 40 * DAY, *range(NOW - 5 * DAY + 60, NOW - 4 * DAY, HOUR), NOW + 7 * DAY]

    assert report_daily_coverage(run_cli, [deadlines]) == ["none"] * 5 + ["full"] + ["none"] * 4
