"""The types and parsers of the options that several commands take."""

import re
from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_duration
from fadebreaker.common.redaction import redact_urls
from fadebreaker.common.timestamps import DAY, parse_duration, parse_time
from fadebreaker.domain.decisions.policy import MAX_BLOCK_SECONDS

MAX_FILLER_COUNT = 200  # per command
MAX_ORDER_ID_COUNT = 200  # per command
MAX_LOG_LIMIT = 5000
_ORDER_ID = re.compile(r"[^\s,]+")
_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?")

type FillerName = Annotated[str, Meta(min_length=1, max_length=2048)]
type FillerNames = FillerName | Annotated[list[FillerName], Meta(min_length=1, max_length=MAX_FILLER_COUNT)]
type OrderId = Annotated[str, Meta(min_length=1, max_length=256)]
type OrderIds = OrderId | Annotated[list[OrderId], Meta(min_length=1, max_length=MAX_ORDER_ID_COUNT)]
type TimeValue = Annotated[str, Meta(max_length=100)] | int  # a time or a duration, before parsing


type ChainId = Annotated[int, Meta(ge=1, le=2**53)]


def list_values(value: str | list[str] | None) -> list[str]:
    """Return the values of a field that takes one value or a list."""
    return [value] if isinstance(value, str) else value or []


def read_order_ids(value: str | list[str] | None) -> list[str]:
    order_ids = [order_id.strip() for order_id in list_values(value)]
    if not all(_ORDER_ID.fullmatch(order_id) and order_id.isprintable() for order_id in order_ids):
        raise InvalidInputError(
            "--order: give each order hash or quote id as a separate value, without commas"
        )
    return order_ids


def read_duration(option: str, value: str | int) -> int:
    try:
        seconds = parse_duration(str(value))
    except ValueError as error:
        raise InvalidInputError(f"--{option}: {redact_urls(repr(value))} {error}") from None
    if not 0 < seconds <= MAX_BLOCK_SECONDS:
        raise InvalidInputError(
            f"--{option}: must be above zero and at most {format_duration(MAX_BLOCK_SECONDS)}"
        )
    return seconds


def read_time(option: str, value: str | int, now: int) -> int:
    try:
        return parse_time(str(value), now)
    except ValueError as error:
        raise InvalidInputError(f"--{option}: {redact_urls(repr(value))} {error}") from None


def read_start_time(option: str, value: str | int, now: int) -> int:
    """Read the start of a span. A duration, as in 7d, means that long before `now`."""
    with suppress(ValueError):
        return max(now - parse_duration(str(value)), 0)
    return read_time(option, value, now)


def read_end_time(option: str, value: str | int, now: int) -> int:
    """Read the inclusive end of a span. A date without a time means the last second of that day."""
    return read_time(option, value, now) + (DAY - 1 if _DATE.fullmatch(str(value).strip()) else 0)
