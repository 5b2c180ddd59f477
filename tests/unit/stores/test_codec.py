"""Decoding of a filler's stored attributes."""

from hypothesis import given
from hypothesis import strategies as st

from fadebreaker.adapters.stores.codec import ATTRIBUTES, decode_filler_record
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.decisions.state import normalize_state
from tests.support.factories import NOW


@given(st.dictionaries(st.sampled_from(ATTRIBUTES), st.none() | st.integers() | st.text() | st.binary()))
def test_decode_filler_record_returns_valid_state_for_any_values(values):
    state = normalize_state(decode_filler_record(values, None).state, NOW, STANDARD)

    assert 0 <= state.level <= 7
    assert 0 <= state.clean_runs <= 5
    assert isinstance(state.blocked_until, int)
