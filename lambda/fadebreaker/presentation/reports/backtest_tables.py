"""The paragraphs and tables of a backtest, which the terminal and the page both show."""

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from msgspec.structs import asdict

from fadebreaker.backtest.bands import BAND_LABELS, Band
from fadebreaker.backtest.grid_search import VariantResult, format_setting, format_settings
from fadebreaker.backtest.runner import BacktestResult
from fadebreaker.backtest.statistics import FillerResult, PolicyResult, ReplayStats
from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.formatting import format_count, format_duration, format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.domain.decisions.policy import BUILT_IN, Policy
from fadebreaker.presentation.reports.tables import (
    TextTable,
    format_chain,
    format_hours,
    format_minute,
    format_share,
)
from fadebreaker.services.audit_text import format_scope

MAX_LISTED_NAME_COUNT = 8
MAX_LISTED_REVOCATION_COUNT = 20
COLUMN_LEGEND = (
    "Allowed fades reached swappers. Lost fills are clean fills that a block prevented; they are honest when "
    "the filler fades up to 11% of its orders. Blocked is the share of the replayed time. In parentheses: "
    "the share of decays granted in a run that counted a fade."
)
GRID_SEARCH_LEGEND = (
    "Unbeaten: no other combination lowers fades allowed or honest fills lost without raising the other."
)


def _format_decays(stats: ReplayStats) -> str:
    return f"{stats.decay_count:,}" + (
        f" ({stats.decay_with_fade_count / stats.decay_count:.0%})" if stats.decay_count else ""
    )


_COLUMNS: dict[str, Callable[[ReplayStats], str]] = {
    "allowed": lambda stats: f"{stats.allowed_fade_count:,}",
    "prevented": lambda stats: f"{stats.prevented_fade_count:,}",
    "lost": lambda stats: f"{stats.lost_fill_count:,}",
    "blocked": lambda stats: format_share(stats.blocked_share),
    "longest": lambda stats: format_hours(stats.longest_block_seconds),
    "blocks": lambda stats: f"{stats.block_count:,}",
    "decays": _format_decays,
}


def _format_cells(stats: ReplayStats) -> list[str]:
    return [format_cell(stats) for format_cell in _COLUMNS.values()]


def describe_input(backtest: BacktestResult) -> list[str]:
    first, delivery = backtest.policies[0], backtest.delivery
    delivery_text = "An order is seen as soon as it finishes."
    if backtest.history:
        delivery_text = " ".join(["Each outcome is seen when the breaker learned it.", *backtest.notes])
    elif delivery.load_every:
        delivery_text = f"The warehouse loads every {format_duration(delivery.load_every)}."
    lines = [
        f"{format_count(first.totals.order_count, 'order')} "
        f"and {format_count(first.totals.fade_count, 'fade')} from "
        f"{format_count(first.totals.filler_count, 'filler')}, "
        f"{format_timestamp(first.start)} to {format_timestamp(first.end)}.",
        delivery_text + (" The live handler is on." if delivery.live else ""),
        f"Left out: {_describe_skipped_orders(first)}.",
    ]
    if backtest.excuse_count:
        excuses = format_count(backtest.excuse_count, "stored excuse")
        lines.append(f"Applied {excuses}; an excused fade is among the excluded orders.")
    return lines + [
        f"Left out under {result.policy}: {_describe_skipped_orders(result)}."
        for result in backtest.policies
        if result.counts != first.counts
    ]


def _describe_skipped_orders(result: PolicyResult) -> str:
    counts = result.counts
    if counts.scored == counts.read:
        return "nothing"
    return (
        f"{counts.excluded:,} excluded, {counts.unattributed:,} unattributed, {counts.pending:,} still open, "
        f"{format_count(counts.outside_window, 'duplicate')}"
    )


def describe_policy_changes(policy: Policy) -> str:
    """Return the settings that differ from the most similar built-in policy, or "" for a built-in policy."""
    if policy in BUILT_IN.values():
        return ""
    settings = {key: value for key, value in asdict(policy).items() if key != "name"}
    changes = {
        name: {key: value for key, value in settings.items() if value != getattr(base, key)}
        for name, base in BUILT_IN.items()
    }
    name = min(changes, key=lambda name: len(changes[name]))
    return f"{name} with {format_settings(changes[name])}" if changes[name] else f"the same as {name}"


def build_totals_table(backtest: BacktestResult) -> TextTable:
    header = ["policy", "fades allowed", "prevented", "honest fills lost", "all fills lost", "blocks"]
    get_counts = attrgetter(
        "allowed_fade_count",
        "prevented_fade_count",
        "honest_lost_fill_count",
        "lost_fill_count",
        "block_count",
    )
    rows = [
        [result.policy, *(f"{count:,}" for count in get_counts(result.totals)), _format_decays(result.totals)]
        for result in backtest.policies
    ]
    return TextTable([*header, "decays"], rows, "<>>>>>>")


