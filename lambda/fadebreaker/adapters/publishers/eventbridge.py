"""Sends published events to an EventBridge bus."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import batched
from typing import Any

import msgspec
lazy from mypy_boto3_events import EventBridgeClient

from fadebreaker.adapters.aws.clients import translate_aws_errors
from fadebreaker.adapters.publishers.event_schema import PublishedEvent
from fadebreaker.common.formatting import format_count
from fadebreaker.common.retry import ThrottledError, retry_when_throttled
from fadebreaker.config.notifications import EVENT_SOURCE

_MAX_ENTRIES_PER_REQUEST = 10


def put_events(client: EventBridgeClient, event_bus: str, events: Sequence[PublishedEvent]) -> None:
    """Raises `ServiceUnavailableError` unless EventBridge accepted every event."""
    entries = (
        {
            "EventBusName": event_bus,
            "Source": EVENT_SOURCE,
            "DetailType": event.event,
            "Time": datetime.fromtimestamp(event.at, UTC),
            "Detail": msgspec.json.encode(event).decode(),
        }
        for event in events
    )
    for batch in batched(entries, _MAX_ENTRIES_PER_REQUEST, strict=False):
        retry_when_throttled(partial(_put_pending_entries, client, list(batch)))


def _put_pending_entries(client: EventBridgeClient, pending_entries: list[Any]) -> None:
    """Removes the accepted entries from `pending_entries`. A successful request may reject some."""
    with translate_aws_errors("EventBridge"):
        results = client.put_events(Entries=pending_entries)["Entries"]
    error_codes = [result.get("ErrorCode") for result in results]
    pending_entries[:] = [entry for entry, code in zip(pending_entries, error_codes, strict=True) if code]
    if pending_entries:
        codes = ", ".join(sorted({code for code in error_codes if code}))
        raise ThrottledError(
            f"EventBridge still rejected {format_count(len(pending_entries), 'event')} ({codes})"
        )
