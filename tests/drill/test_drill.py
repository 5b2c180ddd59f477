from unittest.mock import patch

import pytest

from fadebreaker.common.timestamps import MAX_TIMESTAMP
from fadebreaker.domain.decisions import revocation
from fadebreaker.domain.orders import classification
from tests.drill.drill import run_drill


def test_invariants_hold_through_half_a_day_of_faults():
    drill = run_drill(seed=4, hours=12, intensity=2)

    assert len(drill.faults) >= 15
    assert drill.faults["dry run"] >= 1
    assert drill.checker.event_counts["block"] >= 5
    for event_type in ("extend", "incident", "revoke"):
        assert drill.checker.event_counts[event_type] >= 1, event_type


def test_drill_fails_when_incomplete_load_is_trusted():
    with (
        patch.object(classification.LoadWatermarks, "get_loaded_through", lambda *_: MAX_TIMESTAMP),
        pytest.raises(AssertionError, match=r"passed the load|that it filled"),
    ):
        run_drill(seed=1, hours=12, intensity=2)


def test_drill_fails_when_block_with_grounds_is_revoked():
    with (
        patch.object(revocation, "ESCALATIONS", ()),
        pytest.raises(AssertionError, match="still has grounds"),
    ):
        run_drill(seed=1, hours=12, intensity=2)
