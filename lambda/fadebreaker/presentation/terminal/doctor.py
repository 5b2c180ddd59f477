"""The text that `doctor` prints."""

from collections.abc import Iterable

from fadebreaker.presentation.terminal.layout import (
    format_table,
)
from fadebreaker.services.doctor import CheckResult


def format_checks(checks: Iterable[CheckResult]) -> str:
    rows = [("ok" if check.passed else "FAILED", check.name, check.message) for check in checks]
    return format_table(("RESULT", "CHECK", "MESSAGE"), rows)
