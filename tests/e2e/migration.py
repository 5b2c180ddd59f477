"""The environment of docs/guides/migrate-from-the-cron.md: an installed wheel, a CDK app and an account."""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

from uv import find_uv_bin

from tests.e2e.exchange import CRON_OFFSET_SECONDS, PERIOD_SECONDS, Exchange
from tests.e2e.proxy import RecordingProxy
from tests.support.deployment import create_client
from tests.support.dynamodb import FakeDynamoDB
from tests.support.environment import ROOT
from tests.support.functions import InProcessHandlers
from tests.support.order_service import FakeOrderService
from tests.support.templates import Template

STACK_NAME = "quoting-prod"
_GUIDE = (ROOT / "docs/guides/migrate-from-the-cron.md").read_text()
(_APP,) = re.findall(r"```python\n(.*?)```", _GUIDE, re.DOTALL)
(_CONFIG,) = re.findall(r"```toml\n(.*?)```", _GUIDE, re.DOTALL)
_EXAMPLE_URL = "https://orders.example.com/"
# One process synthesizes every variant, as CDK takes seconds to import.
_SYNTHESIS_SCRIPT = """
import json, pathlib, runpy, sys
templates = []
for config in json.load(sys.stdin):
    pathlib.Path("fadebreaker.toml").write_text(config)
    runpy.run_path("app.py")
    templates.append(json.loads(next(pathlib.Path("cdk.out").glob("*.template.json")).read_text()))
print(json.dumps(templates))
"""
_CLI_SCRIPT = """
import sys, time
time.time = lambda now=float(sys.argv.pop(1)): now
from fadebreaker.cli import main
sys.exit(main())
"""


class InstalledApp:
    """A directory outside the checkout, with the wheel and its locked dependencies in a new environment."""

    def __init__(self, directory):
        self.directory, self.python = directory, directory / ".venv/bin/python"
        self._run_uv("build", "--wheel", "--out-dir", directory, ROOT)
        self._run_uv(
            "export", "--project", ROOT, "--frozen", "--no-emit-project", "--no-hashes", "-o", "locked.txt"
        )
        self._run_uv("venv", "--python", (ROOT / ".python-version").read_text().strip())
        (wheel,) = directory.glob("*.whl")
        self._run_uv(
            "pip", "install", "--python", self.python, "--constraints", "locked.txt", f"{wheel}[cdk]"
        )
        (directory / "app.py").write_text(_APP)
        variants = (True, False)
        environment = {"CDK_OUTDIR": "cdk.out", "CDK_CONTEXT_JSON": '{"aws:cdk:bundling-stacks": []}'}
        configs = json.dumps([build_config(dry_run=dry_run) for dry_run in variants])
        result = self.run_python(_SYNTHESIS_SCRIPT, environment=environment, input=configs)
        assert result.returncode == 0, result.stderr
        self.templates = dict(zip(variants, json.loads(result.stdout), strict=True))

    def _run_uv(self, *arguments):
        subprocess.run(
            [find_uv_bin(), "--quiet", *arguments], cwd=self.directory, check=True, stdout=subprocess.DEVNULL
        )

    def run_python(self, script, *arguments, environment, input=""):
        return subprocess.run(
            [self.python, "-I", "-c", script, *arguments],
            cwd=self.directory,
            env=os.environ | environment,
            input=input,
            capture_output=True,
            text=True,
            check=False,
        )


def build_config(*, dry_run):
    return _CONFIG.replace("dry_run = true\n", "dry_run = true\n" * dry_run)


