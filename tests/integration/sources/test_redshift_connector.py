"""The real redshift-connector against PostgreSQL, with AWS's responses stubbed."""

import json
import re
import socket
import ssl
import subprocess
import threading
import time

import pytest
import redshift_connector
from botocore.session import Session
from botocore.stub import Stubber

from fadebreaker.adapters.sources.redshift import connector, open_warehouse
from fadebreaker.adapters.sources.redshift.query import SQL_DIRECTORY
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.timestamps import DAY
from fadebreaker.config.settings import WarehouseSettings
from tests.support.environment import CLOSED_PORT
from tests.support.factories import NOW, make_orders
from tests.support.postgres import PASSWORD, READER, SECRET_ARN, PostgresWarehouse, create_session_with_secret

GRANTS = (SQL_DIRECTORY / "grants.sql").read_text()


@pytest.fixture
def tables():
    with PostgresWarehouse(make_orders(clean=2, faded=1)) as tables:
        yield tables


def open_source(tables, **fields):
    session = create_session_with_secret(lambda: tables.secret)
    return open_warehouse(tables.build_settings(secret_arn=SECRET_ARN, **fields), session)


def count_orders(source):
    return len(source.read_orders(since=NOW - DAY, now=NOW).orders)


def format_secret(username, password=PASSWORD):
    return json.dumps({"username": username, "password": password, "engine": "redshift"})


def wait_until_disconnected(tables):
    """The server detects a closed connection with a delay."""
    query = f"SELECT count(*) FROM pg_stat_activity WHERE usename = '{READER}'"
    return any(tables.execute(query) == "0" or time.sleep(0.05) for _ in range(100))


def test_read_returns_new_rows_and_closes_connection(tables, monkeypatch):
    monkeypatch.setattr(connector, "_CHUNK_ROWS", 2)
    source = open_source(tables)
    assert count_orders(source) == 3

    tables.load(make_orders(clean=7))

    assert count_orders(source) == 7
    assert wait_until_disconnected(tables)


