"""The read-only AWS calls of `doctor`. Each creates its client, so that a failure affects one check."""

from functools import cached_property

lazy from botocore.session import Session
lazy from mypy_boto3_dynamodb import DynamoDBClient
lazy from mypy_boto3_sns import SNSClient

from fadebreaker.adapters.aws.clients import build_client_config, create_client, translate_aws_errors
from fadebreaker.adapters.aws.table_inspection import find_table_error
from fadebreaker.common.errors import InvalidInputError

_CLIENT_CONFIG = build_client_config(attempts=2)


class AwsAccount:
    def __init__(self, session: Session) -> None:
        self._session = session

    @cached_property
    def dynamodb(self) -> DynamoDBClient:
        with translate_aws_errors("DynamoDB"):
            client: DynamoDBClient = create_client(self._session, "dynamodb", _CLIENT_CONFIG)
            return client

    def describe_caller(self) -> str:
        if not (region := self._session.get_config_variable("region")):
            raise InvalidInputError("no AWS region is set")
        with translate_aws_errors("STS"):
            identity = create_client(self._session, "sts", _CLIENT_CONFIG).get_caller_identity()
        return f"{identity['Arn']} in {region}"

    def find_table_error(self, role: str, name: str) -> str | None:
        return find_table_error(self.dynamodb, role, name)

    def count_subscriptions(self, topic_arn: str) -> tuple[int, int]:
        with translate_aws_errors(f"SNS topic {topic_arn}"):
            client: SNSClient = create_client(self._session, "sns", _CLIENT_CONFIG, topic_arn.split(":")[3])
            pages = client.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic_arn)
            arns = [
                subscription["SubscriptionArn"] for page in pages for subscription in page["Subscriptions"]
            ]
        # An unconfirmed subscription has "PendingConfirmation" in place of its ARN.
        return sum(arn.startswith("arn:") for arn in arns), arns.count("PendingConfirmation")
