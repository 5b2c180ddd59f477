"""The text fields of `status`."""

from collections.abc import Iterator

from msgspec.structs import replace

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import (
    format_count,
    format_duration,
    format_relative_time,
)
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.presentation.health_warnings import list_health_warnings
from fadebreaker.presentation.messages.maintenance import describe_maintenance
from fadebreaker.presentation.phrases import (
    DRY_RUN_STACK_NOTICE,
    describe_excuse,
    describe_incident_status,
    format_list,
    set_message,
)
from fadebreaker.services.audit_text import format_scope
from fadebreaker.services.commands.status import StatusResponse


def render_status(response: StatusResponse) -> StatusResponse:
    now = response.now
    lines = [DRY_RUN_STACK_NOTICE] if response.is_dry_run_stack else []
    if stop := response.stop:
        lines.append(f"STOPPED by {stop.by} since {format_relative_time(stop.at, now)}: {stop.reason}")
    if response.last_run and response.health:
        loaded_through = response.health.loaded_through
        data = f"data through {format_relative_time(loaded_through, now)}" if loaded_through else "no data"
        policy = escape_control_characters(response.policy)
        lines.append(f"Policy {policy}. Last run {format_relative_time(response.last_run, now)}; {data}.")
    else:
        lines.append("No run has finished yet.")
    lines += map(describe_incident_status, response.incidents)
    lines += [f"In force: {describe_excuse(excuse)}" for excuse in response.excuses]
    lines += [describe_maintenance(summary, now) for summary in response.maintenance]
    if response.retired_count:
        lines.append(f"{format_count(response.retired_count, 'retired filler')}: see `status --retired`.")
    if names := list(
        dict.fromkeys(
            f"{format_scope(format_filler_label(revocation.filler, revocation.name), revocation.chain_id)} "
            f"({revocation.cause})"
            for revocation in response.revocations
        )
    ):
        lines.append(f"Blocks revoked in the last 24 h: {format_list(names)}. See `log --event revoke`.")
    return set_message(replace(response, warnings=list(_iterate_warnings(response))), lines)


def _iterate_warnings(response: StatusResponse) -> Iterator[str]:
    if response.last_run_age is not None and response.last_run_age > response.settings.silence_seconds:
        yield f"no run has finished for {format_duration(response.last_run_age)}"
    if response.health and response.counts:
        yield from list_health_warnings(response.health, response.counts, response.settings)
    yield from response.warnings
