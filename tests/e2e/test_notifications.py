"""From a stored event to EventBridge, the notification topic and Slack, with the real bundle."""

import json
import time
from types import SimpleNamespace

import pytest
from jsonschema import validate

from fadebreaker.adapters.sources.filler_directory import to_checksum_address
from fadebreaker.cli import main
from fadebreaker.common.timestamps import HOUR
from tests.e2e.proxy import RecordingProxy
from tests.support.deployment import create_client, create_table, deploy_stack
from tests.support.environment import CLOSED_PORT, ROOT
from tests.support.factories import make_address, make_orders
from tests.support.loopback import LoopbackServer
from tests.support.order_files import format_message

SCHEMA = json.loads((ROOT / "examples/event.schema.json").read_text())
WEBHOOK_PATH = "services/T0/B0/webhooksecret"
FADE_COUNTS = {"acme": 4, "bolt": 4, "cove": 0, "dune": 0, "echo": 0, "fjord": 0}


class FakeSlack(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.status, self.payloads = 200, []

    def answer(self, request):
        assert request.path == f"/{WEBHOOK_PATH}"
        self.payloads.append(json.loads(request.body))
        return self.status, b"ok"


def create_capture_queue(sqs, name):
    url = sqs.create_queue(QueueName=name)["QueueUrl"]
    return url, sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]


def drain_queue(sqs, url):
    documents = []
    while messages := sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
        for message in messages:
            documents.append(json.loads(message["Body"]))
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    return documents


@pytest.fixture(scope="module")
def deployment(moto_url, tmp_path_factory):
    """A stack whose event bus and notification topic also deliver to queues that the tests read."""
    addresses = [
        {
            "pk": {"S": to_checksum_address(make_address(name))},
            "filler": {"S": f"https://bot:hunter2@{name}.example/quote?key=hunter2"},
        }
        for name in FADE_COUNTS
    ]
    create_table(moto_url, "NotifiedAddresses", "pk", addresses)
    with FakeSlack() as slack, RecordingProxy(moto_url) as proxy:
        secrets = create_client("secretsmanager", moto_url)
        secret_arn = secrets.create_secret(Name="slack", SecretString=slack.url + WEBHOOK_PATH)["ARN"]
        values = {
            "stage": "notified",
            "live": True,
            "directory_table": "NotifiedAddresses",
            "shadow_policy": {"threshold": 0.11},
            "notification_emails": ["trading@example.com"],
            "slack_webhook_secret_arn": secret_arn,
        }
        stack = deploy_stack(values, moto_url, tmp_path_factory.mktemp("notified"))
        bus_queue, bus_queue_arn = create_capture_queue(stack.sqs, "bus")
        topic_queue, topic_queue_arn = create_capture_queue(stack.sqs, "topic")
        events = create_client("events", moto_url)
        events.put_rule(Name="capture", EventPattern=json.dumps({"source": ["fadebreaker"]}))
        events.put_targets(Rule="capture", Targets=[{"Id": "queue", "Arn": bus_queue_arn}])
        create_client("sns", moto_url).subscribe(
            TopicArn=stack.outputs["NotificationTopic"], Protocol="sqs", Endpoint=topic_queue_arn
        )
        with (
            stack.start_function("Events", **proxy.build_environment("Events")) as publisher,
            stack.start_function("EventsSlack", **proxy.build_environment("EventsSlack")) as slack_function,
        ):
            yield SimpleNamespace(
                stack=stack,
                proxy=proxy,
                slack=slack,
                publisher=publisher,
                slack_function=slack_function,
                set_webhook_url=lambda url: secrets.put_secret_value(SecretId=secret_arn, SecretString=url),
                read_bus=lambda: drain_queue(stack.sqs, bus_queue),
                read_topic=lambda: drain_queue(stack.sqs, topic_queue),
                read_dead_letters=lambda: drain_queue(
                    stack.sqs, stack.outputs["NotificationDeadLetterQueueUrl"]
                ),
            )


@pytest.fixture
def run_command(deployment, monkeypatch):
    """Runs a command as from an operator's machine, and returns the stream records that it caused."""

    def run(*arguments):
        for name, value in deployment.proxy.build_environment("Operator").items():
            monkeypatch.setenv(name, value)
        assert main([*arguments, "--stack", deployment.stack.name]) == 0
        return deployment.stack.read_stream()

    yield run
    deployment.proxy.denied_actions.clear()


