"""The text of maintenance schedules."""

from msgspec import Struct

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import format_relative_time
from fadebreaker.presentation.phrases import set_message
from fadebreaker.services.audit_text import describe_schedule
from fadebreaker.services.commands.maintenance_summary import MaintenanceSummary
lazy from fadebreaker.presentation.messages.filler_changes import render_changes
lazy from fadebreaker.services.commands.filler_change import FillerChange, FillerChangeList
lazy from fadebreaker.services.commands.maintenance import MaintenanceResponse


def render_block(response: FillerChange | FillerChangeList | MaintenanceResponse) -> Struct:
    if not isinstance(response, MaintenanceResponse):
        return render_changes(response)
    now, is_preview, lines = response.now, response.is_preview, []
    for summary in response.maintenance:
        if response.action == "cancel":
            lines.append(f"{'Would cancel' if is_preview else 'Cancelled'} {_identify_schedule(summary)}.")
            if summary.blocked_until:
                lines.append(f"It stays blocked until {format_relative_time(summary.blocked_until, now)}.")
        else:
            lines.append(describe_maintenance(summary, now))
    if response.action == "schedule":
        lines.append("The last sweep before a start blocks the filler, and its level does not change.")
    return set_message(response, lines or ["No maintenance is planned."], is_preview=is_preview)


def describe_maintenance(summary: MaintenanceSummary, now: int) -> str:
    parts = [f"Planned {_identify_schedule(summary)}"]
    if summary.in_force_until:
        parts.append(f"In force until {format_relative_time(summary.in_force_until, now)}")
    if summary.next_start:
        parts.append(f"Next start {format_relative_time(summary.next_start, now)}")
    return ". ".join([*parts, f"Reason: {summary.reason}"])


def _identify_schedule(summary: MaintenanceSummary) -> str:
    times = describe_schedule(summary.start, summary.duration_seconds, summary.interval_seconds)
    return f"maintenance {summary.id} of {format_filler_label(summary.filler, summary.name)}: {times}"
