"""Sets the text fields of each response. To add a response type, register a function on `render_response`."""

from collections.abc import Iterable, Iterator
from functools import singledispatch

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.formatting import format_count, format_relative_time, format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.events import EventType
from fadebreaker.presentation.explanation import render_explanation
from fadebreaker.presentation.phrases import (
    DRY_RUN_STACK_NOTICE,
    describe_excuse,
    describe_incident_status,
    format_list,
)
from fadebreaker.services.audit_text import describe_incident
from fadebreaker.services.commands.responses import (
    ControlsSummary,
    ExcuseAddedResponse,
    ExcuseListResponse,
    ExcuseWithdrawnResponse,
    Explanation,
    FillerChange,
    FillerListResponse,
    LogEntry,
    LogResponse,
    ResumeResponse,
    StateSummary,
    StatusResponse,
    StopResponse,
    UnblockAllResponse,
)


@singledispatch
def render_response(response: Struct) -> Struct:
    """Return the response with its text fields set. A type that has none is returned unchanged."""
    return response


render_response.register(Explanation, render_explanation)


def _set_message(response: Struct, lines: Iterable[str], *, dry_run: bool = False) -> Struct:
    return replace(response, message="\n".join(["Dry run: nothing was stored."] * dry_run + list(lines)))


@render_response.register
def _render_filler_change(response: FillerChange) -> Struct:
    return _set_message(response, [_describe_filler_change(response)], dry_run=response.dry_run)


def _describe_filler_change(change: FillerChange) -> str:
    name, now, before = change.filler, change.now, change.before
    is_, stays = ("would be", "would stay") if change.dry_run else ("is", "stays")
    match change.event:
        case EventType.BLOCK:
            until = format_relative_time(change.blocked_until, now)
            if change.blocked_until == before.blocked_until:
                return f"{name} was already blocked until {until}; a block is never shortened."
            return f"{name} {is_} blocked until {until}. Its level {stays} at {change.level}."
        case EventType.EXEMPT:
            is_permanent = change.exempt_until == MAX_TIMESTAMP
            until = "`exempt --clear`" if is_permanent else format_relative_time(change.exempt_until, now)
            return f"{name} {is_} {'unblocked and ' * (before.blocked_until > now)}exempt until {until}."
        case EventType.EXEMPT_CLEAR:
            return f"{name} {is_} no longer exempt, and its scoring window {is_} reset."
    state = f"{is_} unblocked, and" if before.blocked_until > now else "was not blocked, but"
    text = f"{name} {state} its scoring window {is_} reset."
    if change.level != before.level:
        return f"{text} Its level {is_} changed from {before.level} to {change.level}."
    return f"{text} It {stays} at level {change.level}; --level changes that." if change.level else text


@render_response.register
def _render_filler_list(response: FillerListResponse) -> Struct:
    rendered = replace(response, fillers=[render_response(each) for each in response.fillers])
    if changes := [each for each in response.fillers if isinstance(each, FillerChange)]:
        return _set_message(rendered, map(_describe_filler_change, changes), dry_run=changes[0].dry_run)
    return replace(rendered, message="\n\n\n".join(each.message for each in rendered.fillers))


@render_response.register
def _render_unblock_all(response: UnblockAllResponse) -> Struct:
    is_, are = ("would be", "would be") if response.dry_run else ("is", "are")
    verb = "Would unblock" if response.dry_run else "Unblocked"
    names = f": {format_list(response.unblocked)}" if response.unblocked else ""
    levels = "Levels stay; --level or --reset-level lowers them."
    if response.max_level is not None:
        lowered = [change.filler for change in response.fillers if change.level != change.before.level]
        levels = f"Higher levels {are} lowered to {response.max_level}: {format_list(lowered) or 'none'}."
    lines = [
        f"{verb} {format_count(len(response.unblocked), 'filler')}{names}.",
        f"Every scoring window {is_} reset. {levels}",
    ]
    rendered = replace(response, fillers=[render_response(change) for change in response.fillers])
    return _set_message(rendered, lines, dry_run=response.dry_run)


@render_response.register
def _render_excuse_list(response: ExcuseListResponse) -> Struct:
    lines = [
        *(f"operator  {describe_excuse(each)}" for each in response.excuses if each.origin == "operator"),
        *(f"detector  {describe_incident(incident)}" for incident in response.incidents),
    ]
    return _set_message(response, lines or ["No excuses and no incidents."])


@render_response.register
def _render_excuse_added(response: ExcuseAddedResponse) -> Struct:
    return _set_message(response, _describe_excuse_added(response), dry_run=response.dry_run)


def _describe_excuse_added(response: ExcuseAddedResponse) -> Iterator[str]:
    excuse = next(each for each in response.excuses if each.id == response.id)
    if response.dry_run:
        yield f"Would add {describe_excuse(excuse)}."
    else:
        yield f"Added {describe_excuse(excuse)}. Its fades no longer count; clean fills still do."
    verb = "Would revoke" if response.dry_run else "Revoked"
    for change in response.revoked:
        effects = _describe_state_change(change.before, change.after, response.now)
        yield f"{verb} a block of {change.filler}: {effects or 'its scoring window is restored'}."
    if not response.revoked:
        yield f"{verb} no block."
    if response.still_blocked:
        yield f"Still blocked, manually or for other fades: {format_list(response.still_blocked)}."
    if response.without_evidence:
        yield (
            "Left unchanged, because the block has no stored evidence (it is old, or predates the upgrade): "
            f"{format_list(response.without_evidence)}. Use `unblock` with --level if it was wrong."
        )
    if response.unmatched_order_ids:
        yield (
            f"Warning: no known fade matches {format_list(response.unmatched_order_ids)}. "
            "The id may be mistyped, or its order may be clean, too old or newer than the last run's data."
        )
        if not response.dry_run:
            yield (
                "The excuse is stored, and applies if such a fade loads later. "
                f"`excuse --withdraw {response.id}` removes the whole excuse."
            )


