"""Which files of an export are read, and what its directories mean."""

import json
from pathlib import Path

import pytest

from fadebreaker.adapters.formats.input_paths import expand_paths
from fadebreaker.adapters.sources.files import read_orders
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import make_order
from tests.support.order_files import format_csv

ORDER = make_order()
CSV = format_csv([ORDER])


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("directory", ["_temporary/0", "_spark_metadata", "day=1/_staging", ".hive-staging"])
@pytest.mark.parametrize("path", ["export", "export/*", "export/**", "export/**/*.csv", "*/**/*.csv"])
def test_expand_paths_skips_work_directories(write_file, directory, path):
    write_file(CSV, "export/_day=1/part.csv")
    write_file(CSV, f"export/{directory}/part.csv")

    assert expand_paths([path]) == [Path("export/_day=1/part.csv")]


def test_expand_paths_skips_leftovers_in_pattern_that_shell_expanded(write_file):
    paths = [write_file(CSV, name) for name in ("a.csv", "_data/b.csv", "_temporary/0/a.csv")]

    assert expand_paths(paths) == paths[:2]


@pytest.mark.parametrize("name", ["order-status", "order_status", "Order Status", "order%20status"])
@pytest.mark.parametrize(("working_directory", "path"), [(".", "."), ("{}", "."), ("{}", "part")])
def test_read_orders_takes_column_from_partition(write_file, monkeypatch, name, working_directory, path):
    text = format_csv([make_order(faded=True)]).replace("orderStatus", "note")
    monkeypatch.chdir(working_directory.format(write_file(text, f"{name}=cancelled/part").parent))

    assert [order.status for order in read_orders(*expand_paths([path]))] == [OrderStatus.CANCELLED]


PARTS = ["exports/day=1/part", "exports/day=2/part"]
MANIFESTS = {
    "manifest": json.dumps({"entries": [{"url": f"s3://bucket/{part}.gz"} for part in PARTS]}, indent=2),
    "query-manifest.csv": "".join(f"s3://bucket/{part}\n" for part in PARTS),
    "manifest-files.json": "".join(json.dumps({"dataFileS3Key": part}) + "\n" for part in PARTS),
}


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize("path", ["export", "export/*"])
def test_expand_paths_requires_each_part_of_manifest(write_file, name, path):
    write_file(MANIFESTS[name], f"export/{name}")
    write_file(CSV, "export/day=1/part")

    with pytest.raises(InvalidInputError, match=f"{name}: lists .*day=2/part.*, which is not in the input"):
        expand_paths([path])
    write_file("", "export/day=2/part")
    assert read_orders(*expand_paths([path])) == [ORDER]


@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("path", [".", "table", "table/data", "table/**/*.csv", "table/data/day=1/part.csv"])
def test_expand_paths_rejects_table_whose_log_selects_files(write_file, marker, table_format, path):
    write_file("{}", f"table/{marker}")
    write_file(CSV, "table/data/day=1/part.csv")

    with pytest.raises(InvalidInputError, match=f"table: is an? {table_format} table"):
        expand_paths([path])
