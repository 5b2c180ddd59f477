import json
import threading

import pytest
from botocore.session import Session

from fadebreaker.adapters.aws.deployed_stack import Stack
from fadebreaker.adapters.aws.queue_sender import send_messages
from fadebreaker.adapters.formats.json_orders import parse_message_orders
from fadebreaker.adapters.formats.order_files import write_order_file
from fadebreaker.cli import main
from fadebreaker.common.errors import ServiceUnavailableError
from tests.support.factories import make_orders
from tests.support.loopback import LoopbackServer


class FakeQueue(LoopbackServer):
    """Fails the first entry of each batch, as SendMessageBatch may with status 200."""

    def __init__(self):
        super().__init__()
        self.bodies = []
        self.barrier = None
        self.is_denied = False

    def answer(self, request):
        if self.is_denied:
            return 400, b'{"__type": "AccessDenied", "message": "denied"}'
        fields = json.loads(request.body)
        if "Entries" not in fields:
            self.bodies.append(fields["MessageBody"])
            return 200, b"{}"
        if self.barrier:
            self.barrier.wait(timeout=5)
        first, *others = fields["Entries"]
        self.bodies += [entry["MessageBody"] for entry in others]
        failure = {"Id": first["Id"], "SenderFault": False, "Code": "InternalError"}
        return 200, json.dumps({"Successful": [], "Failed": [failure]}).encode()


@pytest.fixture
def queue(monkeypatch):
    with FakeQueue() as queue:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SQS", queue.url)
        yield queue


@pytest.mark.parametrize(("fill_count", "expected_message_count"), [(95, 95 + 25), (995, 50 + 7)])
def test_send_delivers_every_order_once_with_fades_last(
    queue, tmp_path, monkeypatch, fill_count, expected_message_count
):
    fades, fills = make_orders(faded=25, every=100), make_orders(clean=fill_count)
    write_order_file(tmp_path / "orders.parquet", fades + fills)
    monkeypatch.setattr(Stack, "__init__", lambda *_: None)
    monkeypatch.setattr(Stack, "send_messages", lambda _, bodies: send_messages(Session(), queue.url, bodies))

    assert main(["send", str(tmp_path), "--stack", "test"]) == 0

    orders = [*parse_message_orders(body) for body in queue.bodies]
    assert len(queue.bodies) == expected_message_count
    assert (sorted(orders[:fill_count]), sorted(orders[fill_count:])) == (sorted(fills), sorted(fades))


def test_send_messages_makes_concurrent_requests(queue):
    queue.barrier = threading.Barrier(4)

    send_messages(Session(), queue.url, map(str, range(40)))

    assert (len(queue.bodies), queue.barrier.broken) == (40, False)


def test_send_messages_stops_consuming_input_after_error(queue):
    queue.is_denied = True
    bodies = map(str, range(10_000))

    with pytest.raises(ServiceUnavailableError, match=r"the live queue: .*AccessDenied"):
        send_messages(Session(), queue.url, bodies)

    assert int(next(bodies)) < 1000
