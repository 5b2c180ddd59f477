"""Replays one policy and counts what it did: per filler, per band and in all."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct

from fadebreaker.backtest.bands import Band
from fadebreaker.backtest.filler_replay import FillerReplay
from fadebreaker.backtest.history import History
from fadebreaker.backtest.recorded_replay import replay_recorded_history
from fadebreaker.backtest.replay import list_run_times, replay_history
from fadebreaker.backtest.sampling import Sampler, Series
from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.filler_names import format_filler_label
from fadebreaker.common.redaction import format_display_names
from fadebreaker.domain.controls import Incident
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.decisions.transitions import Action
from fadebreaker.domain.orders.aggregation import OrderCounts


class Delivery(Struct, frozen=True, kw_only=True):
    """How orders reach the breaker."""

    load_every: int | None = None
    live: bool = False


class ReplayStats(Struct, frozen=True, kw_only=True, rename=EXTERNAL_NAMES):
    order_count: int
    fade_count: int
    allowed_fade_count: int
    prevented_fade_count: int
    lost_fill_count: int
    honest_lost_fill_count: int
    block_count: int
    extension_count: int
    withheld_count: int
    decay_count: int
    decay_with_fade_count: int
    watchlist_hours: int
    saturated_hours: int
    # These two are not additive: a group has the mean of the first and the highest of the second.
    blocked_share: float
    longest_block_seconds: int


_ADDITIVE_FIELDS = [
    name for name in ReplayStats.__struct_fields__ if name not in ("blocked_share", "longest_block_seconds")
]


class ChainBlockSpan(Struct, frozen=True, kw_only=True):
    chain_id: int | None
    start: int
    end: int


class FillerResult(ReplayStats, frozen=True, kw_only=True):
    filler: str  # the display name
    name: str | None = None
    band: Band
    incident_fade_count: int  # the fades that the band and `fade_rate` leave out
    is_only_watchlisted: bool
    blocks: list[list[int]]
    chain_blocks: list[ChainBlockSpan]  # `block_count` and the durations describe only `blocks`

    @property
    def label(self) -> str:
        return format_filler_label(self.filler, self.name)

    @property
    def fade_rate(self) -> float:
        return (self.fade_count - self.incident_fade_count) / max(
            self.order_count - self.incident_fade_count, 1
        )


class GroupResult(ReplayStats, frozen=True, kw_only=True):
    filler_count: int


class RevocationRecord(Struct, frozen=True, kw_only=True):
    filler: str
    name: str | None
    chain_id: int | None  # None for blocks of the whole filler
    at: int
    revoked_blocks: list[int]  # when each revoked block or extension was decided


class PolicyResult(Struct, frozen=True, kw_only=True):
    policy: str
    settings: Policy  # as JSON, those that differ from the standard policy's
    start: int
    end: int
    counts: OrderCounts
    totals: GroupResult
    bands: dict[Band, GroupResult]
    fillers: list[FillerResult]
    incidents: list[Incident]
    revocations: list[RevocationRecord]


def measure_policy(
    history: History, policy: Policy, delivery: Delivery, traced_fillers: Collection[str] = ()
) -> tuple[PolicyResult, dict[str, Series]]:
    """Return the result, and the fade rates over time of `traced_fillers`, by display name."""
    sampler = Sampler(history, policy, traced_fillers)
    if history.known_times:
        replay = replay_recorded_history(history, policy, sampler.sample_fleet)
    else:
        replay = replay_history(
            history, policy, load_every=delivery.load_every, live=delivery.live, observer=sampler.sample_fleet
        )
    start, end = history.oldest_deadline, list_run_times(history, policy)[-1]
    names = format_display_names(history.totals)
    fillers = [
        _summarize_filler(filler_replay, history, names[filler_replay.filler], sampler, end)
        for filler_replay in replay.fillers
    ]
    revocations = [
        RevocationRecord(
            filler=names[filler_replay.filler],
            name=history.filler_names.get(filler_replay.filler),
            chain_id=chain_id,
            at=at,
            revoked_blocks=[block.at for block in revocation.revoked if block.before.chain_id == chain_id],
        )
        for filler_replay in replay.fillers
        for at, revocation in filler_replay.revocations
        for chain_id in dict.fromkeys(block.before.chain_id for block in revocation.revoked)
    ]
    result = PolicyResult(
        policy=policy.name,
        settings=policy,
        start=start,
        end=end,
        counts=history.counts,
        totals=_summarize_group(fillers),
        bands={
            band: _summarize_group([filler for filler in fillers if filler.band is band]) for band in Band
        },
        fillers=fillers,
        incidents=replay.incidents,
        revocations=sorted(revocations, key=lambda revocation: revocation.at),
    )
    return result, {
        names[filler_replay.filler]: sampler.list_rates(filler_replay)
        for filler_replay in replay.fillers
        if filler_replay.filler in traced_fillers
    }


def _summarize_filler(
    replay: FillerReplay, history: History, display_id: str, sampler: Sampler, end: int
) -> FillerResult:
    totals, band, start = (
        history.totals[replay.filler],
        history.get_band(replay.filler),
        history.oldest_deadline,
    )
    decisions = [decision for _, decision in replay.changes if decision.state.chain_id is None]
    actions = Counter(decision.action for decision in decisions)
    watchlist_hours = sampler.watchlist_hours[replay.filler]
    return FillerResult(
        filler=display_id,
        name=history.filler_names.get(replay.filler),
        band=band,
        incident_fade_count=history.incident_fade_counts[replay.filler],
        order_count=totals.order_count,
        fade_count=totals.fade_count,
        allowed_fade_count=replay.allowed_fade_count,
        prevented_fade_count=replay.prevented_fade_count,
        lost_fill_count=replay.lost_fill_count,
        honest_lost_fill_count=replay.lost_fill_count if band is Band.HONEST else 0,
        block_count=len(replay.blocks),
        extension_count=actions[Action.EXTEND],
        withheld_count=actions[Action.WITHHELD],
        decay_count=actions[Action.DECAY],
        decay_with_fade_count=sum(
            decision.action is Action.DECAY and decision.scores.new_fade_count > 0 for decision in decisions
        ),
        watchlist_hours=watchlist_hours,
        saturated_hours=sampler.saturated_hours[replay.filler],
        blocked_share=sum(min(until, end) - since for since, until in replay.blocks) / (end - start),
        longest_block_seconds=max((until - since for since, until in replay.blocks), default=0),
        is_only_watchlisted=watchlist_hours > 0 and not (replay.blocks or actions[Action.WITHHELD]),
        blocks=[list(span) for span in replay.blocks],
        chain_blocks=sorted(
            (
                ChainBlockSpan(chain_id=chain_id, start=since, end=until)
                for chain_id, spans in replay.chain_blocks.items()
                for since, until in spans
            ),
            key=lambda span: (span.start, span.chain_id),
        ),
    )


def _summarize_group(fillers: Sequence[FillerResult]) -> GroupResult:
    return GroupResult(
        filler_count=len(fillers),
        blocked_share=sum(filler.blocked_share for filler in fillers) / max(len(fillers), 1),
        longest_block_seconds=max((filler.longest_block_seconds for filler in fillers), default=0),
        **{name: sum(getattr(filler, name) for filler in fillers) for name in _ADDITIVE_FIELDS},
    )
