"""Reads a stream of JSON objects, such as JSON Lines. An absent key is a null."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import batched, chain, islice
from typing import Any, TextIO, override
lazy import json

from fadebreaker.adapters.formats.cell_parsers import format_cell, normalize_name
from fadebreaker.adapters.formats.table import MAX_ROW_LENGTH, ROW_LENGTH_ERROR, ColumnBatch, Table

type Record = dict[str, Any]
type NumberedRecord = tuple[int, Record]

_BATCH_ROW_COUNT = 250
_MAX_NESTED_NAME_COUNT = 4_096  # the keys of a map can differ in every record
_WHITESPACE = re.compile(r"[\s\ufeff]*")
_PAGE_START = re.compile(r'\{\s*(?:"\w+"\s*:\s*\w+\s*,\s*)*"Items"\s*:\s*\[')
_STRING_START = re.compile(r'"(?:[^"\\]|\\.)*+')


class JsonTable(Table):
    """`header` grows while batches are read."""

    def __init__(self, name: str, file: TextIO) -> None:
        super().__init__(name)
        self.sibling_keys: defaultdict[str, set[str]] = defaultdict(set)  # the keys that occur with each key
        self._file = file
        self._decoder = json.JSONDecoder()  # unlike msgspec, it accepts the NaN that Python and DuckDB write
        self._text, self._position, self._line_number = "", 0, 1
        self.is_scan = False  # the records are the items of a DynamoDB scan
        self.pages: list[Record] = []  # those of the scan that have been read, without their items
        self._records = self._parse_records()
        self._first_records = list(islice(self._records, 1))

    @property
    def first_record(self) -> Record | None:
        return next((record for _, record in self._first_records), None)

    def iterate_record_batches(self) -> Iterator[Sequence[NumberedRecord]]:
        return batched(chain(self._first_records, self._records), _BATCH_ROW_COUNT, strict=False)

    @override
    def read_batches(self, columns: Collection[str]) -> Iterator[ColumnBatch]:
        for batch in self.iterate_record_batches():
            key_tuples = dict.fromkeys(tuple(record) for _, record in batch)
            keys = dict.fromkeys(chain.from_iterable(key_tuples))
            self.header = list(dict.fromkeys(self.header) | keys)
            self.check_column_count()
            for key_tuple in key_tuples:
                for key in key_tuple:
                    self.sibling_keys[key].update(key_tuple)
            for _, record in batch:
                if len(self.nested_names) < _MAX_NESTED_NAME_COUNT and not {dict, list}.isdisjoint(
                    map(type, record.values())
                ):
                    self.nested_names |= dict.fromkeys(iterate_nested_names(record))
            cells = {
                name: self.read_column(batch, name, [k for k in keys if normalize_name(k) == name.lower()])
                for name in columns
            }
            yield ColumnBatch(cells, [line_number for line_number, _ in batch])

    def read_column(self, batch: Sequence[NumberedRecord], name: str, keys: Sequence[str]) -> Sequence[str]:
        """`keys` are the spellings of the column, which can differ among concatenated files."""
        if not keys:
            return [""] * len(batch)
        key = keys[0]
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

    def _parse_records(self) -> Iterator[NumberedRecord]:
        while self._skip_whitespace():
            if page_start := _PAGE_START.match(self._text, self._position):
                self.is_scan = True
                self._advance_to(page_start.end())
                yield from self._parse_page()
            else:
                yield self._line_number, self._parse_object()

    def _parse_page(self) -> Iterator[NumberedRecord]:
        """Read the items one at a time, since the AWS CLI writes a whole table as one object."""
        while (character := self._skip_whitespace()) != "]":
            if not character:
                raise self.create_error("the file ends inside the Items array", self._line_number)
            if character == ",":
                self._advance_to(self._position + 1)
            else:
                yield self._line_number, self._parse_object()
        self._text, self._position = '{"Items":[' + self._text[self._position :], 0
        self.pages.append(self._parse_object())

    def _advance_to(self, position: int) -> None:
        self._line_number += self._text.count("\n", self._position, position)
        self._position = position

    def _skip_whitespace(self) -> str:
        """Return the next character, or "" at the end. The longest valid object is then in `_text`."""
        while True:
            if whitespace := _WHITESPACE.match(self._text, self._position):
                self._advance_to(whitespace.end())
            if len(self._text) - self._position > MAX_ROW_LENGTH or not (
                chunk := self._file.read(4 * MAX_ROW_LENGTH)
            ):
                return self._text[self._position : self._position + 1]
            self._text, self._position = self._text[self._position :] + chunk, 0

    def _parse_object(self) -> Record:
        if not self._text.startswith("{", self._position):
            raise self.create_error("not a JSON object", self._line_number)
        try:
            record, end = self._decoder.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            raise self.create_error(self._describe_error(error), self._line_number) from None
        except ValueError, RecursionError:
            raise self.create_error("a value is too long or nested too deeply", self._line_number) from None
        if end - self._position > MAX_ROW_LENGTH:
            raise self.create_error(ROW_LENGTH_ERROR, self._line_number)
        self._advance_to(end)
        return dict(record)

    def _describe_error(self, error: json.JSONDecodeError) -> str:
        # The position of an unterminated string is its start, but the string may only exceed `_text`.
        string = _STRING_START.match(self._text, error.pos)
        end = string.end() if string else error.pos
        if end - self._position > MAX_ROW_LENGTH:
            return ROW_LENGTH_ERROR
        return f"not a valid JSON object ({error.msg}, character {error.pos - self._position + 1})"


def iterate_nested_names(record: Mapping[str, object]) -> Iterator[str]:
    """Yield the path of each key that has a value inside another value, such as "result.status"."""
    stack = list(record.items())
    while stack:
        path, value = stack.pop()
        if isinstance(value, list):
            stack += [(path, element) for element in value]
        elif isinstance(value, dict):
            # Only the end of a path identifies a column, so its length is bounded.
            children = [(f"{path[-200:]}.{key}", child) for key, child in value.items() if child is not None]
            yield from (child_path for child_path, _ in children)
            stack += children
