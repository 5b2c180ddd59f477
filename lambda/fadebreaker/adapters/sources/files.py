"""Reads order files, in any format and from any location, as one input."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import batched

from fadebreaker.adapters.formats.cell_parsers import normalize_name
from fadebreaker.adapters.formats.input_files import open_table
from fadebreaker.adapters.formats.input_paths import InputPath
from fadebreaker.adapters.formats.json_lines import JsonTable
from fadebreaker.adapters.formats.order_header import (
    REQUIRED_COLUMNS,
    SparseHeaderValidator,
    find_misnamed_column,
    find_misnamed_outcome_key,
    find_missing_columns,
)
from fadebreaker.adapters.formats.order_schema import ALL_COLUMNS, COLUMNS_BY_KEY, Columns, decode_orders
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
from fadebreaker.services.extract import OutcomeSelector
lazy from fadebreaker.adapters.sources.order_feeds import FeedJoiner, is_feed_record
lazy from fadebreaker.adapters.sources.posted_order_files import PostedOrderReader, is_item_table

_BATCH_ORDER_COUNT = 1_000


class _OrderBatches:
    def __init__(
        self, paths: Iterable[InputPath], create_session: SessionFactory | None, selector: OutcomeSelector
    ) -> None:
        exit_stack = ExitStack()
        self._files = exit_stack.enter_context(stage_files(paths, create_session))
        weakref.finalize(self, exit_stack.close)
        self._selector = selector
        # Feeds and items are read once and retained, so that the order service is asked once.
        self._retained_orders: list[Order] | None = None

    def __iter__(self) -> Iterator[list[Order]]:
        reader, order_files = _InputReader(), []
        feeds: FeedJoiner | None = None
        items: PostedOrderReader | None = None
        for file in self._files:
            with open_table(file, REQUIRED_COLUMNS) as table:
                if isinstance(table, JsonTable) and is_item_table(table):
                    (items := items or PostedOrderReader()).add_table(table)
                elif isinstance(table, JsonTable) and is_feed_record(table.first_record or {}):
                    self._require_unfilled_rule(table)
                    (feeds := feeds or FeedJoiner()).add_table(table)
                else:
                    order_files.append(file)
                    yield from reader.read_table(table, file.partitions)
        reader.validate_input()
        if self._retained_orders is None:
            self._files, self._retained_orders = order_files, self._select_known_outcomes(feeds, items)
        yield from map(list, batched(self._retained_orders, _BATCH_ORDER_COUNT, strict=False))

    def _require_unfilled_rule(self, table: Table) -> None:
        if not (self._selector.status_client or self._selector.unfilled_orders):
            raise table.create_error(
                "is from the order service's feeds, which record no expiries; give `run` or `backtest` "
                "--order-service-url URL to fetch them, --unfilled-orders fade to score each order without "
                "a fill as a fade, or --unfilled-orders ignore to omit those"
            )

    def _select_known_outcomes(
        self, feeds: FeedJoiner | None, items: PostedOrderReader | None
    ) -> list[Order]:
        selector = self._selector
        if not (feeds or items) and (selector.status_client or selector.unfilled_orders == "ignore"):
            raise InvalidInputError(
                "--order-service-url and --unfilled-orders ignore apply only to the order service's feeds "
                "and PostedOrders items; in an order file, an order without a fill was never filled"
            )
        return (feeds.join_orders(selector) if feeds else []) + (items.list_orders(selector) if items else [])


def iterate_order_batches(
    paths: Iterable[InputPath],
    create_session: SessionFactory | None = None,
    selector: OutcomeSelector | None = None,
) -> Iterable[list[Order]]:
    """Return the rows of all `paths`, duplicates included, in bounded batches.

    Each iteration reads from the start, also for standard input. Some checks need the whole input, so the
    batches are known to be valid only at the end of an iteration. `create_session` is called for S3 URLs.
    `selector` handles the orders of feeds and `PostedOrders` items that have no outcome.
    """
    return _OrderBatches(paths, create_session, selector or OutcomeSelector())


def read_orders(
    *paths: InputPath, create_session: SessionFactory | None = None, selector: OutcomeSelector | None = None
) -> list[Order]:
    return [*batch for batch in iterate_order_batches(paths, create_session, selector)]


class _InputReader:
    """Holds the state of the checks that span files."""

    def __init__(self) -> None:
        self._block_counts = BlockCountValidator()
        self._block_count_error: InvalidInputError | None = None
        self._sparse_header = SparseHeaderValidator()

    def read_table(self, table: Table, partitions: Mapping[str, str]) -> Iterator[list[Order]]:
        if not isinstance(table, JsonTable):
            names = [*table.header, *partitions, *table.nested_names]
            if reason := find_missing_columns(set(map(normalize_name, names))) or find_misnamed_column(names):
                raise table.create_error(reason)
            yield from self._decode_batches(table, partitions)
            return
        for orders in self._decode_batches(table, partitions):
            self._sparse_header.add_batch(orders)
            yield orders
        names = [*table.header, *partitions]
        if reason := find_misnamed_outcome_key(table.sibling_keys) or find_misnamed_column(
            [*names, *table.nested_names]
        ):
            raise table.create_error(reason)
        self._sparse_header.finish_file(table, names)

    def _decode_batches(self, table: Table, partitions: Mapping[str, str]) -> Iterator[list[Order]]:
        time_columns = TimeColumnValidator()
        previous_columns: Columns = {}
        for columns, row_numbers in table.read_batches(ALL_COLUMNS):
            keys = set(map(normalize_name, table.header))
            partition_columns = {
                COLUMNS_BY_KEY[key]: [value] * len(row_numbers)
                for name, value in partitions.items()
                if (key := normalize_name(name)) in COLUMNS_BY_KEY and key not in keys
            }
            orders, errors = decode_orders(
                {**columns, **partition_columns}, previous_columns=previous_columns
            )
            previous_columns = columns
            for index, error in errors:
                if error.column not in partition_columns and (
                    reason := find_missing_columns(keys, [error.column])
                ):
                    raise table.create_error(reason)
                raise table.create_error(error, row_numbers[index])
            if any(map(find_order_error, orders)):
                index = next(index for index, order in enumerate(orders) if find_order_error(order))
                raise table.create_error(find_order_error(orders[index]), row_numbers[index])
            if (zero_index := self._block_counts.add_batch(orders)) is not None:
                self._block_count_error = table.create_error(AMBIGUOUS_BLOCK_COUNT, row_numbers[zero_index])
            time_columns.add_batch(orders)
            yield orders
        if reason := time_columns.find_error():
            raise table.create_error(reason)

    def validate_input(self) -> None:
        self._sparse_header.validate_input()
        if self._block_count_error and self._block_counts.are_fills_timestamped:
            raise self._block_count_error
