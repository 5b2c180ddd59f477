"""Runs a scenario by name. A deployed one needs its own process, as the handlers cache their settings."""

import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

from tests.contract.local_target import open_local_target
from tests.contract.scenario import run_scenario
from tests.contract.scenarios import release_7c5b552, release_9902c6a
from tests.contract.synthesis import ROOT
lazy from tests.contract.fake_deployment import deploy_template

SCENARIOS = {"7c5b552": release_7c5b552.SCENARIOS, "9902c6a": release_9902c6a.SCENARIOS}


def run_named_scenario(release, name, directory, get_stacks, stored=None):
    """`get_stacks()` returns the synthesized stacks, which a scenario on a state file does not need."""
    scenario = SCENARIOS[release][name]
    if not scenario.configuration:
        with open_local_target(directory, scenario) as target:
            return run_scenario(scenario, target, stored)
    template = get_stacks()[scenario.configuration]["template"]
    (directory / "arguments.json").write_text(json.dumps([release, name, template, stored]))
    (directory / "aws-config").write_text(
        "[profile contract]\naws_access_key_id = testing\naws_secret_access_key = testing\n"
    )
    environment = os.environ | {"AWS_CONFIG_FILE": str(directory / "aws-config")}
    subprocess.run([sys.executable, "-m", __name__, directory], cwd=ROOT, env=environment, check=True)
    return json.loads((directory / "results.json").read_text())


def _run_deployed_scenario(release, name, template, stored):
    scenario = SCENARIOS[release][name]
    with deploy_template(template, scenario) as target:
        return run_scenario(scenario, target, stored)


if __name__ == "__main__":
    with chdir(sys.argv[1]):
        results = _run_deployed_scenario(*json.loads(Path("arguments.json").read_text()))
        Path("results.json").write_text(json.dumps(results))
