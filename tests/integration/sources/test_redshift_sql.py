"""What sql/orders.sql returns, on DuckDB and through the real driver on PostgreSQL."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import fadebreaker
from fadebreaker.adapters.sources.redshift import open_warehouse
from fadebreaker.adapters.sources.redshift.query import MAX_PROBLEMS, RESULT_COLUMNS, SQL_DIRECTORY, Warehouse
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.orders.classification import LoadWatermarks
from fadebreaker.domain.orders.order import OrderStatus, deduplicate_orders
from tests.support.factories import NOW, make_address, make_order, make_order_hash, make_orders
from tests.support.postgres import SECRET_ARN, PostgresWarehouse, create_session_with_secret
from tests.support.warehouse import ARCHIVED, POSTED, DuckWarehouse, build_archived_row, build_posted_row

SQL = (SQL_DIRECTORY / "orders.sql").read_text()
TIMES = ("createdat", "starttime", "deadline", "filltimestamp", "logtime")
MALFORMED_TIMES = [None, "", "   ", "soon", "17858000x0", "1785.80000", "-178580000", "0000000000", "١٢٣"]


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def engine(request):
    if request.param == "duckdb":
        yield DuckWarehouse()
        return
    with PostgresWarehouse() as tables:
        session = create_session_with_secret(lambda: tables.secret)
        tables.read_orders = open_warehouse(tables.build_settings(secret_arn=SECRET_ARN), session).read_orders
        yield tables


@pytest.fixture
def warehouse(engine):
    engine.create()
    return engine


def read_orders(warehouse, **times):
    return warehouse.read_orders(**{"since": NOW - DAY, "now": NOW} | times)


def mark_filled(order):
    return replace(order, status=OrderStatus.FILLED)


def make_unreadable(order, **fields):
    return replace(order, fill_time=None, status=OrderStatus.FILLED, is_unreadable=True, **fields)


def test_query_returns_every_field(warehouse):
    tokens = {"token_in": make_address("in"), "token_out": make_address("out")}
    orders = [
        mark_filled(make_order(order_hash=make_order_hash(1), actual_filler=make_address("other"), **tokens)),
        mark_filled(make_order(order_type="Dutch_V3", decay_start=None, fill_blocks=-1, chain_id=42161)),
        make_order(faded=True, **tokens),
        make_order(faded=True, status=OrderStatus.CANCELLED, **tokens),
        make_order(faded=True, address="", order_type="Limit", chain_id=None),
    ]
    warehouse.load(orders)

    batch = read_orders(warehouse)

    assert (sorted(batch.orders), batch.invalid) == (sorted(orders), 0)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE archivedorders SET filltimestamp = '1785790000' WHERE quoteid = 'old'",
        "UPDATE archivedorders SET filltimeblocks = 0 WHERE quoteid = 'old'",
        "UPDATE postedorders SET chainid = 10 WHERE quoteid = 'old'",
        "UPDATE postedorders SET deadline = '1785799000' WHERE quoteid = 'old'",
        "UPDATE postedorders SET starttime = 'soon' WHERE quoteid = 'old'",
        "DELETE FROM archivedorders WHERE quoteid = 'old'",
        "DELETE FROM postedorders WHERE quoteid = 'old'",
        "INSERT INTO postedorders SELECT * FROM postedorders WHERE quoteid = 'old'",
    ],
)
def test_warm_read_matches_cold_read_after_old_row_changes(warehouse, statement):
    warehouse.load([make_order(quote_id="old", deadline=NOW - 20 * HOUR), *make_orders(clean=40, every=HOUR)])
    initial_batch = read_orders(warehouse)
    warehouse.execute(statement)

    warm_batches = [read_orders(warehouse), read_orders(warehouse)]

    assert read_orders(warehouse, since=NOW).orders == []  # empties the cache
    assert warm_batches == [read_orders(warehouse)] * 2 != [initial_batch] * 2


def test_warm_read_transfers_only_changed_buckets():
    tables = DuckWarehouse(make_orders(clean=20, every=HOUR))
    source, row_kinds = Warehouse(tables), []
    read_orders(source)
    tables.insert(POSTED, [build_posted_row(make_order(deadline=NOW + HOUR))])
    execute_query = tables.execute_query

    def record_row_kinds(sql, parameters):
        for rows in execute_query(sql, parameters):
            row_kinds.extend(row[0] for row in rows)
            yield rows

    tables.execute_query = record_row_kinds

    assert len(read_orders(source).orders) == 21
    assert sum(kind.startswith("order") for kind in row_kinds) == 1


def test_export_reads_every_row_and_no_checksum():
    tables = DuckWarehouse(make_orders(clean=3))
    times = {"since": str(NOW - DAY), "until": str(NOW), "now": str(NOW)}

    kinds = [row[0].rstrip("0123456789") for row in tables.run(SQL, times | {"cached": "off"})[1]]

    assert (kinds.count("order"), kinds.count("bucket")) == (3, 0)


def test_cached_parameter_is_bounded_with_many_future_deadlines():
    tables = DuckWarehouse(make_orders(faded=3000, every=HOUR, ending=NOW + 2999 * HOUR))
    source = Warehouse(tables)
    cold_batch = read_orders(source)

    with patch.object(tables, "execute_query", wraps=tables.execute_query) as execute_query:
        assert sorted(read_orders(source).orders) == sorted(cold_batch.orders)

    assert len(execute_query.call_args.args[1]["cached"]) < 40_000


def test_rows_are_selected_only_by_deadline(warehouse):
    since, until = NOW - DAY, NOW - HOUR
    edges = [since - 1, since, until - 1, until, NOW + HOUR]
    warehouse.load([make_order(deadline=deadline, posted_at=NOW - 2 * DAY) for deadline in edges])

    assert sorted(order.deadline for order in read_orders(warehouse, until=until).orders) == edges[1:3]
    assert sorted(order.deadline for order in read_orders(warehouse).orders) == edges[1:]
    assert len(read_orders(warehouse, since=-5, until=10**12).orders) == 5


@pytest.mark.parametrize(
    ("posted", "archived", "joins"),
    [
        (make_order_hash(1), make_order_hash(1).upper(), True),
        (make_order_hash(1), make_order_hash(2), False),
        (make_order_hash(1), None, True),
        (make_order_hash(1), " ", True),
        (None, make_order_hash(2), True),
        ("", make_order_hash(2), True),
    ],
    ids=["same", "different", "archive-null", "archive-blank", "posted-null", "posted-blank"],
)
def test_quote_ids_join_unless_both_hashes_exist_and_differ(warehouse, posted, archived, joins):
    order = make_order()
    warehouse.insert(POSTED, [build_posted_row(order, orderhash=posted)])
    warehouse.insert(ARCHIVED, [build_archived_row(order, orderhash=archived)])

    assert [order.is_filled for order in read_orders(warehouse).orders] == [joins]


def test_blank_quote_ids_never_join(warehouse):
    blanks = [None, "", "  "]
    warehouse.insert(POSTED, [build_posted_row(make_order(), quoteid=blank) for blank in blanks])
    warehouse.insert(ARCHIVED, [build_archived_row(make_order(), quoteid=blank) for blank in blanks])

    assert [order.is_filled for order in read_orders(warehouse).orders] == [False] * 3


def test_archive_rows_merge_into_earliest_fill(warehouse):
    order = make_order()
    warehouse.load([order])
    cancelled = replace(order, fill_time=None, status=OrderStatus.CANCELLED)
    warehouse.insert(
        ARCHIVED, [build_archived_row(order, filltimestamp=order.deadline), build_archived_row(cancelled)]
    )

    assert deduplicate_orders(read_orders(warehouse).orders) == [mark_filled(order)]


def test_tokens_and_chain_come_from_posted_row(warehouse):
    order = make_order(token_in=make_address("posted"))
    warehouse.insert(POSTED, [build_posted_row(order)])
    warehouse.insert(
        ARCHIVED,
        [build_archived_row(order, tokenin=make_address(1), tokenout=make_address(2), tokeninchainid=5)],
    )

    assert read_orders(warehouse).orders == [mark_filled(order)]


def test_row_with_invalid_deadline_is_selected_by_post_time(warehouse):
    valid_order = make_order(faded=True)
    recent, old = make_order(quote_id="recent"), make_order(deadline=NOW - 2 * DAY)
    warehouse.load([valid_order])
    warehouse.insert(
        POSTED,
        [
            build_posted_row(o, deadline=malformed_time)
            for o in (recent, old)
            for malformed_time in MALFORMED_TIMES
        ],
    )

    batch = read_orders(warehouse)

    assert (batch.orders, batch.invalid) == ([valid_order], len(MALFORMED_TIMES))
    assert len(batch.problems) == MAX_PROBLEMS
    assert all(problem.startswith("quote recent: column deadline") for problem in batch.problems)


def test_unreadable_fill_is_invalid_and_not_fade(warehouse):
    orders = make_orders(clean=2)
    warehouse.insert(POSTED, [build_posted_row(orders[0]), build_posted_row(orders[1], filler="0x12")])
    warehouse.insert(ARCHIVED, [build_archived_row(orders[0], filltimestamp="soon")])

    batch = read_orders(warehouse)

    assert (batch.orders, batch.invalid) == ([make_unreadable(orders[0])], 2)
    assert sorted(re.search(r"column (\w+)", p)[1] for p in batch.problems) == ["fillTimestamp", "rfqFiller"]


@pytest.mark.parametrize(
    ("posted_cells", "archived_cells", "expected_fields"),
    [
        ({}, {"orderstatus": "settled"}, {}),
        ({}, {"orderstatus": "settled", "filltimestamp": None}, {}),
        ({}, {"orderstatus": None, "filltimestamp": "soon", "filltimeblocks": 5}, {}),
        ({"starttime": "soon"}, {}, {"decay_start": None}),
        ({"createdat": "soon"}, {}, {"posted_at": NOW - 600}),
        ({"deadline": None}, {}, {"deadline": NOW - 660}),
        ({"filler": "0x12"}, {"filler": make_address("other")}, {"address": make_address("other")}),
        ({"filler": "0x12"}, {"filler": "0x34"}, {"address": ""}),
        ({"filler": None}, {"filler": make_address("other"), "orderstatus": "settled"}, {"address": ""}),
    ],
)
def test_unparsable_row_becomes_unreadable_fill_when_archived(
    warehouse, posted_cells, archived_cells, expected_fields
):
    order = make_order(deadline=NOW - 600, posted_at=NOW - 660, order_hash=make_order_hash(1))
    warehouse.insert(POSTED, [build_posted_row(order, **posted_cells)])
    warehouse.insert(ARCHIVED, [build_archived_row(order, **archived_cells)])

    batch = read_orders(warehouse)

    assert (batch.orders, batch.invalid) == ([make_unreadable(order, **expected_fields)], 1)


@pytest.mark.parametrize("status", [None, OrderStatus.CANCELLED])
def test_unparsable_row_is_only_invalid_when_unarchived_or_cancelled(warehouse, status):
    order = make_order(faded=True, status=status)
    warehouse.insert(POSTED, [build_posted_row(order, starttime="soon")])
    warehouse.insert(ARCHIVED, [build_archived_row(order)] if status else [])

    batch = read_orders(warehouse)

    assert (batch.orders, batch.invalid) == ([], 1)


@settings(max_examples=10)
@given(st.lists(st.text("0123456789 .-+ex,\"'%é", max_size=9), min_size=1, max_size=8))
def test_invalid_cells_affect_neither_query_nor_watermarks(engine, cells):
    engine.create()
    valid_order = make_order()
    engine.load([valid_order])
    for table, row, columns in (
        (POSTED, build_posted_row, TIMES[:3]),
        (ARCHIVED, build_archived_row, TIMES[3:]),
    ):
        columns = (*columns, "quoteid", "orderhash", "filler")
        engine.insert(table, [row(make_order(), **dict.fromkeys(columns, cell)) for cell in cells])

    batch = read_orders(engine)

    assert batch.orders == [mark_filled(valid_order)]
    assert batch.loads == LoadWatermarks(
        valid_order.posted_at, valid_order.fill_time, {1: valid_order.fill_time}
    )


def test_watermarks_are_zero_for_empty_tables(warehouse):
    batch = read_orders(warehouse)

    assert (batch.orders, batch.invalid, batch.loads) == ([], 0, LoadWatermarks(0, 0, {}))


def test_watermarks_ignore_requested_range_and_future_times(warehouse):
    old = NOW - 5 * DAY
    warehouse.insert(POSTED, [{"createdat": time, "deadline": old} for time in (old, old + 9, NOW + 1)])
    rows = [
        (1, old + 1, old + 50),  # the fill's own time comes first
        (1, NOW + 1, NOW + 1),
        (10, None, old + 2),
        (56, "soon", old + 3),
        (137, NOW + 1, old + 4),
        (8453, NOW + 1, None),
        (None, None, old + 7),
    ]
    columns = ("tokeninchainid", "filltimestamp", "logtime")
    warehouse.insert(ARCHIVED, [dict(zip(columns, row, strict=True)) for row in rows])

    batch = read_orders(warehouse)

    assert batch.orders == []
    assert batch.loads == LoadWatermarks(old + 9, old + 7, {1: old + 1, 10: old + 2, 56: old + 3})
    assert read_orders(warehouse, now=NOW + 1).loads.newest_posted == NOW + 1


def test_chain_load_time_comes_from_posted_rows_when_archive_names_no_chain(warehouse):
    fills = [make_order(chain_id=chain, deadline=NOW - chain) for chain in (1, 10)]
    warehouse.load([*fills, make_order(chain_id=56, faded=True)])

    loads = read_orders(warehouse, since=NOW).loads

    assert loads.newest_by_chain == {order.chain_id: order.fill_time for order in fills}


def test_chain_load_time_ignores_fill_of_another_order_with_same_quote_id(warehouse):
    fill = make_order(quote_id="reused", order_hash=make_order_hash(1), chain_id=1)
    warehouse.load(
        [fill, make_order(quote_id="reused", order_hash=make_order_hash(2), chain_id=10, faded=True)]
    )

    assert read_orders(warehouse).loads.newest_by_chain == {1: fill.fill_time}


def test_chain_load_time_stops_only_on_stalled_chain(warehouse):
    early, late = make_orders(clean=2, every=HOUR, chain_id=10)
    other = make_order(chain_id=1)
    warehouse.load([early, late, other], stalled_chain=(10, early.deadline))

    assert read_orders(warehouse).loads.newest_by_chain == {1: other.fill_time, 10: early.fill_time}


def test_watermarks_are_independent_per_table(warehouse):
    first, second, _ = orders = make_orders(clean=3, every=HOUR)
    warehouse.load(orders, posted_through=second.deadline, archived_through=first.deadline)

    batch = read_orders(warehouse)

    assert sorted(batch.orders) == sorted([mark_filled(first), replace(second, fill_time=None)])
    assert batch.loads == LoadWatermarks(second.posted_at, first.fill_time, {1: first.fill_time})


@pytest.mark.parametrize("kind", ["bigint", "numeric(18,2)", "float8", "varchar(32)"])
def test_query_accepts_other_column_types(warehouse, kind):
    warehouse.create(**dict.fromkeys((*TIMES, "chainid", "tokeninchainid", "filltimeblocks"), kind))
    order = make_order(fill_blocks=2)
    warehouse.load([order, make_order(deadline=NOW - 2 * DAY)])

    batch = read_orders(warehouse)

    assert batch.orders == [mark_filled(order)]
    assert batch.loads == LoadWatermarks(order.posted_at, order.fill_time, {1: order.fill_time})


def test_query_accepts_times_in_milliseconds(warehouse):
    warehouse.create(**dict.fromkeys(TIMES, "bigint"))
    order = make_order(faded=True)
    warehouse.insert(
        POSTED, [build_posted_row(order, createdat=order.posted_at * 1000, deadline=order.deadline * 1000)]
    )

    batch = read_orders(warehouse)

    assert (batch.orders, batch.loads.newest_posted) == ([order], order.posted_at)


@pytest.mark.parametrize(("table", "column"), [(POSTED, "deadline"), (ARCHIVED, "filltimeblocks")])
def test_error_names_missing_column(warehouse, table, column):
    warehouse.execute(f"ALTER TABLE {table} DROP COLUMN {column}")

    with pytest.raises(ServiceUnavailableError, match=column):
        read_orders(warehouse)


def test_query_columns_match_result_columns():
    header, _ = DuckWarehouse().run(SQL, dict.fromkeys(("since", "until", "now", "cached"), str(NOW)))

    assert tuple(header) == RESULT_COLUMNS


def test_sql_comments_contain_no_parameter_or_string_syntax():
    assert re.findall(r"--.*[:'\";].*", SQL) == []


def test_result_is_rejected_without_watermarks():
    class EmptyBackend:
        def execute_query(self, sql, parameters):
            return []

    with pytest.raises(ServiceUnavailableError, match="how far the tables are loaded"):
        read_orders(Warehouse(EmptyBackend()))


def test_sql_is_found_in_installed_package(tmp_path):
    package = shutil.copytree(Path(fadebreaker.__file__).parent, tmp_path / "site/fadebreaker")
    shutil.copytree(SQL_DIRECTORY, package / "sql")
    code = "from fadebreaker.adapters.sources.redshift.query import *; Warehouse(None); print(SQL_DIRECTORY)"

    found = subprocess.check_output([sys.executable, "-c", code], cwd=package.parent, text=True)

    assert Path(found.strip()) == package.resolve() / "sql"
