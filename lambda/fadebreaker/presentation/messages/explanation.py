"""The text of `explain`."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import (
    format_count,
    format_duration,
    format_relative_time,
    format_timestamp,
)
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.state import RETIRED_UNTIL
from fadebreaker.domain.decisions.transitions import Reason
from fadebreaker.domain.events import DecisionDetails, EventType, RevocationCause
from fadebreaker.presentation.phrases import DRY_RUN_STACK_NOTICE, format_actor, render_faded_orders
from fadebreaker.services.audit_text import describe_incident, format_rate_arithmetic, format_scope
from fadebreaker.services.commands.explain import BlockEvent, Explanation, ExplanationList
from fadebreaker.services.commands.summaries import FadedOrder
lazy from fadebreaker.presentation.messages.order_explanation import render_order_explanations
lazy from fadebreaker.services.commands.explain_orders import OrderExplanationList

_EVENT_LABELS: frozendict[str, str] = frozendict(
    {
        EventType.BLOCK: "Blocked",
        EventType.EXTEND: "Extended",
        EventType.REPAIR: "Stored times corrected",
        EventType.TRANSFER: "State transferred between ids",
        EventType.UNBLOCK: "Unblocked",
        EventType.EXEMPT: "Unblocked and exempted",
        EventType.RETIRE: "Retired",
        EventType.RETIRE_CLEAR: "Retirement cleared",
    }
)
_REVOCATION_CAUSES: frozendict[RevocationCause | None, str] = frozendict(
    {
        RevocationCause.EXCUSE: "an operator excused its fades",
        RevocationCause.INCIDENT: "its fades were part of a platform incident",
        RevocationCause.CORRECTION: "the outcomes of its orders were corrected",
    }
)


def render_explanations(
    response: Explanation | ExplanationList | OrderExplanationList,
) -> Explanation | ExplanationList | OrderExplanationList:
    if isinstance(response, Explanation):
        return _render_explanation(response)
    if not isinstance(response, ExplanationList):
        return render_order_explanations(response)
    explanations = list(map(_render_explanation, response.fillers))
    message = "\n\n\n".join(explanation.message for explanation in explanations)
    return replace(response, fillers=explanations, message=message)


def _render_explanation(explanation: Explanation) -> Explanation:
    block = [
        replace(event, faded_orders=render_faded_orders(event.faded_orders)) for event in explanation.block
    ]
    explanation = replace(
        explanation,
        block=block,
        faded_orders=render_faded_orders(explanation.faded_orders),
        counted_fades=render_faded_orders(explanation.counted_fades),
    )
    recovery = list(_describe_recovery(explanation))
    sections = [*_list_sections(explanation), ["What comes next:", *(f"  - {line}" for line in recovery)]]
    message = "\n\n".join("\n".join(lines) for lines in sections)
    return replace(explanation, recovery=recovery, message=message)


def _list_sections(explanation: Explanation) -> Iterator[Sequence[str]]:
    now, block, details = explanation.now, explanation.block, explanation.last_decision
    if explanation.is_dry_run_stack:
        yield [DRY_RUN_STACK_NOTICE]
    if explanation.shadow:
        yield [
            f"Shadow policy {escape_control_characters(explanation.policy.name)}: nothing here is enforced."
        ]
    yield [_describe_state(explanation), *_describe_chain_blocks(explanation)]
    is_penalized = explanation.penalty_until > now
    if is_penalized and all(event.after.penalty_until != explanation.penalty_until for event in block):
        yield ["This block's end was set outside the breaker, so there is no record of why."]
    if explanation.historical:
        yield [
            f"This is the state at {format_timestamp(now)}, from the log, which covers 90 days. "
            "Recovery is as of the last logged event."
        ]
    if explanation.stopped:
        yield ["The breaker is stopped, so no new decision is applied for now."]
    if explanation.incidents:
        yield [
            "Fades during a platform incident are not scored:",
            *(f"  {describe_incident(incident)}" for incident in explanation.incidents),
        ]
    is_outdated = details and details.reason is Reason.STILL_BLOCKED and not is_penalized
    if details and not is_outdated and all(event.details != details for event in block):
        heading = (
            f"Last evaluated {format_relative_time(details.at, now)}: {explanation.last_decision_reason}."
        )
        yield [heading, *_describe_scores(details, explanation.policy)]
    if lines := list(_describe_headroom(explanation)):
        yield lines
    if block and not (is_penalized or explanation.blocked_until == RETIRED_UNTIL):
        yield ["Its last block, which was revoked:" if block[0].revoked else "Its last block:"]
    for event in block:
        yield list(_describe_event(event, now))


def _describe_state(explanation: Explanation) -> str:
    state = "is not blocked"
    if explanation.blocked_until == RETIRED_UNTIL:
        state = "is retired"
    elif explanation.blocked:
        ends = {"blocked": explanation.penalty_until, "in planned maintenance": explanation.maintenance_until}
        state = ", and ".join(
            f"is {cause} until {format_relative_time(end, explanation.now)}"
            for cause, end in ends.items()
            if end > explanation.now
        )
    elif explanation.exempt_until == MAX_TIMESTAMP:
        state = "is exempt from blocks indefinitely"
    elif explanation.exempt_until:
        state = (
            f"is exempt from blocks until {format_relative_time(explanation.exempt_until, explanation.now)}"
        )
    elif explanation.chain_blocks and explanation.chain_id is None:
        state = "is blocked only on some chains"
    elif explanation.all_chains_blocked_until:
        state = "has no block of its own"
    label = format_scope(format_filler_label(explanation.filler, explanation.name), explanation.chain_id)
    text = f"{label} {state}. Level {explanation.level} of {explanation.policy.max_level}."
    if explanation.chain_id is not None and (end := explanation.all_chains_blocked_until):
        until = "`retire --clear`" if end == RETIRED_UNTIL else format_relative_time(end, explanation.now)
        text += f" It is blocked on every chain until {until}."
    return text


def _describe_chain_blocks(explanation: Explanation) -> Iterator[str]:
    for block in explanation.chain_blocks:
        if block.chain_id != explanation.chain_id:
            until = format_relative_time(block.blocked_until, explanation.now)
            yield f"Blocked on chain {block.chain_id} until {until}; --chain {block.chain_id} explains why."


def _describe_headroom(explanation: Explanation) -> Iterator[str]:
    if fade_count := explanation.fades_until_block:
        yield f"{format_count(fade_count, 'more fade')}{' in a row' * (fade_count > 1)} would block it."
    elif fade_count == 0:
        yield "The fades that count are already enough for a block."
    if expires_at := explanation.oldest_fade_expires_at:
        yield from _list_faded_orders("The fades that count", explanation.counted_fades)
        yield (
            f"  The oldest stops counting at {format_relative_time(expires_at, explanation.now)}, "
            f"or once its address has {explanation.policy.window_orders:,} newer orders."
        )


def _list_faded_orders(title: str, orders: Sequence[FadedOrder]) -> Iterator[str]:
    yield f"  {title}, newest first (deadline, order hash, quote id, chain, why it counts):"
    for order in orders:
        chain = f"chain {order.chain_id}" if order.chain_id else "-"
        cells = (format_timestamp(order.deadline), order.order_hash or "-", order.quote_id, chain)
        yield escape_control_characters(f"    {'  '.join(cells)}  {order.description}")


def _describe_event(event: BlockEvent, now: int) -> Iterator[str]:
    time, details, policy = format_relative_time(event.at, now), event.details, event.policy
    levels = f"level {event.before.level} became {event.after.level}"
    if event.event == EventType.REVOKE:
        cause = _REVOCATION_CAUSES.get(event.cause, "it no longer had grounds")
        yield f"Revoked at {time}, because {cause}; {levels}."
        return
    actor = "an operator" if event.by == "operator" else f"the {format_actor(event.by)}"
    suffix = " [revoked]" if event.revoked else ""
    yield f"{_EVENT_LABELS.get(event.event, 'Changed')} by {actor} at {time}{suffix}: {event.reason}"
    if not (details and policy):
        return
    if not details.chain_failure:
        yield from _describe_scores(details, policy)
    yield f"  Block duration: {_describe_duration(details, event.before.level, policy)}; {levels}."
    yield from _list_faded_orders("The faded orders", event.faded_orders)
    fade_count = {
        Reason.FADE_RATE: details.scores.fade_count,
        Reason.IN_FLIGHT_RATE: details.scores.in_flight_fade_count,
    }.get(details.reason, details.scores.consecutive_fade_count)
    fade_count = details.chain_failure.fade_count if details.chain_failure else fade_count
    if fade_count > len(event.faded_orders):
        yield f"    and {fade_count - len(event.faded_orders)} older"


def _describe_duration(details: DecisionDetails, level: int, policy: Policy) -> str:
    duration, level_seconds = (
        format_duration(details.block_duration_seconds),
        policy.compute_level_duration(level),
    )
    base_seconds = policy.base_block_seconds
    if details.chain_failure:
        base_seconds, level_seconds = policy.chain_block_seconds, policy.chain_block_seconds << level
    if details.block_duration_seconds == level_seconds:
        return f"{format_duration(base_seconds)} x 2^{level} = {duration}"
    if details.block_duration_seconds < level_seconds:
        return f"{duration}, the maximum"
    if details.scores.is_on_probation:
        return f"{duration}, for a probation score of {details.scores.probation_score:.3g}"
    return f"{duration}, the minimum for {policy.fade_run} consecutive fades"


def _describe_scores(details: DecisionDetails, policy: Policy) -> Iterator[str]:
    scores, watchlist = details.scores, details.watchlist_stats

    def describe_rate(fade_count: int, order_count: int, is_on_probation: bool = False) -> str:
        is_over = policy.compute_fade_rate(fade_count, order_count, is_on_probation) > policy.threshold
        return (
            f"{fade_count} of {format_count(order_count, 'order')} faded. With the prior, "
            f"{format_rate_arithmetic(policy, fade_count, order_count, is_on_probation)}, "
            f"{'over' if is_over else 'within'} the threshold of {policy.threshold * 100:g}%."
        )

    rate = describe_rate(scores.fade_count, scores.order_count, scores.is_on_probation)
    yield f"  In the scoring window, {rate}"
    if scores.in_flight_order_count:
        rate = describe_rate(scores.in_flight_fade_count, scores.in_flight_order_count)
        yield f"  During the block, {rate}"
    faded_chain_ids = [chain_id for chain_id, fade_count, _ in details.chains if fade_count]
    if faded_chain_ids and (scores.order_count or details.reason is Reason.IN_FLIGHT_RATE):
        counts = ", ".join(
            f"{fade_count} of {order_count} on {f'chain {chain_id}' if chain_id else 'an unknown chain'}"
            for chain_id, fade_count, order_count in details.chains
        )
        is_single_chain = len(faded_chain_ids) == 1 and faded_chain_ids[0]
        suffix = f" All fades are on chain {faded_chain_ids[0]}." if is_single_chain else ""
        yield f"  Fades per chain: {counts}.{suffix}"
    if watchlist.is_watchlisted:
        counts = f"{watchlist.chronic_fade_count} of {watchlist.chronic_order_count}"
        yield f"  Watchlist (never blocks): {counts} orders faded."


def _describe_recovery(explanation: Explanation) -> Iterator[str]:
    policy, level = explanation.policy, explanation.level
    if RETIRED_UNTIL in (explanation.blocked_until, explanation.all_chains_blocked_until):
        yield "Quotes resume when an operator runs `retire --clear`."
        return
    if explanation.all_chains_blocked_until > max(explanation.now, explanation.blocked_until):
        yield "Quotes resume when its block on every chain ends."
    elif explanation.maintenance_until > max(explanation.now, explanation.penalty_until):
        yield "Quotes resume when the maintenance ends. It is not a penalty, and changes no level."
    elif explanation.blocked:
        resets_window = explanation.window_start >= explanation.blocked_until
        yield f"Quotes resume when the block ends{', with an empty scoring window' if resets_window else ''}."
        if explanation.window_start > explanation.now and explanation.chain_id is not None:
            yield "If the first order on this chain after that fades, the next block starts."
        elif explanation.window_start > explanation.now:
            yield "Orders that were already won must still be filled: fading them extends the block."
    if (score := explanation.probation_score) is not None:
        yield f"The probation score is {score:.3g}; probation starts at {policy.probation_score:g}."
        yield (
            f"A fade adds 1, up to {policy.score_per_hour:g} an hour, "
            f"and a clean fill subtracts {policy.score_per_clean:g}."
        )
    if fill_count := explanation.clean_fills_to_end_probation:
        fills = format_count(fill_count, "clean fill")
        yield f"On probation, blocks start sooner and last longer. Leaving takes {fills}."
    if not explanation.exempt_until:
        yield f"Its next block would last {format_duration(explanation.next_block_seconds)}."
    if level:
        run_count = policy.clean_runs_per_decay - explanation.clean_runs
        total_count = run_count + (level - 1) * policy.clean_runs_per_decay
        suffix = f", and level 0 takes {total_count}" if level > 1 else ""
        yield f"Level {level - 1} takes {format_count(run_count, 'more clean run')}{suffix}."
        interval, lag = format_duration(policy.interval_seconds), format_duration(policy.lag_seconds)
        yield f"A clean run is a period of {interval} with a fill and no fade. It is counted {lag} later."
        yield "A fade restarts the count for the current level, and a period without orders does not count."
