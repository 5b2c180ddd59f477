"""Formats a batch of published events as one plain-text message."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from fadebreaker.adapters.publishers.event_schema import PublishedEvent, truncate_text
from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import format_count, format_duration, format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.domain.events import LIVE_ACTOR, SWEEP_ACTOR, EventType
from fadebreaker.services.audit_text import describe_schedule

MAX_LISTED_EVENTS = 25
MAX_LINE_LENGTH = 600  # Slack's limit of 3,000 characters still holds if each one is escaped as "&amp;"
_MAX_NAME_LENGTH = 150
_MAX_SUBJECT_LENGTH = 99  # the limit of SNS

# For each event type: the noun that the subject counts, and the predicate of its line.
_WORDING: frozendict[str, tuple[str, str]] = frozendict(
    {
        EventType.BLOCK: ("block", "was blocked"),
        EventType.EXTEND: ("extension", "had its block extended"),
        EventType.WITHHELD: ("withheld block", "was not blocked, because of the fleet cap"),
        EventType.NEAR_THRESHOLD: ("warning", "is close to a block"),
        EventType.CHAIN_FAILURE: ("chain failure", "is failing"),
        EventType.REVOKE: ("revocation", "had a block revoked"),
        EventType.REINSTATE: ("reinstatement", "had a revoked block reinstated"),
        EventType.INCIDENT: ("incident", "An incident was detected"),
        EventType.INCIDENT_CLOSE: ("closed incident", "An incident ended"),
        EventType.POLICY_CHANGE: ("policy change", "The policy changed"),
        EventType.REPAIR: ("repaired row", "had its stored row repaired"),
        EventType.TRANSFER: ("state transfer", "was part of a state transfer"),
        EventType.UNBLOCK: ("unblock", "was unblocked"),
        EventType.UNBLOCK_ALL: ("fleet-wide unblock", "Every filler was unblocked"),
        EventType.EXEMPT: ("exemption", "was exempted"),
        EventType.EXEMPT_CLEAR: ("cleared exemption", "had its exemption cleared"),
        EventType.RETIRE: ("retirement", "was retired"),
        EventType.RETIRE_CLEAR: ("cleared retirement", "had its retirement cleared"),
        EventType.MAINTENANCE: ("maintenance start", "entered planned maintenance"),
        EventType.MAINTENANCE_SCHEDULE: ("maintenance schedule", "had maintenance planned"),
        EventType.MAINTENANCE_CANCEL: ("maintenance cancellation", "had its maintenance cancelled"),
        EventType.EXCUSE: ("excuse", "Fades were excused"),
        EventType.EXCUSE_WITHDRAW: ("withdrawn excuse", "An excuse was withdrawn"),
        EventType.STOP: ("stop", "The breaker was stopped"),
        EventType.RESUME: ("resume", "The breaker was resumed"),
    }
)
_UNKNOWN_WORDING = "other event", "had an event of a later release"


class Notification(Struct, frozen=True, kw_only=True):
    subject: str  # contains no text from a user
    body: str  # one line for each event


def build_notification(
    events: Sequence[PublishedEvent], *, includes_warnings: bool = False
) -> Notification | None:
    """None if there is nothing to report. A level that decays is routine, so it is omitted."""
    omitted_types = {EventType.DECAY} if includes_warnings else {EventType.DECAY, EventType.NEAR_THRESHOLD}
    # Fleet-wide events come first and warnings last, so that truncation drops the least important lines.
    reported = sorted(
        (event for event in events if event.event not in omitted_types),
        key=lambda event: (event.filler is not None, event.event == EventType.NEAR_THRESHOLD, event.at),
    )
    if not reported:
        return None
    counts = Counter(map(_get_noun, reported))
    summary = ", ".join(format_count(count, noun) for noun, count in counts.items())
    lines = [_format_line(event) for event in reported[:MAX_LISTED_EVENTS]]
    if omitted_count := len(reported) - len(lines):
        lines.append(f"{format_count(omitted_count, 'more event')}: see `fadebreaker log`.")
    return Notification(
        subject=truncate_text(f"{reported[0].deployment}: {summary}", _MAX_SUBJECT_LENGTH),
        body="\n\n".join(lines),
    )


def _get_noun(event: PublishedEvent) -> str:
    noun = _WORDING.get(event.event, _UNKNOWN_WORDING)[0]
    return (
        noun if event.chain_id is None or event.event == EventType.CHAIN_FAILURE else f"single-chain {noun}"
    )


def _format_line(event: PublishedEvent) -> str:
    predicate = _WORDING.get(event.event, _UNKNOWN_WORDING)[1]
    filler = format_filler_label(truncate_text(event.filler or "", _MAX_NAME_LENGTH), event.name)
    if predicate[0].isupper():  # a whole sentence
        statement = f"{predicate} for {filler}" if filler else predicate
    else:
        statement = f"{filler or 'The fleet'} {predicate}"
    if event.chain_id is not None:
        statement += f" on chain {event.chain_id}"
    if event.by not in (SWEEP_ACTOR, LIVE_ACTOR):
        statement += f" by {truncate_text(event.by, _MAX_NAME_LENGTH)}"
    if details := _format_details(event):
        statement += f" ({details})"
    line = f"{format_timestamp(event.at)}: {statement}." + (
        f" Reason: {event.reason}" if event.reason else ""
    )
    return truncate_text(escape_control_characters(line), MAX_LINE_LENGTH)


def _format_details(event: PublishedEvent) -> str:
    if excuse := event.excuse:  # an incident's span is in its reason
        if excuse.order_ids:
            return f"id {excuse.id}, {format_count(len(excuse.order_ids), 'order')}"
        chains = "all chains" if excuse.chain_id is None else f"chain {excuse.chain_id}"
        return f"id {excuse.id}, {chains}, {format_timestamp(excuse.start)} to {format_timestamp(excuse.end)}"
    if not (state := event.after) or event.event in (EventType.RETIRE, EventType.CHAIN_FAILURE):
        return ""
    if event.event == EventType.MAINTENANCE:
        return f"until {format_timestamp(state.maintenance_until)}"
    if schedule := event.maintenance:
        times = describe_schedule(schedule.start, schedule.duration_seconds, schedule.interval_seconds)
        return f"id {schedule.id}, {times}"
    if state.penalty_until > event.at:
        duration = format_duration(state.penalty_until - event.at)
        return f"until {format_timestamp(state.penalty_until)}, {duration}; level {state.level}"
    if state.exempt_until > event.at:
        return f"exempt until {format_timestamp(state.exempt_until)}"
    return f"level {state.level}"
