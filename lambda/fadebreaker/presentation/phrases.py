"""Descriptions of excuses, chains and actors that several commands share."""

from collections.abc import Sequence

from fadebreaker.common.formatting import format_count, format_timestamp
from fadebreaker.domain.controls import Incident
from fadebreaker.domain.events import LIVE_ACTOR
from fadebreaker.services.audit_text import describe_incident
from fadebreaker.services.commands.responses import ExcuseSummary
from fadebreaker.services.sweep.report import ChainReport

DRY_RUN_STACK_NOTICE = (
    "Dry run: these blocks are not enforced. `fadebreaker compare` lists the differences from the cron."
)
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
        f"chain {each.chain_id or 'unknown'}: {each.fade_count}/{each.order_count}" for each in chains
    )


def describe_incident_status(incident: Incident) -> str:
    return f"{'In force' if incident.open else 'Ended'}: {describe_incident(incident)}"
