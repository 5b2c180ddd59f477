"""The options with which `backtest` and `extract` read the breaker's own order history."""

from collections.abc import Mapping

from msgspec import Struct

from fadebreaker.cli.options import flag_option, group_options, time_option
from fadebreaker.common.errors import InvalidInputError


class HistoryOptions(Struct, frozen=True, kw_only=True):
    history: bool
    since: str | None
    until: str | None


history_options = group_options(
    "period",
    HistoryOptions,
    flag_option("--history", help="Read the orders that --state or --stack has stored, up to 90 days."),
    time_option("--since", help="With --history, the first deadline, or a duration before now, as in 7d."),
    time_option("--until", help="With --history, the last deadline. A date includes that day."),
)


def validate_history_options(options: HistoryOptions, other_input_options: Mapping[str, object]) -> None:
    """`other_input_options` has, by parameter name, the values of the options that --history replaces."""
    if not options.history:
        if options.since or options.until:
            raise InvalidInputError(f"{'--since' if options.since else '--until'} requires --history")
    elif name := next((name for name, value in other_input_options.items() if value), None):
        raise InvalidInputError(
            f"--{name.replace('_', '-')} is not allowed with --history, "
            "which has each order's filler, its outcome and when that was known"
        )
