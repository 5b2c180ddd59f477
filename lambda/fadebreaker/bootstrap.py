"""The composition root: the only module that chooses adapters and builds an `AppContext`."""

import getpass
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
lazy from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
lazy from boto3 import Session
lazy from mypy_boto3_dynamodb import DynamoDBClient

from fadebreaker.config.settings import RuntimeSettings, TableNames
from fadebreaker.config.table_schemas import SCHEMAS, list_tables
from fadebreaker.domain.decisions.policy import Policy
from fadebreaker.domain.orders.order import Order
from fadebreaker.services.context import AppContext
from fadebreaker.services.ports import Clock, EventPublisher, OrderSource, StateStore
lazy from fadebreaker.adapters.aws.account import AwsAccount
lazy from fadebreaker.adapters.aws.clients import (
    build_client_config,
    create_session,
    register_json_parser,
    register_json_serializer,
)
lazy from fadebreaker.adapters.aws.deployed_stack import Stack
lazy from fadebreaker.adapters.aws.table_inspection import register_table_diagnostics
lazy from fadebreaker.adapters.sources.filler_directory import DynamoDirectory, KeyedDirectory
lazy from fadebreaker.adapters.sources.in_memory import InMemoryFillerDirectory, InMemoryOrderSource
lazy from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient
lazy from fadebreaker.adapters.sources.posted_orders import PostedOrderSource
lazy from fadebreaker.adapters.sources.redshift import open_warehouse
lazy from fadebreaker.adapters.stores.dry_run import open_cron_stores
lazy from fadebreaker.adapters.stores.dynamodb import DynamoStore
lazy from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
lazy from fadebreaker.config.deployment import DeploymentConfig
lazy from fadebreaker.services.doctor import PreflightTarget

_MAX_LOCAL_COMMIT_WRITES = 5000  # SQLite has no limit, and each transaction waits for the disk


def read_wall_clock() -> int:
    return int(time.time())


def create_lambda_context(
    settings: RuntimeSettings, clock: Clock, publishers: Sequence[EventPublisher], *, is_live_handler: bool
) -> AppContext:
    session, tables = create_session(), settings.tables
    config = build_client_config(read_timeout=3 if is_live_handler else 10, validate=False)
    client = session.client("dynamodb", config=config)
    register_json_parser(client)
    register_json_serializer(client)
    register_table_diagnostics(client, list_tables(settings))
    create_store = partial(DynamoStore, client, tables, read_only=settings.dry_run)
    dry_run_tables = tables.select_dry_run_tables()
    dry_run_store = DynamoStore(client, dry_run_tables) if dry_run_tables else None
    directory_type = KeyedDirectory if is_live_handler else DynamoDirectory
    url = None if is_live_handler else settings.order_service_url
    store = dry_run_store or create_store()
    context = AppContext(
        store=store,
        clock=clock,
        configured_policy=settings.policy,
        directory=directory_type(client, tables.directory, clock) if tables.directory else None,
        order_service=HttpOrderStatusClient(url) if url else None,
        has_source=bool(settings.warehouse or settings.posted_orders),
        has_order_service=settings.order_service_url is not None,
        unfilled_orders=settings.unfilled_orders,
        live=settings.live,
        shadow_policy=settings.shadow_policy,
        shadow_store=create_store(shadow=True) if settings.shadow_policy else dry_run_store,
        cron=open_cron_stores(client, tables, read_only=False),
        publishers=publishers,
        uses_wall_clock=True,
        start_read=_start_in_thread,
    )
    if is_live_handler:
        return context
    return replace(context, source=_open_source(settings, session, lambda: client, store))


def _open_source(
    settings: RuntimeSettings,
    session: Session,
    get_client: Callable[[], DynamoDBClient],
    store: StateStore | None = None,
) -> OrderSource | None:
    if settings.posted_orders:
        return PostedOrderSource(get_client(), settings.posted_orders.table, store)
    return open_warehouse(settings.warehouse, session) if settings.warehouse else None


def create_preflight_target(
    settings: RuntimeSettings,
    session: Session | None = None,
    *,
    undeployed_config: DeploymentConfig | None = None,
) -> PreflightTarget:
    """With `undeployed_config`, omit the tables that its deployment would create."""
    session = session or create_session()
    account, names, tables = AwsAccount(session), settings.tables, list_tables(settings)
    if undeployed_config:
        tables = {role: name for role, name in tables.items() if SCHEMAS[role].setting}
        if not undeployed_config.state_table:
            del tables["state"]

    def open_store(names: TableNames) -> StateStore:
        return DynamoStore(account.dynamodb, names, read_only=True)

    return PreflightTarget(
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
        store=SqliteStore(file),
        clock=read_wall_clock if now is None else lambda: now,
        configured_policy=policy,
        source=None if orders is None else InMemoryOrderSource(orders),
        directory=InMemoryFillerDirectory(directory) if directory else None,
        has_source=orders is not None,
        has_order_files=orders is not None,
        stores_statistics=file.is_persistent,
        shadow_policy=shadow_policy,
        shadow_store=SqliteStore(file, shadow=True),
        max_commit_writes=_MAX_LOCAL_COMMIT_WRITES,
        get_caller=_get_user_name,
        uses_wall_clock=now is None,
    )


def create_stack_context(stack: Stack, *, writing_command: str | None = None) -> AppContext:
    """The store is read-only unless `writing_command` names the command that needs to write."""
    return AppContext(
        store=stack.open_writable_store(writing_command) if writing_command else stack.open_read_only_store(),
        clock=read_wall_clock,
        directory=stack.open_directory(read_wall_clock),
        shadow_store=stack.open_shadow_store(),
        cron=stack.open_cron_stores(),
        get_caller=cache(lambda: stack.get_caller_identity() or _get_user_name()),
        uses_wall_clock=True,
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
