"""The result of `report`. docs/guides/report-on-fillers.md defines each field."""

from enum import StrEnum, auto

from msgspec import Struct, field

from fadebreaker.common.external_names import EXTERNAL_NAMES

_JSON_NAMES = frozendict(
    order_count="orders",
    fade_count="fades",
    excused_fade_count="excused_fades",
    block_count="blocks",
    revoked_block_count="revoked_blocks",
)


class DayCoverage(StrEnum):
    FULL = auto()
    PARTIAL = auto()
    NONE = auto()


class OrderTotals(Struct, kw_only=True, gc=False, rename=_JSON_NAMES):
    """Every field is None where there is no data."""

    order_count: int | None = None
    fade_count: int | None = None  # without the excused ones
    excused_fade_count: int | None = None
    fade_rate: float | None = None


class ChainTotals(OrderTotals, kw_only=True, gc=False):
    chain_id: int | None


class PeriodTotals(OrderTotals, kw_only=True, gc=False):
    block_count: int | None = None  # blocks that started in the period, including revoked ones
    revoked_block_count: int | None = None
    blocked_seconds: int | None = None
    chains: list[ChainTotals] = []


class DayTotals(PeriodTotals, kw_only=True, gc=False):
    date: str
    coverage: DayCoverage
    incident_ids: tuple[int, ...] = ()


class FillerTotals(PeriodTotals, kw_only=True, gc=False):
    filler: str  # the display name
    days: list[DayTotals] = []  # only the days with an order or a block


class ReportedIncident(Struct, frozen=True, kw_only=True):
    id: int
    start: int
    end: int
    chain_id: int | None
    open: bool


class ReportedBlock(Struct, frozen=True, kw_only=True):
    filler: str
    start: int
    end: int
    manual: bool
    revoked: bool
    ended_manually: bool
    reason: str


class FleetReport(Struct, frozen=True, kw_only=True):
    now: int
    since: int
    until: int
    filler: str | None  # the display name of the only filler, if one was selected
    chain_id: int | None
    is_dry_run_stack: bool = field(name=EXTERNAL_NAMES["is_dry_run_stack"])
    totals: PeriodTotals
    days: list[DayTotals]  # every day of the period, summed over the fillers
    incidents: list[ReportedIncident]
    fillers: list[FillerTotals]  # highest fade count first
    fillers_omitted: int = 0
    block_history: list[ReportedBlock]  # newest first
    block_history_omitted: int
    message: str = ""
