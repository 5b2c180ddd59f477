"""A scheduled or manual invocation: one sweep, or one command."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from fadebreaker.adapters.publishers.emf import emit_metrics, emit_run_metrics, iterate_block_points
from fadebreaker.adapters.publishers.logs import logger
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.settings import DryRunError, RuntimeSettings
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action
from fadebreaker.domain.events import AuditEvent
from fadebreaker.services.context import AppContext
from fadebreaker.services.sweep.report import RunReport, RunStatus
from fadebreaker.services.sweep.run import run_sweep
lazy from fadebreaker.bootstrap import create_preflight_target
lazy from fadebreaker.presentation.messages import render_response
lazy from fadebreaker.services.commands.registry import execute_command, parse_request, reject_unknown_keys
lazy from fadebreaker.services.doctor import PreflightReport, run_preflight

MAX_RESPONSE_ITEM_COUNT = 200  # of each list; keeps a response far below Lambda's limit of 6 MB
_MAX_LOGGED_ITEM_COUNT = 20
_RUN_OPTIONS = ("command", "dry_run", "reason")
_CONSOLE_SAMPLE_EVENT = {"key1": "value1", "key2": "value2", "key3": "value3"}


class _EventCollector(list[AuditEvent]):
    def publish_events(self, events: Sequence[AuditEvent]) -> None:
        self.extend(events)


def handle_invocation(
    event: object, context: AppContext, settings: RuntimeSettings, caller: str
) -> dict[str, Any]:
    if event is None or event == _CONSOLE_SAMPLE_EVENT:
        event = {}
    if not isinstance(event, dict):
        raise InvalidInputError('the event must be a JSON object, such as {} or {"command": "status"}')
    if event.get("command") == "doctor":
        reject_unknown_keys("option of doctor", event, ("command",))
        return _truncate_lists(PreflightReport(run_preflight(create_preflight_target(settings))))
    if event.get("command", "run") != "run":
        return _truncate_lists(_run_command(event, context, settings, caller))
    if event.get("detail-type") == "Scheduled Event":
        # EventBridge may add keys to its envelope. A misspelt dry_run is kept, so that it is rejected below.
        event = {key: value for key, value in event.items() if re.fullmatch(r"(?i)dry.?run", key)}
    if not event.keys() <= set(_RUN_OPTIONS):
        reject_unknown_keys("option of a run", event, _RUN_OPTIONS)
    if not isinstance(dry_run := event.get("dry_run", False), bool):
        raise InvalidInputError("dry_run must be true or false, without quotes")
    return _truncate_lists(_run_sweep(context, settings, is_preview=dry_run))


def _run_command(
    event: dict[str, Any], context: AppContext, settings: RuntimeSettings, caller: str
) -> object:
    request = parse_request(event)
    if settings.dry_run and request.changes_state:
        raise DryRunError(event["command"])
    context = replace(context, get_caller=lambda: caller, publishers=())
    response = render_response(execute_command(event["command"], request, context))
    logger.info("command", command=event["command"], filler=getattr(response, "filler", None))
    return response


def _run_sweep(context: AppContext, settings: RuntimeSettings, *, is_preview: bool) -> RunReport:
    """A preview stores nothing, and emits no metric: its heartbeat would hide a stopped schedule."""
    stored_events = _EventCollector()
    # The blocks of a dry-run stack are not enforced, so they are neither logged nor counted as blocks.
    context = replace(context, publishers=() if settings.dry_run else [*context.publishers, stored_events])
    try:
        report = run_sweep(context, dry_run=is_preview or (settings.dry_run and not context.cron))
    except Exception:
        if actions := [Action(event.event) for event in stored_events if event.event in ESCALATIONS]:
            emit_metrics(iterate_block_points(actions), settings)
        raise
    if report.outcome is not RunStatus.SKIPPED and not is_preview:
        emit_run_metrics(report, settings)
    _log_run(report)
    return report


def _log_run(report: RunReport) -> None:
    fillers_by_action: dict[str, list[str]] = {}
    for filler in report.fillers:
        if filler.action is Action.WITHHELD:
            fillers_by_action.setdefault("withheld", []).append(filler.filler)
        elif report.outcome is RunStatus.DRY_RUN and filler.action in (Action.BLOCK, Action.EXTEND):
            fillers_by_action.setdefault(f"would_{filler.action}", []).append(filler.filler)
    lists = fillers_by_action | {"warnings": list(report.warnings)}
    details: dict[str, Any] = {name: items[:_MAX_LOGGED_ITEM_COUNT] for name, items in lists.items() if items}
    log = logger.warning if details else logger.info
    log(
        "run",
        outcome=report.outcome,
        note=report.note or None,
        counts=msgspec.to_builtins(report.counts),
        **details,
    )


def _truncate_lists(reply: object) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(reply)
    for name, items in list(document.items()):
        if isinstance(items, list) and len(items) > MAX_RESPONSE_ITEM_COUNT:
            document |= {
                name: items[:MAX_RESPONSE_ITEM_COUNT],
                f"{name}_omitted": len(items) - MAX_RESPONSE_ITEM_COUNT,
            }
    return document
