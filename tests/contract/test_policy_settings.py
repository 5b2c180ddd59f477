"""The name and the default of every policy setting."""

import json
from pathlib import Path

import pytest

from tests.contract.cli_runner import run_json_command
from tests.contract.golden import assert_compatible
from tests.contract.orders import NOW, make_history, write_order_file
from tests.contract.stored_items import dump_state_file

# Each setting's default, and another valid value.
SETTINGS = {
    "name": ("standard", "custom"),
    "excluded_chains": ([5, 420, 8001, 421613], [10]),
    "permissioned_tokens": (
        ["0x7712c34205737192402172409a8f7ccef8aa2aec", "0x14d60e7fdc0d71d8611742720e4c50e7a974020c"],
        ["0x" + "7" * 40],
    ),
    "window_seconds": (86_400, 43_200),
    "window_orders": (100, 90),
    "incident_detection": (True, False),
    "threshold": (0.12, 0.2),
    "prior_fades": (1, 0.5),
    "prior_orders": (20, 25),
    "base_block_seconds": (900, 600),
    "max_level": (7, 6),
    "fleet_cap": (2 / 3, 0.5),
    "fade_run": (0, 5),
    "fade_run_block_seconds": (3600, 1800),
    "live_fade_run": (3, 4),
    "lag_seconds": (7200, 3600),
    "clean_runs_per_decay": (6, 5),
    "any_order_recovers": (False, True),
    "probation": (False, True),
    "probation_score": (2, 2.5),
    "probation_extra_fades": (1.1, 1.2),
    "probation_block_seconds": (28_800, 14_400),
    "long_block_score": (3.75, 4),
    "long_block_seconds": (115_200, 57_600),
    "score_per_clean": (0.16, 0.2),
    "score_per_hour": (1, 1.5),
    "score_credit": (10, 8),
    "score_ceiling": (4.75, 5),
    "watchlist_orders": (10, 12),
    "watchlist_rate": (0.06, 0.07),
    "fleet_fade_rate": (0.3, 0.4),
    "fleet_fade_orders": (20, 30),
    "unattributed_share": (0.1, 0.2),
    "period_seconds": (600, 300),
    "load_margin_seconds": (300, 120),
    "grace_seconds": (30, 20),
    "stale_data_seconds": (10_800, 14_400),
    "silence_seconds": (1800, 2400),
}
DEFAULTS = {name: default for name, (default, _) in SETTINGS.items()}
CUSTOM_VALUES = {name: value for name, (_, value) in SETTINGS.items()}
BUILT_IN_OVERRIDES = {
    "standard": {},
    "strict": {"fade_run": 4, "probation": True, "prior_fades": 0, "probation_extra_fades": 2.1},
    # The release had max_level 30, which exceeds the 90-day limit on a block. See the changelog.
    "naive": {
        "lag_seconds": 0,
        "clean_runs_per_decay": 1,
        "any_order_recovers": True,
        "max_level": 11,
        "incident_detection": False,
    },
}


@pytest.fixture(autouse=True)
def order_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_order_file(Path("orders.csv"), make_history())


def get_stored_policy(settings):
    """Runs with a policy file that holds `settings`, and returns the policy stored with the last run."""
    Path("policy.toml").write_text(
        "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    )
    run_json_command(f"run --orders orders.csv --policy policy.toml --state state.db --now {NOW}")
    [fleet] = [row for row in dump_state_file("state.db")["tables"]["fleet"] if not row["lane"]]
    Path("state.db").unlink()
    return fleet["body"]["json"][1]["policy"]


def test_policy_file_sets_every_setting():
    assert_compatible(get_stored_policy(CUSTOM_VALUES), CUSTOM_VALUES)


def test_policy_file_accepts_duration_strings():
    assert get_stored_policy({"base_block_seconds": "20m"})["base_block_seconds"] == 1200


@pytest.mark.parametrize("name", BUILT_IN_OVERRIDES)
def test_built_in_policy_has_release_values(name):
    based_on = {"based_on": name, "name": name}

    assert get_stored_policy(based_on) == get_stored_policy(DEFAULTS | BUILT_IN_OVERRIDES[name] | based_on)
