"""The document that a run returns. Filler ids appear in it without their credentials."""

from collections.abc import Mapping, Sequence
from enum import StrEnum, auto

from msgspec import Struct, field
from msgspec.structs import replace

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import format_display_name, format_display_names
from fadebreaker.common.timestamps import HOUR, YEAR
from fadebreaker.domain.controls import FleetControls, Incident, Stop
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.probation import get_probation_state, is_on_probation
from fadebreaker.domain.decisions.scopes import list_blocked_chains
from fadebreaker.domain.decisions.state import FillerState
from fadebreaker.domain.decisions.transitions import Action, Reason
from fadebreaker.domain.events import DecisionDetails
from fadebreaker.domain.health import Health
from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.services.audit_text import describe_decision
from fadebreaker.services.records import FillerRecord
from fadebreaker.services.sweep.plan import LOGGED, FillerDecision


class RunStatus(StrEnum):
    STORED = auto()
    DRY_RUN = auto()
    STOPPED = auto()
    INTERRUPTED = auto()
    SKIPPED = auto()


class ChainReport(Struct, frozen=True, kw_only=True):
    """A filler's orders on one chain, among those in its fade rate."""

    chain_id: int | None
    fade_count: int = field(name="fades")
    order_count: int = field(name="orders")


class ChainBlockReport(Struct, frozen=True, kw_only=True):
    chain_id: int | None
    blocked_until: int
    level: int


class FillerReport(Struct, frozen=True, kw_only=True, omit_defaults=True, rename=EXTERNAL_NAMES):
    filler: str
    name: str | None
    action: Action
    would: Action | None = None  # what was decided but not stored
    reason: str
    reason_code: Reason | None = None  # None if `reason` is a stored note
    blocked_until: int
    penalty_until: int = 0
    maintenance_until: int = 0
    is_retired: bool = field(name="retired", default=False)
    level: int
    previous_level: int
    clean_runs: int
    fade_rate: float | None
    during_block_rate: float | None
    chronic_rate: float | None
    order_count: int
    fade_count: int
    fades_until_block: int | None
    watchlist: bool
    saturated_addresses: int = 0
    exempt_until: int = 0
    is_on_probation: bool = False
    probation_score: float | None = None
    chains: list[ChainReport]
    chain_blocks: list[ChainBlockReport]  # those in force


class Disagreement(Struct, frozen=True, kw_only=True):
    filler: str
    name: str | None = None
    chain_id: int | None = None  # None: the whole filler
    enforced_blocked_until: int
    shadow_blocked_until: int


class ShadowReport(Struct, frozen=True, kw_only=True):
    policy: str
    disagreements: Sequence[Disagreement] = ()
    incidents: Sequence[Incident] = ()  # those that only the shadow policy applies
    error: str | None = None


class Interruption(Struct, frozen=True, kw_only=True):
    events: list[str]  # the latest that changed the controls, oldest first
    unstored_count: int


class RunReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    now: int
    policy: str
    outcome: RunStatus
    note: str = ""
    stop: Stop | None = None
    interruption: Interruption | None = None
    last_run: int | None = None  # only in a skipped run
    fillers: list[FillerReport]
    counts: OrderCounts
    health: Health | None = None
    bad_state_rows: int = 0
    warnings: Sequence[str] = ()
    shadow: ShadowReport | None = None
    incidents: Sequence[Incident]  # those that overlap the window and are not dismissed
    revoked: Sequence[str] = ()  # the fillers for which this run revoked a block
    fillers_omitted: int = 0  # from `fillers`, in the response of a Lambda function


def build_filler_reports(
    stored: Sequence[FillerDecision],
    unstored: Sequence[FillerDecision],
    now: int,
    policy: Policy,
    *,
    hypothetical: bool = False,
) -> list[FillerReport]:
    """Most notable first. Only a `hypothetical` report, as of a dry run, shows unstored decisions as made."""
    names = format_display_names(decision.filler for decision in [*stored, *unstored])
    reports = [build_filler_report(decision, names[decision.filler], now, policy) for decision in stored]
    for decision in unstored:
        report = build_filler_report(decision, names[decision.filler], now, policy)
        if not hypothetical:
            unchanged = build_filler_report(
                replace(decision, state=decision.before), report.filler, now, policy
            )
            details = decision.details
            is_pending = decision.action in LOGGED or decision.action is Action.WITHHELD
            report = replace(
                unchanged,
                action=Action.KEEP if unchanged.penalty_until else Action.NONE,
                fades_until_block=0 if decision.action is Action.BLOCK else report.fades_until_block,
                would=decision.action if is_pending else None,
                reason=describe_decision(details, decision.state, policy, stored=False)
                if is_pending and details
                else report.reason,
            )
        reports.append(report)
    return sorted(reports, key=get_report_sort_key)


