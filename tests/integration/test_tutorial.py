"""Runs the commands of the tutorial and the quick start, and compares the output that the pages show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.environment import ROOT

STEP_PATTERN = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
SEPARATOR = "<end of step>"


def run_steps(steps, directory):
    """Run every step in one shell, as a reader would, and return the output of each."""
    result = subprocess.run(
        ["bash", "-eu", "-c", "".join(f"{commands}echo '{SEPARATOR}'\n" for commands, _ in steps)],
        cwd=directory,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split(SEPARATOR)[:-1]


def is_excerpt(excerpt, output):
    """Whether `output` has the lines of `excerpt`. "..." matches any lines, or the rest of a line."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + r"\n"
        for line in excerpt.splitlines()
    )
    return re.search(f"^{pattern}", output, re.MULTILINE) is not None


def assert_output_is_shown(steps, directory):
    for (commands, excerpt), output in zip(steps, run_steps(steps, directory), strict=True):
        assert excerpt, f"the page shows no output for {commands}"
        assert is_excerpt(excerpt, output), f"{commands}\nshown:\n{excerpt}\nactual:\n{output}"


def test_tutorial_shows_actual_output(tmp_path):
    steps = STEP_PATTERN.findall((ROOT / "docs/tutorial.md").read_text())
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    assert_output_is_shown(steps, tmp_path)
    assert {path.name for path in tmp_path.glob("demo/*.html")} == {"report.html", "backtest.html"}


def test_filler_guide_shows_actual_output(tmp_path):
    steps = STEP_PATTERN.findall((ROOT / "docs/guides/work-with-a-filler.md").read_text())
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    assert_output_is_shown(steps, tmp_path)
    assert (tmp_path / "acme.html").exists()


def test_quick_start_shows_actual_output():
    first_step, *other_steps = STEP_PATTERN.findall((ROOT / "README.md").read_text())

    assert_output_is_shown([first_step], ROOT)
    assert other_steps == [("tests/run\n", "")]  # the command that runs this test


@pytest.mark.parametrize(
    ("excerpt", "expected"),
    [
        ("a 1\n...\nc 3", True),
        ("a ...\nb 2", True),
        ("a 1\nc 3", False),
        ("a", False),
        ("c 3\n...\na 1", False),
    ],
)
def test_excerpt_matches_only_whole_lines_in_order(excerpt, expected):
    assert is_excerpt(excerpt, "a 1\nb 2\nc 3\n") is expected
