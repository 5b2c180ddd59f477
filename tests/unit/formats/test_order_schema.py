"""The decoder that all sources share."""

from fadebreaker.adapters.formats.order_schema import IDENTITY_COLUMNS, OrderParser
from tests.support.factories import NOW, make_address


def test_order_parser_shares_equal_values_across_calls():
    parser = OrderParser(IDENTITY_COLUMNS)

    first, second = (
        parser.parse_rows([[make_address("acme"), "q", "Dutch_V2", str(NOW), str(NOW)]])[0][0]
        for _ in range(2)
    )

    assert first.address is second.address
    assert first.posted_at is second.deadline
