"""The result of `report`. docs/guides/report-on-fillers.md defines each field."""

from enum import StrEnum, auto
from typing import Literal

from msgspec import Struct, field

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.domain.events import RevocationCause
from fadebreaker.services.commands.summaries import FadedOrder

_JSON_NAMES = frozendict(
    order_count="orders",
    fade_count="fades",
    excused_fade_count="excused_fades",
    block_count="blocks",
    revoked_block_count="revoked_blocks",
    never_filled_count="never_filled",
    filled_late_count="filled_late",
    unknown_count="unknown",
    extension_count="extensions",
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
    chain_block_count: int = 0
    chain_blocked_seconds: int = 0


class PeriodTotals(OrderTotals, kw_only=True, gc=False):
    block_count: int | None = None  # blocks that started in the period, including revoked ones
    revoked_block_count: int | None = None
    blocked_seconds: int | None = None
    # The three above count only blocks of a whole filler. These two are the sums over `chains`.
    chain_block_count: int | None = None
    chain_blocked_seconds: int | None = None
    chains: list[ChainTotals] = []

    @property
    def has_chain_blocks(self) -> bool:
        return bool(self.chain_block_count or self.chain_blocked_seconds)


class DayTotals(PeriodTotals, kw_only=True, gc=False):
    date: str
    coverage: DayCoverage
    incident_ids: tuple[int, ...] = ()


class FadeSplit(Struct, frozen=True, kw_only=True, rename=_JSON_NAMES):
    """The counted fades, by outcome."""

    never_filled_count: int
    filled_late_count: int
    unknown_count: int  # only the statistics of format 1 have them
    median_delay_seconds: float | None  # of the late Dutch_V2 fills
    median_delay_blocks: float | None  # of the late Dutch_V3 fills


class PeriodSummary(Struct, frozen=True, kw_only=True):
    since: int
    until: int
    covered_seconds: int
    totals: PeriodTotals
    fade_split: FadeSplit


class FillerTotals(PeriodTotals, kw_only=True, gc=False):
    filler: str  # the display name
    name: str | None
    fade_split: FadeSplit
    days: list[DayTotals] = []  # only the days with an order or a block

    @property
    def label(self) -> str:
        return format_filler_label(self.filler, self.name)


class ReportedIncident(Struct, frozen=True, kw_only=True):
    id: int
    start: int
    end: int
    chain_id: int | None
    open: bool


class ReportedStep(Struct, frozen=True, kw_only=True, rename=_JSON_NAMES):
    """An extension, or the fields that a block has in common with one."""

    start: int
    end: int
    reason: str
    revoked: bool
    revoked_at: int | None
    revocation_cause: RevocationCause | None


class ReportedBlock(ReportedStep, frozen=True, kw_only=True):
    filler: str
    name: str | None
    chain_id: int | None  # None for a block of the whole filler
    manual: bool
    ended_manually: bool
    extension_count: int
    extension_history: list[ReportedStep]  # oldest first; empty unless one filler was selected


class ReportedExcuse(Struct, frozen=True, kw_only=True):
    """It has no reason and no order ids, which may concern other fillers."""

    id: int
    kind: Literal["incident", "period", "order"]
    start: int | None  # None for the kind "order"
    end: int | None  # also None while an incident is open


class ReportedFade(FadedOrder, frozen=True, kw_only=True):
    outcome: Literal["never_filled", "filled_late", "unknown"]
    excuse: ReportedExcuse | None


class FleetReport(PeriodSummary, frozen=True, kw_only=True):
    now: int
    filler: str | None  # the display name of the only filler, if one was selected
    name: str | None
    chain_id: int | None
    is_dry_run_stack: bool = field(name=EXTERNAL_NAMES["is_dry_run_stack"])
    previous: PeriodSummary | None  # the period of equal length before `since`; None if it has no data
    days: list[DayTotals]  # every day of the period, summed over the fillers
    incidents: list[ReportedIncident]
    fillers: list[FillerTotals]  # highest fade count first
    fillers_omitted: int = 0
    block_history: list[ReportedBlock]  # newest first
    block_history_omitted: int
    faded_orders: list[ReportedFade]  # newest first; empty unless one filler was selected
    message: str = ""

    @property
    def label(self) -> str | None:
        return self.filler and format_filler_label(self.filler, self.name)
