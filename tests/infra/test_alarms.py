import re
from fnmatch import fnmatchcase

import pytest

from fadebreaker.config.metric_catalog import Metric, Scope
from tests.infra.configurations import TOPIC
from tests.support.environment import ROOT

ALWAYS = {"failed-runs", "silence", "fleet-wide-fading", "bad-state", "incident", "near-capacity"}
ENFORCING = {"fleet-cap", "left-stopped", "blocks-not-enforced", "notifications-failing"}
SOURCE = {"stale-data", "stalled-chain", "bad-rows"}
LIVE = {"dead-letters", "live-lane-stuck"}
OUTSIDE = {"unattributed-orders", "order-service-down"}
EVERY = ALWAYS | ENFORCING | SOURCE | LIVE | OUTSIDE | {"feed-gap", "shadow-failed"}


def get_anchors(template):
    descriptions = (alarm["AlarmDescription"] for alarm in template.alarms.values())
    return {re.fullmatch(r".{20,} See docs/runbook\.md#([a-z-]+)", text)[1] for text in descriptions}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", ALWAYS | ENFORCING | SOURCE),
        ("live only", ALWAYS | ENFORCING | LIVE),
        ("dry run", ALWAYS | SOURCE | OUTSIDE),
        ("posted orders", ALWAYS | ENFORCING | SOURCE | {"order-service-down"}),
        ("everything", EVERY),
    ],
)
def test_alarms_exist_only_for_enabled_features(stack, name, expected):
    assert get_anchors(stack(name)) == expected


def test_alarm_descriptions_link_to_runbook_headings(stack):
    headings = re.findall(r"(?m)^#+ (.*)", (ROOT / "docs/runbook.md").read_text())
    slugs = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    assert get_anchors(stack("everything")) <= slugs


def test_alarm_thresholds_follow_policy(stack):
    def get_thresholds(name):
        return [stack(name).alarms[alarm]["Threshold"] for alarm in ("stale-data", "fleet-wide-fading")]

    assert get_thresholds("plain") == [3 * 3600, 0.3]
    assert get_thresholds("everything") == [4 * 3600, 0.4]


@pytest.mark.parametrize(("name", "periods"), [("plain", 3), ("everything", 6), ("posted orders", 30)])
def test_silence_alarm_fires_after_30_minutes_without_heartbeat(stack, name, periods):
    silence = stack(name).alarms["silence"]

    assert (silence["ComparisonOperator"], silence["Threshold"]) == ("LessThanThreshold", 1)
    assert (silence["EvaluationPeriods"], silence["TreatMissingData"]) == (periods, "breaching")
    assert {query["MetricStat"]["Period"] for query in silence["Metrics"][1:]} == {1800 // periods}


def test_alarm_topic_accepts_alarms_and_recoveries(stack):
    template = stack("everything")
    policy = template["AlarmsTopicPolicy"]
    (allow,) = (s for s in policy["PolicyDocument"]["Statement"] if s["Effect"] == "Allow")

    assert "KmsMasterKeyId" not in template.resources["AlarmsTopic"].get("Properties", {})
    assert (allow["Principal"], allow["Action"]) == ({"Service": "cloudwatch.amazonaws.com"}, "sns:Publish")
    for alarm in template.alarms.values():
        arn = f"arn:aws:cloudwatch:us-east-2:123456789012:alarm:{alarm['AlarmName']}"
        assert alarm["AlarmActions"] == alarm["OKActions"] == [allow["Resource"]]
        assert fnmatchcase(arn, allow["Condition"]["ArnLike"]["aws:SourceArn"])
    assert list_subscribers(template, "AlarmsTopic") == ["oncall@example.com"]


def list_subscribers(template, topic):
    return [
        subscription["Endpoint"]
        for subscription in template.list_resources("AWS::SNS::Subscription")
        if subscription["TopicArn"] == topic
    ]


def test_alarms_notify_existing_topic_with_alarm_topic_arn(stack):
    template = stack("organization")

    assert "AlarmsTopic" not in template.resources
    assert template.outputs["AlarmTopic"] == TOPIC
    assert {(*alarm["AlarmActions"], *alarm["OKActions"]) for alarm in template.alarms.values()} == {
        (TOPIC, TOPIC)
    }
    assert list_subscribers(template, TOPIC) == ["oncall@example.com"]


@pytest.mark.parametrize(
    ("alarm_name", "metric"),
    [("incident", Metric.OPEN_INCIDENTS), ("blocks-not-enforced", Metric.UNENFORCED_ORDERS)],
)
def test_gauge_alarm_fires_after_one_run_above_zero(stack, alarm_name, metric):
    alarm = stack("plain").alarms[alarm_name]

    assert (alarm["MetricName"], alarm["Statistic"]) == (metric.full_name, "Maximum")
    assert (alarm["ComparisonOperator"], alarm["Threshold"]) == ("GreaterThanThreshold", 0)
    assert alarm["EvaluationPeriods"] == 1


def test_alarms_keep_their_time_span_with_one_minute_period(stack):
    alarms = stack("posted orders").alarms

    for name, seconds in {"failed-runs": 1800, "order-service-down": 1800, "left-stopped": 3600}.items():
        assert alarms[name]["Period"] * alarms[name]["EvaluationPeriods"] == seconds
    assert alarms["order-service-down"]["Statistic"] == "Minimum"
    assert (alarms["failed-runs"]["Threshold"], stack("plain").alarms["failed-runs"]["Threshold"]) == (5, 0)


def test_reference_lists_every_alarm_and_metric(stack):
    manual = (ROOT / "docs/reference/metrics-and-alarms.md").read_text()
    metrics = re.findall(r"(?m)^\| `([A-Z_]+)(_<filler>)?` \| (\w+) \| (.*?) \|", manual)

    assert set(re.findall(r"(?m)^\| \[`([a-z-]+)`\]", manual)) == set(stack("everything").alarms)
    assert {name: (bool(suffix), unit, meaning) for name, suffix, unit, meaning in metrics} == {
        metric.name: (metric.scope is Scope.FILLER, metric.unit, metric.meaning) for metric in Metric
    }
