"""The reasons that the audit log stores. Other text belongs in `presentation`."""

from collections.abc import Sequence

from fadebreaker.common.formatting import format_count, format_duration, format_timestamp
from fadebreaker.domain.controls import Excuse, Incident
from fadebreaker.domain.decisions.chain_failure import ChainFailure
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.revocation import RevocableBlocks
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Action, Reason
from fadebreaker.domain.events import DecisionDetails, RevocationCause


def describe_schedule(start: int, duration_seconds: int, interval_seconds: int | None) -> str:
    repetition = f", every {format_duration(interval_seconds)}" if interval_seconds else ""
    return f"{format_duration(duration_seconds)} from {format_timestamp(start)}{repetition}"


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
        case Reason.IN_FLIGHT_RATE:
            fade_count, order_count = scores.in_flight_fade_count, scores.in_flight_order_count
            rate = format_rate_arithmetic(policy, fade_count, order_count)
            return (
                f"faded {fade_count} of {order_count} while blocked: {rate}, {over_threshold}{chain_suffix}"
            )
        case Reason.FADE_RUN:
            return f"faded {scores.consecutive_fade_count} in a row{chain_suffix}"
        case Reason.CHAIN_FAILURE:
            assert details.chain_failure
            return describe_chain_failure(details.chain_failure, state.chain_id)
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


def describe_chain_failure(failure: ChainFailure, chain_id: int | None) -> str:
    return (
        f"faded {failure.fade_count} of its last {failure.order_count} on chain {chain_id}, "
        f"and {failure.other_fade_count} of {failure.other_order_count} elsewhere"
    )


def describe_incident(incident: Incident) -> str:
    scope = f"chain {incident.chain_id}" if incident.chain_id else "all chains"
    label = "dismissed incident" if incident.dismissed else "incident"
    end = "still open" if incident.open else f"ended {format_timestamp(incident.end)}"
    return (
        f"{label} {incident.id} on {scope}, from {format_timestamp(incident.start)}, {end}: "
        f"{format_count(incident.filler_count, 'filler')} faded {incident.fade_count:,} "
        f"of {format_count(incident.order_count, 'order')}"
    )


def describe_revocation(revoked: RevocableBlocks, cause: RevocationCause, excuse: Excuse | None) -> str:
    extension_count = sum(block.before.is_blocked(block.at) for block in revoked)
    counts = {"block": len(revoked) - extension_count, "extension": extension_count}
    subject = " and ".join(format_count(number, noun) for noun, number in counts.items() if number)
    if excuse is None:
        return f"{subject} revoked: later data shows that the orders did not justify it"
    return f"{subject} revoked: {cause} {excuse.id} covers counted fades"


def format_rate_arithmetic(
    policy: Policy, fade_count: int, order_count: int, is_on_probation: bool = False
) -> str:
    """As in "(17 + 1) / (18 + 20) = 47.4%", with more decimals if the rate would round to the threshold."""
    rate = policy.compute_fade_rate(fade_count, order_count, is_on_probation)
    terms = [f"{fade_count}"]
    if policy.prior_fades:
        terms.append(f"{policy.prior_fades:g}")
    if is_on_probation:
        terms.append(f"{policy.probation_extra_fades:g} for probation")
    numerator = f"({' + '.join(terms)})" if len(terms) > 1 else terms[0]
    decimal_count = 3 if 0 < abs(rate - policy.threshold) < 0.001 else 1
    return f"{numerator} / ({order_count} + {policy.prior_orders:g}) = {rate:.{decimal_count}%}"


def describe_single_chain(chains: Sequence[tuple[int | None, int, int]]) -> str:
    """Name the chain if a filler has orders on several chains and fades on only one. Otherwise return "".

    Each item is a chain id, a fade count and an order count.
    """
    chain_ids = [chain_id for chain_id, fade_count, _ in chains if fade_count]
    is_single = len(chains) > 1 and len(chain_ids) == 1 and chain_ids[0]
    return f"all fades on chain {chain_ids[0]}" if is_single else ""


def describe_warning(details: DecisionDetails) -> str:
    scores = details.scores
    return (
        f"{scores.fade_count} of {format_count(scores.order_count, 'order')} faded; "
        f"{format_count(details.headroom or 0, 'more fade')} would block it"
    )


def format_scope(filler: str, chain_id: int | None) -> str:
    return filler if chain_id is None else f"{filler} on chain {chain_id}"
