"""DynamoDB on loopback, for what moto cannot show.

It enforces documented limits that moto does not, counts capacity units, delays indexes and injects faults.
It supports only the expressions that fadebreaker sends; the same requests are also tested on moto.
"""

import json
import re
import threading
import uuid
from collections import Counter, defaultdict
from contextlib import contextmanager
from decimal import Decimal
from functools import cache, partial
from itertools import chain
from math import ceil

from fadebreaker.config.settings import TableNames
from tests.support.loopback import LoopbackServer

_PAGE_BYTES = 1024 * 1024
_ITEM_BYTES = 400 * 1024


class FakeServiceError(Exception):
    def __init__(self, code, message="", status=400, **details):
        self.status = status
        self.body = {"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": message, **details}


def create_tables(client):
    """Create a new set of tables with the stack's keys."""
    prefix = uuid.uuid4().hex[:8]
    keys = {"state": ["hash"], "shadow": ["hash"], "directory": ["pk"]}
    keys |= {"operations": ["pk", "sk"], "outcomes": ["pk", "sk"]}
    for table, names in keys.items():
        client.create_table(
            TableName=f"{prefix}-{table}",
            KeySchema=[
                {"AttributeName": n, "KeyType": k} for n, k in zip(names, ["HASH", "RANGE"], strict=False)
            ],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in names],
            BillingMode="PAY_PER_REQUEST",
        )
    return TableNames(**{table: f"{prefix}-{table}" for table in keys})


