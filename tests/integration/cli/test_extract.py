import json
import sys
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from botocore.session import Session
from msgspec.structs import replace

from fadebreaker.adapters.aws.deployed_stack import Stack
from fadebreaker.adapters.formats.fillers_file import read_fillers
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.cli import extract, main
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.config.settings import PostedOrdersSettings, RuntimeSettings, TableNames, WarehouseSettings
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.extract import OrderExtractor
from fadebreaker.services.ports import OrderBatch
from tests.support.data_api import FakeDataApi
from tests.support.dynamodb import FakeDynamoDB, create_tables
from tests.support.factories import NOW, make_address, make_order, make_order_hash, make_orders
from tests.support.order_service import FakeOrderService
from tests.support.posted_orders import PostedOrdersTable
from tests.support.postgres import SECRET_ARN, PostgresWarehouse, create_session_with_secret
from tests.support.warehouse import ARCHIVED, POSTED, DuckWarehouse, build_archived_row, build_posted_row

OUTPUT = Path("orders.csv")
COMMAND = ["extract", "--days", "3", "--output", str(OUTPUT)]
CLUSTER = [*COMMAND, "--cluster", "main"]


@pytest.fixture(autouse=True)
def _use_empty_directory_and_fixed_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(extract, "_get_current_time", lambda: NOW)


@pytest.fixture
def api(monkeypatch):
    with FakeDataApi(DuckWarehouse()) as api:
        monkeypatch.setenv("AWS_ENDPOINT_URL_REDSHIFT_DATA", api.url)
        yield api


@pytest.fixture
def directory(monkeypatch):
    """Maps addresses to fillers, and answers DynamoDB's Scan."""
    fillers_by_address, session = {}, Session()

    def scan(**_):
        items = [{"pk": {"S": key}, "filler": {"S": filler}} for key, filler in fillers_by_address.items()]
        return AWSResponse("", 200, {}, None), {"Items": items}

    session.register("before-call.dynamodb.Scan", scan)
    monkeypatch.setattr(extract, "create_aws_session", lambda _: session)
    return fillers_by_address


def make_history():
    """Three days, with an order on the first second of each."""
    fills = make_orders(clean=12, ending=NOW - 6 * HOUR, every=6 * HOUR, status=OrderStatus.FILLED)
    return [*fills, make_order(faded=True, deadline=NOW - HOUR)]


def load_orders(tables, orders):
    tables.load(orders)
    tables.mark_loaded(NOW)
    return orders


def list_file_names():
    return sorted(path.name for path in Path().iterdir())


def test_extract_writes_each_order_of_requested_days_once(api, capsys):
    orders = make_history()
    load_orders(api.warehouse, [make_order(deadline=NOW - 3 * DAY - 1), *reversed(orders)])
    api.warehouse.insert(ARCHIVED, [build_archived_row(orders[0])])

    assert main(CLUSTER) == 0

    assert read_orders(OUTPUT) == orders
    assert (api.operations.count("ExecuteStatement"), list_file_names()) == (3, ["orders.csv"])
    assert capsys.readouterr() == (
        "Orders written to orders.csv: 13\n"
        "Deadlines from 2026-08-01 00:00:00 UTC through 2026-08-03 23:55:00 UTC\n"
        "Unfilled orders written as fades, unconfirmed by an order service: 1\n",
        "",
    )


def test_extract_reports_found_span_when_warehouse_has_fewer_days(api, capsys):
    load_orders(api.warehouse, make_history())

    assert main([*CLUSTER, "--days", "6"]) == 0

    output = capsys.readouterr().out
    assert "Deadlines from 2026-08-01 00:00:00 UTC" in output
    assert "Found 3 days of the 6 days requested" in output


def test_extract_omits_unconfirmed_orders_when_ignored(api, capsys):
    orders = load_orders(api.warehouse, make_history())

    assert main([*CLUSTER, "--unfilled-orders", "ignore"]) == 0

    assert read_orders(OUTPUT) == orders[:-1]
    assert "Omitted as unfilled, unconfirmed by an order service: 1" in capsys.readouterr().out


