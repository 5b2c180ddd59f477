"""Output helpers that `backtest` and `report` share."""

from collections.abc import Iterable
from pathlib import Path
from textwrap import fill

from fadebreaker.cli.console import format_table
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.presentation.reports.tables import Table

_LINE_WIDTH = 100


def wrap_lines(lines: Iterable[str]) -> str:
    return "\n".join(
        fill(line, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False) for line in lines
    )


def format_titled_table(title: str, table: Table) -> str:
    """Return "" if the table has no rows."""
    return f"{title}\n{format_table(table.header, table.rows, table.align)}" if table.rows else ""


def validate_output_path(option: str, path: Path, input_paths: Iterable[Path | None]) -> None:
    """Reject a path that cannot be written before any work is done, and one that names an input."""
    try:
        if str(path) == "-" or path.is_dir() or not path.parent.is_dir():
            raise InvalidInputError(f"{path}: {option} needs the name of a file in a directory that exists")
        if path.exists() and any(each and each.exists() and path.samefile(each) for each in input_paths):
            raise InvalidInputError(f"{path}: is an input, and {option} would overwrite it")
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from None
