"""`report` as CSV. Each order and each block is counted in one row, so every count column can be summed."""

from collections.abc import Iterator

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.timestamps import HOUR
from fadebreaker.presentation.reports import fleet_tables as tables
from fadebreaker.services.history.report_model import DayCoverage, DayTotals, FleetReport, ReportedStep

type _Row = dict[str, object]

_COUNT_COLUMNS = (
    *("date", "filler", "chain_id", "orders", "fades", "excused_fades", "fade_rate"),
    *("blocks", "revoked_blocks", "blocked_hours", "coverage", "incident_ids", "name"),
    *("chain_block_count", "chain_blocked_hours"),
)
_DETAIL_COLUMNS = ("record", "time", "end", "status", "reason", "quote_id", "order_hash", "address")


def get_csv_header(report: FleetReport) -> tuple[str, ...]:
    return _COUNT_COLUMNS + _DETAIL_COLUMNS if report.filler else _COUNT_COLUMNS


def iterate_csv_rows(report: FleetReport) -> Iterator[list[str]]:
    header = get_csv_header(report)
    for row in (*_iterate_count_rows(report), *_iterate_detail_rows(report)):
        yield ["" if (value := row.get(column)) is None else str(value) for column in header]


def _iterate_count_rows(report: FleetReport) -> Iterator[_Row]:
    """The row of a filler's whole blocks has no chain. That of a day without data has no filler."""
    yield from (_get_day_cells(day, "") for day in report.days if day.coverage is DayCoverage.NONE)
    for filler in report.fillers:
        for day in filler.days:
            cells = _get_day_cells(day, filler.filler) | {"name": filler.name}
            for chain in day.chains:
                yield cells | {
                    "chain_id": chain.chain_id,
                    "orders": chain.order_count,
                    "fades": chain.fade_count,
                    "excused_fades": chain.excused_fade_count,
                    "fade_rate": None if chain.fade_rate is None else f"{chain.fade_rate:.4f}",
                    "chain_block_count": chain.chain_block_count,
                    "chain_blocked_hours": f"{chain.chain_blocked_seconds / HOUR:.4f}",
                }
            if day.block_count or day.blocked_seconds:
                yield cells | {
                    "blocks": day.block_count,
                    "revoked_blocks": day.revoked_block_count,
                    "blocked_hours": f"{(day.blocked_seconds or 0) / HOUR:.4f}",
                }


def _get_day_cells(day: DayTotals, filler: str) -> _Row:
    return {
        "record": "counts",
        "date": day.date,
        "filler": filler,
        "coverage": day.coverage,
        "incident_ids": " ".join(map(str, day.incident_ids)),
    }


def _iterate_detail_rows(report: FleetReport) -> Iterator[_Row]:
    def get_cells(record: str, time: int, status: str, reason: str) -> _Row:
        text = format_timestamp(time)
        cells: _Row = {"record": record, "date": text[:10], "filler": report.filler, "time": text}
        return cells | {"name": report.name, "status": status, "reason": reason}

    def get_step_cells(record: str, step: ReportedStep, status: str) -> _Row:
        return get_cells(record, step.start, status, step.reason) | {"end": format_timestamp(step.end)}

    for block in report.block_history if report.filler else ():
        record = f"{tables.get_block_kind(block)} {'chain block' if block.chain_id else 'block'}"
        scope = {"chain_id": block.chain_id}
        yield get_step_cells(record, block, tables.describe_block_status(block, report.now)) | scope
        for step in block.extension_history:
            yield get_step_cells("extension", step, tables.describe_revocation(step)) | scope
    for fade in report.faded_orders:
        yield get_cells("fade", fade.deadline, tables.describe_fade_status(fade), fade.description) | {
            "chain_id": fade.chain_id,
            "quote_id": fade.quote_id,
            "order_hash": fade.order_hash,
            "address": fade.address,
        }
