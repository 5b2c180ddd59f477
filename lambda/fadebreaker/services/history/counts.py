"""A bucket's orders as counts by filler and chain: a derived index, so that a report reads few orders."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.classification import DUTCH_V3, EXCLUDED, FADES, PENDING, compute_lateness
from fadebreaker.domain.orders.history import HistoryEntry, classify_entries
from fadebreaker.domain.orders.order import Order, compute_checksum

type Group = tuple[str, int]  # a filler and a chain id (0 if unknown)
type LateFill = tuple[int, bool]  # its delay, and whether that is in blocks rather than seconds
type ScoredEntry = tuple[HistoryEntry, bool]  # a clean fill or a fade, and whether it is a fade


class BucketCounts(Struct, frozen=True, kw_only=True):
    format: Literal[2] = 2
    exclusions_checksum: int  # the counts are valid only for a policy that excludes the same orders
    groups: list[Group]
    order_counts: list[int]  # one for each group
    fade_counts: list[int]
    late_fills: list[list[LateFill]]  # among the fades of each group
    fade_id_checksums: list[int]  # to find the buckets in which an excuse names a fade


def iterate_scored_entries(entries: Iterable[HistoryEntry], policy: Policy) -> Iterator[ScoredEntry]:
    attributed_entries = [entry for entry in entries if entry.filler]
    classifications = classify_entries(attributed_entries, policy)
    for entry, classification in zip(attributed_entries, classifications, strict=True):
        if classification is not EXCLUDED and classification is not PENDING:
            yield entry, classification in FADES


def get_late_fill(fade: Order) -> LateFill | None:
    delay = compute_lateness(fade) if fade.is_filled else None
    return None if delay is None else (delay, fade.order_type == DUTCH_V3)


def count_entries(entries: Iterable[HistoryEntry], policy: Policy) -> BucketCounts:
    scored_entries = list(iterate_scored_entries(entries, policy))
    fades = [entry for entry, is_fade in scored_entries if is_fade]
    order_counts = Counter([(entry.filler, entry.order.chain_id or 0) for entry, _ in scored_entries])
    fades_by_group: defaultdict[Group, list[Order]] = defaultdict(list)
    for entry in fades:
        fades_by_group[entry.filler, entry.order.chain_id or 0].append(entry.order)
    fade_ids = {order_id for entry in fades for order_id in (entry.order.quote_id, entry.order.order_hash)}
    return BucketCounts(
        exclusions_checksum=compute_exclusions_checksum(policy),
        groups=list(order_counts),
        order_counts=list(order_counts.values()),
        fade_counts=[len(fades_by_group[group]) for group in order_counts],
        late_fills=[list(filter(None, map(get_late_fill, fades_by_group[group]))) for group in order_counts],
        fade_id_checksums=sorted(map(compute_checksum, fade_ids - {""})),
    )


def compute_exclusions_checksum(policy: Policy) -> int:
    return compute_checksum(repr((sorted(policy.excluded_chains), sorted(policy.permissioned_tokens))))
