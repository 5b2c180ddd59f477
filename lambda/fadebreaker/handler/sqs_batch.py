"""A batch of SQS messages. Only those that failed are redelivered."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from fadebreaker.adapters.formats.json_orders import parse_message_orders
from fadebreaker.adapters.publishers.emf import Point, emit_metrics
from fadebreaker.adapters.publishers.logs import logger
from fadebreaker.breaker import DeployedBreaker
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.metric_catalog import Metric
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.live import evaluate_filler, store_messages


def handle_sqs_batch(event: dict[str, Any], breaker: DeployedBreaker) -> dict[str, Any]:
    context, settings = breaker.context, breaker.settings
    messages = {record["messageId"]: parse_message_orders(record["body"]) for record in event["Records"]}
    orders = [result for results in messages.values() for result in results if isinstance(result, Order)]
    fades = store_messages(context, orders)  # if this fails, the whole batch is redelivered
    actions: list[Action] = []
    delays: list[int] = []

    @cache
    def evaluate_once(filler: str) -> None:
        if result := evaluate_filler(context, filler):
            actions.append(result.action)

    def handle_record(record: SQSRecord) -> None:
        try:
            results = messages[record.message_id]
            for order in results:
                if isinstance(order, Order) and order in fades:
                    evaluate_once(fades[order])
                    delays.append(max(0, context.clock() - order.deadline))
            for result in results:
                if isinstance(result, InvalidInputError):
                    raise result
        except Exception as error:
            logger.error(
                "message failed", message_id=record.message_id, cause=f"{type(error).__name__}: {error}"
            )
            raise

    def iterate_points() -> Iterator[Point]:
        yield Metric.LIVE_OUTCOMES, len(orders)
        yield from ((Metric.LIVE_DELAY, delay) for delay in delays)
        if blocks := actions.count(Action.BLOCK):
            yield Metric.LIVE_BLOCKS, blocks
            yield Metric.NEW_BLOCKS, blocks
        if withheld := actions.count(Action.WITHHELD):
            yield Metric.WITHHELD_BLOCKS, withheld

    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    reply = process_partial_response(event, handle_record, processor)
    emit_metrics(iterate_points(), settings)
    return dict(reply)
