"""The page, as Chromium draws it."""

import json

from playwright.sync_api import expect

from fadebreaker.backtest import synthetic
from fadebreaker.backtest.runner import MAX_DISPLAYED_FILLER_COUNT
from fadebreaker.cli import main
from fadebreaker.presentation.reports.backtest_charts import merge_close_blocks
from tests.integration.reports.pages import MARKUP_NAMES, URL_WITH_SECRETS, open_page, write_incident_history
from tests.support.backtests import make_directory, write_history
from tests.support.factories import NOW, make_orders


def open_backtest_page(browser, directory_path, *arguments):
    path = directory_path / "page.html"
    assert main(["backtest", *arguments, "--html", str(path)]) == 0
    return open_page(browser, path, ready_selector="body.drawn")


def test_charts_match_json(browser, tmp_path, capsys):
    files = write_history(tmp_path, *synthetic.generate_orders_and_directory(1, synthetic.BASE[8:15], days=3))
    arguments = ["--policy=standard", "--policy=naive", "--vary=threshold=0.1,0.2", "--json"]

    with open_backtest_page(browser, tmp_path, *files, *arguments) as page:
        document = json.loads(capsys.readouterr().out)
        policies = document["policies"]
        bars = page.locator("#comparison [data-figure]").first.locator(".bartext").all_text_contents()
        assert bars == [
            str(band["allowed_fades"])
            for each in policies
            for band in each["bands"].values()
            if band["fillers"]
        ]
        expect(page.locator("#timeline .point")).to_have_count(
            sum(each["totals"]["block_count"] for each in policies)
        )
        expect(page.locator("#trade-off .point")).to_have_count(len(document["sweep"]) + len(policies))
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
