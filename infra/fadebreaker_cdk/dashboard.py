"""The CloudWatch dashboard. Its annotations come from the policy, and its series from the catalogue."""

from collections.abc import Sequence

from aws_cdk import Aws, Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from constructs import Construct

from fadebreaker.common.formatting import format_duration
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.config.deployment import DeploymentConfig
from fadebreaker.config.metric_catalog import FLAGGED_FILLER_MESSAGE, Metric
from fadebreaker.config.settings import CAPACITY_WARNING_SHARE
from fadebreaker_cdk.alarms import MAX_FEED_GAP, MAX_QUEUE_AGE_SECONDS, Alarms
from fadebreaker_cdk.live_queue import LiveQueue
from fadebreaker_cdk.metrics import MetricBuilder
from fadebreaker_cdk.sweep_function import SweepFunction

_PAGE_WIDTH = 24
_LINES_PER_CHART = 25

type Line = tuple[Metric, str] | tuple[Metric, str, str]  # metric, label and statistic
type Annotation = tuple[float, str]  # value and label


class Dashboard(Construct):
    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        config: DeploymentConfig,
        sweep: SweepFunction,
        live: LiveQueue | None,
        alarms: Alarms,
    ) -> None:
        super().__init__(scope, construct_id)
        self._config, self._policy, self._metrics = config, config.policy, MetricBuilder(config)
        self.page = cloudwatch.Dashboard(
            self,
            "Page",
            dashboard_name=f"{config.stack_name}-{Aws.REGION}",  # names are global to an account
            default_interval=Duration.days(1),
            period_override=cloudwatch.PeriodOverride.INHERIT,
        )
        self._add_summary(alarms)
        self._add_section("Blocks", self._build_block_widgets())
        self._add_section("Incidents and revocations", self._build_incident_widgets())
        self._add_section("Large fleets", [] if config.dry_run else _build_flagged_filler_widgets(sweep))
        self._add_section("Probation", self._build_probation_widgets())
        self._add_section("Shadow policy", self._build_shadow_widgets())
        self._add_section("Live mode", self._build_live_widgets(live) if live else [])
        self._add_section("Health", self._build_health_widgets(sweep))

    def _add_summary(self, alarms: Alarms) -> None:
        config = self._config
        mode = "**Dry run: nothing is enforced.** Evaluating" if config.dry_run else "Enforcing"
        text = f"# {config.stack_name}\n{mode} {_format_code_span(self._policy.name)} every "
        text += format_duration(self._policy.period_seconds)
        text += (
            f", with {_format_code_span(config.shadow_policy.name)} in shadow."
            if config.shadow_policy
            else "."
        )
        self.page.add_widgets(cloudwatch.TextWidget(markdown=text, width=_PAGE_WIDTH, height=2))
        if current_values := self._build_lines(
            (Metric.STOPPED, "STOPPED (1 = blocking nobody)"),
            (Metric.OPEN_INCIDENTS, "Open incidents"),
            (Metric.ACTIVE_BLOCKS, "Fillers blocked"),
            (Metric.ACTIVE_CHAIN_BLOCKS, "Chain blocks"),
            (Metric.FILLERS_EVALUATED, "Fillers evaluated"),
            (Metric.DATA_AGE, "Age of the data"),
        ):
            self.page.add_widgets(
                cloudwatch.SingleValueWidget(title="Now", metrics=current_values, width=_PAGE_WIDTH, height=4)
            )
        # By name, so that the dashboard also deploys to an emulator that skips alarms.
        references = [
            cloudwatch.Alarm.from_alarm_name(self, name, alarms.format_alarm_name(name))
            for name in alarms.by_name
        ]
        self.page.add_widgets(
            cloudwatch.AlarmStatusWidget(title="Alarms", alarms=references, width=_PAGE_WIDTH, height=4)
        )

    def _add_section(self, title: str, widgets: Sequence[cloudwatch.IWidget | None]) -> None:
        if visible_widgets := [widget for widget in widgets if widget]:
            self.page.add_widgets(cloudwatch.TextWidget(markdown=f"## {title}", width=_PAGE_WIDTH, height=1))
            self.page.add_widgets(*visible_widgets)

    def _build_block_widgets(self) -> list[cloudwatch.IWidget | None]:
        policy = self._policy
        threshold = policy.threshold, "Block threshold"
        activity = self._build_lines(
            (Metric.ACTIVE_BLOCKS, "Active"),
            (Metric.NEW_BLOCKS, "New", "Sum"),
            (Metric.LIVE_BLOCKS, "Of those, by the live handler", "Sum"),
            (Metric.EXTENDED_BLOCKS, "Extended", "Sum"),
            (Metric.WITHHELD_BLOCKS, "Withheld by the fleet cap"),
        )
        return [
            _build_chart("Block activity", activity),
            _build_chart(
                "Blocks of a filler on one chain", self._build_lines((Metric.ACTIVE_CHAIN_BLOCKS, "Active"))
            ),
            self._build_filler_chart(
                "Escalation level", Metric.CONSECUTIVE_BLOCKS, (policy.max_level, "Top level")
            ),
            self._build_filler_chart("Fade rate since the window start", Metric.FADE_RATE, threshold),
            self._build_filler_chart(
                "During-block rate of in-flight orders", Metric.DURING_BLOCK_RATE, threshold
            ),
            self._build_filler_chart(
                f"Chronic watchlist (adaptive window: newest {policy.window_orders} orders per address, "
                f"within {format_duration(policy.window_seconds)})",
                Metric.CHRONIC_RATE,
                threshold,
                (policy.watchlist_rate, "Listed from"),
            ),
            _build_chart(
                "Orders won during a block",
                self._build_lines((Metric.UNENFORCED_ORDERS, "Blocks are not enforced if above 0")),
            ),
            _build_chart("Stopped by an operator", self._build_lines((Metric.STOPPED, "Stopped"))),
        ]

    def _build_incident_widgets(self) -> list[cloudwatch.IWidget | None]:
        incidents = self._build_lines((Metric.OPEN_INCIDENTS, "Open"), (Metric.INCIDENTS, "In the window"))
        revocations = self._build_lines((Metric.REVOCATIONS, "Fillers", "Sum"))
        return [_build_chart("Incidents", incidents), _build_chart("Revocations by sweeps", revocations)]

    def _build_probation_widgets(self) -> list[cloudwatch.IWidget | None]:
        policy = self._policy
        start = policy.probation_score, "Probation from"
        long_blocks = policy.long_block_score, f"Blocks of {format_duration(policy.long_block_seconds)} from"
        return [
            _build_chart("Fillers on probation", self._build_lines((Metric.ON_PROBATION, "On probation"))),
            self._build_filler_chart("Probation score", Metric.PROBATION_SCORE, start, long_blocks),
        ]

    def _build_shadow_widgets(self) -> list[cloudwatch.IWidget | None]:
        totals = self._build_lines(
            (Metric.SHADOW_ONLY_BLOCKS, "Blocked only by the shadow policy"),
            (Metric.ENFORCED_ONLY_BLOCKS, "Blocked only by the enforced policy"),
            (Metric.SHADOW_FAILED, "Shadow run failed"),
        )
        disagreement = Metric.SHADOW_DISAGREES
        return [
            _build_chart("Where the policies disagree", totals),
            _build_chart(
                "Who they disagree on (1: only the shadow blocks; -1: only the enforced policy)",
                [self._metrics.build_filler_search(disagreement)]
                if disagreement in self._metrics.enabled_metrics
                else [],
                min_value=-1,
            ),
        ]

    def _build_live_widgets(self, live: LiveQueue) -> list[cloudwatch.IWidget | None]:
        period = self._metrics.period
        delay = self._build_lines((Metric.LIVE_DELAY, "Median", "p50"), (Metric.LIVE_DELAY, "p99", "p99"))
        outcomes = self._build_lines(
            (Metric.LIVE_OUTCOMES, "Live", "Sum"), (Metric.MISSED_OUTCOMES, "Missed, found by a sweep", "Sum")
        )
        gap = self._build_lines((Metric.FEED_CLEAN_GAP, "Highest share missed: fleet, chain or filler"))
        failures = [
            live.dead_letter_queue.metric_approximate_number_of_messages_visible(
                period=period, label="Dead letters"
            ),
            live.function.metric_errors(period=period, label="Failed invocations"),
        ]
        age = live.queue.metric_approximate_age_of_oldest_message(period=period, label="Seconds")
        return [
            _build_chart("Seconds from deadline to decision", delay),
            _build_chart("Outcomes, live against missed", outcomes),
            _build_chart("Clean fills that the feed missed", gap, (MAX_FEED_GAP, "Alarm")),
            _build_chart("Dead letters and failures", failures),
            _build_chart("Oldest message in the queue", [age], (MAX_QUEUE_AGE_SECONDS, "Alarm")),
        ]

    def _build_health_widgets(self, sweep: SweepFunction) -> list[cloudwatch.IWidget | None]:
        policy, period = self._policy, self._metrics.period
        runs = [
            *self._build_lines((Metric.HEARTBEAT, "Finished", "Sum")),
            sweep.function.metric_errors(period=period, label="Failed"),
            sweep.function.metric_throttles(period=period, label="Throttled"),
        ]
        duration = sweep.function.metric_duration(period=period, statistic="Maximum", label="Milliseconds")
        incomplete_orders = self._build_lines(
            (Metric.PENDING_ORDERS, "Pending"),
            (Metric.UNANSWERED_ORDERS, "Unanswered by the order service"),
            (Metric.UNATTRIBUTED_ORDERS, "Unattributed"),
            (Metric.INVALID_ORDERS, "Invalid"),
            (Metric.UNTIMED_ORDERS, "Untimed, counted as clean"),
        )
        warnings = self._build_lines(
            (Metric.STALLED_CHAINS, "Stalled chains"),
            (Metric.BAD_STATE_ROWS, "Bad state rows"),
            (Metric.SATURATED_ADDRESSES, "Saturated addresses"),
        )
        order_limit = int(CAPACITY_WARNING_SHARE * self._config.max_order_count)
        alarmed = [
            ("Orders in the window", Metric.READ_ORDERS, order_limit),
            ("Seconds that the source is behind", Metric.DATA_AGE, policy.stale_data_seconds),
            ("Fleet-wide fade rate, last loaded hour", Metric.FLEET_FADE_RATE, policy.fleet_fade_rate),
            ("Share of orders unattributed", Metric.UNATTRIBUTED_SHARE, policy.unattributed_share),
        ]
        return [
            _build_chart("Sweeps", runs),
            _build_chart("Longest run", [duration], (self._config.sweep_timeout_seconds * 1000, "Timeout")),
            *(
                _build_chart(title, self._build_lines((metric, title)), (limit, "Alarm"))
                for title, metric, limit in alarmed
            ),
            _build_chart("Orders that could not be fully evaluated", incomplete_orders),
            _build_chart("Warnings", warnings),
        ]

    def _build_lines(self, *lines: Line) -> list[cloudwatch.IMetric]:
        """Omits the metrics that this configuration does not emit."""
        return [
            self._metrics.build_metric(*line) for line in lines if line[0] in self._metrics.enabled_metrics
        ]

    def _build_filler_chart(
        self, title: str, metric: Metric, *annotations: Annotation
    ) -> cloudwatch.IWidget | None:
        if metric not in self._metrics.enabled_metrics:
            return None
        search = self._metrics.build_filler_search(metric, limit=_LINES_PER_CHART)
        return _build_chart(f"{title}: highest {_LINES_PER_CHART}", [search], *annotations)


