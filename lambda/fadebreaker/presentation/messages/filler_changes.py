"""The text of `block`, `unblock`, `exempt` and `retire`."""

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import format_count, format_relative_time
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.events import EventType
from fadebreaker.presentation.phrases import (
    format_list,
    set_message,
)
from fadebreaker.services.audit_text import format_scope
from fadebreaker.services.commands.filler_change import FillerChange, FillerChangeList
lazy from fadebreaker.services.commands.unblock import UnblockAllResponse


def render_changes(response: FillerChange | FillerChangeList | UnblockAllResponse) -> Struct:
    if isinstance(response, FillerChange):
        return set_message(response, [_describe_filler_change(response)], is_preview=response.is_preview)
    rendered = replace(response, fillers=list(map(render_changes, response.fillers)))
    if isinstance(response, FillerChangeList):
        changes = response.fillers
        return set_message(rendered, map(_describe_filler_change, changes), is_preview=changes[0].is_preview)
    return set_message(rendered, _describe_unblock_all(response), is_preview=response.is_preview)


def _describe_filler_change(change: FillerChange) -> str:
    text = _describe_command_effect(change)
    is_, stays = ("would be", "would stay") if change.is_preview else ("is", "stays")
    if change.chain_id and change.all_chains_blocked_until > change.blocked_until:
        until = format_relative_time(change.all_chains_blocked_until, change.now)
        return f"{text} It {stays} blocked on every chain until {until}."
    if change.before.maintenance_until > change.now >= change.maintenance_until:
        return f"{text} The maintenance that was in force {is_} ended."
    if change.maintenance_until > change.now and change.event != EventType.RETIRE:
        until = format_relative_time(change.maintenance_until, change.now)
        return f"{text} It {stays} in planned maintenance until {until}."
    return text


def _describe_command_effect(change: FillerChange) -> str:
    name = format_scope(format_filler_label(change.filler, change.name), change.chain_id)
    now, before = change.now, change.before
    was_blocked = before.blocked_until > now or bool(change.unblocked_chains)
    is_, stays = ("would be", "would stay") if change.is_preview else ("is", "stays")
    match change.event:
        case EventType.BLOCK:
            until = format_relative_time(change.penalty_until, now)
            if change.penalty_until == before.penalty_until:
                return f"{name} was already blocked until {until}; a block is never shortened."
            note = (
                " This has no effect unless the quoting service reads chainBlocks." if change.chain_id else ""
            )
            return f"{name} {is_} blocked until {until}. Its level {stays} at {change.level}.{note}"
        case EventType.EXEMPT:
            is_permanent = change.exempt_until == MAX_TIMESTAMP
            until = "`exempt --clear`" if is_permanent else format_relative_time(change.exempt_until, now)
            return f"{name} {is_} {'unblocked and ' * was_blocked}exempt until {until}."
        case EventType.RETIRE:
            return f"{name} {is_} retired, and {stays} blocked until `retire --clear`."
        case EventType.RETIRE_CLEAR:
            return f"{name} {is_} no longer retired. Its scoring window {is_} reset, and its level {stays}."
        case EventType.EXEMPT_CLEAR:
            return f"{name} {is_} no longer exempt, and its scoring window {is_} reset."
    state = f"{is_} unblocked, and" if was_blocked else "was not blocked, but"
    text = f"{name} {state} its scoring window {is_} reset."
    if change.level != before.level:
        return f"{text} Its level {is_} changed from {before.level} to {change.level}."
    return f"{text} It {stays} at level {change.level}; --level changes that." if change.level else text


def _describe_unblock_all(response: UnblockAllResponse) -> list[str]:
    is_, are = ("would be", "would be") if response.is_preview else ("is", "are")
    verb = "Would unblock" if response.is_preview else "Unblocked"
    labels = {change.filler: format_filler_label(change.filler, change.name) for change in response.fillers}
    unblocked = [labels[filler] for filler in response.unblocked]
    names = f": {format_list(unblocked)}" if unblocked else ""
    levels = "Levels stay; --level or --reset-level lowers them."
    if response.max_level is not None:
        lowered = [
            labels[change.filler] for change in response.fillers if change.level != change.before.level
        ]
        levels = f"Higher levels {are} lowered to {response.max_level}: {format_list(lowered) or 'none'}."
    return [
        f"{verb} {format_count(len(response.unblocked), 'filler')}{names}.",
        f"Every scoring window {is_} reset. {levels}",
        *(
            [f"Retired or in maintenance, so still blocked: {format_list(response.still_blocked)}."]
            if response.still_blocked
            else []
        ),
    ]
