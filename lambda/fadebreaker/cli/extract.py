"""`fadebreaker extract`: an order file from an order source or the history, and a fillers file."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

import click
import msgspec
from msgspec.structs import asdict
lazy from botocore.session import Session
lazy from mypy_boto3_dynamodb import DynamoDBClient

from fadebreaker.cli.console import print_json, print_to_stderr, show_progress, track_progress
from fadebreaker.cli.extract_source import (
    SourceOptions,
    WarehouseOptions,
    resolve_source_settings,
    source_options,
    warehouse_options,
)
from fadebreaker.cli.history_options import HistoryOptions, history_options, validate_history_options
from fadebreaker.cli.options import (
    AwsOptions,
    StateOptions,
    aws_options,
    create_aws_session,
    define_command,
    file_option,
    get_state_location,
    json_flag,
    open_breaker,
)
from fadebreaker.cli.output_paths import validate_output_path
from fadebreaker.cli.parsing import require_integer
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
lazy from fadebreaker.adapters.aws.clients import build_client_config, create_client, translate_aws_errors
lazy from fadebreaker.adapters.aws.table_inspection import find_table_error
lazy from fadebreaker.adapters.formats.fillers_file import write_fillers
lazy from fadebreaker.adapters.formats.order_files import write_order_file
lazy from fadebreaker.adapters.formats.order_schema import ALL_COLUMNS, COLUMNS
lazy from fadebreaker.adapters.formats.output_files import open_atomic_writer
lazy from fadebreaker.adapters.sources.filler_directory import DynamoDirectory
lazy from fadebreaker.adapters.sources.order_status_client import HttpOrderStatusClient
lazy from fadebreaker.adapters.sources.posted_orders import PostedOrderSource
lazy from fadebreaker.adapters.sources.redshift import open_warehouse
lazy from fadebreaker.common.redaction import escape_control_characters, format_display_names
lazy from fadebreaker.config.settings import PostedOrdersSettings, WarehouseSettings
lazy from fadebreaker.domain.orders.order import Order
lazy from fadebreaker.presentation.terminal.extract import format_extract_summary
lazy from fadebreaker.services.extract import ExtractSummary, OrderExtractor, OutcomeSelector
lazy from fadebreaker.services.history.export import iterate_extracted_orders, parse_period
lazy from fadebreaker.services.history.reader import HistoryReader
lazy from fadebreaker.services.ports import OrderSource

DEFAULT_DAYS, MAX_DAYS = 14, 366


@define_command
@file_option(
    "--output",
    required=True,
    help="The order file: Parquet if its name ends in .parquet, and otherwise CSV, which is compressed "
    "if the name ends in .gz, .zst or .bz2.",
)
@click.option(
    "--days",
    type=require_integer(1, MAX_DAYS),
    help=f"The number of days before now to read, up to {MAX_DAYS}. Default: {DEFAULT_DAYS}.",
)
@file_option(
    "--fillers-output", help="Where to write the directory table. Default: fillers.csv beside the order file."
)
@history_options
@file_option("--state", help="With --history, a state file in place of --stack.")
@source_options
@warehouse_options
@json_flag
@aws_options
def extract_orders(
    output: Path,
    days: int | None,
    fillers_output: Path | None,
    period: HistoryOptions,
    state: Path | None,
    source: SourceOptions,
    warehouse: WarehouseOptions,
    json: bool,
    aws: AwsOptions,
) -> None:
    source_values = asdict(source) | asdict(warehouse) | {"fillers_output": fillers_output, "stack": None}
    validate_history_options(period, source_values)
    if period.history:
        if days and period.since:
            raise InvalidInputError("give --days or --since, not both")
        options = StateOptions(state=state, stack=source.stack, profile=aws.profile, region=aws.region)
        summary = _extract_history(output, options, f"{days}d" if days else period.since, period.until)
    elif state:
        raise InvalidInputError("--state requires --history")
    else:
        days = days or DEFAULT_DAYS
        summary = _extract_source(output, days, fillers_output, source, warehouse, aws)
    if json:
        print_json(summary)
        return
    print(format_extract_summary(summary, days))
    for message in summary.error_messages:
        print_to_stderr(f"  {message}")


def _extract_history(
    output: Path, options: StateOptions, since: str | None, until: str | None
) -> ExtractSummary:
    location, selector = get_state_location(options), OutcomeSelector()
    _resolve_fillers_output(output, None, None)
    validate_output_path("--output", output, [location if isinstance(location, Path) else None])
    with open_breaker(options) as breaker, show_progress("Reading orders"):
        period, reader = parse_period(since, until, breaker.context.clock()), HistoryReader(breaker.context)
        write_order_file(output, iterate_extracted_orders(reader, selector, *period), ALL_COLUMNS)
    return msgspec.structs.replace(selector.summary, output=str(output))


def _extract_source(
    output: Path,
    days: int,
    fillers_output: Path | None,
    source: SourceOptions,
    warehouse: WarehouseOptions,
    aws: AwsOptions,
) -> ExtractSummary:
    settings = resolve_source_settings(source, warehouse, aws)
    has_filler_ids = isinstance(settings.source, PostedOrdersSettings)
    is_directory_required = not has_filler_ids or source.directory_table or fillers_output
    directory_table = settings.directory_table if is_directory_required else None
    fillers_output = _resolve_fillers_output(output, fillers_output, directory_table)
    status_client = HttpOrderStatusClient(settings.order_service_url) if settings.order_service_url else None
    session = create_aws_session(aws)
    extractor = OrderExtractor(
        _open_source(settings.source, session),
        status_client,
        day_count=days,
        now=_get_current_time(),
        unfilled_orders=settings.unfilled_orders,
    )
    fillers = _read_directory(session, directory_table) if directory_table else {}
    with closing(track_progress(extractor.iterate_days(), "Reading days", days)) as orders_by_day:
        orders = chain.from_iterable(orders_by_day)
        _write_files(output, orders, fillers_output, fillers, has_filler_ids=has_filler_ids)

    return msgspec.structs.replace(
        extractor.summary,
        output=str(output),
        fillers_output=str(fillers_output) if fillers_output else None,
        address_count=len(fillers),
    )


def _get_current_time() -> int:
    return int(time.time())


def _resolve_fillers_output(
    output: Path, requested_path: Path | None, directory_table: str | None
) -> Path | None:
    """Also validates both paths, so that an error comes before the first query."""
    fillers_output = requested_path
    if directory_table:
        fillers_output = fillers_output or output.parent / "fillers.csv"
        if os.path.realpath(fillers_output) == os.path.realpath(output):
            raise InvalidInputError(f"{output}: cannot be both the order file and the fillers file")
        if not requested_path and os.path.lexists(fillers_output):
            raise InvalidInputError(
                f"{fillers_output}: exists; give --fillers-output, naming it or another file"
            )
    elif fillers_output:
        raise InvalidInputError("--fillers-output needs --directory-table")
    for path in filter(None, (output, fillers_output)):
        if str(path) == "-" or path.parts[:1] == ("s3:",) or (path.exists() and not path.is_file()):
            raise InvalidInputError(f"{path}: is not a regular file")
        if not path.parent.is_dir():
            raise InvalidInputError(f"{path}: cannot be written ({path.parent} is not a directory)")
    return fillers_output


def _open_source(settings: WarehouseSettings | PostedOrdersSettings, session: Session) -> OrderSource:
    if isinstance(settings, PostedOrdersSettings):
        client, message = _create_dynamodb_client(session), None
        with suppress(ServiceUnavailableError):  # `extract` only scans, so DescribeTable is optional
            message = find_table_error(client, "posted_orders", settings.table, requires_indexes=False)
        if message:
            raise ServiceUnavailableError(message)
        return PostedOrderSource(client, settings.table)
    return open_warehouse(settings, session)


def _create_dynamodb_client(session: Session) -> DynamoDBClient:
    if not session.get_config_variable("region"):
        raise InvalidInputError("no AWS region is set; give --region, or a --profile that has one")
    with translate_aws_errors("DynamoDB"):
        client: DynamoDBClient = create_client(session, "dynamodb", build_client_config())
        return client


def _read_directory(session: Session, table: str) -> Mapping[str, str]:
    description = f"directory table {escape_control_characters(table)}"
    with translate_aws_errors(description):
        fillers = DynamoDirectory(_create_dynamodb_client(session), table, _get_current_time).list_addresses()
    if not fillers:
        raise InvalidInputError(f"{description}: lists no addresses")
    return fillers


def _write_files(
    output: Path,
    orders: Iterable[Order],
    fillers_output: Path | None,
    fillers: Mapping[str, str],
    *,
    has_filler_ids: bool,
) -> None:
    """Ids can hold credentials, so both files get display names, which are distinct among all the ids."""
    filler_ids = set(fillers.values())
    if has_filler_ids:
        orders = list(orders)
        filler_ids |= {order.filler_id for order in orders}
    names = format_display_names(filler_ids)
    if has_filler_ids:
        orders = (msgspec.structs.replace(order, filler_id=names[order.filler_id]) for order in orders)
    columns: Sequence[str] = ALL_COLUMNS if has_filler_ids else COLUMNS
    # Neither file is replaced until every order has been read.
    with ExitStack() as exit_stack:
        if fillers_output:
            file = exit_stack.enter_context(open_atomic_writer(fillers_output))
            write_fillers(file, {address: names[filler] for address, filler in fillers.items()})
            file.flush()
        write_order_file(output, orders, columns)