def test_extractor_yields_untimed_fill_for_unreadable_or_inconsistent_fill():
    orders = [make_order(faded=True, is_unreadable=True), make_order(fill_time=NOW + DAY)]
    orders.append(make_order(faded=True, decay_start=NOW + DAY))
    source = SimpleNamespace(read_orders=lambda **_: OrderBatch(orders=orders))
    extractor = OrderExtractor(source, None, day_count=1, now=NOW)

    (written,) = extractor.iterate_days()

    assert [(order.status, order.fill_time) for order in written] == [(OrderStatus.FILLED, None)] * 2
    assert extractor.summary.invalid_count == 2


def test_extract_writes_same_orders_through_connector(monkeypatch):
    with PostgresWarehouse() as tables:
        orders = load_orders(tables, make_history())
        monkeypatch.setattr(
            extract, "create_aws_session", lambda _: create_session_with_secret(lambda: tables.secret)
        )
        connection_options = (
            f"--host {tables.host} --port {tables.port} --database {tables.database} --no-tls"
        )

        assert (
            main(
                [*COMMAND, "--backend", "connector", "--secret-arn", SECRET_ARN, *connection_options.split()]
            )
            == 0
        )

    assert read_orders(OUTPUT) == orders


def test_extract_omits_and_counts_pending_orders(api, capsys):
    loaded_through = NOW - 2 * HOUR - 5 * MINUTE
    expected_orders = [
        make_order(chain_id=10, deadline=NOW - 9 * HOUR, status=OrderStatus.FILLED),
        make_order(faded=True, deadline=loaded_through),
    ]
    lagging_order = make_order(faded=True, chain_id=10, deadline=NOW - 8 * HOUR)
    api.warehouse.load([*expected_orders, lagging_order, make_order(faded=True, deadline=loaded_through + 1)])
    api.warehouse.insert(POSTED, [build_posted_row(make_order(quote_id="broken"), deadline="")])
    api.warehouse.mark_loaded(NOW, archived=NOW - 2 * HOUR)

    assert main([*CLUSTER, "--json"]) == 0

    assert read_orders(OUTPUT) == expected_orders
    assert json.loads(capsys.readouterr().out) == {
        **{"output": "orders.csv", "fillers_output": None, "addresses": 0},
        **{"since": NOW - 9 * HOUR, "loaded_through": loaded_through, "orders": 2},
        **{"requested_since": NOW - 3 * DAY, "unconfirmed_written": 1, "unconfirmed_ignored": 0},
        **{"not_loaded": 1, "chain_behind": 1, "unanswered": 0, "invalid": 1},
        **{"history": None, "pending": 0, "unattributed": 0},
        "problems": ["quote broken: column deadline: is blank"],
    }
    main(CLUSTER)
    output = capsys.readouterr()
    assert (output.out.count("Omitted as"), output.err) == (3, "  quote broken: column deadline: is blank\n")


