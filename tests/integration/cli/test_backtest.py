import json
import sys
from hashlib import sha256

import pytest

from fadebreaker.backtest import synthetic
from fadebreaker.cli import main
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from tests.integration.reports.pages import write_incident_history
from tests.support.backtests import generate_history, make_directory, write_history
from tests.support.environment import REFERENCE_DATA
from tests.support.factories import NOW, make_address, make_order, make_orders

# Of the blocks that the production cron's logic gives on the 14 synthetic days of seed 1.
CRON_BLOCKS_DIGEST = "38fc452fafefb56b528e2cae32906fee7e5a33512f6e7ab843e1ee035e913f42"


@pytest.fixture
def run_backtest(capsys):
    def run_cli(*arguments):
        assert main(["backtest", *map(str, arguments)]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_cli


@pytest.fixture
def get_error_message(capsys):
    def run_cli(*arguments):
        assert main(["backtest", *map(str, arguments)]) == 2
        output, message = capsys.readouterr()
        assert (output, message.count("\n")) == ("", 1)
        return message

    return run_cli


@pytest.fixture(scope="module")
def three_days(tmp_path_factory):
    return write_history(
        tmp_path_factory.mktemp("history"), *synthetic.generate_orders_and_directory(1, days=3)
    )


def get_blocks(document):
    return {filler["filler"]: filler["blocks"] for filler in document["policies"][0]["fillers"]}


@pytest.mark.parametrize("source", ["synthetic", *(["reference"] if REFERENCE_DATA.exists() else [])])
def test_blocks_match_recorded_cron_blocks_over_14_days(run_backtest, tmp_path, source):
    if source == "reference":
        files = [REFERENCE_DATA / "fortnight.csv.gz", "--fillers", REFERENCE_DATA / "fillers.csv"]
    else:
        files = write_history(tmp_path, *synthetic.generate_orders_and_directory(1))

    document = run_backtest(*files, "--json")

    if source == "reference":
        assert get_blocks(document) == json.loads((REFERENCE_DATA / "fortnight-blocks.json").read_text())
    assert sha256(json.dumps(get_blocks(document), sort_keys=True).encode()).hexdigest() == CRON_BLOCKS_DIGEST
    [standard] = document["policies"]
    assert standard["policy"] == "standard"
    assert (standard["totals"]["orders"], standard["totals"]["fades"]) == (24_184, 1_997)


def test_filler_stats_follow_from_blocks(run_backtest, three_days):
    history = generate_history(1, days=3)

    document = run_backtest(*three_days, "--policy=naive", "--policy=standard", "--load-every=1h", "--json")

    for filler in (filler for policy in document["policies"] for filler in policy["fillers"]):
        orders = [classified for classified in history.list_orders() if classified.filler == filler["filler"]]
        prevented = [
            classified
            for classified in orders
            if any(a <= classified.posted_at < b for a, b in filler["blocks"])
        ]
        assert filler["orders"] == len(orders)
        assert filler["lost_fills"] == sum(not classified.faded for classified in prevented)
        assert filler["allowed_fades"] == sum(
            classified.faded for classified in orders if classified not in prevented
        )
    assert all(policy["totals"]["prevented_fades"] for policy in document["policies"])


@pytest.mark.parametrize(
    ("arguments", "start"),
    [([], NOW + 20 * MINUTE), (["--load-every=1h"], NOW + HOUR), (["--live"], NOW + 15 * MINUTE + 5)],
)
def test_block_start_depends_on_delivery(run_backtest, tmp_path, arguments, start):
    other_orders = make_orders("other", clean=2, ending=NOW + 2 * HOUR, every=4 * HOUR)
    orders = [*make_orders(faded=3, ending=NOW + 15 * MINUTE), *other_orders]

    document = run_backtest(
        *write_history(tmp_path, orders, make_directory("acme", "other")), *arguments, "--json"
    )

    assert get_blocks(document)["acme"][0][0] == start


def test_address_is_filler_without_fillers_file(run_backtest, tmp_path):
    orders_file, *_ = write_history(tmp_path, [make_order("a"), make_order("b")], {})

    assert set(get_blocks(run_backtest(orders_file, "--json"))) == {make_address("a"), make_address("b")}


def test_policies_have_separate_exclusions_and_unique_names(run_backtest, tmp_path):
    repeated = make_order()
    orders = [repeated, repeated, *make_orders(faded=3, chain_id=8453), make_order("unlisted")]
    (tmp_path / "standard.toml").write_text("excluded_chains = [8453]")
    arguments = [*write_history(tmp_path, orders, make_directory("acme")), "--policy=standard"]
    arguments.append(f"--policy={tmp_path}/standard.toml")

    policies, text = run_backtest(*arguments, "--json")["policies"], run_backtest(*arguments)

    assert {policy["policy"]: policy["totals"]["fades"] for policy in policies} == {
        "standard": 3,
        "standard (2)": 0,
    }
    assert "Left out: 0 excluded, 1 unattributed, 0 still open, 1 duplicate." in text
    assert "Left out under standard (2): 3 excluded" in text
    assert "standard (2) is standard with excluded_chains=[8453]." in text


def test_text_matches_json_within_100_columns(run_backtest, three_days):
    arguments = [*three_days, "--policy=naive", "--policy=standard"]

    document, text = run_backtest(*arguments, "--json"), run_backtest(*arguments)

    rows = [line.replace(",", "").split()[:5] for line in text.splitlines()]
    for policy in document["policies"]:
        fields = ("allowed_fades", "prevented_fades", "honest_lost_fills", "lost_fills")
        assert [policy["policy"], *(str(policy["totals"][field]) for field in fields)] in rows
    assert max(map(len, text.splitlines())) <= 100


def test_text_is_truncated_for_large_fleet_without_all_fillers(run_backtest, tmp_path):
    names = [f"filler-{number:04}" for number in range(1900)]
    files = write_history(tmp_path, [make_order(name) for name in names], make_directory(*names))

    text = run_backtest(*files)

    assert "Showing 40 of 1,900 fillers" in text
    assert len(text.splitlines()) < 80
    assert run_backtest(*files, "--all-fillers").count("filler-") == 1900


@pytest.mark.parametrize("arguments", [[], ["--json"]])
def test_output_omits_credentials_and_control_characters(capsys, tmp_path, arguments):
    names = ["https://u:hunter2@acme.example/quote?k=1", "https://acme.example/quote?k=hunter2", "a\x1b[2Jb"]
    files = write_history(tmp_path, [make_order(name) for name in names], make_directory(*names))
    (tmp_path / "odd.toml").write_text('name = "\\u001b[2J"')

    assert main(["backtest", *files, f"--policy={tmp_path}/odd.toml", *arguments]) == 0

    output = capsys.readouterr().out
    assert output.count("https://acme.example/quote~") == 2
    assert not [secret for secret in ("hunter2", "\x1b", "\\u001b") if secret in output]


def test_grid_search_marks_pareto_optimal_combinations(run_backtest, three_days):
    arguments = [*three_days, "--vary=threshold=.08,0.12", "--vary", "base_block_seconds = 1m, 15m"]

    document, text = run_backtest(*arguments, "--json"), run_backtest(*arguments, "--jobs=1")

    points = {tuple(point["varied"].values()): point for point in document["sweep"]}
    assert list(points) == [(0.08, "1m"), (0.08, "15m"), (0.12, "1m"), (0.12, "15m")]
    assert points[0.12, "15m"]["totals"] == document["policies"][0]["totals"]
    marked = {tuple(line.split()[1:3]) for line in text.splitlines() if line.endswith("unbeaten")}
    assert marked == {(str(key[0]), key[1]) for key, point in points.items() if point["unbeaten"]}
    assert 0 < len(marked) < len(points)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_shown_only_on_terminal(three_days, capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr("fadebreaker.cli.console.PROGRESS_DELAY_SECONDS", 0)

    assert main(["backtest", *three_days, "--vary=probation=true,false", "--json"]) == 0

    output, progress = capsys.readouterr()
    assert len(json.loads(output)["sweep"]) == 2
    assert ("Grid search" in progress) if terminal else not progress


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vary=treshold=0.1"], "did you mean 'threshold'"),
        (["--vary=threshold=0.1,0.04"], "standard with threshold=0.04: threshold: must be above the prior"),
        (["--vary=threshold=nan"], "threshold=nan"),
        (["--vary=threshold=12%"], "threshold=12%"),
        (["--vary=threshold"], "as in threshold=0.10,0.14"),
        (["--vary=threshold=0.1,,0.2"], "as in threshold=0.10,0.14"),
        (["--vary=max_level=1", "--vary=max_level=2"], "'max_level' twice"),
        (["--vary=excluded_chains=1"], "cannot be varied"),
        (["--vary=window_orders=" + ",".join(map(str, range(1, 1002)))], "the limit is 1,000"),
        (["--policy=standrad"], "not a built-in policy"),
        (["--load-every=0m"], "between 1m and 1d"),
        (["--load-every=60"], "give a unit"),
        (["--jobs=0"], "from 1 to 256"),
        (["--html=nowhere/page.html"], "a directory that exists"),
    ],
)
def test_invalid_options_are_rejected_before_reading_orders(get_error_message, arguments, message):
    assert message in get_error_message("no-such-file.csv", *arguments)


