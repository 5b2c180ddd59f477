import pytest

from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.classification import Coverage, OrderClassification, classify_order
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import NOW, make_order

PERMISSIONED_TOKEN = "0x7712c34205737192402172409a8f7ccef8aa2aec"
COMPLETE_COVERAGE = Coverage(loaded_through=NOW)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"order_type": "Priority"}, OrderClassification.EXCLUDED),
        ({"quote_id": ""}, OrderClassification.EXCLUDED),
        ({"address": ""}, OrderClassification.EXCLUDED),
        ({"chain_id": 421613}, OrderClassification.EXCLUDED),
        ({"token_in": PERMISSIONED_TOKEN}, OrderClassification.EXCLUDED),
        ({"token_out": PERMISSIONED_TOKEN, "faded": True}, OrderClassification.EXCLUDED),
        ({"faded": True, "status": OrderStatus.CANCELLED}, OrderClassification.EXCLUDED),
        ({"faded": True, "status": OrderStatus.UNDERFUNDED}, OrderClassification.EXCLUDED),
        ({"faded": True, "status": OrderStatus.ERROR}, OrderClassification.EXCLUDED),
        ({"status": OrderStatus.CANCELLED}, OrderClassification.CLEAN),
        ({"deadline": NOW + 1, "faded": True}, OrderClassification.PENDING),
        ({"deadline": NOW + 1, "is_outcome_reported": True}, OrderClassification.PENDING),
        ({"deadline": NOW + 1}, OrderClassification.CLEAN),
        ({"faded": True, "status": OrderStatus.OPEN}, OrderClassification.PENDING),
        ({"faded": True, "chain_id": None}, OrderClassification.NEVER_FILLED),
        ({"faded": True, "status": OrderStatus.EXPIRED}, OrderClassification.NEVER_FILLED),
        ({"decay_start": NOW - 700, "fill_time": NOW - 700}, OrderClassification.CLEAN),
        ({"decay_start": NOW - 700, "fill_time": NOW - 699}, OrderClassification.FILLED_LATE),
        ({"order_type": "Dutch_V3", "fill_blocks": 0}, OrderClassification.CLEAN),
        ({"order_type": "Dutch_V3", "fill_blocks": 1}, OrderClassification.FILLED_LATE),
        ({"fill_blocks": 5}, OrderClassification.CLEAN),
        ({"order_type": "Dutch_V3"}, OrderClassification.UNTIMED),
        ({"decay_start": None}, OrderClassification.UNTIMED),
        ({"decay_start": 0}, OrderClassification.UNTIMED),
        ({"fill_time": None, "status": OrderStatus.FILLED}, OrderClassification.UNTIMED),
        ({"fill_time": 0}, OrderClassification.UNTIMED),
        ({"fill_time": 0, "fill_blocks": 0, "status": OrderStatus.EXPIRED}, OrderClassification.NEVER_FILLED),
        ({"fill_time": 0, "fill_blocks": 0, "status": OrderStatus.CANCELLED}, OrderClassification.EXCLUDED),
        ({"fill_time": 0, "status": OrderStatus.OPEN}, OrderClassification.PENDING),
    ],
)
def test_classify_order_returns_expected_classification(fields, expected):
    assert classify_order(make_order(**fields), COMPLETE_COVERAGE, STANDARD) is expected


def test_unfilled_order_is_pending_until_its_chain_has_later_row():
    order = make_order(faded=True, chain_id=10, deadline=NOW - 600)

    def classify_with_watermarks(newest_by_chain):
        return classify_order(order, Coverage(loaded_through=NOW, newest_by_chain=newest_by_chain), STANDARD)

    assert classify_with_watermarks({1: NOW}) is OrderClassification.PENDING
    assert classify_with_watermarks({10: NOW - 600}) is OrderClassification.PENDING
    assert classify_with_watermarks({10: NOW - 599}) is OrderClassification.NEVER_FILLED


def test_reported_order_is_classified_before_warehouse_load():
    coverage = Coverage(loaded_through=0, reported_through=NOW, newest_by_chain={})

    assert (
        classify_order(make_order(faded=True, is_outcome_reported=True), coverage, STANDARD)
        is OrderClassification.NEVER_FILLED
    )
    assert classify_order(make_order(faded=True), coverage, STANDARD) is OrderClassification.PENDING
