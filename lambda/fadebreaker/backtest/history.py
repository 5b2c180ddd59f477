"""The fades and clean fills of a backtest, stored in columns so that an order takes about 20 bytes."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, zip_longest
from operator import le

from msgspec import Struct
from msgspec.structs import astuple, replace

from fadebreaker.backtest.bands import Band, classify_band
from fadebreaker.backtest.incident_tracker import IncidentTracker
from fadebreaker.common.duplicate_hashes import find_duplicate_hashes
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import HOUR, YEAR
from fadebreaker.domain.controls import Excuse
from fadebreaker.domain.decisions.policy import STANDARD, Policy
from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.domain.orders.classification import (
    CLEAN,
    EXCLUDED,
    FADES,
    PENDING,
    Coverage,
    classify_orders,
)
from fadebreaker.domain.orders.history import HistoryEntry
from fadebreaker.domain.orders.names import find_newest_names, select_newest_named_orders
from fadebreaker.domain.orders.order import (
    IDENTITY_DIRECTORY,
    Order,
    deduplicate_orders,
    list_join_keys,
    resolve_filler,
)
from fadebreaker.domain.orders.window import ClassifiedOrder, create_order_stub

MAX_SPAN_SECONDS = 2 * YEAR
_UNATTRIBUTED = -1  # in place of the index of a kind


class InvalidHistoryError(InvalidInputError):
    """The orders were read, but cannot be replayed. The message does not name their files."""


class OrderKind(Struct, frozen=True, gc=False):
    """What the orders with one filler, address, chain and outcome have in common."""

    faded: bool
    order: Order  # has only the address and the chain
    filler: str


class OutcomeCounts(Struct, frozen=True, gc=False):
    """One filler's orders in the whole history, had it never been blocked."""

    fade_count: int
    order_count: int