@pytest.mark.parametrize(
    ("orders", "message"),
    [
        ([], "holds no orders"),
        ([make_order("unlisted")], "1 from addresses that the fillers file does not list"),
        ([make_order(order_type="Limit")], "1 excluded by standard"),
        ([make_order(faded=True, status=OrderStatus.OPEN)], "1 still open"),
        (make_orders(clean=2, every=800 * DAY), "2 years at most"),
    ],
)
def test_unusable_file_is_rejected_without_writing_page(get_error_message, tmp_path, orders, message):
    files = write_history(tmp_path, orders, make_directory("acme"))

    error_message = get_error_message(*files, "--html", tmp_path / "page.html")

    assert message in error_message
    assert files[0] in error_message
    assert not (tmp_path / "page.html").exists()


def test_replay_is_rejected_above_filler_run_limit(get_error_message, tmp_path):
    orders = [make_order(f"filler-{number}", deadline=NOW + number * 5 * HOUR) for number in range(3400)]
    orders_file, *_ = write_history(tmp_path, orders, {})

    assert "limit of 300,000,000 filler-runs" in get_error_message(orders_file)


def test_html_path_is_rejected_when_it_is_an_input(get_error_message, three_days):
    assert "would overwrite it" in get_error_message(*three_days, "--html", three_days[0])


