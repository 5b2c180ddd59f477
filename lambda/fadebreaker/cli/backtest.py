"""`fadebreaker backtest`: what one or more policies would have done with an order file."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from fadebreaker.adapters.formats.fillers_file import read_fillers
from fadebreaker.adapters.formats.input_paths import expand_paths, format_paths
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.adapters.sources.files import iterate_order_batches
from fadebreaker.backtest.grid_search import Setting, build_variants, run_grid_search
from fadebreaker.backtest.history import InvalidHistoryError
from fadebreaker.backtest.runner import (
    MAX_DISPLAYED_FILLER_COUNT,
    deduplicate_policy_names,
    load_histories,
    run_backtest,
)
from fadebreaker.backtest.statistics import Delivery
from fadebreaker.cli.console import print_json, print_to_stderr, show_progress, track_progress
from fadebreaker.cli.options import (
    AwsOptions,
    StateOptions,
    aws_options,
    create_aws_session,
    define_command,
    file_option,
    fillers_option,
    flag_option,
    json_flag,
    name_option,
    open_breaker,
    order_paths_argument,
)
from fadebreaker.cli.output_paths import validate_output_path
from fadebreaker.cli.parsing import ParsedValue, require_integer
from fadebreaker.cli.unfilled_orders import (
    UnfilledOptions,
    create_outcome_selector,
    print_input_notes,
    unfilled_options,
)
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_count
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import DAY, MINUTE, parse_duration
from fadebreaker.config.policy_loader import load_policy
from fadebreaker.domain.controls import Excuse
from fadebreaker.presentation.terminal.backtest import format_backtest
lazy from fadebreaker.presentation.reports.backtest_page import render_backtest_page
lazy from fadebreaker.services.history.block_history import list_operator_excuses


def _parse_load_period(text: str) -> int:
    if not MINUTE <= (seconds := parse_duration(text)) <= DAY:
        raise ValueError("is not between 1m and 1d")
    return seconds


@define_command
@order_paths_argument
@fillers_option
@unfilled_options
@click.option(
    "--policy",
    multiple=True,
    metavar="NAME|FILE",
    help="standard (the default), strict, naive or a TOML file. Repeat it to compare policies.",
)
@click.option(
    "--load-every",
    type=ParsedValue(_parse_load_period, "DURATION"),
    help="Deliver orders in batches at this interval, as a warehouse does.",
)
@flag_option("--live", help="Also deliver each order to the live handler.")
@click.option(
    "--vary",
    multiple=True,
    metavar="SETTING=A,B",
    help="Try each value on each policy. Repeat it for every combination, up to 1,000.",
)
@click.option(
    "--jobs", type=require_integer(1, 256), help="The process count for --vary. Default: one per core."
)
@flag_option("--all-fillers", help=f"Print every filler, not {MAX_DISPLAYED_FILLER_COUNT} at most.")
@file_option("--html", help="Also write a page with charts.")
@file_option("--state", help="Apply the operators' excuses in this state file.")
@name_option("--stack", help="Apply the operators' excuses of this deployed stack.")
@json_flag
@aws_options
def run_backtest_command(
    paths: Sequence[str],
    fillers: Path | None,
    unfilled: UnfilledOptions,
    policy: Sequence[str],
    load_every: int | None,
    live: bool,
    vary: Sequence[str],
    jobs: int | None,
    all_fillers: bool,
    html: Path | None,
    state: Path | None,
    stack: str | None,
    json: bool,
    aws: AwsOptions,
) -> None:
    policy_names = policy or ["standard"]
    policies = deduplicate_policy_names(map(load_policy, policy_names))
    variants = build_variants(policies, _collect_axes(map(_parse_axis, vary)))
    other_inputs = [fillers, state, *map(Path, policy_names)]
    # Any other existing file may be an order file, which must be neither omitted nor overwritten.
    previous_page = html if html and html.suffix in (".html", ".htm") else None
    order_paths = expand_paths(paths, other_files=[*other_inputs, previous_page])
    if html:
        validate_output_path("--html", html, [*map(Path, order_paths), *other_inputs])
    excuses: Sequence[Excuse] = ()
    if state or stack:  # not from the environment, where a variable would change the result unnoticed
        options = StateOptions(state=state, stack=stack, profile=aws.profile, region=aws.region)
        with open_breaker(options) as breaker:
            excuses = list_operator_excuses(breaker.context.store)
        print_to_stderr(f"Applying {format_count(len(excuses), 'excuse')}.")
    delivery = Delivery(load_every=load_every, live=live)
    selector = create_outcome_selector(unfilled)
    with show_progress("Reading orders"):
        batches = iterate_order_batches(order_paths, partial(create_aws_session, aws), selector)
        directory = read_fillers(fillers) if fillers else None
        all_policies = [*policies, *(variant.policy for variant in variants)]
        try:
            histories = load_histories(batches, directory, all_policies, excuses)
        except InvalidHistoryError as error:
            raise InvalidInputError(f"{format_paths(order_paths)}: {error}") from None
        finally:  # also explains an input with no order left
            print_input_notes(selector)

    variant_results = []
    if variants:
        progress = partial(track_progress, description="Grid search", total=len(variants))
        variant_results = run_grid_search(histories, variants, delivery, jobs=jobs, progress=progress)
    with show_progress("Replaying orders"):
        backtest = run_backtest(
            histories, policies, delivery, variant_results=variant_results, with_rates=bool(html)
        )

    if html:
        source = escape_control_characters(format_paths([Path(path).name for path in paths]))
        with open_atomic_writer(html) as file:
            file.write(render_backtest_page(backtest, source=source))
    if json:
        print_json(backtest.build_document())
    else:
        print(format_backtest(backtest, all_fillers=all_fillers), flush=True)
    if html:
        print_to_stderr(f"Wrote {escape_control_characters(str(html))}")


def _parse_axis(text: str) -> tuple[str, list[Setting]]:
    key, _, values_text = (part.strip() for part in text.partition("="))
    values = [value.strip() for value in values_text.split(",")]
    if not (key and all(values)):
        raise InvalidInputError(f"--vary: {text!r} is not a setting with values, as in threshold=0.10,0.14")
    return key, list(dict.fromkeys(map(_parse_setting, values)))


def _parse_setting(text: str) -> Setting:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _collect_axes(options: Iterable[tuple[str, list[Setting]]]) -> dict[str, list[Setting]]:
    axes: dict[str, list[Setting]] = {}
    for key, values in options:
        if key in axes:
            raise InvalidInputError(f"--vary names {key!r} twice; list all its values in one option")
        axes[key] = values
    return axes
