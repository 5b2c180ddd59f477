"""The deployed store."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError
from msgspec import msgpack
from msgspec.structs import replace

from fadebreaker.adapters.aws.clients import translate_aws_errors
from fadebreaker.adapters.aws.dynamodb_batch import Item, delete_items, get_items, iterate_items, put_items
from fadebreaker.adapters.stores.codec import (
    ATTRIBUTES,
    EXTENSION_ATTRIBUTE,
    ChainBlocks,
    decode_filler_record,
    encode_filler_record,
)
from fadebreaker.adapters.stores.documents import (
    Body,
    Document,
    DocumentStore,
    TableRole,
    build_item_document,
    decode_fleet_record,
    encode_document,
)
from fadebreaker.adapters.stores.evaluations import (
    RowVersion,
    StoredEvaluations,
    decode_evaluations,
    encode_evaluations,
    format_part_key,
    is_evaluation_only,
)
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError, WriteConflictError
from fadebreaker.common.retry import ThrottledError, retry_when_throttled
from fadebreaker.config.settings import TableNames
from fadebreaker.domain.events import EVENT_RETENTION_SECONDS
from fadebreaker.services.records import (
    FillerRecord,
    FleetRecord,
    ItemKey,
    ItemWrite,
    RecordUpdate,
    Transaction,
)

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

_TRANSIENT_CANCELLATION_CODES = {
    "None",
    "TransactionConflict",
    "ThrottlingError",
    "ProvisionedThroughputExceeded",
}


class DynamoStore(DocumentStore):
    def __init__(
        self,
        client: DynamoDBClient,
        tables: TableNames,
        *,
        shadow: bool = False,
        read_only: bool = False,
        rows_only: bool = False,
    ) -> None:
        """With `rows_only`, records lack their evaluations, and reading one needs no operations table."""
        super().__init__(shadow=shadow)
        self._client = client
        self._read_only, self._rows_only = read_only, rows_only
        self._state_table = str(tables.shadow) if shadow else tables.state
        self._tables = {"operations": tables.operations, "outcomes": tables.outcomes}
        self._controls_key = _build_key("controls", "controls")
        self._fleet_key = _build_key(f"{self._key_prefix}fleet", "fleet")
        self._evaluations_partition = f"evaluations#{self._state_table}"

    def get_fleet_record(self, item_keys: Sequence[ItemKey] = ()) -> FleetRecord:
        keys = [self._controls_key, self._fleet_key, *(_build_key(*key) for key in item_keys)]
        items = {
            (item["pk"]["S"], item["sk"]["S"]): item
            for item in get_items(self._client, self._tables["operations"], keys)
        }
        controls = items.pop(("controls", "controls"), {})
        fleet = items.pop((f"{self._key_prefix}fleet", "fleet"), {})
        return decode_fleet_record(
            _get_body(controls),
            int(fleet.get("blocksStarted", {}).get("N", 0)),
            _get_body(fleet),
            {key: item.get("body", {}).get("B", b"") for key, item in items.items()},
        )

    def list_records(self) -> dict[str, FillerRecord]:
        evaluations = self._read_evaluations()
        # A scan, since a blocked filler counts against the cap even when it has no orders.
        items = iterate_items(self._client, "scan", TableName=self._state_table, ConsistentRead=True)
        try:
            digests = [(_compute_row_digest(item), item) for item in items]
        except KeyError:
            raise ServiceUnavailableError(
                f"DynamoDB table {self._state_table} (state_table) is invalid: its key is not hash (S)"
            ) from None
        # The next write omits the evaluations of rows that have changed.
        stored = evaluations.by_row_digest
        evaluations = replace(
            evaluations, by_row_digest={digest: stored[digest] for digest, _ in digests if digest in stored}
        )
        return {item["hash"]["S"]: _decode_record(item, digest, evaluations) for digest, item in digests}

    def get_record(self, filler: str) -> FillerRecord:
        evaluations = self._read_evaluations()
        item = self._get_item(self._state_table, {"hash": {"S": filler}})
        return _decode_record(item, _compute_row_digest(item), evaluations) if item else FillerRecord()

    def _read_evaluations(self) -> StoredEvaluations:
        """Call it before reading a row, so that a write conflicts with any evaluation that it has missed."""
        items = () if self._rows_only else self.iterate_items(self._evaluations_partition)
        return decode_evaluations(dict(items))

    def requires_row_write(self, update: RecordUpdate) -> bool:
        return not is_evaluation_only(update)

    def commit(self, transaction: Transaction) -> None:
        self._require_writable()
        operations = self._tables["operations"]
        actions: list[Any] = [
            *self._build_controls_actions(transaction),
            *self._build_fleet_actions(transaction),
            *({"Put": self._build_item_put(write)} for write in transaction.items),
            *self._build_record_actions(transaction.updates),
            *(
                {"Put": {"TableName": operations, "Item": _encode_item(event)}}
                for event in self._build_log_documents(transaction)
            ),
        ]

        def write_transaction() -> None:
            try:
                self._client.transact_write_items(TransactItems=actions)
            except ClientError as error:
                reasons = {reason["Code"] for reason in error.response.get("CancellationReasons", [])}
                if "ConditionalCheckFailed" in reasons:
                    raise WriteConflictError from None
                # The SDK does not retry a cancelled transaction, whatever cancelled it.
                if reasons and reasons <= _TRANSIENT_CANCELLATION_CODES:
                    raise ThrottledError(
                        "a DynamoDB transaction was still throttled or in conflict"
                    ) from None
                raise

        with translate_aws_errors("DynamoDB"):
            retry_when_throttled(write_transaction)

    def _require_writable(self) -> None:
        if self._read_only:
            raise InvalidInputError(
                f"the store for table {self._state_table} is read-only; nothing was written"
            )

    def _build_controls_actions(self, transaction: Transaction) -> Iterator[Item]:
        if transaction.controls_version is None:
            return
        action: Item = {
            "TableName": self._tables["operations"],
            "ConditionExpression": "attribute_not_exists(pk)",
        }
        if transaction.controls_version:
            action["ConditionExpression"] = "controlsVersion = :read"
            action["ExpressionAttributeValues"] = {":read": _encode_value(transaction.controls_version)}
        if transaction.controls is None:
            yield {"ConditionCheck": action | {"Key": self._controls_key}}
        else:
            values = {
                "controlsVersion": _encode_value(transaction.controls.version),
                "body": _encode_value(encode_document(transaction.controls)),
            }
            yield {"Put": action | {"Item": self._controls_key | values}}

    def _build_fleet_actions(self, transaction: Transaction) -> Iterator[Item]:
        updates, conditions = [], []
        values: dict[str, int | str] = {}
        if transaction.last_run:
            updates.append("SET body = :run, ranAt = :at")
            conditions.append("(attribute_not_exists(ranAt) OR ranAt <= :at)")
            values |= {":run": encode_document(transaction.last_run), ":at": transaction.last_run.at}
        if transaction.new_block_count:
            updates.append("ADD blocksStarted :new")
            values[":new"] = transaction.new_block_count
            if transaction.block_limit is not None:
                values[":most"] = max_started_count = transaction.block_limit - transaction.new_block_count
                missing_condition = (
                    "attribute_not_exists(blocksStarted) OR " if max_started_count >= 0 else ""
                )
                conditions.append(f"({missing_condition}blocksStarted <= :most)")
        if updates:
            yield {
                "Update": {
                    "TableName": self._tables["operations"],
                    "Key": self._fleet_key,
                    "UpdateExpression": " ".join(updates),
                    "ExpressionAttributeValues": {
                        name: _encode_value(value) for name, value in values.items()
                    },
                    **({"ConditionExpression": " AND ".join(conditions)} if conditions else {}),
                }
            }

    def _build_item_put(self, write: ItemWrite) -> Item:
        action: Item = {
            "TableName": self._tables["operations"],
            "Item": _encode_item(build_item_document(write)),
        }
        return action | (_build_body_condition(write.expected_body) if write.is_conditional else {})

    def _build_record_actions(self, updates: Sequence[RecordUpdate]) -> Iterator[Item]:
        """All are conditional on the evaluations, so that a run cannot overwrite a later run's decision."""
        stored, evaluation_updates = None, []
        for update in updates:
            if isinstance(version := update.expected_record.version_token, RowVersion):
                stored = stored or version.evaluations
                if is_evaluation_only(update):
                    evaluation_updates.append((version, update))
                    continue
            yield {"Update": self._build_record_update(update)}
        if stored is None:
            return
        if evaluation_updates:
            expires = evaluation_updates[0][1].record.state.last_evaluated_at + EVENT_RETENTION_SECONDS
            for index, body in enumerate(encode_evaluations(stored, evaluation_updates)):
                key = self._evaluations_partition, format_part_key(index)
                yield {
                    "Put": self._build_item_put(ItemWrite(key, body, expires, index == 0, stored.first_body))
                }
        elif condition := _build_body_condition(stored.first_body):
            first_key = _build_key(self._evaluations_partition, format_part_key(0))
            yield {"ConditionCheck": {"TableName": self._tables["operations"], "Key": first_key} | condition}

    def _build_record_update(self, update: RecordUpdate) -> Item:
        """Conditional on all of `ATTRIBUTES`, so that a manual edit conflicts. Others are not modified."""
        version = update.expected_record.version_token
        stored_attributes = msgpack.decode(version.attributes) if isinstance(version, RowVersion) else {}
        updates, conditions, values = [], [], {}
        new_values = encode_filler_record(update.record)
        for index, name in enumerate(ATTRIBUTES):
            if name in stored_attributes:
                conditions.append(f"{name} = :r{index}")
                values[f":r{index}"] = stored_attributes[name]
            else:
                conditions.append(f"attribute_not_exists({name})")
            if name not in new_values:
                continue
            if (new_value := _encode_value(new_values[name])) != stored_attributes.get(
                name
            ) or name == EXTENSION_ATTRIBUTE:
                updates.append(f"{name} = :n{index}")
                values[f":n{index}"] = new_value
        removals = "".join(f" REMOVE {name}" for name in stored_attributes.keys() - new_values.keys())
        return {
            "TableName": self._state_table,
            "Key": {"hash": {"S": update.filler}},
            "UpdateExpression": "SET " + ", ".join(updates) + removals,
            "ConditionExpression": " AND ".join(conditions),
            "ExpressionAttributeValues": values,
        }

    def _get_item(self, table: str, key: Item) -> Item:
        with translate_aws_errors(f"DynamoDB table {table}"):
            return self._client.get_item(TableName=table, Key=key, ConsistentRead=True).get("Item", {})

    def _put_documents(self, table: TableRole, documents: Sequence[Document]) -> None:
        self._require_writable()
        put_items(self._client, self._tables[table], [_encode_item(document) for document in documents])

    def _delete_items(self, keys: Sequence[ItemKey]) -> None:
        self._require_writable()
        delete_items(self._client, self._tables["operations"], [_build_key(*key) for key in keys])

    def _query_items(
        self,
        table: TableRole,
        partition_key: str,
        start: str,
        end: str,
        *,
        is_ascending: bool,
        page_size: int | None,
    ) -> Iterator[tuple[str, Body]]:
        items = iterate_items(
            self._client,
            "query",
            TableName=self._tables[table],
            KeyConditionExpression="pk = :partition_key AND sk BETWEEN :start AND :end",
            ExpressionAttributeValues={
                ":partition_key": {"S": partition_key},
                ":start": {"S": start},
                ":end": {"S": end},
            },
            ProjectionExpression="sk, body",
            ScanIndexForward=is_ascending,
            ConsistentRead=True,
            **({"Limit": page_size} if page_size else {}),
        )
        return ((item["sk"]["S"], _get_body(item) or "") for item in items)

    def _scan_messages(self, *, prefix: str, start: str) -> Iterator[Body]:
        items = iterate_items(
            self._client,
            "scan",
            TableName=self._tables["outcomes"],
            FilterExpression="begins_with(pk, :prefix) AND sk >= :start",
            ExpressionAttributeValues={":prefix": {"S": prefix}, ":start": {"S": start}},
            ProjectionExpression="body",
            ConsistentRead=True,
        )
        return (_get_body(item) or "" for item in items)


