import json

import pytest

from fadebreaker.backtest import synthetic
from fadebreaker.cli import main
from tests.integration.reports.pages import create_state


@pytest.fixture
def run_report(capsys):
    def run_cli(*arguments):
        capsys.readouterr()
        assert main(["report", *map(str, arguments)]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_cli


@pytest.fixture(scope="session")
def state_options(tmp_path_factory):
    return create_state(tmp_path_factory.mktemp("state"), *synthetic.generate_orders_and_directory(1, days=4))
