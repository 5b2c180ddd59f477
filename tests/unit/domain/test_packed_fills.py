from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from fadebreaker.common import duplicate_hashes
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.order import OrderStatus, compute_checksum
from fadebreaker.domain.packed_fills import (
    FillPacker,
    extract_by_checksum,
    extract_duplicates,
    select_by_deadline,
    unpack_fills,
)
from tests.support.factories import NOW, make_address, make_order, make_order_hash, make_orders

VARIED_FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "filler": st.sampled_from(["acme", "bolt"]),
        "deadline": st.integers(NOW - 5, NOW + 5),
        "faded": st.booleans(),
        "order_hash": st.sampled_from(["", make_order_hash(1), "é"]),
        "order_type": st.sampled_from(["Dutch_V3", "Limit"]),
        "chain_id": st.sampled_from([None, 0, 5, 42161]),
        "token_in": st.sampled_from(["filled", make_address("token")]),
        "actual_filler": st.sampled_from(["", make_address("other")]),
        "status": st.sampled_from(OrderStatus),
        "fill_blocks": st.sampled_from([-1, 0, 1]),
        "filler_id": st.just("https://acme.example"),
        "decay_start_block": st.just(10**17),
        "fill_block": st.just(10**17),
    },
)


def pack_batches(*batches):
    packer = FillPacker(STANDARD)
    results = list(map(packer.pack_orders, batches))
    return [*orders for orders, _ in results], [*packs for _, packs in results]


def count_typed_rows(orders):
    return Counter(repr(astuple(order)) for order in orders)


@given(st.lists(st.lists(VARIED_FIELDS, max_size=6), min_size=1, max_size=3))
def test_packing_is_lossless(batch_fields):
    batches = [[*make_orders(clean=8), *(make_order(**fields) for fields in each)] for each in batch_fields]

    orders, packs = pack_batches(*batches)

    assert len(packs) == len(batches)
    assert count_typed_rows(orders + unpack_fills(packs)) == count_typed_rows([*batch for batch in batches])


@pytest.mark.parametrize(
    "fields",
    [
        {"faded": True},
        {"fill_time": NOW},
        {"decay_start": None},
        {"chain_id": STANDARD.excluded_chains[0]},
        {"token_out": STANDARD.permissioned_tokens[0]},
        {"is_outcome_reported": True},
        {"is_unreadable": True},
        {"posted_at": NOW},
    ],
)
def test_order_is_not_packed_unless_it_is_an_ordinary_clean_fill(fields):
    order = make_order(**fields)

    assert pack_batches([*make_orders(clean=8), order])[0] == [order]


@pytest.mark.parametrize("selected_count", [0, 1, 2, 8])
def test_select_by_deadline_keeps_each_fill_with_its_fields(selected_count):
    fills = make_orders(clean=8, ending=NOW - 1, every=1)

    selected = select_by_deadline(pack_batches(fills)[1], NOW - selected_count, NOW)

    assert unpack_fills(selected) == fills[8 - selected_count :]


def test_extract_duplicates_finds_repeats_within_and_between_packs_and_rows():
    first, second = make_orders(clean=9), make_orders("bolt", clean=9)
    packed_duplicates = [first[0], replace(first[1], deadline=NOW), second[2]]
    unfilled = replace(second[3], fill_time=None)
    orders, packs = pack_batches(first, [*second, *packed_duplicates, unfilled])

    extracted, remaining = extract_duplicates(packs, orders)

    assert Counter(extracted) == Counter([*first[:2], *second[2:4], *packed_duplicates])
    assert unpack_fills(remaining) == [*first[2:], *second[:2], *second[4:]]


def test_extract_by_checksum_works_on_a_pack_with_removed_fills():
    fills = make_orders(clean=8)
    _, packs = extract_by_checksum(pack_batches(fills)[1], {compute_checksum(fills[0].quote_id)})

    extracted, remaining = extract_by_checksum(packs, {compute_checksum(fills[5].quote_id)})

    assert (extracted, unpack_fills(remaining)) == ([fills[5]], [*fills[1:5], *fills[6:]])


@given(st.lists(st.lists(st.integers(-20, 20) | st.sampled_from([-(2**63), 2**63 - 1]))))
def test_find_duplicate_hashes_matches_a_count(columns):
    counts = Counter([*column for column in columns])

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(duplicate_hashes, "_MAX_BUFFER_LENGTH", 1)
        assert duplicate_hashes.find_duplicate_hashes(columns) == {
            value for value in counts if counts[value] > 1
        }
