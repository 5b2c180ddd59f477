"""The table model that the terminal and the pages share, and the formats of its cells."""

from collections.abc import Iterable

from msgspec import Struct

from fadebreaker.common.formatting import format_duration, format_timestamp
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.controls import Incident
lazy from fadebreaker.services.history.report_model import ReportedIncident

_CHAIN_NAMES = frozendict(
    {
        1: "Ethereum",
        10: "OP Mainnet",
        56: "BNB Chain",
        130: "Unichain",
        137: "Polygon",
        8453: "Base",
        42161: "Arbitrum One",
    }
)
_MAX_LEADING_NAME_LENGTH = 24


class TextTable(Struct, frozen=True):
    header: list[str]
    rows: list[list[str]]
    align: str  # "<" or ">" for each column


def move_long_names_last(table: TextTable) -> TextTable:
    """Make a first column of URLs the last, so that the numbers stay within a terminal's width."""
    if all(len(row[0]) <= _MAX_LEADING_NAME_LENGTH for row in table.rows):
        return table
    header, *rows = ([*row[1:], row[0]] for row in (table.header, *table.rows))
    return TextTable(header, rows, table.align[1:] + "<")


def format_number(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def format_share(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def format_hours(seconds: int | None) -> str:
    if not seconds:
        return "-" if seconds is None else "0 h"
    return format_duration(seconds) if seconds <= HOUR else f"{seconds / HOUR:,.1f}".removesuffix(".0") + " h"


def format_chain(chain_id: int | None, default: str = "unknown") -> str:
    if chain_id in _CHAIN_NAMES:
        return f"{_CHAIN_NAMES[chain_id]} ({chain_id})"
    return f"chain {chain_id}" if chain_id else default


def format_minute(time: int) -> str:
    return format_timestamp(time)[:16]


def build_incidents_table(incidents: Iterable[Incident | ReportedIncident]) -> TextTable:
    rows = [
        [
            format_minute(incident.start),
            "still open" if incident.open else format_minute(incident.end),
            format_duration(incident.end - incident.start),
            format_chain(incident.chain_id, "all"),
        ]
        for incident in incidents
    ]
    return TextTable(["start (UTC)", "end (UTC)", "duration", "chain"], rows, "<<><")
