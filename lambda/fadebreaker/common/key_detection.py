"""Distinguishes generated keys from words, in one host label or path segment of a URL."""

import re
from itertools import pairwise

# For each letter, those that commonly follow it in English. About a third of random pairs are listed.
_SUCCESSORS = {
    "a": "bcdgiklmnprstuvy",
    "b": "aeiloru",
    "c": "aehiklortuy",
    "d": "aeiorsu",
    "e": "abcdeflmnpqrstvwx",
    "f": "aefiloru",
    "g": "aehiloru",
    "h": "aeiot",
    "i": "abcdefglmnopqrstvz",
    "j": "u",
    "k": "ei",
    "l": "adeilostuy",
    "m": "abeimopu",
    "n": "acdefgiostu",
    "o": "bcdfgklmnoprstuvw",
    "p": "aeiloprtu",
    "q": "u",
    "r": "acdegikmnorstuvy",
    "s": "acehiopstuwy",
    "t": "acehiorstuwy",
    "u": "abcdeilmnoprst",
    "v": "aeio",
    "w": "aehio",
    "x": "cet",
    "y": "ps",
    "z": "ae",
}
_HEXADECIMAL_KEY = re.compile(r"[0-9a-f]{16}|[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}", re.IGNORECASE)
_WORD = re.compile(r"[a-zA-Z0-9]+")
_MIN_KEY_LENGTH = 8
_MIN_ALPHANUMERIC_KEY_LENGTH = 12
_LONG_WORD_LENGTH = 16


def is_probable_key(token: str) -> bool:
    """True for hexadecimal, UUID, base64 and random alphanumeric tokens."""
    if len(token) < _MIN_KEY_LENGTH:
        return False
    words = _WORD.findall(token)
    return bool(
        _HEXADECIMAL_KEY.search(token)
        or any(map(_is_random_word, words))
        or sum(len(word) >= 4 and _count_digit_transitions(word) > 0 for word in words) >= 4
        or _is_base64(token, words)
    )


def _is_random_word(word: str) -> bool:
    if len(word) >= _LONG_WORD_LENGTH:
        # The share of a longer word varies less, so its limit can be closer to that of English.
        min_share = 0.7 if len(word) >= 24 else 0.6
        return sum(map(str.isdigit, word)) >= 5 or _compute_common_bigram_share([word]) < min_share
    is_alphanumeric = len(word) >= _MIN_ALPHANUMERIC_KEY_LENGTH and not word.isalpha()
    return is_alphanumeric and _compute_common_bigram_share([word]) < 0.5


def _is_base64(token: str, words: list[str]) -> bool:
    """Separators can split base64 into short words, so the case changes of the whole token are counted."""
    if token in (token.lower(), token.upper()):
        return False
    case_change_count = sum(first.islower() and second.isupper() for first, second in pairwise(token))
    transition_count = case_change_count + sum(map(_count_digit_transitions, words))
    if transition_count < 2:
        return False
    share = _compute_common_bigram_share(words)
    if len(token) >= _LONG_WORD_LENGTH:
        return share < 0.55 or (case_change_count >= 2 and transition_count * 4 >= len(token))
    return share < (0.55 if transition_count >= 4 else 0.45)


def _count_digit_transitions(word: str) -> int:
    return sum(first.isdigit() != second.isdigit() for first, second in pairwise(word))


def _compute_common_bigram_share(words: list[str]) -> float:
    bigrams = [bigram for word in words for bigram in pairwise(word.lower())]
    return sum(second in _SUCCESSORS.get(first, "") for first, second in bigrams) / max(len(bigrams), 1)
