"""The backtest's and the report's page, as one instance of Chromium draws them."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from fadebreaker import Breaker
from fadebreaker.backtest import synthetic
from fadebreaker.backtest.runner import MAX_DISPLAYED_FILLER_COUNT
from fadebreaker.cli import main
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.presentation.reports.backtest_charts import merge_close_blocks
from fadebreaker.presentation.reports.fleet_page import render_fleet_page
from tests.integration.reports.pages import (
    LONG_URL,
    MARKUP_NAMES,
    URL_WITH_SECRETS,
    create_state,
    open_page,
    write_incident_history,
)
from tests.support.backtests import make_directory, write_history
from tests.support.factories import NOW, make_order, make_order_hash, make_orders

A4_WIDTH = 703  # in pixels, within the margins
PHONE_WIDTH = 360


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def open_report_page(browser, directory_path, harness, **fields):
    path, report = (
        directory_path / "page.html",
        Breaker(harness.create_context()).execute_command("report", fields),
    )
    path.write_text(render_fleet_page(report), encoding="utf-8")
    return open_page(browser, path)


def list_clipped_text(page):
    """Return the text of each table cell and chart that crosses the right edge of its section or the page."""
    return page.locator("td, .main-svg").evaluate_all(
        """elements => elements.filter(element => element.getBoundingClientRect().right
            > Math.min(innerWidth, element.closest("section").getBoundingClientRect().right)
        ).map(element => element.textContent)"""
    )


def emulate_printing(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})


def get_brightness(page, selector, css_property):
    return page.locator(selector).first.evaluate(
        "(element, name) => Math.max(...getComputedStyle(element)[name].match(/\\d+/g).slice(0, 3))",
        css_property,
    )


def open_backtest_page(browser, directory_path, *arguments):
    path = directory_path / "page.html"
    assert main(["backtest", *arguments, "--html", str(path)]) == 0
    return open_page(browser, path, ready_selector="body.drawn")


def test_backtest_page_shows_chain_blocks_on_separate_row(browser, tmp_path, capsys):
    assert main(["simulate", str(tmp_path), "--days=2", "--chain-failure=1d"]) == 0
    (tmp_path / "chains.toml").write_text("chain_blocks = true")
    arguments = [
        f"{tmp_path}/orders.csv",
        f"--fillers={tmp_path}/fillers.csv",
        f"--policy={tmp_path}/chains.toml",
    ]
    capsys.readouterr()

    with open_backtest_page(browser, tmp_path, *arguments, "--json") as page:
        [result] = json.loads(capsys.readouterr().out)["policies"]
        spans = [span for filler in result["fillers"] for span in filler["chain_blocks"]]
        bars = page.locator("#timeline").evaluate(
            """({data: [bars], layout}) =>
                bars.y.map((row, index) => [layout.yaxis.ticktext[row], bars.hovertext[index]])"""
        )
        chain_labels = [label for label, tooltip in bars if "chain block" in tooltip]
        assert len(chain_labels) == len(spans) > 0
        assert chain_labels == [label for label, _ in bars if "only on" in label]
        assert len(bars) - len(chain_labels) == result["totals"]["block_count"]
        expect(page.locator(".chain-blocks tbody tr")).to_have_count(len(spans))


def test_report_page_shows_chain_block_separately(browser, tmp_path, harness):
    harness.add_orders(make_orders(clean=3))
    harness.run_sweep()
    harness.run_command("block", filler="acme", chain=130, for_="1h")
    harness.run_sweep(NOW + 2 * HOUR)

    with open_report_page(browser, tmp_path, harness) as page:
        expect(page.locator("header dd").nth(3)).to_have_text("0and 1 chain block")
        expect(page.locator("#blocks tbody")).to_contain_text("manual, only on")
        expect(page.locator("#chain-block-chart")).to_be_visible()
        expect(page.locator("#block-chart")).to_have_count(0)
        assert list_clipped_text(page) == []
        emulate_printing(page)
        assert list_clipped_text(page) == []


def test_charts_match_json(browser, tmp_path, capsys):
    files = write_history(tmp_path, *synthetic.generate_orders_and_directory(1, synthetic.BASE[8:15], days=3))
    arguments = ["--policy=standard", "--policy=naive", "--vary=threshold=0.1,0.2", "--json"]

    with open_backtest_page(browser, tmp_path, *files, *arguments) as page:
        document = json.loads(capsys.readouterr().out)
        policies = document["policies"]
        bars = page.locator("#comparison [data-figure]").first.locator(".bartext").all_text_contents()
        assert bars == [
            str(band["allowed_fades"])
            for result in policies
            for band in result["bands"].values()
            if band["fillers"]
        ]
        expect(page.locator("#timeline .point")).to_have_count(
            sum(result["totals"]["block_count"] for result in policies)
        )
        costs = {
            (point["totals"]["allowed_fades"], point["totals"]["honest_lost_fills"])
            for point in document["sweep"]
        }
        expect(page.locator("#trade-off .point")).to_have_count(len(costs) + len(policies))
        expect(page.locator("#rates [data-figure]")).to_have_count(7)


def test_rate_charts_switch_to_selected_policy(browser, tmp_path):
    files = write_history(tmp_path, make_orders(clean=20, every=3600), make_directory("acme"))
    (tmp_path / "lax.toml").write_text("threshold = 0.3")
    get_thresholds = (
        "chart => chart.data.filter(trace => trace.visible && trace.line.dash).map(trace => trace.y)"
    )

    with open_backtest_page(
        browser, tmp_path, *files, "--policy=standard", f"--policy={tmp_path}/lax.toml"
    ) as page:
        chart = page.locator("#rates [data-figure]")
        assert chart.evaluate(get_thresholds) == [[0.12, 0.12]]
        page.get_by_role("button", name="lax").click()
        assert chart.evaluate(get_thresholds) == [[0.3, 0.3]]
        expect(page.get_by_role("button", pressed=True)).to_have_text("lax")


def test_page_escapes_names_and_omits_credentials(browser, tmp_path):
    names, policy = [*MARKUP_NAMES, URL_WITH_SECRETS], "</script><i>%{y}</i>&lt;"
    orders = [order for name in names for order in make_orders(name, faded=3, ending=NOW - 3600)]
    files = write_history(
        tmp_path, [*orders, *make_orders(URL_WITH_SECRETS, faded=1)], make_directory(*names)
    )
    (tmp_path / "policy.toml").write_text(f"name = '{policy}'")

    with open_backtest_page(
        browser, tmp_path, *files, f"--policy={tmp_path}/policy.toml", "--vary=max_level=7"
    ) as page:
        ticks = page.locator("#timeline .ytick").all_text_contents()
        assert {tick.strip() for tick in ticks} == {
            f"{name}  100%" for name in (*MARKUP_NAMES, "https://acme.example/rfq")
        }
        assert set(page.locator("#rates h3").all_text_contents()) == {
            *MARKUP_NAMES,
            "https://acme.example/rfq",
        }
        expect(page.locator("article h2")).to_have_text(policy)
        for chart in ("#comparison", "#trade-off"):
            page.locator(f"{chart} .point").last.hover(force=True)
            page.locator(f"{chart} .point").first.hover(force=True)
            expect(page.locator(f"{chart} .hovertext").first).to_contain_text(policy)
        expect(page.locator("body :is(a, img, i, b)")).to_have_count(0)
        assert page.evaluate("window.ran") is None
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "hunter2" not in text
    assert "sesame" not in text


def test_page_size_is_independent_of_fleet_size(tmp_path):
    def render_page(size):
        names = [f"filler-{number:04}" for number in range(size)]
        orders = [order for name in names for order in make_orders(name, clean=1, faded=1)]
        files = write_history(tmp_path, orders, make_directory(*names))
        assert main(["backtest", *files, "--html", str(tmp_path / "page.html")]) == 0
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    small, large = render_page(MAX_DISPLAYED_FILLER_COUNT), render_page(2000)

    assert len(large) - len(small) < 1000
    assert f"Showing {MAX_DISPLAYED_FILLER_COUNT} of 2,000 fillers" in large


def test_merge_close_blocks_merges_only_below_gap():
    assert merge_close_blocks([[0, 10], [14, 20], [25, 30]], gap=5) == [(0, 20, 2), (25, 30, 1)]


def test_page_shows_incidents_and_revocations(browser, tmp_path, capsys):
    with open_backtest_page(browser, tmp_path, *write_incident_history(tmp_path), "--json") as page:
        [result] = json.loads(capsys.readouterr().out)["policies"]
        expect(page.locator(".incidents tbody tr")).to_have_count(1 + len(result["revocations"]))
        shape = page.locator("#timeline").evaluate("chart => chart.layout.shapes.at(-1)")
        assert (shape["x0"], shape["x1"]) == tuple(
            1000 * result["incidents"][0][key] for key in ("start", "end")
        )


def test_backtest_page_with_url_ids_is_complete_on_paper_and_in_dark_theme(browser, tmp_path):
    names = [LONG_URL.format(number) for number in range(12)]
    orders = [order for name in names for order in make_orders(name, clean=30, every=HOUR)]
    files = write_history(tmp_path, orders, make_directory(*names))

    with open_backtest_page(browser, tmp_path, *files, "--vary=max_level=5,6,7", "--jobs=1") as page:
        assert len(set(page.locator("#timeline .ytick").all_text_contents())) == len(names)
        # All three combinations tie at 0, where a clip path would cut their point.
        expect(page.locator("#trade-off .textpoint")).to_have_text(["1"])
        expect(page.locator("#trade-off + table td:first-child")).to_have_text(["1"] * 3)
        expect(page.locator("#trade-off [clip-path] .point")).to_have_count(0)

        page.emulate_media(color_scheme="dark")
        assert get_brightness(page, "section", "backgroundColor") < 80
        assert get_brightness(page, "#timeline .ytick text", "fill") > 200

        emulate_printing(page)
        assert get_brightness(page, "section", "backgroundColor") == 255
        assert list_clipped_text(page) == []
        expect(page.locator("table:visible")).to_have_count(page.locator("table").count())


@pytest.mark.parametrize("width", [1280, 360])
def test_report_page_matches_json_and_fits_width(browser, run_report, state_options, tmp_path, width):
    document = run_report(*state_options, "--since=7d", "--json", "--html", tmp_path / "report.html")

    with open_page(browser, tmp_path / "report.html", width=width) as page:
        expect(page.locator("header dd").nth(1)).to_contain_text(f"{document['totals']['orders']:,}")
        expect(page.locator("#fillers tbody tr")).to_have_count(len(document["fillers"]))
        heights = page.locator("#order-chart .column").evaluate_all(
            "columns => columns.map(column => [...column.querySelectorAll('div')]"
            ".reduce((sum, bar) => sum + bar.getBoundingClientRect().height, 0))"
        )
        counts = [day["orders"] for day in document["days"] if day["coverage"] != "none"]
        assert heights == pytest.approx([count / max(counts) * max(heights) for count in counts], abs=1)
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_report_page_escapes_names_and_reasons_and_omits_credentials(browser, run_report, tmp_path):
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


@pytest.mark.parametrize("fields", [{}, {"filler": LONG_URL.format(0)}], ids=["fleet", "filler"])
def test_report_page_hides_no_cell_at_any_width_or_on_paper(browser, tmp_path, harness, fields):
    harness.register_fillers(filler := LONG_URL.format(0))
    harness.add_orders(
        make_order(filler, faded=True, chain_id=42161, order_hash=make_order_hash(index))
        for index in range(5)
    )
    harness.run_sweep()
    harness.run_command("block", filler=filler, for_="6h", reason="a long reason " * 10)
    harness.run_command("excuse", from_=NOW - HOUR, to=NOW, at=NOW + 60)

    with open_report_page(browser, tmp_path, harness, **fields) as page:
        expect(page.locator("#blocks")).to_contain_text("revoked 2026-08-04 00:01: its fades were excused")
        expect(page.locator("#fades tbody tr")).to_have_count(5 if fields else 0)
        for width in (1280, 920, PHONE_WIDTH):
            page.set_viewport_size({"width": width, "height": 720})
            assert list_clipped_text(page) == []

        emulate_printing(page)
        assert list_clipped_text(page) == []
        expect(page.locator("#days table")).to_be_visible()


def test_report_page_of_large_fleet_has_every_blocked_or_high_rate_filler(browser, tmp_path, harness):
    busy_fillers = [LONG_URL.format(number) for number in range(150)]
    harness.register_fillers(*busy_fillers)
    for index, filler in enumerate(busy_fillers):
        harness.add_orders(make_orders(filler, clean=20, faded=2, ending=NOW - 600 - 500 * index, every=1))
    harness.add_orders(
        make_orders("acme", faded=1), make_orders("bolt", clean=1), make_orders("cove", clean=1)
    )
    harness.run_sweep()
    harness.run_command("block", filler="bolt", for_="1h")

    with open_report_page(browser, tmp_path, harness) as page:
        names = page.locator("#fillers td:first-child").all_text_contents()
        assert (names[0], names[-1], len(names)) == ("acme", "bolt", 101)
        expect(page.get_by_text("Omitted: 52 fillers")).to_be_visible()


def test_report_chart_of_new_installation_fits_data_and_shades_only_incident(browser, tmp_path, harness):
    fillers = [f"filler-{number}" for number in range(6)]
    harness.register_fillers(*fillers)
    for filler in fillers:
        harness.add_orders(make_orders(filler, clean=20, faded=6, ending=NOW - 3 * HOUR, every=600))
        harness.add_orders(make_orders(filler, clean=10, every=600))
    harness.run_sweep()
    [incident] = harness.store.get_fleet_record().controls.incidents

    with open_report_page(browser, tmp_path, harness, until=NOW - 1) as page:
        column, band = (
            page.locator(f"#order-chart .{name}").bounding_box() for name in ("column", "incident")
        )
        assert band["width"] / column["width"] == pytest.approx(
            (incident.end - incident.start) / DAY, abs=0.002
        )
        assert (band["x"] - column["x"]) / column["width"] == pytest.approx(
            incident.start % DAY / DAY, abs=0.002
        )
