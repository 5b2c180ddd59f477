"""The fillers file, which maps addresses to filler ids."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

from fadebreaker.adapters.formats.cell_parsers import MAX_FILLER_BYTES, parse_address
from fadebreaker.adapters.formats.delimited import write_table
from fadebreaker.adapters.formats.input_files import open_table
from fadebreaker.adapters.formats.json_lines import JsonTable
from fadebreaker.adapters.formats.order_schema import InvalidCellError
from fadebreaker.adapters.formats.staging import stage_files
from fadebreaker.adapters.formats.table import Table, format_missing_columns
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.redaction import format_display_name

_COLUMNS = ("filler", "address")


def read_fillers(path: Path) -> dict[str, str]:
    """Return the filler id of each address."""
    fillers: dict[str, str] = {}
    first_rows: dict[str, int] = {}
    spellings: dict[str, tuple[str, int]] = {}
    with stage_files([path]) as (file,), open_table(file, _COLUMNS) as table:
        for row_number, filler, address in _parse_rows(table):
            first_rows.setdefault(address, row_number)
            if fillers.setdefault(address, filler) != filler:
                raise table.create_error(
                    f"column address: {address} is listed under {format_display_name(filler)} here, and "
                    f"under {format_display_name(fillers[address])} on {table.row_label} "
                    f"{first_rows[address]}",
                    row_number,
                )
            # Two spellings would split one filler's orders between two records.
            folded_id = normalize("NFKC", filler).casefold().rstrip("./")
            first_spelling, first_row_number = spellings.setdefault(folded_id, (filler, row_number))
            if first_spelling != filler:
                raise table.create_error(
                    f"column filler: {format_display_name(filler)} is almost the same id as "
                    f"{format_display_name(first_spelling)} on {table.row_label} {first_row_number}; "
                    "use one spelling, or distinct ids",
                    row_number,
                )
    if not fillers:
        raise InvalidInputError(f"{file.name}: lists no fillers, so no order could be attributed")
    return fillers


def _parse_rows(table: Table) -> Iterator[tuple[int, str, str]]:
    indexes = table.find_column_indexes(_COLUMNS)
    missing_names = [name for name in _COLUMNS if name not in indexes]
    if missing_names and not isinstance(table, JsonTable):
        raise table.create_error(format_missing_columns(missing_names))
    for columns, row_numbers in table.read_batches(_COLUMNS):
        for index, row_number in enumerate(row_numbers):
            try:
                yield (
                    row_number,
                    _parse_filler(columns["filler"][index]),
                    _parse_address(columns["address"][index]),
                )
            except InvalidCellError as error:
                raise table.create_error(error, row_number) from None


def _parse_filler(cell: str) -> str:
    filler = normalize("NFC", cell.strip().encode(errors="replace").decode())
    if not 0 < len(filler.encode()) <= MAX_FILLER_BYTES:
        raise InvalidCellError("filler", "", f"must hold 1 to {MAX_FILLER_BYTES} bytes")
    return filler


def _parse_address(cell: str) -> str:
    try:
        address = parse_address(cell)
    except ValueError as error:
        # If the columns are swapped, this cell is a filler id.
        display_name = format_display_name(cell) if len(cell) <= MAX_FILLER_BYTES else ""
        raise InvalidCellError("address", display_name, str(error)) from None
    if not address:
        raise InvalidCellError("address", "", "is blank or the zero address")
    return address


def write_fillers(file: TextIO, fillers: Mapping[str, str]) -> None:
    addresses = sorted(fillers, key=lambda address: (fillers[address], address))
    batch = {"filler": [fillers[address] for address in addresses], "address": addresses}
    write_table(file, _COLUMNS, [batch] if fillers else [])
