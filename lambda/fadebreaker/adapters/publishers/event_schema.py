"""The public form of an audit event. examples/event.schema.json is the output of running this module."""

import json
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from fadebreaker.common.redaction import compute_digest, format_display_name, redact_urls
from fadebreaker.domain.controls import Incident
from fadebreaker.domain.decisions.headroom import can_be_blocked
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Reason
from fadebreaker.domain.events import AuditEvent, EventType

MAX_TEXT_LENGTH = 2000

type Timestamp = Annotated[int, Meta(description="Seconds since the Unix epoch.")]


class PublishedState(Struct, frozen=True, kw_only=True):
    """A filler's state. It is blocked while blocked_until is in the future."""

    blocked_until: Timestamp
    penalty_until: Annotated[int, Meta(description="blocked_until without maintenance and retirement.")] = 0
    maintenance_until: Timestamp = 0
    level: int
    exempt_until: Timestamp


class PublishedDecision(Struct, frozen=True, kw_only=True):
    """The figures of an automatic decision."""

    policy: str | None
    fades: int
    orders: int
    fade_rate: Annotated[float, Meta(description="The smoothed rate, from 0 to 1.")]
    fades_until_block: Annotated[int, Meta(description="Null for a blocked or exempt filler.")] | None


class PublishedIncident(Struct, frozen=True, kw_only=True):
    """A span of time in which most active fillers faded. A null chain_id means every chain."""

    id: int
    start: Timestamp
    end: Timestamp
    chain_id: int | None
    open: bool


class PublishedExcuse(Struct, frozen=True, kw_only=True):
    """The excuse that a command added or withdrew."""

    id: int
    start: Timestamp
    end: Timestamp
    chain_id: int | None
    order_ids: Annotated[
        list[str], Meta(description="If not empty, only these orders are excused, and the span is unused.")
    ]


class PublishedSchedule(Struct, frozen=True, kw_only=True):
    """The maintenance schedule that was added, started or cancelled. A null interval means once."""

    id: int
    start: Timestamp
    duration_seconds: int
    interval_seconds: int | None


class PublishedEvent(Struct, frozen=True, kw_only=True):
    """The detail of an EventBridge event with the source "fadebreaker". Later releases may add fields."""

    version: Literal[1]
    id: Annotated[str, Meta(description="The same in every delivery of one event.")]
    deployment: Annotated[str, Meta(description="fadebreaker-<stage>")]
    event: Annotated[str, Meta(description="The event type, which is also the detail-type.")]
    at: Timestamp
    by: Annotated[str, Meta(description='"sweep", "live lane", or the caller of a command.')]
    reason: Annotated[str, Meta(description="Untrusted text: escape it before you display it.")]
    filler: Annotated[str, Meta(description="The filler's id without credentials.")] | None
    name: Annotated[str, Meta(description="The filler's name: untrusted text, and not unique.")] | None
    chain_id: Annotated[int, Meta(description="The event and its states concern only this chain.")] | None
    before: PublishedState | None
    after: PublishedState | None
    decision: PublishedDecision | None
    incident: PublishedIncident | None
    excuse: PublishedExcuse | None
    maintenance: PublishedSchedule | None = None
    cause: Annotated[str, Meta(description="Of a revocation: excuse, incident or correction.")] | None
    revoked_blocks: Annotated[
        tuple[int, ...], Meta(description="The `at` of each block or extension that a revocation undoes.")
    ]
    reinstated_blocks: Annotated[
        tuple[int, ...], Meta(description="The same, for the revocations that a reinstatement cancels.")
    ]


def build_published_event(event: AuditEvent, sort_key: str, deployment: str) -> PublishedEvent:
    """`sort_key` is the key of the stored item, which is unique and never changes."""
    return PublishedEvent(
        version=1,
        id=compute_digest(sort_key),
        deployment=deployment,
        event=event.event,
        at=event.at,
        by=_redact_text(event.by, event.filler),
        reason=_redact_text(event.reason, event.filler),
        filler=event.filler and format_display_name(event.filler),
        name=event.name or None,
        chain_id=event.chain_id,
        before=_convert_state(event.before) if event.before else None,
        after=_convert_state(event.after) if event.after else None,
        decision=_convert_decision(event),
        incident=_convert_incident(event.incident) if event.incident else None,
        excuse=_find_changed_excuse(event),
        maintenance=msgspec.convert(event.maintenance, PublishedSchedule, from_attributes=True)
        if event.maintenance
        else None,
        cause=event.cause,
        revoked_blocks=event.revoked_blocks,
        reinstated_blocks=event.reinstated_blocks,
    )


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def _redact_text(text: str, filler: str | None) -> str:
    """`AuditEvent` has redacted the URLs in `text`, but `filler` may have another form."""
    if filler:
        text = text.replace(filler, format_display_name(filler))
    return truncate_text(text, MAX_TEXT_LENGTH)


def _convert_state(state: FillerState) -> PublishedState:
    return PublishedState(
        blocked_until=state.enforced_until,
        penalty_until=state.penalty_until,
        maintenance_until=state.maintenance_until,
        level=state.level,
        exempt_until=state.exempt_until,
    )


def _convert_decision(event: AuditEvent) -> PublishedDecision | None:
    if not event.details:
        return None
    scores = event.details.scores
    fade_count, order_count, fade_rate = (
        (scores.in_flight_fade_count, scores.in_flight_order_count, scores.in_flight_rate)
        if event.details.reason is Reason.IN_FLIGHT_RATE
        else (scores.fade_count, scores.order_count, scores.fade_rate)
    )
    return PublishedDecision(
        policy=event.policy.name if event.policy else None,
        fades=fade_count,
        orders=order_count,
        fade_rate=fade_rate,
        fades_until_block=event.details.headroom
        if event.after and can_be_blocked(event.after, event.at)
        else None,
    )


def _convert_incident(incident: Incident) -> PublishedIncident:
    return PublishedIncident(
        **{name: getattr(incident, name) for name in PublishedIncident.__struct_fields__}
    )


def _find_changed_excuse(event: AuditEvent) -> PublishedExcuse | None:
    if not (event.controls_before and event.controls_after):
        return None
    before, after = set(event.controls_before.excuses), set(event.controls_after.excuses)
    changed = before - after if event.event == EventType.EXCUSE_WITHDRAW else after - before
    for excuse in changed:
        return PublishedExcuse(
            id=excuse.id,
            start=excuse.start,
            end=excuse.end,
            chain_id=excuse.chain_id,
            order_ids=sorted(map(redact_urls, excuse.order_ids)),
        )
    return None


def build_json_schema() -> dict[str, object]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(PublishedEvent)}


if __name__ == "__main__":
    print(json.dumps(build_json_schema(), indent=2))