def list_nonempty_bands(backtest: BacktestResult) -> list[Band]:
    return [band for band in Band if any(result.bands[band].filler_count for result in backtest.policies)]


def build_bands_table(backtest: BacktestResult) -> TextTable:
    rows = [
        ["" if index else BAND_LABELS[band], result.policy, f"{group.filler_count:,}", *_format_cells(group)]
        for band in list_nonempty_bands(backtest)
        for index, result in enumerate(backtest.policies)
        for group in [result.bands[band]]
    ]
    return TextTable(["fade rate", "policy", "fillers", *_COLUMNS], rows, "<<>" + ">" * len(_COLUMNS))


def sort_by_fade_rate(result: PolicyResult, names: Collection[str] | None = None) -> list[FillerResult]:
    fillers = (filler for filler in result.fillers if names is None or filler.filler in names)
    return sorted(fillers, key=attrgetter("fade_rate"), reverse=True)


def build_fillers_table(fillers: Iterable[FillerResult]) -> TextTable:
    rows = [
        [filler.label, f"{filler.order_count:,}", f"{filler.fade_rate:.1%}", *_format_cells(filler)]
        for filler in fillers
    ]
    return TextTable(["filler", "orders", "faded", *_COLUMNS], rows, "<>>" + ">" * len(_COLUMNS))


def build_chain_blocks_table(result: PolicyResult) -> TextTable:
    rows = [
        [
            filler.label,
            format_chain(span.chain_id),
            format_minute(span.start),
            format_duration(span.end - span.start),
        ]
        for filler in result.fillers
        for span in filler.chain_blocks
    ]
    return TextTable(["filler", "chain", "start (UTC)", "duration"], rows, "<<<>")


def describe_selection(backtest: BacktestResult) -> str:
    """Return "" if every filler is shown."""
    total = max(len(result.fillers) for result in backtest.policies)
    if total == len(backtest.displayed_fillers):
        return ""
    displayed_count = len(backtest.displayed_fillers)
    return f"Showing {displayed_count} of {total:,} fillers: from each band, those with the most fades."


def list_remarks(result: PolicyResult) -> list[str]:
    watched = {
        totals.label: totals.watchlist_hours for totals in result.fillers if totals.is_only_watchlisted
    }
    saturated = {totals.label: totals.saturated_hours for totals in result.fillers if totals.saturated_hours}
    lines = [
        f"On the watchlist but never above the threshold: {_format_hours_by_filler(watched)}.",
        f"With a saturated address: {_format_hours_by_filler(saturated)}.",
    ]
    if result.incidents or result.revocations:
        lines.append(describe_incidents(result))
    if result.totals.withheld_count:
        lines.append(f"The fleet cap withheld a block {format_count(result.totals.withheld_count, 'time')}.")
    return lines


def describe_incidents(result: PolicyResult) -> str:
    incidents = format_count(len(result.incidents), "incident")
    return f"{incidents} detected; {format_count(len(result.revocations), 'revocation')}."


def build_revocations_table(result: PolicyResult) -> TextTable:
    """List the first `MAX_LISTED_REVOCATION_COUNT`, and count the others."""
    rows = [
        [
            format_minute(revocation.at),
            format_minute(min(revocation.revoked_blocks)),
            f"{len(revocation.revoked_blocks):,}",
            format_scope(format_filler_label(revocation.filler, revocation.name), revocation.chain_id),
        ]
        for revocation in result.revocations[:MAX_LISTED_REVOCATION_COUNT]
    ]
    if omitted_count := len(result.revocations) - len(rows):
        rows.append([f"and {omitted_count:,} more", "", "", ""])
    return TextTable(["revoked (UTC)", "blocked since", "blocks and extensions", "filler"], rows, "<<><")


def _format_hours_by_filler(fillers: dict[str, int]) -> str:
    ranked = sorted(fillers, key=fillers.__getitem__, reverse=True)
    names = [f"{name} ({fillers[name]:,} h)" for name in ranked[:MAX_LISTED_NAME_COUNT]]
    more = f" and {len(ranked) - len(names):,} more" if len(ranked) > len(names) else ""
    return ", ".join(names) + more or "nobody"


def sort_by_cost(points: Iterable[VariantResult]) -> list[VariantResult]:
    return sorted(points, key=attrgetter("totals.allowed_fade_count", "totals.honest_lost_fill_count"))


def build_grid_search_table(points: Sequence[VariantResult]) -> TextTable:
    get_costs = attrgetter("allowed_fade_count", "honest_lost_fill_count", "lost_fill_count")
    rows = [
        [
            point.policy,
            *(escape_control_characters(format_setting(value)) for value in point.varied.values()),
            *(f"{cost:,}" for cost in get_costs(point.totals)),
            "unbeaten" if point.is_pareto_optimal else "",
        ]
        for point in sort_by_cost(points)
    ]
    header = ["policy", *points[0].varied, "fades allowed", "honest lost", "all lost", ""]
    return TextTable(header, rows, "<" + ">" * (len(header) - 2) + "<")