class Account(ExitStack):
    """Test doubles of the services, in simulated time. The sweep function runs in this process."""

    def __init__(self, app, moto_url, orders, now):
        super().__init__()
        self._app, self._moto_url = app, moto_url
        self.handlers = InProcessHandlers(now)
        self.dynamodb = self.enter_context(FakeDynamoDB())
        self._order_service = self.enter_context(FakeOrderService(lambda: self.now))
        self._proxy = self.enter_context(RecordingProxy(moto_url))
        self._proxy.routes |= {"dynamodb": self.dynamodb.url}
        self._proxy.sweep_function = SimpleNamespace(
            invoke=lambda event: SimpleNamespace(payload=self.handlers.invoke(event), failed=False)
        )
        self.exchange = Exchange(orders, self.dynamodb, self._order_service)
        self._function = self.enter_context(ExitStack())
        self._tables, self.template, self.denied_calls = {}, None, set()
        self.is_cron_enabled = True
        sns = create_client("sns", moto_url)
        topic_arn = sns.create_topic(Name="oncall")["TopicArn"]
        sns.subscribe(TopicArn=topic_arn, Protocol="sms", Endpoint="+15555550100")
        self.callback(create_client("cloudformation", moto_url).delete_stack, StackName=STACK_NAME)
        self.write_config(dry_run=True)

    @property
    def now(self):
        return self.handlers.now

    def write_config(self, *, dry_run):
        config = build_config(dry_run=dry_run).replace(_EXAMPLE_URL, self._order_service.url)
        (self._app.directory / "fadebreaker.toml").write_text(config)

    def deploy(self, *, dry_run):
        """Apply the template's tables, outputs and function, as CloudFormation would."""
        self.check_permissions()
        self.write_config(dry_run=dry_run)
        source = self._app.templates[dry_run]
        # `Template` finds policies by their names without the construct's id.
        text = json.dumps(source).replace('"Breaker', '"').replace(_EXAMPLE_URL, self._order_service.url)
        self.template = Template(json.loads(text), STACK_NAME)
        tables = {
            name: resource
            for name, resource in self.template.resources.items()
            if resource["Type"] == "AWS::DynamoDB::Table"
        }
        for name in self._tables.keys() - tables.keys():
            if self._tables[name]["DeletionPolicy"] == "Delete":
                del self.dynamodb.tables[name]
        for name in tables.keys() - self._tables.keys():
            self.dynamodb.CreateTable({"TableName": name} | tables[name]["Properties"])
        self._tables = tables
        outputs = {
            key: {"Value": value}
            for key, value in zip(source["Outputs"], self.template.outputs.values(), strict=True)
        }
        cloudformation = create_client("cloudformation", self._moto_url)
        cloudformation.delete_stack(StackName=STACK_NAME)
        cloudformation.create_stack(
            StackName=STACK_NAME, TemplateBody=json.dumps({"Resources": {}, "Outputs": outputs})
        )
        self.start_function()

    def start_function(self, *, is_recorded=True):
        """A cold start. Without `is_recorded`, the function bypasses the proxy, which halves its time."""
        environment = self.template["SweepFunction"]["Environment"][
            "Variables"
        ] | self._proxy.build_environment("Sweep")
        if not is_recorded:
            environment |= {"AWS_ENDPOINT_URL_DYNAMODB": self.dynamodb.url}
        self._function.close()
        self._function.enter_context(self.handlers.start(environment))

    def check_permissions(self):
        """Add to `denied_calls` those since the last deployment that its policies do not allow."""
        if self.template:
            self.denied_calls |= self._proxy.list_denied_calls(self.template)
        self._proxy.required_permissions.clear()

    def run_cli(self, caller, command, *, expected_status=0):
        """Return the JSON document if `command` has --json, and otherwise both output streams."""
        environment = self._proxy.build_environment(caller) | {"AWS_ENDPOINT_URL_DYNAMODB": self._proxy.url}
        stack_option = () if "--config" in command else ("--stack", STACK_NAME)
        result = self._app.run_python(
            _CLI_SCRIPT, str(self.now), *command.split(), *stack_option, environment=environment
        )
        assert result.returncode == expected_status, result.stdout + result.stderr
        return json.loads(result.stdout) if "--json" in command else result.stdout + result.stderr

    def run_schedules(self, seconds):
        """Run the cron, if it is enabled, and the sweep, if it is deployed, once in each period."""
        for start in range(self.now, self.now + seconds, PERIOD_SECONDS):
            self._advance_to(start + CRON_OFFSET_SECONDS)
            if self.is_cron_enabled:
                self.exchange.run_cron(self.now)
            self._advance_to(start + PERIOD_SECONDS)
            if self.template:
                self.handlers.invoke({"command": "run"})

    def _advance_to(self, time):
        self.handlers.now = time
        self.exchange.advance_to(time)