def test_extractor_keeps_coverage_when_warehouse_loads_during_extract():
    warehouse = DuckWarehouse([make_order(faded=True, deadline=NOW - n * DAY // 2) for n in (1, 3, 5)])
    warehouse.mark_loaded(NOW, archived=NOW - 2 * DAY)
    days = OrderExtractor(warehouse, None, day_count=3, now=NOW).iterate_days()

    first = next(days)
    warehouse.mark_loaded(NOW)

    assert [len(orders) for orders in (first, *days)] == [1, 0, 0]


def test_extract_resolves_unfilled_orders_through_order_service(api, capsys):
    expired, underfunded, late, still_open, unknown = unfilled = [
        make_order(faded=True, deadline=NOW - HOUR + n, order_hash=make_order_hash(n)) for n in range(5)
    ]
    clean = make_order(order_hash=make_order_hash("clean"), status=OrderStatus.FILLED)
    load_orders(api.warehouse, [*unfilled, clean])
    with FakeOrderService() as service:
        service.set_order_status(expired, "expired")
        service.set_order_status(underfunded, "insufficient-funds")
        service.set_order_status(late, "filled", fillBlock=7, fillTimestamp=late.deadline)
        service.set_order_status(still_open, "open")

        assert main([*CLUSTER, "--order-service-url", service.url]) == 0

    assert read_orders(OUTPUT) == [
        replace(expired, status=OrderStatus.EXPIRED),
        replace(underfunded, status=OrderStatus.UNDERFUNDED),
        replace(late, status=OrderStatus.FILLED, fill_time=late.deadline),
        clean,
    ]
    assert [(len(hashes), hashes[0]) for hashes in service.requests] == [(5, unknown.order_hash)]
    assert "no final answer from the order service: 2" in capsys.readouterr().out


def test_extract_keeps_existing_default_fillers_file(api, directory, capsys):
    load_orders(api.warehouse, make_history())
    directory[make_address(1)] = "acme"
    Path("fillers.csv").write_text("mine")

    assert main([*CLUSTER, "--directory-table", "FillerAddress"]) == 2

    assert Path("fillers.csv").read_text() == "mine"
    assert "--fillers-output" in capsys.readouterr().err


def test_extract_redacts_credentials_in_fillers_file(api, directory):
    load_orders(api.warehouse, make_history())
    directory[make_address(1)] = directory[make_address(2)] = "https://me:hunter2@acme.example/rfq"
    directory[make_address(3)] = "https://twin.example/rfq?key=hunter2"
    directory[make_address(4)] = "https://twin.example/rfq?key=hunter3"
    Path("out").mkdir()

    assert main([*CLUSTER, "--output", "out/orders.csv.gz", "--directory-table", "FillerAddress"]) == 0

    fillers = read_fillers(Path("out/fillers.csv"))
    assert fillers[make_address(1)] == fillers[make_address(2)] == "https://acme.example/rfq"
    assert fillers[make_address(3)] != fillers[make_address(4)]
    assert "hunter" not in Path("out/fillers.csv").read_text()
    assert len(read_orders(Path("out/orders.csv.gz"))) == 13


def test_extract_keeps_previous_files_after_failure_on_last_day(api, directory, capsys):
    load_orders(api.warehouse, make_history())
    directory[make_address(1)] = "acme"
    OUTPUT.write_text("earlier")
    api.fail("ExecuteStatement", "ActiveStatementsExceededException", after=2)

    assert main([*CLUSTER, "--directory-table", "FillerAddress"]) == 1

    assert (list_file_names(), OUTPUT.read_text()) == (["orders.csv"], "earlier")
    assert "ActiveStatementsExceededException" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("orders", "message"),
    [([], "no row with a readable time"), ([make_order(deadline=NOW - 9 * DAY)], "9 days ago")],
)
def test_extract_writes_nothing_when_warehouse_lacks_requested_days(api, capsys, orders, message):
    api.warehouse.load(orders)

    assert (main(CLUSTER), list_file_names()) == (1, [])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--days 0", "from 1 to 366"),
        ("--days 1.5", "from 1 to 366"),
        ("--timeout-seconds 0", "--timeout-seconds: "),
        ("--workgroup main", "not both"),
        ("--output .", "not a regular file"),
        ("--output missing/orders.csv", "cannot be written"),
        ("--posted-orders-table PostedOrders", "--cluster is not allowed with"),
        ("--fillers-output f.csv", "needs --directory-table"),
        ("--directory-table Fillers --output fillers.csv", "cannot be both"),
        ("--directory-table Fillers", "lists no addresses"),
        ("--order-service-url http://127.0.0.1:1/ --unfilled-orders fade", "not allowed with"),
        ("--order-service-url localhost", "order_service_url must be"),
    ],
)
def test_extract_rejects_invalid_options_before_any_query(api, directory, capsys, options, message):
    assert main([*CLUSTER, *options.split()]) == 2

    assert message in capsys.readouterr().err
    assert (api.operations, list_file_names()) == ([], [])


def test_extract_shows_progress_on_terminal(api, capsys, monkeypatch):
    load_orders(api.warehouse, make_history())
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("fadebreaker.cli.console.PROGRESS_DELAY_SECONDS", 0)

    main(CLUSTER)

    assert "Reading days" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["orders.parquet", "orders.csv.zst", "orders.csv.bz2"])
