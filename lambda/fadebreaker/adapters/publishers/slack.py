"""Posts a notification to a Slack incoming webhook. The URL is a secret, so no error includes it."""

import html
import json
import logging
from bisect import bisect_right

import urllib3

from fadebreaker.adapters.publishers.event_schema import truncate_text
from fadebreaker.adapters.publishers.notification_text import Notification
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.config.validation import is_secure_url

_TIMEOUT_SECONDS = 5
# Of the sections' JSON. Slack does not document a total, but returns `msg_blocks_too_long` near 13,200.
_MAX_SECTIONS_LENGTH = 11_000

logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # its records include the URL's path


def build_slack_payload(notification: Notification) -> dict[str, object]:
    """Slack applies no markup, mention or link to a `plain_text` object."""
    lines = [line for line in notification.body.split("\n") if line]
    return {
        "text": html.escape(notification.subject, quote=False),  # for push notifications
        "blocks": [
            _build_block("header", notification.subject),
            *(_build_section(line, _MAX_SECTIONS_LENGTH // len(lines)) for line in lines),
        ],
    }


def _build_section(line: str, max_json_length: int) -> dict[str, object]:
    """Truncates `line` if necessary. Escaping makes a character up to 12 times as long."""

    def build_truncated_section(length: int) -> dict[str, object]:
        return _build_block("section", truncate_text(line, length))

    overlong_length = bisect_right(
        range(len(line) + 1),
        max_json_length,
        key=lambda length: len(json.dumps(build_truncated_section(length))),
        lo=3,  # the ellipsis
    )
    return build_truncated_section(overlong_length - 1)


def _build_block(block_type: str, text: str) -> dict[str, object]:
    escaped = html.escape(text, quote=False)  # Slack's control characters are exactly &, < and >
    return {"type": block_type, "text": {"type": "plain_text", "text": escaped, "emoji": False}}


def post_to_slack(webhook_url: str, notification: Notification) -> None:
    if not is_secure_url(webhook_url):
        raise InvalidInputError("the secret in slack_webhook_secret_arn must contain only an https:// URL")
    payload = build_slack_payload(notification)
    try:
        reply = urllib3.request("POST", webhook_url, json=payload, timeout=_TIMEOUT_SECONDS, retries=False)
    except urllib3.exceptions.HTTPError as error:
        raise ServiceUnavailableError(f"the request to Slack failed: {type(error).__name__}") from None
    if reply.status != 200:
        raise ServiceUnavailableError(f"Slack rejected the message with HTTP status {reply.status}")
