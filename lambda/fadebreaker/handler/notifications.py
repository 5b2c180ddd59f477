"""The Lambda entry points that deliver stored events. They run apart from the sweep, and cannot delay it."""

import os
from functools import cache
from itertools import batched
from typing import Any

import msgspec

from fadebreaker.adapters.aws.clients import (
    build_client_config,
    create_client,
    create_session,
    translate_aws_errors,
)
from fadebreaker.adapters.publishers.event_schema import PublishedEvent, build_published_event
from fadebreaker.adapters.publishers.eventbridge import MAX_ENTRIES_PER_REQUEST, put_events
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

type DeadLetter = dict[str, object]  # always has "error"


def stream_handler(event: dict[str, Any], context: object) -> dict[str, int]:
    """Handle records of the operations table's stream.

    A failed delivery becomes a dead letter. Raising would make Lambda repeat the batch on every channel,
    and delay all later events.
    """
    settings = _get_settings()
    events, dead_letters = _decode_records(event["Records"], settings.deployment)
    notification = build_notification(events, includes_warnings=settings.notify_near_threshold)
    if settings.topic_arn and notification:
        dead_letters += _publish_notification(notification, settings.topic_arn)
    failed_entries = put_events(_get_client("events"), settings.event_bus, events)
    for error_message, entries in failed_entries.items():
        for batch in batched(entries, MAX_ENTRIES_PER_REQUEST, strict=False):  # one request replays each
            dead_letters.append({"error": error_message, "Entries": batch})
    for dead_letter in dead_letters:
        _send_dead_letter(dead_letter, settings.dead_letter_queue_url)
    return {"published": len(events) - sum(map(len, failed_entries.values()))}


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
    records: list[dict[str, Any]], deployment: str
) -> tuple[list[PublishedEvent], list[DeadLetter]]:
    events: list[PublishedEvent] = []
    dead_letters: list[DeadLetter] = []
    for record in records:
        keys = record["dynamodb"]["Keys"]
        # The event source mapping has the same filter, but records that an operator replays do not pass it.
        if record["eventName"] != "INSERT" or keys["pk"]["S"] != FLEET_LOG_PARTITION_KEY:
            continue
        sort_key, body = keys["sk"]["S"], record["dynamodb"]["NewImage"].get("body", {}).get("S", "")
        if audit_event := decode_event(body):
            events.append(build_published_event(audit_event, sort_key, deployment))
        else:  # without `body`, which may hold a credential
            dead_letters.append({"error": "the stored event cannot be decoded", "sk": sort_key})
    return events, dead_letters


def _publish_notification(notification: Notification, topic_arn: str) -> list[DeadLetter]:
    try:
        with translate_aws_errors("the notification topic"):
            _get_client("sns").publish(
                TopicArn=topic_arn, Subject=notification.subject, Message=notification.body
            )
    except ServiceUnavailableError as error:
        return [{"error": str(error), **msgspec.structs.asdict(notification)}]
    return []


def _send_dead_letter(dead_letter: DeadLetter, queue_url: str) -> None:
    logger.error("delivery failed", cause=dead_letter["error"])
    with translate_aws_errors("the dead-letter queue"):
        _get_client("sqs").send_message(
            QueueUrl=queue_url, MessageBody=msgspec.json.encode(dead_letter).decode()
        )


@cache
def _get_settings() -> NotificationSettings:
    return msgspec.json.decode(os.environ[ENVIRONMENT_VARIABLE], type=NotificationSettings)


@cache
def _get_client(service: Any) -> Any:
    return create_client(create_session(), service, build_client_config(read_timeout=5, attempts=3))
