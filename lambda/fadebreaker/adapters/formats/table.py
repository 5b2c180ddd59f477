"""What the reader of each file format provides, and the limits that they share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fadebreaker.adapters.formats.order_schema import Columns, find_column_indexes
from fadebreaker.common.errors import InvalidInputError

MAX_COLUMNS = 256
MAX_ROW_LENGTH = 64 * 1024
ROW_LENGTH_ERROR = f"longer than the limit of {MAX_ROW_LENGTH:,} characters"


class ColumnBatch(NamedTuple):
    columns: Columns
    row_numbers: Sequence[int]  # as an error message gives them


class Table(ABC):
    """An open file whose cells are read as text."""

    row_label = "line"

    def __init__(self, name: str) -> None:
        self.name = name
        self.header: list[str] = []
        self.nested_names: dict[str, None] = {}  # paths into structured values, such as "result.status"
        self.header_row_number: int | None = None

    @abstractmethod
    def read_batches(self, columns: Collection[str]) -> Iterator[ColumnBatch]:
        """Yield the cells of those `columns` that the file has, a bounded number of rows at a time."""

    def create_error(self, reason: object, row_number: int | None = None) -> InvalidInputError:
        """Without `row_number`, the error refers to the header."""
        row_number = row_number or self.header_row_number
        location = f"{self.row_label} {row_number}: " if row_number else ""
        return InvalidInputError(f"{self.name}: {location}{reason}")

    def find_column_indexes(self, columns: Collection[str]) -> dict[str, int]:
        try:
            return find_column_indexes(self.header, columns)
        except ValueError as error:
            raise self.create_error(error) from None

    def check_column_count(self) -> None:
        if len(self.header) > MAX_COLUMNS:
            raise self.create_error(f"more than the limit of {MAX_COLUMNS} columns")


def format_missing_columns(names: Sequence[str]) -> str:
    return f"missing column{'s' * (len(names) > 1)} {', '.join(names)}"
