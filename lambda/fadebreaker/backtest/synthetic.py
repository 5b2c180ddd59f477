"""Seeded order histories, shaped after the totals published with the production breaker.

14 days have about 24,300 orders, 9% of them faded, from 19 fillers in three bands. Arrivals have a
daily cycle and fleet-wide bursts; fades cluster in hours with a raised fade rate.

Documented figures depend on particular seeds, so the order in which random numbers are drawn must not change.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from operator import attrgetter
from random import Random
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.orders.classification import DUTCH_V2, DUTCH_V3
from fadebreaker.domain.orders.order import Order

START = 1_785_542_400  # 2026-08-01 00:00:00 UTC
DEFAULT_DAY_COUNT = 14
CHAIN_IDS = _V2_CHAIN_ID, _V3_CHAIN_ID = 1, 42161
_TOKENS = ["0x" + digit * 40 for digit in "abc"]
_LIFETIMES = (60, 96, 120, 300)
_EXCLUSIVE_SECONDS = 24


class Profile(NamedTuple):
    name: str
    orders_per_day: float
    fade_rate: float
    address_count: int = 1
    rate_override: tuple[float, float, float] | None = None  # start day, end day and fade rate


BASE = (
    Profile("legit-a", 490, 0.04),
    Profile("legit-b", 415, 0.06),
    Profile("legit-c", 200, 0.03, 2),
    Profile("legit-d", 150, 0.085, 2),
    Profile("legit-e", 100, 0.02),
    Profile("legit-f", 60, 0.095),
    Profile("legit-g", 60, 0.05, 3),
    Profile("legit-h", 40, 0.01),
    Profile("legit-i", 20, 0.06),
    Profile("legit-j", 10, 0.04),
    Profile("moderate-a", 45, 0.24),
    Profile("moderate-b", 15, 0.20),
    Profile("moderate-c", 25, 0.18, 2),
    Profile("chronic-a", 12, 0.94),
    Profile("chronic-b", 30, 0.39),
    Profile("chronic-c", 25, 0.35, 2),
    Profile("chronic-d", 15, 0.60),
    Profile("chronic-e", 20, 0.45),
    Profile("chronic-f", 6, 0.70),
)
# To add to BASE: honest fillers with one outage, and chronic ones that recover.
STRESS = (
    Profile("outage-big", 450, 0.03, 1, (5.55, 5.55 + 1 / 24, 0.95)),
    Profile("outage-mid", 100, 0.04, 1, (8.5, 8.5 + 3 / 24, 0.95)),
    Profile("reformed-mid", 60, 0.03, 1, (0, 5, 0.6)),
    Profile("reformed-small", 15, 0.03, 1, (0, 5, 0.6)),
)


class IncidentScenario(Struct, frozen=True, kw_only=True):
    """Affects the orders with `start <= posted_at < end`."""

    start: int
    duration_seconds: int
    fade_probability: float = 1.0
    chain_id: int | None = None  # None: every chain
    late_fills: bool = False  # True: affected orders fill late; False: they expire
    addresses: frozenset[str] = frozenset()  # empty: every address

    @property
    def end(self) -> int:
        return self.start + self.duration_seconds

    def covers_order(self, order: Order) -> bool:
        return (
            self.start <= order.posted_at < self.end
            and self.chain_id in (None, order.chain_id)
            and (not self.addresses or order.address in self.addresses)
        )


class _Outcome(Struct, frozen=True, gc=False):
    posted_at: int
    deadline: int
    faded: bool
    address: str


def multiply_profiles(profiles: Sequence[Profile], copy_count: int) -> Sequence[Profile]:
    if copy_count == 1:
        return profiles
    return [
        profile._replace(name=f"{profile.name}-{copy}") for copy in range(copy_count) for profile in profiles
    ]


def generate_orders_and_directory(
    seed: int, profiles: Sequence[Profile] = BASE, days: int = DEFAULT_DAY_COUNT
) -> tuple[list[Order], dict[str, str]]:
    """Return the orders, sorted by deadline, and the filler of each address."""
    return list(generate_orders(seed, profiles, days)), build_directory(profiles)


def build_directory(profiles: Sequence[Profile]) -> dict[str, str]:
    return {address: profile.name for profile in profiles for address in list_addresses(profile)}


def generate_orders(
    seed: int, profiles: Sequence[Profile] = BASE, days: int = DEFAULT_DAY_COUNT
) -> Iterator[Order]:
    """Yield only the columns that a warehouse has, so that each order must still be classified."""
    rng = Random(seed)
    activity = _generate_activity(rng, days)
    outcomes = [outcome for profile in profiles for outcome in _generate_outcomes(rng, profile, activity)]
    outcomes.sort(key=attrgetter("deadline"))
    rng, other_address = Random(seed), _derive_address("other", 0)
    for index, outcome in enumerate(outcomes):
        yield _build_order(rng, f"q{seed}-{index:07d}", outcome, other_address)


def inject_incident(orders: Iterable[Order], scenario: IncidentScenario, seed: int) -> Iterator[Order]:
    """Yield every order, with the fills that `scenario` affects turned into fades."""
    rng, other_address = Random(f"incident-{seed}"), _derive_address("other", 0)
    for order in orders:
        if not (
            scenario.covers_order(order) and order.is_filled and rng.random() < scenario.fade_probability
        ):
            yield order
        elif scenario.late_fills:
            yield replace(
                order,
                fill_time=order.posted_at + _EXCLUSIVE_SECONDS + rng.randint(1, 30),
                fill_blocks=rng.randint(1, 9) if order.order_type == DUTCH_V3 else None,
                actual_filler=other_address,
            )
        else:
            yield replace(order, fill_time=None, fill_blocks=None, actual_filler="")


def _derive_address(name: str, index: int) -> str:
    return "0x" + sha256(f"{name}/{index}".encode()).hexdigest()[:40]


def list_addresses(profile: Profile) -> list[str]:
    return [_derive_address(profile.name, index) for index in range(profile.address_count)]


def _generate_activity(rng: Random, days: int) -> list[float]:
    """Return each hour's relative order volume, which all fillers share."""
    activity, level = [], 0.0
    for hour in range(days * 24):
        level = 0.8 * level + rng.gauss(0, 0.2)
        activity.append(math.exp(level) * (1 + 0.35 * math.sin(2 * math.pi * (hour % 24 - 8) / 24)))
    return activity


