import msgspec
import pytest

from fadebreaker.common.errors import InvalidSettingError
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.config.policy_loader import make_policy
from fadebreaker.domain.decisions.policy import BUILT_IN, Policy


@pytest.mark.parametrize(
    ("settings", "expected_seconds"),
    [
        ({}, 32 * HOUR),
        ({"based_on": "strict"}, 32 * HOUR),
        ({"based_on": "strict", "max_level": 30, "long_block_seconds": "9h"}, 9 * HOUR),
        ({"based_on": "strict", "long_block_seconds": "9h", "fade_run_block_seconds": "10h"}, 10 * HOUR),
        ({"max_level": 0, "fade_run": 4}, HOUR),
        ({"max_level": 0}, 900),
        ({"base_block_seconds": 90 * DAY // 8, "max_level": 3}, 90 * DAY),
    ],
)
def test_longest_block_seconds_covers_every_rule(settings, expected_seconds):
    assert make_policy(settings).longest_block_seconds == expected_seconds


@pytest.mark.parametrize(
    "settings",
    [
        {"base_block_seconds": 900_000},
        {"max_level": 14},
        {"base_block_seconds": 90 * DAY // 8 + 1, "max_level": 3},
    ],
)
def test_make_policy_rejects_longest_block_over_90_days(settings):
    with pytest.raises(InvalidSettingError, match=r"base_block_seconds.*max_level.*90 days"):
        make_policy(settings)


@pytest.mark.parametrize("name", BUILT_IN)
def test_make_policy_accepts_built_in_policy(name):
    assert make_policy({"based_on": name}).name == name


def test_stored_policy_decodes_when_over_block_limit():
    assert msgspec.json.decode(b'{"name": "naive", "max_level": 30}', type=Policy).max_level == 30