def test_extract_selects_format_by_suffix(api, name):
    orders = load_orders(api.warehouse, make_history())

    assert main([*CLUSTER, "--output", name]) == 0

    assert Path(name).read_bytes().startswith((b"PAR1", b"(\xb5/\xfd", b"BZh"))
    assert read_orders(name) == orders


@pytest.fixture
def deploy_settings(monkeypatch):
    def deploy(directory=None, **fields):
        tables = TableNames(state="s", operations="o", outcomes="m", directory=directory)
        monkeypatch.setattr(Stack, "__init__", lambda *_: None)
        monkeypatch.setattr(Stack, "get_settings", lambda _: RuntimeSettings(tables=tables, **fields))

    return deploy


@pytest.mark.parametrize("use_stack", [False, True])
def test_extract_writes_distinct_filler_ids_without_credentials(monkeypatch, deploy_settings, use_stack):
    filler_ids = [f"https://twin.example/rfq?key=hunter{n}" for n in (2, 3, 2)]
    orders = [
        make_order(
            order_type="Dutch_V3",
            deadline=NOW - (3 - n) * 20 * HOUR,
            order_hash=make_order_hash(n),
            filler_id=filler_id,
            decay_start_block=100,
        )
        for n, filler_id in enumerate(filler_ids)
    ]
    with FakeDynamoDB() as dynamodb, FakeOrderService() as service:
        monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", dynamodb.url)
        table = PostedOrdersTable(boto3.client("dynamodb"))
        table.post_orders(orders)
        table.resolve_row(orders[0].order_hash, "FILLED", fillBlock=102)
        service.set_order_status(orders[1], "filled", fillBlock=-1)
        service.set_order_status(orders[2], "expired")
        deploy_settings(
            "Directory", posted_orders=PostedOrdersSettings(table=table.name), order_service_url=service.url
        )
        options = ["--posted-orders-table", table.name, "--order-service-url", service.url]

        assert main([*COMMAND, *(["--stack", "test"] if use_stack else options)]) == 0

    written = read_orders(OUTPUT)
    assert [(order.is_filled, order.blocks_after_decay_start) for order in written] == [
        *((True, 2), (True, None), (False, None))
    ]
    assert written[0].filler_id == written[2].filler_id != written[1].filler_id
    assert ("hunter" in OUTPUT.read_text(), list_file_names()) == (False, ["orders.csv"])


@pytest.mark.parametrize(
    ("table", "cause"), [("Absent", "does not exist in"), ("Other", "has the key pk (S)")]
)
def test_extract_rejects_table_that_is_not_posted_orders(moto_url, monkeypatch, capsys, table, cause):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    if table == "Other":
        table = create_tables(boto3.client("dynamodb")).directory

    assert main([*COMMAND, "--posted-orders-table", table, "--order-service-url", moto_url]) == 1
    assert cause in capsys.readouterr().err
    assert list_file_names() == []


def test_extract_takes_source_settings_from_stack_unless_overridden(api, directory, deploy_settings):
    orders = load_orders(api.warehouse, make_history())
    directory[make_address(1)] = "acme"
    deploy_settings("Directory", warehouse=WarehouseSettings(cluster="main"), unfilled_orders="ignore")

    assert main([*COMMAND, "--stack", "test"]) == 0
    assert (read_orders(OUTPUT), read_fillers(Path("fillers.csv"))) == (orders[:-1], directory)

    overrides = ["--unfilled-orders", "fade", "--timeout-seconds", "30", "--fillers-output", "fillers.csv"]
    assert main([*COMMAND, "--stack", "test", *overrides]) == 0
    assert read_orders(OUTPUT) == orders


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "give a source"),
        ("--stack test", "has no order source"),
        ("--posted-orders-table PostedOrders", "requires --order-service-url"),
        ("--posted-orders-table a/b", "--posted-orders-table: must be"),
    ],
)
def test_extract_rejects_incomplete_source(deploy_settings, capsys, options, message):
    deploy_settings()

    assert main([*COMMAND, *options.split()]) == 2
    assert message in capsys.readouterr().err
