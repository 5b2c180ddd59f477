"""The options of `run` and `backtest` for inputs that do not state every outcome."""

import click
from msgspec import Struct

from fadebreaker.cli.console import print_to_stderr
from fadebreaker.cli.options import group_options
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.orders.classification import UnfilledOrders
from fadebreaker.presentation.terminal.extract import iterate_input_notes
from fadebreaker.services.extract import OutcomeSelector
lazy from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient


class UnfilledOptions(Struct, frozen=True, kw_only=True):
    unfilled_orders: UnfilledOrders | None
    order_service_url: str | None


unfilled_options = group_options(
    "unfilled",
    UnfilledOptions,
    click.option(
        "--unfilled-orders",
        type=click.Choice(["fade", "ignore"]),
        help="For the order service's feeds: score an order that has no fill record as a fade, or omit it.",
    ),
    click.option(
        "--order-service-url",
        metavar="URL",
        help="For the feeds and PostedOrders items: fetch each missing outcome from this service.",
    ),
)


def create_outcome_selector(options: UnfilledOptions) -> OutcomeSelector:
    url = options.order_service_url
    if url and options.unfilled_orders:
        raise InvalidInputError("--unfilled-orders is not allowed with an order service URL")
    return OutcomeSelector(HttpOrderStatusClient(url) if url else None, options.unfilled_orders)


def print_input_notes(selector: OutcomeSelector) -> None:
    for line in iterate_input_notes(selector.summary):
        print_to_stderr(line)
