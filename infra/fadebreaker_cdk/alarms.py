"""The alarms that apply to a configuration, and the topic that they notify."""

from math import ceil

from aws_cdk import ArnFormat, Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sns_subscriptions as subscriptions
from aws_cdk.aws_cloudwatch import ComparisonOperator, TreatMissingData
from constructs import Construct

from fadebreaker.common.formatting import format_duration
from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.config.deployment import DeploymentConfig
from fadebreaker.config.metric_catalog import Metric
from fadebreaker.config.settings import CAPACITY_WARNING_SHARE
from fadebreaker_cdk.event_delivery import EventDelivery
from fadebreaker_cdk.live_queue import LiveQueue
from fadebreaker_cdk.metrics import MetricBuilder
from fadebreaker_cdk.sweep_function import SweepFunction

MAX_FEED_GAP = 0.1
MAX_QUEUE_AGE_SECONDS = 5 * MINUTE
_QUEUE_PERIOD_MINUTES = 5


class Alarms(Construct):
    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        config: DeploymentConfig,
        sweep: SweepFunction,
        live: LiveQueue | None,
        delivery: EventDelivery | None,
    ) -> None:
        super().__init__(scope, construct_id)
        self._config, self._metrics = config, MetricBuilder(config)
        self.by_name: dict[str, cloudwatch.Alarm] = {}
        # Imported by ARN, so that the subscriptions belong to this scope and not to the caller's topic.
        topic_arn = config.alarm_topic_arn
        self.topic = sns.Topic.from_topic_arn(self, "Topic", topic_arn) if topic_arn else self._create_topic()
        for address in config.alarm_emails:
            self.topic.add_subscription(subscriptions.EmailSubscription(address))
        self._add_run_alarms(sweep)
        self._add_sweep_alarms()
        if live:
            self._add_live_alarms(live)
        if delivery:
            self._add_delivery_alarms(delivery)

    def _create_topic(self) -> sns.ITopic:
        # Not encrypted: CloudWatch cannot publish unless the key's policy admits it, and fails silently.
        topic = sns.Topic(self, "Topic", enforce_ssl=True)
        alarm_arn_pattern = Stack.of(self).format_arn(
            service="cloudwatch",
            resource="alarm",
            resource_name=f"{self._config.stack_name}-*",
            arn_format=ArnFormat.COLON_RESOURCE_NAME,
        )
        # `enforce_ssl` replaces the topic's default policy, which is what allows CloudWatch to publish.
        topic.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                actions=["sns:Publish"],
                resources=[topic.topic_arn],
                conditions={"ArnLike": {"aws:SourceArn": alarm_arn_pattern}},
            )
        )
        return topic

    def _add_run_alarms(self, sweep: SweepFunction) -> None:
        policy = self._config.policy
        self._add_alarm(
            "failed-runs",
            f"Sweeps failed in two of the last three periods of {format_duration(policy.interval_seconds)}.",
            sweep.function.metric_errors(period=self._metrics.period),
            threshold=policy.interval_seconds // policy.period_seconds // 2,  # half of a period's runs
            period_count=3,
            breach_count=2,
        )
        self._add_alarm(
            "slow-runs",
            f"A sweep took over {CAPACITY_WARNING_SHARE:.0%} of its timeout.",
            sweep.function.metric_duration(period=self._metrics.period, statistic="Maximum"),
            threshold=CAPACITY_WARNING_SHARE * self._config.sweep_timeout_seconds * 1000,
            anchor="near-capacity",
        )
        self._add_gauge_alarm(
            "near-capacity",
            f"A sweep read over {CAPACITY_WARNING_SHARE:.0%} of the {self._config.max_order_count:,} orders "
            "that its memory and timeout allow.",
            Metric.READ_ORDERS,
            threshold=int(CAPACITY_WARNING_SHARE * self._config.max_order_count),
        )
        # Without FILL, CloudWatch searches further back for data points before it counts a gap.
        finished_runs = cloudwatch.MathExpression(
            expression="FILL(runs, 0)",
            using_metrics={"runs": self._metrics.build_metric(Metric.HEARTBEAT, statistic="Sum")},
            period=Duration.seconds(policy.period_seconds),
            label="Finished sweeps",
        )
        self._add_alarm(
            "silence",
            f"No sweep has finished for {format_duration(policy.silence_seconds)}.",
            finished_runs,
            threshold=1,
            comparison=ComparisonOperator.LESS_THAN_THRESHOLD,
            period_count=ceil(policy.silence_seconds / policy.period_seconds),
            missing_data=TreatMissingData.BREACHING,
        )

    def _add_sweep_alarms(self) -> None:
        policy = self._config.policy
        stale = format_duration(policy.stale_data_seconds)
        self._add_gauge_alarm(
            "incident",
            "Most active fillers are fading at once. The breaker is not scoring those fades.",
            Metric.OPEN_INCIDENTS,
        )
        self._add_gauge_alarm(
            "stale-data",
            f"The source is over {stale} behind, so newer orders are not evaluated from it.",
            Metric.DATA_AGE,
            threshold=policy.stale_data_seconds,
        )
        self._add_gauge_alarm(
            "stalled-chain",
            "One chain's outcomes have stopped arriving, so its orders stay pending.",
            Metric.STALLED_CHAINS,
        )
        self._add_gauge_alarm(
            "fleet-cap",
            f"A block was withheld, since at most {policy.fleet_cap:.0%} of fillers may be blocked at once.",
            Metric.WITHHELD_BLOCKS,
        )
        self._add_gauge_alarm(
            "blocks-not-enforced",
            "Blocked fillers are still winning orders, so the quoting service is not enforcing blocks.",
            Metric.UNENFORCED_ORDERS,
        )
        self._add_gauge_alarm(
            "fleet-wide-fading",
            f"Over {policy.fleet_fade_rate:.0%} of the last loaded hour's orders faded, across all fillers.",
            Metric.FLEET_FADE_RATE,
            threshold=policy.fleet_fade_rate,
        )
        self._add_gauge_alarm(
            "unattributed-orders",
            f"Over {policy.unattributed_share:.0%} of orders come from addresses that the directory lacks, "
            "and count against nobody.",
            Metric.UNATTRIBUTED_SHARE,
            threshold=policy.unattributed_share,
        )
        self._add_gauge_alarm("bad-rows", "Some source rows could not be parsed.", Metric.INVALID_ORDERS)
        self._add_gauge_alarm(
            "bad-state",
            "A filler's stored row has an unreadable value, or an implausible time.",
            Metric.BAD_STATE_ROWS,
        )
        self._add_gauge_alarm(
            "left-stopped",
            "The breaker has been stopped for an hour, and blocks nobody until it is resumed.",
            Metric.STOPPED,
            period_count=ceil(HOUR / policy.interval_seconds),
        )
        self._add_gauge_alarm(
            "order-service-down",
            "The order service left orders unanswered in every run of three periods, and they stay pending.",
            Metric.UNANSWERED_ORDERS,
            period_count=3,
        )
        self._add_gauge_alarm(
            "feed-gap",
            f"The feed missed over {MAX_FEED_GAP:.0%} of the clean fills of the fleet, a chain or a filler.",
            Metric.FEED_CLEAN_GAP,
            threshold=MAX_FEED_GAP,
        )
        self._add_gauge_alarm(
            "shadow-failed",
            "The shadow policy's run failed. Enforcement is unaffected.",
            Metric.SHADOW_FAILED,
        )

    def _add_live_alarms(self, live: LiveQueue) -> None:
        period = Duration.minutes(_QUEUE_PERIOD_MINUTES)
        self._add_alarm(
            "dead-letters",
            "Order outcomes could not be handled, and wait in the dead-letter queue.",
            live.dead_letter_queue.metric_approximate_number_of_messages_visible(period=period),
        )
        self._add_alarm(
            "live-lane-stuck",
            f"A message has waited in the queue for over {format_duration(MAX_QUEUE_AGE_SECONDS)}.",
            live.queue.metric_approximate_age_of_oldest_message(period=period),
            threshold=MAX_QUEUE_AGE_SECONDS,
        )
        # SQS excludes a message from that age after it has failed three times.
        self._add_alarm(
            "live-lane-errors",
            "The live handler has been failing for ten minutes.",
            live.function.metric_errors(period=period),
            period_count=2,
            anchor="live-lane-stuck",
        )

    def _add_delivery_alarms(self, delivery: EventDelivery) -> None:
        period = Duration.minutes(_QUEUE_PERIOD_MINUTES)
        self._add_alarm(
            "notification-dead-letters",
            "An event or a notification was not delivered, and waits in the dead-letter queue.",
            delivery.dead_letter_queue.metric_approximate_number_of_messages_visible(period=period),
            anchor="notifications-failing",
        )
        self._add_alarm(
            "notification-errors",
            "The function that publishes events has been failing for ten minutes.",
            delivery.function.metric_errors(period=period),
            period_count=2,
            anchor="notifications-failing",
        )

    def _add_gauge_alarm(
        self, name: str, description: str, metric: Metric, *, threshold: float = 0, period_count: int = 1
    ) -> None:
        """With `period_count` above 1, every run in those periods must exceed `threshold`."""
        if metric in self._metrics.enabled_metrics:
            self._add_alarm(
                name,
                description,
                self._metrics.build_metric(metric, statistic="Minimum" if period_count > 1 else "Maximum"),
                threshold=threshold,
                period_count=period_count,
                missing_data=TreatMissingData.IGNORE,  # a missed run keeps the state, and raises `silence`
            )

    def _add_alarm(
        self,
        name: str,
        description: str,
        metric: cloudwatch.IMetric,
        *,
        threshold: float = 0,
        comparison: ComparisonOperator = ComparisonOperator.GREATER_THAN_THRESHOLD,
        period_count: int = 1,
        breach_count: int | None = None,
        missing_data: TreatMissingData = TreatMissingData.NOT_BREACHING,
        anchor: str | None = None,
    ) -> None:
        self.by_name[name] = alarm = cloudwatch.Alarm(
            self,
            name,
            alarm_name=self.format_alarm_name(name),
            alarm_description=f"{description} See docs/runbook.md#{anchor or name}",
            metric=metric,
            threshold=threshold,
            comparison_operator=comparison,
            evaluation_periods=period_count,
            datapoints_to_alarm=breach_count,
            treat_missing_data=missing_data,
        )
        alarm.add_alarm_action(actions.SnsAction(self.topic))
        alarm.add_ok_action(actions.SnsAction(self.topic))

    def format_alarm_name(self, name: str) -> str:
        return f"{self._config.stack_name}-{name}"
