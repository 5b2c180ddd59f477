"""The connector's endpoint and login.

The driver can request these from AWS itself, but not with the caller's session, timeouts or retries.
"""

from collections.abc import Callable

import msgspec
lazy from botocore.session import Session
lazy from mypy_boto3_secretsmanager import SecretsManagerClient

from fadebreaker.adapters.aws.clients import build_client_config, create_client
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.config.warehouse import WarehouseSettings


class Login(msgspec.Struct, frozen=True):
    username: str
    password: str

    def __repr__(self) -> str:
        return f"Login({self.username!r})"


class ClusterProvider:
    def __init__(self, identifier: str, settings: WarehouseSettings, session: Session) -> None:
        self._client = create_client(session, "redshift", build_client_config(attempts=3))
        self._identifier = identifier
        self._settings = settings

    def get_endpoint(self) -> tuple[str, int]:
        cluster = self._client.describe_clusters(ClusterIdentifier=self._identifier)["Clusters"][0]
        if "Address" not in (endpoint := cluster.get("Endpoint", {})):
            raise ServiceUnavailableError(f"warehouse: cluster {self._identifier} has no endpoint yet")
        return endpoint["Address"], endpoint["Port"]

    def get_login(self) -> Login:
        target = {"ClusterIdentifier": self._identifier, "DbName": self._settings.database}
        if self._settings.db_user:
            response = self._client.get_cluster_credentials(DbUser=self._settings.db_user, **target)
        else:
            response = self._client.get_cluster_credentials_with_iam(**target)
        return Login(response["DbUser"], response["DbPassword"])


class WorkgroupProvider:
    def __init__(self, name: str, settings: WarehouseSettings, session: Session) -> None:
        self._client = create_client(session, "redshift-serverless", build_client_config(attempts=3))
        self._name = name
        self._settings = settings

    def get_endpoint(self) -> tuple[str, int]:
        workgroup = self._client.get_workgroup(workgroupName=self._name)["workgroup"]
        if "address" not in (endpoint := workgroup.get("endpoint", {})):
            raise ServiceUnavailableError(f"warehouse: workgroup {self._name} has no endpoint yet")
        return endpoint["address"], endpoint["port"]

    def get_login(self) -> Login:
        response = self._client.get_credentials(workgroupName=self._name, dbName=self._settings.database)
        return Login(response["dbUser"], response["dbPassword"])


class SecretProvider:
    def __init__(self, arn: str, session: Session) -> None:
        region = arn.split(":")[3]
        self._client: SecretsManagerClient = create_client(
            session, "secretsmanager", build_client_config(attempts=3), region
        )
        self._arn = arn

    def get_login(self) -> Login:
        secret = self._client.get_secret_value(SecretId=self._arn).get("SecretString", "")
        try:
            return msgspec.json.decode(secret, type=Login)
        except msgspec.DecodeError:
            raise ServiceUnavailableError(
                f"warehouse: {self._arn} is not JSON with a username and a password"
            ) from None


def create_providers(
    settings: WarehouseSettings, session: Session
) -> tuple[Callable[[], tuple[str, int]], Callable[[], Login]]:
    """Return functions that get the endpoint and the login. Neither caches, so secrets can rotate."""
    host, arn = settings.host, settings.secret_arn
    if host and arn:
        return lambda: (host, settings.port), SecretProvider(arn, session).get_login
    service = (
        ClusterProvider(settings.cluster, settings, session)
        if settings.cluster
        else WorkgroupProvider(str(settings.workgroup), settings, session)
    )
    return (
        (lambda: (host, settings.port)) if host else service.get_endpoint,
        SecretProvider(arn, session).get_login if arn else service.get_login,
    )
