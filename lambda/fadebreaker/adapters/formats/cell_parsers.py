"""Parses the text of one cell. Each parser raises `ValueError` with a predicate, such as "is blank"."""

import re
from decimal import Decimal
from functools import lru_cache
from unicodedata import normalize

from fadebreaker.common.timestamps import parse_timestamp
from fadebreaker.domain.orders.order import DUTCH_V2, DUTCH_V3, OrderStatus, normalize_order_hash

MAX_CELL_LENGTH = 256
MAX_FILLER_BYTES = 2048  # DynamoDB's limit on a key
UNKNOWN_FILL_BLOCK = -1
_ZERO_HASH = "0x" + "0" * 64

_NULL_WORDS = ("null", "nil", "none", "undefined", "nan", "nat", "na", "n/a", "blank", "empty", "missing")
_NULL_SPELLINGS = frozenset(
    {"-", "\\n", "\\\\n", "\\\\\\\\n", '""', "''", "#n/a", "#null!", "__hive_default_partition__"}
    | {template.format(word) for word in _NULL_WORDS for template in ("{}", "<{}>", "({})", "[{}]")}
)
# The defaults that exporters write for a missing address, hash or filler id.
_ZERO = re.compile(r"0(?:[.,]0+)?|0x0*|false", re.IGNORECASE)
_ZERO_TIME = re.compile(r"0(?:[.,]0+)?")
# Hex digits follow 0x, PostgreSQL's \x or nothing. An event log pads an address to 32 bytes.
_ADDRESS = re.compile(r"(?:[0\\]x)?(?:0{24})?([0-9a-f]{40})")
_TOKEN_SYMBOL = re.compile(r"(?!0x\w{7}|0x.*[.\u2026]|\d[.,]\d+e\+).{1,20}")
_HASH_ERROR = "is not an order hash (0x and 64 hex digits)"
_ADDRESS_ERROR = "is not an address (0x and 40 hex digits)"
_DATE = re.compile(r"\d{4}[-/W]|\d{8}[T ]", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"[T ]\d", re.IGNORECASE)
_TIME_WITH_SECONDS = re.compile(r"[T ](\d\d?:\d\d:\d\d|\d{6})", re.IGNORECASE)
# A comma before exactly three zeros could separate thousands, as in "1,000".
_INTEGER = re.compile(r"([-+]?\d{1,18})(?:\.0+|,0{1,2}|,0{4,})?", re.ASCII)
_GROUPED_INTEGER = re.compile(r"\d{1,3}([,. '\u00a0\u202f])\d{3}(?:\1\d{3}){1,4}", re.ASCII)
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[Ee]\+\d+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ORDER_TYPES = frozendict(dutchv2=DUTCH_V2, dutchv3=DUTCH_V3)
_STATUSES = frozendict(
    {status.replace("-", ""): status for status in OrderStatus},
    canceled=OrderStatus.CANCELLED,
    insuffici=OrderStatus.UNDERFUNDED,  # the archive's column holds nine characters
)


