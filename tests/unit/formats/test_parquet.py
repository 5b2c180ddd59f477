import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fadebreaker.adapters.formats import input_files, parquet
from fadebreaker.adapters.formats.input_paths import expand_paths
from fadebreaker.adapters.formats.order_files import write_order_file
from fadebreaker.adapters.formats.order_schema import ALL_COLUMNS, TIME_COLUMNS, encode_orders
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import make_order, make_order_hash

ORDERS = [
    make_order(quote_id=str(uuid.UUID(int=1)), order_hash=make_order_hash(1), address="0x" + "41" * 20),
    make_order(quote_id=str(uuid.UUID(int=2)), faded=True, chain_id=None, status=OrderStatus.EXPIRED),
    make_order(quote_id=str(uuid.UUID(int=3)), order_type="Dutch_V3", fill_blocks=-2, filler_id="Café"),
]
COLUMNS = {
    name: [None if value == "" else value for value in values]
    for name, values in encode_orders(ORDERS, ALL_COLUMNS).items()
}
NUMBER_COLUMNS = (*TIME_COLUMNS, "chainId", "fillTimeBlocks")
TEXT_COLUMNS = ("quoteId", "orderHash", "rfqFiller", "orderType", "orderStatus", "fillerId")


def convert_columns(names, data_type, convert=lambda value: value, null=None):
    return {
        name: pa.array([null if value is None else convert(value) for value in COLUMNS[name]], data_type)
        for name in names
    }


def decode_hex(text):
    return bytes.fromhex(text[2:])


TYPED_COLUMNS = {
    "int32": convert_columns(NUMBER_COLUMNS, pa.int32()),
    "float with null": convert_columns(NUMBER_COLUMNS, pa.float64()),
    "float with NaN": convert_columns(NUMBER_COLUMNS, pa.float64(), null=float("nan")),
    "float milliseconds": convert_columns(TIME_COLUMNS, pa.float64(), lambda time: time * 1000.0),
    "integer microseconds": convert_columns(TIME_COLUMNS, pa.int64(), lambda time: time * 10**6 + 999_999),
    "integer nanoseconds": convert_columns(TIME_COLUMNS, pa.int64(), lambda time: time * 10**9),
    "float microseconds": convert_columns(TIME_COLUMNS, pa.float64(), lambda time: time * 1e6),
    "float nanoseconds": convert_columns(TIME_COLUMNS, pa.float64(), lambda time: time * 1e9),
    "small float32": convert_columns(["chainId", "fillTimeBlocks"], pa.float32()),
    "decimal": convert_columns(NUMBER_COLUMNS, pa.decimal128(38, 9), Decimal),
    "text": convert_columns(NUMBER_COLUMNS, pa.string(), str),
    "seconds": convert_columns(TIME_COLUMNS, pa.timestamp("s")),
    "milliseconds": convert_columns(TIME_COLUMNS, pa.timestamp("ms", "UTC"), lambda t: t * 10**3 + 999),
    "microseconds": convert_columns(TIME_COLUMNS, pa.timestamp("us", "Asia/Kolkata"), lambda t: t * 10**6),
    "nanoseconds": convert_columns(TIME_COLUMNS, pa.timestamp("ns"), lambda t: t * 10**9 + 999_999_999),
    "dictionary": convert_columns(TEXT_COLUMNS, pa.dictionary(pa.int8(), pa.string())),
    "large text": convert_columns(TEXT_COLUMNS, pa.large_string()),
    "text as binary": convert_columns(TEXT_COLUMNS, pa.binary(), str.encode),
    "binary": convert_columns(["rfqFiller", "orderHash"], pa.binary(), decode_hex),
    "fixed binary": convert_columns(["rfqFiller"], pa.binary(20), decode_hex),
    "uuid": convert_columns(["quoteId"], pa.uuid(), lambda text: uuid.UUID(text).bytes),
    "ignored nested column": {"route": [{"hops": [1]}] * 3},
}


@pytest.fixture
def write_parquet(tmp_path):
    def write(columns, **options):
        pq.write_table(pa.table(columns), path := tmp_path / "part", **options)
        return path

    return write


