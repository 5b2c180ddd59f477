"""Every number that a decision depends on. The defaults are the standard policy."""

from typing import Annotated

from msgspec import Meta, Struct

from fadebreaker.common.errors import InvalidSettingError
from fadebreaker.common.formatting import format_duration
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE

MAX_BLOCK_SECONDS = 90 * DAY
MIN_INTERVAL_SECONDS = 10 * MINUTE

Share = Annotated[float, Meta(gt=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=100_000)]
Seconds = Annotated[int, Meta(ge=0, le=14 * DAY)]
Points = Annotated[float, Meta(ge=0, le=1000)]
Step = Annotated[float, Meta(ge=0.001, le=1000)]
StrictBlockSeconds = Annotated[int, Meta(ge=MINUTE, le=32 * HOUR)]
Level = Annotated[int, Meta(ge=0, le=30)]
Address = Annotated[str, Meta(pattern="^0x[0-9a-fA-F]{40}$")]


class Policy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)] = "standard"

    # Which orders count
    excluded_chains: tuple[int, ...] = (5, 420, 8001, 421613)
    permissioned_tokens: tuple[Address, ...] = (
        "0x7712c34205737192402172409a8f7ccef8aa2aec",
        "0x14d60e7fdc0d71d8611742720e4c50e7a974020c",
    )
    window_seconds: Seconds = DAY
    window_orders: Count = 100

    # When to block, and for how long
    threshold: Annotated[float, Meta(gt=0, lt=1)] = 0.12
    prior_fades: Points = 1
    prior_orders: Annotated[float, Meta(gt=0, le=1000)] = 20
    base_block_seconds: Annotated[int, Meta(ge=MINUTE, le=14 * DAY)] = 15 * MINUTE
    max_level: Level = 7
    fleet_cap: Share = 2 / 3
    fade_run: Annotated[int, Meta(ge=0, le=1000)] = 0
    fade_run_block_seconds: StrictBlockSeconds = HOUR
    live_fade_run: Count = 3
    incident_detection: bool = True

    # Chain blocks
    chain_blocks: bool = False
    chain_score: Step = 9.5
    chain_block_seconds: StrictBlockSeconds = 4 * HOUR
    chain_max_block_seconds: StrictBlockSeconds = 20 * HOUR

    # Recovery
    lag_seconds: Seconds = 2 * HOUR
    clean_runs_per_decay: Count = 6
    any_order_recovers: bool = False

    # Probation
    probation: bool = False
    probation_score: Step = 2
    probation_extra_fades: Points = 1.1
    probation_block_seconds: StrictBlockSeconds = 8 * HOUR
    long_block_score: Step = 3.75
    long_block_seconds: StrictBlockSeconds = 32 * HOUR
    score_per_clean: Step = 0.16
    score_per_hour: Step = 1
    score_credit: Points = 10
    score_ceiling: Step = 4.75

    # Warnings and the watchlist, which never block
    watchlist_orders: Count = 10
    watchlist_rate: Share = 0.06
    fleet_fade_rate: Share = 0.3
    fleet_fade_orders: Count = 20
    unattributed_share: Share = 0.1

    # Timing
    period_seconds: Annotated[int, Meta(ge=MINUTE, le=HOUR)] = 10 * MINUTE
    load_margin_seconds: Seconds = 5 * MINUTE
    grace_seconds: Seconds = 30
    stale_data_seconds: Seconds = 3 * HOUR
    silence_seconds: Seconds = 30 * MINUTE

    def compute_fade_rate(
        self, fade_count: float, order_count: float, is_on_probation: bool = False
    ) -> float:
        """The prior keeps the rate of a filler with few orders near `prior_fades / prior_orders`."""
        if is_on_probation:
            fade_count += self.probation_extra_fades
        return (fade_count + self.prior_fades) / (order_count + self.prior_orders)

    def exceeds_threshold(self, fade_count: float, order_count: float, is_on_probation: bool = False) -> bool:
        return self.compute_fade_rate(fade_count, order_count, is_on_probation) > self.threshold

    def is_fade_run(self, consecutive_fade_count: int) -> bool:
        return 0 < self.fade_run <= consecutive_fade_count

    def compute_level_duration(self, level: int) -> int:
        return self.base_block_seconds << level

    def compute_chain_duration(self, level: int) -> int:
        return min(self.chain_block_seconds << level, self.chain_max_block_seconds)

    @property
    def interval_seconds(self) -> int:
        """The length of a clean run and of an in-flight interval. More frequent sweeps do not shorten it."""
        return max(self.period_seconds, MIN_INTERVAL_SECONDS)

    @property
    def longest_block_seconds(self) -> int:
        """The longest duration of one block or extension, under any rule."""
        escalated_seconds = (
            self.long_block_seconds if self.probation else self.compute_level_duration(self.max_level)
        )
        return max(escalated_seconds, self.fade_run_block_seconds if self.fade_run else 0)


