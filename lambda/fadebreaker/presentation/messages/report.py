"""The text in the response of `report`: the days that lack data, and why each order is a fade."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from fadebreaker.presentation.phrases import describe_fade
from fadebreaker.services.history.report_model import DayCoverage, DayTotals, FleetReport, ReportedFade


def render_report(report: FleetReport) -> FleetReport:
    fades = [replace(fade, description=_describe_outcome(fade)) for fade in report.faded_orders]
    return replace(report, message=_describe_coverage(report.days), faded_orders=fades)


def _describe_outcome(fade: ReportedFade) -> str:
    if fade.outcome == "unknown":
        return "not filled within its exclusive period; no details were stored"
    return describe_fade(fade)


def _describe_coverage(days: Sequence[DayTotals]) -> str:
    ranges: dict[DayCoverage, list[str]] = {coverage: [] for coverage in DayCoverage}
    for coverage, group in groupby(days, attrgetter("coverage")):
        first, *others = (day.date for day in group)
        ranges[coverage].append(f"{first} to {others[-1]}" if others else first)
    labels = {DayCoverage.NONE: "No data", DayCoverage.PARTIAL: "Partly covered"}
    sentences = [f"{label}: {', '.join(ranges[key])}." for key, label in labels.items() if ranges[key]]
    return " ".join(sentences) or "Every day is fully covered."
