"""The time from the live function's receipt of a message to the block that the message causes."""

import time
from collections.abc import Iterator
from statistics import median, quantiles

from benchmarks.environment import BenchmarkEnvironment, Deployment
from benchmarks.figures import Figure
from benchmarks.options import Options
from benchmarks.workloads import Size
from tests.support.factories import make_order
from tests.support.functions import make_sqs_event
from tests.support.order_files import format_message

_TRIAL_COUNT = 400
_EARLIER_FADE_COUNT = 45


def measure_block_latency(options: Options, size: Size) -> Iterator[Figure]:
    with BenchmarkEnvironment(size, options.seed) as environment:
        deployment = Deployment(environment, options.installations[0], live=True)
        deployment.store_messages(environment.orders)
        deployment.run_sweep(deployment.start_function())

        # One filler fades: simultaneous fades of many would be an incident, which blocks nobody.
        address, filler = next(iter(environment.directory.items()))
        now = int(time.time())
        deployment.store_messages(
            [make_order(address=address, deadline=now - 9, faded=True) for _ in range(_EARLIER_FADE_COUNT)]
        )
        tables, milliseconds = deployment.dynamodb.tables, []
        function = deployment.start_function("fadebreaker.handler.live_handler")
        event = make_sqs_event([format_message(make_order(address=address, deadline=now - 5, faded=True))])
        for _ in range(_TRIAL_COUNT + 1):
            # Each trial starts with the filler unblocked and the block quota unused.
            tables[deployment.tables.state].pop(filler, None)
            tables[deployment.tables.operations]["fleet"]["fleet"].pop("blocksStarted", None)
            milliseconds.append(function.invoke(event).seconds * 1e3)
            record = deployment.store.get_record(filler)
            if not (record and record.state.is_blocked(now)):
                raise RuntimeError(f"the live function did not block {filler}")
        cold_milliseconds = function.init_seconds * 1e3 + milliseconds.pop(0)

    yield Figure("Message to stored block, median", median(milliseconds), "ms")
    yield Figure("Message to stored block, 99th percentile", quantiles(milliseconds, n=100)[-1], "ms", 250)
    yield Figure("Message to stored block, from a cold start", cold_milliseconds, "ms")
