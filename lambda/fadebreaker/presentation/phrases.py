"""The text that several commands share."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.formatting import format_count, format_timestamp
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.controls import Incident
from fadebreaker.domain.decisions.state import RETIRED_UNTIL
from fadebreaker.domain.events import LIVE_ACTOR
from fadebreaker.domain.orders.classification import DUTCH_V3
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.audit_text import describe_incident
from fadebreaker.services.commands.summaries import ExcuseSummary, FadedOrder, StateSummary
from fadebreaker.services.sweep.report import ChainReport
lazy from fadebreaker.services.commands.explain_orders import OrderExplanation

DRY_RUN_STACK_NOTICE = (
    "Dry run: these blocks are not enforced. `fadebreaker compare` lists the differences from the cron."
)
PREVIEW_NOTICE = "Dry run: nothing was stored."
_MAX_LISTED_COUNT = 10


def format_list(values: Sequence[str]) -> str:
    omitted_count = len(values) - _MAX_LISTED_COUNT
    return ", ".join(values[:_MAX_LISTED_COUNT]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )


def format_actor(by: str) -> str:
    return "live handler" if by == LIVE_ACTOR else by


def describe_excuse(excuse: ExcuseSummary) -> str:
    if excuse.order_ids:
        scope = f"{format_count(len(excuse.order_ids), 'order')} ({format_list(excuse.order_ids)})"
    else:
        scope = f"{format_timestamp(excuse.start)} to {format_timestamp(excuse.end)}"
        scope += f", chain {excuse.chain_id}" if excuse.chain_id else ""
        scope += f", {excuse.filler} only" if excuse.filler else ""
    return f"excuse {excuse.id}: {scope}, for: {excuse.reason}"


def format_chain_counts(chains: Sequence[ChainReport]) -> str:
    """As in "chain 1: 0/40, chain 42161: 9/10": each chain's fade count and order count."""
    return ", ".join(
        f"chain {chain.chain_id or 'unknown'}: {chain.fade_count}/{chain.order_count}" for chain in chains
    )


def describe_incident_status(incident: Incident) -> str:
    return f"{'In force' if incident.open else 'Ended'}: {describe_incident(incident)}"


def set_message[T: Struct](response: T, lines: Iterable[str], *, is_preview: bool = False) -> T:
    return replace(response, message="\n".join([PREVIEW_NOTICE, *lines] if is_preview else lines))


def describe_state_change(
    before: StateSummary, after: StateSummary, at: int, *, is_repair: bool = False
) -> str:
    parts = []
    if after.blocked_until == RETIRED_UNTIL:
        parts.append("retired")
    elif after.penalty_until > at:
        parts.append(f"blocked until {format_timestamp(after.penalty_until)}")
    elif before.penalty_until > at or before.blocked_until == RETIRED_UNTIL:
        parts.append("block end corrected" if is_repair else "unblocked")
    if after.maintenance_until > at:
        parts.append(f"in maintenance until {format_timestamp(after.maintenance_until)}")
    elif before.maintenance_until > at:
        parts.append("maintenance ended")
    if after.exempt_until not in (0, before.exempt_until):
        is_permanent = after.exempt_until == MAX_TIMESTAMP
        parts.append("exempt" if is_permanent else f"exempt until {format_timestamp(after.exempt_until)}")
    if after.level != before.level:
        parts.append(f"level {before.level} to {after.level}")
    return ", ".join(parts)


def describe_fade(order: FadedOrder | OrderExplanation) -> str:
    if order.lateness is None:
        return "expired unfilled" if order.status is OrderStatus.EXPIRED else "never filled"
    late = format_count(order.lateness, "block") if order.order_type == DUTCH_V3 else f"{order.lateness} s"
    return f"filled {late} after its exclusive period"


def render_faded_orders(orders: Iterable[FadedOrder]) -> list[FadedOrder]:
    return [replace(order, description=describe_fade(order)) for order in orders]
