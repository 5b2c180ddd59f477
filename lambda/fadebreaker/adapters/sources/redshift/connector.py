"""A direct connection through redshift-connector, opened per query to get a current snapshot."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import islice

import redshift_connector
from redshift_connector.error import Error as DriverError
lazy from botocore.session import Session

from fadebreaker.adapters.aws.clients import translate_aws_errors
from fadebreaker.adapters.sources.order_rows import Rows
from fadebreaker.adapters.sources.redshift.credentials import create_providers
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.config.warehouse import WarehouseSettings

_CHUNK_ROWS = 4000
# The server's timeout must expire first, because it cancels the query and reports the cause.
_SOCKET_GRACE_SECONDS = 2


class ConnectorBackend:
    def __init__(self, settings: WarehouseSettings, session: Session) -> None:
        self._settings = settings
        self._get_endpoint, self._get_login = create_providers(settings, session)

    def execute_query(self, sql: str, parameters: Mapping[str, str]) -> Iterator[Rows]:
        settings = self._settings
        with translate_aws_errors("warehouse"):
            (host, port), login = self._get_endpoint(), self._get_login()
        try:
            connection = redshift_connector.connect(
                host=host,
                port=port,
                database=settings.database,
                user=login.username,
                password=login.password,
                ssl=settings.tls,
                sslmode="verify-full",  # left to its default, a wrong host name only warns
                timeout=settings.timeout_seconds + _SOCKET_GRACE_SECONDS,
                application_name="fadebreaker",
            )
            with closing(connection):
                connection.autocommit = True
                cursor = connection.cursor()
                cursor.execute(f"SET statement_timeout TO {settings.timeout_seconds * 1000:d}")
                cursor.paramstyle = "named"
                cursor.execute(sql, dict(parameters))
                while rows := [[cell or "" for cell in row] for row in islice(cursor, _CHUNK_ROWS)]:
                    yield rows
        # The driver raises struct.error if the connection closes within a message.
        except (DriverError, OSError, struct.error) as error:
            cause = _format_cause(error)
            cause = cause.replace(login.password, "***") if login.password else cause
            raise ServiceUnavailableError(
                f"warehouse: {host}:{port}: {escape_control_characters(cause)}"
            ) from None


def _format_cause(error: Exception) -> str:
    match error.args:
        case [{"M": str(message)}]:  # the fields of a server's error
            return message
        case _ if isinstance(error, DriverError):
            return ": ".join(map(str, error.args))
        case _:
            return f"the connection was lost ({error})"
