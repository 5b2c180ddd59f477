"""Builds the functions' code from the installed package and its pinned requirements, without Docker."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple

from uv import find_uv_bin

from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.config.settings import RuntimeSettings

PYTHON_VERSION = "3.15"
REQUIREMENTS_DIRECTORY = Path(__file__).with_name("requirements")

type Architecture = Literal["arm64", "x86_64"]

_PLATFORMS = frozendict(arm64="aarch64-manylinux_2_28", x86_64="x86_64-manylinux_2_28")
_EXCLUDED_PATTERNS = ("cli", "backtest", "reports", "terminal", "__main__.py", "__pycache__", ".*")
_NOTIFICATION_SERVICES = ("events", "secretsmanager", "sns", "sqs")


class PrebuiltBundle(NamedTuple):
    """A directory that `build_bundle` has filled."""

    directory: Path
    architecture: Architecture = "arm64"


def build_bundle(
    output_directory: Path, settings: RuntimeSettings, architecture: Architecture = "arm64"
) -> None:
    """Fill an empty directory with the precompiled code that the functions need for `settings`."""
    python = find_runtime_python()
    groups, services = _list_dependencies(settings)
    _run_uv(
        *("pip", "install", "--require-hashes", "--no-deps", "--only-binary=:all:"),
        *(f"--requirements={REQUIREMENTS_DIRECTORY / group}.txt" for group in groups),
        f"--target={output_directory}",
        f"--python={python}",
        f"--python-platform={_PLATFORMS[architecture]}",
        "--link-mode=copy",  # files are edited below, and hard links would carry the edits into uv's cache
    )
    # These contain paths of the build machine, and would change the asset's hash between machines.
    _remove_paths(
        output_directory / "bin", output_directory / ".lock", *output_directory.glob("*.dist-info/RECORD")
    )
    _trim_service_models(output_directory, services)
    _copy_package(output_directory / "fadebreaker")

    # Lambda's code directory is read-only, so a module that is not compiled here is compiled at every cold
    # start. The zip resets modification times, so the bytecode cannot be validated by timestamp.
    _run_command(
        *(python, "-I", "-m", "compileall", "-q", "-j0", "--invalidation-mode=unchecked-hash"),
        *("-s", str(output_directory), "-p", "/var/task", str(output_directory)),
    )
    # Lambda runs the code as another user, who needs read permission whatever the build's umask.
    for path in output_directory.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _list_dependencies(settings: RuntimeSettings) -> tuple[list[str], set[str]]:
    """The dependency groups and the AWS services that the functions use with `settings`."""
    groups, services = ["function"], {"dynamodb", *_NOTIFICATION_SERVICES}
    if settings.warehouse and settings.warehouse.backend == "connector":
        groups.append("function-connector")
        services |= {"redshift", "redshift-serverless"}
    elif settings.warehouse:
        services.add("redshift-data")
    if settings.live and settings.tables.directory:
        groups.append("function-live")
    return groups, services


def _copy_package(destination: Path) -> None:
    package = Path(str(files("fadebreaker")))
    ignore = shutil.ignore_patterns(*_EXCLUDED_PATTERNS)
    shutil.copytree(package, destination, ignore=ignore)
    if not (destination / "sql").exists():  # a wheel has sql/ inside the package, a checkout at its root
        shutil.copytree(package.parents[1] / "sql", destination / "sql", ignore=ignore)


def find_runtime_python() -> str:
    """An interpreter of Lambda's minor version, because bytecode is specific to it."""
    if sys.implementation.cache_tag == f"cpython-{PYTHON_VERSION.replace('.', '')}":
        return sys.executable
    find_arguments = ("python", "find", "--no-project", f"cpython@{PYTHON_VERSION}")
    try:
        return _run_uv(*find_arguments).strip()
    except ServiceUnavailableError:
        _run_uv("python", "install", "--no-bin", PYTHON_VERSION)
        return _run_uv(*find_arguments).strip()


def _trim_service_models(output_directory: Path, services: set[str]) -> None:
    """botocore parses these files for each new client, and most of their content is never used."""
    data = output_directory / "botocore" / "data"
    _remove_paths(
        *(
            model
            for model in output_directory.glob("boto*/data/*")
            if model.is_dir() and model.name not in services
        ),
        *data.glob("*/*/examples-1.json"),
    )
    for archive in list(data.rglob("*.json.gz")):
        archive.with_suffix("").write_bytes(gzip.decompress(archive.read_bytes()))
        archive.unlink()
    for path in data.glob("*/*/*.json"):
        _write_json(path, json.loads(path.read_bytes(), object_hook=_strip_documentation))

    endpoints = json.loads((data / "endpoints.json").read_bytes())
    for partition in endpoints["partitions"]:
        partition["services"] = {name: s for name, s in partition["services"].items() if name in services}
    _write_json(data / "endpoints.json", endpoints)


def _strip_documentation(node: dict[str, Any]) -> dict[str, Any]:
    return node | {"documentation": ""} if isinstance(node.get("documentation"), str) else node


def _write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, separators=(",", ":")))


def _remove_paths(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _run_uv(*arguments: str) -> str:
    # The CDK command line sets FORCE_COLOR, which would put escape sequences in the output.
    return _run_command(find_uv_bin(), "--color=never", *arguments)


def _run_command(*command: str) -> str:
    # A pyenv shim does not start a version that is installed but not selected.
    environment = os.environ | {"PYENV_VERSION": PYTHON_VERSION}
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment
    )
    if result.returncode:
        raise ServiceUnavailableError(
            f"cannot build the bundle for Python {PYTHON_VERSION}: {(result.stderr + result.stdout).strip()}"
        )
    return result.stdout
