"""`fadebreaker send`."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from operator import attrgetter

from fadebreaker.adapters.formats.input_paths import expand_paths
from fadebreaker.adapters.formats.json_orders import format_messages, pack_messages
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.cli.console import print_json, print_to_stderr, show_progress
from fadebreaker.cli.options import (
    STACK_VARIABLE,
    AwsOptions,
    aws_options,
    create_aws_session,
    define_command,
    json_flag,
    name_option,
    open_stack,
    order_paths_argument,
)
from fadebreaker.common.formatting import format_count
from fadebreaker.common.timestamps import DAY
from fadebreaker.config.settings import MAX_ORDERS_PER_MESSAGE
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.classification import FADES, Coverage, classify_orders
from fadebreaker.domain.orders.order import Order, deduplicate_orders

_FORMAT_BATCH_SIZE = 500
# Up to this count arrays save no noticeable time, and one order per message also tests a producer's format.
_MAX_UNPACKED_ORDER_COUNT = 1000
_MAX_FADES_PER_MESSAGE = 4  # each fade costs the live handler several reads, within one timeout


@define_command
@order_paths_argument
@name_option(
    "--stack",
    help=f"A stack deployed with live = true, which scores these orders as real. Default: ${STACK_VARIABLE}.",
)
@json_flag
@aws_options
def send_orders(paths: Sequence[str], stack: str | None, json: bool, aws: AwsOptions) -> None:
    with show_progress("Reading orders"):
        orders = deduplicate_orders(
            read_orders(*expand_paths(paths), create_session=lambda: create_aws_session(aws))
        )
    deployed_stack = open_stack(stack, aws)
    orders.sort(key=attrgetter("deadline"))
    coverage = Coverage.for_complete_source()
    fades: list[Order] = []
    other_orders: list[Order] = []
    for order, classification in zip(orders, classify_orders(orders, coverage, STANDARD), strict=True):
        (fades if classification in FADES else other_orders).append(order)
    is_backlog = len(orders) > _MAX_UNPACKED_ORDER_COUNT
    array_size = MAX_ORDERS_PER_MESSAGE if is_backlog else 1
    with show_progress("Sending orders", len(orders)) as add_completed:
        # The first call completes before any fade is sent, so that no fade rate lacks its clean fills.
        for group, size in ((other_orders, array_size), (fades, min(array_size, _MAX_FADES_PER_MESSAGE))):
            deployed_stack.send_messages(pack_messages(_iterate_messages(group, add_completed), size))
    if json:
        print_json({"sent": len(orders)})
    else:
        print(f"Sent {format_count(len(orders), 'order')}.")
    cutoff_time = time.time() - DAY
    if old_order_count := sum(order.deadline < cutoff_time for order in orders):
        print_to_stderr(
            f"{old_order_count:,} ended over a day ago. The live handler ignores orders outside its window."
        )


def _iterate_messages(orders: Sequence[Order], add_completed: Callable[[int], None]) -> Iterator[str]:
    for batch in batched(orders, _FORMAT_BATCH_SIZE, strict=False):
        yield from format_messages(batch)
        add_completed(len(batch))
