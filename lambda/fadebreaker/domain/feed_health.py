"""Detects a message feed that drops clean fills, which would make honest fillers look unreliable."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import format_display_name
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.aggregation import FleetWindows
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.domain.orders.order import resolve_filler
from fadebreaker.domain.orders.window import ClassifiedOrder

_MAX_UNBIASED_GAP = 0.25
_MIN_MISSED_COUNT = 4  # for one chain or filler, where fewer may be random loss
_MAX_BIASED_FILLER_COUNT = 100  # above this, the whole feed is treated as biased


class FeedHealth(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    """How the live feed compares with the warehouse."""

    missed_count: int  # newly loaded orders that no message reported
    clean_gap: float  # the share of recent clean fills without a message: the fleet's, or a worse scope's
    is_biased: bool  # the whole feed delivers fades but drops clean fills
    biased_chains: list[int] = []
    biased_fillers: list[str] = []  # display names


class _FeedSample(Struct, frozen=True):
    clean_count: int
    missed_clean_count: int
    fade_count: int
    missed_fade_count: int

    @property
    def clean_gap(self) -> float:
        return self.missed_clean_count / max(self.clean_count, 1)

    def is_biased(self, *, default_without_fades: bool) -> bool:
        """`default_without_fades` is the result for a sample with a large gap and no fades."""
        if self.clean_gap <= _MAX_UNBIASED_GAP:
            return False
        if not self.fade_count:
            return default_without_fades
        return self.missed_fade_count / self.fade_count < self.clean_gap / 2


def _sample_orders(
    newest_first: Iterable[ClassifiedOrder], loaded_through: int, policy: Policy
) -> _FeedSample:
    """Sample the last loaded hour, extended until it holds `fleet_fade_orders` clean fills."""
    counts: Counter[tuple[bool, bool]] = Counter()
    for classified in newest_first:
        clean_count = counts[False, False] + counts[False, True]
        if clean_count >= policy.fleet_fade_orders and classified.deadline <= loaded_through - HOUR:
            break
        counts[classified.faded, classified.order.is_outcome_reported] += 1
    return _FeedSample(
        clean_count=counts[False, False] + counts[False, True],
        missed_clean_count=counts[False, False],
        fade_count=counts[True, False] + counts[True, True],
        missed_fade_count=counts[True, False],
    )


def _find_biased_gaps[Key](
    scopes: Mapping[Key, list[ClassifiedOrder]], loaded_through: int, policy: Policy
) -> dict[Key, float]:
    samples = {key: _sample_orders(orders, loaded_through, policy) for key, orders in scopes.items()}
    return {
        key: sample.clean_gap
        for key, sample in samples.items()
        if sample.missed_clean_count >= _MIN_MISSED_COUNT and sample.is_biased(default_without_fades=True)
    }


def check_feed(
    fleet_windows: FleetWindows,
    directory: Mapping[str, str],
    previous: FeedHealth | None,
    counted_through: int,
    policy: Policy,
) -> FeedHealth:
    """Compare messages with loaded orders: for the fleet, for each chain and for each filler."""
    loaded_through = fleet_windows.coverage.loaded_through
    loaded_orders = [
        classified for classified in fleet_windows.finished if classified.deadline <= loaded_through
    ]
    loaded_orders.sort(key=lambda classified: -classified.deadline)
    fleet_sample = _sample_orders(loaded_orders, loaded_through, policy)
    has_fleet_sample = fleet_sample.clean_count >= policy.fleet_fade_orders

    # Orders from before the first message are not evidence about the feed.
    feed_start = next(
        (
            classified.deadline
            for classified in reversed(loaded_orders)
            if classified.order.is_outcome_reported
        ),
        loaded_through + 1,
    )
    by_chain: defaultdict[int, list[ClassifiedOrder]] = defaultdict(list)
    by_filler: defaultdict[str, list[ClassifiedOrder]] = defaultdict(list)
    for classified in loaded_orders:
        if classified.deadline < feed_start:
            break
        order = classified.order
        if order.chain_id:
            by_chain[order.chain_id].append(classified)
        if filler := (resolve_filler(order, directory)):
            by_filler[filler].append(classified)
    chain_gaps = _find_biased_gaps(by_chain, loaded_through, policy)
    filler_gaps = _find_biased_gaps(by_filler, loaded_through, policy)

    was_biased = bool(previous and previous.is_biased)
    return FeedHealth(
        missed_count=sum(
            classified.deadline > counted_through and not classified.order.is_outcome_reported
            for classified in loaded_orders
        ),
        clean_gap=max(
            [fleet_sample.clean_gap if has_fleet_sample else 0.0, *chain_gaps.values(), *filler_gaps.values()]
        ),
        is_biased=(has_fleet_sample and fleet_sample.is_biased(default_without_fades=was_biased))
        or len(filler_gaps) > _MAX_BIASED_FILLER_COUNT,
        biased_chains=sorted(chain_gaps),
        biased_fillers=sorted(map(format_display_name, filler_gaps))[:_MAX_BIASED_FILLER_COUNT],
    )


def distrust_biased_messages(fleet_windows: FleetWindows, feed_health: FeedHealth) -> Coverage:
    """Return a coverage under which orders in a biased scope wait for the source."""
    coverage, biased_fillers = fleet_windows.coverage, set(feed_health.biased_fillers)
    return replace(
        coverage,
        reported_through=0 if feed_health.is_biased else coverage.reported_through,
        biased_chains=frozenset(feed_health.biased_chains),
        biased_addresses=frozenset(
            classified.order.address
            for filler, window in fleet_windows.windows.items()
            if biased_fillers and format_display_name(filler) in biased_fillers
            for classified in window
        ),
    )
