"""The document and the text that `simulate` prints."""

import shlex

from msgspec import Struct, field

from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import escape_control_characters


class SimulatedIncident(Struct, frozen=True, kw_only=True):
    start: int
    end: int
    chain_id: int | None


class SimulatedChainFailure(Struct, frozen=True, kw_only=True):
    filler: str
    chain_id: int | None
    start: int  # it lasts until the end of the history


class SimulationSummary(Struct, frozen=True, kw_only=True, omit_defaults=True):
    orders_file: str
    fillers_file: str
    seed: int
    day_count: int = field(name="days")
    order_count: int = field(name="orders")
    filler_count: int = field(name="fillers")
    incident: SimulatedIncident | None = None
    chain_failure: SimulatedChainFailure | None = None


def format_simulation(summary: SimulationSummary, output_directory: str) -> str:
    lines = []
    if incident := summary.incident:
        start, end = format_timestamp(incident.start), format_timestamp(incident.end)
        lines.append(f"The incident lasts from {start} to {end}.")
    if failure := summary.chain_failure:
        start = format_timestamp(failure.start)
        lines.append(f"{failure.filler} fades every order on chain {failure.chain_id} from {start}.")
    orders_path, fillers_path = map(_format_path_argument, (summary.orders_file, summary.fillers_file))
    lines += [
        f"Wrote {summary.order_count:,} synthetic orders from {summary.filler_count:,} fillers "
        f"to {escape_control_characters(output_directory)}. Next, try:",
        "",
        f"  fadebreaker backtest {orders_path} --fillers {fillers_path} --policy naive --policy standard",
    ]
    return "\n".join(lines)


def _format_path_argument(path: str) -> str:
    """A path that begins with a hyphen would be read as an option."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
