"""The source's rows, kept in memory so that a warm process reads only the newest ones."""

from msgspec.structs import replace

from fadebreaker.services.ports import OrderBatch, OrderSource


class RowCache:
    def __init__(self) -> None:
        self._batch: OrderBatch | None = None  # the previous result, if it has a checkpoint

    def read_window(self, source: OrderSource, *, since: int, now: int, complete: bool) -> OrderBatch:
        """Return the cached and the new rows, or with `complete` read them all again.

        `since` must not decrease unless `now` does.
        """
        cached_batch = None if complete else self._batch
        checkpoint = cached_batch.checkpoint if cached_batch else None
        batch = source.read_orders(since=since, now=now, checkpoint=checkpoint)
        if cached_batch and batch.is_incremental:
            new_hashes = {order.order_hash for order in batch.orders}
            cached_orders = [
                order
                for order in cached_batch.orders
                if order.deadline >= since and order.order_hash not in new_hashes
            ]
            batch = replace(batch, orders=[*cached_orders, *batch.orders])
        self._batch = batch if batch.checkpoint else None
        return batch
