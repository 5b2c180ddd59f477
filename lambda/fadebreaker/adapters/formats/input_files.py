"""Identifies the format of input files by content, enforces the size limits, and opens each as a table."""

import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fadebreaker.adapters.formats.compression import UNCOMPRESSED, detect_codec, get_decompression_errors
from fadebreaker.adapters.formats.delimited import DelimitedTable
from fadebreaker.adapters.formats.table import ROW_LENGTH_ERROR, Table
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.text_encoding import ENCODING_ERROR, SAMPLE_BYTES, detect_encoding
lazy from fadebreaker.adapters.formats.json_lines import JsonLinesTable
lazy from fadebreaker.adapters.formats.parquet import ParquetTable, measure_file

MAX_ROWS = 5_000_000
MAX_BYTES = 2 * 2**30
_LARGE_INPUT_BYTES = 16 * 2**20
_LARGE_FILE_BYTES = 2 * 2**20
_BLOCK_BYTES = 2**19  # above the longest row in any encoding
_PARQUET_SIGNATURE = b"PAR1"
_SUPPORTED_FORMATS = "CSV, JSON Lines or Parquet (the first two also with gzip, zstd or bzip2)"
_UNSUPPORTED_FORMATS = frozendict(
    {
        b"PK\x03\x04": "a ZIP archive or an Excel workbook",
        b"\xd0\xcf\x11\xe0": "an Excel workbook",
        b"\xfd7zXZ": "an xz file",
        b"\x04\x22\x4d\x18": "an LZ4 file",
        b"Obj\x01": "an Avro file",
        b"ORC\n": "an ORC file",
        b"ARROW1": "an Arrow IPC file",
        b"SQLite format 3": "a SQLite database",
    }
)
_JSON_ARRAY = re.compile(r"\[\s*[{\]]")


class InputFile(NamedTuple):
    name: str  # for messages
    path: Path  # a regular file, which can be read twice
    is_large: bool = False  # both the file, and its input as a whole


def check_byte_count(name: str, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InvalidInputError(f"{name}: the input is larger than the limit of {MAX_BYTES / 2**30:g} GiB")


def select_nonempty_files(files: Iterable[InputFile]) -> list[InputFile]:
    """Return the files that have content, after checking their total size in constant memory."""
    sized_files = []
    row_count = byte_count = 0
    for file in files:
        previous_byte_count = byte_count
        for added_row_count, added_byte_count in _measure_blocks(file):
            row_count, byte_count = row_count + added_row_count, byte_count + added_byte_count
            check_byte_count(file.name, byte_count)
            if row_count > MAX_ROWS:
                raise InvalidInputError(
                    f"{file.name}: the input has more than the limit of {MAX_ROWS:,} rows"
                )
        sized_files.append((file, byte_count - previous_byte_count))
    return [
        file._replace(is_large=size >= _LARGE_FILE_BYTES and byte_count >= _LARGE_INPUT_BYTES)
        for file, size in sized_files
        if size
    ]


def _measure_blocks(file: InputFile) -> Iterator[tuple[int, int]]:
    """Yield the row count and the byte count of each decompressed block."""
    if _read_signature(file).startswith(_PARQUET_SIGNATURE):
        row_count, byte_count = measure_file(file.name, file.path)
        yield row_count, max(byte_count, 1)
        return
    line_number = 1
    with _open_decompressed(file) as stream:
        for block in iter(partial(stream.read, _BLOCK_BYTES), b""):
            # bytes.replace is eight times as fast as bytes.count.
            line_count = len(block) - min(len(block.replace(end, b"")) for end in (b"\n", b"\r"))
            if not line_count and len(block) == _BLOCK_BYTES:
                if line_number == 1:
                    _reject_json_array(file, block.decode("latin-1"))
                raise InvalidInputError(f"{file.name}: line {line_number}: {ROW_LENGTH_ERROR}")
            line_number += line_count
            yield line_count, len(block)


def _read_signature(file: InputFile) -> bytes:
    try:
        check_byte_count(file.name, file.path.stat().st_size)
        with file.path.open("rb") as stream:
            return stream.read(16)
    except OSError as error:
        raise InvalidInputError(f"{file.name}: {error.strerror}") from None


@contextmanager
def _open_decompressed(file: InputFile) -> Iterator[BinaryIO]:
    codec = detect_codec(_read_signature(file))
    try:
        with codec.open_file(file.path, "rb") as stream:
            yield stream
    except get_decompression_errors() as error:
        reason = error if codec is UNCOMPRESSED else f"not a complete {codec.name} file ({error})"
        raise InvalidInputError(f"{file.name}: {reason}") from None


@contextmanager
def open_table(file: InputFile, expected_columns: Collection[str]) -> Iterator[Table]:
    """`expected_columns` identifies the header of a delimited file."""
    if _read_signature(file).startswith(_PARQUET_SIGNATURE):
        yield ParquetTable(file.name, file.path)
        return
    with _open_decompressed(file) as stream:
        sample = stream.read(SAMPLE_BYTES)
        if sample.startswith(_PARQUET_SIGNATURE):
            raise InvalidInputError(f"{file.name}: is a compressed Parquet file; decompress it first")
        for signature, description in _UNSUPPORTED_FORMATS.items():
            if sample.startswith(signature):
                raise InvalidInputError(f"{file.name}: is {description}; use {_SUPPORTED_FORMATS}")
        encoding = detect_encoding(sample)
        first_text = sample[:4096].decode(encoding, "ignore").lstrip("\ufeff \t\r\n")
        _reject_json_array(file, first_text)
        stream.seek(0)
        try:
            # The tables find the line ends. With newline="", reading takes eight times as long.
            with io.TextIOWrapper(stream, encoding, newline="\n") as text_stream:
                if first_text.startswith("{"):
                    yield JsonLinesTable(file.name, text_stream)
                else:
                    yield DelimitedTable(file.name, text_stream, expected_columns, is_large=file.is_large)
        except UnicodeError:
            raise InvalidInputError(f"{file.name}: {ENCODING_ERROR}") from None


def _reject_json_array(file: InputFile, first_text: str) -> None:
    if _JSON_ARRAY.match(first_text):
        raise InvalidInputError(
            f"{file.name}: is a JSON array; convert it to JSON Lines, as `jq -c '.[]'` does"
        )
