"""Lays out tables and paragraphs for standard output."""

import sys
from collections.abc import Iterable, Sequence
lazy from textwrap import fill

lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from fadebreaker.common.redaction import escape_control_characters
lazy from fadebreaker.presentation.reports.tables import TextTable

MAX_STYLED_ROW_COUNT = 300  # rich lays out only a few thousand cells per second
_LINE_WIDTH = 100


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], align: str = "", *, color: str = ""
) -> str:
    """Lay out a table for standard output. `align` holds "<" (the default) or ">" for each column.

    On a terminal, cells wrap to its width and the first column is in `color`. In a pipe, or above
    `MAX_STYLED_ROW_COUNT` rows, each row is one line of plain text.
    """
    lines = [[escape_control_characters(str(cell)) for cell in row] for row in (header, *rows)]
    align = align.ljust(len(header), "<")
    if sys.stdout.isatty() and len(lines) <= MAX_STYLED_ROW_COUNT:
        return _format_styled_table(lines, align, color)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    template = "  ".join(f"{{:{side}{width}}}" for side, width in zip(align, widths, strict=False))
    return "\n".join(template.format(*line).rstrip() for line in lines)


def _format_styled_table(lines: Sequence[Sequence[str]], align: str, color: str) -> str:
    columns = [
        Column(Text(title), justify="right" if side == ">" else "left", overflow="fold")
        for title, side in zip(lines[0], align, strict=False)
    ]
    columns[0].style = columns[0].header_style = color
    table = Table(*columns, box=None, pad_edge=False)
    for line in lines[1:]:
        table.add_row(*map(Text, line))
    console = Console()
    with console.capture() as capture:
        console.print(table)
    return capture.get().rstrip("\n")


def format_titled_table(title: str, table: TextTable) -> str:
    """Return "" if the table has no rows."""
    return f"{title}\n{format_table(table.header, table.rows, table.align)}" if table.rows else ""


def wrap_lines(lines: Iterable[str]) -> str:
    return "\n".join(
        fill(line, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False) for line in lines
    )


def join_paragraphs(paragraphs: Iterable[str]) -> str:
    """Empty paragraphs are omitted."""
    return "\n\n".join(filter(None, paragraphs))
