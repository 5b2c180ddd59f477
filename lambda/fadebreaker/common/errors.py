"""Exceptions that reach the user as one message, with no traceback."""

from collections.abc import Iterable
from typing import override
lazy from difflib import get_close_matches


class FadebreakerError(Exception):
    """The message is safe to show and to log."""


class InvalidInputError(FadebreakerError):
    """A file, setting, event or argument is invalid. Nothing was written."""


class InvalidSettingError(InvalidInputError):
    """Carries the setting's key, so that a caller can name its line in a file, or its option."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(key, reason)
        self.key, self.reason = key, reason

    @override
    def __str__(self) -> str:
        return f"{self.key}: {self.reason}" if self.key else self.reason


class UnknownSettingError(InvalidSettingError):
    """`reason` is a suggestion, or empty."""

    @override
    def __str__(self) -> str:
        return f"unknown setting {self.key!r}{self.reason}"


class ServiceUnavailableError(FadebreakerError):
    """The order source, the store or another service failed."""


class WriteConflictError(Exception):
    """A condition of a transaction failed, and none of it was stored."""


def format_suggestion(text: str, known: Iterable[str]) -> str:
    """Return a "did you mean" clause for an error message, or "" if no `known` value is similar."""
    matches = get_close_matches(text[:100].lower(), list(known), n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""


def convert_validation_error(error: Exception) -> InvalidSettingError:
    """msgspec gives the path only in its message, as in "REASON - at `$.KEY`"."""
    reason, _, location = str(error).partition(" - at `")
    return InvalidSettingError(location.partition("$")[2].strip(".`"), reason)
