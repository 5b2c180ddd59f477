"""Steps that the scenarios of both releases use."""

from pathlib import Path

from tests.contract.golden import OPERATOR_REASON

_SCHEDULED_EVENT = {
    "version": "0",
    "id": "00000000-0000-0000-0000-000000000000",
    "detail-type": "Scheduled Event",
    "source": "aws.events",
    "account": "123456789012",
    "time": "1970-01-01T00:00:00Z",
    "region": "us-east-2",
    "resources": [],
    "detail": {},
}


def make_command_event(command, **fields):
    return {"command": command, "reason": OPERATOR_REASON, "by": "on-call", **fields}


def invoke_scheduled_run(target):
    return target.invoke_handler(_SCHEDULED_EVENT)


def read_csv_columns(path):
    """An object, so that an added column passes."""
    return dict.fromkeys(Path(path).read_text().split()[0].split(","))