def _build_flagged_filler_widgets(sweep: SweepFunction) -> list[cloudwatch.IWidget | None]:
    """These read the log, which lists every blocked or watchlisted filler if one of them has no series."""
    views = [
        (
            "Peak chronic rate of every blocked or watchlisted filler",
            "",
            cloudwatch.LogQueryVisualizationType.BAR,
        ),
        (
            "Every blocked or watchlisted filler",
            ", max(filler_level) as peak_level, sum(blocked) as blocked_runs",
            cloudwatch.LogQueryVisualizationType.TABLE,
        ),
    ]
    return [
        cloudwatch.LogQueryWidget(
            title=f"{title} (empty if all have series)",
            log_group_names=[sweep.function.log_group.log_group_name],
            query_lines=[
                f'filter message = "{FLAGGED_FILLER_MESSAGE}"',
                f"stats max(chronic_rate) as peak_chronic_rate{extra_columns} by filler",
                "sort peak_chronic_rate desc",
                "limit 10000",
            ],
            view=view,
            width=_PAGE_WIDTH // 2,
        )
        for title, extra_columns, view in views
    ]


def _build_chart(
    title: str, lines: Sequence[cloudwatch.IMetric], *annotations: Annotation, min_value: int = 0
) -> cloudwatch.IWidget | None:
    if not lines:
        return None
    return cloudwatch.GraphWidget(
        title=title,
        left=lines,
        left_annotations=[
            cloudwatch.HorizontalAnnotation(value=value, label=label) for value, label in annotations
        ],
        left_y_axis=cloudwatch.YAxisProps(min=min_value, show_units=False),
        width=_PAGE_WIDTH // 2,
    )


def _format_code_span(text: str) -> str:
    """In a code span, Markdown leaves a name as it is."""
    return "`" + escape_control_characters(text).replace("`", "'") + "`"
