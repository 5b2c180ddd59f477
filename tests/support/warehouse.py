"""The warehouse's two tables, filled from orders, and the real query over them on DuckDB.

warehouse = DuckWarehouse(orders)              # an OrderSource
warehouse.load(orders, archived_through=noon)  # start again, with the archive stalled at noon
warehouse.load(orders, stalled_chain=(10, noon))  # the same, for the archive rows of chain 10 only
warehouse.mark_loaded(NOW)                     # as if other traffic had loaded both tables to NOW
"""

import csv
import io
import re
import tempfile
import uuid
from abc import ABC, abstractmethod

import duckdb

from fadebreaker.adapters.sources.redshift.query import Warehouse
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.orders.classification import DUTCH_V3
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import ZERO_ADDRESS

POSTED, ARCHIVED = "postedorders", "archivedorders"
NULL = r"\N"
_OUT_OF_RANGE_DEADLINE = 1_000_000_000
_COLUMNS_BY_TYPE = {
    POSTED: {
        "char(36)": "quoteid",
        "char(66)": "orderhash",
        "char(42)": "filler tokenin tokenout",
        "char(10)": "createdat starttime endtime deadline",
        "integer": "chainid",
        "varchar(78)": "inputstartamount inputendamount outputstartamount outputendamount",
        "text": "ordertype",
    },
    ARCHIVED: {
        "char(36)": "quoteid",
        "char(66)": "orderhash txhash",
        "char(42)": "filler offerer tokenin tokenout",
        "char(10)": "filltimestamp logtime",
        "integer": "tokeninchainid tokenoutchainid filltimeblocks",
        "varchar(78)": "nonce amountin amountout gaspricewei gasused",
        "varchar(9)": "orderstatus",
        "bigint": "blocknumber",
        "float8": "gascostineth",
    },
}
LAYOUTS = {
    table: {column: kind for kind, columns in kinds.items() for column in columns.split()}
    for table, kinds in _COLUMNS_BY_TYPE.items()
}


def build_posted_row(order, **cells):
    return {
        "quoteid": order.quote_id or None,
        "orderhash": order.order_hash or None,
        "filler": _format_mixed_case(order.address or ZERO_ADDRESS),
        "tokenin": _format_mixed_case(order.token_in),
        "tokenout": _format_mixed_case(order.token_out),
        "createdat": order.posted_at,
        "starttime": None if order.order_type == DUTCH_V3 else order.decay_start,
        "deadline": order.deadline,
        "chainid": order.chain_id,
        "ordertype": order.order_type,
    } | cells


def build_archived_row(order, **cells):
    """Only fills and cancellations are archived; any other order gives None. No row names a chain."""
    row = {"quoteid": order.quote_id or None, "orderhash": order.order_hash or None}
    if not order.is_filled:
        return row | {"orderstatus": "cancelled"} | cells if order.status is OrderStatus.CANCELLED else None
    fill = {
        "orderstatus": "filled",
        "filler": _format_mixed_case(order.actual_filler),
        "tokenin": _format_mixed_case(order.token_in),
        "tokenout": _format_mixed_case(order.token_out),
        "filltimestamp": order.fill_time,
        "logtime": _get_archive_time(order),
        "filltimeblocks": order.fill_blocks,
    }
    return row | fill | cells


def _get_archive_time(order):
    return order.fill_time or order.deadline


def _format_mixed_case(address):
    """The warehouse does not hold addresses in lower case."""
    return "0x" + address[2:].upper() if address else None


class WarehouseTables(ABC):
    @abstractmethod
    def execute(self, sql): ...

    @abstractmethod
    def _copy_csv(self, table, text): ...

    def create(self, **types):
        """Empty tables. Keywords change a column's type, as in `deadline="bigint"`."""
        statements = []
        for table, layout in LAYOUTS.items():
            columns = ", ".join(f"{column} {types.get(column, kind)}" for column, kind in layout.items())
            statements += f"DROP TABLE IF EXISTS {table}", f"CREATE TABLE {table} ({columns})"
        self.execute("; ".join(statements))

    def load(
        self, orders, *, posted_through=MAX_TIMESTAMP, archived_through=MAX_TIMESTAMP, stalled_chain=None
    ):
        """Replace the contents with what each table would hold when loaded to the given time.

        `stalled_chain` is (chain id, time): the archive has no later row of that chain.
        """
        cutoff_by_chain = dict([stalled_chain] if stalled_chain else [])
        self.execute(f"DELETE FROM {POSTED}; DELETE FROM {ARCHIVED}")
        self.insert(
            POSTED, [build_posted_row(order) for order in orders if order.posted_at <= posted_through]
        )
        archived = (
            build_archived_row(order)
            for order in orders
            if _get_archive_time(order)
            <= min(archived_through, cutoff_by_chain.get(order.chain_id, MAX_TIMESTAMP))
        )
        self.insert(ARCHIVED, [row for row in archived if row])

    def mark_loaded(self, time, *, archived=None, chains=(1,)):
        """Add rows that make the newest times `time` (`archived` in the archive), and no order."""
        chain_by_quote_id = {str(uuid.uuid4()): chain for chain in chains}
        posted = {"createdat": time, "deadline": _OUT_OF_RANGE_DEADLINE}
        fill = {"orderstatus": "filled", "filltimestamp": archived or time, "logtime": archived or time}
        fills = [fill | {"quoteid": quote_id} for quote_id in chain_by_quote_id]
        quotes = [posted | {"quoteid": key, "chainid": chain} for key, chain in chain_by_quote_id.items()]
        self.insert(POSTED, [posted, *quotes])
        self.insert(ARCHIVED, fills)

    def insert(self, table, rows):
        """Rows are dicts by column name, and what they leave out is NULL."""
        if rows:
            text = io.StringIO()
            writer = csv.DictWriter(text, LAYOUTS[table], restval=NULL)
            writer.writerows({name: cell for name, cell in row.items() if cell is not None} for row in rows)
            self._copy_csv(table, text.getvalue())


class DuckWarehouse(WarehouseTables):
    def __init__(self, orders=()):
        self._database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.read_orders = Warehouse(self).read_orders
        self.create()
        self.load(orders)

    def execute(self, sql):
        self._database.execute(sql)

    def _copy_csv(self, table, text):
        options = f"AUTO_DETECT false, HEADER false, QUOTE '\"', ESCAPE '\"', NULLSTR '{NULL}'"
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", suffix=".csv") as file:
            file.write(text)
            file.flush()
            self.execute(f"COPY {table} FROM '{file.name}' ({options})")

    def run(self, sql, parameters):
        """Column names and rows. DuckDB writes a parameter as $name."""
        with self._database.cursor() as cursor:
            cursor.execute(re.sub(r"(?<![:\w]):(?=[a-z])", "$", sql), dict(parameters))
            return [column[0] for column in cursor.description], cursor.fetchall()

    def execute_query(self, sql, parameters):
        try:
            _, rows = self.run(sql, parameters)
        except duckdb.Error as error:
            raise ServiceUnavailableError(f"warehouse: {error}") from error
        yield [[cell or "" for cell in row] for row in rows]
