"""Reads JSON Lines: one object per line, in which an absent key is a null."""

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import batched, chain
from types import NoneType
from typing import Any, TextIO, override

import msgspec

from fadebreaker.adapters.formats.cell_parsers import format_cell, normalize_name
from fadebreaker.adapters.formats.columns import IntegerColumn
from fadebreaker.adapters.formats.lines import LineReader, iterate_line_blocks
from fadebreaker.adapters.formats.order_schema import TIME_COLUMNS
from fadebreaker.adapters.formats.table import MAX_ROW_LENGTH, ROW_LENGTH_ERROR, ColumnBatch, Table

type _NumberedRecord = tuple[int, dict[str, object]]

_BATCH_ROW_COUNT = 250


class JsonLinesTable(Table):
    has_fixed_header = False

    def __init__(self, name: str, file: TextIO) -> None:
        super().__init__(name)
        self._file = file

    @override
    def read_batches(self, columns: Collection[str]) -> Iterator[ColumnBatch]:
        for batch in batched(self._parse_records(), _BATCH_ROW_COUNT, strict=False):
            keys = dict.fromkeys(chain.from_iterable(record for _, record in batch))
            self.header = list(dict.fromkeys(self.header) | keys)
            self.check_column_count()
            cells = {
                name: self._read_column(batch, name, [k for k in keys if normalize_name(k) == name.lower()])
                for name in columns
            }
            yield ColumnBatch(cells, [line_number for line_number, _ in batch])

    def _parse_records(self) -> Iterator[_NumberedRecord]:
        lines = LineReader(iterate_line_blocks(self._file, MAX_ROW_LENGTH))
        for line_number, line in enumerate(lines, start=1):
            if len(line) > MAX_ROW_LENGTH:
                raise self.create_error(ROW_LENGTH_ERROR, line_number)
            if not (text := line.lstrip("\ufeff").strip()):
                continue
            try:
                record = _decode_json(text)
            except json.JSONDecodeError as error:
                reason = f"not one JSON object per line ({error.msg}, character {error.colno})"
                raise self.create_error(reason, line_number) from None
            except ValueError, RecursionError:
                raise self.create_error("a value is too long or nested too deeply", line_number) from None
            if not isinstance(record, dict):
                raise self.create_error("not a JSON object", line_number)
            yield line_number, record

    def _read_column(self, batch: Sequence[_NumberedRecord], name: str, keys: Sequence[str]) -> Sequence[str]:
        """`keys` are the spellings of the column, which can differ among concatenated files."""
        if not keys:
            return [""] * len(batch)
        key = keys[0]
        values: list[Any] = [record.get(key) for _, record in batch]
        value_types = set(map(type, values)) - {NoneType}
        if len(keys) == 1 and value_types == {int} and name in TIME_COLUMNS:
            return IntegerColumn(values)
        if len(keys) == 1 and value_types <= {str, int}:  # as `format_cell`, but faster
            return ["" if value is None else f"{value}" for value in values]
        cells: list[str] = []
        for line_number, record in batch:
            if len(keys) > 1:
                key, *duplicate_keys = [key for key in keys if key in record] or keys[:1]
                if duplicate_keys:
                    raise self.create_error(f"column {name} appears twice", line_number)
            try:
                cells.append(format_cell(record.get(key)))
            except ValueError as error:
                raise self.create_error(f"column {name}: {error}", line_number) from None
        return cells


def _decode_json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # `json` is slower, but accepts the NaN that Python and DuckDB write
        return json.loads(text)
