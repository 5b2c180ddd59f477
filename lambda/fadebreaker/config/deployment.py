"""The deployment configuration file. Invalid settings are rejected before anything is built."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import DAY
from fadebreaker.config.policy_loader import load_policy, parse_policy_settings, read_toml
from fadebreaker.config.settings import (
    ENVIRONMENT_VARIABLE,
    ORDER_SERVICE_BUDGET_SECONDS,
    Name,
    PostedOrdersSettings,
    RuntimeSettings,
    TableName,
    TableNames,
)
from fadebreaker.config.validation import (
    Rule,
    convert_settings,
    enforce_rules,
    is_secure_url,
    require_pattern,
)
from fadebreaker.config.warehouse import SecretArn, WarehouseSettings
from fadebreaker.domain.decisions.policy import STANDARD, Policy
from fadebreaker.domain.orders.classification import UnfilledOrders

_MAX_TIMEOUT_SECONDS = 900
_DECISION_SECONDS = 30  # for scoring and storing, after the orders are loaded
_DEFAULT_MEMORY_MB = 256
# A cold sweep scans the whole `PostedOrders` table.
_POSTED_ORDERS_MEMORY_MB = 1024
_POSTED_ORDERS_TIMEOUT_SECONDS = 180
# The cost of a cold sweep. docs/development/performance.md has the measurements.
_BASE_MEMORY_MB = 64
_BYTES_PER_ORDER = 2500
_CPU_SECONDS_PER_ORDER = 150e-6
_MEMORY_MB_PER_VCPU = 1769
_MAX_ENVIRONMENT_BYTES = 4096
_PLACEHOLDER_TABLE_NAME = "x" * 128  # at least as long as a name that CloudFormation generates
_LOG_RETENTION_DAYS = (
    *(1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545),
    *(731, 1096, 1827, 2192, 2557, 2922, 3288, 3653),
)
_PRODUCTION_METRICS_SERVICE = "CircuitBreaker"
_ARN = "arn:aws[a-z-]*"

# Several of these values appear in an IAM policy or a dashboard search, where "*" and quotes are syntax.
type Stage = Annotated[
    str,
    require_pattern(
        r"[a-z][a-z0-9-]{0,19}", "up to 20 lower-case letters, digits and hyphens, the first a letter"
    ),
]
type MetricsService = Annotated[
    str, require_pattern(r"[\w.-]{1,100}", "up to 100 letters, digits, dots, hyphens and underscores")
]
type EmailAddress = Annotated[
    str, require_pattern(r"[^@\s,;<>]+@[^@\s,;<>]+\.[^@\s,;<>]+", "one email address")
]
type KeyArn = Annotated[
    str, require_pattern(rf"{_ARN}:kms:[a-z0-9-]+:\d{{12}}:key/[\w-]+", "a KMS key's ARN (not an alias)")
]
type TopicArn = Annotated[
    str, require_pattern(rf"{_ARN}:sns:[a-z0-9-]+:\d{{12}}:[\w-]{{1,256}}", "a standard SNS topic's ARN")
]
type ManagedPolicy = Annotated[
    str,
    require_pattern(
        rf"({_ARN}:iam::(\d{{12}}|aws):policy/)?[\w+=,.@-][\w+=,.@/-]*", "a managed policy's name or ARN"
    ),
]
type WorkgroupId = Annotated[str, require_pattern(r"[0-9a-f-]{36}", "the UUID that ends the workgroup's ARN")]
type SubnetId = Annotated[
    str, require_pattern(r"subnet-[0-9a-f]{8,17}", "an id such as subnet-0123456789abcdef0")
]
type SecurityGroupId = Annotated[
    str, require_pattern(r"sg-[0-9a-f]{8,17}", "an id such as sg-0123456789abcdef0")
]


class WarehouseConfig(WarehouseSettings, frozen=True, kw_only=True):
    """The function's warehouse settings, and those that only its IAM role and network need."""

    workgroup_id: WorkgroupId | None = None
    secret_key_arn: KeyArn | None = None
    subnet_ids: Annotated[tuple[SubnetId, ...], Meta(max_length=16)] = ()
    security_group_ids: Annotated[tuple[SecurityGroupId, ...], Meta(max_length=5)] = ()

    def build_settings(self) -> WarehouseSettings:
        return WarehouseSettings(
            **{name: getattr(self, name) for name in WarehouseSettings.__struct_fields__}
        )

    def _list_rules(self) -> Iterator[Rule]:
        yield from super()._list_rules()
        yield (
            bool(self.workgroup) == bool(self.workgroup_id),
            "set both workgroup and workgroup_id: Redshift takes the name, and IAM the id",
        )
        yield self.secret_arn or not self.secret_key_arn, "secret_key_arn needs secret_arn"
        yield (
            bool(self.subnet_ids) == bool(self.security_group_ids),
            "set both subnet_ids and security_group_ids, or neither",
        )


class DeploymentConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    stage: Stage = "dev"
    state_table: TableName | None = None
    directory_table: TableName | None = None
    warehouse: WarehouseConfig | None = None
    posted_orders: PostedOrdersSettings | None = None
    policy: Policy = STANDARD
    shadow_policy: Policy | None = None
    live: bool = False
    order_service_url: Name | None = None
    unfilled_orders: UnfilledOrders | None = None
    dry_run: bool = False
    memory_mb: Annotated[int, Meta(ge=128, le=10_240)] | None = None
    timeout_seconds: Annotated[int, Meta(ge=1, le=_MAX_TIMEOUT_SECONDS)] | None = None
    reserved_concurrency: int | None = None
    log_retention_days: int = 90
    alarm_emails: tuple[EmailAddress, ...] = ()
    alarm_topic_arn: TopicArn | None = None
    notification_emails: tuple[EmailAddress, ...] = ()
    slack_webhook_secret_arn: SecretArn | None = None
    notify_near_threshold: bool = False
    charted_fillers: Annotated[int, Meta(ge=0, le=500)] | None = None
    metrics_service: MetricsService | None = None
    tags: dict[str, str] = {}
    permissions_boundary: ManagedPolicy | None = None
    kms_key_arn: KeyArn | None = None

    def __post_init__(self) -> None:
        for list_rules in (_list_source_rules, _list_state_rules, _list_function_rules, _list_resource_rules):
            enforce_rules(list_rules(self))

    @property
    def stack_name(self) -> str:
        return f"fadebreaker-{self.stage}"

    @property
    def service_dimension(self) -> str:
        """The value of the metrics' `Service` dimension. It differs by stage, so that stages never mix."""
        suffix = "" if self.stage == "prod" else f"-{self.stage}"
        return self.metrics_service or _PRODUCTION_METRICS_SERVICE + suffix

    @property
    def min_timeout_seconds(self) -> int:
        warehouse_seconds = self.warehouse.timeout_seconds if self.warehouse else 0
        order_service_seconds = ORDER_SERVICE_BUDGET_SECONDS if self.order_service_url else 0
        return warehouse_seconds + order_service_seconds + _DECISION_SECONDS

    @property
    def sweep_timeout_seconds(self) -> int:
        default_seconds = _POSTED_ORDERS_TIMEOUT_SECONDS if self.posted_orders else self.min_timeout_seconds
        return self.timeout_seconds or default_seconds

    @property
    def function_memory_mb(self) -> int:
        """For every function but the sweep."""
        return self.memory_mb or _DEFAULT_MEMORY_MB

    @property
    def sweep_memory_mb(self) -> int:
        return self.memory_mb or (_POSTED_ORDERS_MEMORY_MB if self.posted_orders else _DEFAULT_MEMORY_MB)

    @property
    def max_order_count(self) -> int:
        """An estimate of the largest window that fits both the sweep's memory and its timeout."""
        memory_bytes = (self.sweep_memory_mb - _BASE_MEMORY_MB) * 2**20
        cpu_seconds = self.sweep_timeout_seconds * min(self.sweep_memory_mb / _MEMORY_MB_PER_VCPU, 1)
        return int(round(min(memory_bytes / _BYTES_PER_ORDER, cpu_seconds / _CPU_SECONDS_PER_ORDER), -3))

    def build_settings(self, tables: TableNames | None = None) -> RuntimeSettings:
        """Without `tables`, the tables that the deployment creates have placeholder names."""
        dry_run_placeholder = _PLACEHOLDER_TABLE_NAME if self.dry_run else None
        placeholders = TableNames(
            state=self.state_table or _PLACEHOLDER_TABLE_NAME,
            operations=_PLACEHOLDER_TABLE_NAME,
            outcomes=_PLACEHOLDER_TABLE_NAME,
            shadow=_PLACEHOLDER_TABLE_NAME if self.shadow_policy else None,
            directory=self.directory_table,
            dry_run_state=dry_run_placeholder,
            dry_run_operations=dry_run_placeholder,
            dry_run_cron_state=dry_run_placeholder,
        )
        return RuntimeSettings(
            tables=tables or placeholders,
            warehouse=self.warehouse.build_settings() if self.warehouse else None,
            posted_orders=self.posted_orders,
            policy=self.policy,
            shadow_policy=self.shadow_policy,
            live=self.live,
            order_service_url=self.order_service_url,
            unfilled_orders=self.unfilled_orders or "ignore",
            dry_run=self.dry_run,
            metrics_service=self.service_dimension,
            charted_fillers=self.charted_fillers,
            max_order_count=self.max_order_count,
        )

    def build_environment(self, tables: TableNames | None = None) -> dict[str, str]:
        # A set's iteration order varies between processes, which would change the template at every synth.
        encoded = msgspec.json.encode(self.build_settings(tables), order="deterministic")
        return {ENVIRONMENT_VARIABLE: encoded.decode()}


