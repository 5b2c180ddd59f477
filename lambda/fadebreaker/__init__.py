"""A circuit breaker for unreliable fillers. docs/reference/python-api.md describes these names."""

lazy from fadebreaker.breaker import Breaker
lazy from fadebreaker.common.errors import FadebreakerError, InvalidInputError, ServiceUnavailableError
lazy from fadebreaker.services.sweep.report import RunReport

__all__ = ["Breaker", "FadebreakerError", "InvalidInputError", "RunReport", "ServiceUnavailableError"]