class FakeDynamoDB(LoopbackServer):
    content_type = "application/x-amz-json-1.0"

    def __init__(self):
        super().__init__()
        self.tables = {}  # name -> partition key -> sort key -> item
        self.calls = Counter()
        self.units = Counter()
        self.before = lambda operation, request: None  # may raise FakeServiceError
        self.after = lambda operation, request: None  # the same, once the call has taken effect
        self.leaves_unprocessed = lambda: False
        self.page_bytes = _PAGE_BYTES
        self._keys = {}
        self._descriptions = {}
        self._frozen_items = {}
        self._scanned_items = {}  # by table, until it is written
        self._page_end = 0  # where the next page max_count likely starts
        self._tokens = set()
        self._lock = threading.Lock()

    def answer(self, request):
        operation, body = request.headers["X-Amz-Target"].rpartition(".")[2], json.loads(request.body)
        self.calls[operation] += 1
        try:
            self.before(operation, body)
            with self._lock:
                response = getattr(self, operation)(body)
            self.after(operation, body)
        except FakeServiceError as error:
            return error.status, json.dumps(error.body).encode()
        return 200, json.dumps(response).encode()

    @contextmanager
    def freeze_indexes(self, table):
        """Within the block, the table's global indexes do not reflect new writes."""
        self._frozen_items[table] = self._list_items(table)
        yield
        del self._frozen_items[table]

    def DescribeTable(self, request):
        self._get_table(request["TableName"])
        return {"Table": self._descriptions[request["TableName"]] | {"TableStatus": "ACTIVE"}}

    def CreateTable(self, request):
        self._descriptions[request["TableName"]] = request
        self.tables[request["TableName"]] = defaultdict(dict)
        self._keys[request["TableName"]] = [key["AttributeName"] for key in request["KeySchema"]]
        return {}

    def GetItem(self, request):
        item = self._get_item(request["TableName"], request["Key"])
        self._count_read(compute_item_size(item), request)
        return {"Item": item} if item else {}

    def PutItem(self, request):
        self._store_item(request["TableName"], request["Item"])
        return {}

    def BatchGetItem(self, request):
        ((table, table_request),) = request["RequestItems"].items()
        keys = self._require_distinct(
            [(table, key) for key in table_request["Keys"]], table_request["Keys"], max_count=100
        )
        unprocessed_entries = [keys.pop()] if self.leaves_unprocessed() else []
        found = [self.GetItem(table_request | {"TableName": table, "Key": key}).get("Item") for key in keys]
        unprocessed = {table: table_request | {"Keys": unprocessed_entries}} if unprocessed_entries else {}
        return {"Responses": {table: [item for item in found if item]}, "UnprocessedKeys": unprocessed}

    def BatchWriteItem(self, request):
        ((table, writes),) = request["RequestItems"].items()
        targets = [(table, *parameters.values()) for write in writes for parameters in write.values()]
        writes = self._require_distinct(targets, writes, max_count=25)
        unprocessed_entries = [writes.pop()] if self.leaves_unprocessed() else []
        for write in writes:
            if "PutRequest" in write:
                self._store_item(table, write["PutRequest"]["Item"])
            else:
                self._delete_item(table, write["DeleteRequest"]["Key"])
        return {"UnprocessedItems": {table: unprocessed_entries} if unprocessed_entries else {}}

    def TransactWriteItems(self, request):
        if request["ClientRequestToken"] in self._tokens:
            return {}
        actions = [next(iter(action.items())) for action in request["TransactItems"]]
        targets = [(action["TableName"], action.get("Key") or action["Item"]) for _, action in actions]
        self._require_distinct(targets, actions, max_count=100)
        _require(len(json.dumps(request)) <= 4 * _PAGE_BYTES, "a transaction holds 4 MB")
        current = [self._get_item(*target) for target in targets]
        results = [
            _compile_condition(action, "ConditionExpression")(item)
            for (_, action), item in zip(actions, current, strict=True)
        ]
        if not all(results):
            for item in current:  # a cancelled transaction consumes capacity too
                self._count_write(compute_item_size(item), weight=2)
            reasons = [{"Code": "None" if is_met else "ConditionalCheckFailed"} for is_met in results]
            raise FakeServiceError("TransactionCanceledException", CancellationReasons=reasons)
        for (kind, action), item in zip(actions, current, strict=True):
            if kind == "ConditionCheck":
                self._count_write(compute_item_size(item), weight=2)
            else:
                self._store_item(
                    action["TableName"], action.get("Item") or _apply_update(action, item), weight=2
                )
        self._tokens.add(request["ClientRequestToken"])
        return {}

    def Query(self, request):
        table = request["TableName"]
        key_name, placeholder = re.match(r"(\S+) = (:\w+)", request["KeyConditionExpression"]).groups()
        key_name = request.get("ExpressionAttributeNames", {}).get(key_name, key_name)
        key = request["ExpressionAttributeValues"][placeholder]
        partition = self._get_table(table).get(key["S"], {})
        key_names = self._get_index_keys(table, request.get("IndexName"))
        _require(key_name == key_names[0], f"Query condition missed key schema element: {key_names[0]}")
        items = list(partition.values())
        if "IndexName" in request:
            _require(not request.get("ConsistentRead"), "a global index has no consistent reads")
            indexed = self._frozen_items[table] if table in self._frozen_items else self._list_items(table)
            items = [item for item in indexed if item.get(key_name) == key and key_names[-1] in item]
        ordered = sorted(
            filter(_compile_condition(request, "KeyConditionExpression"), items),
            key=lambda item: _decode_value(item[key_names[-1]]),
            reverse=not request.get("ScanIndexForward", True),
        )
        return self._build_page(request, ordered)

    def Scan(self, request):
        table = request["TableName"]
        # Listing a large table again for each page would make a scan quadratic.
        if "ExclusiveStartKey" not in request or table not in self._scanned_items:
            self._scanned_items[table] = self._list_items(table)
        return self._build_page(request, self._scanned_items[table])

    def _list_items(self, table):
        return [*partition.values() for partition in self._get_table(table).values()]

    def _get_index_keys(self, table, index_name):
        if index_name is None:
            return self._keys[table]
        indexes = self._descriptions[table].get("GlobalSecondaryIndexes", [])
        schemas = [index["KeySchema"] for index in indexes if index["IndexName"] == index_name]
        _require(schemas, f"The table does not have the specified index: {index_name}")
        return [key["AttributeName"] for key in schemas[0]]

    def _build_page(self, request, items):
        table, start = request["TableName"], 0
        if "ExclusiveStartKey" in request:
            last_key = request["ExclusiveStartKey"].items()
            candidates = chain([min(self._page_end, len(items)) - 1], range(len(items)))
            start = next(index for index in candidates if last_key <= items[index].items()) + 1
        end, size = start, 0
        while end < len(items) and size < self.page_bytes and end - start < request.get("Limit", len(items)):
            end, size = end + 1, size + compute_item_size(items[end])
        self._count_read(size, request)
        self._page_end = end
        page = list(filter(_compile_condition(request, "FilterExpression"), items[start:end]))
        if names := request.get("ProjectionExpression"):
            page = [{name: item[name] for name in names.split(", ")} for item in page]
        continuation = (
            {"LastEvaluatedKey": {key: items[end - 1][key] for key in self._keys[table]}}
            if end < len(items)
            else {}
        )
        return {"Items": page, **continuation}

    def _get_table(self, name):
        if name not in self.tables:
            raise FakeServiceError("ResourceNotFoundException", "Requested resource not found")
        return self.tables[name]

    def _get_key(self, table, item):
        self._get_table(table)
        is_valid = all("S" in item.get(name, {}) for name in self._keys[table])
        _require(is_valid, "The provided key element does not match the schema")
        partition, *rest = (item[name]["S"] for name in self._keys[table])
        _require(0 < len(partition.encode()) <= 2048, "a partition key holds 1 to 2048 bytes")
        return partition, "".join(rest)

    def _get_item(self, table, key):
        partition, sort = self._get_key(table, key)
        return self.tables[table].get(partition, {}).get(sort, {})

    def _store_item(self, table, item, weight=1):
        _require((size := compute_item_size(item)) <= _ITEM_BYTES, "an item holds 400 KB")
        partition, sort = self._get_key(table, item)
        replaced_size = compute_item_size(self.tables[table][partition].get(sort, {}))
        self.tables[table][partition][sort] = item
        self._scanned_items.pop(table, None)
        self._count_write(max(size, replaced_size), weight)

    def _delete_item(self, table, key):
        partition, sort = self._get_key(table, key)
        item = self.tables[table][partition].pop(sort, key)
        self._scanned_items.pop(table, None)
        self._count_write(compute_item_size(item))

    def _count_write(self, size, weight=1):
        """Writes to indexes are not counted: fadebreaker writes no table that has one."""
        self.units["write"] += weight * ceil(max(size, 1) / 1024)

    def _count_read(self, size, request):
        self.units["read"] += ceil(max(size, 1) / 4096) * (1 if request.get("ConsistentRead") else 0.5)

    def _require_distinct(self, targets, members, *, max_count):
        _require(1 <= len(targets) <= max_count, f"takes 1 to {max_count} items")
        _require(
            len({(table, self._get_key(table, key)) for table, key in targets}) == len(targets),
            "duplicate keys",
        )
        return list(members)