@render_response.register
def _render_excuse_withdrawn(response: ExcuseWithdrawnResponse) -> Struct:
    if any(incident.id == response.withdrawn for incident in response.incidents):
        verb, effect = "Would dismiss" if response.dry_run else "Dismissed", ", and it is not detected again"
        action = f"{verb} incident {response.withdrawn}"
    else:
        action, effect = (
            f"{'Would withdraw' if response.dry_run else 'Withdrew'} excuse {response.withdrawn}",
            "",
        )
    line = f"{action}. Its fades then count again from the next run{effect}."
    return _set_message(response, [line], dry_run=response.dry_run)


@render_response.register
def _render_stop(response: StopResponse) -> Struct:
    line = (
        "Stopped. Runs continue to score, but change no filler until `resume`. "
        "Current blocks last until their end time; `unblock --all` ends them now."
    )
    return _set_message(response, [line])


@render_response.register
def _render_resume(response: ResumeResponse) -> Struct:
    lines = ["Resumed." if response.was_stopped else "The breaker was not stopped."]
    if response.orders_read_at is not None:
        time = format_relative_time(response.orders_read_at, response.now)
        fillers = format_count(len(response.would_block), "filler") if response.would_block else "no filler"
        lines.append(f"On the orders read at {time}, the next run would block {fillers}.")
    elif response.was_stopped:
        lines.append("No run has finished since the stop; `run --dry-run` shows what the next one would do.")
    lines += [f"  {name}: {reason}" for name, reason in response.reasons.items()]
    if response.reasons:
        lines.append("If that is wrong, `excuse` the incident or `unblock --all` before the next run.")
    return _set_message(response, lines)


@render_response.register
def _render_status(response: StatusResponse) -> Struct:
    now = response.now
    lines = [DRY_RUN_STACK_NOTICE] if response.dry_run else []
    if stop := response.stop:
        lines.append(f"STOPPED by {stop.by} since {format_relative_time(stop.at, now)}: {stop.reason}")
    if response.last_run and response.health:
        loaded_through = response.health.loaded_through
        data = f"data through {format_relative_time(loaded_through, now)}" if loaded_through else "no data"
        policy = escape_control_characters(response.policy)
        lines.append(f"Policy {policy}. Last run {format_relative_time(response.last_run, now)}; {data}.")
    else:
        lines.append("No run has finished yet.")
    lines += map(describe_incident_status, response.incidents)
    lines += [f"In force: {describe_excuse(excuse)}" for excuse in response.excuses]
    if names := list(dict.fromkeys(f"{each.filler} ({each.cause})" for each in response.revocations)):
        lines.append(f"Blocks revoked in the last 24 h: {format_list(names)}. See `log --event revoke`.")
    return _set_message(response, lines)


@render_response.register
def _render_log(response: LogResponse) -> Struct:
    entries = [replace(entry, change=_describe_entry_change(entry)) for entry in response.entries]
    suffix = " There may be more: raise --limit." if response.limit_reached else ""
    lines = [DRY_RUN_STACK_NOTICE] if response.dry_run else []
    lines.append(f"{format_count(len(entries), 'event')}, newest first.{suffix}")
    return _set_message(replace(response, entries=entries), lines)


def _describe_entry_change(entry: LogEntry) -> str:
    before, after = entry.before, entry.after
    if isinstance(before, StateSummary) and isinstance(after, StateSummary):
        change = _describe_state_change(before, after, entry.at, is_repair=entry.event == EventType.REPAIR)
        return f"{change}; later revoked" if entry.revoked else change
    if entry.incident and entry.event == EventType.EXCUSE_WITHDRAW:  # a sweep's event has this in `reason`
        return describe_incident(entry.incident)
    if isinstance(before, ControlsSummary) and isinstance(after, ControlsSummary):
        added = [excuse for excuse in after.excuses if excuse not in before.excuses]
        removed = [excuse for excuse in before.excuses if excuse not in after.excuses]
        return "; ".join(map(describe_excuse, added or removed))
    return ""


def _describe_state_change(
    before: StateSummary, after: StateSummary, at: int, *, is_repair: bool = False
) -> str:
    parts = []
    if after.blocked_until > at:
        parts.append(f"blocked until {format_timestamp(after.blocked_until)}")
    elif before.blocked_until > at:
        parts.append("block end corrected" if is_repair else "unblocked")
    if after.exempt_until not in (0, before.exempt_until):
        is_permanent = after.exempt_until == MAX_TIMESTAMP
        parts.append("exempt" if is_permanent else f"exempt until {format_timestamp(after.exempt_until)}")
    if after.level != before.level:
        parts.append(f"level {before.level} to {after.level}")
    return ", ".join(parts)
