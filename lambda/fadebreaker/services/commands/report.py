"""`report`."""

from itertools import accumulate

from msgspec import json
from msgspec.structs import replace

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import DAY
from fadebreaker.services.commands.filler_lookup import FillerLookup
from fadebreaker.services.commands.fleet_view import FleetView
from fadebreaker.services.commands.requests import ReportRequest, read_end_time, read_start_time
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.report import build_report
from fadebreaker.services.history.report_model import FleetReport

DEFAULT_PERIOD_SECONDS = 30 * DAY
MAX_DAY_COUNT = 366
MAX_RETURNED_FILLER_COUNT = 200
MAX_RETURNED_FILLER_BYTES = 4_000_000  # a Lambda function returns at most 6 MB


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


def get_bounded_report(request: ReportRequest, context: AppContext) -> FleetReport:
    """Return the report with only as many fillers as a Lambda response holds."""
    report = build_requested_report(request, context)
    sizes = accumulate(len(json.encode(each)) for each in report.fillers[:MAX_RETURNED_FILLER_COUNT])
    count = sum(size <= MAX_RETURNED_FILLER_BYTES for size in sizes)
    return replace(report, fillers=report.fillers[:count], fillers_omitted=len(report.fillers) - count)
