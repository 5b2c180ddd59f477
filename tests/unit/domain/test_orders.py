from hypothesis import given
from hypothesis import strategies as st

from fadebreaker.domain.orders.order import OrderStatus, deduplicate_orders
from tests.support.factories import NOW, make_order

order_rows = st.builds(
    make_order,
    quote_id=st.sampled_from(["q1", "q2"]),
    order_hash=st.sampled_from(["", "0x1", "0x2"]),
    fill_time=st.sampled_from([None, 0, NOW - 650, NOW - 620]),
    fill_blocks=st.sampled_from([None, 0, 2]),
    status=st.sampled_from([None, *OrderStatus]),
    chain_id=st.sampled_from([None, 1]),
    is_outcome_reported=st.booleans(),
)


@given(st.lists(order_rows, max_size=8), st.randoms())
def test_deduplicate_orders_ignores_arrival_order_and_duplicates(orders, random):
    shuffled_orders = orders + random.sample(orders, len(orders) // 2)
    random.shuffle(shuffled_orders)

    assert set(deduplicate_orders(shuffled_orders)) == set(deduplicate_orders(orders))


def test_deduplicate_orders_prefers_earliest_fill_then_status():
    unfilled = make_order(quote_id="q", faded=True)
    cancelled = make_order(quote_id="q", faded=True, status=OrderStatus.CANCELLED)
    early, late = (make_order(quote_id="q", fill_time=NOW - age_seconds) for age_seconds in (650, 610))

    assert deduplicate_orders([late, unfilled, early, cancelled]) == [early]
    assert deduplicate_orders([unfilled, cancelled]) == [cancelled]


def test_deduplicate_orders_keeps_two_orders_when_hashes_differ():
    orders = [make_order(quote_id="q", order_hash=order_hash) for order_hash in ("0x1", "0x2", "")]

    assert sorted(order.order_hash for order in deduplicate_orders(orders)) == ["0x1", "0x2"]


def test_deduplicate_orders_merges_fields_that_only_one_row_has():
    message = make_order(quote_id="q", chain_id=None, is_outcome_reported=True)
    posted_row = make_order(quote_id="q", faded=True, order_hash="0x1", token_in="0xa")

    (merged,) = deduplicate_orders([message, posted_row])

    assert (merged.is_filled, merged.is_outcome_reported, merged.token_in, merged.chain_id) == (
        True,
        True,
        "0xa",
        1,
    )
