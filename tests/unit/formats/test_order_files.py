import csv
import gzip
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fadebreaker.adapters.formats.fillers_file import read_fillers, write_fillers
from fadebreaker.adapters.formats.order_files import write_orders
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.common.errors import InvalidInputError
from tests.support.factories import NOW, make_address, make_order

HEADER = "rfqFiller,quoteId,orderType,postTimestamp,deadline,decayStartTime,fillTimestamp,fillTimeBlocks"
ACME = make_address("acme")
ROWS = [
    f"{ACME},q1,Dutch_V2,{NOW},{NOW + 60},{NOW + 24},,",
    f"{ACME},q2,Dutch_V3,{NOW},{NOW + 60},,{NOW + 9},-1",
]
CANONICAL_CSV = "\n".join([HEADER, *ROWS, ""])


def format_times(format_time):
    text = CANONICAL_CSV
    for time in (NOW + 60, NOW + 24, NOW + 9, NOW):
        text = text.replace(str(time), format_time(time))
    return text


CSV_VARIANTS = {
    "BOM and CRLF": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "semicolons": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "UNLOAD": CANONICAL_CSV.replace(",,", ",\\N,").replace(",", "|").lower().replace("dutch_v", "Dutch_V"),
    "UNLOAD parts joined": "\n".join([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "query editor": "\n".join(
        ",".join(f'"{c or "NULL"}"' for c in row.split(",")) for row in [HEADER, *ROWS]
    ),
    "title and empty rows": "Orders by deadline,,,\n,,,\n\n" + CANONICAL_CSV.replace("\n", "\n,,,,,,,\n"),
    "header spelling": CANONICAL_CSV.replace("rfqFiller", "RFQ Filler").replace("quoteId", "quote_id"),
    "padding": CANONICAL_CSV.replace(",", "  , "),
    "other columns": "\n".join([f"faded,{HEADER},", *(f"1,{row}," for row in ROWS)]),
    "upper-case addresses": CANONICAL_CSV.replace(ACME, ACME.upper()),
    "floats": format_times(lambda time: f"{time}.0").replace(",-1", ",-1.0"),
    "milliseconds": format_times(lambda time: f"{time}250"),
    "microseconds": format_times(lambda time: f"{time}250000"),
    "nanoseconds": format_times(lambda time: f"{time}999999999"),
    "dates": format_times(lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}"),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_read_orders_returns_canonical_orders_for_csv_variant(write_file, text):
    orders = read_orders(write_file(text))

    assert orders == read_orders(write_file(gzip.compress(CANONICAL_CSV.encode()), "clean.csv.gz"))
    assert [(o.address, o.deadline, o.fill_time, o.fill_blocks) for o in orders] == [
        (ACME, NOW + 60, None, None),
        (ACME, NOW + 60, NOW + 9, -1),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CANONICAL_CSV.replace(str(NOW + 9), "1.79E+09"),
            r"line 3: column fillTimestamp: '1.79E\+09' has lost digits",
        ),
        (
            CANONICAL_CSV.replace(str(NOW + 24), "03/08/2026 12:00"),
            "line 2: column decayStartTime: .* day-first",
        ),
        (
            CANONICAL_CSV.replace(str(NOW + 9), "2026-08-04 00:00"),
            "line 3: column fillTimestamp: .* lost its seconds",
        ),
        (CANONICAL_CSV.replace(f"{NOW + 60}", ""), "line 2: column deadline: is blank"),
        (CANONICAL_CSV.replace(ACME, ACME[:-1]), "line 2: column rfqFiller: .* is not an address"),
        (CANONICAL_CSV.replace(",-1", ",0.5"), "line 3: column fillTimeBlocks: '0.5' is not a whole number"),
        (CANONICAL_CSV.replace(",deadline", ""), "line 1: missing column deadline"),
        (CANONICAL_CSV.replace(f",{NOW + 9},-1", ""), "line 3: column fillTimestamp: missing"),
        (CANONICAL_CSV.replace("q2", "q,2"), "line 3: column 9"),
        (CANONICAL_CSV.replace("q1", '"q1'), "line 2: invalid quoting"),
        (
            CANONICAL_CSV.replace("q2", '"q2') + CANONICAL_CSV * 500,
            "line 3: longer than the limit .* quotation mark",
        ),
        (CANONICAL_CSV + '"\n",' * 20_000, "line 4: longer than the limit"),
        ("\n".join([f"{HEADER},deadline", *ROWS]), "deadline appears twice"),
        ("\n".join(ROWS), "no header row"),
        ("", "is empty"),
        (CANONICAL_CSV.replace(str(NOW + 9), f"{NOW + 9}00000"), "column fillTimestamp: .* plausible time"),
        (CANONICAL_CSV.replace("postTimestamp,deadline", "deadline,postTimestamp"), "line 1: .* swapped"),
        (CANONICAL_CSV + "x" * 70_000, "line 4: longer than the limit"),
        (CANONICAL_CSV.encode("utf-16")[:-1], "not UTF-8"),
    ],
    ids=range(19),
)
def test_read_orders_names_line_and_column_of_invalid_csv(write_file, text, message):
    with pytest.raises(InvalidInputError, match=f"orders.csv: .*{message}"):
        read_orders(write_file(text))


@settings(max_examples=300)
@given(
    st.integers(0, len(CANONICAL_CSV)),
    st.integers(0, 30),
    st.binary(max_size=8) | st.sampled_from([b'"', b"\r", b"\0"]),
)
def test_read_orders_returns_orders_or_one_message_for_corrupt_csv(
    tmp_path_factory, start, length, replacement
):
    path = tmp_path_factory.getbasetemp() / "corrupt.csv"
    path.write_bytes(CANONICAL_CSV.encode()[:start] + replacement + CANONICAL_CSV.encode()[start + length :])
    try:
        assert len(read_orders(path)) <= 2
    except InvalidInputError as error:
        assert str(error).isprintable()  # noqa: PT017


def test_writers_escape_formulas_and_readers_restore_them(tmp_path):
    texts = ["=1+1", "+cmd", "@x", "-x", "'=quoted", "'plain", 'a,"b"']
    orders = [make_order(quote_id=text, fill_blocks=-2) for text in texts]
    fillers = {make_address(text): text for text in texts}
    for name, write, read, content in (
        ("orders.csv", write_orders, read_orders, orders),
        ("fillers.csv", write_fillers, read_fillers, fillers),
    ):
        with open_atomic_writer(tmp_path / name) as file:
            write(file, content)

        assert read(tmp_path / name) == content
        assert not any(row[0][0] in "=+-@" for row in csv.reader((tmp_path / name).read_text().splitlines()))


def test_read_orders_names_line_of_error_after_many_batches(write_file):
    rows = [*ROWS * 2000, ROWS[0].replace("q1", '"q\n1"'), *ROWS * 2000, ROWS[0].replace(ACME, "0x12")]

    with pytest.raises(InvalidInputError, match="line 8004: column rfqFiller"):
        read_orders(write_file("\n".join([HEADER, *rows, ""])))


def test_read_orders_rejects_long_row_whose_length_is_in_ignored_column(write_file):
    text = f"{HEADER},note\n{ROWS[0]},\n{ROWS[1]},{'x' * 65_500}\n"

    with pytest.raises(InvalidInputError, match="line 3: longer than the limit"):
        read_orders(write_file(text))


def test_read_orders_accepts_block_numbers_in_place_of_block_count(write_file):
    header = HEADER.replace("fillTimeBlocks", "decay_start_block,fill_block,filler_id")
    blocks = ["100,101", "100,100", "100,-1", "100,", '"20,000,000",20000002']
    rows = [f"{ACME},q{n},Dutch_V3,{NOW},{NOW + 60},,,{cells},acme" for n, cells in enumerate(blocks)]

    orders = read_orders(write_file("\n".join([header, *rows])))

    assert [(order.is_filled, order.blocks_after_decay_start) for order in orders] == [
        *((True, 1), (True, 0), (True, None), (False, None), (True, 2))
    ]
    assert {order.filler_id for order in orders} == {"acme"}


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("fillerId", "https://acme.example/?key=hunter2&x=" + "x" * 2048),
        ("fillBlock", "https://me:hunter2@acme.example/"),
        ("fillBlock", "-2"),
        ("decayStartBlock", "-1"),
    ],
    ids=range(4),
)
def test_read_orders_rejects_invalid_optional_cell_without_showing_credentials(write_file, column, cell):
    with pytest.raises(InvalidInputError, match=f"line 2: column {column}: (?!.*hunter2)"):
        read_orders(write_file(f"{HEADER},{column}\n{ROWS[1]},{cell}\n"))


@pytest.mark.parametrize("later_time", [str(NOW * 1000), f'"{NOW}"', f"{NOW}.0", f" {NOW} "])
def test_read_orders_reads_times_whose_form_changes_between_rows(write_file, later_time):
    times = [NOW] * 10 + [later_time] * 10 + [NOW] * 10
    rows = [
        f"{ACME},q{index},Dutch_V3,{time},{NOW + 60},,{time if index % 2 else ''},1"
        for index, time in enumerate(times)
    ]

    orders = read_orders(write_file("\n".join([HEADER, *rows, ""])))

    assert [(order.posted_at, order.fill_time) for order in orders] == [(NOW, None), (NOW, NOW)] * 15
