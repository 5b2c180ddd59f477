"""`cdk synth`, as the CDK command line runs it, and the bundle that it builds."""

import json
import os
import subprocess
import sys
from importlib.util import MAGIC_NUMBER

import pytest
from uv import find_uv_bin

from fadebreaker.config.deployment import load_config
from fadebreaker_cdk.bundling import REQUIREMENTS_DIRECTORY, build_bundle
from tests.support.environment import ROOT

ELF_AARCH64 = 183


def run_app(directory, **context):
    context |= json.loads((ROOT / "cdk.json").read_text())["context"]
    environment = os.environ | {"CDK_OUTDIR": str(directory), "CDK_CONTEXT_JSON": json.dumps(context)}
    environment["FORCE_COLOR"] = "1"  # as the CDK command line does
    return subprocess.run(
        [sys.executable, "app.py"], cwd=ROOT, env=environment, capture_output=True, text=True, umask=0o077
    )


def read_files(directory):
    return {str(p.relative_to(directory)): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    assembly = tmp_path_factory.mktemp("assembly")
    result = run_app(assembly)
    assert result.returncode == 0, result.stderr
    assert (assembly / "fadebreaker-dev.template.json").exists()
    (asset,) = assembly.glob("asset.*")
    return asset


def test_app_exits_with_one_line_on_invalid_configuration(tmp_path):
    path = tmp_path / "stage.toml"
    path.write_text("live = true\nlog_retention = 30")

    result = run_app(tmp_path / "assembly", config=str(path))

    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1] == (
        f"fadebreaker: {path}: unknown setting 'log_retention'; did you mean 'log_retention_days'?"
    )


def test_bundle_contains_only_handler_dependencies(bundle):
    module_names = {path.name for path in (bundle / "fadebreaker").iterdir()}
    models = {path.name for path in (bundle / "botocore/data").iterdir() if path.is_dir()}

    assert "handler" in module_names
    assert not module_names & {"cli", "backtest", "reports", "terminal", "__main__.py"}
    assert (bundle / "fadebreaker/sql/orders.sql").read_text() == (ROOT / "sql/orders.sql").read_text()
    assert models == {"dynamodb", "events", "redshift-data", "secretsmanager", "sns", "sqs"}
    assert not {path.name for path in bundle.iterdir()} & {
        "redshift_connector",
        "Crypto",
        "plotly",
        "rich",
        "pyarrow",
    }


def test_bundle_matches_lambda_python_and_architecture(bundle):
    sources = list(bundle.rglob("*.py"))
    compiled = [(s.parent / "__pycache__" / f"{s.stem}.cpython-315.pyc").read_bytes() for s in sources]
    unchecked_hash = 1

    assert {(code[:2], code[4]) for code in compiled} == {(MAGIC_NUMBER[:2], unchecked_hash)}
    assert {library.read_bytes()[18] for library in bundle.rglob("*.so")} == {ELF_AARCH64}


def test_bundle_is_world_readable_with_restrictive_umask(bundle):
    assert {path.stat().st_mode & 0o777 for path in bundle.rglob("*") if path.is_file()} == {0o644}


def test_bundle_is_reproducible(bundle, tmp_path):
    build_bundle(tmp_path, load_config(ROOT / "fadebreaker.toml").build_settings())
    first, second = read_files(bundle), read_files(tmp_path)

    assert [name for name in first.keys() | second.keys() if first.get(name) != second.get(name)] == []


@pytest.mark.parametrize("group", ["function", "function-connector", "function-live"])
def test_packaged_requirements_match_lock_file(group):
    command = [find_uv_bin(), "export", "--frozen", "--no-emit-project", "--no-header", "--color=never"]
    expected = subprocess.check_output([*command, "--only-group", group], cwd=ROOT, text=True)
    _, export_command, requirements = (REQUIREMENTS_DIRECTORY / f"{group}.txt").read_text().split("\n", 2)

    assert requirements == expected, f"run: {export_command.lstrip('# ')}"
