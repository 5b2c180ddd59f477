"""The `PostedOrders` table and its two writers: the quoting service, and the cron that resolves rows.

table = PostedOrdersTable(client)             # on FakeDynamoDB or moto
table.post_orders(orders, directory)          # each row stays pending until a resolver runs
table.run_resolver(order_service, now)        # one run of the cron
"""

import uuid
from operator import itemgetter

from boto3.dynamodb.types import TypeSerializer

from fadebreaker.adapters.sources.filler_directory import to_checksum_address
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.orders.order import DUTCH_V3

MAX_RESOLUTION_ATTEMPTS = 18
MAX_RESOLVED_ROW_COUNT = 1000  # per run, oldest first
_SERIALIZER = TypeSerializer()


def create_posted_orders_table(client, name):
    def build_key_schema(*names):
        return [
            {"AttributeName": name, "KeyType": key_type}
            for name, key_type in zip(names, ("HASH", "RANGE"), strict=False)
        ]

    types = {"orderHash": "S", "filler": "S", "pending": "S", "deadline": "N"}
    client.create_table(
        TableName=name,
        KeySchema=build_key_schema("orderHash"),
        AttributeDefinitions=[
            {"AttributeName": name, "AttributeType": attribute_type} for name, attribute_type in types.items()
        ],
        GlobalSecondaryIndexes=[
            {
                "IndexName": f"{key}-deadline-index",
                "KeySchema": build_key_schema(key, "deadline"),
                "Projection": {"ProjectionType": "ALL"},
            }
            for key in ("filler", "pending")
        ],
        BillingMode="PAY_PER_REQUEST",
    )


class PostedOrdersTable:
    def __init__(self, client, name=None, *, put_item=None):
        """`put_item(request)` replaces the client's call, as `FakeDynamoDB.PutItem` does without HTTP."""
        self.name = name or f"PostedOrders-{uuid.uuid4().hex[:8]}"
        self.rows = {}
        self._put_item = put_item or (lambda request: client.put_item(**request))
        create_posted_orders_table(client, self.name)

    def post_orders(self, orders, directory=frozendict()):
        """The row's filler is the order's `filler_id`, or else the directory's entry for its address."""
        for order in orders:
            filler = order.filler_id or directory[order.address]
            is_v3 = order.order_type == DUTCH_V3
            self.update_row(
                order.order_hash,
                quoteId=order.quote_id,
                requestId=str(uuid.uuid5(uuid.NAMESPACE_OID, order.order_hash)),
                orderType=order.order_type,
                filler=filler,
                fillerAddress=to_checksum_address(order.address),
                fillerName="Example filler",
                tokenIn=order.token_in or None,
                tokenOut=order.token_out or None,
                outcome="PENDING",
                pending="PENDING",
                chainId=order.chain_id,
                postedAt=order.posted_at,
                deadline=order.deadline,
                ttl=order.deadline + 48 * HOUR,
                decayStartTime=None if is_v3 else order.decay_start,
                decayStartBlock=order.decay_start_block if is_v3 else None,
            )

    def update_row(self, order_hash, **attributes):
        """None removes an attribute."""
        merged = self.rows.get(order_hash, {"orderHash": order_hash}) | attributes
        row = self.rows[order_hash] = {name: value for name, value in merged.items() if value is not None}
        self._put_item({"TableName": self.name, "Item": _SERIALIZER.serialize(row)["M"]})

    def resolve_row(self, order_hash, outcome, **attributes):
        self.update_row(order_hash, outcome=outcome, pending=None, **attributes)

    def run_resolver(self, order_service, now):
        due_rows = [row for row in self.rows.values() if "pending" in row and row["deadline"] < now]
        for row in sorted(due_rows, key=itemgetter("deadline"))[:MAX_RESOLVED_ROW_COUNT]:
            order_hash = row["orderHash"]
            entry = order_service.get_entry(order_hash) or {}
            attempt_count = row.get("resolutionAttempts", 0) + 1
            if (status := entry.get("orderStatus", "open")) != "open":
                timing = {name: entry[name] for name in ("fillBlock", "fillTimestamp") if name in entry}
                outcome = status.upper().replace("-", "_")
                self.resolve_row(order_hash, outcome, orderStatus=status, resolvedAt=now, **timing)
            elif attempt_count == MAX_RESOLUTION_ATTEMPTS:
                self.resolve_row(order_hash, "UNRESOLVED", resolvedAt=now)
            else:
                self.update_row(order_hash, resolutionAttempts=attempt_count, lastAttemptAt=now)
