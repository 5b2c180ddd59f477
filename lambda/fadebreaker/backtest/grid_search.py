"""A grid search: every combination of some settings, each replayed in a worker process."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
lazy from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from msgspec import Struct

from fadebreaker.backtest.bands import Band
from fadebreaker.backtest.history import History
from fadebreaker.backtest.statistics import Delivery, GroupResult, measure_policy
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.config.policy_loader import make_policy
from fadebreaker.domain.decisions.policy import Policy

MAX_VARIANT_COUNT = 1000

type Setting = bool | int | float | str
type _Totals = tuple[GroupResult, dict[Band, GroupResult]]
type Progress = Callable[[Iterator[_Totals]], Iterable[_Totals]]


class Variant(Struct, frozen=True):
    policy: Policy  # keeps the name of the policy that it varies
    varied: dict[str, Setting]


class VariantResult(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    policy: str
    varied: dict[str, Setting]
    is_pareto_optimal: bool
    totals: GroupResult
    bands: dict[Band, GroupResult]


def format_setting(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(str, sorted(value)))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_settings(settings: Mapping[str, object]) -> str:
    return escape_control_characters(
        ", ".join(f"{key}={format_setting(value)}" for key, value in settings.items())
    )


def build_variants(policies: Sequence[Policy], axes: Mapping[str, Sequence[Setting]]) -> list[Variant]:
    if not axes:
        return []
    for key in ("name", "based_on", "excluded_chains", "permissioned_tokens"):
        if key in axes:
            raise InvalidInputError(f"{key} cannot be varied; give each choice as a policy of its own")
    if (count := len(policies) * prod(map(len, axes.values()))) > MAX_VARIANT_COUNT:
        raise InvalidInputError(f"{count:,} combinations to replay; the limit is {MAX_VARIANT_COUNT:,}")
    variants = []
    for base, values in product(policies, product(*axes.values())):
        varied = dict(zip(axes, values, strict=True))
        try:
            variants.append(Variant(make_policy(varied, base=base), varied))
        except InvalidInputError as error:
            raise InvalidInputError(
                f"{escape_control_characters(base.name)} with {format_settings(varied)}: {error}"
            ) from None
    return variants


def run_grid_search(
    histories: Mapping[str, History],
    variants: Sequence[Variant],
    delivery: Delivery,
    *,
    jobs: int | None = None,
    progress: Progress = iter,
) -> list[VariantResult]:
    """`histories` holds one for each policy name. `progress` wraps the iterator of results."""
    worker_count = min(jobs or os.process_cpu_count() or 1, len(variants))
    pool = ProcessPoolExecutor(worker_count, initializer=_initialize_worker, initargs=(histories, delivery))
    try:
        results = list(progress(pool.map(_measure_variant, [variant.policy for variant in variants])))
    except BrokenProcessPool:
        raise ServiceUnavailableError(
            "a worker process was terminated, possibly for lack of memory; lower --jobs"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
    flags = mark_pareto_optimal(
        [(totals.allowed_fade_count, totals.honest_lost_fill_count) for totals, _ in results]
    )
    return [
        VariantResult(
            policy=variant.policy.name,
            varied=variant.varied,
            is_pareto_optimal=flag,
            totals=totals,
            bands=bands,
        )
        for variant, (totals, bands), flag in zip(variants, results, flags, strict=True)
    ]


def mark_pareto_optimal(costs: Sequence[tuple[int, int]]) -> list[bool]:
    """One pair of costs dominates another if it is lower in one and no higher in the other."""
    return [
        not any(other != cost and other[0] <= cost[0] and other[1] <= cost[1] for other in costs)
        for cost in costs
    ]


# Set once in each worker, so that the orders are not sent again with every task.
_worker_input: tuple[Mapping[str, History], Delivery]


def _initialize_worker(histories: Mapping[str, History], delivery: Delivery) -> None:
    global _worker_input
    _worker_input = histories, delivery
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # on Ctrl-C, end at once and without a traceback


def _measure_variant(policy: Policy) -> _Totals:
    histories, delivery = _worker_input
    result, _ = measure_policy(histories[policy.name], policy, delivery)
    return result.totals, result.bands
