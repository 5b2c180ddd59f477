"""`fadebreaker backtest`: what one or more policies would have done with order files or the history."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
from msgspec.structs import asdict, replace

from fadebreaker.adapters.formats.fillers_file import read_fillers
from fadebreaker.adapters.formats.input_paths import expand_paths, format_paths
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.adapters.sources.files import iterate_order_batches
from fadebreaker.backtest.grid_search import Setting, build_variants, run_grid_search
from fadebreaker.backtest.history import (
    History,
    InvalidHistoryError,
    build_histories,
    build_recorded_histories,
)
from fadebreaker.backtest.runner import (
    MAX_DISPLAYED_FILLER_COUNT,
    deduplicate_policy_names,
    index_histories,
    run_backtest,
)
from fadebreaker.backtest.statistics import Delivery
from fadebreaker.cli.console import print_json, print_to_stderr, show_progress, track_progress
from fadebreaker.cli.history_options import HistoryOptions, history_options, validate_history_options
from fadebreaker.cli.options import (
    ORDER_PATH,
    ORDER_PATHS_HELP,
    AwsOptions,
    StateOptions,
    aws_options,
    create_aws_session,
    define_command,
    file_option,
    fillers_option,
    flag_option,
    get_state_location,
    json_flag,
    name_option,
    open_breaker,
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
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.presentation.terminal.backtest import format_backtest
lazy from fadebreaker.presentation.history_notes import PREVENTED_ORDERS_NOTICE, iterate_history_notes
lazy from fadebreaker.presentation.reports.backtest_page import render_backtest_page
lazy from fadebreaker.services.history.export import iterate_exported_entries, parse_period
lazy from fadebreaker.services.history.reader import HistoryCoverage, HistoryReader


def _parse_load_period(text: str) -> int:
    if not MINUTE <= (seconds := parse_duration(text)) <= DAY:
        raise ValueError("is not between 1m and 1d")
    return seconds


@define_command
@click.argument("paths", type=ORDER_PATH, nargs=-1, metavar="[PATH...]", help=ORDER_PATHS_HELP)
@history_options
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
@file_option("--state", help="Apply the operators' excuses in this state file, which --history reads.")
@name_option("--stack", help="The same for this deployed stack.")
@json_flag
@aws_options
def run_backtest_command(
    paths: Sequence[str],
    period: HistoryOptions,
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
    all_policies = [*policies, *(variant.policy for variant in variants)]
    if bool(paths) == period.history:
        raise InvalidInputError(f"give order files or --history{', not both' if paths else ''}")
    if period.history and (live or load_every):
        raise InvalidInputError(
            f"{'--live' if live else '--load-every'} is not allowed with --history, which has the real "
            "delivery times; to try others, backtest the file that `extract --history` writes"
        )
    validate_history_options(period, {"fillers": fillers, **asdict(unfilled)})
    options = StateOptions(state=state, stack=stack, profile=aws.profile, region=aws.region)
    # Without --history, not from the environment, where a variable would change the result unnoticed.
    location = get_state_location(options) if period.history or state or stack else None
    other_inputs = [fillers, location if isinstance(location, Path) else None, *map(Path, policy_names)]
    # Any other existing file may be an order file, which must be neither omitted nor overwritten.
    previous_page = html if html and html.suffix in (".html", ".htm") else None
    order_paths = expand_paths(paths, other_files=[*other_inputs, previous_page]) if paths else []
    if html:
        validate_output_path("--html", html, [*map(Path, order_paths), *other_inputs])
    delivery, coverage = Delivery(load_every=load_every, live=live), None
    if period.history:
        source = f"the history of {location.name if isinstance(location, Path) else location}"
        histories, excuses, coverage = _load_stored_orders(options, period, all_policies, source)
    else:
        source = format_paths([Path(path).name for path in paths])
        histories, excuses = _load_order_files(order_paths, fillers, unfilled, options, all_policies)

    variant_results = []
    if variants:
        progress = partial(track_progress, description="Grid search", total=len(variants))
        variant_results = run_grid_search(histories, variants, delivery, jobs=jobs, progress=progress)
    with show_progress("Replaying orders"):
        backtest = run_backtest(
            histories, policies, delivery, variant_results=variant_results, with_rates=bool(html)
        )
    backtest = replace(backtest, excuse_count=len(excuses))
    if coverage:
        backtest = replace(
            backtest, history=coverage, notes=[PREVENTED_ORDERS_NOTICE, *iterate_history_notes(coverage)]
        )

    if html:
        with open_atomic_writer(html) as file:
            file.write(render_backtest_page(backtest, source=escape_control_characters(source)))
    if json:
        print_json(backtest.build_document())
    else:
        print(format_backtest(backtest, all_fillers=all_fillers), flush=True)
    if html:
        print_to_stderr(f"Wrote {escape_control_characters(str(html))}")


def _load_order_files(
    paths: Sequence[Path | str],
    fillers: Path | None,
    unfilled: UnfilledOptions,
    options: StateOptions,
    policies: Sequence[Policy],
) -> tuple[dict[str, History], Sequence[Excuse]]:
    excuses: Sequence[Excuse] = ()
    if options.state or options.stack:
        with open_breaker(options) as breaker:
            excuses = _list_excuses(HistoryReader(breaker.context))
    selector = create_outcome_selector(unfilled)
    with show_progress("Reading orders"):
        batches = iterate_order_batches(paths, partial(create_aws_session, options), selector)
        directory = read_fillers(fillers) if fillers else None
        try:
            return index_histories(build_histories(batches, directory, policies, excuses), policies), excuses
        except InvalidHistoryError as error:
            raise InvalidInputError(f"{format_paths(paths)}: {error}") from None
        finally:  # also explains an input with no order left
            print_input_notes(selector)


def _load_stored_orders(
    options: StateOptions, period: HistoryOptions, policies: Sequence[Policy], source: str
) -> tuple[dict[str, History], Sequence[Excuse], HistoryCoverage]:
    with open_breaker(options) as breaker:
        since, until = parse_period(period.since, period.until, breaker.context.clock())
        reader = HistoryReader(breaker.context)
        batches, excuses = iterate_exported_entries(reader, since, until), _list_excuses(reader)
        with show_progress("Reading orders"):
            histories = build_recorded_histories(
                batches,
                policies,
                excuses,
                started_at=reader.index.started_at,
                last_run_at=min(reader.index.recorded_at, until),
            )
    try:
        return index_histories(histories, policies), excuses, reader.coverage
    except InvalidHistoryError as error:
        scope = " in that period" if period.since or period.until else ""
        notes = " ".join(iterate_history_notes(reader.coverage))
        raise InvalidInputError(f"{source}{scope}: {error}. {notes}") from None


def _list_excuses(reader: HistoryReader) -> Sequence[Excuse]:
    print_to_stderr(f"Applying {format_count(len(reader.controls.excuses), 'excuse')}.")
    return reader.controls.excuses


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
