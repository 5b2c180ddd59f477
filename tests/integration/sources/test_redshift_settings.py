import pytest
from botocore.session import Session

from fadebreaker.adapters.sources.redshift import open_warehouse
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.config.settings import WarehouseSettings
from fadebreaker.config.validation import convert_settings
from tests.support.postgres import SECRET_ARN

DIRECT = {"backend": "connector", "secret_arn": SECRET_ARN}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "set cluster or workgroup"),
        ({"cluster": "main", "workgroup": "main"}, "not both"),
        ({"workgroup": "main", "db_user": "reader"}, "db_user does not apply"),
        ({"cluster": "main", "db_user": "reader", "secret_arn": SECRET_ARN}, "db_user or secret_arn"),
        ({"cluster": "main", "host": "localhost"}, "host applies only to the connector"),
        ({"cluster": "main", "port": 5432}, "port applies only to the connector"),
        ({"cluster": "main", "tls": False}, "tls applies only to the connector"),
        ({"backend": "connector", "host": "localhost"}, "needs a login"),
        ({"backend": "connector", "host": "localhost", "db_user": "reader"}, "needs a login"),
        ({**DIRECT, "cluster": "main", "port": 5432}, "port needs host"),
        ({**DIRECT, "cluster": "main", "tls": False}, "loopback"),
        ({**DIRECT, "host": "127.0.0.1.invalid", "tls": False}, "loopback"),
        ({**DIRECT, "host": "redshift://reader:hunter2@localhost:5439"}, "bare host name"),
        ({"cluster": "Main"}, "cluster identifier"),
        ({"workgroup": "x"}, "workgroup name"),
        ({"cluster": "main", "secret_arn": "hunter2"}, "full ARN"),
        ({"cluster": "main", "secret_arn": SECRET_ARN.removesuffix("-AbCdEf")}, "full ARN"),
    ],
)
def test_invalid_settings_are_rejected(fields, message):
    with pytest.raises(InvalidInputError, match=message) as error_info:
        convert_settings(fields, WarehouseSettings, {})

    assert "hunter2" not in str(error_info.value)


def test_open_warehouse_rejects_missing_region(monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.delenv("AWS_REGION")

    with pytest.raises(InvalidInputError, match="region"):
        open_warehouse(WarehouseSettings(cluster="main"), Session())
