import json
import shlex

import pytest

from fadebreaker.adapters.formats.fillers_file import read_fillers
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.backtest import synthetic
from fadebreaker.cli import main
from fadebreaker.common.timestamps import HOUR


def test_simulate_writes_history_of_seed(tmp_path, capsys):
    assert main(["simulate", str(tmp_path), "--seed=5", "--days=1", "--stress", "--copies=2", "--json"]) == 0

    orders, directory = synthetic.generate_orders_and_directory(
        5, synthetic.multiply_profiles(synthetic.BASE + synthetic.STRESS, 2), 1
    )
    document = json.loads(capsys.readouterr().out)
    assert read_orders(tmp_path / "orders.csv") == orders
    assert read_fillers(tmp_path / "fillers.csv") == directory
    assert (document["orders"], document["fillers"]) == (len(orders), 46)


@pytest.mark.parametrize("directory_path", ["new/it's $HOME; x", "./-demo"])
def test_suggested_command_runs_as_printed(tmp_path, monkeypatch, capsys, directory_path):
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", directory_path, "--days=1"]) == 0

    program, *arguments = shlex.split(capsys.readouterr().out.splitlines()[-1])

    assert program == "fadebreaker"
    assert main(arguments) == 0


@pytest.mark.parametrize("name", ["orders.csv", "fillers.csv"])
def test_existing_file_is_replaced_only_with_force(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")

    assert main(["simulate", str(tmp_path), "--days=1"]) == 2
    assert "--force" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}

    assert main(["simulate", str(tmp_path), "--days=1", "--force"]) == 0
    assert "0x" in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--days=0"], "--days: '0' is not an integer from 1 to 365"),
        (["--copies=1001"], "--copies: '1001' is not an integer from 1 to 1,000"),
        (["--seed=-1"], "--seed: '-1' is not an integer from 0"),
        (["--days=365", "--copies=10"], "the limit is 5,000,000"),
        (["--days=a week"], "--days"),
        (["--incident-late-fills"], "require --incident"),
        (["--chain-failure-chain=1"], "require --chain-failure"),
        (["--chain-failure=2d", "--days=1"], "at most --days (1)"),
        (["--chain-failure=1h", "--chain-failure-chain=8453"], "must be one of (1, 42161)"),
        (["--chain-failure=1h", "--chain-failure-filler=acme"], "is not a simulated filler"),
        (["--incident=6"], "give a unit"),
        (["--incident=0m"], "above zero"),
        (["--incident=2d", "--days=1"], "at most --days (1)"),
        (["--incident=1h", "--incident-chain=8453"], "must be one of (1, 42161)"),
        (["--incident=1h", "--incident-start=2026-07-31"], "must be within the history"),
        (["--incident=1h", "--incident-fade-probability=nan"], "above 0 and at most 1"),
    ],
)
def test_invalid_options_are_rejected_before_any_write(tmp_path, capsys, arguments, message):
    assert main(["simulate", str(tmp_path / "new"), *arguments]) == 2

    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_output_directory_is_rejected_when_it_is_a_file(tmp_path, capsys):
    (tmp_path / "file").touch()

    assert main(["simulate", str(tmp_path / "file")]) == 2
    assert "cannot be used as a directory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        ([], {"start": synthetic.START + 16 * HOUR}),
        (
            ["--incident-start=2026-08-01 03:00", "--incident-chain=1", "--incident-late-fills"],
            {"start": synthetic.START + 3 * HOUR, "chain_id": 1, "late_fills": True},
        ),
        (
            ["--incident-fade-probability=0.5"],
            {"start": synthetic.START + 16 * HOUR, "fade_probability": 0.5},
        ),
    ],
)
def test_simulate_injects_incident(tmp_path, capsys, arguments, fields):
    assert main(["simulate", str(tmp_path), "--days=1", "--incident=2h", *arguments, "--json"]) == 0

    scenario = synthetic.IncidentScenario(duration_seconds=2 * HOUR, **fields)
    control = list(synthetic.generate_orders(1, days=1))
    assert (
        control
        != read_orders(tmp_path / "orders.csv")
        == list(synthetic.inject_incident(control, scenario, 1))
    )
    incident = json.loads(capsys.readouterr().out)["incident"]
    assert incident == {"start": scenario.start, "end": scenario.end, "chain_id": scenario.chain_id}


def test_simulate_breaks_one_filler_on_one_chain(tmp_path, capsys):
    arguments = ["--days=1", "--chain-failure=6h", "--chain-failure-filler=legit-b", "--json"]
    assert main(["simulate", str(tmp_path), *arguments]) == 0

    start, address = synthetic.START + 18 * HOUR, synthetic.list_addresses(synthetic.BASE[1])[0]
    failure = json.loads(capsys.readouterr().out)["chain_failure"]
    assert failure == {"filler": "legit-b", "chain_id": 42161, "start": start}
    pairs = zip(read_orders(tmp_path / "orders.csv"), synthetic.generate_orders(1, days=1), strict=True)
    for order, control in pairs:
        is_affected = (order.address, order.chain_id) == (address, 42161) and order.posted_at >= start
        assert not order.is_filled if is_affected else order == control
