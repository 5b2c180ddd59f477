"""Order files as exporters write them."""

import gzip
from datetime import UTC, datetime

import pytest

from fadebreaker.adapters.formats.order_schema import COLUMNS
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import HOUR
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import NOW, make_order, make_orders
from tests.support.order_files import format_cells, format_csv


@pytest.mark.parametrize("offset", [2 * HOUR, -8 * HOUR, HOUR // 2])
@pytest.mark.parametrize("column", ["fillTimestamp", "decayStartTime"])
def test_read_orders_rejects_column_in_local_time(write_file, column, offset):
    text = format_csv(make_orders(clean=3), **{column: lambda cell: str(int(cell) + offset)})

    with pytest.raises(InvalidInputError, match=f"line 2: column {column}: .*time zone"):
        read_orders(write_file(text))


def test_read_orders_rejects_deadline_long_before_posting(write_file):
    orders = [make_order(), make_order(faded=True, posted_at=NOW + HOUR, deadline=NOW, decay_start=None)]

    with pytest.raises(InvalidInputError, match=r"line 3: columns postTimestamp and deadline: .*time zone"):
        read_orders(write_file(format_csv(orders)))


def test_read_orders_accepts_clock_skew_and_unscored_types(write_file):
    orders = [make_order(deadline=NOW, fill_time=NOW + 90), make_order(order_type="Limit", fill_time=NOW * 2)]

    assert read_orders(write_file(format_csv(orders))) == orders


@pytest.mark.parametrize("word", ["undefined", "<nil>", "None", "\\\\N", "(null)", "[NULL]", "nil", "<null>"])
def test_read_orders_treats_null_word_as_blank_in_every_column(write_file, word):
    orders = [make_order(faded=True, chain_id=None, decay_start=None, quote_id="", address="")]
    columns = [name for name, cell in zip(COLUMNS, format_cells(orders[0]), strict=True) if not cell]

    assert read_orders(write_file(format_csv(orders, **dict.fromkeys(columns, word)))) == orders


@pytest.mark.parametrize("zero", ["0", "0.0", "0x", "0x0", "FALSE"])
def test_read_orders_treats_zero_filler_and_hash_as_blank(write_file, zero):
    orders = make_orders(faded=2)

    assert read_orders(write_file(format_csv(orders, actualFiller=zero, orderHash=zero))) == orders
    assert (
        read_orders(write_file(format_csv(orders, actualFiller=zero).replace("actualFiller", "fillerId")))
        == orders
    )


def test_read_orders_rejects_non_address_filler_as_only_evidence_of_fill(write_file):
    assert read_orders(write_file(format_csv([make_order()], actualFiller="acme")))[0].is_filled
    with pytest.raises(InvalidInputError, match="line 2: column actualFiller: 'nobody' is not an address"):
        read_orders(write_file(format_csv([make_order(faded=True)], actualFiller="nobody")))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_read_orders_ignores_byte_order_marks_of_concatenated_files(write_file, encoding, quote):
    orders = make_orders(clean=3)
    parts = [format_csv([order]).replace("quoteId", f"{quote}quoteId{quote}") for order in orders]
    parts[2] = parts[2].partition("\n")[2]

    assert read_orders(write_file(b"".join(part.encode(encoding) for part in parts))) == orders


@pytest.mark.parametrize(
    ("order_type", "fill_time", "fill_blocks"),
    [("Dutch_V3", 0, 0), ("Dutch_V2", 0, None), ("Dutch_V3", None, 0), ("Dutch_V2", None, 0)],
)
def test_read_orders_rejects_zero_as_only_evidence_of_fill(write_file, order_type, fill_time, fill_blocks):
    filled = make_order(order_type="Dutch_V3", fill_blocks=0)
    ambiguous = make_order(order_type=order_type, fill_time=fill_time, fill_blocks=fill_blocks)

    with pytest.raises(InvalidInputError, match=r"line 3: column fill\w+: 0 is ambiguous.*orderStatus"):
        read_orders(write_file(format_csv([filled, ambiguous])))


def test_read_orders_accepts_zero_with_status_or_in_file_of_block_counts(write_file):
    orders = [
        make_order(fill_time=0, fill_blocks=0, status=status)
        for status in (OrderStatus.EXPIRED, OrderStatus.FILLED)
    ]
    orders += [make_order(faded=True, order_type="Dutch_V3", fill_blocks=count) for count in (-1, 0)]

    assert [order.is_filled for order in read_orders(write_file(format_csv(orders)))] == [False, *[True] * 3]


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y-%m-%d %H:%M UTC", "%Y-%m-%dT%H:%M+00:00", "%Y-%m-%dt%H:%Mz", "%Y-%m-%d  %H:%M -0000"),
        *("%Y%m%dT%H%MZ", "%Y-%m-%dT%H", "%Y-%m-%d %H:%M+00:00:00"),
    ],
)
def test_read_orders_rejects_time_without_seconds(write_file, layout):
    text = format_csv(
        [make_order(deadline=NOW)], fillTimestamp=f"{datetime.fromtimestamp(NOW, UTC):{layout}}"
    )

    with pytest.raises(InvalidInputError, match=r"column fillTimestamp: .* lost its seconds"):
        read_orders(write_file(text))


