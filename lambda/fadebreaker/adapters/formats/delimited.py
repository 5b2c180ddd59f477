"""Reads and writes delimited text (CSV)."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, TextIO, override

from fadebreaker.adapters.formats.cell_parsers import normalize_name
from fadebreaker.adapters.formats.table import MAX_ROW_LENGTH, ROW_LENGTH_ERROR, ColumnBatch, Table
from fadebreaker.common.errors import InvalidInputError

_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 50
_BATCH_ROW_COUNT = 500
_BYTE_ORDER_MARK = "\ufeff"  # each of several concatenated files can start with one
# A spreadsheet runs such a cell as a formula. It is written after an apostrophe, which reading removes.
_FORMULA = re.compile(r"'*[=+\-@\t\r](?!\d+$)")


class DelimitedTable(Table):
    def __init__(self, name: str, file: TextIO, expected_columns: Collection[str]) -> None:
        """The header is the line, below any title rows, that names the most of `expected_columns`."""
        super().__init__(name)
        self._delimiter = ","
        expected_keys = set(map(normalize_name, expected_columns))
        first_lines: list[str] = []
        best_match_count = 0
        for line_number, line in enumerate(islice(file, _MAX_LINES_ABOVE_HEADER), start=1):
            if len(line) > MAX_ROW_LENGTH:
                raise self.create_error(ROW_LENGTH_ERROR, line_number)
            first_lines.append(line)
            for delimiter in _DELIMITERS:
                cells = next(
                    csv.reader([line.lstrip(_BYTE_ORDER_MARK)], delimiter=delimiter, skipinitialspace=True)
                )
                match_count = len(expected_keys.intersection(map(normalize_name, cells)))
                if match_count > best_match_count:
                    best_match_count, self.header_row_number = match_count, line_number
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
        self.check_column_count()
        self._lines = chain(first_lines[self.header_row_number :], file)

    @override
    def read_batches(self, columns: Collection[str]) -> Iterator[ColumnBatch]:
        indexes = self.find_column_indexes(columns)
        parsed_rows = self._parse_rows()
        while rows := dict(islice(parsed_rows, _BATCH_ROW_COUNT)):
            cells = list(zip(*rows.values(), strict=True))
            yield ColumnBatch(
                {name: _unescape_formulas(cells[index]) for name, index in indexes.items()}, tuple(rows)
            )

    def _parse_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each data row with the number of its first line."""
        header, row_length = self.header, 0
        line_number = first_line_number = (self.header_row_number or 0) + 1

        def iterate_lines() -> Iterator[str]:
            nonlocal row_length
            for line in self._lines:
                if (row_length := row_length + len(line)) > MAX_ROW_LENGTH:
                    hint = "; check for an unclosed quotation mark" if row_length > len(line) else ""
                    raise self.create_error(ROW_LENGTH_ERROR + hint, line_number)
                yield line.lstrip(_BYTE_ORDER_MARK)

        reader = csv.reader(iterate_lines(), delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                if (cells and cells[0].strip()) or "".join(cells).strip():
                    row = cells if len(cells) == len(header) else self._resize_row(cells, line_number)
                    if row != header:  # concatenated parts repeat it
                        yield line_number, row
                line_number, row_length = first_line_number + reader.line_num, 0
        except csv.Error as error:
            raise self.create_error(f"invalid quoting ({error})", line_number) from None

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


def _unescape_formulas(cells: Sequence[str]) -> Sequence[str]:
    if "'" not in "".join(cells):
        return cells
    return [cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell for cell in cells]


def _escape_formulas(values: Sequence[Any]) -> Sequence[Any]:
    formulas = {value for value in set(values) if isinstance(value, str) and _FORMULA.match(value)}
    return [f"'{value}" if value in formulas else value for value in values] if formulas else values


def write_table(file: TextIO, header: Sequence[str], batches: Iterable[Mapping[str, Sequence[Any]]]) -> None:
    """Each batch maps the names in `header` to columns. None is written as a blank."""
    writer = csv.writer(file)
    writer.writerow(header)
    for batch in batches:
        writer.writerows(zip(*(_escape_formulas(batch[name]) for name in header), strict=True))
