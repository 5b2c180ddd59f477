"""`report`."""

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY
from fadebreaker.services.commands.arguments import (
    ChainId,
    FillerName,
    TimeValue,
    read_end_time,
    read_start_time,
)
from fadebreaker.services.commands.base import Request
from fadebreaker.services.commands.filler_lookup import FillerLookup
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.report import build_report
from fadebreaker.services.history.report_model import FleetReport

DEFAULT_PERIOD_SECONDS = 30 * DAY
MAX_DAY_COUNT = 366


class ReportRequest(Request, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    since: TimeValue | None = None
    until: TimeValue | None = None
    filler: FillerName | None = None
    chain_id: ChainId | None = None


def build_requested_report(request: ReportRequest, context: AppContext) -> FleetReport:
    now = context.clock()
    until = now if request.until is None else min(now, read_end_time("until", request.until, now))
    since = until + 1 - DEFAULT_PERIOD_SECONDS
    if request.since is not None:
        since = read_start_time("since", request.since, now)
    if not 0 <= until - since <= MAX_DAY_COUNT * DAY:
        raise InvalidInputError(
            f"report: --since ({format_timestamp(since)}) must be before the end of the period "
            f"({format_timestamp(until)}), by at most {MAX_DAY_COUNT} days"
        )
    filler = None
    if request.filler is not None:
        [filler] = FillerLookup(FleetView(context)).find_fillers([request.filler], read_only=True)
    return build_report(context, since=since, until=until, filler=filler, chain_id=request.chain_id)