def test_rotated_secret_is_used_at_next_read(tables):
    tables.execute(f"CREATE USER rotated PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
    tables.secret = format_secret("rotated")
    source = open_source(tables)
    assert count_orders(source) == 3

    tables.execute("ALTER USER rotated PASSWORD 'Another-One-8'")
    with pytest.raises(ServiceUnavailableError, match="password authentication failed") as error_info:
        count_orders(source)
    tables.secret = format_secret("rotated", "Another-One-8")

    assert count_orders(source) == 3
    assert PASSWORD not in str(error_info.value)


@pytest.mark.parametrize("text", [PASSWORD, json.dumps({"password": PASSWORD}), format_secret(PASSWORD)])
def test_invalid_secret_is_not_shown(tables, text):
    tables.secret = text

    with pytest.raises(
        ServiceUnavailableError, match=r"username and a password|authentication failed"
    ) as error_info:
        count_orders(open_source(tables))

    assert PASSWORD not in str(error_info.value)
    assert error_info.value.__suppress_context__


class StubbedSession(Session):
    """Expects exactly these calls: (service, method, request, response)."""

    def __init__(self, calls):
        super().__init__()
        self.calls, self.stubbers = calls, []

    def create_client(self, service, **options):
        client = super().create_client(service, **options)
        self.stubbers.append(stubber := Stubber(client))
        for _, method, request, response in (call for call in self.calls if call[0] == service):
            stubber.add_response(method, response, request)
        stubber.activate()
        return client


def list_aws_calls(tables):
    cluster, group = {"ClusterIdentifier": "main"}, {"workgroupName": "main"}
    database, login = {"DbName": tables.database}, {"DbUser": READER, "DbPassword": PASSWORD}
    calls = [
        (
            *("redshift", "describe_clusters", cluster),
            {"Clusters": [{"Endpoint": {"Address": "localhost", "Port": tables.port}}]},
        ),
        ("redshift", "get_cluster_credentials", cluster | database | {"DbUser": READER}, login),
        ("redshift", "get_cluster_credentials_with_iam", cluster | database, login),
        (
            *("redshift-serverless", "get_workgroup", group),
            {"workgroup": {"endpoint": {"address": "localhost", "port": tables.port}}},
        ),
        (
            *("redshift-serverless", "get_credentials", group | {"dbName": tables.database}),
            {"dbUser": READER, "dbPassword": PASSWORD},
        ),
        ("secretsmanager", "get_secret_value", {"SecretId": SECRET_ARN}, {"SecretString": tables.secret}),
    ]
    return {call[1]: call for call in calls}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Self-signed, for the name localhost only."""
    directory_path = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    files = "-addext subjectAltName=DNS:localhost -keyout key.pem -out certificate.pem"
    subprocess.run(f"{request} {files}".split(), cwd=directory_path, check=True, capture_output=True)
    return directory_path / "certificate.pem"


@pytest.fixture
def tls_tables(tables, certificate, monkeypatch):
    tables.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tables.tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    return tables


@pytest.mark.parametrize(
    ("fields", "methods"),
    [
        ({"cluster": "main", "db_user": READER}, "describe_clusters get_cluster_credentials"),
        ({"cluster": "main"}, "describe_clusters get_cluster_credentials_with_iam"),
        ({"cluster": "main", "secret_arn": SECRET_ARN}, "describe_clusters get_secret_value"),
        ({"cluster": "main", "host": "localhost"}, "get_cluster_credentials_with_iam"),
        ({"workgroup": "main"}, "get_workgroup get_credentials"),
        ({"workgroup": "main", "secret_arn": SECRET_ARN}, "get_workgroup get_secret_value"),
        ({"workgroup": "main", "host": "localhost"}, "get_credentials"),
        ({"host": "localhost", "secret_arn": SECRET_ARN}, "get_secret_value"),
    ],
)
def test_login_succeeds_over_tls(tls_tables, fields, methods):
    port = {"port": tls_tables.port} if "host" in fields else {}
    settings = WarehouseSettings(backend="connector", database=tls_tables.database, **fields, **port)
    session = StubbedSession([list_aws_calls(tls_tables)[method] for method in methods.split()])

    assert count_orders(open_warehouse(settings, session)) == 3
    for stubber in session.stubbers:
        stubber.assert_no_pending_responses()


def test_certificate_is_rejected_when_for_other_host(tls_tables):
    with pytest.raises(ServiceUnavailableError, match="mismatch"):
        count_orders(open_source(tls_tables, host="127.0.0.1", tls=True))


def test_certificate_is_rejected_when_untrusted(tls_tables, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")

    with pytest.raises(ServiceUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        count_orders(open_source(tls_tables, host="localhost", tls=True))


def test_server_is_rejected_without_tls(tables):
    with pytest.raises(ServiceUnavailableError, match="refuses SSL"):
        count_orders(open_source(tables, tls=True))


def test_slow_query_is_cancelled_by_server(tables):
    tables.execute(
        "ALTER TABLE postedorders RENAME TO quick;"
        "CREATE VIEW postedorders AS SELECT quick.* FROM quick, pg_sleep(60)"
    )

    with pytest.raises(ServiceUnavailableError, match="statement timeout"):
        count_orders(open_source(tables, timeout_seconds=1))

    assert wait_until_disconnected(tables)


def test_read_fails_when_connection_is_refused_closed_or_idle(tables, monkeypatch):
    monkeypatch.setattr(connector, "_SOCKET_GRACE_SECONDS", -0.8)
    with pytest.raises(ServiceUnavailableError, match="refused"):
        count_orders(open_source(tables, port=CLOSED_PORT))

    with socket.create_server(("127.0.0.1", 0)) as server:
        source = open_source(tables, port=server.getsockname()[1], timeout_seconds=1)
        threading.Thread(target=lambda: server.accept()[0].close()).start()
        with pytest.raises(ServiceUnavailableError, match=r"warehouse: 127\.0\.0\.1"):
            count_orders(source)
        with pytest.raises(ServiceUnavailableError, match="timed out"):
            count_orders(source)


@pytest.mark.parametrize("login", range(3), ids=["db-user", "secret", "iam-role"])
def test_grants_allow_only_orders_query(tables, login):
    create = re.findall(r"^(?:-- )?(CREATE USER (.+) PASSWORD .+;)", GRANTS, re.MULTILINE)
    statement, name = create[login]
    grants = GRANTS[GRANTS.index("\nGRANT") :].replace("TO fadebreaker", f"TO {name}")
    # PostgreSQL has no IAM logins, and so no PASSWORD DISABLE.
    tables.execute(re.sub(r"DISABLE|'<password>'", f"'{PASSWORD}'", statement) + grants)
    user = name.strip('"')
    tables.secret = format_secret(user)
    connection_options = {"host": tables.host, "port": tables.port, "database": tables.database, "ssl": False}
    try:
        assert count_orders(open_source(tables)) == 3
        with redshift_connector.connect(user=user, password=PASSWORD, **connection_options) as connection:
            connection.autocommit = True
            for forbidden in (
                "SELECT offerer FROM archivedorders",
                "SELECT inputstartamount FROM postedorders",
                "UPDATE postedorders SET deadline = NULL",
                "INSERT INTO archivedorders (quoteid) VALUES ('x')",
                "DELETE FROM postedorders",
            ):
                with pytest.raises(redshift_connector.ProgrammingError, match="permission denied"):
                    connection.cursor().execute(forbidden)
    finally:
        tables.execute(f"DROP OWNED BY {name}; DROP USER {name}")
