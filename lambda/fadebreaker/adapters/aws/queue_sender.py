"""Sends messages to an SQS queue with concurrent requests."""

from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any

from botocore.config import Config
from botocore.session import Session
lazy from mypy_boto3_sqs import SQSClient

from fadebreaker.adapters.aws.clients import build_client_config, create_client, translate_aws_errors

THREAD_COUNT = 16
_MESSAGES_PER_REQUEST = 10  # the limit of SendMessageBatch


def send_messages(session: Session, queue_url: str, bodies: Iterable[str]) -> None:
    """Return when SQS has accepted every message. The order of arrival is approximate."""

    def send_batch(batch: Sequence[str]) -> None:
        entries: Any = [{"Id": str(index), "MessageBody": body} for index, body in enumerate(batch)]
        for failure in client.send_message_batch(QueueUrl=queue_url, Entries=entries).get("Failed", []):
            # The SDK retries a single message, or raises an error that names the cause.
            client.send_message(QueueUrl=queue_url, MessageBody=batch[int(failure["Id"])])

    with translate_aws_errors("the live queue"), ThreadPoolExecutor(THREAD_COUNT) as executor:
        config = build_client_config(validate=False).merge(Config(max_pool_connections=THREAD_COUNT))
        client: SQSClient = create_client(session, "sqs", config)
        batches = batched(bodies, _MESSAGES_PER_REQUEST, strict=False)
        deque(executor.map(send_batch, batches, buffersize=2 * THREAD_COUNT), maxlen=0)
