"""The metrics and the log record of a deployed sweep."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec

from fadebreaker.adapters.publishers.emf import emit_metrics, emit_run_metrics, iterate_block_points
from fadebreaker.adapters.publishers.logs import logger
from fadebreaker.config.settings import RuntimeSettings
from fadebreaker.domain.decisions.transitions import ESCALATIONS, Action
from fadebreaker.domain.events import AuditEvent
from fadebreaker.services.sweep.report import RunReport, RunStatus

_MAX_LOGGED_ITEM_COUNT = 20


class RunMonitor:
    """A context manager for one run. If the run fails, it still counts the blocks that were stored."""

    def __init__(self, settings: RuntimeSettings, *, is_preview: bool) -> None:
        self._settings, self._is_preview = settings, is_preview
        self._stored_actions: list[Action] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type and self._stored_actions and not self._settings.dry_run:
            emit_metrics(iterate_block_points(self._stored_actions), self._settings)

    def publish_events(self, events: Sequence[AuditEvent]) -> None:
        self._stored_actions += [
            Action(event.event) for event in events if event.event in ESCALATIONS and event.chain_id is None
        ]

    def publish_report(self, report: RunReport) -> None:
        """A preview emits no metric: its heartbeat would hide a stopped schedule."""
        if report.outcome is not RunStatus.SKIPPED and not self._is_preview:
            emit_run_metrics(report, self._settings)
        _log_run(report)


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
