"""The local store, behind `--state`."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import isfinite
from pathlib import Path
from typing import Any

import msgspec

from fadebreaker.adapters.stores.codec import (
    ATTRIBUTES,
    CHAIN_BLOCKS_ATTRIBUTE,
    REQUIRED_ATTRIBUTES,
    decode_filler_record,
    encode_filler_record,
)
from fadebreaker.adapters.stores.documents import (
    Body,
    Document,
    DocumentStore,
    TableRole,
    build_item_document,
    convert_to_bytes,
    decode_fleet_record,
    encode_document,
)
from fadebreaker.common.errors import (
    FadebreakerError,
    InvalidInputError,
    ServiceUnavailableError,
    WriteConflictError,
)
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.services.records import FillerRecord, FleetRecord, ItemKey, RecordUpdate, Transaction

LOCK_TIMEOUT_SECONDS = 30
_APPLICATION_ID = 0x46616465  # "Fade"
_FORMAT = 1
_INVALID_FILE_ERROR_NAMES = (
    "SQLITE_CANTOPEN",
    "SQLITE_NOTADB",
    "SQLITE_CORRUPT",
    "SQLITE_READONLY",
    "SQLITE_ERROR",
)
_COLUMNS = ", ".join(REQUIRED_ATTRIBUTES)  # the first chain block adds the column `chainBlocks`, as JSON
# In the stored format, column `lane` is the key prefix and column `shelf` is the partition key.
_SCHEMA = f"""
    CREATE TABLE fillers (hash TEXT PRIMARY KEY, {_COLUMNS});
    CREATE TABLE shadow_fillers (hash TEXT PRIMARY KEY, {_COLUMNS});
    CREATE TABLE controls (version INTEGER NOT NULL, body);
    CREATE TABLE fleet (lane TEXT PRIMARY KEY, blocks_started INTEGER, ran_at INTEGER, body);
    CREATE TABLE operations (shelf TEXT, key TEXT, body, expires INTEGER, PRIMARY KEY (shelf, key));
    CREATE TABLE outcomes (shelf TEXT, key TEXT, body, expires INTEGER, PRIMARY KEY (shelf, key));
    CREATE TABLE addresses (address TEXT PRIMARY KEY, filler TEXT NOT NULL);
    INSERT INTO controls VALUES (0, NULL);
    INSERT INTO fleet VALUES ('', 0, 0, NULL), ('shadow#', 0, 0, NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {_FORMAT}
"""
# SQLite does not enforce column types. Each table's condition selects the rows that cannot be decoded.
_INVALID_ROW_CONDITIONS = {
    "fillers": "typeof(hash) != 'text'",
    "shadow_fillers": "typeof(hash) != 'text'",
    "controls": "typeof(version) != 'integer' OR typeof(body) IN ('integer', 'real')",
    "fleet": "typeof(blocks_started) != 'integer' OR typeof(ran_at) != 'integer' "
    "OR typeof(body) IN ('integer', 'real')",
    "operations": "typeof(body) NOT IN ('text', 'blob')",
    "outcomes": "typeof(body) NOT IN ('text', 'blob')",
    "addresses": "typeof(address) != 'text' OR typeof(filler) != 'text'",
}


class StateFile:
    """An open SQLite file, which the enforced and the shadow store share."""

    def __init__(self, path: Path | None) -> None:
        """With `path` None, the database is in memory."""
        self._path = path
        self.is_persistent = path is not None
        if path and (path.is_dir() or not path.parent.is_dir()):
            cause = "it is a directory" if path.is_dir() else "its directory does not exist"
            raise InvalidInputError(f"{path}: cannot be used as a state file ({cause})")
        try:
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None
            )
            if self._is_empty():
                with self._connection:
                    self._connection.execute("BEGIN IMMEDIATE")
                    for statement in _SCHEMA.split(";") if self._is_empty() else ():
                        self._connection.execute(statement)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._translate_error(error) from None
        if self.select_rows("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise InvalidInputError(f"{path}: is an SQLite file, but not a fadebreaker state file")
        if self.select_rows("PRAGMA user_version") != [(_FORMAT,)]:
            raise InvalidInputError(f"{path}: was written by a later release of fadebreaker")
        if corruption := self._find_corruption():
            raise InvalidInputError(
                f"{path}: cannot be used as a state file ({corruption}); restore it or use a new file"
            )

    def _find_corruption(self) -> str | None:
        if self.select_rows("PRAGMA integrity_check(1)") != [("ok",)]:
            return "it fails SQLite's integrity check"
        for table, condition in _INVALID_ROW_CONDITIONS.items():
            if self.select_rows(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"):
                return f"table {table} has a value of the wrong type"
        if self.select_rows("SELECT count(*) FROM controls, fleet WHERE lane IN ('', 'shadow#')") != [(2,)]:
            return "table controls or fleet lacks a row"
        return None

    def _translate_error(self, error: Exception) -> FadebreakerError:
        # Only a failure to decode stored text has no SQLite error name. Its message quotes that text.
        if not (error_name := getattr(error, "sqlite_errorname", None)) and not isinstance(
            error, sqlite3.ProgrammingError
        ):
            return InvalidInputError(f"{self._path}: cannot be used as a state file (it holds invalid UTF-8)")
        if error_name and error_name.startswith(_INVALID_FILE_ERROR_NAMES):
            return InvalidInputError(
                f"{self._path}: cannot be used as a state file ({escape_control_characters(str(error))})"
            )
        return ServiceUnavailableError(f"{self._path}: {error}")

    def _is_empty(self) -> bool:
        return self._connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone() is None

    def close(self) -> None:
        self._connection.close()

    def select_rows(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._connection.execute(query, parameters).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._translate_error(error) from error

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection
        except sqlite3.Error as error:
            raise self._translate_error(error) from error

    def save_directory(self, directory: Mapping[str, str]) -> None:
        with self.open_transaction() as database:
            database.execute("DELETE FROM addresses")
            database.executemany("INSERT INTO addresses VALUES (?, ?)", directory.items())

    def clear_last_run(self) -> None:
        with self.open_transaction() as database:
            database.execute("UPDATE fleet SET ran_at = 0, body = NULL")

    def delete_expired_items(self, now: int) -> None:
        """The equivalent of the DynamoDB tables' TTL."""
        with self.open_transaction() as database:
            for table in ("operations", "outcomes"):
                database.execute(f"DELETE FROM {table} WHERE expires < ?", (now,))

    def load_directory(self) -> dict[str, str]:
        """The directory that `save_directory` last stored."""
        return dict(self.select_rows("SELECT address, filler FROM addresses"))


class SqliteStore(DocumentStore):
    def __init__(self, file: StateFile, *, shadow: bool = False) -> None:
        super().__init__(shadow=shadow)
        self._file = file
        self._fillers_table = "shadow_fillers" if shadow else "fillers"

    def get_fleet_record(self, item_keys: Sequence[ItemKey] = ()) -> FleetRecord:
        query = "SELECT controls.body, blocks_started, fleet.body FROM controls, fleet WHERE lane = ?"
        controls, blocks_started, last_run = self._file.select_rows(query, self._key_prefix)[0]
        bodies = {key: self._get_item_body(key) for key in item_keys}
        items = {key: body for key, body in bodies.items() if body is not None}
        return decode_fleet_record(controls, blocks_started, last_run, items)

    def _get_item_body(self, key: ItemKey) -> bytes | None:
        rows = self._file.select_rows("SELECT body FROM operations WHERE shelf = ? AND key = ?", *key)
        return convert_to_bytes(rows[0][0]) if rows else None

    def list_records(self) -> dict[str, FillerRecord]:
        return self._select_records()

    def get_record(self, filler: str) -> FillerRecord:
        return self._select_records("WHERE hash = ?", filler).get(filler, FillerRecord())

    def _list_columns(self) -> tuple[str, ...]:
        query = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
        has_chain_blocks = self._file.select_rows(query, self._fillers_table, CHAIN_BLOCKS_ATTRIBUTE)
        return ATTRIBUTES if has_chain_blocks else REQUIRED_ATTRIBUTES

    def _select_records(self, condition: str = "", *parameters: str) -> dict[str, FillerRecord]:
        columns = self._list_columns()
        query = f"SELECT hash, {', '.join(columns)} FROM {self._fillers_table} {condition}"
        return {
            filler: _decode_record(dict(zip(columns, values, strict=True)))
            for filler, *values in self._file.select_rows(query, *parameters)
        }

    def requires_row_write(self, update: RecordUpdate) -> bool:
        return True

    def commit(self, transaction: Transaction) -> None:
        with self._file.open_transaction() as database:
            query = "SELECT version, blocks_started, ran_at FROM controls, fleet WHERE lane = ?"
            version, started_count, ran_at = database.execute(query, (self._key_prefix,)).fetchone()
            started_count += transaction.new_block_count
            if (
                transaction.controls_version not in (None, version)
                or (
                    transaction.new_block_count
                    and transaction.block_limit is not None
                    and started_count > transaction.block_limit
                )
                or (transaction.last_run and transaction.last_run.at < ran_at)
                or any(
                    self.get_record(update.filler).version_token != update.expected_record.version_token
                    for update in transaction.updates
                )
                or any(
                    write.is_conditional and self._get_item_body(write.key) != write.expected_body
                    for write in transaction.items
                )
            ):
                raise WriteConflictError
            database.execute(
                "UPDATE fleet SET blocks_started = ? WHERE lane = ?", (started_count, self._key_prefix)
            )
            if controls := transaction.controls:
                database.execute(
                    "UPDATE controls SET version = ?, body = ?", (controls.version, encode_document(controls))
                )
            if run := transaction.last_run:
                values = (run.at, encode_document(run), self._key_prefix)
                database.execute("UPDATE fleet SET ran_at = ?, body = ? WHERE lane = ?", values)
            for update in transaction.updates:
                self._write_record(database, update)
            _insert_documents(database, "operations", list(self._build_log_documents(transaction)))
            _insert_documents(database, "operations", list(map(build_item_document, transaction.items)))

    def _write_record(self, database: sqlite3.Connection, update: RecordUpdate) -> None:
        attributes, names = encode_filler_record(update.record), self._list_columns()
        if CHAIN_BLOCKS_ATTRIBUTE in attributes and CHAIN_BLOCKS_ATTRIBUTE not in names:
            database.execute(f"ALTER TABLE {self._fillers_table} ADD COLUMN {CHAIN_BLOCKS_ATTRIBUTE}")
            names = ATTRIBUTES
        values = [_encode_value(attributes.get(name)) for name in names]
        columns, placeholders = ", ".join(names), ", ".join("?" * len(values))
        database.execute(
            f"INSERT INTO {self._fillers_table} (hash, {columns}) VALUES (?, {placeholders}) "
            f"ON CONFLICT (hash) DO UPDATE SET ({columns}) = ({placeholders})",
            (update.filler, *values, *values),
        )

    def _put_documents(self, table: TableRole, documents: Sequence[Document]) -> None:
        with self._file.open_transaction() as database:
            _insert_documents(database, table, documents)

    def _delete_items(self, keys: Sequence[ItemKey]) -> None:
        with self._file.open_transaction() as database:
            database.executemany("DELETE FROM operations WHERE shelf = ? AND key = ?", keys)

    def _query_items(
        self,
        table: TableRole,
        partition_key: str,
        start: str,
        end: str,
        *,
        is_ascending: bool,
        page_size: int | None,
    ) -> Iterator[tuple[str, Body]]:
        order = "ASC" if is_ascending else "DESC"
        condition = "shelf = ? AND key BETWEEN ? AND ?"
        query = f"SELECT key, body FROM {table} WHERE {condition} ORDER BY key {order} LIMIT ?"
        return iter(self._file.select_rows(query, partition_key, start, end, page_size or -1))

    def _scan_messages(self, *, prefix: str, start: str) -> Iterator[Body]:
        query = "SELECT body FROM outcomes WHERE shelf GLOB ? AND key >= ?"
        return (body for (body,) in self._file.select_rows(query, f"{prefix}*", start))


def _insert_documents(database: sqlite3.Connection, table: TableRole, documents: Sequence[Document]) -> None:
    rows = [(document.partition_key, document.key, document.body, document.expires) for document in documents]
    database.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?, ?)", rows)


def _encode_value(value: object) -> object:
    if isinstance(value, dict):
        return msgspec.json.encode(value).decode()
    # SQLite's integers end at 2**63, and a corrupt time that must be preserved may be larger.
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def _decode_record(columns: Mapping[str, object]) -> FillerRecord:
    stored = {name: value for name, value in columns.items() if value is not None}
    values = {
        name: int(value) if isinstance(value, float) and isfinite(value) else value
        for name, value in stored.items()
    }
    if isinstance(text := values.get(CHAIN_BLOCKS_ATTRIBUTE), str):
        with suppress(msgspec.DecodeError, RecursionError):  # the codec lists the text as unreadable
            values[CHAIN_BLOCKS_ATTRIBUTE] = msgspec.json.decode(text)
    return decode_filler_record(values, tuple(stored.items()))
