"""Short labels for long filler ids, which often differ in only a few characters."""

import re
from collections.abc import Sequence
from itertools import groupby

_MAX_WHOLE_LENGTH = 28
# The characters around a difference that a label keeps: its word so far, and those that follow.
_PRECEDING_TEXT = re.compile(r"[\w-]{,10}\Z")
_FOLLOWING_LENGTH = 14


def abbreviate_names(names: Sequence[str]) -> dict[str, str]:
    """Return distinct labels: each keeps the text around its first difference from every other name."""
    return {name: name if len(name) <= _MAX_WHOLE_LENGTH else _abbreviate_name(name, names) for name in names}


def _find_difference(name: str, other: str) -> int:
    pairs = enumerate(zip(name, other, strict=False))
    return next((index for index, pair in pairs if pair[0] != pair[1]), min(len(name), len(other)))


def _abbreviate_name(name: str, names: Sequence[str]) -> str:
    differences = {_find_difference(name, other) for other in names if other != name}
    kept_indexes = {
        index
        for difference in differences or {0, len(name)}
        for index in range(
            len(_PRECEDING_TEXT.sub("", name[:difference], count=1)), difference + _FOLLOWING_LENGTH
        )
    }
    parts = groupby(range(len(name)), kept_indexes.__contains__)
    return "".join("".join(name[index] for index in part) if is_kept else "…" for is_kept, part in parts)
