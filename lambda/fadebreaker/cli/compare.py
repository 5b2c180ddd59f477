"""`fadebreaker compare`."""

from fadebreaker.cli.console import print_json, show_progress
from fadebreaker.cli.options import (
    StateOptions,
    define_command,
    json_flag,
    open_breaker,
    state_options,
    time_option,
)
from fadebreaker.presentation.terminal.comparison import format_comparison
from fadebreaker.services.commands.compare import compare_deciders
from fadebreaker.services.commands.requests import CompareRequest


@define_command
@time_option(
    "--since",
    help="Only blocks that ended after this time, or in this duration before the last run. Default: 7d.",
)
@json_flag
@state_options
def show_comparison(since: str | None, json: bool, options: StateOptions) -> None:
    request = CompareRequest() if since is None else CompareRequest(since=since)
    with open_breaker(options) as breaker, show_progress("Reading both logs"):
        comparison = compare_deciders(request, breaker.context)
    if json:
        print_json(comparison)
    else:
        print(format_comparison(comparison))
