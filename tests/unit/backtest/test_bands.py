import pytest

from fadebreaker.backtest.bands import Band, classify_band
from fadebreaker.backtest.runner import select_displayed_fillers
from fadebreaker.backtest.statistics import Delivery, measure_policy
from fadebreaker.domain.decisions.policy import BUILT_IN
from tests.support.backtests import make_history, make_outage_history
from tests.support.factories import make_orders


@pytest.mark.parametrize(
    ("fade_count", "band"),
    [
        (0, Band.HONEST),
        (110, Band.HONEST),
        (111, Band.BORDERLINE),
        (160, Band.BORDERLINE),
        (161, Band.MODERATE),
        (300, Band.MODERATE),
        (301, Band.CHRONIC),
    ],
)
def test_classify_band_returns_lower_band_at_boundary(fade_count, band):
    assert classify_band(fade_count, 1000) is band


def test_select_displayed_fillers_takes_most_fades_from_each_band_in_turn():
    fleet = {"bad": (0, 5), "worse": (0, 8), "worst": (0, 9), "quiet": (20, 0), "busy": (40, 2)}
    orders = [
        order
        for name, (clean, faded) in fleet.items()
        for order in make_orders(name, clean=clean, faded=faded)
    ]

    assert select_displayed_fillers(make_history(orders, fleet), 3) == ["worst", "busy", "worse"]


@pytest.mark.parametrize("chain_id", [None, 1])
@pytest.mark.parametrize("policy_name", BUILT_IN)
def test_bands_leave_out_incident_fades_under_every_policy(policy_name, chain_id):
    result, _ = measure_policy(make_outage_history(chain_id), BUILT_IN[policy_name], Delivery())

    assert result.totals.fade_count / result.totals.order_count > 0.11
    assert {filler.band for filler in result.fillers} == {Band.HONEST}
    assert max(filler.fade_rate for filler in result.fillers) <= 0.11
