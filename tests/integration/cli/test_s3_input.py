import boto3
import pytest

from fadebreaker.adapters.formats import input_files
from fadebreaker.adapters.formats.order_files import write_order_file
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.cli import main
from fadebreaker.common.errors import InvalidInputError
from tests.support.factories import make_order
from tests.support.moto_server import run_moto_server

KEYS = (
    "day=1/0000_part_00",
    "day=1/x y/0001_part_00.parquet",
    "day=10/0000_part_00.gz",
    "day=10/0000_part_00.gz.old",
)
ORDERS = [make_order() for _ in KEYS]
AUXILIARY_OBJECTS = {
    "day=1/": "",
    "day=1/manifest": '{"entries": [{"url": "s3://exports/day=1/0000_part_00"}]}',
    "day=1/_temporary/0.parquet": "x",
    "day=1/_spark_metadata/0": "v1",
}
INVALID_OBJECTS = {
    "unload/manifest": '{"entries": [{"url": "s3://invalid/unload/0001_part_00"}]}',
    "unload/0000_part_00": "x",
    "delta/_delta_log/0.json": "{}",
    "delta/day=1/part.parquet": "x",
    "iceberg/metadata/v1.metadata.json": "{}",
    "iceberg/data/part.parquet": "x",
}


@pytest.fixture(scope="module", autouse=True)
def _create_bucket(tmp_path_factory):
    with run_moto_server() as url, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", url)
        client = boto3.Session().client("s3", region_name="us-east-1")
        client.create_bucket(Bucket="exports")
        for key, order in zip(KEYS, ORDERS, strict=True):
            write_order_file(path := tmp_path_factory.mktemp("s3") / key.rpartition("/")[2], [order])
            client.put_object(Bucket="exports", Key=key, Body=path.read_bytes())
        for key, body in AUXILIARY_OBJECTS.items():
            client.put_object(Bucket="exports", Key=key, Body=body)
        client.create_bucket(Bucket="invalid")
        for key, body in INVALID_OBJECTS.items():
            client.put_object(Bucket="invalid", Key=key, Body=body)
        yield


@pytest.mark.parametrize(
    ("key", "expected_indexes"),
    [
        ("", [0, 1, 2, 3]),
        ("/day=1/", [0, 1]),
        ("/day=1", [0, 1]),
        ("/day=10/0000_", [2, 3]),
        ("/day=10/0000_part_00.gz", [2]),
        ("/**/*.parquet", [1]),
        ("/day=?", [0, 1]),
    ],
)
def test_read_orders_selects_objects_by_key_directory_prefix_or_pattern(key, expected_indexes):
    url = f"s3://exports{key}"

    assert read_orders(url, url) == [ORDERS[index] for index in expected_indexes]


def test_read_orders_rejects_objects_over_byte_limit(monkeypatch):
    monkeypatch.setattr(input_files, "MAX_BYTES", 1000)

    with pytest.raises(InvalidInputError, match="s3://exports: the input is larger than the limit"):
        read_orders("s3://exports")


@pytest.mark.parametrize("command", ["run --now latest --orders", "backtest"])
def test_command_reads_s3_prefix(capsys, command):
    assert main([*command.split(), "s3://exports/day=1/"]) == 0
    assert "2 orders" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://exports/day/", "no order file"),
        ("s3://missing/a", "bucket does not exist"),
        ("s3://", "no bucket"),
        ("s3://invalid/unload", "lists s3://invalid/unload/0001_part_00, which is not in the input"),
        ("s3://invalid/delta", "s3://invalid/delta: is a Delta Lake table"),
        ("s3://invalid/delta/**/*.parquet", "is a Delta Lake table"),
        ("s3://invalid/delta/day=1/", "is a Delta Lake table"),
        ("s3://invalid/iceberg/data", "is an Iceberg table"),
    ],
)
def test_run_rejects_url_without_complete_order_files(capsys, url, message):
    assert main(["run", "--orders", url]) == 2
    assert message in capsys.readouterr().err