STANDARD = Policy()
BUILT_IN = {
    "standard": STANDARD,
    # The prior's fade applies only on probation, which offsets the false blocks of the two extra rules.
    "strict": Policy(name="strict", fade_run=4, probation=True, prior_fades=0, probation_extra_fades=2.1),
    # The rule that `standard` replaced, kept as a baseline. Level 11 (21 days) is effectively no cap.
    "naive": Policy(
        name="naive",
        lag_seconds=0,
        clean_runs_per_decay=1,
        any_order_recovers=True,
        max_level=11,
        incident_detection=False,
    ),
}


def validate_policy(policy: Policy) -> None:
    prior = policy.compute_fade_rate(0, 0)
    max_extra_fades = (policy.threshold - prior) * policy.prior_orders
    # Each rule is a setting, whether it is valid, and the requirement.
    rules = [
        (
            "threshold",
            policy.threshold > prior,
            f"must be above the prior, prior_fades / prior_orders ({prior:g}), "
            "or a filler with no fades is blocked",
        ),
        (
            "probation_extra_fades",
            not policy.probation
            or policy.compute_fade_rate(policy.probation_extra_fades, 0) <= policy.threshold,
            f"must be below {max_extra_fades:g} with this threshold and prior, "
            "or a filler with no orders is blocked repeatedly",
        ),
        (
            "probation_score",
            not policy.probation or policy.score_per_hour < policy.probation_score <= policy.score_ceiling,
            f"must be above score_per_hour ({policy.score_per_hour:g}) "
            f"and at most score_ceiling ({policy.score_ceiling:g})",
        ),
        (
            "long_block_score",
            not policy.probation or policy.long_block_score >= policy.probation_score,
            f"must be at least probation_score ({policy.probation_score:g})",
        ),
        (
            "long_block_seconds",
            not policy.probation or policy.long_block_seconds >= policy.probation_block_seconds,
            f"must be at least probation_block_seconds ({policy.probation_block_seconds})",
        ),
        (
            "max_level" if policy.max_level > STANDARD.max_level else "base_block_seconds",
            policy.longest_block_seconds <= MAX_BLOCK_SECONDS,
            f"the longest block, base_block_seconds ({policy.base_block_seconds}) x 2^max_level "
            f"({policy.max_level}), is {format_duration(policy.longest_block_seconds)}; "
            f"the limit is {format_duration(MAX_BLOCK_SECONDS)}",
        ),
        (
            "chain_max_block_seconds",
            policy.chain_max_block_seconds >= policy.chain_block_seconds,
            f"must be at least chain_block_seconds ({policy.chain_block_seconds})",
        ),
        (
            "window_seconds",
            policy.lag_seconds + policy.interval_seconds <= policy.window_seconds,
            f"must cover lag_seconds ({policy.lag_seconds}) plus one scoring interval "
            f"({policy.interval_seconds}), or no filler can recover",
        ),
        (
            "period_seconds",
            policy.period_seconds % MINUTE == 0 and HOUR % policy.period_seconds == 0,
            "must be a whole number of minutes that divides an hour",
        ),
        (
            "grace_seconds",
            policy.grace_seconds < policy.period_seconds,
            f"must be less than period_seconds ({policy.period_seconds})",
        ),
        (
            "silence_seconds",
            policy.silence_seconds >= 2 * policy.period_seconds,
            f"must be at least two periods ({2 * policy.period_seconds}), or one late run raises the alarm",
        ),
        (
            "stale_data_seconds",
            policy.stale_data_seconds > policy.load_margin_seconds,
            f"must be above load_margin_seconds ({policy.load_margin_seconds}), or the data is always stale",
        ),
    ]
    for setting, is_valid, requirement in rules:
        if not is_valid:
            raise InvalidSettingError(setting, f"{requirement}; got {getattr(policy, setting)}")
