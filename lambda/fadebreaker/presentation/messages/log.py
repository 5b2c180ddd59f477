"""The text fields of `log`."""

from msgspec.structs import replace

from fadebreaker.common.formatting import format_count
from fadebreaker.domain.events import EventType
from fadebreaker.presentation.phrases import (
    DRY_RUN_STACK_NOTICE,
    describe_excuse,
    describe_state_change,
    render_faded_orders,
    set_message,
)
from fadebreaker.services.audit_text import describe_incident, describe_schedule
from fadebreaker.services.commands.log import ControlsSummary, LogEntry, LogResponse
from fadebreaker.services.commands.summaries import StateSummary


def render_log(response: LogResponse) -> LogResponse:
    entries = [
        replace(
            entry, change=_describe_entry_change(entry), faded_orders=render_faded_orders(entry.faded_orders)
        )
        for entry in response.entries
    ]
    suffix = " There may be more: raise --limit." if response.limit_reached else ""
    lines = [DRY_RUN_STACK_NOTICE] if response.is_dry_run_stack else []
    lines.append(f"{format_count(len(entries), 'event')}, newest first.{suffix}")
    return set_message(replace(response, entries=entries), lines)


def _describe_entry_change(entry: LogEntry) -> str:
    before, after = entry.before, entry.after
    if (schedule := entry.maintenance) and entry.event != EventType.MAINTENANCE:
        times = describe_schedule(schedule.start, schedule.duration_seconds, schedule.interval_seconds)
        return f"maintenance {schedule.id}: {times}"
    if isinstance(before, StateSummary) and isinstance(after, StateSummary):
        change = describe_state_change(before, after, entry.at, is_repair=entry.event == EventType.REPAIR)
        return f"{change}; later revoked" if entry.revoked else change
    if entry.incident and entry.event == EventType.EXCUSE_WITHDRAW:  # a sweep's event has this in `reason`
        return describe_incident(entry.incident)
    if isinstance(before, ControlsSummary) and isinstance(after, ControlsSummary):
        added = [excuse for excuse in after.excuses if excuse not in before.excuses]
        removed = [excuse for excuse in before.excuses if excuse not in after.excuses]
        return "; ".join(map(describe_excuse, added or removed))
    return ""
