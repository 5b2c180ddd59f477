"""Reads, writes and compares the golden files that were recorded from the releases."""

import json
from math import isclose
from pathlib import Path

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")
RELEASES = ("7c5b552", "9902c6a")
OPERATOR_REASON = "contract test"

_LINE_LENGTH = 400
_PROSE_FIELDS = {
    *("cause", "change", "last_decision_reason", "message", "note"),
    *("problems", "reason", "recovery", "warnings", "why"),
}
_ADDED_EVENT_TYPES = ("near-threshold",)
_TYPE_PLACEHOLDERS = {str: "<text>", list: "<list>", int: "<number>", float: "<number>"}


def load_golden(release, name):
    return json.loads((GOLDEN_DIRECTORY / release / f"{name}.json").read_text())


def save_golden(release, name, document):
    (GOLDEN_DIRECTORY / release).mkdir(parents=True, exist_ok=True)
    (GOLDEN_DIRECTORY / release / f"{name}.json").write_text(_format_json(document) + "\n")


def _format_json(value, indent=""):
    """A value that exceeds _LINE_LENGTH has a line for each nested value; adjacent scalars share a line."""
    text = json.dumps(value)
    if len(text) <= _LINE_LENGTH or not isinstance(value, dict | list):
        return text
    if isinstance(value, dict):
        members = [(f"{json.dumps(name)}: ", member) for name, member in value.items()]
    else:
        members = [("", member) for member in value]
    lines, is_line_open = [], False
    for label, member in members:
        member_text = label + _format_json(member, indent + " ")
        is_scalar = not member or not isinstance(member, dict | list)
        if is_line_open and is_scalar and len(lines[-1] + member_text) <= _LINE_LENGTH:
            lines[-1] += f", {member_text}"
        else:
            lines.append(f"{indent} {member_text}")
        is_line_open = is_scalar
    return f"{text[0]}\n" + ",\n".join(lines) + text[-1]


def mask_fields(value, masked_fields=frozenset()):
    """Replaces prose, and the values of `masked_fields`, by a placeholder for their type."""
    if isinstance(value, list):
        return [mask_fields(member, masked_fields) for member in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _TYPE_PLACEHOLDERS.get(type(member), member)
        if name in masked_fields or _is_prose(name, value)
        else mask_fields(member, masked_fields)
        for name, member in value.items()
    }


def _is_prose(name, parent):
    """`reason` and `cause` can also hold a code such as "fade_rate", or the operator's own text."""
    if name in ("reason", "cause") and "cause_code" not in parent:
        return not (parent[name] == OPERATOR_REASON or str(parent[name]).isidentifier())
    return name in _PROSE_FIELDS


def assert_compatible(actual, expected):
    differences = list(find_differences(actual, expected))
    assert not differences, "\n".join(differences)


def find_differences(actual, expected, path="$"):
    """An object in `actual` may have more fields than its counterpart in `expected`."""
    if isinstance(actual, list):
        actual = [item for item in actual if not _is_added_event(item)]
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, value in expected.items():
            if name in actual:
                yield from find_differences(actual[name], value, f"{path}.{name}")
            else:
                yield f"{path}.{name}: missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            yield from find_differences(actual_item, expected_item, f"{path}[{index}]")
    elif not _are_equal(actual, expected):
        yield f"{path}: expected {expected!r}, got {actual!r}"


def _is_added_event(item):
    """Whether `item` is a log entry, a published event or a stored event of a type that no release has."""
    match item:
        case (
            {"event": event_type}
            | {"DetailType": event_type}
            | {"body": {"json": [_, {"event": event_type}]}}
        ):
            return event_type in _ADDED_EVENT_TYPES
    return False


def _are_equal(actual, expected):
    if {type(actual), type(expected)} <= {int, float}:
        return isclose(actual, expected, rel_tol=1e-12)
    return type(actual) is type(expected) and actual == expected
