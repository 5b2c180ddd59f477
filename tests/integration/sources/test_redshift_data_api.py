import csv

import pytest
from botocore.exceptions import ClientError
from botocore.session import Session

from fadebreaker.adapters.sources.redshift import data_api, open_warehouse
from fadebreaker.adapters.sources.redshift.query import Warehouse
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import DAY
from fadebreaker.config.settings import WarehouseSettings
from tests.support.data_api import FakeDataApi
from tests.support.factories import NOW, make_order, make_orders
from tests.support.postgres import SECRET_ARN
from tests.support.warehouse import DuckWarehouse

EXECUTE, DESCRIBE, RESULT = "ExecuteStatement", "DescribeStatement", "GetStatementResultV2"
CANCEL = "CancelStatement"
SESSION = Session()


@pytest.fixture
def api(monkeypatch):
    with FakeDataApi(DuckWarehouse(make_orders(clean=15, faded=5))) as api:
        monkeypatch.setenv("AWS_ENDPOINT_URL_REDSHIFT_DATA", api.url)
        monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
        yield api


def read_orders(**fields):
    settings = WarehouseSettings(**fields if "workgroup" in fields else {"cluster": "main"} | fields)
    return open_warehouse(settings, SESSION).read_orders(since=NOW - DAY, now=NOW)


def read_expected_orders(api):
    return Warehouse(api.warehouse).read_orders(since=NOW - DAY, now=NOW)


def test_pages_are_read_in_order(api):
    api.page_rows, api.chunk_rows = 6, 4
    source = open_warehouse(WarehouseSettings(cluster="main"), SESSION)

    assert source.read_orders(since=NOW - DAY, now=NOW) == read_expected_orders(api)
    assert api.operations.count(RESULT) > 3


def list_statuses(api):
    return [statement.status for statement in api.statements.values()]


def test_statement_takes_two_calls_when_finished_within_long_poll(api):
    api.latency = 0.3

    batch = read_orders()

    assert (batch, len(batch.orders)) == (read_expected_orders(api), 20)
    assert api.operations == [EXECUTE, RESULT]


@pytest.mark.parametrize(
    ("fields", "expected_request"),
    [
        ({}, {"ClusterIdentifier": "main"}),
        ({"db_user": "reader"}, {"ClusterIdentifier": "main", "DbUser": "reader"}),
        ({"secret_arn": SECRET_ARN}, {"ClusterIdentifier": "main", "SecretArn": SECRET_ARN}),
        ({"workgroup": "main"}, {"WorkgroupName": "main"}),
        ({"workgroup": "main", "secret_arn": SECRET_ARN}, {"WorkgroupName": "main", "SecretArn": SECRET_ARN}),
    ],
)
def test_statement_names_configured_login(api, fields, expected_request):
    read_orders(**fields)

    [statement] = api.statements.values()
    names = ("ClusterIdentifier", "WorkgroupName", "DbUser", "SecretArn")
    assert {name: value for name, value in statement.request.items() if name in names} == expected_request


@pytest.mark.parametrize("header_on", ["chunk", "page", "result"])
@pytest.mark.parametrize(("null", "quoting"), [("", csv.QUOTE_MINIMAL), ("null", None), ("", csv.QUOTE_ALL)])
def test_pages_are_all_read_in_each_csv_dialect(api, header_on, null, quoting):
    api.page_rows, api.chunk_rows = 10, 3
    api.header_on, api.null, api.quoting = header_on, null, quoting

    assert read_orders() == read_expected_orders(api)
    assert api.operations == [EXECUTE, RESULT, RESULT, RESULT]


def test_quoted_cells_are_read_intact(api):
    quote_ids = ['a,"b"', '"', "a\nb", "kind"]
    api.warehouse.load([make_order(quote_id=quote_id) for quote_id in quote_ids])

    assert sorted(order.quote_id for order in read_orders().orders) == sorted(quote_ids)


@pytest.mark.parametrize("quote_id", ["a,b", '"open', 'a"\nb'])
def test_unquoted_delimiter_invalidates_only_its_row(api, quote_id):
    api.warehouse.load([*make_orders(clean=3), make_order(quote_id=quote_id), *make_orders(clean=3)])
    api.quoting = None

    batch = read_orders()

    assert (len(batch.orders), batch.invalid, batch.loads) == (6, 1, read_expected_orders(api).loads)


def test_slow_statement_is_polled_at_intervals(api):
    api.latency, api.long_polls = 0.4, False

    assert read_orders() == read_expected_orders(api)
    assert 1 <= api.operations.count(DESCRIBE) <= 3


def test_polling_omits_wait_time_when_waiter_limit_is_exceeded(api):
    api.latency, api.long_polls, api.waiters_exceeded = 0.4, False, True

    assert read_orders() == read_expected_orders(api)
    assert api.operations[:3] == [EXECUTE, DESCRIBE, DESCRIBE]


def test_statement_is_cancelled_on_timeout(api):
    api.latency = 60

    with pytest.raises(ServiceUnavailableError, match="timed out after 1 s"):
        read_orders(timeout_seconds=1)

    assert list_statuses(api) == ["ABORTED"]


def test_statement_is_cancelled_when_polling_fails(api):
    api.latency, api.long_polls = 60, False
    api.fail(DESCRIBE, times=3)

    with pytest.raises(ServiceUnavailableError, match="InternalServerException"):
        read_orders()

    assert list_statuses(api) == ["ABORTED"]


def test_statement_is_cancelled_on_interrupt(api, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    api.latency, api.long_polls = 60, False
    monkeypatch.setattr(data_api.DataApiBackend, "_poll_statement", interrupt)

    with pytest.raises(KeyboardInterrupt):
        read_orders()

    assert list_statuses(api) == ["ABORTED"]


def test_original_error_is_raised_when_cancel_fails(api):
    api.latency, api.long_polls = 60, False
    api.fail(DESCRIBE, "AccessDeniedException")
    api.fail(CANCEL, "DatabaseConnectionException")

    with pytest.raises(ServiceUnavailableError, match="AccessDeniedException"):
        read_orders()


def test_failed_statement_reports_cause(api):
    api.warehouse.execute("ALTER TABLE postedorders DROP COLUMN starttime")

    with pytest.raises(ServiceUnavailableError, match=r"failed: .*starttime"):
        read_orders()

    assert api.operations == [EXECUTE, DESCRIBE]


def test_transient_failures_are_retried(api):
    api.page_rows = 10
    api.fail(EXECUTE, "ThrottlingException")
    api.fail(RESULT, after=1)

    assert read_orders() == read_expected_orders(api)
    assert list_statuses(api) == ["FINISHED"]


def test_read_fails_when_page_is_unavailable(api):
    api.page_rows = 10
    api.fail(RESULT, after=1, times=3)

    with pytest.raises(ServiceUnavailableError, match=RESULT):
        read_orders()


def test_read_fails_when_rows_are_missing(api):
    api.lost_rows = 1

    with pytest.raises(ServiceUnavailableError, match=r"\d+ of its \d+ rows"):
        read_orders()


@pytest.mark.parametrize(
    "invalid_fields", [{"WaitTimeSeconds": 31}, {"ResultFormat": "XML"}, {"ClusterIdentifier": "A"}]
)
def test_fake_api_rejects_request_outside_service_model(api, invalid_fields):
    request = {"Sql": "SELECT 1", "Database": "dev", "ClusterIdentifier": "main"} | invalid_fields

    with pytest.raises(ClientError, match="ValidationException"):
        SESSION.create_client("redshift-data").execute_statement(**request)
