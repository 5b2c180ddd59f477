"""A maintenance schedule as `block`, `status` and `log` show it."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from msgspec import Struct

from fadebreaker.common.redaction import format_display_names
from fadebreaker.domain.maintenance import MaintenanceSchedule
from fadebreaker.services.records import FillerRecord


class ScheduleSummary(Struct, frozen=True, kw_only=True):
    id: int
    start: int
    duration_seconds: int
    interval_seconds: int | None

    @classmethod
    def from_schedule(cls, schedule: MaintenanceSchedule, **other_fields: Any) -> Self:
        fields = {name: getattr(schedule, name) for name in ScheduleSummary.__struct_fields__}
        return cls(**fields, **other_fields)


class MaintenanceSummary(ScheduleSummary, frozen=True, kw_only=True):
    filler: str
    name: str | None
    next_start: int | None  # of the first occurrence that has not been started
    in_force_until: int  # 0 unless an occurrence blocks the filler
    blocked_until: int  # the filler's, for any cause
    reason: str


def summarize_schedules(
    schedules: Iterable[MaintenanceSchedule], records: Mapping[str, FillerRecord], now: int
) -> list[MaintenanceSummary]:
    """Omit the schedules that are finished at `now`."""
    unfinished = [schedule for schedule in schedules if not schedule.is_finished(now)]
    display_ids = format_display_names(schedule.filler for schedule in unfinished)
    summaries = []
    for schedule in unfinished:
        record = records.get(schedule.filler, FillerRecord())
        in_force_until = min(schedule.started_through, record.state.maintenance_until)
        summaries.append(
            MaintenanceSummary.from_schedule(
                schedule,
                filler=display_ids[schedule.filler],
                name=record.name or None,
                next_start=schedule.find_next_start(now),
                in_force_until=in_force_until if in_force_until > now else 0,
                blocked_until=record.state.enforced_until if record.state.enforced_until > now else 0,
                reason=schedule.reason,
            )
        )
    return summaries
