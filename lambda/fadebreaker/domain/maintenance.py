"""Planned maintenance. No decision reads it, so it changes no level and delays no block."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.redaction import redact_fields
from fadebreaker.domain.decisions.state import FillerState


class MaintenanceSchedule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: int  # the version of the controls that introduced it; a copy for a filler's new id keeps it
    filler: str
    start: int  # of the first occurrence
    duration_seconds: int
    interval_seconds: int | None = None  # from one start to the next
    reason: str = ""
    started_through: int = 0  # the end of the latest occurrence that was started

    def __post_init__(self) -> None:
        redact_fields(self, "reason")

    def find_next_start(self, now: int) -> int | None:
        """Return the start of the first occurrence that has neither been started nor ended by `now`."""
        elapsed_seconds = max(now, self.started_through) - self.start - self.duration_seconds
        if elapsed_seconds < 0:
            return self.start
        if not self.interval_seconds:
            return None
        return self.start + (elapsed_seconds // self.interval_seconds + 1) * self.interval_seconds

    def is_due(self, now: int, period_seconds: int) -> bool:
        """Whether an occurrence starts by the next sweep, which would be too late to start it."""
        start = self.find_next_start(now)
        return start is not None and start <= now + period_seconds

    def is_finished(self, now: int) -> bool:
        return self.started_through <= now and self.find_next_start(now) is None


def advance_schedule(schedule: MaintenanceSchedule, now: int, period_seconds: int) -> MaintenanceSchedule:
    """Mark every due occurrence as started, so that none starts again after an operator has ended it."""
    while (start := schedule.find_next_start(now)) is not None and schedule.is_due(now, period_seconds):
        schedule = replace(schedule, started_through=start + schedule.duration_seconds)
    return schedule


def start_maintenance(state: FillerState, now: int, end: int) -> FillerState:
    """Maintenance that is in force is never shortened."""
    start = state.maintenance_span[0] if state.maintenance_span and state.maintenance_until > now else now
    end = max(end, state.maintenance_until)
    return replace(state, maintenance_until=end, maintenance_span=(start, end))


def end_maintenance(
    state: FillerState, now: int, remaining_schedules: Iterable[MaintenanceSchedule] = ()
) -> FillerState:
    """End the filler's maintenance at `now`, or when the started occurrences of `remaining_schedules` end."""
    end = max([now, *(schedule.started_through for schedule in remaining_schedules)])
    if not state.maintenance_span or state.maintenance_until <= end:
        return state
    span = (min(state.maintenance_span[0], end), end)
    return replace(state, maintenance_until=end if end > now else 0, maintenance_span=span)
