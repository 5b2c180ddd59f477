"""The text of `excuse`."""

from collections.abc import Iterator

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.presentation.phrases import (
    describe_excuse,
    describe_state_change,
    format_list,
    set_message,
)
from fadebreaker.services.audit_text import describe_incident, format_scope
from fadebreaker.services.commands.excuse import (
    ExcuseAddedResponse,
    ExcuseListResponse,
    ExcuseWithdrawnResponse,
)


def render_excuses(response: ExcuseListResponse) -> ExcuseListResponse:
    if isinstance(response, ExcuseAddedResponse):
        return set_message(response, _describe_excuse_added(response), is_preview=response.is_preview)
    if isinstance(response, ExcuseWithdrawnResponse):
        return _render_excuse_withdrawn(response)
    return _render_excuse_list(response)


def _render_excuse_list(response: ExcuseListResponse) -> ExcuseListResponse:
    applied_ids = {excuse.id for excuse in response.excuses}
    lines = [
        *(
            f"operator  {describe_excuse(excuse)}"
            for excuse in response.excuses
            if excuse.origin == "operator"
        ),
        *(
            f"detector  {describe_incident(incident)}"
            + (
                ""
                if incident.dismissed or incident.id in applied_ids
                else " (only a shadow policy applies it)"
            )
            for incident in response.incidents
        ),
    ]
    return set_message(response, lines or ["No excuses and no incidents."])


def _describe_excuse_added(response: ExcuseAddedResponse) -> Iterator[str]:
    excuse = next(excuse for excuse in response.excuses if excuse.id == response.id)
    if response.is_preview:
        yield f"Would add {describe_excuse(excuse)}."
    else:
        yield f"Added {describe_excuse(excuse)}. Its fades no longer count; clean fills still do."
    verb = "Would revoke" if response.is_preview else "Revoked"
    for change in response.revoked:
        effects = describe_state_change(change.before, change.after, response.now)
        label = format_scope(format_filler_label(change.filler, change.name), change.chain_id)
        yield f"{verb} a block of {label}: {effects or 'its scoring window is restored'}."
    if not response.revoked:
        yield f"{verb} no block."
    if response.still_blocked:
        yield f"Still blocked, manually or for other fades: {format_list(response.still_blocked)}."
    if response.without_evidence:
        yield (
            "Left unchanged, because the block is too old to revoke, or predates release 0.3.0: "
            f"{format_list(response.without_evidence)}. Use `unblock` with --level if it was wrong."
        )
    if response.unmatched_order_ids:
        yield (
            f"Warning: no known fade matches {format_list(response.unmatched_order_ids)}. "
            "The id may be mistyped, or its order may be clean, too old or newer than the last run's data."
        )
        if not response.is_preview:
            yield (
                "The excuse is stored, and applies if such a fade loads later. "
                f"`excuse --withdraw {response.id}` removes the whole excuse."
            )


def _render_excuse_withdrawn(response: ExcuseWithdrawnResponse) -> ExcuseWithdrawnResponse:
    if any(incident.id == response.withdrawn for incident in response.incidents):
        verb, effect = (
            "Would dismiss" if response.is_preview else "Dismissed",
            ", and it is not detected again",
        )
        action = f"{verb} incident {response.withdrawn}"
    else:
        action, effect = (
            f"{'Would withdraw' if response.is_preview else 'Withdrew'} excuse {response.withdrawn}",
            "",
        )
    lines = [f"{action}. Its fades then count again{effect}."]
    for change in response.reinstated:
        effects = describe_state_change(change.before, change.after, response.now)
        label = format_scope(format_filler_label(change.filler, change.name), change.chain_id)
        verb = "Would reinstate" if response.is_preview else "Reinstated"
        lines.append(f"{verb} a block of {label}: {effects or 'its scoring window is restored'}.")
    return set_message(response, lines, is_preview=response.is_preview)
