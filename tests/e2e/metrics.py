"""Compares the metrics that functions emitted with those that a template uses."""

import time

from fadebreaker.config.metric_catalog import NAMESPACE
from tests.support.templates import matches_search

_UNITS = {"Count", "None", "Seconds"}


def collect_series(*functions):
    """Values by (name, dimension, value), from records that must be valid in the embedded metric format."""
    series = {}
    for record in (
        emf_record for function in functions for run in function.invocations for emf_record in run.emf
    ):
        (directive,) = record["_aws"]["CloudWatchMetrics"]
        ((dimension,),) = directive["Dimensions"]
        assert abs(record["_aws"]["Timestamp"] / 1000 - time.time()) < 3600
        assert directive["Namespace"] == NAMESPACE
        assert 1 <= len(directive["Metrics"]) <= 100
        for metric in directive["Metrics"]:
            values = record[metric["Name"]]
            values = values if isinstance(values, list) else [values]
            assert metric.get("Unit", "None") in _UNITS
            assert len(metric["Name"]) <= 255
            assert 1 <= len(values) <= 100
            assert {type(value) for value in values} <= {int, float}
            series.setdefault((metric["Name"], dimension, record[dimension]), []).extend(values)
    return series


def find_missing_series(template, series):
    """The series and searches of widgets and alarms that match nothing in `series`."""
    empty_searches = {
        search
        for search in template.list_searches()
        if not any(matches_search(search, candidate) for candidate in series)
    }
    return empty_searches | template.list_named_series() - series.keys()
