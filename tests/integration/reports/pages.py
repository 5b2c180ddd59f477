"""Inputs for the reports, and a way to open their pages in Chromium."""

from contextlib import contextmanager

from fadebreaker.backtest import synthetic
from fadebreaker.cli import main
from fadebreaker.common.timestamps import HOUR
from tests.support.backtests import write_history

MARKUP_NAMES = [
    "</script><script>ran=1//",
    "<img src=x onerror=ran=1>",
    '<a href="x.html">a</a>',
    "<b>bold</b><br>&amp;",
    "%{x} $x^2$ ${body} {{ 7*7 }}",
    "\"'><!--",
]
URL_WITH_SECRETS = "https://user:hunter2@acme.example/rfq?key=sesame"
LONG_URL = "https://quotes.market-maker-network.example.com/uniswapx/rfq/region-eu/desk-{}/firm-quote"


def create_state(directory_path, orders, directory, now="latest"):
    """Return the options that select the state file after one run."""
    options = ["--state", str(directory_path / "state.db")]
    assert (
        main(["run", "--orders", *write_history(directory_path, orders, directory), *options, f"--now={now}"])
        == 0
    )
    return options


@contextmanager
def open_page(browser, path, *, ready_selector="body", width=1280):
    """On exit, assert that the page requested no other file and raised no error."""
    requests, errors = [], []
    with browser.new_context(offline=True, viewport={"width": width, "height": 720}) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri(), timeout=120_000)
        page.locator(ready_selector).wait_for(timeout=120_000)
        yield page
    assert (requests, errors) == ([path.as_uri()], [])


def write_incident_history(directory_path):
    """Write a history with one incident, which is detected only after it has caused a block."""
    orders, directory = synthetic.generate_orders_and_directory(1, days=2)
    busiest = frozenset(address for address, filler in directory.items() if filler == "legit-a")
    for start_hour, addresses in ((30, busiest), (31, frozenset())):
        start = synthetic.START + start_hour * HOUR
        scenario = synthetic.IncidentScenario(start=start, duration_seconds=3 * HOUR, addresses=addresses)
        orders = list(synthetic.inject_incident(orders, scenario, 1))
    return write_history(directory_path, orders, directory)
