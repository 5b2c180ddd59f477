"""Exports of an honest filler's orders are either read without a fade, or rejected with the cause."""

import base64
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace
from pyarrow.parquet import encryption

from fadebreaker.adapters.formats.json_orders import parse_message
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.orders.order import deduplicate_orders
from tests.support.factories import make_address, make_order, make_order_hash, make_orders
from tests.support.order_files import format_csv, format_json_lines, make_records

HASH = make_order_hash("order")
TOKEN = make_address("token")


@pytest.mark.parametrize("key", ["filledAt", "settledAt", "executed", "fillTimestmp"])
@pytest.mark.parametrize("step", [1, -1])
def test_read_orders_rejects_part_that_misnames_fill_time(write_file, key, step):
    text = format_json_lines(make_records(make_orders(clean=2)))
    paths = [write_file(text, "valid"), write_file(text.replace("fillTimestamp", key), "misnamed")]

    with pytest.raises(InvalidInputError, match=r"misnamed: .*fillTimestamp"):
        read_orders(*paths[::step])


def test_read_orders_rejects_misnamed_fill_time_in_concatenated_parts(write_file):
    text = format_json_lines(make_records(make_orders(clean=2)))

    with pytest.raises(InvalidInputError, match="'filledAt' is unknown; did you mean 'fillTimestamp'"):
        read_orders(write_file(text + text.replace("fillTimestamp", "filledAt")))


def test_read_orders_ignores_unknown_key_that_filled_orders_also_have(write_file):
    orders = make_orders(clean=1, faded=1)
    records = [record | {"fillDeadline": 1} for record in make_records(orders)]

    assert read_orders(write_file(format_json_lines(records))) == orders


@pytest.mark.parametrize("cell", [HASH[2:], HASH[2:].upper(), HASH.upper(), f"\\x{HASH[2:]}"])
def test_read_orders_normalizes_hash_notation(write_file, cell):
    order = make_order(order_hash=HASH)

    assert read_orders(write_file(format_csv([order], orderHash=cell))) == [order]


@pytest.mark.parametrize(
    "cell",
    [
        HASH[:42],
        f"{HASH[:6]}...{HASH[-4:]}",
        int(HASH, 16),
        base64.b64encode(bytes.fromhex(HASH[2:])).decode(),
    ],
)
def test_read_orders_rejects_unknown_hash_notation(write_file, cell):
    with pytest.raises(InvalidInputError, match=r"line 2: column orderHash: .* is not an order hash"):
        read_orders(write_file(format_csv([make_order()], orderHash=str(cell))))


@pytest.mark.parametrize(
    ("posted_hash", "fill_hash", "fill_quote_id"),
    [(HASH, HASH, "QUOTE"), (HASH, HASH, "other"), (HASH, HASH, ""), (HASH, "", "QUOTE"), ("", "", "QUOTE")],
)
def test_deduplicate_orders_joins_fill_row_to_posted_row(posted_hash, fill_hash, fill_quote_id):
    fill = make_order(quote_id=fill_quote_id, order_hash=fill_hash)
    posted = make_order(faded=True, quote_id="quote", order_hash=posted_hash)

    assert deduplicate_orders([posted, fill]) == [replace(fill, quote_id="quote", order_hash=posted_hash)]


NESTED_VALUES = [
    {"orderStatus": "cancelled"},
    {"order": {"status": "cancelled"}},
    [{"outcome": "cancelled"}],
]


@pytest.mark.parametrize("value", NESTED_VALUES)
def test_readers_reject_nested_status(write_file, tmp_path, value):
    (record,) = make_records([make_order(faded=True)])
    record |= {"fillTimestamp": None, "fillTimeBlocks": None, "result": value}
    pq.write_table(pa.Table.from_pylist([record]), parquet_path := tmp_path / "part")
    message = r"'result\.[\w.]+'.*did you mean 'orderStatus'"

    for path in (parquet_path, write_file(json.dumps(record))):
        with pytest.raises(InvalidInputError, match=message):
            read_orders(path)
    with pytest.raises(InvalidInputError, match=message):
        parse_message(json.dumps(record))


@pytest.mark.parametrize("cell", ["0x" + TOKEN[2:].zfill(64), TOKEN[2:].zfill(64), TOKEN[2:].upper()])
@pytest.mark.parametrize("column", ["tokenIn", "tokenOut", "rfqFiller", "actualFiller"])
def test_read_orders_normalizes_address_notation(write_file, column, cell):
    order = make_order(token_in=TOKEN, token_out=TOKEN, address=TOKEN, actual_filler=TOKEN)

    assert read_orders(write_file(format_csv([order], **{column: cell}))) == [order]


