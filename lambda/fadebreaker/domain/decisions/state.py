"""A filler's state, which is stored between runs."""

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.common.timestamps import MAX_TIMESTAMP, YEAR
from fadebreaker.domain.decisions.policy import Policy

# The `blocked_until` of a retired filler. It is below 10**12, so it is not read as milliseconds.
RETIRED_UNTIL = MAX_TIMESTAMP


class ProbationCheckpoint(Struct, frozen=True, order=True, gc=False, array_like=True):
    """An earlier value of the probation score. Stored by position."""

    through: int
    score: float
    score_at_hour_start: float


class ProbationState(Struct, frozen=True, gc=False, omit_defaults=True, rename=EXTERNAL_NAMES):
    """The long-term score that decides probation."""

    score: float = 0
    since: int = 0  # orders with a deadline up to this are not part of it
    through: int = 0  # the deadline of the last order that was added
    score_at_hour_start: float = 0  # the score when that order's clock hour began
    checkpoints: tuple[ProbationCheckpoint, ...] = ()  # the first precedes every order in the window


class FillerState(Struct, frozen=True, kw_only=True, gc=False, rename=EXTERNAL_NAMES):
    # These five are attributes of the table that the quoting service reads.
    last_evaluated_at: int = 0
    blocked_until: int = 0
    window_start: int = 0  # the fade rate counts orders with a later deadline
    level: int = 0
    clean_runs: int = 0
    # The time of the last block or window reset. Orders with an earlier deadline were not in flight.
    block_started_at: int = 0
    # The latest deadline that the in-flight rate, and that recovery, have counted.
    in_flight_watermark: int = 0
    recovery_watermark: int = 0
    recovery_updated_at: int = 0  # 0 in a record that the cron wrote
    # How far the source was loaded at the last evaluation, and the order count of the fade rate then.
    evaluation_watermark: int = 0
    evaluated_order_count: int = 0
    # The fades that a revocation returned to the window, up to this deadline, block only with a later one.
    tolerated_through: int = 0
    exempt_until: int = 0
    probation: ProbationState | None = None
    manual_block: tuple[int, int] | None = None  # the start and end of the latest one
    # Planned maintenance is separate from `blocked_until`. The quoting service reads the later of the two.
    maintenance_until: int = 0
    maintenance_span: tuple[int, int] | None = None  # the latest one, also after it has ended
    chains: tuple[FillerState, ...] = ()  # those with a recent block or a level, by chain id
    # These three are set only in the state of a chain. See `scopes`.
    chain_id: int | None = None
    attributed_through: int = 0  # the time of its last block or withheld block
    past_blocks: tuple[tuple[int, int], ...] = ()

    def is_blocked(self, now: int) -> bool:
        return self.blocked_until > now

    def is_superseded(self, now: int) -> bool:
        """Whether a later run has evaluated it. A time more than a year ahead is a corrupt value."""
        return now < self.last_evaluated_at <= now + YEAR

    @property
    def enforced_until(self) -> int:
        """The time until which the filler gets no quote request, for a block or for maintenance."""
        return max(self.blocked_until, self.maintenance_until)

    @property
    def is_retired(self) -> bool:
        return self.blocked_until == RETIRED_UNTIL

    @property
    def penalty_until(self) -> int:
        """The end of the automatic or manual block. Neither maintenance nor retirement is a penalty."""
        return 0 if self.is_retired else self.blocked_until

    @property
    def in_flight_start(self) -> int:
        """The in-flight rate counts orders with a later deadline."""
        return max(self.block_started_at, self.in_flight_watermark, self.tolerated_through)

    @property
    def is_window_reset(self) -> bool:
        """Whether a command set the window start. A block sets it to a time after `block_started_at`."""
        return self.window_start == self.block_started_at > 0

    @property
    def has_manual_end(self) -> bool:
        """Whether a person set `blocked_until`: an automatic block also moves the window start to its end."""
        # An imported record comes from a writer that stores no window start.
        is_imported = self.level > 0 and not (self.window_start or self.manual_block)
        return self.blocked_until > self.window_start and not is_imported


INITIAL_STATE = FillerState()


def normalize_state(state: FillerState, now: int, policy: Policy, fleet_reset_at: int = 0) -> FillerState:
    """A stored state as every decision uses it: clamped, and with any due scoring window reset applied."""
    state = replace(
        state,
        level=min(max(state.level, 0), policy.max_level),
        clean_runs=min(max(state.clean_runs, 0), policy.clean_runs_per_decay - 1),
    )
    if not state.recovery_updated_at and state.last_evaluated_at:  # a record that the cron wrote
        state = replace(
            state,
            in_flight_watermark=state.last_evaluated_at,
            recovery_watermark=state.last_evaluated_at - policy.lag_seconds,
            recovery_updated_at=state.last_evaluated_at,
        )
    if 0 < state.maintenance_until <= now:
        state = replace(state, maintenance_until=0)
    if 0 < state.exempt_until <= now:
        state = replace(reset_scoring_window(state, state.exempt_until), exempt_until=0)
    if (
        state.block_started_at < fleet_reset_at
        and max(state.blocked_until, state.window_start) <= fleet_reset_at
    ):
        state = reset_scoring_window(state, fleet_reset_at)
    if state.chains:
        reset_at = max(fleet_reset_at, state.window_start if state.is_window_reset else 0)
        chains = tuple(normalize_state(chain, now, policy, reset_at) for chain in state.chains)
        state = replace(state, chains=chains)
    return state


def reset_scoring_window(state: FillerState, at: int) -> FillerState:
    """No order that had finished by `at` can block this filler, through either rate or probation."""
    return replace(state, window_start=at, block_started_at=at, evaluated_order_count=0, probation=None)