class History(Struct, frozen=True, kw_only=True, dict=True):
    # One entry per order, sorted by deadline.
    post_times: Sequence[int]
    deadlines: Sequence[int]
    kind_indexes: Sequence[int]
    kinds: Sequence[OrderKind]
    totals: dict[str, OutcomeCounts]  # sorted by filler
    counts: OrderCounts
    filler_names: dict[str, str] = {}
    # Only for the breaker's own history: when it learned each outcome, or 0 for "at the deadline", and the
    # loaded-through time of each run that learned one.
    known_times: Sequence[int] = ()
    recorded_runs: dict[int, int] = {}
    last_run_at: int = 0

    @property
    def oldest_deadline(self) -> int:
        return self.deadlines[0] if self.deadlines else 0

    @property
    def newest_deadline(self) -> int:
        return self.deadlines[-1] if self.deadlines else 0

    def list_orders(self, start: int = 0, stop: int | None = None) -> list[ClassifiedOrder]:
        kinds = self.kinds
        return [
            ClassifiedOrder(posted_at, deadline, (kind := kinds[index]).faded, kind.order, kind.filler)
            for posted_at, deadline, index in zip(
                self.post_times[start:stop],
                self.deadlines[start:stop],
                self.kind_indexes[start:stop],
                strict=True,
            )
        ]

    @cached_property
    def incident_fade_counts(self) -> Counter[str]:
        """Per filler, the fades inside incidents. No policy affects them, so all policies share the bands."""
        tracker, start = IncidentTracker(STANDARD.window_seconds), 0
        while start < len(self.deadlines):
            now = (self.deadlines[start] // HOUR + 1) * HOUR
            stop = bisect_left(self.deadlines, now, start)
            tracker.update_incidents(self.list_orders(start, stop), now, {})
            start = stop
        indexes = {
            index
            for incident in tracker.incidents
            for index in range(
                bisect_left(self.deadlines, incident.start), bisect_right(self.deadlines, incident.end)
            )
            if incident.chain_id in (None, self.kinds[self.kind_indexes[index]].order.chain_id)
        }
        kinds = (self.kinds[self.kind_indexes[index]] for index in indexes)
        return Counter(kind.filler for kind in kinds if kind.faded)

    def get_band(self, filler: str) -> Band:
        totals, incident_fade_count = self.totals[filler], self.incident_fade_counts[filler]
        return classify_band(
            totals.fade_count - incident_fade_count, totals.order_count - incident_fade_count
        )


class _HistoryBuilder:
    def __init__(self, directory: Mapping[str, str], policy: Policy, excuses: Sequence[Excuse]) -> None:
        self._directory, self._policy, self._excuses = directory, policy, excuses
        self._post_times, self._deadlines, self._kind_indexes = array("Q"), array("Q"), array("I")
        self._known_times = array("Q")
        self._kinds: list[OrderKind] = []
        self._index_by_key: dict[tuple[str, int | None, str, bool], int] = {}
        self._counts = OrderCounts()
        self._named_orders: dict[str, Order] = {}

    def add_orders(self, orders: Sequence[Order], known_times: Sequence[int] = ()) -> None:
        policy, coverage, counts = self._policy, Coverage.for_complete_source(), self._counts
        self._named_orders = select_newest_named_orders(
            [*self._named_orders.values(), *orders], self._directory
        )
        index_by_key = self._index_by_key
        post_times, deadlines, kind_indexes = [], [], []
        classifications = classify_orders(orders, coverage, policy)
        for order, classification, known_at in zip_longest(orders, classifications, known_times):
            faded = classification is not CLEAN and classification in FADES
            if classification is PENDING:
                counts.pending += 1
            elif classification is EXCLUDED or (faded and self._excuses and self._is_excused(order)):
                counts.excluded += 1
            else:
                key = (order.address, order.chain_id, order.filler_id, faded)
                if (kind_index := index_by_key.get(key)) is None:
                    kind_index = index_by_key[key] = self._add_kind(order, faded)
                if kind_index == _UNATTRIBUTED:
                    counts.unattributed += 1
                    continue
                kind_indexes.append(kind_index)
                deadlines.append(deadline := order.deadline)
                post_times.append(order.posted_at if order.posted_at < deadline else deadline)
                if known_at is not None:
                    self._known_times.append(known_at)
        self._post_times.fromlist(post_times)
        self._deadlines.fromlist(deadlines)
        self._kind_indexes.fromlist(kind_indexes)

    def _is_excused(self, order: Order) -> bool:
        filler = resolve_filler(order, self._directory)
        return any(excuse.covers_order(order, filler) for excuse in self._excuses)

    def _add_kind(self, order: Order, faded: bool) -> int:
        if not (filler := resolve_filler(order, self._directory)):
            return _UNATTRIBUTED
        self._kinds.append(OrderKind(faded, create_order_stub(order.address, order.chain_id), filler))
        return len(self._kinds) - 1

    def build_history(self, row_count: int) -> History:
        columns, counts = [self._post_times, self._deadlines, self._kind_indexes], self._counts
        if not all(map(le, self._deadlines, islice(self._deadlines, 1, None), strict=False)):
            indexes = sorted(range(len(self._deadlines)), key=self._deadlines.__getitem__)
            columns = [array(column.typecode, map(column.__getitem__, indexes)) for column in columns]
        post_times, deadlines, kind_indexes = columns
        if deadlines and deadlines[-1] - deadlines[0] > MAX_SPAN_SECONDS:
            raise InvalidHistoryError(
                f"deadlines run from {format_timestamp(deadlines[0])} to {format_timestamp(deadlines[-1])}; "
                "a replay spans 2 years at most"
            )
        kinds = self._kinds
        outcome_counts: Counter[tuple[str, bool]] = Counter()
        for kind_index, order_count in Counter(kind_indexes).items():
            outcome_counts[kinds[kind_index].filler, kinds[kind_index].faded] += order_count
        totals = {
            filler: OutcomeCounts(
                outcome_counts[filler, True], outcome_counts[filler, True] + outcome_counts[filler, False]
            )
            for filler in sorted({kind.filler for kind in kinds})
        }
        counts.scored = len(deadlines)
        counts.outside_window, counts.read = row_count - sum(astuple(counts)), row_count
        return History(
            post_times=post_times,
            deadlines=deadlines,
            kind_indexes=kind_indexes,
            kinds=kinds,
            totals=totals,
            counts=counts,
            filler_names=find_newest_names(self._named_orders.values(), self._directory),
            known_times=self._known_times,
        )


def build_histories(
    batches: Iterable[Sequence[Order]],
    directory: Mapping[str, str] | None,
    policies: Sequence[Policy],
    excuses: Sequence[Excuse] = (),
) -> list[History]:
    """Return a history per policy. `batches` is iterated a second time if ids repeat."""

    def create_builders() -> dict[object, _HistoryBuilder]:
        return {
            _get_exclusions(policy): _HistoryBuilder(directory or IDENTITY_DIRECTORY, policy, excuses)
            for policy in policies
        }

    builders, row_count = create_builders(), 0

    def add_batch(batch: Sequence[Order]) -> None:
        for builder in builders.values():
            builder.add_orders(batch)

    def iterate_id_hashes() -> Iterator[list[int]]:
        nonlocal row_count
        for batch in batches:
            add_batch(batch)
            row_count += len(batch)
            yield list(map(hash, list_join_keys(batch)))

    if repeated_hashes := find_duplicate_hashes(iterate_id_hashes()):
        builders = create_builders()
        for batch in _deduplicate_batches(batches, repeated_hashes):
            add_batch(batch)
    histories = {exclusions: builder.build_history(row_count) for exclusions, builder in builders.items()}
    return [histories[_get_exclusions(policy)] for policy in policies]


def build_recorded_histories(
    batches: Iterable[Sequence[HistoryEntry]],
    policies: Sequence[Policy],
    excuses: Sequence[Excuse],
    *,
    started_at: int,
    last_run_at: int,
) -> list[History]:
    """Return a history per policy. The entries are distinct, sorted by deadline and self-contained.

    The first run, at `started_at`, learned the earlier outcomes late only because it was the first.
    """
    builders = {_get_exclusions(policy): _HistoryBuilder({}, policy, excuses) for policy in policies}
    runs: dict[int, int] = {}
    row_count = 0
    for entries in batches:
        orders = [entry.order for entry in entries]
        known_times = [entry.known_at if entry.order.deadline >= started_at else 0 for entry in entries]
        for builder in builders.values():
            builder.add_orders(orders, known_times)
        runs |= {
            entry.known_at: entry.known_at - entry.load_lag
            for entry in entries
            if entry.known_at >= started_at
        }
        row_count += len(entries)
    histories = {
        exclusions: replace(builder.build_history(row_count), recorded_runs=runs, last_run_at=last_run_at)
        for exclusions, builder in builders.items()
    }
    return [histories[_get_exclusions(policy)] for policy in policies]


def build_history(
    orders: Sequence[Order],
    directory: Mapping[str, str] | None,
    policy: Policy,
    excuses: Sequence[Excuse] = (),
) -> History:
    return build_histories([orders], directory, [policy], excuses)[0]


def _get_exclusions(policy: Policy) -> object:
    return policy.excluded_chains, policy.permissioned_tokens


def _deduplicate_batches(
    batches: Iterable[Sequence[Order]], repeated_hashes: set[int]
) -> Iterator[list[Order]]:
    repeated_rows: list[Order] = []
    for batch in batches:
        unique_rows: list[Order] = []
        for order in batch:
            is_unique = repeated_hashes.isdisjoint(map(hash, list_join_keys([order])))
            (unique_rows if is_unique else repeated_rows).append(order)
        yield unique_rows
    yield deduplicate_orders(repeated_rows)
