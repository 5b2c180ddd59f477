"""The text of decisions, revocations, fades and warnings."""

from fadebreaker.common.formatting import format_count, format_duration, format_timestamp
from fadebreaker.domain.controls import Incident
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import Revocation
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Action, Reason
from fadebreaker.domain.events import DecisionDetails, RevocationCause
from fadebreaker.domain.health import Health
from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.domain.orders.classification import DUTCH_V3, compute_lateness
from fadebreaker.domain.orders.order import Order, OrderStatus
from fadebreaker.services.rate_text import describe_single_chain, format_rate_arithmetic

_NOTABLE_UNTIMED_SHARE = 0.02


def describe_decision(
    details: DecisionDetails, state: FillerState, policy: Policy, *, stored: bool = True
) -> str:
    """Describe, in one line, a decision that leaves the filler in `state`."""
    cause, modal = _describe_cause(details, state, policy), "" if stored else "would be "
    match details.action:
        case Action.BLOCK:
            return f"{cause}; {modal}blocked for {format_duration(details.block_duration_seconds)}"
        case Action.EXTEND:
            return f"{cause}; {modal}extended by {format_duration(details.block_duration_seconds)}"
        case Action.WITHHELD:
            return f"{cause}; {modal}withheld, as the fleet cap is reached"
        case Action.DECAY:
            clean_runs = format_count(policy.clean_runs_per_decay, "clean run")
            return f"{clean_runs}; {modal}down to level {state.level}"
    return cause


def _describe_cause(details: DecisionDetails, state: FillerState, policy: Policy) -> str:
    scores = details.scores
    over_threshold = f"over {policy.threshold * 100:g}%"
    chain_suffix = f"; {chain_text}" if (chain_text := describe_single_chain(details.chains)) else ""
    match details.reason:
        case Reason.FADE_RATE:
            fade_count, order_count = scores.fade_count, scores.order_count
            rate = format_rate_arithmetic(policy, fade_count, order_count, scores.is_on_probation)
            return f"faded {fade_count} of {order_count}: {rate}, {over_threshold}{chain_suffix}"
        case Reason.DURING_BLOCK_RATE:
            fade_count, order_count = scores.in_flight_fade_count, scores.in_flight_order_count
            rate = format_rate_arithmetic(policy, fade_count, order_count)
            return (
                f"faded {fade_count} of {order_count} while blocked: {rate}, {over_threshold}{chain_suffix}"
            )
        case Reason.FADE_RUN:
            return f"faded {scores.consecutive_fade_count} in a row{chain_suffix}"
        case Reason.STILL_BLOCKED:
            return "still blocked"
        case Reason.WITHIN_THRESHOLD:
            return "within the threshold"
        case Reason.CLEAN_RUN:
            return f"clean run {state.clean_runs} of {policy.clean_runs_per_decay}"
        case Reason.RECOVERY_RESET:
            return "a fade restarted its clean runs"
        case Reason.EXEMPT:
            return "would be blocked, but is exempt"
        case Reason.AWAITING_DATA:
            return f"{over_threshold}, but its recent clean fills may not have loaded yet"
        case Reason.SUPERSEDED:
            return "a later run has already evaluated it"


def describe_fade(order: Order) -> str:
    if not order.is_filled or (lateness := compute_lateness(order)) is None:
        return "expired unfilled" if order.status is OrderStatus.EXPIRED else "never filled"
    late = format_count(lateness, "block") if order.order_type == DUTCH_V3 else f"{lateness} s"
    return f"filled {late} after its exclusive period"


def list_health_warnings(health: Health, counts: OrderCounts, policy: Policy) -> list[str]:
    """Describe each alarm condition that this run meets, and other signs of invalid data."""
    age = f"is {format_duration(health.data_age)} old" if health.loaded_through else "is missing"
    feed, chain_suffix = health.feed, f", most on chain {health.worst_chain}" if health.worst_chain else ""
    biased_scopes = (
        [*(f"chain {chain_id}" for chain_id in feed.biased_chains), *feed.biased_fillers] if feed else []
    )
    checks = [
        (
            health.data_age > policy.stale_data_seconds,
            f"the source's data {age}; later orders are pending",
        ),
        *(
            (True, f"outcomes on chain {chain_id} have stopped arriving")
            for chain_id in health.stalled_chains
        ),
        (
            health.fleet_fade_rate > policy.fleet_fade_rate,
            f"the whole fleet faded {health.fleet_fade_rate:.0%} "
            f"of the last loaded hour's orders{chain_suffix}",
        ),
        (
            health.unattributed_share > policy.unattributed_share,
            f"{health.unattributed_share:.0%} of orders are from addresses that the directory lacks",
        ),
        (counts.invalid, f"{format_count(counts.invalid, 'source row')} could not be read"),
        (
            health.untimed_count > max(1, counts.scored * _NOTABLE_UNTIMED_SHARE),
            f"{health.untimed_count:,} fills have no usable timing and count as clean; "
            "check that the source has fill times, and does not write 0 for no fill",
        ),
        (
            health.unanswered_count,
            f"the order service did not answer for {format_count(health.unanswered_count, 'order')}, "
            "or there is no hash to ask with",
        ),
        (
            health.unknown_order_count,
            f"the order service has no status for {format_count(health.unknown_order_count, 'order')}",
        ),
        (feed and feed.is_biased, "the live feed delivers fades but drops clean fills, so it blocks nobody"),
        (
            biased_scopes,
            f"the live feed drops clean fills of {', '.join(biased_scopes[:5])}; "
            "those orders wait for the source",
        ),
        (
            health.unenforced_orders,
            f"blocks are not enforced: {format_count(health.unenforced_orders, 'order')} "
            "posted over 2 minutes into a block",
        ),
        (
            health.unknown_order_types,
            f"quoted orders of an unknown type are not scored: {_format_counts(health.unknown_order_types)}",
        ),
        (
            health.unattributed_addresses,
            f"the directory lacks addresses with orders: {_format_counts(health.unattributed_addresses)}",
        ),
    ]
    return [warning for applies, warning in checks if applies]


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name or 'blank'} ({order_count:,})" for name, order_count in counts.items())


def describe_incident(incident: Incident) -> str:
    scope = f"chain {incident.chain_id}" if incident.chain_id else "all chains"
    label = "dismissed incident" if incident.dismissed else "incident"
    end = "still open" if incident.open else f"ended {format_timestamp(incident.end)}"
    return (
        f"{label} {incident.id} on {scope}, from {format_timestamp(incident.start)}, {end}: "
        f"{format_count(incident.filler_count, 'filler')} faded {incident.fade_count:,} "
        f"of {format_count(incident.order_count, 'order')}"
    )


def describe_revocation(revocation: Revocation, cause: RevocationCause) -> str:
    extension_count = sum(block.is_extension for block in revocation.revoked)
    counts = {"block": len(revocation.revoked) - extension_count, "extension": extension_count}
    revoked = " and ".join(format_count(number, noun) for noun, number in counts.items() if number)
    if revocation.excuse is None:
        return f"{revoked} revoked: later data shows that counted orders were not fades"
    return f"{revoked} revoked: {cause} {revocation.excuse.id} covers counted fades"
