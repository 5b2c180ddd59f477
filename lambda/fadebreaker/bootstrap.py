"""The composition root: the only module that chooses adapters and the stages of a sweep."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
lazy import getpass
lazy from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
lazy from botocore.session import Session
lazy from mypy_boto3_dynamodb import DynamoDBClient

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.settings import RuntimeSettings, TableNames
from fadebreaker.config.table_schemas import SCHEMAS, list_tables
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.context import AppContext, ServiceSettings
from fadebreaker.services.ports import OrderSource, StateStore
lazy from fadebreaker.adapters.aws.account import AwsAccount
lazy from fadebreaker.adapters.aws.clients import (
    build_client_config,
    create_client,
    create_session,
    register_json_parser,
)
lazy from fadebreaker.adapters.aws.deployed_stack import Stack
lazy from fadebreaker.adapters.aws.table_inspection import register_table_diagnostics
lazy from fadebreaker.adapters.publishers.logs import LogPublisher
lazy from fadebreaker.adapters.sources.filler_directory import DynamoDirectory, KeyedDirectory
lazy from fadebreaker.adapters.sources.in_memory import InMemoryFillerDirectory, InMemoryOrderSource
lazy from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient
lazy from fadebreaker.adapters.sources.posted_orders import PostedOrderSource
lazy from fadebreaker.adapters.sources.redshift import open_warehouse
lazy from fadebreaker.adapters.stores.dry_run import open_cron_stores
lazy from fadebreaker.adapters.stores.dynamodb import DynamoStore
lazy from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
lazy from fadebreaker.config.deployment import DeploymentConfig
lazy from fadebreaker.services.comparison import cron, shadow
lazy from fadebreaker.services.doctor import DoctorTarget
lazy from fadebreaker.services.sweep import live_stages
lazy from fadebreaker.services.sweep.run import SweepStages

_MAX_LOCAL_COMMIT_WRITES = 5000  # SQLite has no limit, and each transaction waits for the disk


def read_wall_clock() -> int:
    return int(time.time())


def select_stages(context: AppContext) -> SweepStages:
    """A dry-run stack has neither live mode nor a shadow policy."""
    if context.cron:
        return SweepStages(
            start_run=cron.start_run_beside_cron,
            prepare_comparison=cron.prepare_cron_comparison,
            classify_orders=cron.classify_unprevented_orders,
        )
    stages = SweepStages()
    if context.settings.shadow_policy:
        stages = replace(stages, prepare_comparison=shadow.prepare_shadow_comparison)
    if context.settings.live:
        stages = replace(
            stages,
            start_run=live_stages.start_live_run,
            load_orders=live_stages.load_live_orders,
            reconcile_fleet=live_stages.reconcile_live_fleet,
            classify_orders=live_stages.classify_checked_orders if context.source else stages.classify_orders,
        )
    return stages


def create_deployed_context(
    settings: RuntimeSettings, session: Session, *, is_live_handler: bool = False
) -> AppContext:
    """The context of a stack's function. The live handler has neither a source nor the order service."""
    tables = settings.tables
    config = build_client_config(read_timeout=3 if is_live_handler else 10, validate=False)
    client: DynamoDBClient = create_client(session, "dynamodb", config)
    register_json_parser(client)
    register_table_diagnostics(client, list_tables(settings))
    dry_run_tables = tables.select_dry_run_tables()
    if settings.dry_run and not dry_run_tables:
        raise InvalidInputError("dry_run is set, but the settings name no dry-run tables; deploy again")
    dry_run_store = DynamoStore(client, dry_run_tables) if dry_run_tables else None
    directory_type = KeyedDirectory if is_live_handler else DynamoDirectory
    url = None if is_live_handler else settings.order_service_url
    return AppContext(
        settings=ServiceSettings(
            policy=settings.policy,
            shadow_policy=settings.shadow_policy,
            live=settings.live,
            unfilled_orders=settings.unfilled_orders,
            has_source=bool(settings.warehouse or settings.posted_orders),
            has_order_service=settings.order_service_url is not None,
            uses_wall_clock=True,
        ),
        store=dry_run_store or DynamoStore(client, tables),
        clock=read_wall_clock,
        source=None if is_live_handler else _open_source(settings, session, lambda: client),
        directory=directory_type(client, tables.directory, read_wall_clock) if tables.directory else None,
        order_service=HttpOrderStatusClient(url) if url else None,
        shadow_store=DynamoStore(client, tables, shadow=True) if settings.shadow_policy else dry_run_store,
        cron=open_cron_stores(client, tables, read_only=False),
        # The blocks of a dry-run stack are not enforced, so they are not logged.
        publishers=() if settings.dry_run else [LogPublisher()],
        get_caller=_get_user_name,
        start_read=_start_in_thread,
    )


