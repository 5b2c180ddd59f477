"""A test double of the cron that fadebreaker replaces.

It scores `PostedOrders` rows as the cron is documented to, shares no code with fadebreaker's policy, and is
checked against the decisions recorded in tests/contract/data by tests/unit/support/test_cron.py.
"""

from collections import defaultdict
from itertools import batched

ATTRIBUTES = (
    "lastExaminedTimestamp",
    "blockUntilTimestamp",
    "fadeWindowStart",
    "consecutiveBlocks",
    "consecutiveCleanRuns",
)
WINDOW_SECONDS = 24 * 3600
WINDOW_ORDER_COUNT = 100
LAG_SECONDS = 2 * 3600
BASE_BLOCK_SECONDS = 900
MAX_LEVEL = 7
CLEAN_RUNS_PER_DECAY = 6
THRESHOLD = 0.12
MAX_FILLER_COUNT = 100


def get_faded(row, permissioned_tokens=()):
    """Return whether a `PostedOrders` row is a fade, or None if the cron does not score it."""
    if any(row.get(name) in permissioned_tokens for name in ("tokenIn", "tokenOut")):
        return None
    if row["outcome"] != "FILLED":
        return True if row["outcome"] == "EXPIRED" else None
    is_v3 = row["orderType"] == "Dutch_V3"
    fill, decay_start = ("fillBlock", "decayStartBlock") if is_v3 else ("fillTimestamp", "decayStartTime")
    return row[fill] > row[decay_start] if row.get(fill, -1) > 0 and decay_start in row else None


def select_window(outcomes, now):
    """`outcomes` are (address, posted_at, deadline, faded). Returns (deadline, faded) of the scored ones.

    An outcome whose `faded` is None is dropped after the limit of WINDOW_ORDER_COUNT is applied.
    """
    by_address = defaultdict(list)
    for address, posted_at, deadline, faded in outcomes:
        if now - WINDOW_SECONDS <= deadline < now:
            by_address[address].append((posted_at, deadline, faded))
    return [
        (deadline, faded)
        for rows in by_address.values()
        for _, deadline, faded in sorted(rows, key=lambda row: (*row[:2], bool(row[2])))[-WINDOW_ORDER_COUNT:]
        if faded is not None
    ]


def decide_row(row, window, now):
    """Return the row that one run writes for a filler."""
    examined, until, window_start, level, clean_runs = (row.get(name, 0) for name in ATTRIBUTES)
    level, clean_runs = min(max(level, 0), MAX_LEVEL), min(max(clean_runs, 0), CLEAN_RUNS_PER_DECAY - 1)

    def select_outcomes(after, through):
        return [faded for deadline, faded in window if after < deadline <= through]

    def exceeds_threshold(outcomes):
        return (sum(outcomes) + 1) / (len(outcomes) + 20) > THRESHOLD

    is_blocked = until > now
    is_fading_in_flight = exceeds_threshold(select_outcomes(examined, window_start))
    has_new_fade = any(select_outcomes(examined - LAG_SECONDS, now - LAG_SECONDS))
    if is_fading_in_flight or (not is_blocked and exceeds_threshold(select_outcomes(window_start, now))):
        until = window_start = max(until, now) + (BASE_BLOCK_SECONDS << level)
        level, clean_runs = min(level + 1, MAX_LEVEL), 0
    elif is_blocked:
        clean_runs = 0 if has_new_fade else clean_runs
    else:
        until = 0
        if has_new_fade or not level:
            clean_runs = 0
        elif select_outcomes(max(examined - LAG_SECONDS, window_start), now - LAG_SECONDS):
            level, clean_runs = (
                (level - 1, 0) if clean_runs + 1 == CLEAN_RUNS_PER_DECAY else (level, clean_runs + 1)
            )
    return dict(zip(ATTRIBUTES, (now, until, window_start, level, clean_runs), strict=True))


class FakeCron:
    def __init__(self, table, address_owners, roster, permissioned_tokens=()):
        """`address_owners` maps each lower-case address to its first claimant, as `FillerAddress` does."""
        self.table, self._address_owners, self._roster = table, address_owners, roster
        self._permissioned_tokens = permissioned_tokens

    def run(self, order_rows, now):
        """`order_rows` are the `PostedOrders` rows after this run's `PostedOrdersTable.run_resolver`."""
        if len(self._roster) > MAX_FILLER_COUNT or len(set(self._roster)) < len(self._roster):
            raise ValueError(f"the roster has over {MAX_FILLER_COUNT} endpoints, or repeats one")
        outcomes = defaultdict(list)
        for row in order_rows:
            address = row["fillerAddress"].lower()
            if row["filler"] in self._roster and (owner := self._address_owners.get(address)) in self._roster:
                faded = get_faded(row, self._permissioned_tokens)
                outcomes[owner].append((address, row["postedAt"], row["deadline"], faded))
        stored_rows = self.table.read_rows()
        self.table.write_rows(
            {
                filler: decide_row(stored_rows.get(filler, {}), window, now)
                for filler in outcomes
                if (window := select_window(outcomes[filler], now))
            }
        )


class DynamoCronTable:
    """The cron replaces whole items without a condition."""

    def __init__(self, client, table_name):
        self._client, self._table_name = client, table_name

    def read_rows(self):
        page = self._client.scan(TableName=self._table_name)
        assert "LastEvaluatedKey" not in page
        return {
            item["hash"]["S"]: {name: int(item[name]["N"]) for name in ATTRIBUTES if name in item}
            for item in page["Items"]
        }

    def write_rows(self, rows):
        items = (
            {"hash": {"S": filler}} | {name: {"N": str(value)} for name, value in row.items()}
            for filler, row in rows.items()
        )
        for batch in batched(items, 25, strict=False):
            requests = [{"PutRequest": {"Item": item}} for item in batch]
            self._client.batch_write_item(RequestItems={self._table_name: requests})


class SqliteCronTable:
    """The same in a state file, for tests that need no server."""

    def __init__(self, file):
        self._file = file

    def read_rows(self):
        rows = self._file.select_rows(f"SELECT hash, {', '.join(ATTRIBUTES)} FROM fillers")
        return {filler: dict(zip(ATTRIBUTES, values, strict=True)) for filler, *values in rows}

    def write_rows(self, rows):
        with self._file.open_transaction() as database:
            database.executemany(
                f"REPLACE INTO fillers (hash, {', '.join(ATTRIBUTES)}) VALUES (?, ?, ?, ?, ?, ?)",
                [(filler, *(row.get(name, 0) for name in ATTRIBUTES)) for filler, row in rows.items()],
            )
