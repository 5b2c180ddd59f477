"""Sends published events to an EventBridge bus."""

from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

import msgspec
lazy from mypy_boto3_events import EventBridgeClient
lazy from mypy_boto3_events.type_defs import PutEventsRequestEntryTypeDef as Entry

from fadebreaker.adapters.aws.clients import translate_aws_errors
from fadebreaker.adapters.publishers.event_schema import PublishedEvent
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.retry import ThrottledError, retry_when_throttled
from fadebreaker.config.notifications import EVENT_SOURCE

MAX_ENTRIES_PER_REQUEST = 10
_RETRYABLE_ERROR_CODES = frozenset({"InternalFailure", "ThrottlingException"})


def put_events(
    client: EventBridgeClient, event_bus: str, events: Sequence[PublishedEvent]
) -> dict[str, list[Entry]]:
    """Return the entries that EventBridge did not accept, by error message.

    All entries share one retry budget, so that an outage cannot exhaust the function's timeout.
    """
    pending_entries = deque(_build_entry(event, event_bus) for event in events)
    failed_entries: dict[str, list[Entry]] = defaultdict(list)

    def put_pending_entries() -> None:
        while batch := list(islice(pending_entries, MAX_ENTRIES_PER_REQUEST)):
            with translate_aws_errors("EventBridge"):
                results = client.put_events(Entries=batch)["Entries"]
            retryable_code = None
            for result in results:  # in the order of `batch`
                entry, code = pending_entries.popleft(), result.get("ErrorCode")
                if code in _RETRYABLE_ERROR_CODES:
                    pending_entries.append(entry)  # last, so that it cannot starve the other entries
                    retryable_code = code
                elif code:
                    failed_entries[f"EventBridge returned {code}"].append(entry)
            if retryable_code:
                raise ThrottledError(f"EventBridge still returned {retryable_code}")

    try:
        retry_when_throttled(put_pending_entries)
    except ServiceUnavailableError as error:
        failed_entries[str(error)] += pending_entries
    return failed_entries


def _build_entry(event: PublishedEvent, event_bus: str) -> Entry:
    return {
        "EventBusName": event_bus,
        "Source": EVENT_SOURCE,
        "DetailType": event.event,
        "Time": datetime.fromtimestamp(event.at, UTC),
        "Detail": msgspec.json.encode(event).decode(),
    }