def list_revoked_fillers(decisions: Sequence[FillerDecision]) -> list[str]:
    fillers = [decision.filler for decision in decisions if decision.is_revoked]
    names = format_display_names(decision.filler for decision in decisions) if fillers else {}
    return sorted(names[filler] for filler in fillers)


def get_report_sort_key(report: FillerReport) -> tuple[object, ...]:
    has_change = report.would is not None or report.action not in (Action.NONE, Action.KEEP)
    return (
        not report.penalty_until,
        not report.chain_blocks,
        not has_change,
        not report.watchlist,
        -(report.fade_rate or 0),
        report.filler,
    )


def build_filler_report(decision: FillerDecision, display_id: str, now: int, policy: Policy) -> FillerReport:
    state, details = decision.state, decision.details
    blocked = state.is_blocked(now)
    return FillerReport(
        filler=display_id,
        name=decision.name or None,
        action=decision.action if details or blocked else Action.NONE,
        reason=decision.note
        or (describe_decision(details, state, policy) if details else "no orders in its window"),
        reason_code=details.reason if details and not decision.note else None,
        blocked_until=state.enforced_until if state.enforced_until > now else 0,
        penalty_until=state.penalty_until if blocked else 0,
        maintenance_until=state.maintenance_until if state.maintenance_until > now else 0,
        is_retired=state.is_retired,
        level=state.level,
        previous_level=decision.before.level,
        clean_runs=state.clean_runs,
        fade_rate=details.scores.fade_rate if details else None,
        during_block_rate=details.scores.in_flight_rate if details else None,
        chronic_rate=details.watchlist_stats.chronic_rate if details else None,
        order_count=details.scores.order_count if details else 0,
        fade_count=details.scores.fade_count if details else 0,
        fades_until_block=decision.fades_until_block,
        watchlist=details.watchlist_stats.is_watchlisted if details else False,
        saturated_addresses=details.watchlist_stats.saturated_address_count if details else 0,
        exempt_until=state.exempt_until,
        is_on_probation=is_on_probation(state.probation, policy),
        probation_score=get_probation_state(state).score if policy.probation else None,
        chains=build_chain_reports(details),
        chain_blocks=build_chain_block_reports(state, now),
    )


def build_chain_block_reports(state: FillerState, now: int) -> list[ChainBlockReport]:
    return [
        ChainBlockReport(chain_id=chain.chain_id, blocked_until=chain.blocked_until, level=chain.level)
        for chain in list_blocked_chains(state, now)
    ]


def build_chain_reports(details: DecisionDetails | None) -> list[ChainReport]:
    return [
        ChainReport(chain_id=chain_id or None, fade_count=fade_count, order_count=order_count)
        for chain_id, fade_count, order_count in (details.chains if details else ())
    ]


def compare_with_shadow(
    enforced: Mapping[str, FillerState],
    shadow: Mapping[str, FillerState],
    *,
    enforced_policy: Policy,
    shadow_policy: Policy,
    records: Mapping[str, FillerRecord],
    controls: FleetControls,
    now: int,
) -> ShadowReport:
    incidents = controls.list_applied_incidents(shadow_policy, now - shadow_policy.window_seconds)
    enforced_until, shadow_until = (
        {
            (filler, scope.chain_id or 0): scope.blocked_until
            for filler, state in states.items()
            for scope in (state, *state.chains)
            if scope.is_blocked(now)
        }
        for states in (enforced, shadow)
    )
    names = format_display_names(enforced.keys() | shadow.keys())
    return ShadowReport(
        policy=shadow_policy.name,
        incidents=() if enforced_policy.incident_detection else incidents,
        disagreements=[
            Disagreement(
                filler=names[filler],
                name=records.get(filler, FillerRecord()).name or None,
                chain_id=chain_id or None,
                enforced_blocked_until=enforced_until.get((filler, chain_id), 0),
                shadow_blocked_until=shadow_until.get((filler, chain_id), 0),
            )
            for filler, chain_id in sorted(enforced_until.keys() ^ shadow_until.keys())
            if not (filler in records and records[filler].state.is_retired)
        ],
    )


def list_invalid_records(records: Mapping[str, FillerRecord], now: int) -> list[str]:
    messages = []
    for filler, record in records.items():
        state = record.state
        errors = [f"{name} is unreadable and counts as 0" for name in record.unreadable]
        if (latest := max(state.last_evaluated_at, state.penalty_until, state.window_start)) > now + YEAR:
            errors.append(f"a stored time, {latest}, is more than a year ahead")
        elif state.last_evaluated_at > now + HOUR:
            errors.append("its last evaluation time is in the future, so runs skip it")
        if errors:
            messages.append(f"{format_display_name(filler)}: {'; '.join(errors)}")
    return sorted(messages)
