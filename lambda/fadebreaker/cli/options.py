"""Option types and option groups that several commands share, and the `Breaker` that they select."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial, wraps
from pathlib import Path

import click
from msgspec import Struct
lazy from botocore.session import Session

from fadebreaker.cli.console import print_to_stderr
from fadebreaker.cli.parsing import NonRepeatableOption, StrictCommand
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import parse_time
lazy from fadebreaker.adapters.aws.clients import create_session
lazy from fadebreaker.adapters.aws.deployed_stack import Stack
lazy from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
lazy from fadebreaker.breaker import Breaker, LocalBreaker, StackBreaker

STACK_VARIABLE = "FADEBREAKER_STACK"
STATE_VARIABLE = "FADEBREAKER_STATE"
ORDER_PATHS_HELP = (
    "CSV, JSON Lines or Parquet files, directories, glob patterns, s3:// prefixes or - (standard input), "
    "read as one input."
)

FILE_PATH = click.Path(path_type=Path, readable=False)
ORDER_PATH = click.Path(readable=False)  # a `Path` would drop the slashes of an S3 URL

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

define_command = click.command(cls=StrictCommand)
flag_option = partial(click.option, is_flag=True)
file_option = partial(click.option, type=FILE_PATH, metavar="FILE")
time_option = partial(click.option, metavar="TIME")
name_option = partial(click.option, metavar="NAME")
json_flag = flag_option("--json", help="Print one JSON document and nothing else.")
order_paths_argument = click.argument(
    "paths", type=ORDER_PATH, nargs=-1, required=True, metavar="PATH...", help=ORDER_PATHS_HELP
)
fillers_option = file_option(
    "--fillers", cls=NonRepeatableOption, help="Maps addresses to fillers. Default: each address is a filler."
)


def group_options(parameter_name: str, group_type: type[Struct], *options: Decorator) -> Decorator:
    """Add `options`, and pass their values to the command as one `group_type`."""

    def add_options(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def call_with_group(**values: object) -> None:
            group = group_type(**{name: values.pop(name) for name in group_type.__struct_fields__})
            function(**values, **{parameter_name: group})

        result: Callable[..., None] = call_with_group
        for add_option in reversed(options):
            result = add_option(result)
        return result

    return add_options


def parse_time_option(option: str, text: str) -> int:
    try:
        return parse_time(text, int(time.time()))
    except ValueError as error:
        raise InvalidInputError(f"{option}: {text!r} {error}") from None


class AwsOptions(Struct, frozen=True, kw_only=True):
    profile: str | None = None
    region: str | None = None


class StateOptions(AwsOptions, frozen=True, kw_only=True):
    state: Path | None = None
    stack: str | None = None
    now: str | None = None


_AWS_OPTIONS = (
    name_option("--profile", help="AWS profile. Default: as for the AWS CLI."),
    name_option("--region", help="AWS region. Default: as for the AWS CLI."),
)
STATE_OPTIONS = (
    file_option("--state", help=f"A local state file. Default: ${STATE_VARIABLE}."),
    name_option("--stack", help=f"A deployed stack. Default: ${STACK_VARIABLE}."),
    time_option("--now", help="With --state, act as of this time. 'latest' is the time of the last run."),
    *_AWS_OPTIONS,
)
aws_options = group_options("aws", AwsOptions, *_AWS_OPTIONS)
state_options = group_options("options", StateOptions, *STATE_OPTIONS)


def create_aws_session(options: AwsOptions) -> Session:
    return create_session(options.profile, options.region)


def open_stack(name: str | None, options: AwsOptions) -> Stack:
    """Look up the stack `name` or, without one, the stack that FADEBREAKER_STACK names."""
    if not (name := name or os.environ.get(STACK_VARIABLE)):
        raise InvalidInputError(f"give --stack NAME, or set {STACK_VARIABLE}")
    return Stack(name, create_aws_session(options))


def get_state_location(options: StateOptions) -> Path | str:
    """Return the state file's path or the stack's name. Either option overrides both variables."""
    if options.state and options.stack:
        raise InvalidInputError("give --state or --stack, not both")
    if location := options.state or options.stack:
        return location
    path, stack_name = os.environ.get(STATE_VARIABLE), os.environ.get(STACK_VARIABLE)
    if path and stack_name:
        raise InvalidInputError(
            f"{STATE_VARIABLE} and {STACK_VARIABLE} are both set; give --state or --stack"
        )
    if location := Path(path) if path else stack_name:
        return location
    raise InvalidInputError(f"give --state FILE or --stack NAME, or set {STATE_VARIABLE} or {STACK_VARIABLE}")


@contextmanager
def open_breaker(options: StateOptions, *, may_create_file: bool = False) -> Iterator[Breaker]:
    """Open --state or --stack."""
    location = get_state_location(options)
    if isinstance(location, Path):
        with _open_local_breaker(location, options.now, may_create_file=may_create_file) as breaker:
            yield breaker
    elif options.now:
        raise InvalidInputError("--now goes with --state; a deployed stack uses the system clock")
    else:
        yield StackBreaker(open_stack(location, options))


@contextmanager
def _open_local_breaker(path: Path, now_text: str | None, *, may_create_file: bool) -> Iterator[Breaker]:
    is_new_file = not path.exists()
    if is_new_file and not may_create_file:
        raise InvalidInputError(f"{path}: no such state file; `fadebreaker run --state` creates one")
    now = parse_time_option("--now", now_text) if now_text and now_text != "latest" else None
    try:
        with closing(StateFile(path)) as file:
            if now_text == "latest":
                if not (last_run := SqliteStore(file).get_fleet_record().last_run):
                    raise InvalidInputError(f"{path}: has seen no run, so there is no latest time")
                now = last_run.at
            yield LocalBreaker(file, now=now)
    except InvalidInputError:
        if is_new_file:
            path.unlink(missing_ok=True)
        raise
    if is_new_file:
        print_to_stderr(
            f"{path} did not exist, so it was created. If you meant another file, that one is unchanged."
        )
