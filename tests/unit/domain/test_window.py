from hypothesis import given
from hypothesis import strategies as st

from fadebreaker.domain.orders.window import ClassifiedOrder, SlidingWindow
from tests.support.factories import NOW, make_order, make_policy

POLICY = make_policy(window_seconds=100, window_orders=3)
arrival_steps = st.tuples(st.integers(0, 40), st.integers(1, 90), st.sampled_from("ab"), st.booleans())


@given(st.lists(arrival_steps, min_size=15, max_size=40))
def test_sliding_window_equals_window_rebuilt_from_all_orders(arrivals):
    window, all_orders, now = SlidingWindow(POLICY), [], NOW
    for gap, lifetime, filler, faded in arrivals:
        now += gap
        order = make_order(filler, posted_at=now - lifetime, deadline=now - 1)
        all_orders.append(ClassifiedOrder(order.posted_at, order.deadline, faded, order))
        window.add_order(all_orders[-1])
        window.slide_to(now)

        expected = [
            classified
            for address in {classified.order.address for classified in all_orders}
            for classified in sorted(
                other
                for other in all_orders
                if other.order.address == address and other.deadline >= now - 100
            )[-3:]
        ]
        assert sorted(window) == sorted(expected)
        assert window.fade_deadlines == sorted(
            classified.deadline for classified in expected if classified.faded
        )
        assert window.clean_deadlines == sorted(
            classified.deadline for classified in expected if not classified.faded
        )
        assert sorted(window.list_all_orders(now - 50, now - 10)) == sorted(
            classified for classified in all_orders if now - 50 < classified.deadline <= now - 10
        )
