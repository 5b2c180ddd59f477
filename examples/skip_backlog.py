"""Before a rollback to the cron, mark the pending rows of `PostedOrders` as unresolved. Needs only boto3.

python skip_backlog.py PostedOrders

The cron does the same to a row that has no outcome after 18 runs, and never scores it.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import boto3

THREAD_COUNT = 10  # the size of boto3's default connection pool


def skip_backlog(client: Any, table_name: str, now: int) -> int:
    """Mark the pending rows with a deadline before `now`, and return their count. Safe to repeat."""

    def mark_unresolved(item: dict[str, Any]) -> bool:
        # The index is eventually consistent, so the row may have been resolved or deleted.
        with suppress(client.exceptions.ConditionalCheckFailedException):
            client.update_item(
                TableName=table_name,
                Key={"orderHash": item["orderHash"]},
                UpdateExpression="SET #outcome = :outcome, resolvedAt = :now REMOVE #pending",
                ConditionExpression="attribute_exists(#pending)",
                ExpressionAttributeNames={"#outcome": "outcome", "#pending": "pending"},
                ExpressionAttributeValues={":outcome": {"S": "UNRESOLVED"}, ":now": {"N": str(now)}},
            )
            return True
        return False

    pages = client.get_paginator("query").paginate(
        TableName=table_name,
        IndexName="pending-deadline-index",
        KeyConditionExpression="#pending = :pending AND deadline < :now",
        ExpressionAttributeNames={"#pending": "pending"},
        ExpressionAttributeValues={":pending": {"S": "PENDING"}, ":now": {"N": str(now)}},
    )
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return sum(sum(executor.map(mark_unresolved, page["Items"])) for page in pages)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Mark the pending rows of PostedOrders as unresolved.")
    parser.add_argument("table_name")
    table_name = parser.parse_args().table_name
    row_count = skip_backlog(boto3.client("dynamodb"), table_name, int(time.time()))
    print(f"Rows marked as unresolved: {row_count:,}")
