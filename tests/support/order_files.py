"""Orders as the text of files and messages."""

import json

from fadebreaker.adapters.formats.cell_parsers import format_cell
from fadebreaker.adapters.formats.json_orders import format_messages
from fadebreaker.adapters.formats.order_schema import COLUMNS, encode_orders


def format_message(order):
    return next(format_messages([order]))


def make_records(orders):
    """JSON objects without null values, as BigQuery and Spark write them."""
    records = map(json.loads, format_messages(orders))
    return [{key: value for key, value in record.items() if value is not None} for record in records]


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_cells(order):
    return [format_cell(values[0]) for values in encode_orders([order], COLUMNS).values()]


def format_csv(orders, **cells):
    """`cells` maps a column to the text of all its cells, or to a function of the original text."""
    rows = [dict(zip(COLUMNS, format_cells(order), strict=True)) for order in orders]
    for row in rows:
        row.update({name: cell(row[name]) if callable(cell) else cell for name, cell in cells.items()})
    return "".join(",".join(row) + "\n" for row in [COLUMNS, *(row.values() for row in rows)])
