"""Replaces a bucket's many small segments with as few as hold the same orders.

It needs no condition. The new segments sort after those that they replace and before any later one, and are
stored first, so a reader that misses a deleted segment finds them.
"""

from collections.abc import Iterable

from fadebreaker.common.timestamps import HOUR
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.buckets import Bucket
from fadebreaker.services.history.items import (
    BUCKET_SECONDS,
    TTL_SECONDS,
    Segment,
    encode_segments,
    get_bucket,
    get_segment_key,
    get_segment_partition,
    parse_segment_key,
)
from fadebreaker.services.records import ItemWrite

APPEND_SUFFIX = "append"
MERGED_SUFFIX = "merged"  # sorts after APPEND_SUFFIX
_DELAY_SECONDS = 2 * HOUR  # after a bucket's end, by when a warehouse has loaded its outcomes
_MIN_APPEND_COUNT = 4


def compact_buckets(context: AppContext, buckets: Iterable[Bucket], now: int) -> None:
    """Compact a bucket once it has stopped changing, and after a correction before it leaves the window."""
    for bucket in buckets:
        append_count = sum(key.endswith(APPEND_SUFFIX) for key in bucket.sort_keys)
        is_leaving_window = bucket.start == get_bucket(now - context.lookback_seconds)
        if (
            bucket.is_readable
            and bucket.start + BUCKET_SECONDS + _DELAY_SECONDS <= now
            and len(bucket.sort_keys) > 1
            and append_count >= (1 if is_leaving_window else _MIN_APPEND_COUNT)
        ):
            _compact_bucket(context, bucket)


def _compact_bucket(context: AppContext, bucket: Bucket) -> None:
    revision, expires = parse_segment_key(bucket.sort_keys[-1])[1], bucket.start + TTL_SECONDS
    entries = [bucket.entries[key] for key in sorted(bucket.entries)]  # so that two runs write the same items
    writes = [
        ItemWrite(get_segment_key(bucket.start, revision, f"{MERGED_SUFFIX}{number:04d}"), body, expires)
        for number, body in enumerate(encode_segments(Segment(entries, sorted(bucket.removed_keys))))
    ]
    partition, sort_keys = get_segment_partition(bucket.start), [write.key[1] for write in writes]
    context.store.replace_items(
        writes, [(partition, key) for key in bucket.sort_keys if key not in sort_keys]
    )
    bucket.sort_keys = sort_keys
