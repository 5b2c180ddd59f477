"""Retries for optimistic locking and for throttled batch requests."""

from collections.abc import Callable
from contextlib import suppress

lazy import stamina

from fadebreaker.common.errors import ServiceUnavailableError, WriteConflictError

MAX_CONFLICT_ATTEMPTS = 20
MAX_THROTTLED_ATTEMPTS = 24


class ThrottledError(Exception):
    """The service did only part of a request, or none of it, and may accept the rest later."""


def _retry[T](operation: Callable[[], T], error_type: type[Exception], attempts: int, wait_max: float) -> T:
    with suppress(error_type):  # the first attempt usually succeeds, and then stamina's core is not imported
        return operation()
    caller = stamina.RetryingCaller(
        attempts=attempts - 1, timeout=None, wait_initial=0.01, wait_max=wait_max, wait_jitter=0.02
    )
    return caller(error_type, operation)


def retry_on_conflict[T](operation: Callable[[], T]) -> T:
    """Call `operation` until it commits. It must read the state that it depends on in each attempt."""
    try:
        return _retry(operation, WriteConflictError, MAX_CONFLICT_ATTEMPTS, wait_max=0)
    except WriteConflictError:
        raise ServiceUnavailableError(
            f"commit failed after {MAX_CONFLICT_ATTEMPTS} write conflicts; "
            "check whether another process writes to the state table"
        ) from None


def retry_when_throttled[T](operation: Callable[[], T]) -> T:
    """Retry for about 5 seconds. The waits are short, so that `stop` fits between a sweep's transactions."""
    try:
        return _retry(operation, ThrottledError, MAX_THROTTLED_ATTEMPTS, wait_max=0.25)
    except ThrottledError as error:
        raise ServiceUnavailableError(f"{error} after {MAX_THROTTLED_ATTEMPTS} attempts") from None
