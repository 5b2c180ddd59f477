"""Clean fills stored by column. They are most of a sweep's orders, and scoring reads few of their fields.

A packed fill is classified once, and takes a quarter of the memory of an `Order`. Packing is lossless. A fill
that needs more than its times, address and chain, such as one with a duplicate, is unpacked again.
"""

import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import batched, chain, compress
from operator import itemgetter, not_
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from fadebreaker.common.duplicate_hashes import find_duplicate_hashes
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.classification import CLEAN, Coverage, classify_orders
from fadebreaker.domain.orders.order import Order, compute_checksum
from fadebreaker.domain.orders.window import ClassifiedOrder, create_order_stub

MIN_PACKED_COUNT = 8  # for fewer fills, a pack's fixed cost exceeds the saving

_KIND_FIELDS = ("address", "chain_id", "filler_id")
# Fields with few distinct values, which are stored as indexes into a dictionary.
_DICTIONARY_FIELDS = ("order_type", "token_in", "token_out", "actual_filler", "status")


class FillKind:
    """What the fills with one address, chain and filler id have in common. Hashed by identity."""

    __slots__ = ("stub",)

    def __init__(self, stub: Order) -> None:
        self.stub = stub


class _Dictionary(dict[Any, int]):
    """Maps each value to its index in `entries`, and appends a new one."""

    def __init__(self) -> None:
        self.entries: list[Any] = []

    def __missing__(self, value: Any) -> int:
        index = self[value] = len(self.entries)
        self.entries.append(value)
        return index


