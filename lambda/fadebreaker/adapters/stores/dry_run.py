"""The stores through which a dry run reads the cron's state."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from fadebreaker.adapters.stores.dynamodb import DynamoStore
from fadebreaker.config.settings import TableNames
from fadebreaker.services.ports import CronStores

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient


def open_cron_stores(client: DynamoDBClient, tables: TableNames, *, read_only: bool) -> CronStores | None:
    """None unless the stack is a dry run. `read_only` applies to the record; the cron's table always is."""
    if not (dry_run_tables := tables.select_dry_run_tables()):
        return None
    return CronStores(
        rows=DynamoStore(client, replace(dry_run_tables, state=tables.state), read_only=True, rows_only=True),
        recorded=DynamoStore(client, dry_run_tables, shadow=True, read_only=read_only),
    )
