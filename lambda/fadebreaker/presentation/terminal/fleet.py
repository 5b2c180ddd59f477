"""The text that `run` and `status` print."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import (
    format_count,
    format_duration,
    format_percent,
    format_relative_time,
    format_timestamp,
)
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions.transitions import Reason
from fadebreaker.domain.orders.aggregation import OrderCounts
from fadebreaker.presentation.phrases import (
    describe_incident_status,
    format_chain_counts,
    format_list,
)
from fadebreaker.presentation.terminal.layout import format_table, join_paragraphs
from fadebreaker.services.audit_text import describe_incident, describe_single_chain, format_scope
from fadebreaker.services.sweep.report import Disagreement, FillerReport, RunReport, ShadowReport
lazy from fadebreaker.services.commands.status import StatusResponse

# The text of these reasons already names a single fading chain.
_REASONS_WITH_CHAIN = (Reason.FADE_RATE, Reason.IN_FLIGHT_RATE, Reason.FADE_RUN)


def format_run(report: RunReport) -> str:
    names = {filler.filler: filler.name for filler in report.fillers}
    revoked = [format_filler_label(filler, names.get(filler)) for filler in report.revoked]
    heading = [
        f"Run at {format_timestamp(report.now)} under the {escape_control_characters(report.policy)} policy.",
        report.note,
        *map(describe_incident_status, report.incidents),
        f"Revoked blocks of {format_list(revoked)}." if revoked else "",
    ]
    return join_paragraphs(
        [
            "\n".join(filter(None, heading)),
            *_format_fleet(report.fillers, report.now),
            _format_shadow_incidents(report.shadow),
            _format_shadow(report.shadow, report.now),
            _format_order_counts(report.counts),
            _format_warnings(report.warnings),
        ]
    )


def format_status(response: StatusResponse) -> str:
    return join_paragraphs(
        [
            response.message,
            _format_warnings(response.warnings),
            *_format_fleet(response.fillers, response.now),
            _format_shadow_incidents(response.shadow),
            _format_shadow(response.shadow, response.now, is_dry_run_stack=response.is_dry_run_stack),
        ]
    )


def format_retired(fillers: Sequence[FillerReport]) -> str:
    rows = [(_format_label(filler), _format_level(filler), filler.reason) for filler in fillers]
    return (
        format_table([f"RETIRED ({len(rows)})", "LEVEL", "REASON"], rows) if rows else "No filler is retired."
    )


def _format_warnings(warnings: Sequence[str]) -> str:
    return "\n".join(f"Warning: {warning}." for warning in warnings)


def _format_fleet(fillers: Sequence[FillerReport], now: int) -> Iterator[str]:
    chain_rows = [
        (
            _format_label(filler),
            str(block.chain_id),
            format_relative_time(block.blocked_until, now),
            str(block.level),
        )
        for filler in fillers
        for block in filler.chain_blocks
    ]
    if blocked := [filler for filler in fillers if filler.penalty_until]:
        rows: list[Sequence[str]] = [
            (
                _format_label(filler),
                format_relative_time(filler.penalty_until, now),
                _format_level(filler),
                _format_note(filler, now),
            )
            for filler in blocked
        ]
        yield format_table([f"BLOCKED ({len(rows)})", "UNTIL", "LEVEL", "REASON"], rows, color="red")
    else:
        yield f"No filler is blocked{' on every chain' if chain_rows else ''}."
    if in_maintenance := [filler for filler in fillers if filler.maintenance_until]:
        rows = [
            (_format_label(filler), format_relative_time(filler.maintenance_until, now))
            for filler in in_maintenance
        ]
        yield format_table([f"IN MAINTENANCE ({len(rows)})", "UNTIL"], rows, color="yellow")
    if chain_rows:
        header = [f"BLOCKED ON A CHAIN ({len(chain_rows)})", "CHAIN", "UNTIL", "LEVEL"]
        yield format_table(header, chain_rows, color="red")
    if unblocked := [filler for filler in fillers if not filler.blocked_until]:
        rows = [
            (
                _format_label(filler),
                f"{filler.fade_count}/{filler.order_count}",
                format_percent(filler.fade_rate),
                "-" if filler.fades_until_block is None else str(filler.fades_until_block),
                _format_level(filler),
                _format_note(filler, now),
            )
            for filler in unblocked
        ]
        header = [f"NOT BLOCKED ({len(rows)})", "FADES/ORDERS", "RATE", "TO BLOCK", "LEVEL", "NOTE"]
        yield format_table(header, rows, "<>>>", color="green")
    if watchlisted := [filler for filler in fillers if filler.watchlist]:
        watchlisted.sort(key=lambda filler: -(filler.chronic_rate or 0))
        rows = [(_format_label(filler), format_percent(filler.chronic_rate)) for filler in watchlisted]
        yield format_table(
            [f"WATCHLIST ({len(rows)}, never blocks)", "CHRONIC RATE"], rows, "<>", color="yellow"
        )


def _format_label(row: FillerReport | Disagreement) -> str:
    return format_filler_label(row.filler, row.name)


def _format_level(filler: FillerReport) -> str:
    return f"{filler.level}, probation" if filler.is_on_probation else str(filler.level)


def _format_note(filler: FillerReport, now: int) -> str:
    notes = ["" if filler.reason_code is Reason.WITHIN_THRESHOLD else filler.reason]
    if filler.exempt_until:
        is_permanent = filler.exempt_until == MAX_TIMESTAMP
        notes.insert(
            0, "EXEMPT" if is_permanent else f"EXEMPT for {format_duration(filler.exempt_until - now)}"
        )
    if len(filler.chains) > 1 and any(chain.fade_count for chain in filler.chains):
        if not (filler.blocked_until or filler.reason_code in _REASONS_WITH_CHAIN):
            notes.append(describe_single_chain([astuple(chain) for chain in filler.chains]))
        notes.append(format_chain_counts(filler.chains))
    if filler.saturated_addresses:
        notes.append("too many orders for a chronic rate")
    return "; ".join(filter(None, notes))


def _format_shadow_incidents(shadow: ShadowReport | None) -> str:
    if not shadow:
        return ""
    subject = f"Only the shadow policy, {escape_control_characters(shadow.policy)},"
    return "\n".join(f"{subject} excuses {describe_incident(incident)}" for incident in shadow.incidents)


def _format_shadow(shadow: ShadowReport | None, now: int, *, is_dry_run_stack: bool = False) -> str:
    if not shadow:
        return ""
    name = escape_control_characters(shadow.policy)
    subject = "The comparison with the cron" if is_dry_run_stack else f"The shadow policy, {name},"
    if shadow.error:
        return f"{subject} failed: {escape_control_characters(shadow.error)}"
    if not shadow.disagreements:
        return f"{'The cron' if is_dry_run_stack else subject} agrees on who is blocked."

    def format_block(until: int) -> str:
        return f"blocked until {format_relative_time(until, now)}" if until else "not blocked"

    rows = [
        (
            format_scope(_format_label(entry), entry.chain_id),
            format_block(entry.enforced_blocked_until),
            format_block(entry.shadow_blocked_until),
        )
        for entry in shadow.disagreements
    ]
    if is_dry_run_stack:
        return format_table([f"CRON DISAGREES ({len(rows)})", "CRON", "DRY RUN"], rows)
    return format_table([f"SHADOW DISAGREES ({len(rows)})", "ENFORCED", f"SHADOW ({name})"], rows)


def _format_order_counts(counts: OrderCounts) -> str:
    parts = (
        f"{count:,} {name.replace('_', ' ')}"
        for name in counts.__struct_fields__[1:]
        if (count := getattr(counts, name)) or name == "scored"
    )
    return f"Read {format_count(counts.read, 'order')}: {', '.join(parts)}."
