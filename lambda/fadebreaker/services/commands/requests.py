"""The input of each command. A Lambda event and a command line both become one of these structs."""

import re
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct, field

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.formatting import format_duration
from fadebreaker.common.redaction import redact_urls
from fadebreaker.common.timestamps import DAY, parse_duration, parse_time
from fadebreaker.domain.decisions.policy import MAX_BLOCK_SECONDS

MAX_FILLER_COUNT = 200  # per command
MAX_ORDER_ID_COUNT = 200  # per excuse
MAX_LOG_LIMIT = 5000
_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?")

type FillerName = Annotated[str, Meta(min_length=1, max_length=2048)]
type FillerNames = FillerName | Annotated[list[FillerName], Meta(min_length=1, max_length=MAX_FILLER_COUNT)]
type OrderId = Annotated[str, Meta(min_length=1, max_length=256)]
type OrderIds = OrderId | Annotated[list[OrderId], Meta(min_length=1, max_length=MAX_ORDER_ID_COUNT)]
type EventTypes = str | list[str]
type TimeValue = Annotated[str, Meta(max_length=100)] | int  # a time or a duration, before parsing


class Request(Struct, frozen=True, kw_only=True):
    reason: Annotated[str, Meta(max_length=500)] = ""
    by: Annotated[str, Meta(max_length=200)] = ""  # Lambda does not tell a function who invoked it

    @property
    def changes_state(self) -> bool:
        return False


class PreviewableRequest(Request, frozen=True, kw_only=True):
    dry_run: bool = False

    @property
    def changes_state(self) -> bool:
        return not self.dry_run


class StatusRequest(Request, frozen=True, kw_only=True):
    blocked: bool = False


class ExplainRequest(Request, frozen=True, kw_only=True):
    filler: FillerNames
    at: TimeValue | None = None
    shadow: bool = False


class LogRequest(Request, frozen=True, kw_only=True):
    filler: FillerNames | None = None
    since: TimeValue | None = None
    until: TimeValue | None = None
    event: EventTypes | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_LOG_LIMIT)] = 50
    shadow: bool = False


class CompareRequest(Request, frozen=True, kw_only=True):
    since: TimeValue = "7d"


class ReportRequest(Request, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    since: TimeValue | None = None
    until: TimeValue | None = None
    filler: FillerName | None = None
    chain_id: Annotated[int, Meta(ge=1, le=2**53)] | None = None


class BlockRequest(PreviewableRequest, frozen=True, kw_only=True):
    filler: FillerNames
    duration: TimeValue = field(name="for")
    new: bool = False


class UnblockRequest(PreviewableRequest, frozen=True, kw_only=True):
    filler: FillerNames | None = None
    all: bool = False
    reset_level: bool = False
    level: Annotated[int, Meta(ge=0)] | None = None


class ExemptRequest(PreviewableRequest, frozen=True, kw_only=True):
    filler: FillerNames
    duration: TimeValue | None = field(name="for", default=None)
    clear: bool = False
    new: bool = False


class ExcuseRequest(PreviewableRequest, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    start: TimeValue | None = field(name="from", default=None)
    end: TimeValue | None = field(name="to", default=None)
    chain_id: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    filler: FillerName | None = None
    order: OrderIds | None = None
    list: bool = False
    withdraw: int | None = None

    @property
    def has_span_option(self) -> bool:
        return any(value is not None for value in (self.start, self.end, self.chain_id, self.filler))

    @property
    def changes_state(self) -> bool:
        return not self.dry_run and bool(self.has_span_option or self.order or self.withdraw is not None)


class ControlRequest(Request, frozen=True, kw_only=True):
    """`stop` and `resume`."""

    @property
    def changes_state(self) -> bool:
        return True


def list_values(value: str | list[str] | None) -> list[str]:
    """Return the values of a field that takes one value or a list."""
    return [value] if isinstance(value, str) else value or []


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
