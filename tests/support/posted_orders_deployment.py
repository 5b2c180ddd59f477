"""A sweep function on a `PostedOrders` table and the order service, both on loopback."""

from msgspec.structs import replace

from fadebreaker import Breaker
from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient
from fadebreaker.adapters.sources.posted_orders import PostedOrderSource
from fadebreaker.common.timestamps import MINUTE
from fadebreaker.services.history.buckets import BucketCache
from tests.support.factories import NOW, make_order_hash, make_orders, make_policy
from tests.support.posted_orders import PostedOrdersTable

START = NOW + 10 * MINUTE


class PostedOrdersDeployment:
    """One process that sweeps every minute."""

    def __init__(self, harness, dynamodb, service):
        self.harness, self.dynamodb, self.service = harness, dynamodb, service
        self.table = PostedOrdersTable(harness.client, put_item=dynamodb.PutItem)
        harness.now, harness.policy = START, make_policy(period_seconds=MINUTE)
        harness.source = PostedOrderSource(harness.client, self.table.name)
        service.clock = lambda: harness.now
        self.restart_process()

    def restart_process(self):
        self.harness.order_service = HttpOrderStatusClient(self.service.url, timer=self.service.clock)
        self.harness.cache = BucketCache()

    def post_orders(self, filler="acme", *, ending=None, has_filler=True, **options):
        """Without `has_filler`, the rows lack that attribute, so the directory identifies the filler."""
        orders = make_orders(filler, ending=ending or self.harness.now - 40, **{"every": 1} | options)
        orders = [
            replace(order, order_hash=make_order_hash(order.quote_id), filler_id=filler) for order in orders
        ]
        self.table.post_orders(orders)
        for order in () if has_filler else orders:
            self.table.update_row(order.order_hash, filler=None)
        self.service.track_orders(orders)
        return orders

    def run_resolver(self):
        self.table.run_resolver(self.service, self.harness.now)

    def run_sweep(self, elapsed_seconds=0, **options):
        self.harness.now += elapsed_seconds
        self.dynamodb.calls.clear()
        return Breaker(self.harness.create_context()).run_sweep(**options)
