"""Removes credentials from filler ids, which are usually URLs, and from free text.

Every pattern is anchored or starts only at a delimiter, so redaction takes linear time.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import force_setattr

from fadebreaker.common.key_detection import is_probable_key

DIGEST_MARKER = re.compile(r"~[0-9a-f]{8}\b|~[0-9a-f]{6}$")

# A password may hold an unescaped "@", "/" or "?", so where there is one, the cut is as late as it can be.
_USER = re.compile(
    r"""
      [^/?\#:]*+ : [^?]* (?<!/) @
    | [^/?\#]* @
    | [^/?\#:\[]*+ : (?!\d*+(?:[/?\#]|$)) .* @  # not a port
    """,
    re.VERBOSE,
)
_OTHER_USER = re.compile(r"^[^/@ :]*+:[^/@ ]*+@|(?<=://)[^/?#]*@")  # no scheme, or a nested URL
_QUERY = re.compile(r"(?<=[^ ])[?#].*", re.DOTALL)
_SECRET_NAME = r"(?:key|token|secret|auth|pass|password|sig|signature)"
_SECRET_VALUE = re.compile(
    rf"""
      ({_SECRET_NAME}=) ([^;&]+)
    | ([;&] [\w.-]*+ =) (?!v?\d{{1,6}}(?:[;&/]|$)) ([^;&]+)  # not a version or chain id
    | ((?:key|token|secret)[/:]) (?=[a-z_-]{{0,64}}\d) ([\w-]{{7,}})
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Base64 can contain "/", so adjacent segments that have an upper-case letter may be parts of one key.
_BASE64_SEGMENT = r"[a-z0-9]*+[A-Z+][A-Za-z0-9+]*+=*+(?![\w%.-])"
_BASE64_SEGMENTS = re.compile(rf"(?<=/){_BASE64_SEGMENT}(?:/{{1,2}}{_BASE64_SEGMENT})++")
_TOKEN = re.compile(r"[\w+%-]++(?:=++(?![\w~]))?", re.ASCII)
_URL_DELIMITER = re.compile(r"[/.:;&=]")
_URL_IN_TEXT = re.compile(
    r"""
      ://
    | :[^:@]{1,200}@                                  # a password
    | \w\.\w[\w-]{0,62}\.[a-z]{2}                     # a domain with three labels
    | (?: \w\.[a-z]{2,63} | \d(?:\.\d{1,3}){3} | :[0-9a-f]{1,4}\] ) (?::\d{1,5})? [/?\#;&]
    | (?<![\w-]) [a-z][\w-]*+ :\d{1,5} [/?\#]         # a single label with a port
    | [?\#] [^?\#=]*+ = | / [^/?]*+ \?                # a query, after any host
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ARN = re.compile(r"arn:aws[\w+=,.@/:*-]++")
_ADDRESS_OR_HASH = r"0x[0-9a-f]{40}"
_PATH_SEGMENT = re.compile(rf"(?<=/)(?!{_ADDRESS_OR_HASH})[\w+%-]++", re.ASCII | re.IGNORECASE)
# "token" also means an asset, so a symbol such as USDC, or an address, is not a credential.
_NAMED_CREDENTIAL = re.compile(
    rf"""
    (   (?:key|token|secret|passw(?:or)?d|auth|signature) ["']?
        (?: (?:=|%3D) ["']? | \ =\ ["']? (?=[a-z_-]{{0,64}}\d) | :\ ?["']? (?=[a-z_-]{{0,64}}\d) )
      | \b(?:bearer|authorization:\ basic)\ (?=\S{{0,64}}[\d=])
    )
    (?!{_ADDRESS_OR_HASH}\b|~[0-9a-f]{{8}}) [^\s"',;&)]{{6,}}
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Unless a word names it as a credential, a UUID is a quote id, and 40 or 64 hex digits are a hash.
_BARE_TOKEN = re.compile(
    rf"""
    (?: ( (?:key|token|secret|password) \ (?:(?:is|was|to)\ )? ["']? ) (?!{_ADDRESS_OR_HASH}\b)
      | (?<![^\s("'`]) (?=[\w+/=-]{{20}})
        (?! \S{{0,64}}{_ADDRESS_OR_HASH} | [0-9a-f]{{40}} | [0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}- )
    )
    ([\w+/-]++ =*+) (?![.:@~]\w)
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that text cannot drive a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@lru_cache(maxsize=16_384)
def format_display_name(filler: str) -> str:
    """The id without its user, password and query, and with a digest in place of any other key."""
    name = _remove_user(filler)
    if "/" in name or "=" in name:
        name = _QUERY.sub("", name)
    # A digest of the whole name, so that a dictionary of digests does not reveal a weak key.
    marker = f"~{compute_digest(escape_control_characters(name))[:8]}"
    if (query := _QUERY.search(name)) and query[0][1:2].strip() and ("?" in name or "." in name):
        name = name[: query.start()] + marker

    def redact_value(match: re.Match[str]) -> str:
        prefix, value = filter(None, match.groups())
        return prefix + marker if DIGEST_MARKER.sub("", value) else match[0]

    def redact_tokens(match: re.Match[str]) -> str:
        return marker if any(map(is_probable_key, match[0].split("/"))) else match[0]

    if _URL_DELIMITER.search(name):
        name = _SECRET_VALUE.sub(redact_value, name)
        name = _TOKEN.sub(redact_tokens, _BASE64_SEGMENTS.sub(redact_tokens, name))
    return escape_control_characters(name)


def _remove_user(url: str) -> str:
    scheme, separator, remainder = url.partition("://")
    if user := _USER.match(remainder):
        url = scheme + separator + remainder[user.end() :]
    return _OTHER_USER.sub("", url)


@lru_cache(maxsize=4096)
def redact_urls(text: str) -> str:
    """Replace each URL in free text with its display name, and mask values such as `apikey=...`."""
    return _NAMED_CREDENTIAL.sub(r"\1***", re.sub(r"[^\s(<\"'`]\S*", _redact_word, text))


def _redact_word(match: re.Match[str]) -> str:
    word = match[0].rstrip(".,;:!?)]>\"'`")
    if word.isalnum() or _ARN.fullmatch(word):
        return match[0]
    if _URL_IN_TEXT.search(word):
        return format_display_name(word) + match[0][len(word) :]
    # "host/path" cannot be distinguished from "and/or", so only a segment that looks generated is masked.
    return _PATH_SEGMENT.sub(lambda segment: "***" if is_probable_key(segment[0]) else segment[0], match[0])


@lru_cache(maxsize=4096)
def redact_free_text(text: str) -> str:
    """Also mask a generated key outside a URL. Not for a quote id, which may have any shape."""
    return redact_urls(
        _BARE_TOKEN.sub(lambda match: f"{match[1] or ''}***" if is_probable_key(match[2]) else match[0], text)
    )


def redact_fields(struct: Struct, *field_names: str) -> None:
    """For `__post_init__`, which also runs on decoding: free text is then redacted in every output."""
    for name in field_names:
        force_setattr(struct, name, redact_free_text(getattr(struct, name)))


def format_display_names(fillers: Iterable[str]) -> dict[str, str]:
    """Display names, with a short digest added where two ids would otherwise look alike."""
    names = {filler: format_display_name(filler) for filler in fillers}
    uses = Counter(names.values())
    return {
        filler: name if uses[name] == 1 or name == filler else f"{name}~{compute_digest(filler)[:6]}"
        for filler, name in names.items()
    }


def compute_digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]
