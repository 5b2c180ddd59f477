"""`resume`."""

from msgspec.structs import replace

from fadebreaker.common.redaction import format_display_names
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.domain.events import EventType
from fadebreaker.services.audit_text import describe_decision
from fadebreaker.services.commands.base import Request, Response
from fadebreaker.services.commands.mutations import update_controls
from fadebreaker.services.context import AppContext
from fadebreaker.services.preview import preview_decisions


class ResumeRequest(Request, frozen=True, kw_only=True):
    @property
    def changes_state(self) -> bool:
        return True


class ResumeResponse(Response, frozen=True, kw_only=True):
    stopped: bool = False
    was_stopped: bool
    orders_read_at: int | None
    would_block: list[str] | None
    would_extend: list[str] | None
    would_withhold: list[str] | None
    reasons: dict[str, str]


def resume_enforcement(request: ResumeRequest, context: AppContext) -> ResumeResponse:
    fleet_record = context.store.get_fleet_record()
    if was_stopped := fleet_record.controls.stop is not None:
        controls, _ = update_controls(
            context, request, EventType.RESUME, lambda controls, _: replace(controls, stop=None)
        )
        fleet_record = replace(fleet_record, controls=controls)
    now, policy, last_run = context.clock(), context.get_policy(fleet_record), fleet_record.last_run
    decisions = [
        decision
        for decision in preview_decisions(context, fleet_record, context.store.list_records(), now)
        if decision.action in (Action.BLOCK, Action.EXTEND, Action.WITHHELD)
    ]
    names = format_display_names(decision.filler for decision in decisions)
    # A run from before the stop says nothing about the orders since then.
    orders_read_at = last_run.at if last_run and (last_run.stopped or not was_stopped) else None

    def list_names(action: Action) -> list[str] | None:
        if orders_read_at is None and not decisions:
            return None
        return [names[decision.filler] for decision in decisions if decision.action is action]

    return ResumeResponse(
        now=now,
        was_stopped=was_stopped,
        orders_read_at=orders_read_at,
        would_block=list_names(Action.BLOCK),
        would_extend=list_names(Action.EXTEND),
        would_withhold=list_names(Action.WITHHELD),
        reasons={
            names[decision.filler]: describe_decision(decision.details, decision.state, policy, stored=False)
            for decision in decisions
            if decision.details
        },
    )
