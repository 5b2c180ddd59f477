"""The operator commands, on a state file or a deployed stack. Each builds the equivalent Lambda event."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from fadebreaker.cli.console import print_json, print_to_stderr, show_progress
from fadebreaker.cli.options import (
    STATE_OPTIONS,
    StateOptions,
    define_command,
    flag_option,
    get_state_location,
    group_options,
    json_flag,
    open_breaker,
    time_option,
)
from fadebreaker.cli.parsing import ListOption, NonRepeatableOption, require_integer
from fadebreaker.common.errors import FadebreakerError
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.domain.events import EventType
from fadebreaker.services.commands.arguments import MAX_LOG_LIMIT
from fadebreaker.services.commands.registry import parse_request
lazy from fadebreaker.presentation.terminal.fleet import format_retired, format_status
lazy from fadebreaker.presentation.terminal.log import format_log


class OperatorOptions(StateOptions, frozen=True, kw_only=True):
    json: bool


class WriteOptions(OperatorOptions, frozen=True, kw_only=True):
    reason: str


_read_options = group_options("options", OperatorOptions, *STATE_OPTIONS, json_flag)
_write_options = group_options(
    "options",
    WriteOptions,
    *STATE_OPTIONS,
    click.option("--reason", default="", help="The reason to record in the log."),
    json_flag,
)
_fillers_argument = partial(
    click.argument,
    "fillers",
    nargs=-1,
    help="One or more fillers: an id, a name, whole words of either, or an address.",
)
_required_fillers = _fillers_argument(required=True, metavar="FILLER...")
_optional_fillers = _fillers_argument(metavar="[FILLER...]")
_duration_option = partial(click.option, "--for", "duration", metavar="DURATION")
_order_option = partial(click.option, "--order", cls=ListOption, multiple=True, metavar="ID...")
_chain_option = partial(click.option, "--chain", cls=NonRepeatableOption, type=require_integer(1, 2**53))
_new_flag = flag_option("--new", help="FILLER is the exact id of a filler that has not been seen yet.")
_dry_run_flag = flag_option("--dry-run", help="Show the changes, but store nothing.")


@define_command
@flag_option("--blocked", help="List only the blocked fillers, one display name per line.")
@flag_option("--retired", help="List the retired fillers instead of the others.")
@_read_options
def show_status(blocked: bool, retired: bool, options: OperatorOptions) -> None:
    response = _execute_command("status", options, {"blocked": blocked, "retired": retired})
    if options.json:
        print_json(response)
    elif blocked:
        print("".join(f"{filler.filler}\n" for filler in response.fillers), end="")
    elif retired:
        print(format_retired(response.fillers))
    else:
        print(format_status(response))


@define_command
@_optional_fillers
@_order_option(help="Instead of fillers, up to 200 order hashes or quote ids of the last 90 days.")
@time_option("--at", help="Explain the block that was in force at this time.")
@_chain_option(help="Explain the filler's block on this chain.")
@flag_option("--shadow", help="Explain the shadow policy's decisions.")
@_read_options
def explain_fillers(
    fillers: Sequence[str],
    order: Sequence[str],
    at: str | None,
    chain: int | None,
    shadow: bool,
    options: OperatorOptions,
) -> None:
    _execute_and_print(
        "explain", options, {"filler": fillers, "order": order, "at": at, "chain": chain, "shadow": shadow}
    )


@define_command
@_optional_fillers
@_duration_option(help="As in 30m, 2h or 1d; up to 90 days. The level does not change.")
@_chain_option(help="Block only on this chain.")
@time_option(
    "--from", "start", help="Plan maintenance that starts at this time, as in 'in 2h' or 14:05 (UTC)."
)
@click.option("--every", metavar="DURATION", help="With --from, repeat it at this interval, as in 7d.")
@flag_option("--list", "list_schedules", help="List the planned maintenance.")
@click.option(
    "--cancel",
    cls=NonRepeatableOption,
    type=require_integer(0, 2**53),
    metavar="ID",
    help="Cancel the maintenance with this id, and end it if it is in force.",
)
@_new_flag
@_dry_run_flag
@_write_options
def block_fillers(
    fillers: Sequence[str],
    duration: str | None,
    chain: int | None,
    start: str | None,
    every: str | None,
    list_schedules: bool,
    cancel: int | None,
    new: bool,
    dry_run: bool,
    options: OperatorOptions,
) -> None:
    fields = {"filler": fillers, "chain": chain, "for": duration, "from": start, "every": every, "new": new}
    _execute_and_print(
        "block", options, fields | {"list": list_schedules, "cancel": cancel, "dry_run": dry_run}
    )


@define_command
@_optional_fillers
@_chain_option(help="End only the block on this chain. Default: every block of the filler.")
@flag_option("--all", help="Unblock every filler, and reset every scoring window.")
@click.option(
    "--level",
    type=require_integer(0, 30),
    help="Also set the level. With --all, only higher levels are changed.",
)
@flag_option("--reset-level", help="The same as --level 0.")
@_dry_run_flag
@flag_option("--yes", help="With --all, do not ask for confirmation on a terminal.")
@_write_options
def unblock_fillers(
    fillers: Sequence[str],
    chain: int | None,
    all: bool,
    level: int | None,
    reset_level: bool,
    dry_run: bool,
    yes: bool,
    options: OperatorOptions,
) -> None:
    fields = {"filler": fillers, "chain": chain, "all": all, "level": level, "reset_level": reset_level}
    if all and not (dry_run or yes) and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        print_to_stderr(_execute_command("unblock", options, fields | {"dry_run": True}).message)
        print(f"Apply this to {get_state_location(options)}? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise FadebreakerError("unblock --all was not confirmed; nothing was changed")
    _execute_and_print("unblock", options, fields | {"dry_run": dry_run})


@define_command
@_required_fillers
@_duration_option(help="As in 2h or 1d. Default: until --clear.")
@flag_option("--clear", help="End the exemption.")
@_new_flag
@_dry_run_flag
@_write_options
def exempt_fillers(
    fillers: Sequence[str],
    duration: str | None,
    clear: bool,
    new: bool,
    dry_run: bool,
    options: OperatorOptions,
) -> None:
    fields = {"filler": fillers, "for": duration, "clear": clear, "new": new, "dry_run": dry_run}
    _execute_and_print("exempt", options, fields)


@define_command
@_required_fillers
@flag_option("--clear", help="End the retirement: unblock the fillers and reset their scoring windows.")
@_new_flag
@_dry_run_flag
@_write_options
def retire_fillers(
    fillers: Sequence[str], clear: bool, new: bool, dry_run: bool, options: OperatorOptions
) -> None:
    _execute_and_print("retire", options, {"filler": fillers, "clear": clear, "new": new, "dry_run": dry_run})


@define_command
@time_option(
    "--from", "start", help="The first excused deadline, as in '2h ago', 14:05 or '2026-08-03 14:05' (UTC)."
)
@time_option(
    "--to", "end", help="The last excused deadline; also 'now' or 'in 1h'. A date includes that day."
)
@_chain_option(help="Only this chain's orders.")
@click.option("--filler", cls=NonRepeatableOption, metavar="FILLER", help="Only this filler's orders.")
@_order_option(help="Instead of a span, up to 200 order hashes or quote ids, as explain lists them.")
@flag_option("--list", "list_excuses", help="List the excuses and the detected incidents.")
@click.option(
    "--withdraw",
    metavar="ID",
    cls=NonRepeatableOption,
    type=require_integer(0, 2**53),
    help="Withdraw the excuse, or dismiss the incident, with this id.",
)
@_dry_run_flag
@_write_options
def excuse_orders(
    start: str | None,
    end: str | None,
    chain: int | None,
    filler: str | None,
    order: Sequence[str],
    list_excuses: bool,
    withdraw: int | None,
    dry_run: bool,
    options: OperatorOptions,
) -> None:
    fields = {"from": start, "to": end, "chain": chain, "filler": filler, "order": order}
    _execute_and_print(
        "excuse", options, fields | {"list": list_excuses, "withdraw": withdraw, "dry_run": dry_run}
    )


@define_command
@_write_options
def stop_enforcement(options: OperatorOptions) -> None:
    _execute_and_print("stop", options, {})


@define_command
@_write_options
def resume_enforcement(options: OperatorOptions) -> None:
    _execute_and_print("resume", options, {})


@define_command
@_optional_fillers
@time_option("--since", help="Only events from this time, or in this duration before now, as in 7d.")
@time_option("--until", help="Only events up to this time. A date includes that day.")
@click.option(
    "--event",
    multiple=True,
    metavar="TYPE",
    help=f"Only events of this type; repeatable. Types: {', '.join(EventType)}.",
)
@click.option(
    "--limit",
    type=require_integer(1, MAX_LOG_LIMIT),
    help=f"The maximum number of events, up to {MAX_LOG_LIMIT:,}. Default: 50.",
)
@flag_option("--shadow", help="List the shadow policy's events.")
@_read_options
def show_log(
    fillers: Sequence[str],
    since: str | None,
    until: str | None,
    event: Sequence[str],
    limit: int | None,
    shadow: bool,
    options: OperatorOptions,
) -> None:
    fields = {
        "filler": fillers,
        "since": since,
        "until": until,
        "event": event,
        "limit": limit,
        "shadow": shadow,
    }
    response = _execute_command("log", options, fields)
    if options.json:
        print_json(response)
    else:
        print(format_log(response))


def _execute_command(name: str, options: OperatorOptions, fields: dict[str, Any]) -> Any:
    """Return the rendered response, whose type depends on `name`."""
    event = {"command": name}
    if isinstance(options, WriteOptions):
        event["reason"] = escape_control_characters(options.reason)
    event |= {key: value for key, value in fields.items() if value not in (None, ())}
    needs_no_run = name == "stop" or any(
        fields.get(key) for key in (("from", "order") if name == "excuse" else ("new",))
    )
    with (
        open_breaker(options, may_create_file=parse_request(event).changes_state and needs_no_run) as breaker,
        show_progress(f"Running {name}"),
    ):
        return breaker.execute_command(name, event)


def _execute_and_print(name: str, options: OperatorOptions, fields: dict[str, Any]) -> None:
    response = _execute_command(name, options, fields)
    if options.json:
        print_json(response)
    else:
        print(response.message)
