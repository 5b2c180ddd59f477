import pytest

from fadebreaker.backtest import synthetic
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.classification import Coverage, OrderClassification, classify_order
from tests.support.backtests import generate_history


def test_orders_depend_only_on_seed():
    assert synthetic.generate_orders_and_directory(3, days=1) == synthetic.generate_orders_and_directory(
        3, days=1
    )
    deadlines = [[order.deadline for order in synthetic.generate_orders(seed, days=1)] for seed in (3, 4)]
    assert deadlines[0] != deadlines[1]


def test_history_scores_and_attributes_every_order():
    history = generate_history(2, synthetic.multiply_profiles(synthetic.BASE, 2), days=2)

    assert history.counts.scored == history.counts.read > 0
    assert len(history.totals) == 2 * len(synthetic.BASE)
    assert synthetic.START < history.oldest_deadline < history.newest_deadline < synthetic.START + 3 * DAY


def test_rate_override_applies_only_within_its_span():
    profile = synthetic.Profile("acme", orders_per_day=2400, fade_rate=0.02, rate_override=(0.25, 0.5, 1.0))

    orders = generate_history(1, [profile], days=1).list_orders()

    during = [order for order in orders if 6 * HOUR <= order.posted_at - synthetic.START < 12 * HOUR]
    assert sum(order.faded for order in during) == len(during) > 0
    assert sum(order.faded for order in orders) - len(during) < 0.05 * (len(orders) - len(during))


def classify_outcome(order):
    return classify_order(order, Coverage.for_complete_source(), STANDARD)


@pytest.mark.parametrize(
    ("late_fills", "expected"),
    [(False, OrderClassification.NEVER_FILLED), (True, OrderClassification.FILLED_LATE)],
)
@pytest.mark.parametrize("chain_id", [None, 1, 42161])
def test_inject_incident_changes_only_covered_orders(chain_id, late_fills, expected):
    control = list(synthetic.generate_orders(1, days=1))
    start = synthetic.START + 6 * HOUR
    scenario = synthetic.IncidentScenario(
        start=start, duration_seconds=2 * HOUR, chain_id=chain_id, late_fills=late_fills
    )

    injected = list(synthetic.inject_incident(control, scenario, seed=1))

    changed_count = 0
    for before, after in zip(control, injected, strict=True):
        if start <= before.posted_at < start + 2 * HOUR and chain_id in (None, before.chain_id):
            assert classify_outcome(after) is (
                expected if before.is_filled else OrderClassification.NEVER_FILLED
            )
            changed_count += before != after
        else:
            assert after == before
    assert changed_count > 10


def test_inject_incident_applies_fade_probability_to_listed_addresses():
    control, directory = synthetic.generate_orders_and_directory(1, days=3)
    addresses = frozenset(address for address, filler in directory.items() if filler == "legit-a")
    scenario = synthetic.IncidentScenario(
        start=synthetic.START, duration_seconds=3 * DAY, fade_probability=0.6, addresses=addresses
    )

    injected = list(synthetic.inject_incident(control, scenario, seed=1))

    changed = [before for before, after in zip(control, injected, strict=True) if before != after]
    assert {order.address for order in changed} == addresses
    fill_count = sum(order.is_filled and order.address in addresses for order in control)
    assert len(changed) / fill_count == pytest.approx(0.6, abs=0.05)
