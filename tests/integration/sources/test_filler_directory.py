import pytest

from fadebreaker.adapters.sources.filler_directory import DynamoDirectory, KeyedDirectory, to_checksum_address
from fadebreaker.common.errors import InvalidInputError
from tests.support.factories import NOW, make_address

# From EIP-55.
CHECKSUMMED = ["0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed", "0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359"]


def put_address_item(harness, key, filler="acme", **attributes):
    harness.client.put_item(
        TableName=harness.tables.directory, Item={"pk": {"S": key}, "filler": {"S": filler}, **attributes}
    )


def test_checksum_address_matches_eip_55_examples():
    assert [to_checksum_address(text.lower()) for text in CHECKSUMMED] == CHECKSUMMED


@pytest.mark.parametrize("directory_type", [DynamoDirectory, KeyedDirectory])
def test_directory_maps_only_current_address_rows(dynamodb_harness, directory_type):
    addresses = [make_address("many", n) for n in range(120)]
    for key in [*map(to_checksum_address, addresses), make_address("lower")]:
        put_address_item(dynamodb_harness, key)
    put_address_item(
        dynamodb_harness, to_checksum_address(make_address("lapsed")), expiresAt={"N": str(NOW - 1)}
    )
    legacy = {"pk": {"S": "acme"}, "addresses": {"SS": [make_address("legacy")]}}
    dynamodb_harness.client.put_item(TableName=dynamodb_harness.tables.directory, Item=legacy)
    directory = directory_type(dynamodb_harness.client, dynamodb_harness.tables.directory, lambda: NOW)

    fillers = directory.lookup_fillers([*addresses, *map(make_address, ("lower", "lapsed", "legacy"))])

    assert fillers == dict.fromkeys([*addresses, make_address("lower")], "acme")


@pytest.mark.parametrize("directory_type", [DynamoDirectory, KeyedDirectory])
def test_directory_is_read_again_only_for_unknown_address(dynamodb_harness, fake_dynamodb, directory_type):
    put_address_item(dynamodb_harness, make_address("acme"))
    directory = directory_type(dynamodb_harness.client, dynamodb_harness.tables.directory, lambda: NOW)
    directory.lookup_fillers([make_address("acme")])
    put_address_item(dynamodb_harness, make_address("bolt"), "bolt")
    fake_dynamodb.calls.clear()

    directory.lookup_fillers([make_address("acme")])
    assert not fake_dynamodb.calls
    assert directory.lookup_fillers([make_address("bolt")])[make_address("bolt")] == "bolt"


def test_directory_rejects_table_with_other_key(dynamodb_harness):
    dynamodb_harness.put_state("acme")

    with pytest.raises(InvalidInputError, match="is not a directory"):
        DynamoDirectory(dynamodb_harness.client, dynamodb_harness.tables.state, lambda: NOW).list_addresses()