@pytest.mark.parametrize("column", ["fillTimestamp", "decayStartTime"])
def test_read_orders_rejects_column_truncated_to_minutes(write_file, column):
    text = format_csv(make_orders(clean=20, every=67), **{column: lambda cell: str(int(cell) // 60 * 60)})

    with pytest.raises(InvalidInputError, match=f"column {column}: every time is a whole minute"):
        read_orders(write_file(text))


@pytest.mark.parametrize(
    ("column", "header"),
    [
        *[("orderStatus", name) for name in ("status", "State", "outcome", "orderStatsu", "a.order_status")],
        *[("chainId", name) for name in ("chain", "Network", "tokenInChainId")],
        ("tokenIn", "input_token"),
        ("tokenOut", "tokenOutAddress"),
    ],
)
def test_read_orders_suggests_column_for_misnamed_header(write_file, column, header):
    text = format_csv([make_order()])

    with pytest.raises(InvalidInputError, match=f"line 1: column '{header}' .*did you mean '{column}'"):
        read_orders(write_file(text.replace(column, header)))
    assert len(read_orders(write_file(text.replace("actualFiller", header)))) == 1


@pytest.mark.parametrize("cell", ["1.78580147E9", "1.78580147e+09", "1.78580147E+09", "1.78580147E12"])
@pytest.mark.parametrize("exact_cell", ["1785801471", "1.785801471E9"])
def test_read_orders_accepts_dropped_trailing_zeros_among_exact_times(write_file, cell, exact_cell):
    orders = [make_order(deadline=1785801500, fill_time=time) for time in (1785801470, 1785801471)]
    text = format_csv(orders).replace("1785801470", cell).replace("1785801471", exact_cell)

    assert read_orders(write_file(text)) == orders


def test_read_orders_accepts_dropped_trailing_zeros_in_last_batch_of_one_row(write_file, monkeypatch):
    orders = [make_order(deadline=1785801500, fill_time=time) for time in [1785801471] * 3 + [1785801470]]
    monkeypatch.setattr("fadebreaker.adapters.formats.delimited._BATCH_ROW_COUNT", 1)

    assert read_orders(write_file(format_csv(orders).replace("1785801470", "1.78580147E9"))) == orders


@pytest.mark.parametrize("cell", ["1.79E+09", "1.79E9", "1.785801e+09", "1.78580147E9"])
def test_read_orders_rejects_column_of_rounded_times(write_file, cell):
    with pytest.raises(InvalidInputError, match=r"line 2: column fillTimestamp: .* lost digits"):
        read_orders(write_file(format_csv(make_orders(clean=3), fillTimestamp=cell)))


@pytest.mark.parametrize("name", ["orders.csv", "orders.csv.gz"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_read_orders_decodes_by_byte_order_mark(write_file, encoding, name):
    orders = make_orders(clean=2, faded=1)
    content = ("\ufeff" + format_csv(orders)).encode(encoding)

    assert read_orders(write_file(gzip.compress(content) if "gz" in name else content, name)) == orders