def _require(condition, rule):
    if not condition:
        raise FakeServiceError("ValidationException", rule)


def compute_item_size(item):
    """As in "DynamoDB item sizes and formats", in the developer guide."""
    size = 0
    for name, attribute in item.items():
        if "S" in attribute:
            size += len(name) + len(attribute["S"].encode())
        elif "N" in attribute:
            size += len(name) + (len(attribute["N"].strip("-0.")) + 1) // 2 + 1
        elif "B" in attribute:  # Base64, or bytes if the call bypassed HTTP
            value = attribute["B"]
            size += len(name) + (len(value) if isinstance(value, bytes) else len(value.rstrip("=")) * 3 // 4)
        else:
            size += len(name) + len(str(attribute))
    return size


def _decode_value(attribute):
    return Decimal(attribute["N"]) if "N" in attribute else attribute.get("S", attribute)


def _compare_values(left, operator, right):
    if left is None or left.keys() != right.keys():
        return False
    left, right = _decode_value(left), _decode_value(right)
    return left == right if operator == "=" else left <= right if operator == "<=" else left >= right


@cache
def _compile_expression(expression):
    expression = re.sub(r"(\w+) BETWEEN (:\w+) AND (:\w+)", r"\1 >= \2 AND \1 <= \3", expression)
    text = re.sub(r"(\w+) (=|<=|>=) (:\w+)", r"compare(item.get('\1'), '\2', values['\3'])", expression)
    text = re.sub(r"attribute_not_exists\((\w+)\)", r"'\1' not in item", text)
    text = re.sub(r"begins_with\((\w+), (:\w+)\)", r"item['\1']['S'].startswith(values['\2']['S'])", text)
    return eval(
        "lambda item, values: " + text.replace(" AND ", " and ").replace(" OR ", " or "),
        {"compare": _compare_values},
    )


def _compile_condition(request, kind):
    if not (expression := request.get(kind)):
        return lambda item: True
    for placeholder, name in request.get("ExpressionAttributeNames", {}).items():
        expression = expression.replace(placeholder, name)
    return partial(_compile_expression(expression), values=request.get("ExpressionAttributeValues"))


def _apply_update(action, item):
    expression, values = action["UpdateExpression"], action["ExpressionAttributeValues"]
    used = set(re.findall(r":\w+", f"{expression} {action.get('ConditionExpression', '')}"))
    _require(used == values.keys(), "every value must be used")
    item = (
        action["Key"]
        | item
        | {name: values[value] for name, value in re.findall(r"(\w+) = (:\w+)", expression)}
    )
    for name, value in re.findall(r"ADD (\w+) (:\w+)", expression):
        item[name] = {"N": str(_decode_value(item.get(name, {"N": 0})) + _decode_value(values[value]))}
    for name in re.findall(r"REMOVE (\w+)", expression):
        item.pop(name, None)
    return item