def test_backtest_applies_excuses_of_state_file_only_when_named(run_backtest, tmp_path, capsys, monkeypatch):
    state = ["--state", str(tmp_path / "state.db")]
    assert main(["excuse", f"--from={NOW - HOUR}", f"--to={NOW}", f"--now={NOW}", *state]) == 0
    # This one drops the first from the controls, for its age.
    assert main(["excuse", "--from=1h ago", "--to=now", f"--now={NOW + 20 * DAY}", *state]) == 0
    capsys.readouterr()
    monkeypatch.setenv("FADEBREAKER_STATE", state[1])
    files = write_history(tmp_path, [*make_orders(faded=5), make_order()], make_directory("acme"))

    assert get_blocks(run_backtest(*files, "--json"))["acme"] != []
    assert get_blocks(run_backtest(*files, *state, "--json"))["acme"] == []
    assert "excuse" not in run_backtest(*files)
    run_backtest(*files, *state, "--html", str(tmp_path / "page.html"))
    assert "Applied 2 stored excuses" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("base", ["standard", "strict", "naive"])
def test_policy_file_is_described_by_its_base(run_backtest, tmp_path, base):
    (tmp_path / "lax.toml").write_text(f'based_on = "{base}"\nthreshold = 0.3')
    files = write_history(tmp_path, [make_order()], make_directory("acme"))

    assert f"lax is {base} with threshold=0.3." in run_backtest(*files, f"--policy={tmp_path}/lax.toml")


def test_text_lists_incidents_and_revocations(run_backtest, tmp_path):
    files = write_incident_history(tmp_path)

    [result], text = run_backtest(*files, "--json")["policies"], run_backtest(*files)

    [incident] = result["incidents"]
    assert format_timestamp(incident["start"])[:16] in text.partition("Incidents under standard")[2]
    assert result["revocations"][0]["filler"] in text.partition("Revocations under standard")[2]