_MISPLACED_KEY_HINTS = frozendict(
    dict.fromkeys(Policy.__struct_fields__, "; it belongs in the [policy] table")
    | dict.fromkeys(DeploymentConfig.__struct_fields__, "; move it above the first [table]")
)


def load_config(path: str | Path) -> DeploymentConfig:
    _, values = read_toml(Path(path))
    try:
        return parse_config(values, Path(path).parent)
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None


def parse_config(values: Mapping[str, Any], base_directory: Path = Path()) -> DeploymentConfig:
    """`values` has the structure of the TOML file. Paths of policy files are relative to `base_directory`."""
    policies = {
        key: _resolve_policy(key, values[key], base_directory)
        for key in ("policy", "shadow_policy")
        if key in values
    }
    return convert_settings({**values, **policies}, DeploymentConfig, _MISPLACED_KEY_HINTS)


def _resolve_policy(key: str, value: object, base_directory: Path) -> Policy:
    try:
        if isinstance(value, str):
            return load_policy(value, base_directory)
        if isinstance(value, Mapping):
            return parse_policy_settings({"name": "custom", **value})
    except InvalidInputError as error:
        raise InvalidInputError(f"{key}: {error}") from None
    raise InvalidInputError(f"{key}: must be a built-in policy's name, a file's path or a table of settings")


def _list_source_rules(config: DeploymentConfig) -> Iterator[Rule]:
    yield (
        config.warehouse or config.posted_orders or config.live,
        "there is no source of orders: add [posted_orders] or [warehouse], or set live = true",
    )
    yield not (config.warehouse and config.posted_orders), "set [posted_orders] or [warehouse], not both"
    yield (
        config.order_service_url or not config.posted_orders,
        "posted_orders: needs order_service_url, which resolves the rows whose outcome is PENDING",
    )
    if url := config.order_service_url:
        # These messages omit the URL, because it may contain a secret.
        yield (
            "@" not in url,
            "order_service_url: must contain no user or password, because the template would show them",
        )
        yield (
            is_secure_url(url),
            "order_service_url: must have the form https://host/path/, with no query or fragment",
        )
    yield (
        not config.warehouse or config.order_service_url or config.unfilled_orders,
        "the warehouse cannot show why an order has no archive row. Set order_service_url, or set "
        'unfilled_orders to "fade" (an errored order or a lost fill counts against its filler) or '
        '"ignore" (a filler that never fills is not blocked)',
    )
    yield (
        not (config.unfilled_orders and config.order_service_url),
        "unfilled_orders: has no effect with order_service_url, which classifies each unfilled order; "
        "remove one of the two",
    )
    yield (
        config.warehouse or not config.unfilled_orders,
        "unfilled_orders: needs [warehouse], since it applies only to orders that have no archive row",
    )


