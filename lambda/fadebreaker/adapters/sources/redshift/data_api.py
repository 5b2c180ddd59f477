"""The Redshift Data API. A quick statement with one page of results takes two calls."""

import csv
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import ceil
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
lazy from botocore.session import Session
lazy from mypy_boto3_redshift_data import RedshiftDataAPIServiceClient

from fadebreaker.adapters.aws.clients import (
    build_client_config,
    create_client,
    register_json_parser,
    translate_aws_errors,
)
from fadebreaker.adapters.sources.order_rows import Rows
from fadebreaker.adapters.sources.redshift.query import RESULT_COLUMNS
from fadebreaker.common.errors import ServiceUnavailableError
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.config.warehouse import WarehouseSettings

_LONG_POLL_SECONDS = 20
_POLL_INTERVAL_SECONDS = 0.25  # a long poll may return at once
_FAILED_STATUSES = ("FAILED", "ABORTED")
_HEADER = ",".join(RESULT_COLUMNS).lower()


class DataApiBackend:
    def __init__(self, settings: WarehouseSettings, session: Session) -> None:
        self._timeout_seconds = settings.timeout_seconds
        self._long_poll_seconds = min(_LONG_POLL_SECONDS, self._timeout_seconds)
        # botocore repeats one ClientToken through its retries, so a retry starts no second statement.
        config = build_client_config(read_timeout=self._long_poll_seconds + 5, attempts=3, validate=False)
        self._client: RedshiftDataAPIServiceClient = create_client(session, "redshift-data", config)
        register_json_parser(self._client)
        target = {
            "Database": settings.database,
            "ClusterIdentifier": settings.cluster,
            "WorkgroupName": settings.workgroup,
            "SecretArn": settings.secret_arn,
            "DbUser": settings.db_user,
        }
        self._target: dict[str, Any] = {name: value for name, value in target.items() if value}

    def execute_query(self, sql: str, parameters: Mapping[str, str]) -> Iterator[Rows]:
        deadline = time.monotonic() + self._timeout_seconds
        with translate_aws_errors("warehouse"):
            started = self._client.execute_statement(
                Sql=sql,
                Parameters=[{"name": name, "value": value} for name, value in parameters.items()],
                StatementName="fadebreaker",
                ResultFormat="CSV",
                WaitTimeSeconds=self._long_poll_seconds,
                **self._target,
            )
            if started.get("Status") != "FINISHED":
                self._await_success(started["Id"], deadline)
            yield from self._iterate_results(started["Id"], deadline)

    def _await_success(self, statement: str, deadline: float) -> None:
        try:
            state = self._poll_statement(statement, deadline)
        except BaseException:
            # Otherwise the statement would keep running, and hold a slot in the query queue.
            with suppress(BotoCoreError, ClientError):
                self._client.cancel_statement(Id=statement)
            raise
        if state["Status"] in _FAILED_STATUSES:
            cause = escape_control_characters(state.get("Error") or "no reason given")
            raise ServiceUnavailableError(
                f"warehouse: statement {statement} {state['Status'].lower()}: {cause}"
            )

    def _poll_statement(self, statement: str, deadline: float) -> Mapping[str, Any]:
        while True:
            seconds = min(self._long_poll_seconds, ceil(self._get_remaining_seconds(deadline)))
            try:
                state = self._client.describe_statement(Id=statement, WaitTimeSeconds=seconds)
            except self._client.exceptions.ActiveWaitingRequestsExceededException:
                state = self._client.describe_statement(Id=statement)
            if state.get("Status") in ("FINISHED", *_FAILED_STATUSES):
                return state
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _iterate_pages(self, statement: str, deadline: float) -> Iterator[Mapping[str, Any]]:
        for page in self._client.get_paginator("get_statement_result_v2").paginate(Id=statement):
            yield page
            if page.get("NextToken"):
                self._get_remaining_seconds(deadline)

    def _iterate_results(self, statement: str, deadline: float) -> Iterator[Rows]:
        expected_count = received_count = 0
        for page in self._iterate_pages(statement, deadline):
            expected_count = max(expected_count, page.get("TotalNumRows", 0))
            while page["Records"]:  # emptied as it is read, so that two pages are never in memory
                rows = _split_rows(page["Records"].pop(0).get("CSVRecords", ""))
                received_count += len(rows)
                yield rows
        if received_count < expected_count:
            raise ServiceUnavailableError(
                f"warehouse: statement {statement} returned {received_count} of its {expected_count} rows"
            )

    def _get_remaining_seconds(self, deadline: float) -> float:
        if (remaining_seconds := deadline - time.monotonic()) <= 0:
            raise ServiceUnavailableError(
                f"warehouse: timed out after {self._timeout_seconds} s (timeout_seconds)"
            )
        return remaining_seconds


def _split_rows(text: str) -> Rows:
    """AWS documents CRLF and a header, but neither whether every chunk has one nor how cells are quoted.

    So each line is read on its own, where a stray quotation mark cannot consume the rows after it.
    """
    lines = text.split("\r\n")
    if lines[0].replace('"', "").lower() == _HEADER:
        del lines[0]
    return [_split_quoted_line(line) if '"' in line else line.split(",") for line in lines if line]


def _split_quoted_line(line: str) -> list[str]:
    try:
        return next(csv.reader([line]))
    except csv.Error:
        return [line]