class FillPack(Struct, frozen=True, kw_only=True):
    policy: Policy  # under which every fill is clean, whatever the coverage
    # One entry for each fill.
    post_times: Sequence[int]
    deadlines: Sequence[int]
    kinds: Sequence[FillKind]
    checksums: Sequence[int]  # of the quote ids
    id_hashes: Sequence[int]  # of the same; valid only in this process, but long enough not to collide
    row_indexes: Sequence[int]
    # The other fields by row index, also of rows that were removed since. A constant has one entry.
    encoded_columns: bytes
    dictionaries: Mapping[str, _Dictionary]
    # Bounds of `deadlines`.
    oldest_deadline: int
    newest_deadline: int

    def __len__(self) -> int:
        return len(self.deadlines)

    def unpack_orders(self) -> list[Order]:
        columns: dict[str, Iterable[Any]] = {}
        for name, column in msgpack.decode(zlib.decompress(self.encoded_columns)).items():
            values = column * len(self) if len(column) == 1 else map(column.__getitem__, self.row_indexes)
            is_index = name in self.dictionaries
            columns[name] = map(self.dictionaries[name].entries.__getitem__, values) if is_index else values
        columns |= {name: [getattr(kind.stub, name) for kind in self.kinds] for name in _KIND_FIELDS}
        columns |= {"posted_at": self.post_times, "deadline": self.deadlines}
        return list(map(Order, *map(columns.__getitem__, Order.__struct_fields__), strict=True))

    def select_fills(self, mask: Iterable[object]) -> FillPack:
        return self._select_indexes([*compress(range(len(self)), mask)])

    def select_by_deadline(self, start: int, end: int) -> FillPack:
        """Return the fills with `start <= deadline < end`."""
        if start <= self.oldest_deadline and self.newest_deadline < end:
            return self
        return self.select_fills([start <= each < end for each in self.deadlines])

    def split_by_period(self, period_seconds: int) -> dict[int, FillPack]:
        """Return the fills by `deadline // period_seconds`."""
        if (period := self.oldest_deadline // period_seconds) == self.newest_deadline // period_seconds:
            return {period: self} if self else {}
        indexes: defaultdict[int, list[int]] = defaultdict(list)
        for index, deadline in enumerate(self.deadlines):
            indexes[deadline // period_seconds].append(index)
        return {period: self._select_indexes(each) for period, each in indexes.items()}

    def _select_indexes(self, indexes: Sequence[int]) -> FillPack:
        # With fewer than two indexes, `itemgetter` returns no tuple.
        select_values: Callable[[Sequence[Any]], Sequence[Any]] = (
            itemgetter(*indexes) if len(indexes) > 1 else lambda column: [column[each] for each in indexes]
        )
        return replace(
            self,
            post_times=select_values(self.post_times),
            deadlines=select_values(self.deadlines),
            kinds=select_values(self.kinds),
            checksums=array("I", select_values(self.checksums)),
            id_hashes=array("q", select_values(self.id_hashes)),
            row_indexes=array("I", select_values(self.row_indexes)),
        )


class FillPacker:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._kinds = _KindCache()
        self._dictionaries = {name: _Dictionary() for name in _DICTIONARY_FIELDS}

    def pack_orders(self, orders: Sequence[Order]) -> tuple[Sequence[Order], list[FillPack]]:
        """Return the orders that were not packed, and at most one pack."""
        classifications = classify_orders(orders, Coverage.for_complete_source(), self._policy)
        fills, other_orders = [], []
        for order, classification in zip(orders, classifications, strict=True):
            if (
                classification is CLEAN
                and order.posted_at <= order.deadline
                and not (order.is_outcome_reported or order.is_unreadable)
            ):
                fills.append(order)
            else:
                other_orders.append(order)
        return (other_orders, [self._create_pack(fills)]) if len(fills) >= MIN_PACKED_COUNT else (orders, [])

    def _create_pack(self, fills: Sequence[Order]) -> FillPack:
        columns = dict(zip(Order.__struct_fields__, zip(*map(astuple, fills), strict=True), strict=True))
        quote_ids, post_times, deadlines = (
            columns["quote_id"],
            columns.pop("posted_at"),
            columns.pop("deadline"),
        )
        kinds = tuple(map(self._kinds.__getitem__, zip(*map(columns.pop, _KIND_FIELDS), strict=True)))
        columns = {name: _collapse_constant(column) for name, column in columns.items()}
        for name, dictionary in self._dictionaries.items():
            columns[name] = tuple(map(dictionary.__getitem__, columns[name]))
        # Random hexadecimal digits have no repeated strings to search for.
        compressor = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        return FillPack(
            policy=self._policy,
            post_times=post_times,
            deadlines=deadlines,
            kinds=kinds,
            checksums=array("I", list(map(compute_checksum, quote_ids))),
            id_hashes=array("q", list(map(hash, quote_ids))),
            row_indexes=range(len(fills)),
            encoded_columns=compressor.compress(msgpack.encode(columns)) + compressor.flush(),
            dictionaries=self._dictionaries,
            oldest_deadline=min(deadlines),
            newest_deadline=max(deadlines),
        )


class _KindCache(dict[tuple[str, int | None, str], FillKind]):
    def __missing__(self, key: tuple[str, int | None, str]) -> FillKind:
        kind = self[key] = FillKind(create_order_stub(*key))
        return kind


def _collapse_constant(column: tuple[Any, ...]) -> tuple[Any, ...]:
    return column[:1] if column == column[:1] * len(column) else column


def collect_kinds(packs: Iterable[FillPack]) -> set[FillKind]:
    return set(chain.from_iterable(pack.kinds for pack in packs))


def select_by_deadline(packs: Iterable[FillPack], start: int, end: int) -> list[FillPack]:
    return [
        pack.select_by_deadline(start, end)
        for pack in packs
        if pack.newest_deadline >= start and pack.oldest_deadline < end
    ]


def classify_fills(
    packs: Iterable[FillPack], fillers: Mapping[FillKind, str]
) -> dict[str, list[ClassifiedOrder]]:
    """Return each filler's fills, with stubs for orders. They are adjacent in memory, so they sort faster."""
    by_filler: dict[str, list[Any]] = {filler: [] for filler in sorted(set(fillers.values()))}
    by_kind = {kind: by_filler[filler] for kind, filler in fillers.items()}
    for pack in packs:
        for values in zip(pack.post_times, pack.deadlines, pack.kinds, strict=True):
            by_kind[values[2]].extend(values)
    for filler, flat_values in by_filler.items():
        flat_values[:] = [
            ClassifiedOrder(posted_at, deadline, False, kind.stub, filler)
            for posted_at, deadline, kind in batched(flat_values, 3, strict=True)
        ]
    return {filler: fills for filler, fills in by_filler.items() if fills}


def group_deadlines(
    packs: Iterable[FillPack], fillers: Mapping[FillKind, str]
) -> dict[int | None, list[int]]:
    """Return the deadlines of the attributed fills by chain id."""
    by_chain: defaultdict[int | None, list[int]] = defaultdict(list)
    unattributed: list[int] = []
    by_kind = {
        kind: by_chain[kind.stub.chain_id] if filler else unattributed for kind, filler in fillers.items()
    }
    for pack in packs:
        for deadline, kind in zip(pack.deadlines, pack.kinds, strict=True):
            by_kind[kind].append(deadline)
    return by_chain


def extract_duplicates(
    packs: Sequence[FillPack], orders: Iterable[Order]
) -> tuple[list[Order], list[FillPack]]:
    """Unpack the fills whose quote ids recur in `packs` or `orders`. Also return the packs without them."""
    id_hashes = [pack.id_hashes for pack in packs]
    order_hashes = [hash(order.quote_id) for order in orders] if packs else []
    return _extract_fills(packs, id_hashes, find_duplicate_hashes([order_hashes, *id_hashes]))


def extract_by_checksum(packs: Sequence[FillPack], checksums: Set[int]) -> tuple[list[Order], list[FillPack]]:
    return _extract_fills(packs, [pack.checksums for pack in packs], checksums)


def _extract_fills(
    packs: Sequence[FillPack], key_columns: Sequence[Sequence[int]], keys: Set[int]
) -> tuple[list[Order], list[FillPack]]:
    orders, remaining_packs = [], []
    for pack, key_column in zip(packs, key_columns, strict=True):
        if keys and not keys.isdisjoint(key_column):
            is_extracted = list(map(keys.__contains__, key_column))
            orders += pack.select_fills(is_extracted).unpack_orders()
            pack = pack.select_fills(map(not_, is_extracted))
        remaining_packs.append(pack)
    return orders, remaining_packs


def unpack_fills(packs: Iterable[FillPack]) -> list[Order]:
    return [*pack.unpack_orders() for pack in packs]