def _open_source(
    settings: RuntimeSettings, session: Session, get_client: Callable[[], DynamoDBClient]
) -> OrderSource | None:
    if settings.posted_orders:
        return PostedOrderSource(get_client(), settings.posted_orders.table)
    return open_warehouse(settings.warehouse, session) if settings.warehouse else None


def create_doctor_target(
    settings: RuntimeSettings,
    session: Session | None = None,
    *,
    undeployed_config: DeploymentConfig | None = None,
) -> DoctorTarget:
    """With `undeployed_config`, omit the tables that its deployment would create."""
    session = session or create_session()
    account, names, tables = AwsAccount(session), settings.tables, list_tables(settings)
    if undeployed_config:
        tables = {role: name for role, name in tables.items() if SCHEMAS[role].setting}
        if not undeployed_config.state_table:
            del tables["state"]

    def open_store(names: TableNames) -> StateStore:
        return DynamoStore(account.dynamodb, names, read_only=True, rows_only=True)

    return DoctorTarget(
        settings=settings,
        now=read_wall_clock(),
        account=account,
        tables=tables,
        open_source=lambda: _open_source(settings, session, lambda: account.dynamodb),
        open_directory=lambda: (
            DynamoDirectory(account.dynamodb, names.directory, read_wall_clock) if names.directory else None
        ),
        open_enforced_store=partial(open_store, names),
        open_own_store=None
        if undeployed_config
        else partial(open_store, names.select_dry_run_tables() or names),
        count_known_orders=lambda order_hashes: HttpOrderStatusClient(
            str(settings.order_service_url)
        ).count_known_orders(order_hashes),
    )


def create_local_context(
    file: StateFile,
    *,
    now: int | None = None,
    orders: Sequence[Order] | None = None,
    directory: Mapping[str, str] | None = None,
    policy: Policy | None = None,
    shadow_policy: Policy | None = None,
) -> AppContext:
    """Without `directory`, use the addresses that the state file holds."""
    directory = directory or file.load_directory()
    return AppContext(
        settings=ServiceSettings(
            policy=policy,
            shadow_policy=shadow_policy,
            has_source=orders is not None,
            has_order_files=orders is not None,
            keeps_history=file.is_persistent,
            max_commit_writes=_MAX_LOCAL_COMMIT_WRITES,
            uses_wall_clock=now is None,
        ),
        store=SqliteStore(file),
        clock=read_wall_clock if now is None else lambda: now,
        source=None if orders is None else InMemoryOrderSource(orders),
        directory=InMemoryFillerDirectory(directory) if directory else None,
        shadow_store=SqliteStore(file, shadow=True),
        get_caller=_get_user_name,
    )


def create_stack_context(stack: Stack) -> AppContext:
    """An operator's context, whose store is read-only."""
    return AppContext(
        settings=ServiceSettings(uses_wall_clock=True),
        store=stack.open_read_only_store(),
        clock=read_wall_clock,
        directory=stack.open_directory(read_wall_clock),
        shadow_store=stack.open_shadow_store(),
        cron=stack.open_cron_stores(),
        get_caller=cache(lambda: stack.get_caller_identity() or _get_user_name()),
        start_read=_start_in_thread,
    )


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=8)  # a botocore client keeps 10 connections


def _start_in_thread[T](read: Callable[[], T]) -> Callable[[], T]:
    return _get_thread_pool().submit(read).result


def _get_user_name() -> str:
    with suppress(OSError):
        return getpass.getuser()
    return "unknown"
