"""The events that record a change of the policy or of the shadow policy."""

from msgspec.structs import asdict

from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.events import SWEEP_ACTOR, AuditEvent, EventType
from fadebreaker.services.records import LastRun

_MAX_VALUE_LENGTH = 100


def list_changed_settings(before: Policy, after: Policy) -> dict[str, tuple[object, object]]:
    """Map each setting that differs to both its values. The name is not a setting."""
    return {
        name: (value, getattr(after, name))
        for name, value in asdict(before).items()
        if name != "name" and value != getattr(after, name)
    }


def build_policy_events(previous_run: LastRun | None, run: LastRun) -> list[AuditEvent]:
    if previous_run is None:
        return []
    return [
        AuditEvent(
            at=run.at,
            event=EventType.POLICY_CHANGE,
            by=SWEEP_ACTOR,
            reason=escape_control_characters(f"{role} {_describe_change(before, after)}"),
            policy=after,
        )
        for role, before, after in (
            ("policy", previous_run.policy, run.policy),
            ("shadow policy", previous_run.shadow_policy, run.shadow_policy),
        )
        if before != after
    ]


def _describe_change(before: Policy | None, after: Policy | None) -> str:
    if not (before and after):
        return f"{after.name} added" if after else f"{before and before.name} removed"
    settings = ", ".join(
        f"{name} {_format_value(old)} to {_format_value(new)}"
        for name, (old, new) in list_changed_settings(before, after).items()
    )
    names = (
        f"{after.name} changed" if before.name == after.name else f"{before.name} replaced by {after.name}"
    )
    return f"{names}: {settings or 'no setting differs'}"


def _format_value(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float():
            return f"{value:g}"
        case tuple():
            return f"[{', '.join(map(str, value))[:_MAX_VALUE_LENGTH]}]"
    return str(value)
