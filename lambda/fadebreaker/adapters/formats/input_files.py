"""Identifies the format of input files by content, enforces the size limits, and opens each as a table."""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fadebreaker.adapters.formats.compression import UNCOMPRESSED, detect_codec, get_decompression_errors
from fadebreaker.adapters.formats.delimited import DelimitedTable
from fadebreaker.adapters.formats.json_lines import JsonTable
from fadebreaker.adapters.formats.table import ROW_LENGTH_ERROR, Table
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.text_encoding import ENCODING_ERROR, SAMPLE_BYTES, detect_encoding
lazy from fadebreaker.adapters.formats.parquet import ParquetTable, measure_file

MAX_ROWS = 5_000_000
MAX_BYTES = 2 * 2**30
_BLOCK_BYTES = 2**19  # above the longest row in any encoding
_PARQUET_SIGNATURES = (b"PAR1", b"PARE")  # the second is encrypted
_SUPPORTED_FORMATS = "CSV, JSON Lines or Parquet (the first two also with gzip, zstd or bzip2)"
_UNSUPPORTED_FORMATS = frozendict(
    {
        rb"PK\x03\x04": "a ZIP archive or an Excel workbook",
        rb"\xd0\xcf\x11\xe0": "an Excel workbook",
        rb"(?s).{257}ustar( +)?\x00": "a tar archive",
        rb"\xfd7zXZ": "an xz file",
        rb"\x04\x22\x4d\x18": "an LZ4 file",
        rb"Obj\x01": "an Avro file",
        rb"ORC\n": "an ORC file",
        rb"ARROW1": "an Arrow IPC file",
        rb"SQLite format 3": "a SQLite database",
        rb"\$ion_1_0": "an Amazon Ion file",
    }
)
# Between ASCII characters, UTF-16 and UTF-32 have zero bytes, and a byte-order mark precedes the first.
_JSON_START = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*+(?P<array>\[[\s\0]*+)?[{\]]")


class InputFile(NamedTuple):
    name: str  # for messages
    path: Path  # a regular file, which can be read twice
    partitions: Mapping[str, str] = frozendict()  # the columns that its directories supply


def check_byte_count(name: str, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InvalidInputError(f"{name}: the input is larger than the limit of {MAX_BYTES / 2**30:g} GiB")


def select_nonempty_files(files: Iterable[InputFile]) -> list[InputFile]:
    """Return the files that have content, after checking their total size in constant memory."""
    nonempty_files = []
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
        if byte_count > previous_byte_count:
            nonempty_files.append(file)
    return nonempty_files


def _measure_blocks(file: InputFile) -> Iterator[tuple[int, int]]:
    """Yield the row count and the byte count of each decompressed block."""
    if _read_signature(file).startswith(_PARQUET_SIGNATURES):
        row_count, byte_count = measure_file(file.name, file.path)
        yield row_count, max(byte_count, 1)
        return
    line_number = 1
    with _open_decompressed(file) as stream:
        block = stream.read(_BLOCK_BYTES)
        _reject_unsupported_format(file, block)
        is_json = _JSON_START.match(block)
        while block:
            if is_json:  # an object can take many lines, or share one
                row_count = block.count(b"\n{") + block.count(b"}{")
            else:  # bytes.replace is eight times as fast as bytes.count
                row_count = len(block) - min(len(block.replace(end, b"")) for end in (b"\n", b"\r"))
                if not row_count and len(block) == _BLOCK_BYTES:
                    raise InvalidInputError(f"{file.name}: line {line_number}: {ROW_LENGTH_ERROR}")
                line_number += row_count
            yield row_count, len(block)
            block = stream.read(_BLOCK_BYTES)


def _reject_unsupported_format(file: InputFile, first_bytes: bytes) -> None:
    if first_bytes.startswith(_PARQUET_SIGNATURES):
        raise InvalidInputError(f"{file.name}: is a compressed Parquet file; decompress it first")
    for signature, description in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, first_bytes):
            raise InvalidInputError(f"{file.name}: is {description}; use {_SUPPORTED_FORMATS}")
    if (json_start := _JSON_START.match(first_bytes)) and json_start["array"]:
        raise InvalidInputError(
            f"{file.name}: is a JSON array; convert it to JSON Lines, as `jq -c '.[]'` does"
        )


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
    if _read_signature(file).startswith(_PARQUET_SIGNATURES):
        yield ParquetTable(file.name, file.path)
        return
    with _open_decompressed(file) as stream:
        sample = stream.read(SAMPLE_BYTES)
        is_json = _JSON_START.match(sample)
        stream.seek(0)
        try:
            with io.TextIOWrapper(stream, detect_encoding(sample)) as text:
                yield (
                    JsonTable(file.name, text)
                    if is_json
                    else DelimitedTable(file.name, text, expected_columns)
                )
        except UnicodeError:
            raise InvalidInputError(f"{file.name}: {ENCODING_ERROR}") from None
