"""Writes order files."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, TextIO

from fadebreaker.adapters.formats import delimited
from fadebreaker.adapters.formats.order_schema import COLUMNS, encode_orders
from fadebreaker.adapters.formats.output_files import open_atomic_binary_writer, open_atomic_writer
from fadebreaker.domain.orders.order import Order
lazy from fadebreaker.adapters.formats.parquet import write_table as write_parquet_table

_PARQUET_SUFFIXES = (".parquet", ".pq")
_BATCH_ROW_COUNT = 1_024


def write_order_file(path: Path, orders: Iterable[Order], columns: Sequence[str] = COLUMNS) -> None:
    """Write Parquet if the suffix of `path` says so, and otherwise CSV."""
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        with open_atomic_binary_writer(path) as binary_file:
            write_parquet_table(binary_file, columns, _encode_batches(orders, columns))
    else:
        with open_atomic_writer(path) as file:
            write_orders(file, orders, columns)


def write_orders(file: TextIO, orders: Iterable[Order], columns: Sequence[str] = COLUMNS) -> None:
    delimited.write_table(file, columns, _encode_batches(orders, columns))


def _encode_batches(orders: Iterable[Order], columns: Sequence[str]) -> Iterator[dict[str, list[Any]]]:
    return (encode_orders(batch, columns) for batch in batched(orders, _BATCH_ROW_COUNT, strict=False))
