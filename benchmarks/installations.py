"""The versions under test: the working tree, and a commit in its own locked environment."""

import compileall
import io
import os
import shutil
import subprocess
import sys
import tarfile
from functools import cached_property
from pathlib import Path

from uv import find_uv_bin

from tests.support.deployment import ARCHITECTURE
from tests.support.environment import ROOT

_BUNDLE_SCRIPT = """
import pathlib, sys, msgspec
from fadebreaker.config.settings import RuntimeSettings
from fadebreaker_cdk import bundling
tables = dict.fromkeys(["state", "operations", "outcomes", "directory"], "table")
settings = msgspec.convert({"tables": tables, "warehouse": {"cluster": "c"}, "live": True}, RuntimeSettings)
bundling.build_bundle(pathlib.Path(sys.argv[1]), settings, sys.argv[2])
"""


class Installation:
    def __init__(self, root: Path, python: Path, temporary_directory: Path) -> None:
        self._root, self.python = root, python
        self._bundle_directory = temporary_directory / "bundle"
        self._bundle_directory.mkdir(parents=True)
        compileall.compile_dir(root / "lambda", quiet=1)

    @cached_property
    def bundle(self) -> Path:
        """Built by the version's own code, with `clock_handler` added."""
        arguments = [str(self._bundle_directory), ARCHITECTURE]
        subprocess.run([self.python, "-c", _BUNDLE_SCRIPT, *arguments], cwd=self._root, check=True)
        shutil.copy(Path(__file__).with_name("clock_handler.py"), self._bundle_directory)
        return self._bundle_directory


def open_working_tree(temporary_directory: Path) -> Installation:
    return Installation(ROOT, Path(sys.executable), temporary_directory / "working-tree")


def install_commit(commit: str, temporary_directory: Path) -> Installation:
    root = temporary_directory / "baseline" / "source"
    archive = subprocess.check_output(["git", "archive", "--end-of-options", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as file:
        file.extractall(root, filter="data")
    environment = os.environ | dict.fromkeys(("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV"), str(root / ".venv"))
    options = ["--quiet", "--frozen", "--no-default-groups", "--group=infra", f"--python={sys.executable}"]
    subprocess.run([find_uv_bin(), "sync", *options], cwd=root, env=environment, check=True)
    return Installation(root, root / ".venv" / "bin" / "python", root.parent)
