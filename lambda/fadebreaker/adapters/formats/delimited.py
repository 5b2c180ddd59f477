"""Reads delimited text (CSV)."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import batched, chain, islice
from typing import TextIO, override

from fadebreaker.adapters.formats.block_splitting import Block, split_with_arrow, split_with_str
from fadebreaker.adapters.formats.cell_parsers import normalize_name
from fadebreaker.adapters.formats.columns import convert_cells, get_stored_cells
from fadebreaker.adapters.formats.delimited_writer import FORMULA
from fadebreaker.adapters.formats.lines import LineReader, iterate_line_blocks
from fadebreaker.adapters.formats.order_schema import ID_COLUMNS, TIME_COLUMNS
from fadebreaker.adapters.formats.table import MAX_ROW_LENGTH, ROW_LENGTH_ERROR, ColumnBatch, Table
from fadebreaker.common.errors import InvalidInputError

_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 50
_BLOCK_LENGTH = 128 * 1024
_LARGE_BLOCK_LENGTH = 1024 * 1024
_PARSED_BATCH_ROW_COUNT = 500
_BYTE_ORDER_MARK = "\ufeff"  # each of several concatenated files can start with one
_SIMPLY_QUOTED_CELLS = re.compile(r'(?:(?:"[^"\n]*+"|[^"\n]*+)\n)*+')


class DelimitedTable(Table):
    def __init__(
        self, name: str, file: TextIO, expected_columns: Collection[str], *, is_large: bool = False
    ) -> None:
        """The header is the line, below any title rows, that names the most of `expected_columns`.

        `is_large` says that splitting with Arrow saves more time than its import takes.
        """
        super().__init__(name)
        self._is_large = is_large
        self._texts = iterate_line_blocks(file, _LARGE_BLOCK_LENGTH if is_large else _BLOCK_LENGTH)
        self._delimiter = ","
        expected_keys = set(map(normalize_name, expected_columns))
        first_lines: list[str] = []
        best_match_count = self._line_count = 0
        reader = LineReader(self._texts)
        for line_number, line in enumerate(islice(reader, _MAX_LINES_ABOVE_HEADER), start=1):
            if len(line) > MAX_ROW_LENGTH:
                raise self.create_error(ROW_LENGTH_ERROR, line_number)
            first_lines.append(line)
            for delimiter in _DELIMITERS:
                cells = next(
                    csv.reader([line.lstrip(_BYTE_ORDER_MARK)], delimiter=delimiter, skipinitialspace=True)
                )
                match_count = len(expected_keys.intersection(map(normalize_name, cells)))
                if match_count > best_match_count:
                    best_match_count, self._line_count = match_count, line_number
                    self.header, self._delimiter = cells, delimiter
            if best_match_count == len(expected_keys):
                break
        if not first_lines:
            raise InvalidInputError(f"{name}: is empty")
        if not best_match_count:
            raise self.create_error(
                f"no header row with any of the columns {', '.join(expected_columns)}; "
                "check the path, or export the file with its header",
                1,
            )
        self.header_row_number = self._line_count
        self.check_column_count()
        self._unread_text = "".join(first_lines[self._line_count :]) + reader.read_block_remainder()

    @override
    def read_batches(self, columns: Collection[str]) -> Iterator[ColumnBatch]:
        indexes, column_count = self.find_column_indexes(columns), len(self.header)
        texts = filter(None, chain([self._unread_text], self._texts))
        if self._is_large:
            low_cardinality_indexes = {index for name, index in indexes.items() if name not in ID_COLUMNS}
            time_indexes = {index for name, index in indexes.items() if name in TIME_COLUMNS}
            blocks = split_with_arrow(
                texts, self._delimiter, column_count, low_cardinality_indexes, time_indexes
            )
        else:
            blocks = split_with_str(texts, self._delimiter, column_count)
        for block in blocks:
            if batch := self._split_block(block, indexes):
                yield batch
            else:
                reader = LineReader(chain([block.text], (each.text for each in blocks)))
                yield from self._parse_lines(reader, indexes)

    def _split_block(self, block: Block, indexes: Mapping[str, int]) -> ColumnBatch | None:
        """Return None unless each line is one row, and no cell holds a delimiter or a quotation mark.

        For such lines splitting gives the cells that `csv.reader` does, in a fraction of the time.
        """
        text = block.text
        if _BYTE_ORDER_MARK in text or ("'" in text and " '" in text) or _may_have_long_line(text):
            return None
        if not (get_column := block.split_columns()):
            return None
        if '"' in text:
            try:
                all_columns = [
                    convert_cells(get_column(each), _unquote_cells) for each in range(len(self.header))
                ]
            except csv.Error:
                return None
            get_column = all_columns.__getitem__
        columns = {name: get_column(index) for name, index in indexes.items()}
        # An empty row has a blank in every column, and a repeated header has every column's name.
        if not any(
            {"", self.header[indexes[name]].strip()}.isdisjoint(map(str.strip, set(get_stored_cells(column))))
            for name, column in sorted(columns.items(), key=lambda item: item[0] in ID_COLUMNS)
        ):
            return None
        if "'" in text:
            columns = {name: convert_cells(column, _unescape_formulas) for name, column in columns.items()}
        first_line_number = self._line_count + 1
        self._line_count += len(next(iter(columns.values())))
        return ColumnBatch(columns, range(first_line_number, self._line_count + 1))

    def _parse_lines(self, reader: LineReader, indexes: Mapping[str, int]) -> Iterator[ColumnBatch]:
        for batch in batched(self._iterate_data_rows(reader), _PARSED_BATCH_ROW_COUNT, strict=False):
            line_numbers, rows = zip(*batch, strict=True)
            cells = list(zip(*rows, strict=True))
            yield ColumnBatch(
                {name: _unescape_formulas(cells[index]) for name, index in indexes.items()}, line_numbers
            )

    def _iterate_data_rows(self, reader: LineReader) -> Iterator[tuple[int, list[str]]]:
        for line_number, row in self._parse_rows(reader):
            if not (row and row[0].strip()) and not "".join(row).strip():
                continue
            if len(row) != len(self.header):
                row = self._resize_row(row, line_number)
            if row != self.header:  # concatenated parts repeat it
                yield line_number, row

    def _parse_rows(self, lines: LineReader) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with its first line's number, until a row ends where a block does."""
        previous_line_count, row_length = self._line_count, 0

        def iterate_lines() -> Iterator[str]:
            nonlocal row_length
            for line in lines:
                if (row_length := row_length + len(line)) > MAX_ROW_LENGTH:
                    hint = "; check for an unclosed quotation mark" if row_length > len(line) else ""
                    raise self.create_error(ROW_LENGTH_ERROR + hint, self._line_count + 1)
                yield line.lstrip(_BYTE_ORDER_MARK)

        reader = csv.reader(iterate_lines(), delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                yield self._line_count + 1, row
                self._line_count, row_length = previous_line_count + reader.line_num, 0
                if lines.is_at_block_end:
                    return
        except csv.Error as error:
            raise self.create_error(f"invalid quoting ({error})", self._line_count + 1) from None

    def _resize_row(self, row: list[str], line_number: int) -> list[str]:
        width = len(self.header)
        if "".join(row[width:]).strip():
            reason = f"column {width + 1}: {len(row)} cells, but the header has {width}"
            raise self.create_error(reason, line_number)
        # Padding a truncated row would turn its fill into a fade.
        if missing_names := [name for name in self.header[len(row) :] if name.strip()]:
            reason = f"column {missing_names[0][:70]}: missing; the row has {len(row)} of {width} cells"
            raise self.create_error(reason, line_number)
        return (row + [""] * width)[:width]


def _may_have_long_line(block: str) -> bool:
    """A line over the limit covers at least one aligned span of half the limit."""
    span = MAX_ROW_LENGTH // 2
    return any(block.find("\n", end - span, end) < 0 for end in range(span, len(block) + 1, span))


def _unquote_cells(cells: Sequence[str]) -> Sequence[str]:
    """Raises `csv.Error` unless each cell has no quotation mark, or only the two that enclose it."""
    text = "\n".join(cells)
    if '"' not in text:
        return cells
    if not _SIMPLY_QUOTED_CELLS.fullmatch(text + "\n"):
        raise csv.Error
    return text.replace('"', "").split("\n")


def _unescape_formulas(cells: Sequence[str]) -> Sequence[str]:
    if "'" not in "".join(cells):
        return cells
    return [cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell for cell in cells]
