"""`fadebreaker run`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import click

from fadebreaker.adapters.formats.fillers_file import read_fillers
from fadebreaker.adapters.formats.input_paths import expand_paths, format_paths
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.adapters.stores.sqlite import StateFile
from fadebreaker.breaker import LocalBreaker, StackBreaker
from fadebreaker.cli.console import print_json, print_to_stderr, show_progress
from fadebreaker.cli.options import (
    ORDER_PATH,
    ORDER_PATHS_HELP,
    STACK_VARIABLE,
    STATE_VARIABLE,
    AwsOptions,
    aws_options,
    create_aws_session,
    define_command,
    file_option,
    fillers_option,
    flag_option,
    json_flag,
    name_option,
    open_stack,
    parse_time_option,
    time_option,
)
from fadebreaker.cli.parsing import ListOption, NonRepeatableOption
from fadebreaker.cli.unfilled_orders import (
    UnfilledOptions,
    create_outcome_selector,
    print_input_notes,
    unfilled_options,
)
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_duration, format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.config.policy_loader import load_policy
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.classification import EXCLUDED, PENDING, Coverage, classify_order
from fadebreaker.domain.orders.order import Order, deduplicate_orders
from fadebreaker.presentation.terminal.fleet import format_run
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.recording import rewind_history


@define_command
@click.option(
    "--orders", cls=ListOption, multiple=True, type=ORDER_PATH, metavar="PATH...", help=ORDER_PATHS_HELP
)
@fillers_option
@unfilled_options
@file_option("--state", help=f"The SQLite file that keeps blocks between runs. Default: ${STATE_VARIABLE}.")
@time_option(
    "--now", help="The run's time. 'latest' is one second after the newest scored deadline. Default: now."
)
@click.option(
    "--policy",
    cls=NonRepeatableOption,
    metavar="NAME|FILE",
    help="standard (the default), strict, naive or a TOML file.",
)
@click.option(
    "--shadow",
    cls=NonRepeatableOption,
    metavar="NAME|FILE",
    help="A second policy to compare, which is never enforced.",
)
@name_option("--stack", help=f"Instead of --orders, trigger a run of this stack. Default: ${STACK_VARIABLE}.")
@flag_option("--dry-run", help="Decide, but store nothing.")
@json_flag
@aws_options
def evaluate_fillers(
    orders: Sequence[str],
    fillers: Path | None,
    unfilled: UnfilledOptions,
    state: Path | None,
    now: str | None,
    policy: str | None,
    shadow: str | None,
    stack: str | None,
    dry_run: bool,
    json: bool,
    aws: AwsOptions,
) -> None:
    if bool(orders) == bool(stack) and (orders or not os.environ.get(STACK_VARIABLE)):
        raise InvalidInputError("give either --orders PATH or --stack NAME")
    if orders:
        if not state and (default_path := os.environ.get(STATE_VARIABLE)):
            state = Path(default_path)
        _run_locally(
            orders, unfilled, aws, fillers, state, now, policy, shadow, dry_run=dry_run, as_json=json
        )
        return
    local_options = {"fillers": fillers, "state": state, "now": now, "policy": policy, "shadow": shadow}
    local_options |= {
        "unfilled-orders": unfilled.unfilled_orders,
        "order-service-url": unfilled.order_service_url,
    }
    for name, value in local_options.items():
        if value:
            raise InvalidInputError(f"--{name} goes with --orders; a stack has its own")
    with show_progress("Waiting for the run"):
        report = StackBreaker(open_stack(stack, aws)).run_sweep(dry_run=dry_run)
    if json:
        print_json(report)
        return
    print(format_run(report))
    if report.fillers_omitted:
        print_to_stderr(f"{report.fillers_omitted:,} more fillers are not shown; `status` lists them all.")


def _find_newest_order(orders: Sequence[Order], directory: Mapping[str, str], policy: Policy) -> Order | None:
    """Return the scorable order with the latest deadline or, if none is scorable, the latest of all."""
    coverage = Coverage.for_complete_source()
    newest_first = sorted(orders, key=attrgetter("deadline"), reverse=True)
    for _, rows in groupby(newest_first, attrgetter("deadline")):
        for order in deduplicate_orders(list(rows)):
            is_attributed = not directory or order.filler_id or order.address in directory
            if is_attributed and classify_order(order, coverage, policy) not in (EXCLUDED, PENDING):
                return order
    return next(iter(newest_first), None)


def _get_time_after_order(newest: Order | None, source: str, policy: Policy) -> int:
    if newest is None:
        raise InvalidInputError(f"{source}: holds no orders, so there is no latest one")
    # A run at that deadline would find every other order outside the window.
    if (lifetime := newest.deadline - newest.posted_at) > policy.window_seconds:
        quote_id = escape_control_characters(newest.quote_id)
        raise InvalidInputError(
            f"{source}: column deadline: quote {quote_id} ends {format_duration(lifetime)} "
            f"after it was posted, at {format_timestamp(newest.deadline)}; correct that, or give --now a time"
        )
    return newest.deadline + 1


def _handle_later_run(file: StateFile, context: AppContext, *, dry_run: bool) -> None:
    if not (last_run := context.store.get_fleet_record().last_run) or last_run.at <= context.clock():
        return
    if last_run.counts.scored:
        print_to_stderr(
            f"The state file has seen a later run, at {format_timestamp(last_run.at)}. This one cannot "
            "change the fillers evaluated then; to start again, use a new state file."
        )
    elif not dry_run:  # as when --now was forgotten for an old file
        rewind_history(context)
        file.clear_last_run()


def _run_locally(
    order_paths: Sequence[str],
    unfilled: UnfilledOptions,
    aws: AwsOptions,
    fillers_path: Path | None,
    state: Path | None,
    now_text: str | None,
    policy_source: str | None,
    shadow_source: str | None,
    *,
    dry_run: bool,
    as_json: bool,
) -> None:
    policy = load_policy(policy_source or "standard")
    shadow_policy = load_policy(shadow_source) if shadow_source else None
    directory = read_fillers(fillers_path) if fillers_path else None
    policy_paths = [Path(name) for name in (policy_source, shadow_source) if name]
    selector = create_outcome_selector(unfilled)
    with show_progress("Reading orders"):
        paths = expand_paths(order_paths, other_files=[fillers_path, state, *policy_paths])
        orders = read_orders(*paths, create_session=lambda: create_aws_session(aws), selector=selector)
    print_input_notes(selector)
    has_state = state and state.exists() and state.stat().st_size
    # Omitting --fillers by mistake would otherwise give every filler a new id, without its block.
    if has_state and not directory:
        with closing(StateFile(state)) as file:
            directory = file.load_directory()
    newest = _find_newest_order(orders, directory or {}, policy)
    if now_text == "latest":
        now = _get_time_after_order(newest, format_paths(order_paths), policy)
    else:
        now = parse_time_option("--now", now_text or "now")

    with closing(StateFile(state if has_state or not dry_run else None)) as file:
        breaker = LocalBreaker(
            file, now=now, orders=orders, directory=directory, policy=policy, shadow_policy=shadow_policy
        )
        _handle_later_run(file, breaker.context, dry_run=dry_run)
        with show_progress("Evaluating fillers"):
            report = breaker.run_sweep(dry_run=dry_run)

    if as_json:
        print_json(report)
    else:
        print(format_run(report))
    if newest is None:
        print_to_stderr("The file holds no orders.")
    elif newest.deadline < now - policy.window_seconds:
        print_to_stderr(
            f"No order is in the window: the newest ended {format_duration(now - newest.deadline)} ago, at "
            f"{format_timestamp(newest.deadline)}. To score the file as of then, add --now latest."
        )
    if not state:
        print_to_stderr("Nothing was stored. Add --state FILE to carry blocks and levels into the next run.")
