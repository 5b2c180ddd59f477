"""Delivers stored events from the operations table's stream to EventBridge, email and Slack."""

import msgspec
from aws_cdk import Duration, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_event_sources as event_sources
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sns_subscriptions as subscriptions
from constructs import Construct

from fadebreaker.config.notifications import (
    ENVIRONMENT_VARIABLE,
    EVENT_SOURCE,
    FLEET_LOG_PARTITION_KEY,
    NotificationSettings,
)
from fadebreaker_cdk.function import BreakerFunction, FunctionContext, acknowledge_finding
from fadebreaker_cdk.live_queue import MAX_QUEUE_RETENTION_DAYS, create_queue

_BATCHING_WINDOW_SECONDS = 20  # collects the transactions of one run into one message
_BATCH_SIZE = 1000
_MAX_RECORD_AGE_HOURS = 6  # the stream keeps a record for 24, which leaves time to replay it
_STREAM_ACTIONS = ("DescribeStream", "GetRecords", "GetShardIterator")


class EventDelivery(Construct):
    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        context: FunctionContext,
        event_bus: events.IEventBus | None,
    ) -> None:
        super().__init__(scope, construct_id)
        self._context, config = context, context.config
        # Not under the customer-managed key, whose policy would have to admit SNS.
        self.dead_letter_queue = create_queue(
            self, "DeadLetters", None, retention_period=Duration.days(MAX_QUEUE_RETENTION_DAYS)
        )
        acknowledge_finding(self.dead_letter_queue, "SQS3", "This is a dead-letter queue.")
        self.topic = (
            self._create_topic() if config.notification_emails or config.slack_webhook_secret_arn else None
        )
        default_bus_arn = Stack.of(self).format_arn(service="events", resource="event-bus/default")
        event_bus_arn = event_bus.event_bus_arn if event_bus else default_bus_arn
        settings = NotificationSettings(
            deployment=config.stack_name,
            event_bus=event_bus_arn,
            dead_letter_queue_url=self.dead_letter_queue.queue_url,
            topic_arn=self.topic.topic_arn if self.topic else None,
            slack_webhook_secret_arn=config.slack_webhook_secret_arn,
            notify_near_threshold=config.notify_near_threshold,
        )
        self._environment = {ENVIRONMENT_VARIABLE: msgspec.json.encode(settings).decode()}
        self.function = self._create_stream_function(event_bus_arn)
        if self.topic and config.slack_webhook_secret_arn:
            self._subscribe_slack(self.topic, config.slack_webhook_secret_arn)

    def _create_topic(self) -> sns.Topic:
        topic = sns.Topic(self, "Topic", enforce_ssl=True, master_key=self._context.encryption.key)
        for address in self._context.config.notification_emails:
            topic.add_subscription(
                subscriptions.EmailSubscription(address, dead_letter_queue=self.dead_letter_queue)
            )
        return topic

    def _create_stream_function(self, event_bus_arn: str) -> BreakerFunction:
        stream_arn = self._context.tables.operations.table_stream_arn
        assert stream_arn
        statements = [
            iam.PolicyStatement(
                actions=[f"dynamodb:{action}" for action in _STREAM_ACTIONS], resources=[stream_arn]
            ),
            iam.PolicyStatement(
                actions=["events:PutEvents"],
                resources=[event_bus_arn],
                conditions={"ForAllValues:StringEquals": {"events:source": EVENT_SOURCE}},
            ),
        ]
        if self.topic:
            statements.append(iam.PolicyStatement(actions=["sns:Publish"], resources=[self.topic.topic_arn]))
        function = BreakerFunction(
            self,
            self._context,
            handler="notifications.stream_handler",
            description="Publishes stored events to EventBridge, and their summary to the notification topic",
            timeout_seconds=60,
            statements=statements,
            environment=self._environment,
        )
        function.allow_all_resources(["dynamodb:ListStreams"], "ListStreams accepts no resource ARN.")
        fleet_log_inserts = {
            "eventName": ["INSERT"],
            "dynamodb": {"Keys": {"pk": {"S": [FLEET_LOG_PARTITION_KEY]}}},
        }
        function.add_event_source_mapping(
            "Stream",
            event_source_arn=stream_arn,
            starting_position=lambda_.StartingPosition.TRIM_HORIZON,  # LATEST can miss records at creation
            filters=[lambda_.FilterCriteria.filter(fleet_log_inserts)],
            batch_size=_BATCH_SIZE,
            max_batching_window=Duration.seconds(_BATCHING_WINDOW_SECONDS),
            max_record_age=Duration.hours(_MAX_RECORD_AGE_HOURS),
            on_failure=event_sources.SqsDlq(self.dead_letter_queue),  # this also grants sqs:SendMessage
        )
        return function

    def _subscribe_slack(self, topic: sns.Topic, secret_arn: str) -> None:
        function = BreakerFunction(
            Construct(self, "Slack"),
            self._context,
            handler="notifications.slack_handler",
            description="Posts the notification topic's messages to Slack",
            timeout_seconds=30,
            statements=[
                iam.PolicyStatement(actions=["secretsmanager:GetSecretValue"], resources=[secret_arn])
            ],
            environment=self._environment,
            dead_letter_queue=self.dead_letter_queue,
        )
        topic.add_subscription(
            subscriptions.LambdaSubscription(function, dead_letter_queue=self.dead_letter_queue)
        )
