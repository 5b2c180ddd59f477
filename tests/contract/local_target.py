"""A state file and its input files, in the working directory."""

import os
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.contract.cli_runner import run_json_command
from tests.contract.orders import NOW, write_fillers_file, write_order_file
from tests.contract.stored_items import dump_state_file, restore_state_file

STATE_FILE = Path("state.db")


class LocalTarget:
    def __init__(self, scenario):
        self._scenario = scenario
        write_fillers_file(Path("fillers.csv"), scenario.directory)
        self.set_time(NOW)

    def set_time(self, now):
        self.now = now
        finished_orders = [order for order in self._scenario.orders if order["deadline"] <= now]
        write_order_file(Path("orders.csv"), finished_orders)

    def run_json_command(self, command):
        return run_json_command(
            command.format(
                target=f"--state {STATE_FILE} --now {self.now}",
                source=f"--orders orders.csv --fillers fillers.csv {self._scenario.policy_options}",
            )
        )

    def dump_items(self):
        return dump_state_file(STATE_FILE)

    def dump_rows(self):
        return self.dump_items()["tables"] if STATE_FILE.exists() else {}

    def restore_items(self, stored):
        restore_state_file(STATE_FILE, stored)

    def list_metrics(self):
        return {}


@contextmanager
def open_local_target(directory, scenario):
    with chdir(directory), patch.dict(os.environ, LOGNAME="operator"):
        yield LocalTarget(scenario)
