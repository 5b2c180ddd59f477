"""A scheduled or manual invocation: one sweep, or one command."""

import re
from itertools import accumulate
from typing import Any

import msgspec
from msgspec.structs import replace

from fadebreaker.adapters.publishers.logs import logger
from fadebreaker.breaker import Breaker, DeployedBreaker
from fadebreaker.common.errors import InvalidInputError
lazy from fadebreaker.bootstrap import create_doctor_target
lazy from fadebreaker.services.commands.registry import reject_unknown_keys
lazy from fadebreaker.services.doctor import DoctorReport, run_function_checks
lazy from fadebreaker.services.history.report_model import FleetReport

MAX_RESPONSE_ITEM_COUNT = 200  # of each list; keeps a response far below Lambda's limit of 6 MB
MAX_REPORT_FILLER_BYTES = 4_000_000  # a filler in a report has an entry for each day and chain
_RUN_OPTIONS = ("command", "dry_run", "reason")
_CONSOLE_SAMPLE_EVENT = {"key1": "value1", "key2": "value2", "key3": "value3"}


def handle_invocation(event: object, breaker: DeployedBreaker, caller: str) -> dict[str, Any]:
    if event is None or event == _CONSOLE_SAMPLE_EVENT:
        event = {}
    if not isinstance(event, dict):
        raise InvalidInputError('the event must be a JSON object, such as {} or {"command": "status"}')
    if event.get("command") == "doctor":
        reject_unknown_keys("option of doctor", event, ("command",))
        return _truncate_lists(DoctorReport(run_function_checks(create_doctor_target(breaker.settings))))
    if event.get("command", "run") != "run":
        return _truncate_lists(_execute_command(event, breaker, caller))
    if event.get("detail-type") == "Scheduled Event":
        # EventBridge may add keys to its envelope. A misspelt dry_run is kept, so that it is rejected below.
        event = {key: value for key, value in event.items() if re.fullmatch(r"(?i)dry.?run", key)}
    if not event.keys() <= set(_RUN_OPTIONS):
        reject_unknown_keys("option of a run", event, _RUN_OPTIONS)
    if not isinstance(dry_run := event.get("dry_run", False), bool):
        raise InvalidInputError("dry_run must be true or false, without quotes")
    return _truncate_lists(breaker.run_sweep(dry_run=dry_run))


def _execute_command(event: dict[str, Any], breaker: Breaker, caller: str) -> object:
    breaker = Breaker(replace(breaker.context, get_caller=lambda: caller))
    response = breaker.execute_command(event["command"], event)
    logger.info("command", command=event["command"], filler=getattr(response, "filler", None))
    return _truncate_report(response) if event["command"] == "report" else response


def _truncate_report(report: FleetReport) -> FleetReport:
    sizes = accumulate(
        len(msgspec.json.encode(filler)) for filler in report.fillers[:MAX_RESPONSE_ITEM_COUNT]
    )
    count = sum(size <= MAX_REPORT_FILLER_BYTES for size in sizes)
    return replace(report, fillers=report.fillers[:count], fillers_omitted=len(report.fillers) - count)


def _truncate_lists(reply: object) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(reply)
    for name, items in list(document.items()):
        if isinstance(items, list) and len(items) > MAX_RESPONSE_ITEM_COUNT:
            document |= {
                name: items[:MAX_RESPONSE_ITEM_COUNT],
                f"{name}_omitted": len(items) - MAX_RESPONSE_ITEM_COUNT,
            }
    return document
