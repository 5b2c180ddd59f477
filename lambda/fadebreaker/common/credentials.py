"""Tells whether two filler ids are one URL with different credentials."""

import re
from functools import lru_cache

from fadebreaker.common.key_detection import is_probable_key

_URL = re.compile(r"(?P<scheme>[\w+.-]++://)(?:[^/?]*@)?(?P<host>[^/?]*+)(?P<path>[^?]*+)\??(?P<query>.*)")
_CREDENTIAL_NAME = re.compile(r"(?:key|token|secret|auth|authorization|pass|password|sig|signature)$", re.I)
# A random value with one of these names identifies a tenant of a shared host.
_IDENTITY_NAME = re.compile(r"(?:id|tenant|filler|account|org|name)s?$", re.I)
_ADDRESS = re.compile(r"0x[0-9a-f]{40}", re.I)


@lru_cache(maxsize=16_384)
def strip_credentials(filler: str) -> str:
    """Return the id without its user, password and keys.

    Unlike a display name, it keeps the whole host and every other parameter, which can distinguish fillers.
    """
    if not (url := _URL.fullmatch(filler)):
        return filler
    segments = url["path"].split("/")
    path = [
        "*" if _is_credential("", segment) or (segment and previous.lower() in ("key", "token")) else segment
        for previous, segment in zip(["", *segments], segments, strict=False)
    ]
    parameters = [
        parameter
        for parameter in url["query"].split("&")
        if parameter and not _is_credential(*parameter.partition("=")[::2])
    ]
    return f"{url['scheme']}{url['host']}{'/'.join(path)}?{'&'.join(sorted(parameters))}"


def _is_credential(name: str, value: str) -> bool:
    if _ADDRESS.fullmatch(value) or _IDENTITY_NAME.search(name):
        return False
    return bool(_CREDENTIAL_NAME.search(name)) or is_probable_key(value)
