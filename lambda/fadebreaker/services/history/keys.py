"""The statistics items that a sweep reads."""

from fadebreaker.services.context import AppContext
from fadebreaker.services.history.segments import INDEX_KEY, get_orders_key, list_buckets
from fadebreaker.services.records import StatisticsKey


def list_statistics_keys(context: AppContext, now: int) -> list[StatisticsKey]:
    """Return the items that a sweep reads in the same request as the fleet record."""
    uncached_keys = [key for key in list_bucket_keys(context, now) if key not in context.caches.statistics]
    return [INDEX_KEY, *uncached_keys] if context.settings.stores_statistics else []


def list_bucket_keys(context: AppContext, now: int) -> list[StatisticsKey]:
    return list(map(get_orders_key, list_buckets(now - context.policy.window_seconds, now)))
