"""The Lambda entry points that deliver stored events. They run apart from the sweep, and cannot delay it."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from fadebreaker.adapters.aws.clients import (
    build_client_config,
    create_session,
    translate_aws_errors,
)
from fadebreaker.adapters.publishers.event_schema import PublishedEvent, build_published_event
from fadebreaker.adapters.publishers.eventbridge import put_events
from fadebreaker.adapters.publishers.logs import logger
from fadebreaker.adapters.publishers.notification_text import Notification, build_notification
from fadebreaker.adapters.publishers.slack import post_to_slack
from fadebreaker.adapters.stores.documents import decode_event
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.config.notifications import (
    ENVIRONMENT_VARIABLE,
    FLEET_LOG_PARTITION_KEY,
    NotificationSettings,
)


def stream_handler(event: dict[str, Any], context: object) -> dict[str, int]:
    """Handle records of the operations table's stream. If this raises, Lambda sends them all again."""
    settings = _get_settings()
    events = list(_decode_records(event["Records"], settings))
    put_events(_get_client("events"), settings.event_bus, events)
    if settings.topic_arn and (notification := build_notification(events)):
        _publish_notification(notification, settings)
    return {"published": len(events)}


def slack_handler(event: dict[str, Any], context: object) -> None:
    """Handle a message of the notification topic. If this raises, Lambda retries twice."""
    with translate_aws_errors("the Slack webhook's secret"):
        secret = _get_client("secretsmanager").get_secret_value(
            SecretId=_get_settings().slack_webhook_secret_arn
        )
    for record in event["Records"]:
        message = record["Sns"]
        notification = Notification(subject=message.get("Subject") or "fadebreaker", body=message["Message"])
        post_to_slack(secret.get("SecretString", "").strip(), notification)


def _decode_records(
    records: list[dict[str, Any]], settings: NotificationSettings
) -> Iterator[PublishedEvent]:
    for record in records:
        keys = record["dynamodb"]["Keys"]
        # The event source mapping has the same filter, but records that an operator replays do not pass it.
        if record["eventName"] != "INSERT" or keys["pk"]["S"] != FLEET_LOG_PARTITION_KEY:
            continue
        sort_key, body = keys["sk"]["S"], record["dynamodb"]["NewImage"].get("body", {}).get("S", "")
        if audit_event := decode_event(body):
            yield build_published_event(audit_event, sort_key, settings.deployment)
        else:
            # A retry cannot succeed, and would delay every later event. The body may hold a credential.
            _send_dead_letter({"error": "the stored event cannot be decoded", "sk": sort_key}, settings)


def _publish_notification(notification: Notification, settings: NotificationSettings) -> None:
    try:
        with translate_aws_errors("the notification topic"):
            _get_client("sns").publish(
                TopicArn=settings.topic_arn, Subject=notification.subject, Message=notification.body
            )
    except ServiceUnavailableError as error:
        # Raising would publish the batch to EventBridge again, and delay every later event.
        _send_dead_letter({"error": str(error), **msgspec.structs.asdict(notification)}, settings)


def _send_dead_letter(document: dict[str, str], settings: NotificationSettings) -> None:
    logger.error("delivery failed", cause=document["error"])
    with translate_aws_errors("the dead-letter queue"):
        _get_client("sqs").send_message(
            QueueUrl=settings.dead_letter_queue_url, MessageBody=msgspec.json.encode(document).decode()
        )


@cache
def _get_settings() -> NotificationSettings:
    return msgspec.json.decode(os.environ[ENVIRONMENT_VARIABLE], type=NotificationSettings)


@cache
def _get_client(service: Any) -> Any:
    return create_session().client(service, config=build_client_config(read_timeout=5, attempts=3))
