"""EventBridge and the notification topic fail independently, and an undelivered event is dead-lettered."""

import json
from collections import Counter

import pytest
import stamina
from botocore.exceptions import ClientError
from msgspec.structs import replace

from fadebreaker.adapters.stores.documents import encode_document
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.config.notifications import NotificationSettings
from fadebreaker.domain.events import AuditEvent
from fadebreaker.handler import notifications
from tests.support.factories import NOW

FILLERS = [f"filler-{index}" for index in range(23)]
# From the API reference of PutEventsResultEntry.
RETRYABLE_CODES = ["InternalFailure", "ThrottlingException"]
PERMANENT_CODES = [
    "AccessDeniedException",
    "InvalidAccountIdException",
    "InvalidArgument",
    "MalformedDetail",
    "RedactionFailure",
    "NotAuthorizedForSourceException",
    "NotAuthorizedForDetailTypeException",
]


def get_filler(entry):
    return json.loads(entry["Detail"])["filler"]


class FakeServices:
    """The EventBridge, SNS and SQS clients."""

    def __init__(self):
        self.error_codes = {}  # filler: the code of each successive attempt
        self.denied_operations = set()
        self.attempt_counts = Counter()
        self.accepted_fillers, self.subjects, self.dead_letters = [], [], []

    def _authorize_operation(self, operation):
        if operation in self.denied_operations:
            raise ClientError({"Error": {"Code": "AccessDeniedException"}}, operation)

    def put_events(self, Entries):
        assert 1 <= len(Entries) <= 10
        self._authorize_operation("PutEvents")
        results = []
        for filler in map(get_filler, Entries):
            self.attempt_counts[filler] += 1
            if codes := self.error_codes.get(filler):
                results.append({"ErrorCode": codes.pop(0)})
            else:
                results.append({"EventId": "1"})
                self.accepted_fillers.append(filler)
        return {"Entries": results}

    def publish(self, Subject, **_):
        self._authorize_operation("Publish")
        self.subjects.append(Subject)

    def send_message(self, MessageBody, **_):
        self._authorize_operation("SendMessage")
        self.dead_letters.append(json.loads(MessageBody))

    def list_dead_lettered_fillers(self):
        return [get_filler(entry) for letter in self.dead_letters for entry in letter["Entries"]]


@pytest.fixture
def services(monkeypatch):
    services = FakeServices()
    settings = NotificationSettings(
        deployment="prod", event_bus="default", dead_letter_queue_url="queue", topic_arn="topic"
    )
    monkeypatch.setattr(notifications, "_get_client", lambda service: services)
    monkeypatch.setattr(notifications, "_get_settings", lambda: settings)
    with stamina.set_testing(True, attempts=5):
        yield services


def deliver_events(event_type="block"):
    events = [
        AuditEvent(at=NOW, event=event_type, by="sweep", reason="", filler=filler) for filler in FILLERS
    ]
    records = [
        {
            "eventName": "INSERT",
            "dynamodb": {
                "Keys": {"pk": {"S": "log"}, "sk": {"S": event.filler}},
                "NewImage": {"body": {"S": encode_document(event)}},
            },
        }
        for event in events
    ]
    return notifications.stream_handler({"Records": records}, None)


@pytest.mark.parametrize("code", RETRYABLE_CODES)
def test_only_entry_with_retryable_error_is_sent_again(services, code):
    services.error_codes = {"filler-1": [code, code], "filler-22": [code]}

    assert deliver_events() == {"published": 23}

    assert sorted(services.accepted_fillers) == sorted(FILLERS)
    assert services.dead_letters == []


@pytest.mark.parametrize("code", PERMANENT_CODES + RETRYABLE_CODES)
def test_rejected_entry_is_dead_lettered_and_everything_else_is_delivered(services, code):
    services.error_codes = {"filler-3": [code] * 100}

    result = deliver_events()

    assert result == {"published": 22}
    assert sorted([*services.accepted_fillers, "filler-3"]) == sorted(FILLERS)
    assert services.list_dead_lettered_fillers() == ["filler-3"]
    assert code in services.dead_letters[0]["error"]
    assert (services.attempt_counts["filler-3"] > 1) == (code in RETRYABLE_CODES)
    assert services.subjects == ["prod: 23 blocks"]


def test_failed_request_dead_letters_replayable_entries_and_still_notifies(services):
    services.denied_operations = {"PutEvents"}

    assert deliver_events() == {"published": 0}

    assert services.subjects == ["prod: 23 blocks"]
    services.denied_operations.clear()
    for letter in services.dead_letters:
        services.put_events(Entries=letter["Entries"])
    assert services.accepted_fillers == FILLERS


def test_topic_failure_does_not_affect_eventbridge(services):
    services.denied_operations = {"Publish"}

    assert deliver_events() == {"published": 23}

    assert [letter["subject"] for letter in services.dead_letters] == ["prod: 23 blocks"]


@pytest.mark.parametrize("operation", ["PutEvents", "Publish"])
def test_dead_letter_failure_raises_after_other_channel_has_delivered(services, operation):
    services.denied_operations = {operation, "SendMessage"}

    with pytest.raises(ServiceUnavailableError, match="dead-letter queue"):
        deliver_events()

    assert services.accepted_fillers if operation == "Publish" else services.subjects


@pytest.mark.parametrize("is_requested", [False, True])
def test_warning_always_reaches_bus_but_topic_only_on_request(services, monkeypatch, is_requested):
    settings = replace(notifications._get_settings(), notify_near_threshold=is_requested)
    monkeypatch.setattr(notifications, "_get_settings", lambda: settings)

    deliver_events("near-threshold")

    assert services.accepted_fillers == FILLERS
    assert services.subjects == (["prod: 23 warnings"] if is_requested else [])
