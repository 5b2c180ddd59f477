"""The keys that each DynamoDB table must have."""

from msgspec import Struct
from msgspec.structs import asdict

from fadebreaker.config.settings import RuntimeSettings

PENDING_INDEX = "pending-deadline-index"


class TableSchema(Struct, frozen=True):
    key: str  # the partition key and any sort key, each as "name (type)"
    setting: str = ""  # the setting that names the table, unless the stack always creates it
    indexes: frozendict[str, str] = frozendict()


_FILLER_SCHEMA = TableSchema("hash (S)")
_DOCUMENT_SCHEMA = TableSchema("pk (S), sk (S)")
SCHEMAS = frozendict(
    state=TableSchema(_FILLER_SCHEMA.key, "state_table"),
    operations=_DOCUMENT_SCHEMA,
    outcomes=_DOCUMENT_SCHEMA,
    shadow=_FILLER_SCHEMA,
    dry_run_state=_FILLER_SCHEMA,
    dry_run_operations=_DOCUMENT_SCHEMA,
    dry_run_cron_state=_FILLER_SCHEMA,
    directory=TableSchema("pk (S)", "directory_table"),
    posted_orders=TableSchema(
        "orderHash (S)",
        "posted_orders.table",
        frozendict({PENDING_INDEX: "pending (S), deadline (N)"}),
    ),
)


def list_tables(settings: RuntimeSettings) -> dict[str, str]:
    """Map each key of SCHEMAS that is in use to its table's name."""
    names = asdict(settings.tables) | {
        "posted_orders": settings.posted_orders and settings.posted_orders.table
    }
    return {role: name for role in SCHEMAS if (name := names.get(role))}
