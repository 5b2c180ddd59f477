"""The Redshift Data API on loopback. It enforces the service model and runs the SQL on DuckDB.

with FakeDataApi(DuckWarehouse(orders), latency=0.3) as api:
    subprocess.run(..., env=os.environ | api.environment)
    assert api.operations == ["ExecuteStatement", "GetStatementResultV2"]
"""

import csv
import io
import json
import re
import time
import uuid
from collections import defaultdict, deque
from dataclasses import dataclass

import botocore.session
import duckdb
from botocore.validate import ParamValidator

from tests.support.loopback import LoopbackServer

_MODEL = botocore.session.get_session().get_service_model("redshift-data")


class _ServiceError(Exception):
    """An error code and its message."""


@dataclass
class Statement:
    request: dict
    ready_at: float
    header: list
    rows: list
    error: str | None
    cancelled: bool = False

    @property
    def status(self):
        if self.cancelled:
            return "ABORTED"
        if time.monotonic() < self.ready_at:
            return "STARTED"
        return "FAILED" if self.error else "FINISHED"


class FakeDataApi(LoopbackServer):
    """Every setting is an attribute, and may be changed while the server runs."""

    content_type = "application/x-amz-json-1.1"

    def __init__(self, warehouse, *, latency=0.0, page_rows=40_000, chunk_rows=3000):
        super().__init__()
        self.warehouse = warehouse
        self.latency = latency  # seconds until a statement ends
        self.page_rows = page_rows
        self.chunk_rows = chunk_rows
        self.statement_error = None  # fails every statement with this text
        self.long_polls = True  # False answers at once, finished or not
        self.waiters_exceeded = False
        self.lost_rows = 0  # rows that are counted but never sent
        # Properties of CSV results that AWS does not document.
        self.header_on = "chunk"  # or "page", or "result"
        self.null = ""
        self.quoting = csv.QUOTE_MINIMAL  # None joins cells as they are
        self.operations = []
        self.statements = {}
        self._failures = defaultdict(deque)

    @property
    def environment(self):
        return {"AWS_ENDPOINT_URL_REDSHIFT_DATA": self.url}

    def fail(self, operation, code="InternalServerException", *, times=1, after=0):
        """Let `after` calls of the operation through, then fail the next `times`."""
        self._failures[operation] += [None] * after + [code] * times

    def answer(self, request):
        operation = request.headers["X-Amz-Target"].removeprefix("RedshiftData.")
        self.operations.append(operation)
        model, body = _MODEL.operation_model(operation), json.loads(request.body)
        try:
            if violation := _find_violation(body, model.input_shape):
                raise _ServiceError("ValidationException", violation)
            if self._failures[operation] and (code := self._failures[operation].popleft()):
                raise _ServiceError(code, "injected failure")
            response = getattr(self, f"_{botocore.xform_name(operation)}")(body)
        except _ServiceError as error:
            code, message = error.args
            status = 500 if code == "InternalServerException" else 400
            return status, json.dumps({"__type": code, "Message": message}).encode()
        assert _find_violation(response, model.output_shape) is None
        return 200, json.dumps(response).encode()

    def _execute_statement(self, request):
        if ("ClusterIdentifier" in request) == ("WorkgroupName" in request) or "Database" not in request:
            raise _ServiceError("ValidationException", "name a database, and a cluster or a workgroup")
        if "DbUser" in request and ("SecretArn" in request or "WorkgroupName" in request):
            raise _ServiceError("ValidationException", "DbUser is only for a cluster, without a secret")
        token = request.get("ClientToken")
        identifier = str(uuid.uuid5(uuid.NAMESPACE_OID, token) if token else uuid.uuid4())
        if identifier not in self.statements:
            self.statements[identifier] = self._start_statement(request)
        return {"Id": identifier, "Status": self._wait_for_status(self.statements[identifier], request)}

    def _start_statement(self, request):
        statement = Statement(request, time.monotonic() + self.latency, [], [], self.statement_error)
        parameters = {parameter["name"]: parameter["value"] for parameter in request.get("Parameters", ())}
        try:
            header, statement.rows = self.warehouse.run(request["Sql"], parameters)
            statement.header = [name.lower() for name in header]
        except duckdb.Error as error:
            statement.error = f"ERROR: {error}"
        return statement

    def _describe_statement(self, request):
        statement = self._get_statement(request)
        if self.waiters_exceeded and "WaitTimeSeconds" in request:
            raise _ServiceError("ActiveWaitingRequestsExceededException", "too many waiting requests")
        status = self._wait_for_status(statement, request)
        error = {"Error": statement.error} if status == "FAILED" else {}
        return {"Id": request["Id"], "Status": status, **error}

    def _cancel_statement(self, request):
        statement = self._get_statement(request)
        if statement.status != "STARTED":
            raise _ServiceError("ValidationException", "the statement is not running")
        statement.cancelled = True
        return {"Status": True}

    def _get_statement_result_v2(self, request):
        statement = self._get_statement(request)
        if statement.request.get("ResultFormat") != "CSV":
            raise _ServiceError("ValidationException", "the result is not in CSV format")
        if self._wait_for_status(statement, request) != "FINISHED":
            raise _ServiceError("ResourceNotFoundException", "the statement has no result")
        first, total = int(request.get("NextToken", 0)), len(statement.rows) - self.lost_rows
        end = min(first + self.page_rows, total)
        records = []
        for start in range(first, end, self.chunk_rows):
            has_header = start == {"chunk": start, "page": first, "result": 0}[self.header_on]
            rows = statement.rows[start : min(start + self.chunk_rows, end)]
            records.append({"CSVRecords": self._format_csv([statement.header] * has_header + rows)})
        return {
            "Records": records,
            "ColumnMetadata": [{"name": name, "typeName": "varchar"} for name in statement.header],
            "TotalNumRows": len(statement.rows),
            "ResultFormat": "CSV",
            **({"NextToken": str(end)} if end < total else {}),
        }

    def _format_csv(self, rows):
        rows = [[self.null if cell is None else cell for cell in row] if None in row else row for row in rows]
        joined = "".join([",".join(row) + "\r\n" for row in rows])
        is_plain = '"' not in joined and sum(map(joined.count, ",\r\n")) == sum(map(len, rows)) + len(rows)
        if self.quoting is None or (is_plain and self.quoting == csv.QUOTE_MINIMAL):  # three times as fast
            return joined
        text = io.StringIO()
        csv.writer(text, quoting=self.quoting).writerows(rows)
        return text.getvalue()

    def _get_statement(self, request):
        if request["Id"] not in self.statements:
            raise _ServiceError("ResourceNotFoundException", "no such statement")
        return self.statements[request["Id"]]

    def _wait_for_status(self, statement, request):
        if self.long_polls and statement.status == "STARTED":
            self.closing.wait(min(request.get("WaitTimeSeconds", 0), statement.ready_at - time.monotonic()))
        return statement.status


def _find_violation(value, shape):
    return ParamValidator().validate(value, shape).generate_report() or next(
        _iterate_limit_violations(value, shape), None
    )


def _iterate_limit_violations(value, shape):
    """The limits that botocore does not validate: maxima, patterns and enumerations."""
    limits = shape.metadata
    if "max" in limits and (value if isinstance(value, int) else len(value)) > limits["max"]:
        yield f"{shape.name} is over {limits['max']}"
    if "pattern" in limits and not re.fullmatch(limits["pattern"], value):
        yield f"{shape.name} does not match {limits['pattern']}"
    if "enum" in limits and value not in limits["enum"]:
        yield f"{shape.name} is not one of {limits['enum']}"
    if shape.type_name == "structure":
        for name, member in value.items():
            yield from _iterate_limit_violations(member, shape.members[name])
    elif shape.type_name == "list":
        for member in value:
            yield from _iterate_limit_violations(member, shape.member)
