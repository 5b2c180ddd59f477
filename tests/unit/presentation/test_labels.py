from hypothesis import given
from hypothesis import strategies as st

from fadebreaker.presentation.reports.labels import abbreviate_names

_SEGMENTS = st.sampled_from(["https://quotes.example.com", "/region-eu", "/region-us", "/1", "/11", "a" * 30])


@given(st.lists(st.lists(_SEGMENTS, min_size=1).map("".join), unique=True))
def test_labels_of_distinct_names_are_distinct(names):
    assert len(set(abbreviate_names(names).values())) == len(names)


def test_label_keeps_difference_in_middle_of_name():
    names = [f"https://quotes.example.com/rfq/desk-{desk}/firm-quote/version-2" for desk in "ab"]

    assert list(abbreviate_names(names).values()) == ["…desk-a/firm-quote/v…", "…desk-b/firm-quote/v…"]
