"""The numbers in the policy's pages are those of the code."""

import re
import tomllib

import pytest
from msgspec.structs import asdict

from fadebreaker.common.timestamps import HOUR, MINUTE
from fadebreaker.config.policy_loader import make_policy
from fadebreaker.domain.decisions.policy import BUILT_IN, STANDARD
from tests.support.environment import ROOT
from tests.support.factories import NOW, make_order, make_orders
from tests.support.harness import BreakerHarness

SETTINGS_PAGE = (ROOT / "docs/reference/policy-settings.md").read_text()


def parse_clock_time(text):
    return NOW + int(text[:2]) * HOUR + int(text[3:]) * MINUTE


def test_settings_page_lists_every_field_with_its_default():
    rows = re.findall(r"(?m)^\| `(\w+)` \| `([^`]+)` \|", SETTINGS_PAGE)
    settings = tomllib.loads("\n".join(f"{name} = {default}" for name, default in rows))

    assert settings.keys() == asdict(STANDARD).keys()
    assert asdict(make_policy(settings)) == asdict(STANDARD) | {"fleet_cap": round(STANDARD.fleet_cap, 4)}


@pytest.mark.parametrize("name", BUILT_IN)
def test_settings_page_lists_differences_of_built_in_policy(name):
    differences = re.search(rf"(?m)^\| `{name}` \| (.*?) \|", SETTINGS_PAGE)[1]
    settings = tomllib.loads("\n".join(re.findall(r"`(.*?)`", differences)))

    assert make_policy(settings | {"name": name}) == BUILT_IN[name]


def test_worked_example_matches_sweeps():
    page = (ROOT / "docs/concepts/policy.md").read_text()
    rows = re.findall(r"(?m)^\| (\d\d:\d\d) \| `(\w+)` \| (\d) \| ?([\d:]*) \| (.*) \|$", page)
    harness = BreakerHarness()
    harness.add_orders(
        make_orders(clean=10, faded=3, ending=parse_clock_time("10:05"), every=10 * MINUTE),
        [make_order(deadline=parse_clock_time("10:11"), faded=True) for _ in range(2)],
        make_orders(clean=25, ending=parse_clock_time("15:05"), every=10 * MINUTE),
    )
    records = {}
    for now in range(parse_clock_time("09:40"), parse_clock_time("15:10"), 10 * MINUTE):
        harness.run_sweep(now)
        records[now] = harness.store.get_record("acme")

    assert len(rows) == 9
    for time, action, level, blocked_until, explanation in rows:
        record = records[parse_clock_time(time)]
        scores = record.details.scores
        assert (record.details.action, record.state.level) == (action, int(level))
        assert record.state.blocked_until == (parse_clock_time(blocked_until) if blocked_until else 0)
        if "%" in explanation:
            fade_count, order_count, rate = (
                (scores.in_flight_fade_count, scores.in_flight_order_count, scores.in_flight_rate)
                if action == "extend"
                else (scores.fade_count, scores.order_count, scores.fade_rate)
            )
            assert f"({fade_count} + 1) / ({order_count} + 20) = {rate:.1%}" in explanation
