"""The settings of the Redshift source."""

from collections.abc import Iterator
from typing import Annotated, Literal
lazy from ipaddress import ip_address

from msgspec import Meta, Struct

from fadebreaker.config.validation import Rule, enforce_rules, require_pattern

DEFAULT_PORT = 5439

# Most of these values appear in IAM policies, where "*" is a wildcard.
type ClusterName = Annotated[
    str,
    require_pattern(
        r"(?=.{1,63}$)[a-z][a-z0-9]*(-[a-z0-9]+)*",
        "a cluster identifier: up to 63 lower-case letters, digits and single hyphens",
    ),
]
type WorkgroupName = Annotated[
    str,
    require_pattern(r"[a-z0-9-]{3,63}", "a workgroup name: 3 to 63 lower-case letters, digits and hyphens"),
]
type HostName = Annotated[
    str,
    require_pattern(
        r"[\w-]{1,63}(\.[\w-]{1,63})*", "a bare host name or IPv4 address, with no scheme or port"
    ),
]
type SqlName = Annotated[str, require_pattern(r"[\w+.@-]{1,127}", "up to 127 letters, digits and _+.@-")]
type SecretArn = Annotated[
    str,
    require_pattern(
        r"arn:aws[a-z-]*:secretsmanager:[a-z0-9-]+:\d{12}:secret:[\w/+=.@!-]+-[A-Za-z0-9]{6}",
        "a secret's full ARN, as in arn:aws:secretsmanager:us-east-2:123456789012:secret:name-AbCdEf",
    ),
]


class WarehouseSettings(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    backend: Literal["data-api", "connector"] = "data-api"
    database: SqlName = "uniswap_x"
    # The target: a provisioned cluster or a serverless workgroup. The connector also accepts only a host.
    cluster: ClusterName | None = None
    workgroup: WorkgroupName | None = None
    host: HostName | None = None
    port: Annotated[int, Meta(ge=1, le=65535)] = DEFAULT_PORT
    # The login: a secret, or IAM (as `db_user` on a cluster if set, otherwise as the caller's identity).
    secret_arn: SecretArn | None = None
    db_user: SqlName | None = None
    timeout_seconds: Annotated[int, Meta(ge=1, le=840)] = 120
    tls: bool = True

    def __post_init__(self) -> None:
        enforce_rules(self._list_rules(), "warehouse: ")

    def _list_rules(self) -> Iterator[Rule]:
        yield (
            self.cluster or self.workgroup or self.host,
            "set cluster or workgroup (or host, with the connector back end)",
        )
        yield not (self.cluster and self.workgroup), "set cluster or workgroup, not both"
        if self.backend == "data-api":
            yield not self.host, "host applies only to the connector back end"
            yield self.port == DEFAULT_PORT, "port applies only to the connector back end"
            yield self.tls, "tls applies only to the connector back end"
        yield (
            not (self.db_user and self.secret_arn),
            "set db_user or secret_arn, not both: the secret names its own user",
        )
        yield (
            not (self.db_user and self.workgroup),
            "db_user does not apply to a workgroup, which derives the user from the IAM identity",
        )
        yield (
            self.cluster or self.workgroup or self.secret_arn,
            "host needs a login: secret_arn, or for IAM the cluster or workgroup that it belongs to",
        )
        yield self.port == DEFAULT_PORT or self.host, "port needs host; without them both are looked up"
        yield self.tls or _is_loopback(self.host or ""), "tls may be off only when host is a loopback address"


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
