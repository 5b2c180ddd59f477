"""Reads and writes Parquet. Importing pyarrow takes 0.1 s, so import this module lazily."""

import os
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, override

import pyarrow as pa
import pyarrow.parquet as pq
lazy import pyarrow.compute as pc

from fadebreaker.adapters.formats.cell_parsers import MAX_FILLER_BYTES, format_cell
from fadebreaker.adapters.formats.order_schema import HEX_COLUMNS, INTEGER_COLUMNS, TIME_COLUMNS
from fadebreaker.adapters.formats.table import ColumnBatch, Table
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import MAX_PLAUSIBLE_TIMESTAMP

MAX_CHUNK_BYTES = 128 * 2**20  # one column of one row group, decompressed
_SMALL_CHUNK_BYTES = 4_096
_BATCH_ROW_COUNT = 2_048
_MAX_BATCH_BYTES = 64 * 2**20
_MAX_ORDINARY_COMPRESSION_RATIO = 16
_ORDINARY_DELTA_LENGTH = 2**17
_WRITE_ROW_COUNT = 131_072
_READ_BUFFER_BYTES = 2**20
_MAX_METADATA_BYTES = 16 * 2**20
_UNITS_PER_SECOND = frozendict(s=1, ms=10**3, us=10**6, ns=10**9)
_BINARY_HEX_LENGTHS = (20, 32)  # an address and a hash
_MAX_EXACT_FLOAT32 = 2**24
_DICTIONARY_ENCODINGS = frozenset({"PLAIN_DICTIONARY", "RLE_DICTIONARY"})
_FOOTER_SIGNATURE_BYTES = 28  # follows the metadata of an encrypted file whose footer is plain text


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = escape_control_characters(str(error).strip()[:200])
        raise InvalidInputError(f"{name}: not a valid Parquet file ({reason})") from None


def _open_file(path: Path, **options: Any) -> Any:
    return pq.ParquetFile(
        path,
        buffer_size=_READ_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="ms",
        thrift_string_size_limit=_MAX_METADATA_BYTES,
        page_checksum_verification=True,
        **options,
    )


def _read_metadata(name: str, path: Path) -> Any:
    """Reject an encrypted file: pyarrow aborts the process on the metadata of an encrypted column."""
    with path.open("rb") as stream:
        stream.seek(-8, os.SEEK_END)
        footer_length, magic = struct.unpack("<I4s", stream.read())
    if magic != b"PARE":
        with _open_file(path) as file:
            if footer_length - file.metadata.serialized_size < _FOOTER_SIGNATURE_BYTES:
                return file.metadata
    raise InvalidInputError(f"{name}: uses Parquet encryption; export it again without encryption")


def measure_file(name: str, path: Path) -> tuple[int, int]:
    """Return the row count and the decompressed byte count that the file's metadata declares."""
    with _translate_errors(name):
        metadata = _read_metadata(name, path)
        row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        byte_count = sum(
            max(0, row_group.column(index).total_uncompressed_size)
            for row_group in row_groups
            for index in range(row_group.num_columns)
        )
        return sum(max(0, row_group.num_rows) for row_group in row_groups), byte_count


