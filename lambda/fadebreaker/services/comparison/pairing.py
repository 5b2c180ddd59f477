"""Pairs the blocks in the enforced decider's log with those in the shadow's, and gives each pair a cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum, auto
from functools import partial
from operator import attrgetter

from msgspec import Struct

from fadebreaker.common.redaction import redact_fields
from fadebreaker.domain.decisions.block_spans import BlockSpans, add_span, truncate_spans
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.scopes import get_scope_state
from fadebreaker.domain.events import LIVE_ACTOR, AuditEvent, EventType, RevocationCause

CRON_ACTOR = "cron"
CRON_POLICY = Policy(name="cron")  # apart from incidents and the fleet cap, which have causes of their own
CRON_ROW_EDIT = "row-edit"  # the event for a change of `blockUntilTimestamp` that the cron does not make
# The shadow follows these commands without logging them.
_PENALTY_ENDING_COMMANDS = (EventType.UNBLOCK, EventType.UNBLOCK_ALL, EventType.EXEMPT, EventType.RETIRE)


type _Scope = tuple[str, int | None]  # a filler and a chain id


class Cause(StrEnum):
    NEVER_FILLED_ORDERS = auto()
    UNTIMED_FILLS = auto()
    UNSCORED_ORDERS = auto()
    ADDRESS_OWNER = auto()
    NOT_EVALUATED = auto()
    PENDING_LOAD = auto()
    FLEET_CAP = auto()
    INCIDENT = auto()
    EARLIER_DIFFERENCE = auto()
    POLICY_SETTING = auto()
    RUN_TIMING = auto()
    OPERATOR_COMMAND = auto()
    REVOCATION = auto()
    LIVE_HANDLER = auto()
    UNKNOWN = auto()


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    """Why the two deciders treated a filler differently at one time."""

    at: int
    filler: str
    cause: Cause
    detail: str = ""
    chain_id: int | None = None

    def __post_init__(self) -> None:
        redact_fields(self, "detail")


class BlockPair(Struct, frozen=True, kw_only=True):
    """One scope's overlapping blocks. Either side may have none, or several."""

    filler: str
    chain_id: int | None
    start: int
    end: int
    enforced: BlockSpans
    shadow: BlockSpans
    diagnosis: Diagnosis | None  # None if the two sides agree


def get_tolerance_seconds(policy: Policy, *, is_cron: bool) -> int:
    """Two deciders that see the same orders may start the same block up to one period apart."""
    return max(policy.period_seconds, CRON_POLICY.period_seconds if is_cron else 0)


def are_spans_equivalent(first: BlockSpans, second: BlockSpans, tolerance_seconds: int) -> bool:
    """Whether the blocks have equal durations, and starts less than `tolerance_seconds` apart."""
    return len(first) == len(second) and all(
        abs(start - other_start) < tolerance_seconds and end - start == other_end - other_start
        for (start, end), (other_start, other_end) in zip(first, second, strict=True)
    )


def pair_blocks(
    enforced_events: Sequence[AuditEvent],
    shadow_events: Sequence[AuditEvent],
    diagnoses: Iterable[Diagnosis],
    tolerance_seconds: int,
) -> Iterator[BlockPair]:
    """Both logs are oldest first."""
    commands = [event for event in enforced_events if event.event in _PENALTY_ENDING_COMMANDS]
    enforced_spans = _build_spans(enforced_events)
    shadow_spans = _build_spans(sorted([*shadow_events, *commands], key=attrgetter("at")))
    diagnoses_by_scope: defaultdict[_Scope, list[Diagnosis]] = defaultdict(list)
    for diagnosis in (*_diagnose_events([*enforced_events, *shadow_events]), *diagnoses):
        diagnoses_by_scope[diagnosis.filler, diagnosis.chain_id].append(diagnosis)
    for scope in enforced_spans.keys() | shadow_spans.keys():
        filler, chain_id = scope
        for start, end in _merge_spans([*enforced_spans[scope], *shadow_spans[scope]]):
            enforced, shadow = (
                tuple(span for span in spans[scope] if start <= span[0] < end)
                for spans in (enforced_spans, shadow_spans)
            )
            is_agreed = are_spans_equivalent(enforced, shadow, tolerance_seconds) or (
                # One command ended both, so the durations differ by the offset between the runs.
                len(enforced) == len(shadow) == 1
                and enforced[0][1] == shadow[0][1]
                and abs(enforced[0][0] - shadow[0][0]) < tolerance_seconds
            )
            yield BlockPair(
                filler=filler,
                chain_id=chain_id,
                start=start,
                end=end,
                enforced=enforced,
                shadow=shadow,
                diagnosis=None
                if is_agreed
                else _select_diagnosis(diagnoses_by_scope[scope], start, end)
                or Diagnosis(start, filler, Cause.UNKNOWN),
            )


def _build_spans(events: Iterable[AuditEvent]) -> defaultdict[_Scope, BlockSpans]:
    spans: defaultdict[_Scope, BlockSpans] = defaultdict(tuple)
    for event in events:
        if event.event == EventType.UNBLOCK_ALL:
            spans |= {scope: truncate_spans(spans[scope], event.at) for scope in spans}
        elif (filler := event.filler) and event.after and event.event != EventType.CHAIN_FAILURE:
            chain_ids = {event.chain_id}
            if event.chain_id is None and event.event in _PENALTY_ENDING_COMMANDS:
                chain_ids |= {chain_id for owner, chain_id in spans if owner == filler}
            for chain_id in chain_ids:
                state = event.after if chain_id == event.chain_id else get_scope_state(event.after, chain_id)
                spans[filler, chain_id] = (
                    add_span(spans[filler, chain_id], event.at, state.blocked_until)
                    # The cron has no retirement, so any end in its row is a block's.
                    if (state.blocked_until if event.by == CRON_ACTOR else state.penalty_until) > event.at
                    else truncate_spans(spans[filler, chain_id], event.at)
                )
    return spans


def _merge_spans(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _diagnose_events(events: Iterable[AuditEvent]) -> Iterator[Diagnosis]:
    """The causes that an event states by itself."""
    for event in events:
        if not (filler := event.filler):
            continue
        diagnose = partial(Diagnosis, event.at, filler, chain_id=event.chain_id)
        if event.event == EventType.REVOKE and event.cause is RevocationCause.INCIDENT:
            yield diagnose(Cause.INCIDENT, "the block was revoked")
        elif event.event == EventType.REVOKE:
            yield diagnose(Cause.REVOCATION, event.cause or "")
        elif event.by == LIVE_ACTOR:
            yield diagnose(Cause.LIVE_HANDLER)
        elif event.event == CRON_ROW_EDIT:
            yield diagnose(Cause.OPERATOR_COMMAND, "the cron's row was edited")
        elif event.event == EventType.BLOCK and not event.details and event.by != CRON_ACTOR:
            yield diagnose(Cause.OPERATOR_COMMAND, f"block by {event.by}")


def _select_diagnosis(diagnoses: Iterable[Diagnosis], start: int, end: int) -> Diagnosis | None:
    """The earliest in the span. A live block is the cause only if no sweep found another."""
    return min(
        (diagnosis for diagnosis in diagnoses if start <= diagnosis.at <= end),
        key=lambda diagnosis: (diagnosis.cause is Cause.LIVE_HANDLER, diagnosis.at),
        default=None,
    )
