"""Enforce fadebreaker's blocks in a quoting service. Copy this file; it needs only boto3.

block_list = BlockList(create_client(), "the StateTable output of the stack")
allowed_ids = block_list.filter_allowed(filler_ids, chain_id)  # before each request for quotes
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

MAX_BATCH_KEY_COUNT = 100  # DynamoDB rejects a larger BatchGetItem
RETRY_DELAYS_SECONDS = (0, 0.025, 0.1)  # before each attempt to read a batch's unprocessed keys

type Row = dict[str, Any]

logger = logging.getLogger(__name__)


def create_client() -> Any:
    """boto3's default timeouts and retries would delay a quote for minutes when DynamoDB is unreachable."""
    config = Config(connect_timeout=0.3, read_timeout=0.3, retries={"total_max_attempts": 1})
    return boto3.client("dynamodb", config=config)


def get_block_end(row: Row, chain_id: int | None) -> float:
    """Return the later of the filler's block and its block on the chain. A missing attribute means none."""
    chain_end = row.get("chainBlocks", {}).get("M", {}).get(str(chain_id), {})
    return max(float(row.get("blockUntilTimestamp", {}).get("N", 0)), float(chain_end.get("N", 0)))


class BlockList:
    """Thread-safe. Fails open: a filler whose row has never been read is allowed."""

    def __init__(
        self, client: Any, table_name: str, cache_seconds: float = 10, clock: Callable[[], float] = time.time
    ) -> None:
        self._client, self._table_name = client, table_name
        self._cache_seconds, self._clock = cache_seconds, clock
        self._rows: dict[str, Row] = {}
        self._read_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def filter_allowed(self, filler_ids: Iterable[str], chain_id: int | None = None) -> list[str]:
        """Return the fillers that may be asked for a quote on `chain_id`. None ignores chain blocks."""
        filler_ids = list(filler_ids)
        with self._lock:
            now = self._clock()
            oldest_valid = now - self._cache_seconds
            # A set, because DynamoDB rejects a batch that repeats a key.
            stale_ids = {
                filler_id
                for filler_id in filler_ids
                if self._read_at.get(filler_id, oldest_valid) <= oldest_valid
            }
            # Set before the read, so that an outage delays one quote in each `cache_seconds`, and not all.
            self._read_at |= dict.fromkeys(stale_ids, now)
            try:
                for batch in batched(sorted(stale_ids), MAX_BATCH_KEY_COUNT, strict=False):
                    self._rows.update(self._read_batch(set(batch)))
            except BotoCoreError, ClientError:
                logger.exception("Cannot read table %s; using the blocks last read", self._table_name)
            # A block ends without a write, so compare with the clock on every call.
            return [
                filler_id
                for filler_id in filler_ids
                if get_block_end(self._rows.get(filler_id, {}), chain_id) <= now
            ]

    def _read_batch(self, pending_ids: set[str]) -> Iterator[tuple[str, Row]]:
        for delay_seconds in RETRY_DELAYS_SECONDS:
            time.sleep(delay_seconds)
            request = {
                "Keys": [{"hash": {"S": filler_id}} for filler_id in pending_ids],
                "ProjectionExpression": "#hash, blockUntilTimestamp, chainBlocks",
                "ExpressionAttributeNames": {"#hash": "hash"},  # a reserved word
            }
            response = self._client.batch_get_item(RequestItems={self._table_name: request})
            items = {item["hash"]["S"]: item for item in response["Responses"].get(self._table_name, [])}
            unprocessed_keys = response.get("UnprocessedKeys", {}).get(self._table_name, {}).get("Keys", [])
            unprocessed_ids = {key["hash"]["S"] for key in unprocessed_keys}
            for filler_id in pending_ids - unprocessed_ids:
                yield filler_id, items.get(filler_id, {})
            if not (pending_ids := unprocessed_ids):
                return
        logger.warning("Table %s left %d keys unprocessed", self._table_name, len(pending_ids))
