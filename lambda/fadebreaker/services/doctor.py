"""The checks of `doctor`: read-only tests of what can fail only on a real AWS account."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from msgspec import Struct

from fadebreaker.common.errors import FadebreakerError
from fadebreaker.common.formatting import format_count, format_duration, format_percent, format_relative_time
from fadebreaker.common.redaction import escape_control_characters, redact_urls
from fadebreaker.common.timestamps import MINUTE
from fadebreaker.config.settings import CAPACITY_WARNING_SHARE, RuntimeSettings
from fadebreaker.domain.decisions.block_spans import BlockSpans
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.health import check_health, count_unenforced_orders
from fadebreaker.domain.orders.aggregation import FleetWindows, build_windows
from fadebreaker.domain.orders.classification import Coverage
from fadebreaker.domain.orders.order import IDENTITY_DIRECTORY
from fadebreaker.services.ports import PROBE_HASH, FillerDirectory, OrderBatch, OrderSource, StateStore
from fadebreaker.services.records import FillerRecord, LastRun, get_last_foreign_write
from fadebreaker.services.sweep.load import get_data_time, get_loaded_through, get_newest_post_time

_CRON_TIMEOUT_SECONDS = 20 * MINUTE  # two of the cron's periods
_PROBED_ORDER_COUNT = 10


class CheckResult(Struct, frozen=True):
    name: str
    passed: bool
    message: str  # ends with the fix if the check failed


class DoctorReport(Struct, frozen=True):
    checks: list[CheckResult]


class CheckFailedError(Exception):
    """The message states the cause and the fix."""


class Account(Protocol):
    def describe_caller(self) -> str: ...

    def find_table_error(self, role: str, name: str) -> str | None: ...

    def count_subscriptions(self, topic_arn: str) -> tuple[int, int]:
        """Return the numbers of confirmed and of unconfirmed subscriptions."""


class DoctorTarget(Struct, frozen=True, kw_only=True):
    """Adapters are opened inside a check, since opening one can fail."""

    settings: RuntimeSettings
    now: int
    account: Account
    tables: Mapping[str, str]  # by role; before a deployment, only those that the configuration names
    open_source: Callable[[], OrderSource | None]
    open_directory: Callable[[], FillerDirectory | None]
    open_enforced_store: Callable[[], StateStore]  # the table that the quoting service reads
    open_own_store: Callable[[], StateStore] | None  # None before a deployment
    count_known_orders: Callable[[Sequence[str]], int]  # one request to the order service, by order hash


def run_check(name: str, check: Callable[[], str], fix: str = "") -> CheckResult:
    """`check` returns its message or raises. `fix` is added to an error that states none."""
    try:
        passed, message = True, check()
    except CheckFailedError as error:
        passed, message = False, str(error)
    except Exception as error:  # no failure may hide the other checks
        cause = str(error) if isinstance(error, FadebreakerError) else f"{type(error).__name__}: {error}"
        passed, message = False, f"{cause.rstrip('.')}; {fix}" if fix else cause
    return CheckResult(name, passed, escape_control_characters(redact_urls(" ".join(message.split()))))


def check_credentials(describe_caller: Callable[[], str]) -> CheckResult:
    return run_check("credentials", describe_caller, "check --profile and --region, or log in again")


def check_alarms(account: Account, topic_arn: str | None, email_count: int = 0) -> CheckResult:
    """`email_count` is the number of addresses that a deployment will subscribe."""

    def check_subscriptions() -> str:
        confirmed_count, pending_count = account.count_subscriptions(topic_arn) if topic_arn else (0, 0)
        if confirmed_count:
            return f"the alarm topic has {format_count(confirmed_count, 'confirmed subscription')}"
        if email_count:
            return "the deployment subscribes alarm_emails; each recipient must then confirm"
        if pending_count:
            raise CheckFailedError("no subscription to the alarms is confirmed; open the link that SNS sent")
        raise CheckFailedError(
            "nobody is subscribed to the alarms; set alarm_emails, or subscribe to "
            + (topic_arn or "a topic and set alarm_topic_arn")
        )

    return run_check("alarms", check_subscriptions, "check the topic, and allow sns:ListSubscriptionsByTopic")


def run_function_checks(target: DoctorTarget) -> list[CheckResult]:
    """Run the checks that need the sweep function's access: all but credentials and alarms."""
    checks, settings = _Checks(target), target.settings
    results = [checks.check_table(role, name) for role, name in target.tables.items()]
    has_source = bool(settings.warehouse or settings.posted_orders)
    source_fix = (
        "check posted_orders.table, and allow dynamodb:Scan on it"
        if settings.posted_orders
        else "check [warehouse], the login's IAM permissions and sql/grants.sql"
    )
    state_fix = "check state_table, and allow dynamodb:Scan on it"
    directory_fix = "check directory_table, and allow dynamodb:Scan on it"
    return results + [
        run_check(name, check, fix)
        for name, applies, check, fix in (
            ("source", has_source, checks.check_source, source_fix),
            ("freshness", has_source, checks.check_freshness, ""),
            ("capacity", has_source and settings.max_order_count, checks.check_capacity, ""),
            (
                "order_service",
                settings.order_service_url,
                checks.check_order_service,
                "check order_service_url",
            ),
            ("known_fillers", has_source, checks.check_known_fillers, directory_fix),
            ("cron", "state" in target.tables, checks.check_cron, state_fix),
            ("enforcement", "state" in target.tables, checks.check_enforcement, state_fix),
            ("last_run", target.open_own_store, checks.check_last_run, "check the stack's tables"),
        )
        if applies
    ]


