"""A queue message: a JSON object whose keys are the columns of an order file, or an array of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import batched

import msgspec

from fadebreaker.adapters.formats.cell_parsers import format_cell, normalize_name
from fadebreaker.adapters.formats.json_lines import iterate_nested_names
from fadebreaker.adapters.formats.order_header import find_intended_column, find_intended_outcome_key
from fadebreaker.adapters.formats.order_schema import (
    ALL_COLUMNS,
    COLUMNS_BY_KEY,
    IDENTITY_COLUMNS,
    POSTED_ORDER_COLUMNS,
    decode_orders,
    encode_orders,
)
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.config.settings import MAX_ORDERS_PER_MESSAGE
from fadebreaker.domain.orders.order import Order, OrderStatus
from fadebreaker.domain.orders.validation import (
    AMBIGUOUS_BLOCK_COUNT,
    find_order_error,
    has_only_zero_block_count,
)

MAX_MESSAGE_CHARACTERS = 16 * 1024

# Columns that only some sources have are omitted when they are null.
_Message = msgspec.defstruct(
    "_Message",
    [(name, object, None) if name in POSTED_ORDER_COLUMNS else (name, object) for name in ALL_COLUMNS],
    omit_defaults=True,
    gc=False,
)


def parse_message_orders(body: str) -> list[Order | InvalidInputError]:
    """Return each order of a message, or its error. An invalid element does not affect the others."""
    if len(body) > MAX_MESSAGE_CHARACTERS or not body.lstrip().startswith("["):
        return [_try_parse_message(body)]
    try:
        elements = msgspec.json.decode(body, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        return [InvalidInputError(f"message is not a JSON array: {error}")]
    if not 1 <= len(elements) <= MAX_ORDERS_PER_MESSAGE:
        return [
            InvalidInputError(f"message has {len(elements)} elements; expected 1 to {MAX_ORDERS_PER_MESSAGE}")
        ]
    return [
        _try_parse_message(bytes(element).decode(), f"element {index}: ")
        for index, element in enumerate(elements)
    ]


def _try_parse_message(body: str, error_prefix: str = "") -> Order | InvalidInputError:
    try:
        return parse_message(body)
    except InvalidInputError as error:
        return InvalidInputError(f"{error_prefix}{error}")


def parse_message(body: str) -> Order:
    if len(body) > MAX_MESSAGE_CHARACTERS:
        raise InvalidInputError(f"message is longer than the limit of {MAX_MESSAGE_CHARACTERS:,} characters")
    try:
        fields = msgspec.json.decode(body, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidInputError(f"message is not a JSON object: {error}") from None
    non_null_keys = [key for key, value in fields.items() if value is not None]
    _reject_misnamed_keys(non_null_keys, set(map(normalize_name, fields)), find_intended_outcome_key)
    columns = _convert_to_columns(fields)
    orders, errors = decode_orders(columns)
    for _, cell_error in errors:
        raise InvalidInputError(f"message field {cell_error.column}: {cell_error.reason}")
    order = orders[0]
    if order.status is None and "fillTimestamp" not in columns and not order.fill_block:
        raise InvalidInputError(
            "message lacks both orderStatus and fillTimestamp; give one (a null fillTimestamp: not filled)"
        )
    present_keys = set(map(normalize_name, non_null_keys))
    if order.is_filled:  # no status changes the classification of a fill
        present_keys.add("orderstatus")
    _reject_misnamed_keys([*non_null_keys, *iterate_nested_names(fields)], present_keys, find_intended_column)
    if order_error := find_order_error(order) or (has_only_zero_block_count(order) and AMBIGUOUS_BLOCK_COUNT):
        raise InvalidInputError(order_error.format_message("message field"))
    return order


def _convert_to_columns(fields: dict[str, object]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for key, value in fields.items():
        if name := COLUMNS_BY_KEY.get(normalize_name(key)):
            if name in columns:
                raise InvalidInputError(f"message has {name} twice")
            try:
                columns[name] = [format_cell(value)]
            except ValueError as error:
                raise InvalidInputError(f"message field {name}: {error}") from None
    if missing_names := [name for name in IDENTITY_COLUMNS if name not in columns]:
        raise InvalidInputError(f"message lacks {', '.join(missing_names)}")
    return columns


def _reject_misnamed_keys(
    keys: Iterable[str],
    present_keys: Collection[str],
    find_column: Callable[[str, Collection[str]], str | None],
) -> None:
    for key in keys:
        if column := find_column(key, present_keys):
            raise InvalidInputError(
                f"message has '{escape_control_characters(key[:70])}'; did you mean '{column}'?"
            )


def format_messages(orders: Sequence[Order]) -> Iterator[str]:
    explicit_orders = [
        msgspec.structs.replace(order, status=OrderStatus.FILLED)
        if has_only_zero_block_count(order)
        else order
        for order in orders
    ]
    columns = (
        [None if value == "" else value for value in values]
        for values in encode_orders(explicit_orders, ALL_COLUMNS).values()
    )
    return map(bytes.decode, map(msgspec.json.encode, map(_Message, *columns, strict=True)))


def pack_messages(bodies: Iterable[str], max_order_count: int) -> Iterator[str]:
    """Join consecutive `bodies` into arrays. Those whose array would be too long stay separate."""
    for batch in batched(bodies, max_order_count, strict=False):
        array = f"[{','.join(batch)}]"
        yield from [array] if len(batch) > 1 and len(array) <= MAX_MESSAGE_CHARACTERS else batch
