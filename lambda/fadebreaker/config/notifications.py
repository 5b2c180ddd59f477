"""The settings of the functions that publish stored events."""

from msgspec import Struct

ENVIRONMENT_VARIABLE = "FADEBREAKER_NOTIFICATION_SETTINGS"
EVENT_SOURCE = "fadebreaker"
# The partition that holds each enforced event once. Per-filler copies and the shadow's log have other keys.
FLEET_LOG_PARTITION_KEY = "log"


class NotificationSettings(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    deployment: str
    event_bus: str
    dead_letter_queue_url: str
    topic_arn: str | None = None
    slack_webhook_secret_arn: str | None = None
    notify_near_threshold: bool = False