@pytest.mark.parametrize(
    "cell",
    [
        *(TOKEN[:-1], TOKEN.ljust(66, "0"), f"{TOKEN[:6]}...{TOKEN[-4:]}", str(int(TOKEN, 16)), "1.2E+48"),
        base64.b64encode(bytes.fromhex(TOKEN[2:])).decode(),
    ],
)
def test_read_orders_rejects_token_in_unknown_notation(write_file, cell):
    with pytest.raises(InvalidInputError, match=r"line 2: column tokenOut: .* is not an address"):
        read_orders(write_file(format_csv([make_order()], tokenOut=cell)))


@pytest.mark.parametrize("block_count", [2**32 - 1, 2**32 - 3, 2**31 - 1, 2**16 - 1, 21_000_000])
def test_read_orders_rejects_more_blocks_than_order_lasted(write_file, block_count):
    text = format_csv([make_order(order_type="Dutch_V3", fill_blocks=block_count)])

    with pytest.raises(InvalidInputError, match=r"line 2: column fillTimeBlocks: .* unsigned"):
        read_orders(write_file(text))


def test_read_orders_rejects_wrapped_fill_block(write_file):
    order = make_order(order_type="Dutch_V3", decay_start_block=21_000_000, fill_block=2**32 - 1)

    with pytest.raises(InvalidInputError, match=r"line 1: column fillBlock: .* unsigned"):
        read_orders(write_file(format_json_lines(make_records([order]))))


class PlaintextKms(encryption.KmsClient):
    def wrap_key(self, key_bytes, _master_key_identifier):
        return base64.b64encode(key_bytes)


@pytest.mark.parametrize("has_plaintext_footer", [True, False])
def test_read_orders_names_parquet_encryption(tmp_path, has_plaintext_footer):
    configuration = encryption.EncryptionConfiguration(
        "footer", column_keys={"column": ["quoteId"]}, plaintext_footer=has_plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda _: PlaintextKms())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), configuration)
    table = pa.Table.from_pylist(make_records([make_order()]))
    pq.write_table(table, path := tmp_path / "part", encryption_properties=properties)

    with pytest.raises(InvalidInputError, match="part: uses Parquet encryption"):
        read_orders(path)


@pytest.mark.parametrize("key", ["postTimestamp", "deadline"])
def test_read_orders_names_missing_time_key(write_file, key):
    text = format_json_lines(make_records(make_orders(clean=2)))

    with pytest.raises(InvalidInputError, match=f"missing column {key}"):
        read_orders(write_file(text.replace(key, "time")))


@pytest.mark.parametrize(("separator", "indent"), [("", None), (" ", None), ("\n", 2)])
def test_read_orders_reads_json_objects_whatever_separates_them(write_file, separator, indent):
    orders = make_orders(clean=5000)
    text = separator.join(json.dumps(record, indent=indent) for record in make_records(orders))

    assert read_orders(write_file(text)) == orders


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:zst"])
@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_read_orders_names_tar_archive(tmp_path, mode, tar_format):
    member = tarfile.TarInfo("orders.csv")
    member.size = len(content := format_csv([make_order()]).encode())
    with tarfile.open(path := tmp_path / "orders", mode, format=tar_format) as archive:
        archive.addfile(member, io.BytesIO(content))

    with pytest.raises(InvalidInputError, match="is a tar archive"):
        read_orders(path)


@pytest.mark.parametrize("digit_count", range(1, 7))
def test_read_orders_reads_floats_with_any_number_of_zero_decimals(write_file, digit_count):
    orders = [make_order(order_type="Dutch_V3", fill_blocks=-1, decay_start=0)]
    columns = ("postTimestamp", "decayStartTime", "fillTimestamp", "fillTimeBlocks", "chainId")
    text = format_csv(orders, **dict.fromkeys(columns, lambda cell: f"{int(cell):.{digit_count}f}"))

    assert read_orders(write_file(text)) == orders


@pytest.mark.parametrize("padding_length", [0, 20_000])
def test_read_orders_rejects_hexadecimal_time_at_any_file_size(write_file, padding_length):
    text = format_csv(
        make_orders(clean=1000), fillTimestamp=lambda cell: hex(int(cell)), tokenIn=" " * padding_length
    )

    with pytest.raises(InvalidInputError, match=r"line 2: column fillTimestamp: '0x\w+' is not a time"):
        read_orders(write_file(text))