def format_cell(value: object) -> str:
    """Return the text of a typed value, so that typed and textual sources share the parsers."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool | list | dict):
        raise ValueError("must be text, a number or null")
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, Decimal):
        return str(int(value)) if value == int(value) else f"{value:f}"
    return str(value)


@lru_cache(maxsize=256)
def normalize_name(name: str) -> str:
    """Remove the case, spaces, underscores and hyphens of a column name or an enumerated value."""
    return re.sub(r"[\s_-]", "", name).lower()


def parse_text(cell: str, max_length: int = MAX_CELL_LENGTH) -> str:
    text = cell.strip()
    if len(text) > max_length:
        raise ValueError(f"is longer than {max_length} characters")
    if not text.isascii() and _SURROGATE.search(text):
        raise ValueError("is not valid Unicode")
    return "" if text.lower() in _NULL_SPELLINGS else text


def parse_quote_id(cell: str) -> str:
    text = parse_text(cell)
    if "+" in text and _SCIENTIFIC.fullmatch(text):
        raise ValueError("has lost digits, as in a spreadsheet; export it again as text")
    return text


def parse_filler_id(cell: str) -> str:
    filler_id = normalize("NFC", parse_text(cell, MAX_FILLER_BYTES))
    if len(filler_id.encode()) > MAX_FILLER_BYTES:
        raise ValueError(f"is longer than {MAX_FILLER_BYTES} bytes")
    return "" if _ZERO.fullmatch(filler_id) else filler_id


def parse_order_hash(cell: str) -> str:
    """Return 0x and 64 lower-case digits, or "". A second notation would split one order into two."""
    if not (text := cell.strip()):
        return ""
    if order_hash := normalize_order_hash(text):
        return "" if order_hash == _ZERO_HASH else order_hash
    if parse_text(text) and not _ZERO.fullmatch(text):
        raise ValueError(_HASH_ERROR)
    return ""


def _normalize_address(cell: str) -> str:
    """Return an address as 0x and 40 lower-case digits, and any other text in lower case."""
    text = parse_text(cell).lower()
    return "0x" + match[1] if (match := _ADDRESS.fullmatch(text)) else text


def parse_token(cell: str) -> str:
    """Accept a symbol, but not an address in an unknown notation, which no policy's token would match."""
    if (text := _normalize_address(cell)) and not (_ADDRESS.fullmatch(text) or _TOKEN_SYMBOL.fullmatch(text)):
        raise ValueError(_ADDRESS_ERROR)
    return text


def parse_actual_filler(cell: str) -> str:
    return "" if _ZERO.fullmatch(text := _normalize_address(cell)) else text


def parse_address(cell: str) -> str:
    """Return "" for a blank or the zero address."""
    if (text := parse_actual_filler(cell)) and not _ADDRESS.fullmatch(text):
        raise ValueError(_ADDRESS_ERROR)
    return text


def parse_order_type(cell: str) -> str:
    text = parse_text(cell)
    return _ORDER_TYPES.get(normalize_name(text), text)


def parse_status(cell: str) -> OrderStatus | None:
    if not (text := normalize_name(parse_text(cell))):
        return None
    if text not in _STATUSES:
        raise ValueError(f"is not one of {', '.join(OrderStatus)}")
    return _STATUSES[text]


def parse_integer(cell: str) -> int | None:
    if not (text := parse_text(cell)):
        return None
    if _GROUPED_INTEGER.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if not (match := _INTEGER.fullmatch(text.replace("\u2212", "-"))):
        raise ValueError("is not a whole number")
    return int(match[1])


def parse_block_number(cell: str) -> int | None:
    if (block_number := parse_integer(cell)) is not None and block_number < 0:
        raise ValueError("is not a block number")
    return block_number


def parse_fill_block(cell: str) -> int | None:
    return UNKNOWN_FILL_BLOCK if parse_integer(cell) == UNKNOWN_FILL_BLOCK else parse_block_number(cell)


def parse_optional_time(cell: str) -> int | None:
    if len(cell) == 10 and cell.isdecimal() and cell[0] == "1":  # epoch seconds
        return int(cell)
    if not (text := cell and parse_text(cell)):
        return None
    if _ZERO_TIME.fullmatch(text):  # some exporters write 0 for an unknown time
        return 0
    timestamp = parse_timestamp(text)
    if _DATE.match(text) and not _TIME_WITH_SECONDS.search(text):
        if not _TIME_OF_DAY.search(text):
            raise ValueError("has no time of day")
        raise ValueError("has lost its seconds, as in a spreadsheet; export it again with seconds")
    return timestamp


def parse_required_time(cell: str) -> int:
    if not (timestamp := parse_optional_time(cell)):
        raise ValueError("is not a time" if cell.strip() else "is blank")
    return timestamp
