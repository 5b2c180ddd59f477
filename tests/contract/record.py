"""Records the golden files of one release. README.md says when and how."""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import fadebreaker
from tests.contract.cli_runner import run_command
from tests.contract.golden import save_golden
from tests.contract.runner import SCENARIOS, run_named_scenario
from tests.contract.scenario import drop_unchanged_rows
from tests.contract.synthesis import CONFIGURATIONS, ROOT, summarize_stack, synthesize_stacks
from tests.support.environment import disable_aws_access

_COMMANDS = "run status explain block unblock exempt excuse stop resume log backtest simulate extract send"
COMMANDS = {"7c5b552": _COMMANDS, "9902c6a": f"{_COMMANDS} report compare doctor completion"}
# The releases accepted --reason on these and ignored it. It is now a usage error.
READ_ONLY_COMMANDS = ("status", "explain", "log")


def list_options(command):
    options = set(re.findall(r"^  (?:-\w, )?(--[a-z-]+)", run_command(f"{command} --help"), re.MULTILINE))
    return sorted(options - {"--reason"} if command in READ_ONLY_COMMANDS else options)


def record_golden_files(release, checkout):
    assert checkout != ROOT, "the checkout must not be the code under test"
    assert Path(fadebreaker.__file__).is_relative_to(checkout), f"use the interpreter of {checkout}"
    save_golden(release, "options", {command: list_options(command) for command in COMMANDS[release].split()})
    with TemporaryDirectory() as parent:
        stacks = synthesize_stacks(Path(mkdtemp(dir=parent)), CONFIGURATIONS[release], checkout)
        save_golden(release, "stacks", {name: summarize_stack(stack) for name, stack in stacks.items()})
        for name in SCENARIOS[release]:
            results = run_named_scenario(release, name, Path(mkdtemp(dir=parent)), lambda: stacks)
            save_golden(release, name, results | {"steps": drop_unchanged_rows(results["steps"])})


if __name__ == "__main__":
    disable_aws_access()
    record_golden_files(sys.argv[1], Path(sys.argv[2]).resolve())
