"""A whole backtest: several policies, and optionally a grid search, over one set of orders."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.backtest.bands import Band
from fadebreaker.backtest.grid_search import VariantResult
from fadebreaker.backtest.history import History, InvalidHistoryError
from fadebreaker.backtest.replay import list_run_times
from fadebreaker.backtest.sampling import Series
from fadebreaker.backtest.statistics import Delivery, PolicyResult, measure_policy
from fadebreaker.common.redaction import escape_control_characters, format_display_names
from fadebreaker.domain.decisions.policy import Policy
lazy from fadebreaker.services.history.reader import HistoryCoverage

MAX_DISPLAYED_FILLER_COUNT = 40
MAX_FILLER_RUN_COUNT = 300_000_000


class BacktestResult(Struct, frozen=True, kw_only=True):
    delivery: Delivery
    policies: list[PolicyResult]
    variant_results: list[VariantResult]
    displayed_fillers: list[str]  # those in the tables and charts
    rates: dict[str, dict[str, Series]]  # by policy, then by displayed filler
    history: HistoryCoverage | None = None  # if the orders are the breaker's own
    notes: Sequence[str] = ()
    excuse_count: int = 0  # the operators' excuses that were applied

    def build_document(self) -> dict[str, object]:
        return {
            "delivery": self.delivery,
            "policies": self.policies,
            "sweep": self.variant_results,
            "history": self.history,
            "notes": self.notes,
        }


def deduplicate_policy_names(policies: Iterable[Policy]) -> list[Policy]:
    """Return the policies with printable names, and a number appended to a repeated name."""
    by_name: dict[str, Policy] = {}
    for policy in policies:
        name, number = escape_control_characters(policy.name), 1
        while name in by_name:
            number += 1
            name = f"{escape_control_characters(policy.name)} ({number})"
        by_name[name] = replace(policy, name=name)
    return list(by_name.values())


def index_histories(histories: Sequence[History], policies: Sequence[Policy]) -> dict[str, History]:
    """Validate each policy's history, and return them by the policies' names."""
    for history, policy in zip(histories, policies, strict=True):
        _validate_history(history, policy)
    return {policy.name: history for history, policy in zip(histories, policies, strict=True)}


def _validate_history(history: History, policy: Policy) -> None:
    counts = history.counts
    if not counts.read:
        raise InvalidHistoryError("holds no orders")
    if not counts.scored:
        causes = {
            "from addresses that the fillers file does not list": counts.unattributed,
            f"excluded by {policy.name} (order type, chain, token, status, or no quote id or filler)": (
                counts.excluded
            ),
            "still open": counts.pending,
        }
        summary = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
        raise InvalidHistoryError(f"no order can be replayed: {summary}")
    filler_count, run_count = len(history.totals), len(list_run_times(history, policy))
    if filler_count * run_count > MAX_FILLER_RUN_COUNT:
        raise InvalidHistoryError(
            f"{filler_count:,} fillers over {run_count:,} runs exceed the limit of "
            f"{MAX_FILLER_RUN_COUNT:,} filler-runs; replay a shorter span, "
            "or group addresses in a fillers file"
        )


def select_displayed_fillers(history: History, limit: int) -> list[str]:
    """Select up to `limit` fillers, taking from each band in turn the one with the most fades."""
    by_band: dict[Band, list[str]] = {band: [] for band in Band}
    for filler in sorted(history.totals, key=lambda filler: -history.totals[filler].fade_count):
        by_band[history.get_band(filler)].append(filler)
    return list(filter(None, chain.from_iterable(zip_longest(*by_band.values()))))[:limit]


def run_backtest(
    histories: Mapping[str, History],
    policies: Sequence[Policy],
    delivery: Delivery,
    *,
    variant_results: Sequence[VariantResult] = (),
    with_rates: bool = False,
) -> BacktestResult:
    first_history = histories[policies[0].name]
    displayed, names = (
        select_displayed_fillers(first_history, MAX_DISPLAYED_FILLER_COUNT),
        format_display_names(first_history.totals),
    )
    measured = [
        measure_policy(histories[policy.name], policy, delivery, displayed if with_rates else ())
        for policy in policies
    ]
    return BacktestResult(
        delivery=delivery,
        policies=[result for result, _ in measured],
        variant_results=list(variant_results),
        displayed_fillers=[names[filler] for filler in displayed],
        rates={result.policy: rates for result, rates in measured},
    )