class _Checks:
    def __init__(self, target: DoctorTarget) -> None:
        self._target, self._now, self._policy = target, target.now, target.settings.policy
        self._batch: OrderBatch | None = None
        self._windows: FleetWindows | None = None

    @cached_property
    def _records(self) -> dict[str, FillerRecord]:
        return self._target.open_enforced_store().list_records()

    @cached_property
    def _last_run(self) -> LastRun | None:
        open_store = self._target.open_own_store
        return open_store().get_fleet_record().last_run if open_store else None

    def check_table(self, role: str, name: str) -> CheckResult:
        def check_schema() -> str:
            if error_message := self._target.account.find_table_error(role, name):
                raise CheckFailedError(error_message)
            return f"{name} exists and has the expected key"

        return run_check(f"{role}_table", check_schema, "check the credentials; allow dynamodb:DescribeTable")

    def check_source(self) -> str:
        source = self._target.open_source()
        assert source
        batch = self._batch = source.read_orders(since=self._now - self._policy.window_seconds, now=self._now)
        if batch.invalid:
            raise CheckFailedError(
                f"{format_count(batch.invalid, 'row')} cannot be read, such as {batch.problems[0]}; "
                "correct the process that writes that column"
            )
        window = format_duration(self._policy.window_seconds)
        suffix = "; every column is readable" if batch.orders else ""
        return f"read {format_count(len(batch.orders), 'row')} of the last {window}{suffix}"

    def check_freshness(self) -> str:
        batch = self._require_batch()
        if not batch.orders:
            raise CheckFailedError(
                f"the source has no order in the last {format_duration(self._policy.window_seconds)}; "
                "check that it belongs to this stage, and that its writer is running"
            )
        age = self._now - get_data_time(batch, self._now, self._policy)
        if age > self._policy.stale_data_seconds:
            raise CheckFailedError(
                f"the data is {format_duration(age)} old, more than stale_data_seconds "
                f"({self._policy.stale_data_seconds}); check the process that writes the source"
            )
        newest = get_newest_post_time(batch, self._now, self._policy)
        return f"the newest order was posted at {format_relative_time(newest, self._now)}"

    def check_capacity(self) -> str:
        order_count, max_count = len(self._require_batch().orders), self._target.settings.max_order_count
        assert max_count
        message = (
            f"the window has {format_count(order_count, 'row')}, "
            f"and the sweep's memory and timeout allow about {max_count:,}"
        )
        if order_count > CAPACITY_WARNING_SHARE * max_count:
            raise CheckFailedError(f"{message}; raise memory_mb and timeout_seconds")
        return message

    def check_order_service(self) -> str:
        """The service omits a hash when it is throttled, so one absent order proves nothing."""
        orders = sorted(self._batch.orders if self._batch else (), key=lambda order: -order.deadline)
        finished = (order.order_hash for order in orders if order.order_hash and order.deadline < self._now)
        order_hashes = list(dict.fromkeys(finished))[:_PROBED_ORDER_COUNT]
        known_count = self._target.count_known_orders(order_hashes or [PROBE_HASH])
        if not order_hashes:
            return "the order service responds; the source has no finished order to request"
        subject = f"the newest {format_count(len(order_hashes), 'finished order')}"
        if not known_count:
            raise CheckFailedError(
                f"the order service knows none of {subject}, such as {order_hashes[0]}; "
                "check that order_service_url belongs to the same stage as the source"
            )
        return f"the order service knows {known_count} of {subject}"

    def check_known_fillers(self) -> str:
        batch, policy = self._require_batch(), self._policy
        directory = self._target.open_directory()
        self._windows = build_windows(
            batch.orders,
            coverage=Coverage(loaded_through=get_loaded_through(batch, self._now, policy)),
            directory=directory.list_addresses() if directory else IDENTITY_DIRECTORY,
            now=self._now,
            policy=policy,
        )
        counts = self._windows.counts
        if counts.read and counts.excluded == counts.read:
            raise CheckFailedError(
                "every order is excluded from scoring; check the source's order types, quote ids and "
                "filler addresses, and excluded_chains"
            )
        if not self._windows.finished:
            return "no finished order to attribute"
        health = check_health(self._windows, self._now, policy)
        message = f"{format_percent(1 - health.unattributed_share)} of finished orders have a known filler"
        if health.unattributed_share > policy.unattributed_share:
            addresses = ", ".join(health.unattributed_addresses)
            raise CheckFailedError(f"only {message}; check that directory_table lists {addresses}")
        return message

    def check_cron(self) -> str:
        table, last_run = self._target.tables["state"], self._last_run
        written_at = max(
            get_last_foreign_write(self._records, self._now), last_run.foreign_write_at if last_run else 0
        )
        timeout = format_duration(_CRON_TIMEOUT_SECONDS)
        if self._now - written_at > _CRON_TIMEOUT_SECONDS:
            if self._target.settings.dry_run and written_at:
                raise CheckFailedError(
                    f"dry_run is set, and the cron has not written {table} for {timeout}, so nothing blocks "
                    "fillers; enable the cron, or deploy without dry_run"
                )
            return f"no other process has written {table} in the last {timeout}"
        message = f"the cron wrote {table} at {format_relative_time(written_at, self._now)}"
        if not self._target.settings.dry_run:
            raise CheckFailedError(
                f"{message}, and only one process may write it; set dry_run = true, or disable the cron's "
                f"schedule and check again in {timeout}"
            )
        return f"{message}, which a dry run only reads"

    def check_enforcement(self) -> str:
        spans = {filler: _list_block_spans(record) for filler, record in self._records.items()}
        if not any(spans.values()):
            return "no recent block to test"
        if self._target.settings.warehouse or self._target.settings.posted_orders:
            if not self._windows:
                raise CheckFailedError("not checked; fix the source and known_fillers checks first")
            order_count = count_unenforced_orders(self._windows, spans)
        else:
            order_count = self._last_run.health.unenforced_orders if self._last_run else 0
        if order_count:
            raise CheckFailedError(
                f"blocked fillers won {format_count(order_count, 'order')} in the last 2 hours of data; make "
                f"the quoting service read blockUntilTimestamp from {self._target.tables['state']}, in "
                "batches of at most 100 distinct keys"
            )
        return "no blocked filler won an order in the last 2 hours of data"

    def check_last_run(self) -> str:
        if not self._last_run:
            return "no run has finished yet"
        message = f"the last run finished at {format_relative_time(self._last_run.at, self._now)}"
        if self._now - self._last_run.at > self._policy.silence_seconds:
            raise CheckFailedError(f"{message}; check the schedule and the sweep function's log")
        return message

    def _require_batch(self) -> OrderBatch:
        if self._batch is None:
            raise CheckFailedError("not checked; fix the source check first")
        return self._batch


def _list_block_spans(record: FillerRecord) -> BlockSpans:
    """The cron stores no start time, but its block lasted at least the duration of the previous level."""
    state = record.state
    if record.block_spans or not (state.blocked_until and state.level > 0):
        return record.block_spans
    duration = STANDARD.compute_level_duration(min(state.level - 1, STANDARD.max_level))
    return ((state.blocked_until - duration, state.blocked_until),)
