"""`fadebreaker report` on a state file: text, JSON, CSV, and the page in Chromium."""

import csv
import json
from collections import Counter

import pytest
from playwright.sync_api import expect

from fadebreaker.backtest import synthetic
from fadebreaker.cli import main
from fadebreaker.common.timestamps import DAY, HOUR
from tests.integration.reports.pages import MARKUP_NAMES, URL_WITH_SECRETS, open_page
from tests.support.backtests import generate_history, make_directory, write_history
from tests.support.factories import NOW, make_orders


def create_state(directory_path, orders, directory, now="latest"):
    """Return the options that select the state file after one run."""
    options = ["--state", str(directory_path / "state.db")]
    assert (
        main(["run", "--orders", *write_history(directory_path, orders, directory), *options, f"--now={now}"])
        == 0
    )
    return options


@pytest.fixture
def run_report(capsys):
    def run_cli(*arguments):
        capsys.readouterr()
        assert main(["report", *map(str, arguments)]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_cli


@pytest.fixture(scope="module")
def state_options(tmp_path_factory):
    return create_state(tmp_path_factory.mktemp("state"), *synthetic.generate_orders_and_directory(1, days=4))


def test_first_run_reports_every_day_of_file(run_report, state_options):
    document = run_report(*state_options, "--json")

    assert {each["filler"]: (each["orders"], each["fades"]) for each in document["fillers"]} == {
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
    for each in document["fillers"]:
        name = each["filler"]
        assert all(sums[name, column] == each[column] for column in ("orders", "fades", "blocks"))
        assert sums[name, "blocked_hours"] == pytest.approx(each["blocked_seconds"] / HOUR, abs=0.001)
        assert [name, str(each["orders"]), str(each["fades"])] in text_rows


def test_csv_escapes_formulas(run_report, tmp_path):
    options = create_state(tmp_path, make_orders("=1+1", clean=1), make_directory("=1+1"))

    run_report(*options, "--csv", tmp_path / "report.csv")

    assert ",'=1+1,1,1,0," in (tmp_path / "report.csv").read_text()


@pytest.mark.parametrize("width", [1280, 360])
def test_page_matches_json_and_fits_width(browser, run_report, state_options, tmp_path, width):
    document = run_report(*state_options, "--since=7d", "--json", "--html", tmp_path / "report.html")

    with open_page(browser, tmp_path / "report.html", width=width) as page:
        expect(page.locator("header dd").nth(1)).to_contain_text(f"{document['totals']['orders']:,}")
        expect(page.locator("#fillers tbody tr")).to_have_count(len(document["fillers"]))
        heights = page.locator("#order-chart .column").evaluate_all(
            "columns => columns.map(column => [...column.querySelectorAll('div')]"
            ".reduce((sum, bar) => sum + bar.getBoundingClientRect().height, 0))"
        )
        counts = [day["orders"] or 0 for day in document["days"]]
        assert heights == pytest.approx([count / max(counts) * max(heights) for count in counts], abs=1)
        expect(page.locator("#order-chart .none")).to_have_count(
            sum(day["orders"] is None for day in document["days"])
        )
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_page_escapes_names_and_reasons_and_omits_credentials(browser, run_report, tmp_path):
    names = [*MARKUP_NAMES, URL_WITH_SECRETS]
    orders = [order for name in names for order in make_orders(name, clean=1)]
    options = [*create_state(tmp_path, orders, make_directory(*names)), "--now=latest"]
    assert main(["block", "acme.example", "--for=1h", f"--reason={MARKUP_NAMES[1]}", *options]) == 0

    run_report(*options, "--html", tmp_path / "report.html")

    with open_page(browser, tmp_path / "report.html") as page:
        assert set(page.locator("#fillers td.text").all_text_contents()) == {
            *MARKUP_NAMES,
            "https://acme.example/rfq",
        }
        expect(page.locator("#blocks td").last).to_have_text(MARKUP_NAMES[1])
        expect(page.locator("body :is(a, img, b, script)")).to_have_count(0)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not [secret for secret in ("hunter2", "sesame") if secret in text]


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
