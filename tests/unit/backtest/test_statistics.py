import pytest

from fadebreaker.backtest.bands import Band
from fadebreaker.backtest.sampling import MAX_RATE_POINTS
from fadebreaker.backtest.statistics import Delivery, measure_policy
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from tests.support.backtests import make_history
from tests.support.factories import NOW, make_order, make_orders, make_policy

BLOCK = [NOW, NOW + 15 * MINUTE]


def make_blocking_fades(filler="acme"):
    """Two fades, which cause BLOCK in the run at NOW."""
    return make_orders(filler, faded=2, ending=NOW - 100)


def measure_orders(orders, fillers=("acme",), policy=STANDARD):
    return measure_policy(make_history(orders, fillers), policy, Delivery())[0]


def test_orders_posted_during_block_are_prevented_fades_or_lost_fills():
    blocked = make_orders(clean=2, faded=1, ending=NOW + 5 * MINUTE)
    after = make_order(deadline=NOW + 55 * MINUTE, faded=True)

    [acme] = measure_orders([*make_blocking_fades(), *blocked, after]).fillers

    assert (acme.order_count, acme.fade_count, acme.band) == (6, 4, Band.CHRONIC)
    assert (acme.allowed_fade_count, acme.prevented_fade_count) == (3, 1)
    assert (acme.lost_fill_count, acme.honest_lost_fill_count) == (2, 0)
    assert (acme.blocks, acme.block_count, acme.longest_block_seconds) == ([BLOCK], 1, 15 * MINUTE)
    assert acme.blocked_share == pytest.approx(15 * MINUTE / (110 + HOUR))


def test_lost_fill_is_honest_only_in_lowest_band():
    orders = [
        order
        for name, later in (("acme", 30), ("flaky", 0))
        for order in (
            *make_blocking_fades(name),
            *make_orders(name, clean=3, ending=NOW + 5 * MINUTE),
            *make_orders(name, clean=later, ending=NOW + HOUR),
        )
    ]

    result = measure_orders(orders, ("acme", "flaky"))

    assert (result.totals.lost_fill_count, result.totals.honest_lost_fill_count) == (6, 3)
    assert {band: group.filler_count for band, group in result.bands.items() if group.filler_count} == {
        Band.CHRONIC: 1,
        Band.HONEST: 1,
    }


def test_blocked_share_is_truncated_at_last_run_but_longest_block_is_not():
    orders = [*make_blocking_fades(), make_order(deadline=NOW + 5 * MINUTE)]

    [acme] = measure_orders(orders, policy=make_policy(base_block_seconds=DAY)).fillers

    assert acme.blocked_share == pytest.approx(600 / 710)
    assert acme.longest_block_seconds == DAY


def test_band_blocked_share_is_mean_of_its_fillers():
    result = measure_orders(
        [*make_blocking_fades(), make_order("once", deadline=NOW + HOUR, faded=True)], ("acme", "once")
    )

    acme, once = result.fillers
    assert acme.blocked_share > once.blocked_share == 0
    assert result.bands[Band.CHRONIC].blocked_share == acme.blocked_share / 2


@pytest.mark.parametrize(("faded", "expected"), [(True, (1, 1)), (False, (1, 0))])
def test_decay_with_fade_is_counted_separately(faded, expected):
    orders = [*make_blocking_fades(), make_order(deadline=NOW + 35 * MINUTE, faded=faded)]

    [acme] = measure_orders(orders, policy=BUILT_IN["naive"]).fillers

    assert (acme.decay_count, acme.decay_with_fade_count) == expected


def test_withheld_block_is_counted():
    names = ("a", "b", "c")

    result = measure_orders([order for name in names for order in make_blocking_fades(name)], names)

    assert (result.totals.block_count, result.totals.withheld_count) == (2, 1)


def test_watchlist_hours_count_constant_rate_below_threshold():
    steady = make_orders(clean=9, faded=1, ending=NOW - 100)
    blocked = make_orders("flaky", clean=5, faded=5, ending=NOW - 100)
    clean = make_orders("clean", clean=10, ending=NOW + 5 * HOUR + 100)

    acme, clean, flaky = measure_orders([*steady, *blocked, *clean], ("acme", "flaky", "clean")).fillers

    assert (acme.watchlist_hours, acme.is_only_watchlisted) == (4, True)  # from 2 h, when orders settle
    assert (flaky.watchlist_hours, flaky.is_only_watchlisted) == (4, False)
    assert (clean.watchlist_hours, clean.is_only_watchlisted) == (0, False)


def test_saturated_hours_count_window_newer_than_lag():
    orders = [*make_orders(clean=100, ending=NOW - 100), make_order("other", deadline=NOW + 5 * HOUR)]

    acme, other = measure_orders(orders, ("acme", "other")).fillers

    assert (acme.saturated_hours, other.saturated_hours) == (2, 0)


def test_traced_rates_include_rate_at_block_and_gap_for_empty_window():
    orders = [*make_orders(faded=2, ending=NOW + 100), make_order(deadline=NOW + 2 * DAY - 1)]

    _, rates = measure_policy(make_history(orders), STANDARD, Delivery(), traced_fillers=["acme"])

    by_time = dict(rates["acme"])
    assert [by_time[NOW + hours * HOUR] for hours in (0, 1, 30, 48)] == [3 / 22, 1 / 20, None, 1 / 21]


def test_traced_rates_have_bounded_point_count():
    orders = make_orders(clean=200, every=12 * HOUR)

    _, rates = measure_policy(make_history(orders), STANDARD, Delivery(), traced_fillers=["acme"])

    assert MAX_RATE_POINTS / 2 < len(rates["acme"]) <= MAX_RATE_POINTS + 2