def _generate_outcomes(rng: Random, profile: Profile, activity: Sequence[float]) -> list[_Outcome]:
    by_post_time: dict[int, _Outcome] = {}  # unique post times make the window's order deterministic
    addresses, override = list_addresses(profile), profile.rate_override
    mean_volume = sum(activity) / len(activity)
    is_degraded = False
    for hour, volume in enumerate(activity):
        is_degraded = rng.random() < (0.5 if is_degraded else 0.055)  # a tenth of all hours
        odds = profile.fade_rate / (1 - profile.fade_rate) * (2.2 if is_degraded else 0.88)
        orders_per_second = profile.orders_per_day / DAY * volume / mean_volume * rng.gammavariate(4, 0.25)
        offset_seconds = rng.expovariate(orders_per_second)
        while offset_seconds < HOUR:
            at = hour * HOUR + offset_seconds
            rate = (
                override[2] if override and override[0] * DAY <= at < override[1] * DAY else odds / (1 + odds)
            )
            posted_at = START + int(at)
            by_post_time[posted_at] = _Outcome(
                posted_at, posted_at + rng.choice(_LIFETIMES), rng.random() < rate, rng.choice(addresses)
            )
            offset_seconds += rng.expovariate(orders_per_second)
    return list(by_post_time.values())


def _build_order(rng: Random, quote_id: str, outcome: _Outcome, other_address: str) -> Order:
    is_v3, decay_start = rng.random() < 0.3, outcome.posted_at + _EXCLUSIVE_SECONDS
    if not outcome.faded:
        fill_time, filled_by = decay_start - rng.randint(0, 20), outcome.address
        fill_blocks = -rng.randint(0, 3) if is_v3 else None
    elif rng.random() < 0.32:
        fill_time, filled_by, fill_blocks = None, "", None
    else:
        fill_time, filled_by = decay_start + rng.randint(1, 30), other_address
        fill_blocks = rng.randint(1, 9) if is_v3 else None
    token_in, token_out = rng.sample(_TOKENS, 2)
    return Order(
        quote_id=quote_id,
        order_hash="",
        address=outcome.address,
        order_type=DUTCH_V3 if is_v3 else DUTCH_V2,
        posted_at=outcome.posted_at,
        deadline=outcome.deadline,
        chain_id=_V3_CHAIN_ID if is_v3 else _V2_CHAIN_ID,
        token_in=token_in,
        token_out=token_out,
        decay_start=None if is_v3 else decay_start,
        fill_time=fill_time,
        fill_blocks=fill_blocks,
        actual_filler=filled_by,
    )