def test_blocks_reach_bus_once_each_and_slack_in_one_message(deployment):
    stack, ending = deployment.stack, int(time.time()) - 3 * HOUR
    for name, fade_count in FADE_COUNTS.items():
        for order in make_orders(name, clean=6, faded=fade_count, ending=ending):
            stack.sqs.send_message(QueueUrl=stack.outputs["QueueUrl"], MessageBody=format_message(order))
    with stack.start_function("Live") as live, stack.start_function("Sweep") as sweep:
        stack.deliver_messages(live)
        sweep.invoke({})
    records = stack.read_stream()  # both functions have exited since their commits

    deployment.publisher.invoke(records)
    events, (message,) = deployment.read_bus(), deployment.read_topic()
    assert not deployment.slack_function.invoke({"Records": [{"Sns": message}]}).failed

    for event in events:
        validate(event["detail"], SCHEMA)
    assert sorted((event["source"], event["detail-type"], event["detail"]["filler"]) for event in events) == [
        ("fadebreaker", "block", f"https://{name}.example/quote") for name in ("acme", "bolt")
    ]
    assert message["Subject"] == deployment.slack.payloads[-1]["text"] == "fadebreaker-notified: 2 blocks"
    assert "hunter2" not in json.dumps([events, message, deployment.slack.payloads])
    assert WEBHOOK_PATH not in json.dumps(stack.template.source)
    assert deployment.proxy.list_denied_calls(stack.template) == set()


def test_command_event_keeps_its_id_when_batch_is_retried(deployment, run_command):
    records = run_command("stop", "--reason", "<!channel> upgrade")

    for _ in range(2):
        assert deployment.publisher.invoke(records).result == {"published": 1}

    first, second = (event["detail"] for event in deployment.read_bus())
    assert first == second
    assert (first["event"], first["reason"]) == ("stop", "<!channel> upgrade")
    deployment.slack_function.invoke({"Records": [{"Sns": deployment.read_topic()[0]}]})
    assert deployment.slack.payloads[-1]["blocks"][1]["text"]["text"].endswith("&lt;!channel&gt; upgrade")


def test_eventbridge_failure_becomes_replayable_dead_letter(deployment, run_command, moto_url):
    records = run_command("block", "dune.example", "--for", "1h")
    deployment.proxy.denied_actions.add("events:PutEvents")

    assert deployment.publisher.invoke(records).result == {"published": 0}

    assert [message["Subject"] for message in deployment.read_topic()] == ["fadebreaker-notified: 1 block"]
    (dead_letter,) = deployment.read_dead_letters()
    create_client("events", moto_url).put_events(Entries=dead_letter["Entries"])
    assert [event["detail"]["filler"] for event in deployment.read_bus()] == ["https://dune.example/quote"]


def test_topic_failure_becomes_dead_letter_and_does_not_block_stream(deployment, run_command):
    records = run_command("block", "cove.example", "--for", "1h", "--reason", "test")
    deployment.proxy.denied_actions.add("sns:Publish")

    assert deployment.publisher.invoke(records).result == {"published": 1}

    (dead_letter,) = deployment.read_dead_letters()
    assert dead_letter["subject"] == "fadebreaker-notified: 1 block"
    assert len(deployment.read_bus()) == 1


def test_undecodable_event_becomes_dead_letter_without_its_body(deployment):
    stack = deployment.stack
    item = {"pk": {"S": "log"}, "sk": {"S": "corrupt"}, "body": {"S": '[2, {"filler": "hunter2"}]'}}
    stack.dynamodb.put_item(TableName=stack.outputs["OperationsTable"], Item=item)

    assert deployment.publisher.invoke(stack.read_stream()).result == {"published": 0}

    assert deployment.read_dead_letters() == [
        {"error": "the stored event cannot be decoded", "sk": "corrupt"}
    ]
    assert deployment.proxy.list_denied_calls(stack.template) == set()


@pytest.mark.parametrize(
    ("base_url", "expected_error"),
    [
        (None, "HTTP status 429"),
        (f"http://127.0.0.1:{CLOSED_PORT}/", "NewConnectionError"),
        ("not a URL ", "must contain only an https:// URL"),
    ],
    ids=["throttled", "closed port", "invalid URL"],
)
def test_slack_failure_raises_without_webhook_url(deployment, monkeypatch, base_url, expected_error):
    monkeypatch.setattr(deployment.slack, "status", 429)
    deployment.set_webhook_url((base_url or deployment.slack.url) + WEBHOOK_PATH)

    invocation = deployment.slack_function.invoke(
        {"Records": [{"Sns": {"Subject": None, "Message": "text"}}]}
    )
    deployment.set_webhook_url(deployment.slack.url + WEBHOOK_PATH)

    assert invocation.failed
    assert expected_error in invocation.payload["errorMessage"]
    assert "webhooksecret" not in json.dumps(invocation.payload) + invocation.output
