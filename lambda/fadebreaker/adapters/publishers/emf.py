"""Writes metrics to the function's log, in CloudWatch's embedded metric format."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from aws_lambda_powertools.metrics.provider.cloudwatch_emf.cloudwatch import AmazonCloudWatchEMFProvider

from fadebreaker.adapters.publishers.filler_series import (
    MAX_FULLY_CHARTED_FLEET,
    FillerPoint,
    is_flagged,
    select_filler_points,
)
from fadebreaker.config.metric_catalog import (
    DIMENSION,
    FLAGGED_FILLER_MESSAGE,
    NAMESPACE,
    Metric,
    list_enabled_metrics,
)
from fadebreaker.config.settings import RuntimeSettings
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.services.sweep.report import FillerReport, RunReport, RunStatus, ShadowReport

type Point = tuple[Metric, float] | FillerPoint


class _CompactEmfProvider(AmazonCloudWatchEMFProvider):
    def serialize_metric_set(self, *arguments: Any, **options: Any) -> Any:
        """Omits the default unit, which every rate has, because these records are most of the log."""
        record = super().serialize_metric_set(*arguments, **options)
        for metric in record["_aws"]["CloudWatchMetrics"][0]["Metrics"]:
            if metric["Unit"] == "None":
                del metric["Unit"]  # type: ignore[misc]
        return record


def emit_metrics(points: Iterable[Point], settings: RuntimeSettings) -> None:
    """Drops the points of metrics that need a feature which `settings` does not enable."""
    enabled_metrics = list_enabled_metrics(settings)
    provider = _CompactEmfProvider(
        namespace=NAMESPACE, default_dimensions={DIMENSION: settings.metrics_service}
    )
    provider.service = ""  # it would be a second dimension, which hides every series from the dashboards
    for metric, value, *filler in points:
        if metric in enabled_metrics:
            name = metric.format_series_name(*filler) if filler else metric.full_name
            provider.add_metric(name, metric.unit, value)
    if provider.metric_set:
        provider.flush_metrics()


def emit_run_metrics(report: RunReport, settings: RuntimeSettings) -> None:
    points = list(iterate_run_points(report, settings))
    emit_metrics(points, settings)
    charted_names = {point[2] for point in points if len(point) == 3}
    flagged = list(filter(is_flagged, report.fillers))
    if not settings.dry_run and any(filler.filler not in charted_names for filler in flagged):
        _log_flagged_fillers(flagged)


def _log_flagged_fillers(fillers: Iterable[FillerReport]) -> None:
    """The dashboard charts these records. One costs about a thousandth of a series.

    Like metrics, they bypass the logger, which would double their size and take 60 microseconds for each.
    """
    records = [
        {
            "message": FLAGGED_FILLER_MESSAGE,
            "filler": filler.filler,
            "chronic_rate": round(filler.chronic_rate or 0, 4),
            "filler_level": filler.level,
            "blocked": int(filler.penalty_until > 0),
        }
        for filler in fillers
    ]
    print(msgspec.json.Encoder().encode_lines(records).decode(), end="")


def iterate_block_points(actions: Sequence[Action]) -> Iterator[Point]:
    yield Metric.NEW_BLOCKS, actions.count(Action.BLOCK)
    yield Metric.EXTENDED_BLOCKS, actions.count(Action.EXTEND)


def iterate_run_points(report: RunReport, settings: RuntimeSettings) -> Iterator[Point]:
    yield from _iterate_health_points(report)
    fillers = report.fillers
    yield from iterate_block_points([filler.action for filler in fillers])
    yield Metric.ACTIVE_BLOCKS, sum(filler.penalty_until > 0 for filler in fillers)
    yield Metric.ACTIVE_CHAIN_BLOCKS, sum(len(filler.chain_blocks) for filler in fillers)
    yield Metric.WITHHELD_BLOCKS, sum(filler.action is Action.WITHHELD for filler in fillers)
    yield Metric.FILLERS_EVALUATED, sum(filler.fade_rate is not None for filler in fillers)
    yield Metric.SATURATED_ADDRESSES, sum(filler.saturated_addresses for filler in fillers)
    yield Metric.ON_PROBATION, sum(filler.is_on_probation for filler in fillers)
    yield Metric.REVOCATIONS, len(report.revoked)
    yield Metric.INCIDENTS, len(report.incidents)
    yield Metric.OPEN_INCIDENTS, sum(incident.open for incident in report.incidents)
    yield from select_filler_points(fillers, settings.charted_fillers)
    if report.shadow:
        yield from _iterate_shadow_points(report.shadow, settings.charted_fillers or MAX_FULLY_CHARTED_FLEET)


def _iterate_shadow_points(shadow: ShadowReport, max_filler_count: int) -> Iterator[Point]:
    yield Metric.SHADOW_FAILED, shadow.error is not None
    if shadow.error is None:
        shadow_only_count = sum(item.shadow_blocked_until > 0 for item in shadow.disagreements)
        yield Metric.SHADOW_ONLY_BLOCKS, shadow_only_count
        yield Metric.ENFORCED_ONLY_BLOCKS, len(shadow.disagreements) - shadow_only_count
    for item in [item for item in shadow.disagreements if item.chain_id is None][:max_filler_count]:
        yield Metric.SHADOW_DISAGREES, 1 if item.shadow_blocked_until else -1, item.filler


def _iterate_health_points(report: RunReport) -> Iterator[Point]:
    health, counts = report.health, report.counts
    assert health
    yield Metric.HEARTBEAT, 1
    yield Metric.STOPPED, report.outcome is RunStatus.STOPPED
    yield Metric.DATA_AGE, health.data_age
    yield Metric.STALLED_CHAINS, len(health.stalled_chains)
    yield Metric.FLEET_FADE_RATE, health.fleet_fade_rate
    yield Metric.READ_ORDERS, counts.read
    yield Metric.PENDING_ORDERS, counts.pending
    yield Metric.UNATTRIBUTED_ORDERS, counts.unattributed
    yield Metric.UNATTRIBUTED_SHARE, health.unattributed_share
    yield Metric.INVALID_ORDERS, counts.invalid
    yield Metric.UNTIMED_ORDERS, health.untimed_count
    yield Metric.UNENFORCED_ORDERS, health.unenforced_orders
    yield Metric.UNANSWERED_ORDERS, health.unanswered_count
    yield Metric.BAD_STATE_ROWS, report.bad_state_rows + health.unreadable_bucket_count
    if health.feed:
        yield Metric.MISSED_OUTCOMES, health.feed.missed_count
        yield Metric.FEED_CLEAN_GAP, health.feed.clean_gap
