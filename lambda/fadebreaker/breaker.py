"""The public API. The handlers and the command line are its callers."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self, override

import msgspec
from msgspec.structs import replace

from fadebreaker import bootstrap
from fadebreaker.common.errors import FadebreakerError, InvalidInputError
from fadebreaker.config.settings import DryRunError, RuntimeSettings
from fadebreaker.services.context import AppContext
lazy from fadebreaker.adapters.aws.clients import create_session
lazy from fadebreaker.adapters.aws.deployed_stack import Stack
lazy from fadebreaker.adapters.formats.fillers_file import read_fillers
lazy from fadebreaker.adapters.formats.input_paths import expand_paths
lazy from fadebreaker.adapters.publishers.run_monitor import RunMonitor
lazy from fadebreaker.adapters.sources.files import read_orders
lazy from fadebreaker.adapters.stores.sqlite import StateFile
lazy from fadebreaker.config.policy_loader import load_policy
lazy from fadebreaker.presentation.messages import render_response
lazy from fadebreaker.presentation.messages.run import render_run_report
lazy from fadebreaker.services.commands.reconstruction import validate_run_time
lazy from fadebreaker.services.commands.registry import execute_command, parse_request
lazy from fadebreaker.services.sweep.report import RunReport
lazy from fadebreaker.services.sweep.run import run_sweep

type StrPath = str | PathLike[str]


class Breaker:
    """Runs sweeps and operator commands. Create one with a `from_` method, and use it in one thread."""

    def __init__(self, context: AppContext) -> None:
        self.context = context
        self._resources = ExitStack()

    @staticmethod
    def from_state_file(
        path: StrPath,
        *,
        orders: StrPath | Sequence[StrPath] = (),
        fillers: StrPath | None = None,
        policy: StrPath = "standard",
        shadow_policy: StrPath | None = None,
        now: int | None = None,
    ) -> Breaker:
        """Open or create a state file. The files in `orders` are read here, and only a sweep needs them."""
        other_paths = [Path(other) for other in (path, fillers) if other]
        order_names = [orders] if isinstance(orders, str | PathLike) else orders
        order_paths = expand_paths([fspath(name) for name in order_names], other_files=other_paths)
        rows = read_orders(*order_paths, create_session=create_session) if orders else None
        directory = read_fillers(Path(fillers)) if fillers else None
        enforced_policy = load_policy(fspath(policy)) if orders else None
        compared_policy = load_policy(fspath(shadow_policy)) if shadow_policy else None
        return LocalBreaker(
            StateFile(Path(path)),
            now=now,
            orders=rows,
            directory=directory,
            policy=enforced_policy,
            shadow_policy=compared_policy,
        )

    @staticmethod
    def from_stack(
        name: str, *, profile: str | None = None, region: str | None = None, in_process: bool = False
    ) -> Breaker:
        """A sweep invokes the stack's function or, with `in_process`, runs here with its settings."""
        session = create_session(profile, region)
        stack = Stack(name, session)
        if not in_process:
            return StackBreaker(stack)
        settings = stack.get_settings()
        return DeployedBreaker(bootstrap.create_deployed_context(settings, session), settings)

    def run_sweep(self, *, dry_run: bool = False) -> RunReport:
        """Score every filler and store the decisions. With `dry_run`, store nothing."""
        return self._run_stages(self.context, is_preview=dry_run)

    def execute_command(self, command: str, options: Mapping[str, object] = frozendict()) -> Any:
        """`options` are the keys of the command's Lambda event. The response's type depends on `command`."""
        request = parse_request({**options, "command": command})
        context = self._get_writable_context(command) if request.changes_state else self.context
        return render_response(command, execute_command(command, request, context))

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_stages(self, context: AppContext, *, is_preview: bool) -> RunReport:
        report = run_sweep(context, bootstrap.select_stages(context), is_preview=is_preview)
        return render_run_report(report, context.policy, is_preview=is_preview)

    def _get_writable_context(self, command: str) -> AppContext:
        if self.context.is_dry_run_stack:
            raise DryRunError(command)
        return self.context


class LocalBreaker(Breaker):
    """On a state file, which it closes."""

    def __init__(self, file: StateFile, **inputs: Any) -> None:
        """`inputs` are those of `bootstrap.create_local_context`."""
        super().__init__(bootstrap.create_local_context(file, **inputs))
        self._file = self._resources.enter_context(closing(file))
        self._directory: Mapping[str, str] | None = inputs.get("directory")

    @override
    def run_sweep(self, *, dry_run: bool = False) -> RunReport:
        if self.context.source is None:
            raise InvalidInputError("run_sweep needs orders; pass order files to from_state_file")
        validate_run_time(self.context.store, self.context.clock())
        if self._directory and not dry_run:
            self._file.save_directory(self._directory)
        report = super().run_sweep(dry_run=dry_run)
        if not dry_run:
            self._file.delete_expired_items(report.now)
        return report


class DeployedBreaker(Breaker):
    """With the settings of a stack's function. A sweep writes its log and its metrics to standard output."""

    def __init__(self, context: AppContext, settings: RuntimeSettings) -> None:
        super().__init__(context)
        self.settings = settings

    @override
    def run_sweep(self, *, dry_run: bool = False) -> RunReport:
        with RunMonitor(self.settings, is_preview=dry_run) as monitor:
            context = replace(self.context, publishers=[*self.context.publishers, monitor])
            report = self._run_stages(context, is_preview=dry_run)
        monitor.publish_report(report)
        return report


class StackBreaker(Breaker):
    """An operator's view of a stack: commands use its tables, and a sweep invokes its function."""

    def __init__(self, stack: Stack) -> None:
        super().__init__(bootstrap.create_stack_context(stack))
        self._stack = stack

    @override
    def run_sweep(self, *, dry_run: bool = False) -> RunReport:
        try:
            return msgspec.json.decode(
                self._stack.invoke_sweep_function({"dry_run": dry_run}), type=RunReport
            )
        except msgspec.ValidationError as error:
            raise FadebreakerError(
                f"the run finished, but another version of fadebreaker wrote its report ({error}); "
                "deploy this version"
            ) from None

    @override
    def _get_writable_context(self, command: str) -> AppContext:
        return replace(self.context, store=self._stack.open_writable_store(command))
