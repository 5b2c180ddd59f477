"""`fadebreaker report` on a state file and on a stack: text, JSON, CSV and the page's text."""

import csv
import json
import time
import uuid
from collections import Counter

import pytest

from fadebreaker.backtest import synthetic
from fadebreaker.cli import main
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.config.settings import StackOutput
from tests.integration.reports.pages import create_state
from tests.support.backtests import generate_history, make_directory
from tests.support.deployment import create_client
from tests.support.factories import NOW, make_orders


def test_first_run_reports_every_day_of_file(run_report, state_options):
    document = run_report(*state_options, "--json")

    assert {filler["filler"]: (filler["orders"], filler["fades"]) for filler in document["fillers"]} == {
        filler: (totals.order_count, totals.fade_count)
        for filler, totals in generate_history(1, days=4).totals.items()
    }
    coverage = {day["date"]: day["coverage"] for day in document["days"]}
    assert [coverage[date] for date in ("2026-07-31", "2026-08-01", "2026-08-03")] == ["none", "full", "full"]


def test_consecutive_files_accumulate_although_windows_overlap(run_report, tmp_path):
    directory = make_directory("acme")
    create_state(tmp_path, make_orders(clean=24, every=HOUR, ending=NOW - 1), directory, NOW)
    options = create_state(tmp_path, make_orders(clean=2, ending=NOW + HOUR), directory, NOW + 2 * HOUR)

    assert [day["orders"] for day in run_report(*options, "--json")["days"][-3:]] == [None, 24, 2]


def test_csv_and_text_match_json(run_report, state_options, tmp_path):
    options = [*state_options, "--now", synthetic.START + 5 * DAY]
    document = run_report(*options, "--json", "--csv", tmp_path / "report.csv")

    sums = Counter()
    with (tmp_path / "report.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            for column in ("orders", "fades", "blocks", "blocked_hours"):
                sums[row["filler"], column] += float(row[column] or 0)
    text_rows = [line.replace(",", "").split()[:3] for line in run_report(*options).splitlines()]
    assert document["totals"]["blocked_seconds"] > 0
    for filler in document["fillers"]:
        name = filler["filler"]
        assert all(sums[name, column] == filler[column] for column in ("orders", "fades", "blocks"))
        assert sums[name, "blocked_hours"] == pytest.approx(filler["blocked_seconds"] / HOUR, abs=0.001)
        assert [name, str(filler["orders"]), str(filler["fades"])] in text_rows


def test_filler_csv_lists_fades_and_blocks_without_changing_sums(run_report, state_options, tmp_path):
    document = run_report(*state_options, "--filler=chronic-b", "--json", "--csv", tmp_path / "report.csv")

    with (tmp_path / "report.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    fade_rows = [row for row in rows if row["record"] == "fade"]
    assert sum(int(row["fades"] or 0) for row in rows) == len(fade_rows) == document["totals"]["fades"] > 0
    assert [(row["quote_id"], row["order_hash"], row["reason"], row["status"]) for row in fade_rows] == [
        (fade["quote_id"], fade["order_hash"], fade["why"], "counted") for fade in document["faded_orders"]
    ]
    assert [row["status"] for row in rows if row["record"] == "automatic block"] == ["in force"]


def test_csv_escapes_formulas(run_report, tmp_path):
    options = create_state(tmp_path, make_orders("=1+1", clean=1), make_directory("=1+1"))

    run_report(*options, "--csv", tmp_path / "report.csv")

    assert ",'=1+1,1,1,0," in (tmp_path / "report.csv").read_text()


def test_filler_page_names_no_other_filler(run_report, state_options, tmp_path):
    run_report(*state_options, "--filler=chronic-b", "--html", tmp_path / "report.html")

    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [profile.name for profile in synthetic.BASE if profile.name in text] == ["chronic-b"]


def test_page_says_no_data_for_period_before_first_run(run_report, state_options, tmp_path):
    text = run_report(
        *state_options, "--since=2026-07-01", "--until=2026-07-01", "--html", tmp_path / "report.html"
    )

    assert text.splitlines()[1:] == ["No data: 2026-07-01."]
    assert "No data: 2026-07-01." in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_output_path_is_rejected_when_it_is_the_state_file(state_options, capsys):
    assert main(["report", *state_options, "--csv", state_options[1]]) == 2
    assert "would overwrite it" in capsys.readouterr().err


def test_output_path_is_rejected_when_it_is_hyphen(state_options, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    assert main(["report", *state_options, "--csv", "-"]) == 2
    assert "--csv needs the name of a file" in capsys.readouterr().err


def test_stack_report_has_previous_period_blocks_and_fades(
    run_report, dynamodb_harness, fake_dynamodb, moto_url, monkeypatch, tmp_path
):
    harness, now, stack_name = dynamodb_harness, int(time.time()), f"s{uuid.uuid4().hex}"
    harness.add_orders(make_orders(clean=4, ending=now - 8 * HOUR), make_orders(faded=6, ending=now - HOUR))
    harness.run_sweep(now - 1800)
    outputs = {
        StackOutput.STATE_TABLE: harness.tables.state,
        StackOutput.OPERATIONS_TABLE: harness.tables.operations,
        StackOutput.OUTCOMES_TABLE: harness.tables.outcomes,
        StackOutput.DIRECTORY_TABLE: harness.tables.directory,
        StackOutput.DRY_RUN: "false",
    }
    template = {
        "Resources": {"Topic": {"Type": "AWS::SNS::Topic"}},
        "Outputs": {name: {"Value": value} for name, value in outputs.items()},
    }
    create_client("cloudformation", moto_url).create_stack(
        StackName=stack_name, TemplateBody=json.dumps(template)
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", fake_dynamodb.url)
    fake_dynamodb.units.clear()

    document = run_report(
        "--stack", stack_name, "--filler=acme", "--since=6h", "--json", "--html", tmp_path / "acme.html"
    )

    assert (document["totals"]["fade_rate"], document["previous"]["totals"]["fade_rate"]) == (1, 0)
    assert (len(document["block_history"]), len(document["faded_orders"])) == (1, 6)
    assert harness.orders[-1].quote_id in (tmp_path / "acme.html").read_text(encoding="utf-8")
    assert fake_dynamodb.units["write"] == 0