def _encode_value(value: int | Body | ChainBlocks) -> Item:
    if isinstance(value, dict):
        return {"M": {key: _encode_value(item) for key, item in value.items()}}
    if isinstance(value, int):
        return {"N": str(value)}
    return {"S": value} if isinstance(value, str) else {"B": value}


def _build_key(partition_key: str, key: str) -> Item:
    return {"pk": {"S": partition_key}, "sk": {"S": key}}


def _encode_item(document: Document) -> Item:
    return _build_key(document.partition_key, document.key) | {
        "body": _encode_value(document.body),
        "expires": _encode_value(document.expires),
    }


def _get_body(item: Item) -> Body | None:
    value = item.get("body")
    return None if value is None else value.get("S") or value.get("B", "")


def _build_body_condition(expected_body: bytes | None) -> Item:
    if expected_body is None:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    if not expected_body:  # an item with no binary body is overwritten
        return {}
    values = {":read": _encode_value(expected_body)}
    return {"ConditionExpression": "body = :read", "ExpressionAttributeValues": values}


def _compute_row_digest(item: Item) -> str:
    """An edit of any other attribute keeps the row's evaluation."""
    values = item["hash"]["S"], item.get("lastExaminedTimestamp"), item.get(EXTENSION_ATTRIBUTE)
    return blake2b(msgpack.encode(values), digest_size=8).hexdigest()


def _decode_value(value: Item) -> object:
    if "M" in value:
        return {key: _decode_value(item) for key, item in value["M"].items()}
    return int(Decimal(value["N"])) if "N" in value else value.get("S")


def _decode_record(item: Item, digest: str, evaluations: StoredEvaluations) -> FillerRecord:
    attributes = {name: item[name] for name in ATTRIBUTES if name in item}
    values = {name: _decode_value(value) for name, value in attributes.items()}
    row = decode_filler_record(values, None)
    record = replace(row, version_token=RowVersion(msgpack.encode(attributes), digest, row, evaluations))
    evaluation = evaluations.by_row_digest.get(digest)
    return evaluation.apply_to_record(record) if evaluation else record
