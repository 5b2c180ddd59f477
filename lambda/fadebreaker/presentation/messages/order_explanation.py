"""The text of `explain --order`."""

from collections.abc import Iterator

from msgspec.structs import replace

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.domain.orders.classification import FADES, PENDING, UNTIMED
from fadebreaker.presentation.history_notes import iterate_history_notes
from fadebreaker.presentation.phrases import describe_excuse, describe_fade
from fadebreaker.services.commands.explain_orders import OrderExplanation, OrderExplanationList


def render_order_explanations(response: OrderExplanationList) -> OrderExplanationList:
    orders = [replace(order, description=_describe_outcome(order)) for order in response.orders]
    sections = [list(_iterate_lines(order)) for order in orders]
    sections.append([f"Not found: {order_id}" for order_id in response.unmatched_order_ids])
    if response.unmatched_order_ids or response.history.unreadable_spans:
        sections[-1] += iterate_history_notes(response.history)
    message = "\n\n".join("\n".join(map(escape_control_characters, lines)) for lines in sections if lines)
    return replace(response, orders=orders, message=message)


def _describe_outcome(order: OrderExplanation) -> str:
    if order.exclusion_cause:
        causes = {
            "order_type": f"the type {order.order_type} is not scored",
            "missing_id": "it has no quote id or no filler address",
            "chain": f"the policy excludes chain {order.chain_id}",
            "token": "one of its tokens is permissioned",
            "status": f"its status is {order.status}",
        }
        return f"excluded, because {causes[order.exclusion_cause]}"
    if order.classification in FADES:
        return describe_fade(order)
    if order.classification is PENDING:
        return "pending, because its outcome is not confirmed"
    if order.classification is UNTIMED:
        return "filled at an unknown time, and scored as clean"
    return "filled within its exclusive period"


def _iterate_lines(order: OrderExplanation) -> Iterator[str]:
    yield f"Quote {order.quote_id}" + (f", order {order.order_hash}" if order.order_hash else "")
    label = order.filler and format_filler_label(order.filler, order.name)
    yield f"  Filler: {label or f'none, because no filler has the address {order.address}'}"
    yield (
        f"  {order.order_type} on chain {order.chain_id or 'unknown'}, "
        f"posted {format_timestamp(order.posted_at)}, deadline {format_timestamp(order.deadline)}"
    )
    yield f"  {'Fade' if order.faded else 'Not a fade'}: {order.description}."
    if order.known_at:
        yield f"  Outcome known since {format_timestamp(order.known_at)}."
    for excuse in order.excuses:
        yield f"  Excused by {describe_excuse(excuse)}"
    for block in order.blocks:
        yield (
            f"  Counted by the {'block' if block.event == 'block' else 'extension'} "
            f"of {format_timestamp(block.at)}, until {format_timestamp(block.blocked_until)}"
            f"{', which was revoked' if block.revoked else ''}."
        )
    if order.faded and not order.blocks:
        yield "  No block counted it."
