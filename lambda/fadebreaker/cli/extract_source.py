"""Selects the order source of `fadebreaker extract` from its options and from a deployed stack."""

import os
from typing import Any, Literal, NamedTuple

import click
import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from fadebreaker.cli.options import (
    STACK_VARIABLE,
    AwsOptions,
    flag_option,
    group_options,
    name_option,
    open_stack,
)
from fadebreaker.cli.parsing import require_integer
from fadebreaker.common.errors import InvalidInputError, InvalidSettingError
lazy from fadebreaker.config.settings import PostedOrdersSettings, RuntimeSettings, WarehouseSettings
lazy from fadebreaker.config.validation import convert_settings


class WarehouseOptions(Struct, frozen=True, kw_only=True):
    """Each option is a field of `WarehouseSettings`, which holds the defaults."""

    backend: str | None
    database: str | None
    cluster: str | None
    workgroup: str | None
    host: str | None
    port: int | None
    secret_arn: str | None
    db_user: str | None
    timeout_seconds: int | None
    no_tls: bool


class SourceOptions(Struct, frozen=True, kw_only=True):
    stack: str | None
    posted_orders_table: str | None
    directory_table: str | None
    order_service_url: str | None
    unfilled_orders: Literal["fade", "ignore"] | None


warehouse_options = group_options(
    "warehouse",
    WarehouseOptions,
    name_option("--cluster", help="A provisioned Redshift cluster's identifier."),
    name_option("--workgroup", help="A Redshift Serverless workgroup."),
    name_option("--database", help="Default: uniswap_x."),
    click.option("--backend", type=click.Choice(["data-api", "connector"]), help="Default: data-api."),
    name_option("--host", help="For the connector. Default: the endpoint of the cluster or workgroup."),
    click.option("--port", type=require_integer(1, 65535), help="With --host. Default: 5439."),
    click.option("--secret-arn", metavar="ARN", help="Log in with this secret. Default: your IAM identity."),
    name_option("--db-user", help="Log in to a cluster through IAM as this database user."),
    click.option(
        "--timeout-seconds", type=require_integer(1, 840), help="For each day's query. Default: 120."
    ),
    flag_option("--no-tls", help="Only for a loopback --host."),
)
source_options = group_options(
    "source",
    SourceOptions,
    name_option(
        "--stack",
        help="Use this stack's settings, which other options override. "
        f"Default with no source: ${STACK_VARIABLE}.",
    ),
    name_option(
        "--posted-orders-table",
        help="Read this DynamoDB table instead of Redshift. Requires --order-service-url.",
    ),
    name_option("--directory-table", help="The DynamoDB table that maps addresses to fillers."),
    click.option(
        "--order-service-url", metavar="URL", help="Fetch the status of unfilled orders from this service."
    ),
    click.option(
        "--unfilled-orders",
        type=click.Choice(["fade", "ignore"]),
        help="With no order service, write unfilled orders as fades (the default) or omit them.",
    ),
)


class SourceSettings(NamedTuple):
    source: WarehouseSettings | PostedOrdersSettings
    directory_table: str | None
    order_service_url: str | None
    unfilled_orders: Literal["fade", "ignore"]


def resolve_source_settings(
    options: SourceOptions, warehouse: WarehouseOptions, aws: AwsOptions
) -> SourceSettings:
    warehouse_values = {name: value for name, value in asdict(warehouse).items() if value}
    if options.posted_orders_table and warehouse_values:
        raise InvalidInputError(
            f"--{next(iter(warehouse_values)).replace('_', '-')} is not allowed with --posted-orders-table"
        )
    has_source = options.posted_orders_table or warehouse_values.keys() & {"cluster", "workgroup", "host"}
    deployed = None
    if options.stack or (os.environ.get(STACK_VARIABLE) and not has_source):
        deployed = open_stack(options.stack, aws).get_settings()
    source = _resolve_source(options.posted_orders_table, warehouse_values, deployed)
    directory_table, url, unfilled_orders = (
        options.directory_table,
        options.order_service_url,
        options.unfilled_orders,
    )
    if deployed:
        directory_table, url = directory_table or deployed.tables.directory, url or deployed.order_service_url
    if url and unfilled_orders:
        raise InvalidInputError("--unfilled-orders is not allowed with an order service URL")
    if isinstance(source, PostedOrdersSettings) and not url:
        raise InvalidInputError("--posted-orders-table requires --order-service-url")
    return SourceSettings(
        source, directory_table, url, unfilled_orders or (deployed.unfilled_orders if deployed else "fade")
    )


def _resolve_source(
    table: str | None, warehouse_values: dict[str, Any], deployed: RuntimeSettings | None
) -> WarehouseSettings | PostedOrdersSettings:
    if table:
        return _convert_options({"table": table}, PostedOrdersSettings, "--posted-orders-")
    if deployed and not warehouse_values:
        if source := deployed.posted_orders or deployed.warehouse:
            return source
        raise InvalidInputError(
            "the stack has no order source: it has neither [warehouse] nor [posted_orders]"
        )
    values = msgspec.to_builtins(deployed.warehouse) if deployed and deployed.warehouse else {}
    values |= warehouse_values
    if values.pop("no_tls", False):
        values["tls"] = False
    if not values:
        raise InvalidInputError("give a source: --stack, --posted-orders-table, --cluster or --workgroup")
    return _convert_options(values, WarehouseSettings, "--")


def _convert_options[T: msgspec.Struct](values: dict[str, Any], settings_type: type[T], prefix: str) -> T:
    try:
        return convert_settings(values, settings_type, {})
    except InvalidSettingError as error:
        if error.key in values:
            raise InvalidSettingError(prefix + error.key.replace("_", "-"), error.reason) from None
        raise
