"""PostgreSQL as a test double for Redshift, behind a proxy through which redshift-connector logs in.

with PostgresWarehouse(orders) as warehouse:
    settings = warehouse.build_settings(secret_arn=arn)  # the secret holds warehouse.secret

Each process starts one server of its own when first needed, on a Unix socket, and stops it at exit.
"""

import atexit
import json
import os
import pwd
import re
import select
import shutil
import signal
import socket
import socketserver
import ssl
import struct
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from botocore.awsrequest import AWSResponse
from botocore.session import Session

from fadebreaker.config.settings import WarehouseSettings
from tests.support.warehouse import NULL, WarehouseTables

ADMIN = "admin"
READER, PASSWORD = "reader", "Correct-Horse-7"
SECRET_ARN = "arn:aws:secretsmanager:us-east-2:123456789012:secret:warehouse-AbCdEf"
_PORT = "5432"  # only names the socket file
_SSL_REQUEST = struct.pack("!i", 80877103)
_REDSHIFT_ONLY = (b"client_protocol_version", b"driver_version", b"os_version", b"driver_discovery_version")
_serial = count()


class _PostgresServer:
    def __init__(self):
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[-3]))
        if not versions:
            raise RuntimeError("these tests need PostgreSQL's server: apt-get install postgresql")
        self._bin_directory = versions[-1].parent
        self._directory = Path(tempfile.mkdtemp(prefix="fadebreaker-pg-"))
        atexit.register(shutil.rmtree, self._directory, ignore_errors=True)
        self.socket = str(self._directory / f".s.PGSQL.{_PORT}")
        self._options = {"cwd": self._directory, "env": {"LC_ALL": "C.UTF-8"}}
        owner = {}
        if os.geteuid() == 0:  # PostgreSQL does not run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
            owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._run_program("initdb", "-D", "data", "-U", ADMIN, "--auth=trust", "--no-sync", **owner)
        # The driver cannot do SCRAM with PostgreSQL.
        (self._directory / "data/pg_hba.conf").write_text(f"local all {ADMIN} trust\nlocal all all md5\n")
        settings = ("--listen_addresses=", "--fsync=off", "--password_encryption=md5", "--jit=off")
        self._process = subprocess.Popen(
            [self._bin_directory / "postgres", "-D", "data", "-k", self._directory, "-p", _PORT, *settings],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **self._options,
            **owner,
        )
        atexit.register(self._stop_server)
        self._wait_until_ready()
        self.run_psql(f"CREATE USER {READER} PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")

    def run_psql(self, sql, *, database="postgres", stdin=""):
        connection_options = ("-h", self._directory, "-p", _PORT, "-U", ADMIN, "-d", database)
        return self._run_program("psql", *connection_options, "-XAtq", "-c", sql, input=stdin).strip()

    def _run_program(self, program, *arguments, **options):
        command = [self._bin_directory / program, *arguments]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", **self._options, **options)
        if result.returncode:
            raise RuntimeError(f"{program}: {result.stderr}")
        return result.stdout

    def _wait_until_ready(self):
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.run_psql("SELECT 1")
            except RuntimeError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def _stop_server(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


_get_server = cache(_PostgresServer)


class PostgresWarehouse(WarehouseTables):
    """A fresh database with both tables. Set `tls` to a server's SSLContext to offer TLS."""

    secret = json.dumps({"username": READER, "password": PASSWORD})

    def __init__(self, orders=()):
        self.database = f"warehouse_{next(_serial)}"
        self.tls = None
        _get_server().run_psql(f"CREATE DATABASE {self.database}")
        self.create()
        self.load(orders)
        self._relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay)
        self._relay.daemon_threads = True
        self._relay.warehouse = self
        self.host, self.port = self._relay.server_address

    def __enter__(self):
        threading.Thread(target=self._relay.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._relay.shutdown()
        self._relay.server_close()
        _get_server().run_psql(f"DROP DATABASE {self.database} WITH (FORCE)")

    def build_settings(self, **fields):
        connection_options = {"host": self.host, "port": self.port, "database": self.database, "tls": False}
        return WarehouseSettings(backend="connector", **connection_options | fields)

    def execute(self, sql):
        """As the administrator. Returns what was selected, as text."""
        return _get_server().run_psql(sql, database=self.database)

    def _copy_csv(self, table, text):
        copy = f"COPY {table} FROM STDIN (FORMAT csv, NULL '{NULL}')"
        _get_server().run_psql(copy, database=self.database, stdin=text)


def create_session_with_secret(secret):
    """A session whose Secrets Manager answers, in process, with what `secret()` gives at the time."""
    session = Session()
    session.register(
        "before-call.secrets-manager.GetSecretValue",
        lambda **_: (AWSResponse("", 200, {}, None), {"SecretString": secret()}),
    )
    return session


class _Relay(socketserver.BaseRequestHandler):
    """Rewrites the two login messages on which the driver and PostgreSQL differ, and copies the rest."""

    def handle(self):
        with suppress(OSError, EOFError), socket.socket(socket.AF_UNIX) as database:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            startup = _read_message(self.request)
            if startup == _SSL_REQUEST:
                tls = self.server.warehouse.tls
                self.request.sendall(b"S" if tls else b"N")
                if tls:
                    self.request = tls.wrap_socket(self.request, server_side=True)
                startup = _read_message(self.request)
            database.connect(_get_server().socket)
            database.sendall(_add_length_prefix(_remove_redshift_options(startup)))
            self._relay_messages(database)

    def finish(self):
        self.request.close()

    def _relay_messages(self, database):
        client, logged_in = self.request, False
        while True:
            buffered = isinstance(client, ssl.SSLSocket) and client.pending()
            source = client if buffered else select.select([client, database], [], [])[0][0]
            if source is database and not logged_in:
                kind, body = _read_exactly(database, 1), _read_message(database)
                if kind == b"S" and body.startswith(b"server_version\0"):
                    body = body.partition(b" ")[0].rstrip(b"\0") + b"\0"  # without "(Debian ...)"
                client.sendall(kind + _add_length_prefix(body))
                logged_in = kind == b"Z"
            elif data := source.recv(2**16):
                (database if source is client else client).sendall(data)
            else:
                return


def _remove_redshift_options(startup):
    version, options = startup[:4], re.findall(rb"([^\0]+)\0([^\0]*)\0", startup[4:])
    return version + b"".join(b"%s\0%s\0" % pair for pair in options if pair[0] not in _REDSHIFT_ONLY) + b"\0"


def _add_length_prefix(body):
    return struct.pack("!i", len(body) + 4) + body


def _read_message(source):
    return _read_exactly(source, int.from_bytes(_read_exactly(source, 4)) - 4)


def _read_exactly(source, size):
    data = b""
    while len(data) < size:
        if not (chunk := source.recv(size - len(data))):
            raise EOFError
        data += chunk
    return data
