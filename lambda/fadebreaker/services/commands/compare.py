"""`compare`. The enforced decider is the enforced policy or, on a dry-run stack, the cron."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import format_display_names
from fadebreaker.domain.decisions.block_spans import BlockSpans
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.transitions import ESCALATIONS
from fadebreaker.domain.events import EVENT_RETENTION_SECONDS, AuditEvent, EventType
from fadebreaker.services.commands.arguments import TimeValue, read_start_time
from fadebreaker.services.commands.base import Request, Response
from fadebreaker.services.comparison.pairing import (
    CRON_POLICY,
    BlockPair,
    Cause,
    Diagnosis,
    get_tolerance_seconds,
    pair_blocks,
)
from fadebreaker.services.context import AppContext
from fadebreaker.services.policy_changes import list_changed_settings
from fadebreaker.services.records import FillerRecord, LastRun


class CompareRequest(Request, frozen=True, kw_only=True):
    since: TimeValue = "7d"


class ComparisonEntry(Struct, frozen=True, kw_only=True):
    filler: str
    name: str | None
    chain_id: int | None  # None: the whole filler
    start: int
    end: int
    cause: str | None = None
    cause_code: Cause | None  # None if the deciders agreed
    detail: str
    enforced_seconds: int
    shadow_seconds: int


class Comparison(Response, frozen=True, kw_only=True):
    since: int
    is_dry_run_stack: bool
    enforced: str  # "cron", or a policy's name
    shadow: str
    agreed: list[ComparisonEntry]  # each list is newest first
    different_duration: list[ComparisonEntry]
    only_enforced: list[ComparisonEntry]
    only_shadow: list[ComparisonEntry]
    causes: dict[Cause, int]  # the number of differences with each, most frequent first


def _get_compared_run(context: AppContext) -> LastRun:
    """Return the last run, or raise if it had no second decider."""
    last_run = context.store.get_fleet_record().last_run
    if context.cron and not last_run:
        raise InvalidInputError(
            "compare: the dry run has not finished a run yet; start one with `run --stack`"
        )
    if not (last_run and context.shadow_store and (context.cron or last_run.shadow_policy)):
        raise InvalidInputError(
            "compare: the last run had no shadow to compare with; deploy shadow_policy or dry_run = true "
            "with this version, or give `run --state` the option --shadow POLICY"
        )
    return last_run


def compare_deciders(request: CompareRequest, context: AppContext) -> Comparison:
    """List the blocks that ended after `since`, or are still in force."""
    last_run, now, cron = _get_compared_run(context), context.clock(), context.cron
    assert context.shadow_store
    if (since := read_start_time("since", request.since, min(now, last_run.at))) > now:
        raise InvalidInputError(f"compare: --since, {format_timestamp(since)}, is in the future")
    enforced_policy = CRON_POLICY if cron else last_run.policy
    shadow_policy = last_run.shadow_policy or last_run.policy
    # No automatic block ends more than twice the longest duration after the event that last set its end.
    lookback_seconds = max(
        max(2 * policy.longest_block_seconds, policy.chain_max_block_seconds)
        for policy in (enforced_policy, shadow_policy)
    )
    started_at = last_run.first_run_at if cron else last_run.shadow_started_at
    read_from = max(since - lookback_seconds, started_at)
    reads = [
        context.start_read(partial(store.list_events, None, since=read_from, until=now))
        for store in (cron.recorded if cron else context.store, context.shadow_store)
    ]
    diagnoses = context.shadow_store.list_diagnoses(since=read_from)
    enforced_events, shadow_events = (read()[::-1] for read in reads)
    tolerance_seconds = get_tolerance_seconds(last_run.policy, is_cron=cron is not None)
    diagnoses += [
        Diagnosis(event.at, event.filler, Cause.RUN_TIMING, "the cron's next run has not been recorded yet")
        for event in shadow_events
        if cron
        and event.filler
        and not event.chain_id
        and event.event in ESCALATIONS
        and event.at > last_run.at - tolerance_seconds
    ]
    diagnoses += _diagnose_chain_blocks([*enforced_events, *shadow_events], enforced_policy, shadow_policy)
    pairs = [
        pair
        for pair in pair_blocks(enforced_events, shadow_events, diagnoses, tolerance_seconds)
        if pair.end > since
    ]
    names = format_display_names(pair.filler for pair in pairs)
    records = context.store.list_records() if pairs else {}
    entries: defaultdict[str, list[ComparisonEntry]] = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: (-pair.start, pair.filler, pair.chain_id or 0)):
        entries[_classify_pair(pair)].append(
            _build_entry(pair, names[pair.filler], records.get(pair.filler, FillerRecord()).name or None)
        )
    causes = Counter(sorted(pair.diagnosis.cause for pair in pairs if pair.diagnosis))
    # A state file that is no longer run keeps events past their retention.
    logged_from = min([now - EVENT_RETENTION_SECONDS, *(pair.start for pair in pairs)])
    since = max(since, started_at, logged_from)
    return Comparison(
        now=now,
        since=since,
        is_dry_run_stack=cron is not None,
        enforced=enforced_policy.name,
        shadow=shadow_policy.name,
        agreed=entries["agreed"],
        different_duration=entries["different_duration"],
        only_enforced=entries["only_enforced"],
        only_shadow=entries["only_shadow"],
        causes=dict(causes.most_common()),
    )


def _diagnose_chain_blocks(events: Sequence[AuditEvent], enforced: Policy, shadow: Policy) -> list[Diagnosis]:
    """Under equal settings, chain blocks differ because earlier blocks prevented different orders."""
    names = [name for name in list_changed_settings(enforced, shadow) if name.startswith("chain_")]
    cause = Cause.POLICY_SETTING if names else Cause.EARLIER_DIFFERENCE
    detail = "chain_blocks" if "chain_blocks" in names else ", ".join(names)
    return [
        Diagnosis(event.at, event.filler, cause, detail, event.chain_id)
        for event in events
        if event.filler and event.chain_id and event.details and event.event == EventType.BLOCK
    ]


def _classify_pair(pair: BlockPair) -> str:
    if pair.diagnosis is None:
        return "agreed"
    if pair.enforced and pair.shadow:
        return "different_duration"
    return "only_enforced" if pair.enforced else "only_shadow"


def _build_entry(pair: BlockPair, display_id: str, name: str | None) -> ComparisonEntry:
    diagnosis = pair.diagnosis
    return ComparisonEntry(
        filler=display_id,
        name=name,
        chain_id=pair.chain_id,
        start=pair.start,
        end=pair.end,
        detail=diagnosis.detail if diagnosis else "",
        cause_code=diagnosis.cause if diagnosis else None,
        enforced_seconds=_sum_durations(pair.enforced),
        shadow_seconds=_sum_durations(pair.shadow),
    )


def _sum_durations(spans: BlockSpans) -> int:
    return sum(end - start for start, end in spans)
