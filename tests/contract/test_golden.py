import pytest

from tests.contract.golden import OPERATOR_REASON, find_differences, mask_fields

EXPECTED = {"level": 1, "message": "blocked", "reason": OPERATOR_REASON, "fillers": [{"reason": "fade_rate"}]}


def list_differences(actual):
    return list(find_differences(mask_fields(actual), mask_fields(EXPECTED)))


@pytest.mark.parametrize(
    "change",
    [{"added": 1}, {"message": "reworded"}, {"fillers": [{"reason": "fade_rate", "added": 1}]}],
    ids=str,
)
def test_comparison_accepts_added_fields_and_reworded_prose(change):
    assert list_differences(EXPECTED | change) == []


@pytest.mark.parametrize(
    "change",
    [
        {"level": 2},
        {"level": True},
        {"level": "1"},
        {"message": None},
        {"reason": "not what the operator typed"},
        {"fillers": []},
        {"fillers": [{"renamed": "fade_rate"}]},
        {"fillers": [{"reason": "renamed_code"}]},
    ],
    ids=str,
)
def test_comparison_rejects_removed_renamed_and_changed_fields(change):
    assert len(list_differences(EXPECTED | change)) == 1