def _list_state_rules(config: DeploymentConfig) -> Iterator[Rule]:
    yield (
        config.directory_table or config.posted_orders or not config.state_table,
        "state_table: needs directory_table or [posted_orders], or rows would be keyed by address and the "
        "quoting service, which looks fillers up by endpoint, would enforce none of them",
    )
    posted_orders_table = config.posted_orders and config.posted_orders.table
    yield (
        not config.state_table or config.state_table not in (config.directory_table, posted_orders_table),
        "state_table: must differ from directory_table and posted_orders.table",
    )
    yield (
        not (config.dry_run and config.live),
        "dry_run: cannot be combined with live = true, because the live handler writes blocks",
    )
    if shadow := config.shadow_policy:
        yield (
            not config.dry_run,
            "dry_run: cannot be combined with shadow_policy, because a dry run already compares two deciders",
        )
        yield (
            msgspec.structs.replace(shadow, name=config.policy.name) != config.policy,
            "shadow_policy: is the same as policy, so the two could never disagree",
        )
        yield (
            shadow.period_seconds == config.policy.period_seconds,
            "shadow_policy: period_seconds must equal the enforced policy's, since one schedule runs both",
        )


def _list_function_rules(config: DeploymentConfig) -> Iterator[Rule]:
    components = (
        "warehouse.timeout_seconds, " * bool(config.warehouse)
        + f"the order service's {ORDER_SERVICE_BUDGET_SECONDS} s, " * bool(config.order_service_url)
        + f"{_DECISION_SECONDS} s to decide and store"
    )
    limit = config.timeout_seconds or _MAX_TIMEOUT_SECONDS
    yield (
        config.min_timeout_seconds <= limit,
        f"timeout_seconds: a run may need {config.min_timeout_seconds} s ({components}), "
        f"but is allowed {limit} s",
    )
    yield (
        config.reserved_concurrency is None or config.reserved_concurrency >= 2,
        "reserved_concurrency: must be at least 2, or a command would have to wait for a sweep",
    )
    size = len(msgspec.json.encode(config.build_environment()))
    yield (
        size <= _MAX_ENVIRONMENT_BYTES,
        f"the settings take {size} bytes, and Lambda's environment holds {_MAX_ENVIRONMENT_BYTES}; "
        "shorten the policies' lists of tokens and chains",
    )


def _list_resource_rules(config: DeploymentConfig) -> Iterator[Rule]:
    yield (
        config.policy.silence_seconds <= DAY,
        "policy: silence_seconds must be at most a day, the longest evaluation range of its alarm",
    )
    yield (
        config.log_retention_days in _LOG_RETENTION_DAYS,
        f"log_retention_days: must be one of {', '.join(map(str, _LOG_RETENTION_DAYS))}",
    )
    for key in ("alarm_emails", "notification_emails"):
        addresses = getattr(config, key)
        yield len(set(addresses)) == len(addresses), f"{key}: lists an address twice"
    yield len(config.tags) <= 50, f"tags: has {len(config.tags)} entries, and AWS allows 50"
    for key, value in config.tags.items():
        yield (
            1 <= len(key) <= 128 and not key.lower().startswith("aws:"),
            f"tags: the key {key[:130]!r} must have 1 to 128 characters and not start with 'aws:'",
        )
        yield len(value) <= 256, f"tags: the value of {key!r} must have at most 256 characters"
        yield (
            all(character.isalnum() or character in " _.:/=+-@" for character in key + value),
            f"tags: {key!r} and its value may contain only letters, digits, spaces and _.:/=+-@",
        )
