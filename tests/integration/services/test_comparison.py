"""`compare` between the enforced policy and a shadow policy."""

import pytest

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import DAY, HOUR
from tests.support.dry_run import list_differences, run_compare
from tests.support.factories import NOW, make_address, make_orders, make_policy
from tests.support.harness import FILLERS

HARSH = make_policy(name="harsh", threshold=0.08, watchlist_orders=11)
LENIENT = make_policy(name="lenient", threshold=0.3)


def test_compare_lists_agreed_block_when_both_policies_block(harness_per_store):
    harness = harness_per_store
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=3), make_orders("bolt", faded=1))
    harness.run_sweep()

    comparison = run_compare(harness)

    assert [(entry.filler, entry.start, entry.end, entry.cause) for entry in comparison.agreed] == [
        ("acme", NOW, NOW + 900, None)
    ]
    assert list_differences(comparison) == [("only_shadow", "bolt", "policy setting: threshold")]


@pytest.mark.parametrize(
    ("shadow_policy", "expected_difference"),
    [
        (LENIENT, ("only_enforced", "acme", "policy setting: threshold")),
        (
            make_policy(base_block_seconds=1000, threshold=0.13),
            ("different_duration", "acme", "policy setting: base_block_seconds"),
        ),
        (
            make_policy(threshold=0.3, prior_orders=100),
            ("only_enforced", "acme", "policy setting: threshold, prior_orders"),
        ),
    ],
)
def test_compare_names_deciding_setting(harness, shadow_policy, expected_difference):
    harness.shadow_policy = shadow_policy
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep()

    assert list_differences(run_compare(harness)) == [expected_difference]


def test_compare_names_earlier_difference_when_levels_differ(harness):
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=1))
    harness.run_sweep(NOW)
    harness.add_orders(make_orders(faded=4, ending=NOW + 3000))
    harness.run_sweep(NOW + HOUR)

    (entry,) = run_compare(harness).different_duration

    assert (entry.cause, entry.enforced_seconds, entry.shadow_seconds) == (
        "earlier difference: level 0 against 1",
        900,
        1800,
    )


def test_compare_names_fleet_cap_when_enforced_block_is_withheld(harness):
    harness.shadow_policy = make_policy(name="uncapped", fleet_cap=1)
    harness.add_orders(make_orders(faded=5), make_orders("bolt", faded=4), make_orders("cove", faded=3))
    harness.policy = make_policy(incident_detection=False)
    harness.run_sweep()

    assert list_differences(run_compare(harness)) == [("only_shadow", "cove", "fleet cap")]


@pytest.mark.parametrize(
    ("has_enforced_detection", "expected_list"), [(True, "only_shadow"), (False, "only_enforced")]
)
def test_compare_names_incident_when_one_policy_detects_it(harness, has_enforced_detection, expected_list):
    harness.policy = make_policy(incident_detection=has_enforced_detection, fleet_cap=1)
    harness.shadow_policy = make_policy(incident_detection=not has_enforced_detection, fleet_cap=1)
    for name in FILLERS:
        harness.add_orders(make_orders(name, clean=30, faded=10, every=120))
    harness.run_sweep()

    assert list_differences(run_compare(harness)) == [(expected_list, name, "incident") for name in FILLERS]


def test_compare_names_revocation_when_excuse_ends_enforced_block_first(harness):
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep(NOW)
    harness.run_command("excuse", from_="1h ago", to="now", at=NOW + 60)
    harness.run_sweep(NOW + 600)

    (entry,) = run_compare(harness).different_duration

    assert (entry.cause, entry.enforced_seconds, entry.shadow_seconds) == ("revocation: excuse", 60, 600)


def test_compare_names_operator_command_for_manual_block(harness):
    harness.shadow_policy = HARSH
    harness.run_sweep()
    harness.run_command("block", filler="acme", for_="2h", at=NOW + 5)

    assert list_differences(run_compare(harness)) == [
        ("only_enforced", "acme", "operator command: block by operator")
    ]


