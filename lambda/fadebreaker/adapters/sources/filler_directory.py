"""The quoting service's `FillerAddress` table, which maps addresses to filler ids."""

from collections.abc import Collection, Iterable, Mapping

lazy from Crypto.Hash import keccak  # in the bundle only with the live handler
lazy from mypy_boto3_dynamodb import DynamoDBClient

from fadebreaker.adapters.aws.dynamodb_batch import Item, get_items, iterate_items
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.timestamps import MINUTE
from fadebreaker.services.ports import Clock

_CACHE_SECONDS = 5 * MINUTE


class DynamoDirectory:
    """Reads the whole table and caches it briefly, since an address can move to a new filler id."""

    def __init__(self, client: DynamoDBClient, table: str, clock: Clock) -> None:
        self._client = client
        self._table = table
        self._clock = clock
        self._fillers: dict[str, str] = {}
        self._read_at = 0

    def lookup_fillers(self, addresses: Collection[str]) -> Mapping[str, str]:
        age = self._clock() - self._read_at
        are_all_known = all(address in self._fillers for address in addresses)
        return self._fillers if are_all_known and 0 <= age < _CACHE_SECONDS else self.list_addresses()

    def list_addresses(self) -> Mapping[str, str]:
        now = self._clock()
        items = list(iterate_items(self._client, "scan", TableName=self._table))
        if items and "S" not in items[0].get("pk", {}):
            raise InvalidInputError(
                f"DynamoDB table {self._table} (directory_table) is not a directory: its key is not pk (S)"
            )
        self._fillers = _parse_address_items(items, now)
        self._read_at = now
        return self._fillers


class KeyedDirectory(DynamoDirectory):
    """Reads only the addresses requested, so that a message's cost does not grow with the fleet."""

    def lookup_fillers(self, addresses: Collection[str]) -> Mapping[str, str]:
        now = self._clock()
        if not 0 <= now - self._read_at < _CACHE_SECONDS:
            self._fillers, self._read_at = {}, now
        unknown = {address for address in addresses if address not in self._fillers}
        keys = sorted(unknown | set(map(to_checksum_address, unknown)))
        items = get_items(self._client, self._table, [{"pk": {"S": key}} for key in keys])
        self._fillers |= _parse_address_items(items, now)
        return self._fillers


def to_checksum_address(address: str) -> str:
    """Return the EIP-55 form, which the table's keys use."""
    digest = keccak.new(digest_bits=256, data=address[2:].encode()).hexdigest()
    return "0x" + "".join(c.upper() if h >= "8" else c for c, h in zip(address[2:], digest, strict=False))


def _parse_address_items(items: Iterable[Item], now: int) -> dict[str, str]:
    """Only address rows are current in every version of the table. DynamoDB returns expired ones for days."""
    return {
        item["pk"]["S"].lower(): filler
        for item in sorted(items, key=lambda item: item["pk"]["S"], reverse=True)
        if (filler := item.get("filler", {}).get("S"))
        and float(item.get("expiresAt", {}).get("N", "inf")) > now
    }
