"""Fixes the time of a run, and reads the fleet record that its writes are conditional on."""

from msgspec import Struct

from fadebreaker.services.context import AppContext
from fadebreaker.services.history.reading import read_fleet_record
from fadebreaker.services.records import FleetRecord


class Run(Struct, frozen=True, kw_only=True):
    context: AppContext
    now: int
    cutoff_time: int  # the last deadline that this run may classify
    is_preview: bool  # it decides, but stores nothing
    fleet_record: FleetRecord  # as read at the start
    reads_all_rows: bool = False  # the source may not return an incremental batch
    is_redundant: bool = False  # the last run has already classified every order up to `cutoff_time`

    @property
    def stores_decisions(self) -> bool:
        return not (self.is_preview or self.fleet_record.controls.stop)


def start_run(context: AppContext, is_preview: bool) -> Run:
    now = context.clock()
    fleet_record = read_fleet_record(context)
    return Run(context=context, now=now, cutoff_time=now, is_preview=is_preview, fleet_record=fleet_record)