class ParquetTable(Table):
    row_label = "row"

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name)
        self._path = path
        with _translate_errors(name), _open_file(path) as file:
            self._metadata, self._schema = file.metadata, file.schema_arrow
            self.header = self._schema.names
            self.nested_names = dict.fromkeys(column.path for column in file.schema if "." in column.path)
        self.check_column_count()

    @override
    def read_batches(self, columns: Collection[str]) -> Iterator[ColumnBatch]:
        fields = {name: self._schema[index] for name, index in self.find_column_indexes(columns).items()}
        for name, field in fields.items():
            if pa.types.is_nested(field.type) or pa.types.is_boolean(field.type):
                raise self.create_error(f"column {name}: must be text, binary, a number or a timestamp")
        stored_names = {field.name: name for name, field in fields.items()}
        row_number = 1
        with _translate_errors(self.name):
            for row_group_index in range(self._metadata.num_row_groups):
                for batch in self._read_row_group(row_group_index, stored_names):
                    cells = {
                        name: self._format_column(name, batch[stored_name], row_number)
                        for stored_name, name in stored_names.items()
                    }
                    yield ColumnBatch(cells, range(row_number, row_number + len(batch)))
                    row_number += len(batch)

    def _read_row_group(self, index: int, names: Mapping[str, str]) -> Iterator[Any]:
        row_group = self._metadata.row_group(index)
        chunks = [
            chunk
            for chunk in map(row_group.column, range(row_group.num_columns))
            if chunk.path_in_schema in names
        ]
        for chunk in chunks:
            if chunk.total_uncompressed_size > MAX_CHUNK_BYTES:
                raise self.create_error(
                    f"column {names[chunk.path_in_schema]}: row group {index + 1} is larger than the limit "
                    f"of {MAX_CHUNK_BYTES // 2**20} MiB for one column; write smaller row groups"
                )
        row_length = sum(self._get_max_repeated_length(index, chunk) for chunk in chunks)
        row_count = min(_BATCH_ROW_COUNT, max(1, _MAX_BATCH_BYTES // max(1, row_length)))
        with _open_file(self._path, metadata=self._metadata) as file:
            yield from file.iter_batches(row_count, [index], list(names), use_threads=False)

    def _get_max_repeated_length(self, row_group_index: int, chunk: Any) -> int:
        """Return a bound on the length of a value that is stored once, and can be decoded for every row."""
        name = chunk.path_in_schema
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            return int(getattr(self._schema.field(name).type, "byte_width", 0))
        if "DELTA_BYTE_ARRAY" in chunk.encodings:
            # The only strict bound, the chunk's size, would have a large valid file read one row at a time.
            if chunk.total_uncompressed_size < _MAX_ORDINARY_COMPRESSION_RATIO * chunk.total_compressed_size:
                return int(min(chunk.total_uncompressed_size, _ORDINARY_DELTA_LENGTH))
            return int(chunk.total_uncompressed_size)
        if chunk.physical_type != "BYTE_ARRAY" or not _DICTIONARY_ENCODINGS.intersection(chunk.encodings):
            return 0
        if chunk.total_uncompressed_size <= _SMALL_CHUNK_BYTES:
            return int(chunk.total_uncompressed_size)
        with _open_file(self._path, metadata=self._metadata, read_dictionary=[name]) as file:
            for batch in file.iter_batches(1, [row_group_index], [name], use_threads=False):
                if pa.types.is_dictionary(batch[0].type) and len(dictionary := batch[0].dictionary):
                    return int(pc.max(pc.binary_length(dictionary)).as_py())
                break
        return int(chunk.total_uncompressed_size)

    def _format_column(self, name: str, array: Any, first_row_number: int) -> Sequence[str]:
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if isinstance(array.type, pa.BaseExtensionType) and array.type != pa.uuid():
            array = array.storage
        if invalid_value := _find_invalid_value(array):
            index, reason = invalid_value
            raise self.create_error(f"column {name}: {reason}", first_row_number + index)
        return _format_values(array, is_hex=name in HEX_COLUMNS)


def _is_text(data_type: Any) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(data_type: Any) -> bool:
    binary_types = (pa.binary(), pa.large_binary(), pa.binary_view())
    return data_type in binary_types or pa.types.is_fixed_size_binary(data_type)


def _find_invalid_value(array: Any) -> tuple[int, str] | None:
    """Return the index of the first value that must not be formatted, and the reason."""
    if _is_text(array.type) or _is_binary(array.type):
        is_invalid = pc.greater(pc.binary_length(array.cast(pa.large_binary())), MAX_FILLER_BYTES)
        reason = f"is longer than {MAX_FILLER_BYTES} bytes"
    elif pa.types.is_float32(array.type):
        is_invalid = pc.greater_equal(pc.abs(array), float(_MAX_EXACT_FLOAT32))
        reason = "has lost digits as a 32-bit float; export it again as a 64-bit number"
    elif pa.types.is_timestamp(array.type):  # as text, a larger number would be read in a smaller unit
        is_invalid = pc.greater_equal(_convert_to_seconds(array), MAX_PLAUSIBLE_TIMESTAMP)
        reason = "is not a plausible time; check the timestamp's unit"
    else:
        return None
    return (index, reason) if (index := pc.index(is_invalid, True).as_py()) >= 0 else None


def _convert_to_seconds(timestamps: Any) -> Any:
    """Timestamps are stored in UTC. One without a zone is read as UTC, as text is."""
    return pc.divide(timestamps.cast(pa.int64()), _UNITS_PER_SECOND[timestamps.type.unit])


def _format_values(array: Any, *, is_hex: bool) -> Sequence[str]:
    if pa.types.is_timestamp(array.type):
        array = _convert_to_seconds(array)
    if _is_text(array.type) or pa.types.is_integer(array.type) or pa.types.is_date(array.type):
        return list(array.cast(pa.string()).fill_null("").to_pylist())
    if _is_binary(array.type):
        return [_format_binary(value or b"", is_hex=is_hex) for value in array.to_pylist()]
    return list(map(format_cell, array.to_pylist()))


def _format_binary(value: bytes, *, is_hex: bool) -> str:
    """Older writers, such as Impala, store text as binary."""
    text = value.decode(errors="replace")
    is_text = (
        text.isprintable() and "\ufffd" not in text and not (is_hex and len(value) in _BINARY_HEX_LENGTHS)
    )
    return text if is_text else f"0x{value.hex()}"


def write_table(
    file: BinaryIO, header: Sequence[str], batches: Iterable[Mapping[str, Sequence[Any]]]
) -> None:
    """Write times as epoch seconds, and blank text as null."""
    schema = pa.schema(
        (name, pa.int64() if name in TIME_COLUMNS + INTEGER_COLUMNS else pa.string()) for name in header
    )
    with pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer:
        row_group: list[Any] = []
        for batch in batches:
            columns = [[None if value == "" else value for value in batch[name]] for name in header]
            row_group.append(pa.record_batch(columns, schema=schema))
            if sum(map(len, row_group)) >= _WRITE_ROW_COUNT:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group.clear()
        if row_group:
            writer.write_table(pa.Table.from_batches(row_group))
