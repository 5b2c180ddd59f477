"""The queue of order outcomes, its dead-letter queue, and the live handler's function."""

from typing import Any

from aws_cdk import Duration
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from fadebreaker_cdk.function import BreakerFunction, FunctionContext
from fadebreaker_cdk.tables import TableAccess

MAX_QUEUE_RETENTION_DAYS = 14
_TIMEOUT_SECONDS = 20
_VISIBILITY_TIMEOUT_SECONDS = 6 * _TIMEOUT_SECONDS  # the ratio that Lambda's guide recommends
_MAX_RECEIVE_COUNT = 10  # a valid message survives an outage of the store of 18 minutes
_MAX_CONCURRENCY = 5  # a new account has 10 in total, and a backlog must leave some for the other functions

_LIVE_ACCESS: TableAccess = {
    "state": ("GetItem", "UpdateItem"),
    "operations": ("BatchGetItem", "Query", "PutItem", "UpdateItem", "ConditionCheckItem"),
    "outcomes": ("Query", "BatchWriteItem"),
    "directory": ("BatchGetItem",),
}


def create_queue(scope: Construct, construct_id: str, key: kms.IKey | None, **options: Any) -> sqs.Queue:
    encryption = sqs.QueueEncryption.KMS if key else sqs.QueueEncryption.SQS_MANAGED
    return sqs.Queue(
        scope, construct_id, encryption=encryption, encryption_master_key=key, enforce_ssl=True, **options
    )


class LiveQueue(Construct):
    def __init__(self, scope: Construct, construct_id: str, context: FunctionContext) -> None:
        super().__init__(scope, construct_id)
        key = context.encryption.key
        self.dead_letter_queue = create_queue(
            self, "DeadLetters", key, retention_period=Duration.days(MAX_QUEUE_RETENTION_DAYS)
        )
        self.queue = create_queue(
            self,
            "Queue",
            key,
            visibility_timeout=Duration.seconds(_VISIBILITY_TIMEOUT_SECONDS),
            dead_letter_queue=sqs.DeadLetterQueue(
                queue=self.dead_letter_queue, max_receive_count=_MAX_RECEIVE_COUNT
            ),
        )
        receive_statement = iam.PolicyStatement(
            actions=["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"],
            resources=[self.queue.queue_arn],
        )
        self.function = BreakerFunction(
            self,
            context,
            handler="live_handler",
            description="Stores order outcomes, and blocks a filler that exceeds the threshold",
            timeout_seconds=_TIMEOUT_SECONDS,
            statements=[
                *context.tables.build_statements(_LIVE_ACCESS),
                context.tables.build_describe_statement(),
                receive_statement,
            ],
        )
        # There is no batching window, so a message is handled as soon as it arrives.
        self.function.add_event_source_mapping(
            "Feed",
            event_source_arn=self.queue.queue_arn,
            batch_size=10,
            max_concurrency=_MAX_CONCURRENCY,
            report_batch_item_failures=True,
        )
