"""The command table, and the messages for invalid arguments."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import override

import click
lazy from click.shell_completion import shell_complete

from fadebreaker.common.errors import InvalidInputError, format_suggestion
lazy from fadebreaker.common.redaction import escape_control_characters, redact_urls

PROGRAM_NAME = "fadebreaker"
_COMPLETION_VARIABLE = "_FADEBREAKER_COMPLETE"

# Name: ("module:function" in this package, summary). Only the selected command's module is imported.
COMMANDS = frozendict(
    run=("run:evaluate_fillers", "Evaluate the fillers once, from order files or on a deployed stack."),
    status=("operator_commands:show_status", "Show every filler, the last run and the age of the data."),
    explain=("operator_commands:explain_fillers", "Show why a filler is blocked, or how an order counted."),
    block=("operator_commands:block_fillers", "Block fillers for a duration, or plan their maintenance."),
    unblock=("operator_commands:unblock_fillers", "Unblock fillers and reset their scoring windows."),
    exempt=("operator_commands:exempt_fillers", "Unblock fillers and suspend automatic blocks for them."),
    retire=("operator_commands:retire_fillers", "Block fillers that have left, until --clear."),
    excuse=("operator_commands:excuse_orders", "Exclude fades from scoring, and revoke their blocks."),
    stop=("operator_commands:stop_enforcement", "Keep scoring, but change no filler's state."),
    resume=("operator_commands:resume_enforcement", "End a stop, and list the blocks of the next run."),
    log=("operator_commands:show_log", "List blocks, revocations, incidents, commands and other events."),
    compare=("compare:show_comparison", "List the blocks on which a shadow or a dry run differed, and why."),
    report=("report:report_on_fillers", "Report orders, fades and blocks per filler, chain and day."),
    backtest=("backtest:run_backtest_command", "Replay order files or the history under policies."),
    simulate=("simulate:simulate_orders", "Write a synthetic order history."),
    extract=("extract:extract_orders", "Write an order file from a source or the history."),
    send=("send:send_orders", "Send order files to a stack's live queue."),
    doctor=("doctor:check_deployment", "Check a configuration or a stack against AWS, without writing."),
    completion=("completion:print_completion_script", "Print a shell completion script."),
)


class _LazyGroup(click.Group):
    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        target, summary = COMMANDS[cmd_name]
        command: click.Command = resolve_name(f"{__package__}.{target}")
        command.name, command.short_help, command.help = cmd_name, summary, command.help or summary
        return command

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.command(
    cls=_LazyGroup,
    subcommand_metavar="COMMAND",
    options_metavar="",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="fadebreaker", message="%(prog)s %(version)s")
def dispatch_command() -> None:
    """Block fillers (market makers) that fade: win quotes and do not fill them in time."""


def complete_in_shell(instruction: str) -> None:
    if shell_complete(dispatch_command, {}, PROGRAM_NAME, _COMPLETION_VARIABLE, instruction):
        raise InvalidInputError(f"{_COMPLETION_VARIABLE}: {instruction!r} is not a completion instruction")


def run_command(tokens: Sequence[str]) -> None:
    """Replaces click's `main` method, whose exit statuses and messages differ from this program's."""
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        complete_in_shell(instruction)
        return
    if tokens and tokens[0].startswith("-") and tokens[0] not in ("-h", "--help", "--version"):
        raise InvalidInputError("the command comes first, and then its options (see 'fadebreaker --help')")
    try:
        with (
            suppress(click.exceptions.Exit),
            dispatch_command.make_context(PROGRAM_NAME, [*tokens] or ["--help"]) as context,
        ):
            dispatch_command.invoke(context)
    except click.UsageError as error:
        program = f"{PROGRAM_NAME} {tokens[0]}" if tokens[0] in COMMANDS else PROGRAM_NAME
        message = escape_control_characters(redact_urls(_describe_usage_error(error)))
        raise InvalidInputError(f"{message} (see '{program} --help')") from None


def _describe_usage_error(error: click.UsageError) -> str:
    if isinstance(error, click.NoSuchCommand):
        return f"unknown command {error.command_name!r}{format_suggestion(error.command_name, COMMANDS)}"
    if isinstance(error, click.NoSuchOption):
        suggestion = format_suggestion(error.option_name, error.possibilities or ())
        return f"no such option {error.option_name!r}{suggestion}"
    if isinstance(error, click.MissingParameter) and (parameter := error.param):
        name = parameter.opts[0] if isinstance(parameter, click.Option) else parameter.human_readable_name
        return f"{name.removesuffix('...')} is required"
    return " ".join(error.format_message().split()).removesuffix(".")