@pytest.mark.parametrize("use_int96", [False, True])
@pytest.mark.parametrize("columns", TYPED_COLUMNS.values(), ids=TYPED_COLUMNS)
def test_read_orders_returns_same_orders_for_typed_columns(write_parquet, columns, use_int96):
    path = write_parquet(COLUMNS | columns, use_deprecated_int96_timestamps=use_int96, row_group_size=2)

    assert read_orders(path) == ORDERS


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"rfqFiller": [None, None, b"\x01\x02"]}, "row 3: column rfqFiller: '0x0102' is not an address"),
        ({"fillTimeBlocks": [None, 0.5, None]}, "row 2: column fillTimeBlocks: '0.5' is not a whole"),
        ({"quoteId": [1.0, 2.0, 1e22]}, "row 3: column quoteId: .* lost digits"),
        ({"deadline": pa.array([1.7e9] * 3, pa.float32())}, "row 1: column deadline: .* 32-bit float"),
        ({"deadline": pa.array([20_000] * 3, pa.date32())}, "row 1: column deadline: .* no time of day"),
        ({"deadline": pa.array([2**62] * 3, pa.timestamp("ms"))}, "row 1: column deadline: .* plausible"),
        ({"chainId": [[1]] * 3}, "column chainId: must be text"),
        ({"quote_id": ["a"] * 3}, "column quoteId appears twice"),
    ],
    ids=range(8),
)
def test_read_orders_names_row_and_column_of_invalid_parquet_value(write_parquet, columns, message):
    with pytest.raises(InvalidInputError, match=f"part: {message}"):
        read_orders(write_parquet(COLUMNS | columns, row_group_size=2))


def test_read_orders_takes_columns_from_partition_directories(tmp_path):
    pq.write_to_dataset(pa.table(COLUMNS), tmp_path, partition_cols=["chainId", "orderType"])

    assert sorted(read_orders(*expand_paths([tmp_path]))) == ORDERS


@pytest.mark.parametrize("orders", [ORDERS, []])
def test_write_order_file_round_trips_parquet_with_typed_columns(tmp_path, orders):
    write_order_file(path := tmp_path / "orders.parquet", orders, ALL_COLUMNS)

    assert read_orders(path) == orders
    assert pq.read_schema(path).field("fillTimestamp").type == pa.int64()


def test_read_orders_rejects_parquet_over_declared_limits(write_parquet, monkeypatch):
    path = write_parquet(COLUMNS)

    monkeypatch.setattr(parquet, "MAX_CHUNK_BYTES", 100)
    with pytest.raises(InvalidInputError, match="column quoteId: row group 1 is larger than the limit"):
        read_orders(path)
    monkeypatch.setattr(input_files, "MAX_ROWS", 2)
    with pytest.raises(InvalidInputError, match="limit of 2 rows"):
        read_orders(path)


@pytest.mark.parametrize("encoding", [None, "DELTA_BYTE_ARRAY"])
def test_read_orders_rejects_long_repeated_value_without_expanding_it(write_parquet, monkeypatch, encoding):
    columns = {name: values[:1] * 500 for name, values in COLUMNS.items()} | {"quoteId": ["a" * 50_000] * 500}
    options = {"use_dictionary": False, "column_encoding": {"quoteId": encoding}} if encoding else {}
    path = write_parquet(columns, compression="zstd", **options)
    monkeypatch.setattr(parquet, "_MAX_BATCH_BYTES", 2**20)
    pool = pa.default_memory_pool()
    allocated_bytes = pool.total_bytes_allocated()

    with pytest.raises(InvalidInputError, match="row 1: column quoteId: is longer than"):
        read_orders(path)

    assert pool.total_bytes_allocated() - allocated_bytes < 500 * 50_000 / 2


@settings(max_examples=150)
@given(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4))
def test_read_orders_returns_orders_or_one_message_for_corrupt_parquet(
    tmp_path_factory, position, length, replacement
):
    pq.write_table(pa.table(COLUMNS), path := tmp_path_factory.getbasetemp() / "corrupt", store_schema=False)
    content = path.read_bytes()
    start = int(position * len(content))
    path.write_bytes(content[:start] + replacement + content[start + length :])
    try:
        assert len(read_orders(path)) <= len(ORDERS)
    except InvalidInputError as error:
        assert str(error).isprintable()  # noqa: PT017
