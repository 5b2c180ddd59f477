"""Reads order files, in any format and from any location, as one input."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from fadebreaker.adapters.formats.cell_parsers import normalize_name
from fadebreaker.adapters.formats.column_aliases import COLUMNS_BY_KEY
from fadebreaker.adapters.formats.input_files import open_table
from fadebreaker.adapters.formats.input_paths import InputPath
from fadebreaker.adapters.formats.order_header import (
    REQUIRED_COLUMNS,
    SparseHeaderValidator,
    find_header_error,
    parse_partitions,
)
from fadebreaker.adapters.formats.order_schema import ALL_COLUMNS, Columns, decode_orders
from fadebreaker.adapters.formats.staging import SessionFactory, stage_files
from fadebreaker.adapters.formats.table import Table
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.orders.order import Order
from fadebreaker.domain.orders.validation import (
    AMBIGUOUS_BLOCK_COUNT,
    BlockCountValidator,
    TimeColumnValidator,
    find_order_error,
)


class _OrderBatches:
    def __init__(self, paths: Iterable[InputPath], create_session: SessionFactory | None) -> None:
        exit_stack = ExitStack()
        self._files = exit_stack.enter_context(stage_files(paths, create_session))
        weakref.finalize(self, exit_stack.close)

    def __iter__(self) -> Iterator[list[Order]]:
        reader = _InputReader()
        for file in self._files:
            with open_table(file, REQUIRED_COLUMNS) as table:
                yield from reader.read_table(table)
        reader.validate_input()


def iterate_order_batches(
    paths: Iterable[InputPath], create_session: SessionFactory | None = None
) -> Iterable[list[Order]]:
    """Return the rows of all `paths`, duplicates included, in bounded batches that are not retained.

    Each iteration reads from the start, also for standard input. Some checks need the whole input, so the
    batches are known to be valid only at the end of an iteration. `create_session` is called for S3 URLs.
    """
    return _OrderBatches(paths, create_session)


def read_orders(*paths: InputPath, create_session: SessionFactory | None = None) -> list[Order]:
    return [*batch for batch in iterate_order_batches(paths, create_session)]


class _InputReader:
    """Holds the state of the checks that span files."""

    def __init__(self) -> None:
        self._block_counts = BlockCountValidator()
        self._block_count_error: InvalidInputError | None = None
        self._sparse_header = SparseHeaderValidator()
        self._first_sparse_table: Table | None = None

    def read_table(self, table: Table) -> Iterator[list[Order]]:
        partitions = parse_partitions(table.name)
        if table.has_fixed_header and (reason := find_header_error([*table.header, *partitions])):
            raise table.create_error(reason)
        time_columns = TimeColumnValidator()
        previous_columns: Columns = {}
        for columns, row_numbers in table.read_batches(ALL_COLUMNS):
            partition_columns = {
                COLUMNS_BY_KEY[key]: [value] * len(row_numbers)
                for name, value in partitions.items()
                if (key := normalize_name(name)) in COLUMNS_BY_KEY
                and key not in map(normalize_name, table.header)
            }
            orders, errors = decode_orders(
                {**columns, **partition_columns}, previous_columns=previous_columns
            )
            previous_columns = columns
            for index, error in errors:
                raise table.create_error(error, row_numbers[index])
            if any(map(find_order_error, orders)):
                index = next(index for index, order in enumerate(orders) if find_order_error(order))
                raise table.create_error(find_order_error(orders[index]), row_numbers[index])
            if (zero_index := self._block_counts.add_batch(orders)) is not None:
                self._block_count_error = table.create_error(AMBIGUOUS_BLOCK_COUNT, row_numbers[zero_index])
            if not table.has_fixed_header:
                self._sparse_header.add_batch([*table.header, *partitions], orders)
                self._first_sparse_table = self._first_sparse_table or table
            time_columns.add_batch(orders)
            yield orders
        if reason := time_columns.find_error():
            raise table.create_error(reason)

    def validate_input(self) -> None:
        if self._first_sparse_table and (reason := self._sparse_header.find_error()):
            raise self._first_sparse_table.create_error(reason)
        if self._block_count_error and self._block_counts.are_fills_timestamped:
            raise self._block_count_error
