"""The settings of a deployed function. The construct derives them from the deployment configuration."""

from typing import Annotated

from msgspec import Meta, Struct

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.validation import require_pattern
from fadebreaker.config.warehouse import WarehouseSettings as WarehouseSettings
from fadebreaker.domain.decisions.policy import STANDARD, Policy
from fadebreaker.domain.orders.classification import UnfilledOrders

ENVIRONMENT_VARIABLE = "FADEBREAKER_SETTINGS"
ORDER_SERVICE_BUDGET_SECONDS = 20  # for all requests of one run; the function's timeout includes it
MAX_ORDERS_PER_MESSAGE = 20  # bounds the work of one invocation of the live handler
CAPACITY_WARNING_SHARE = 0.8  # of `max_order_count`, and of the sweep's timeout

type Name = Annotated[str, Meta(min_length=1)]
type TableName = Annotated[str, require_pattern(r"[\w.-]{3,255}", "a DynamoDB table's name (not its ARN)")]


class PostedOrdersSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    table: TableName


class TableNames(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    state: Name  # filler rows only: the quoting service reads it
    operations: Name  # controls, the last run, the log and window copies
    outcomes: Name  # messages and order service answers
    shadow: Name | None = None
    directory: Name | None = None
    # Only with dry_run. They are deleted with that setting, so their items never become enforced state.
    dry_run_state: Name | None = None
    dry_run_operations: Name | None = None  # also holds what `outcomes` would
    dry_run_cron_state: Name | None = None  # the cron's rows as last seen

    def select_dry_run_tables(self) -> TableNames | None:
        """The only tables that a dry run may write. None if the stack has none."""
        if not (self.dry_run_state and self.dry_run_operations):
            return None
        return TableNames(
            state=self.dry_run_state,
            operations=self.dry_run_operations,
            outcomes=self.dry_run_operations,
            shadow=self.dry_run_cron_state,
        )


class RuntimeSettings(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    tables: TableNames
    warehouse: WarehouseSettings | None = None
    posted_orders: PostedOrdersSettings | None = None
    policy: Policy = STANDARD
    shadow_policy: Policy | None = None
    live: bool = False
    order_service_url: Name | None = None
    unfilled_orders: UnfilledOrders = "ignore"
    dry_run: bool = False  # decide on separate state, and never write the state table
    metrics_service: Name = "CircuitBreaker"
    charted_fillers: Annotated[int, Meta(ge=0, le=500)] | None = None  # None: within the series budget
    max_order_count: int | None = None  # in a window: what the sweep's memory and timeout allow


class DryRunError(InvalidInputError):
    def __init__(self, command: str) -> None:
        super().__init__(
            f"{command}: rejected, because the stack has dry_run = true and another process may own its "
            "state table; deploy without dry_run to change state"
        )


class StackOutput:
    """The stack's outputs by which the CLI finds it."""

    FUNCTION = "FunctionName"
    STATE_TABLE = "StateTable"
    OPERATIONS_TABLE = "OperationsTable"
    OUTCOMES_TABLE = "OutcomesTable"
    SHADOW_TABLE = "ShadowTable"
    DIRECTORY_TABLE = "DirectoryTable"
    QUEUE_URL = "QueueUrl"
    MAX_ORDERS_PER_MESSAGE = "MaxOrdersPerMessage"  # for producers
    DRY_RUN = "DryRun"
    DRY_RUN_STATE_TABLE = "DryRunStateTable"
    DRY_RUN_OPERATIONS_TABLE = "DryRunOperationsTable"
    DRY_RUN_CRON_STATE_TABLE = "DryRunCronStateTable"
    ALARM_TOPIC = "AlarmTopic"

    @staticmethod
    def build_prefix(construct_path: str) -> str:
        """The prefix of one breaker's output keys. As in CDK's logical IDs, "Default" is omitted."""
        joined = "".join(name for name in construct_path.split("/") if name != "Default")
        return "".join(character for character in joined if character.isascii() and character.isalnum())
