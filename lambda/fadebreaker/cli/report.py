"""`fadebreaker report`: how each filler did over a period."""

from itertools import batched
from pathlib import Path

import click
from msgspec.structs import replace

from fadebreaker.breaker import Breaker
from fadebreaker.cli.console import print_json, print_to_stderr, show_progress
from fadebreaker.cli.options import (
    StateOptions,
    define_command,
    file_option,
    get_state_location,
    json_flag,
    name_option,
    open_breaker,
    state_options,
    time_option,
)
from fadebreaker.cli.output_paths import validate_output_path
from fadebreaker.cli.parsing import NonRepeatableOption, require_integer
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.presentation.terminal.report import format_report
from fadebreaker.services.commands.report import DEFAULT_PERIOD_SECONDS
from fadebreaker.services.context import AppContext
from fadebreaker.services.history.report_model import FleetReport
lazy from fadebreaker.adapters.formats.delimited import write_table
lazy from fadebreaker.adapters.formats.output_files import open_atomic_writer
lazy from fadebreaker.presentation.reports.fleet_csv import get_csv_header, iterate_csv_rows
lazy from fadebreaker.presentation.reports.fleet_page import render_fleet_page

_CSV_BATCH_SIZE = 10_000


@define_command
@time_option(
    "--since",
    help="A time, or a duration before now, as in 7d. Default: 30 days before the end of the period.",
)
@time_option("--until", help="The end of the period. A date includes that day. Default: now.")
@name_option(
    "--filler", cls=NonRepeatableOption, help="List this filler's blocks and fades, and name no other."
)
@click.option(
    "--chain", cls=NonRepeatableOption, type=require_integer(1, 2**53), help="Count only this chain's orders."
)
@file_option("--html", help="Also write a page with charts.")
@file_option("--csv", help="Also write one row per filler, day and chain.")
@json_flag
@state_options
def report_on_fillers(
    since: str | None,
    until: str | None,
    filler: str | None,
    chain: int | None,
    html: Path | None,
    csv: Path | None,
    json: bool,
    options: StateOptions,
) -> None:
    location = get_state_location(options)
    for option, path in (("--html", html), ("--csv", csv)):
        if path:
            validate_output_path(option, path, [location if isinstance(location, Path) else None])
    if html and csv and html.resolve() == csv.resolve():
        raise InvalidInputError(f"--html and --csv both name {html}")
    with open_breaker(options) as breaker:
        context = breaker.context
        if isinstance(location, Path) and not options.now:
            context = _use_last_run_time_if_distant(context)
        with show_progress("Building the report"):
            report = Breaker(context).execute_command(
                "report", {"since": since, "until": until, "filler": filler, "chain": chain}
            )
            _write_files(report, html, csv)
    if json:
        print_json(report)
    else:
        print(format_report(report), flush=True)
    for path in filter(None, (html, csv)):
        print_to_stderr(f"Wrote {escape_control_characters(str(path))}")


def _use_last_run_time_if_distant(context: AppContext) -> AppContext:
    """A state file that was run on a past history would otherwise report no data."""
    last_run = context.store.get_fleet_record().last_run
    if last_run is None or 0 <= context.clock() - last_run.at < DEFAULT_PERIOD_SECONDS:
        return context
    print_to_stderr(f"Reporting as of the last run, {format_timestamp(last_run.at)}; --now overrides that.")
    return replace(context, clock=lambda: last_run.at)


def _write_files(report: FleetReport, html_path: Path | None, csv_path: Path | None) -> None:
    if html_path:
        with open_atomic_writer(html_path) as file:
            file.write(render_fleet_page(report))
    if csv_path:
        header = get_csv_header(report)
        batches = batched(iterate_csv_rows(report), _CSV_BATCH_SIZE, strict=False)
        columns = (dict(zip(header, zip(*rows, strict=True), strict=True)) for rows in batches)
        with open_atomic_writer(csv_path) as file:
            write_table(file, header, columns)
