"""A bucket of the order history, as its segments define it, and a process's cache of buckets."""

from collections.abc import Container, Iterable, Mapping

from msgspec import Struct

from fadebreaker.domain.orders.history import HistoryEntry, get_order_key
from fadebreaker.services.history.items import HistoryIndex, Segment, decode_segment


class Bucket(Struct):
    start: int
    entries: dict[str, HistoryEntry] = {}  # by `get_order_key`
    removed_keys: set[str] = set()
    sort_keys: list[str] = []  # of its segments, in order
    is_readable: bool = True  # otherwise it lacks the orders of a segment

    def apply_segment(self, segment: Segment) -> None:
        added_entries = {get_order_key(entry.order): entry for entry in segment.entries}
        for key in segment.removed_keys:
            self.entries.pop(key, None)
        self.entries |= added_entries
        self.removed_keys = self.removed_keys.union(segment.removed_keys).difference(added_entries)


def decode_bucket(start: int, items: Iterable[tuple[str, bytes]]) -> Bucket:
    bucket = Bucket(start)
    for sort_key, body in items:
        bucket.sort_keys.append(sort_key)
        if segment := decode_segment(body):
            bucket.apply_segment(segment)
        else:
            bucket.is_readable = False
    return bucket


class BucketCache:
    """The buckets that a process last used. Dropping it changes no result."""

    def __init__(self) -> None:
        self._buckets: Mapping[int, Bucket] = {}
        self._index = HistoryIndex(format=2)

    def get_buckets(self, index: HistoryIndex) -> dict[int, Bucket]:
        """Return those that are still as `index` describes them."""
        revision = self._index.revision
        is_same_history = 0 < self._index.started_at == index.started_at
        if not (is_same_history and index.untracked_revision <= revision <= index.revision):
            return {}
        return {
            start: bucket
            for start, bucket in self._buckets.items()
            if bucket.is_readable and index.bucket_revisions.get(start, 0) <= revision
        }

    def put_buckets(self, index: HistoryIndex, buckets: Mapping[int, Bucket]) -> None:
        """Replace the content. `index` must have been read before `buckets`."""
        self._index, self._buckets = index, buckets

    def retain_buckets(self, starts: Container[int]) -> None:
        self._buckets = {start: bucket for start, bucket in self._buckets.items() if start in starts}
