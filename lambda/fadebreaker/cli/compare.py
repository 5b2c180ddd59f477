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


@define_command
@time_option(
    "--since",
    help="Only blocks that ended after this time, or in this duration before the last run. Default: 7d.",
)
@json_flag
@state_options
def show_comparison(since: str | None, json: bool, options: StateOptions) -> None:
    with open_breaker(options) as breaker, show_progress("Reading both logs"):
        comparison = breaker.execute_command("compare", {} if since is None else {"since": since})
    if json:
        print_json(comparison)
    else:
        print(format_comparison(comparison))
