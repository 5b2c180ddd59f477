"""Converts stored items to readable JSON and back, without the project's codec."""

import json
import re
import sqlite3
import zlib
from collections import defaultdict
from contextlib import closing

import msgspec

CRON_ATTRIBUTES = (
    "lastExaminedTimestamp",
    "blockUntilTimestamp",
    "fadeWindowStart",
    "consecutiveBlocks",
    "consecutiveCleanRuns",
)
# The fields of a row's `fadebreaker` attribute on which a release decides after a rollback.
_DECISION_FIELDS = ("exempt_until", "manual_block", "past_blocks")
_FIELDS_AFTER_BLOCK = ("block_began", "during_through", "streak_through", "streak_run")
_JSON_ATTRIBUTES = ("body", "fadebreaker")
_PARTITION_KEY_ATTRIBUTES = ("pk", "shelf", "lane", "address")
_SORT_KEY_ATTRIBUTES = ("sk", "key")
# Caches and derived items, which a later release must read or ignore, but need not write.
_DERIVED_PARTITION_KEY = re.compile("answer|diagnosis|fades|statistics|window")
_SORT_KEY_SUFFIX = re.compile(r"#(\d{20}#[0-9a-f]{8}|[0-9a-f]{32})$")
_MIN_ORDER_FIELD_COUNT = 15


def decode_item(item):
    """A JSON attribute becomes {"json": value}, or {"zlib": value} if it is compressed."""
    return {
        name: _decode_json(value) if name in _JSON_ATTRIBUTES and value is not None else value
        for name, value in item.items()
    }


def _decode_json(value):
    if isinstance(value, bytes):
        return {"zlib": json.loads(zlib.decompress(value))}
    return {"json": json.loads(value)}


def encode_item(item):
    return {name: _encode_json(value) if isinstance(value, dict) else value for name, value in item.items()}


def _encode_json(value):
    if "zlib" in value:
        return zlib.compress(msgspec.json.encode(value["zlib"]))
    return msgspec.json.encode(value["json"]).decode()


def select_filler_rows(tables):
    """What the quoting service, the cron and an earlier release read of each row, by "table/filler"."""
    return {
        f"{table}/{item['hash']}": {name: item.get(name) or 0 for name in CRON_ATTRIBUTES}
        | {"fadebreaker": _select_decision_fields(item)}
        for table, items in tables.items()
        for item in items
        if "hash" in item
    }


def _select_decision_fields(row):
    fields = (row.get("fadebreaker") or {"json": {}})["json"]
    probation = {"record": {"score": fields["record"].get("score", 0)}} if "record" in fields else {}
    names = _DECISION_FIELDS + (_FIELDS_AFTER_BLOCK if "block_began" in fields else ())
    return {name: fields[name] for name in names if name in fields} | probation


def select_changed_rows(rows, previous_rows):
    """The rows whose block, window, level or exemption changed. A run need not write any other."""

    def get_state(row):
        exempt_until = row.get("fadebreaker", {}).get("exempt_until", 0)
        return [row.get(name, 0) for name in CRON_ATTRIBUTES[1:]], exempt_until

    return {key: row for key, row in rows.items() if get_state(row) != get_state(previous_rows.get(key, {}))}


def select_primary_items(tables):
    """The controls, last run, logs, live messages and addresses, by key without its unique suffix."""
    groups = defaultdict(list)
    for table, items in tables.items():
        for item in sorted(items, key=_get_key):
            partition_key, sort_key = _get_key(item)
            if "hash" not in item and not _DERIVED_PARTITION_KEY.match(partition_key):
                groups[f"{table}/{partition_key}/{_SORT_KEY_SUFFIX.sub('#', sort_key)}"].append(
                    {name: _index_orders(item[name]) for name in item if name not in _SORT_KEY_ATTRIBUTES}
                )
    # In 9902c6a, the cron's events of one run were stored in the iteration order of a set.
    return {
        key: sorted(items, key=_get_event_filler)
        if "DryRunOperations" in key and "/shadow#log/" in key
        else items
        for key, items in groups.items()
    }


def _get_event_filler(item):
    return item["body"]["json"][1]["filler"]


def _get_key(item):
    return tuple(
        next((item[name] for name in names if name in item), "")
        for names in (_PARTITION_KEY_ATTRIBUTES, _SORT_KEY_ATTRIBUTES)
    )


def _index_orders(value):
    """An order is stored as an array, and a reader ignores appended elements, so compare it by index."""
    if isinstance(value, dict):
        # `order_ids` is a set.
        return {
            name: sorted(item) if name == "order_ids" else _index_orders(item) for name, item in value.items()
        }
    if not isinstance(value, list):
        return value
    if len(value) >= _MIN_ORDER_FIELD_COUNT and isinstance(value[0], str):
        return {f"[{index}]": item for index, item in enumerate(value)}
    return [_index_orders(item) for item in value]


def dump_state_file(path):
    with closing(sqlite3.connect(path)) as database:
        schema = dict(database.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL"))
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        for name in ("application_id", "user_version"):
            schema[name] = f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]}"
        database.row_factory = sqlite3.Row
        return {
            "schema": schema,
            "tables": {
                table: [decode_item(dict(row)) for row in database.execute(f"SELECT * FROM {table}")]
                for table in tables
            },
        }


def restore_state_file(path, stored):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(";".join(stored["schema"].values()))
        for table, items in stored["tables"].items():
            for item in items:
                placeholders = ", ".join(f":{name}" for name in item)
                database.execute(f"INSERT INTO {table} VALUES ({placeholders})", encode_item(item))
