"""An exchange in simulated time: fillers win orders unless the state table blocks them, and the cron runs."""

import random

from msgspec.structs import replace

from fadebreaker.adapters.sources.filler_directory import to_checksum_address
from fadebreaker.common.timestamps import MINUTE
from tests.support.cron import DynamoCronTable, FakeCron
from tests.support.factories import make_address, make_order, make_order_hash
from tests.support.posted_orders import PostedOrdersTable

PERIOD_SECONDS = 10 * MINUTE
CRON_OFFSET_SECONDS = 200  # from each sweep to the cron's next run
STATE_TABLE = "FillerCBTimestampsV2"
# The probabilities of a late fill and of no fill.
PROFILES = {"acme": (0.01, 0), "bolt": (0.02, 0), "cove": (0, 0.01), "late": (0.3, 0), "lapse": (0.02, 0.25)}
FILLER_IDS = {name: f"https://{name}.example/quote" for name in PROFILES}
DIRECTORY = {make_address(name): filler for name, filler in FILLER_IDS.items()}


def generate_orders(start, end, outage):
    """Three orders an hour per filler. Every fill is late during the `outage` range."""
    generator, orders = random.Random(1), []
    for name, (late_probability, unfilled_probability) in PROFILES.items():
        time = start
        while (time := time + generator.randrange(1, 40 * MINUTE)) < end:
            order_hash, draw = make_order_hash(f"{name}/{time}"), generator.random()
            order = make_order(name, posted_at=time, deadline=time + 60, order_hash=order_hash)
            if time in outage or draw < late_probability:
                order = replace(order, fill_time=order.decay_start + 10)
            elif draw < late_probability + unfilled_probability:
                order = replace(order, fill_time=None)
            orders.append(order)
    return sorted(orders, key=lambda order: order.posted_at)


class _DirectClient:
    """The calls of a boto3 client, made on a `FakeDynamoDB` without HTTP."""

    def __init__(self, dynamodb):
        self._dynamodb = dynamodb

    def __getattr__(self, method):
        return lambda **request: getattr(self._dynamodb, method.title().replace("_", ""))(request)


class Exchange:
    def __init__(self, orders, dynamodb, order_service):
        self._future_orders = orders[::-1]
        self._dynamodb, self._order_service = dynamodb, order_service
        client = _DirectClient(dynamodb)
        for table, key in ((STATE_TABLE, "hash"), ("FillerAddress", "pk")):
            client.create_table(
                TableName=table,
                KeySchema=[{"AttributeName": key, "KeyType": "HASH"}],
                AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"}],
            )
        for address, filler in DIRECTORY.items():
            item = {"pk": {"S": to_checksum_address(address)}, "filler": {"S": filler}}
            client.put_item(TableName="FillerAddress", Item=item)
        self._posted_orders = PostedOrdersTable(client, "PostedOrders")
        self.state_table = DynamoCronTable(client, STATE_TABLE)
        self._cron = FakeCron(self.state_table, DIRECTORY, list(FILLER_IDS.values()))

    def advance_to(self, now):
        rows, new_orders = self.state_table.read_rows(), []
        while self._future_orders and self._future_orders[-1].posted_at < now:
            order = self._future_orders.pop()
            if rows.get(DIRECTORY[order.address], {}).get("blockUntilTimestamp", 0) <= order.posted_at:
                new_orders.append(order)
        self._order_service.track_orders(new_orders)
        self._posted_orders.post_orders(new_orders, DIRECTORY)
        for order_hash, row in list(self._posted_orders.rows.items()):
            if row["ttl"] < now:
                del self._posted_orders.rows[order_hash], self._dynamodb.tables["PostedOrders"][order_hash]

    def run_cron(self, now):
        self._posted_orders.run_resolver(self._order_service, now)
        self._cron.run(self._posted_orders.rows.values(), now)
