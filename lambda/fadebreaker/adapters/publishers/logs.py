"""The functions' structured log. It holds only stored events, and ids without their credentials."""

from collections.abc import Sequence

from aws_lambda_powertools import Logger

from fadebreaker.common.redaction import format_display_name
from fadebreaker.domain.events import AuditEvent

logger = Logger(service="fadebreaker", location=None)


class LogPublisher:
    def publish_events(self, events: Sequence[AuditEvent]) -> None:
        for event in events:
            logger.info(
                event.event,
                filler=event.filler and format_display_name(event.filler),
                filler_name=event.name or None,
                reason=event.reason,
                blocked_until=event.after and event.after.enforced_until,
                filler_level=event.after and event.after.level,
            )
