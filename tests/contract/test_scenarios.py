"""The documents, rows, stored items, events and metrics of each scenario, and each stack's resources."""

from copy import deepcopy
from functools import cache
from itertools import chain

import pytest

from tests.contract.golden import RELEASES, assert_compatible, load_golden, mask_fields
from tests.contract.runner import SCENARIOS, run_named_scenario
from tests.contract.scenario import get_step_name
from tests.contract.stored_items import select_primary_items
from tests.contract.synthesis import CONFIGURATIONS, summarize_stack, synthesize_stacks

SCENARIO_KEYS = [(release, name) for release in RELEASES for name in SCENARIOS[release]]
GOLDEN = {key: load_golden(*key) for key in SCENARIO_KEYS}

for_each_scenario = pytest.mark.parametrize(("release", "name"), SCENARIO_KEYS)


def apply_changes_of_0_2_0(golden):
    """The intended differences from 7c5b552, all of which are in the changelog."""
    for name, step in golden["steps"].items():
        if "--policy naive" in name:  # max_level 30 exceeded the 90-day limit on a block
            step["document"]["policies"][2]["settings"]["max_level"] = 11
        if "extract_with_each_login" in name:  # `since` is the span that was found, not the one requested
            step["document"]["since"] = 1785779696
        if "exempt" in name or "unblock" in name:  # so that the cron does not block again after a rollback
            for row in step.get("rows", {}).values():
                row["lastExaminedTimestamp"] = step["document"]["now"]


def get_expected_items(release, name):
    stored = deepcopy(GOLDEN[release, name]["stored"])
    for item in chain(*stored["tables"].values()):
        if item.get("pk", "").startswith("log") and (event := item["body"]["json"][1])["event"] == "exempt":
            event["after"]["examined"] = event["at"]  # as in `apply_changes_of_0_2_0`
        # The order history replaces the snapshots, and a release must not look for them after a rollback.
        match item:
            case {"body": {"json": [_, {"windows_kept": True} as last_run]}}:
                last_run["windows_kept"] = False
            case {"body": {"json": [_, {"before": before, "after": after}]}}:  # and the revocation evidence
                for state in (before, after):
                    (state.get("record") or {}).pop("recent_fades", None)
    return stored


for name in SCENARIOS["7c5b552"]:
    apply_changes_of_0_2_0(GOLDEN["7c5b552", name])


@pytest.fixture(scope="module")
def get_stacks(tmp_path_factory):
    configurations = {name: text for release in RELEASES for name, text in CONFIGURATIONS[release].items()}
    return cache(lambda: synthesize_stacks(tmp_path_factory.mktemp("synthesis"), configurations))


@pytest.fixture(scope="module")
def get_results(tmp_path_factory, get_stacks):
    return cache(lambda *key: run_named_scenario(*key, tmp_path_factory.mktemp("scenario"), get_stacks))


@for_each_scenario
def test_steps_give_release_documents_and_rows(get_results, release, name):
    assert_compatible(get_results(release, name)["steps"], GOLDEN[release, name]["steps"])


@for_each_scenario
def test_stored_items_have_release_layout(get_results, release, name):
    def summarize_items(stored):
        items = mask_fields(select_primary_items(stored["tables"]), SCENARIOS[release][name].masked_fields)
        # A release inserts SQLite rows by position, so an added or reordered column would break a rollback.
        return {"schema": stored.get("schema"), "items": items}

    actual, expected = get_results(release, name)["stored"], get_expected_items(release, name)

    assert_compatible(summarize_items(actual), summarize_items(expected))


@for_each_scenario
def test_items_open_whole_when_stored_by_release(tmp_path, caplog, get_stacks, release, name):
    golden = GOLDEN[release, name]
    step_names = map(get_step_name, SCENARIOS[release][name].follow_up_steps)

    results = run_named_scenario(release, name, tmp_path, get_stacks, golden["stored"])

    assert_compatible(results["steps"], {step_name: golden["steps"][step_name] for step_name in step_names})
    assert [record.getMessage() for record in caplog.records if record.levelname != "INFO"] == []


@pytest.mark.parametrize(("release", "name"), [key for key in SCENARIO_KEYS if GOLDEN[key]["metrics"]])
def test_metrics_keep_release_names_units_and_dimension(get_results, release, name):
    assert_compatible(get_results(release, name)["metrics"], GOLDEN[release, name]["metrics"])


@pytest.mark.parametrize(
    ("release", "configuration"),
    [(release, name) for release in RELEASES for name in CONFIGURATIONS[release]],
)
def test_stack_keeps_release_resources_and_outputs(get_stacks, release, configuration):
    expected = load_golden(release, "stacks")[configuration]

    assert_compatible(summarize_stack(get_stacks()[configuration]), expected)