@pytest.mark.parametrize("fields", [{"filler": "acme"}, {"all": True}])
def test_compare_ends_both_blocks_at_unblock(harness, fields):
    harness.shadow_policy = HARSH
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep()
    harness.run_command("unblock", at=NOW + 60, **fields)
    harness.run_sweep(NOW + 600)

    assert [(entry.start, entry.end) for entry in run_compare(harness).agreed] == [(NOW, NOW + 60)]


def test_compare_agrees_when_live_handler_blocks_before_sweep(harness):
    harness.shadow_policy, harness.live = HARSH, True
    harness.run_sweep(NOW)
    harness.deliver_messages(*make_orders(faded=3, ending=NOW + 100), at=NOW + 105)
    assert list_differences(run_compare(harness)) == [("only_enforced", "acme", "live handler")]

    harness.run_sweep(NOW + 600)

    assert list_differences(run_compare(harness)) == []


def test_compare_prefers_policy_setting_to_live_handler(harness):
    harness.shadow_policy, harness.live = LENIENT, True
    harness.run_sweep(NOW)
    harness.deliver_messages(*make_orders(faded=3, ending=NOW + 100), at=NOW + 105)
    harness.run_sweep(NOW + 600)

    assert list_differences(run_compare(harness)) == [("only_enforced", "acme", "policy setting: threshold")]


def test_compare_omits_blocks_before_shadow_policy_was_added(harness):
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep(NOW)
    harness.shadow_policy = LENIENT
    harness.run_sweep(NOW + 600)

    comparison = run_compare(harness)

    assert (comparison.since, comparison.agreed, list_differences(comparison)) == (NOW + 600, [], [])


def test_compare_starts_no_earlier_than_log_retention(harness):
    harness.shadow_policy = LENIENT
    harness.run_sweep(NOW)
    harness.run_sweep(NOW + 100 * DAY)

    assert run_compare(harness, since="200d").since == NOW + 10 * DAY


def test_compare_includes_block_only_if_it_ends_after_since(harness):
    harness.shadow_policy = LENIENT
    harness.add_orders(make_orders(faded=3))
    harness.run_sweep(NOW)
    harness.run_sweep(NOW + 2 * DAY)

    assert [entry.start for entry in run_compare(harness, since=NOW + 899).only_enforced] == [NOW]
    assert run_compare(harness, since=NOW + 900).only_enforced == []


def test_compare_says_unknown_when_no_diagnosis_was_stored(harness):
    harness.shadow_policy = HARSH
    harness.shadow_store.put_diagnoses = lambda diagnoses: None
    harness.add_orders(make_orders(faded=1))
    harness.run_sweep()

    assert list_differences(run_compare(harness)) == [("only_shadow", "acme", "unknown")]


def test_compare_omits_credentials_of_filler_id(harness):
    harness.shadow_policy = HARSH
    harness.directory[make_address("acme")] = "https://bot:hunter2@rfq.example/quote"
    harness.add_orders(make_orders(faded=1))
    harness.run_sweep()

    assert run_compare(harness).only_shadow[0].filler == "https://rfq.example/quote"


def test_compare_is_rejected_without_shadow(harness):
    harness.run_sweep()

    with pytest.raises(InvalidInputError, match="no shadow to compare with"):
        run_compare(harness)


def test_policy_change_is_logged_once_with_changed_settings(harness_per_store):
    harness = harness_per_store
    harness.run_sweep(NOW)
    harness.policy, harness.shadow_policy = make_policy(threshold=0.2, probation=True), LENIENT
    harness.run_sweep(NOW + 600)
    harness.run_sweep(NOW + 1200)
    harness.shadow_policy = HARSH
    harness.run_sweep(NOW + 1800, dry_run=True)
    harness.shadow_policy = None
    harness.run_sweep(NOW + 2400)

    events = harness.store.list_events(None)[::-1]

    assert [(event.at - NOW, event.event, event.reason) for event in events] == [
        (600, "policy-change", "policy standard changed: threshold 0.12 to 0.2, probation false to true"),
        (600, "policy-change", "shadow policy lenient added"),
        (2400, "policy-change", "shadow policy lenient removed"),
    ]
