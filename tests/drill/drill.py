"""Runs days of synthetic orders through the real handlers while injecting faults."""

import json
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from msgspec.structs import replace

from fadebreaker.backtest import synthetic
from fadebreaker.common.errors import InvalidInputError, ServiceUnavailableError
from fadebreaker.common.timestamps import DAY, HOUR, MINUTE
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.dynamodb import FakeServiceError
from tests.support.functions import deploy_functions
from tests.support.invariant_checker import InvariantChecker, assert_counts_sum
from tests.support.order_files import format_message

V3_CHAIN = 42161
PROFILES = [
    *synthetic.BASE,
    synthetic.Profile("outage", 450, 0.03, 1, (0.2, 0.25, 0.95)),
    synthetic.Profile("busy-fader", 1500, 0.8),  # always has orders in flight, so its blocks are extended
]


class FaultInjector:
    def __init__(self, functions, seed, hours, intensity):
        self.functions, self.random, self.intensity = functions, Random(seed), intensity
        orders, self.directory = synthetic.generate_orders_and_directory(
            seed, PROFILES, days=hours * HOUR // DAY + 1
        )
        for start in range(synthetic.START + 3 * HOUR, synthetic.START + hours * HOUR, 5 * HOUR):
            scenario = synthetic.IncidentScenario(
                start=start + self.random.randrange(HOUR),
                duration_seconds=self.random.choice([30, 60, 120]) * MINUTE,
                chain_id=self.random.choice([None, None, 1]),
            )
            orders = list(synthetic.inject_incident(orders, scenario, seed))
        self.unposted = sorted(orders, key=lambda order: -order.posted_at)
        self.fillers = sorted(set(self.directory.values()))
        self.checker = InvariantChecker(functions.store, len(self.fillers))
        self.orders, self.queue = [], []
        self.faults, self.invocations = Counter(), Counter()
        self.violations = []
        self.stall = (None, 0, 0)  # kind, from, until
        self.is_suspended = True  # for the checker's own calls, and those of a concurrent caller
        self.has_crashed = False
        functions.put_directory_rows(self.directory)
        functions.dynamodb.before, functions.dynamodb.after = self.inject_before_call, self.inject_after_call
        functions.dynamodb.leaves_unprocessed = lambda: self.should_inject_fault("unprocessed keys", 0.05)

    def should_inject_fault(self, fault, probability):
        if is_injected := not self.is_suspended and self.random.random() < probability * self.intensity:
            self.faults[fault] += 1
        return is_injected

    @contextmanager
    def suspend_faults(self, *, is_suspended):
        outer, self.is_suspended = self.is_suspended, is_suspended
        try:
            yield
        except AssertionError as violation:  # in a server's thread, it would pass for a lost connection
            self.violations.append(violation)
        finally:
            self.is_suspended = outer

    def inject_before_call(self, operation, request):
        if self.is_suspended:
            return
        if self.has_crashed or self.should_inject_fault("crash before a call", 0.008):
            self.simulate_crash()
        if self.should_inject_fault("throttling", 0.03):
            raise FakeServiceError("ThrottlingException")
        if self.should_inject_fault("request lost", 0.01):
            raise ConnectionError
        if operation == "TransactWriteItems" and self.should_inject_fault("transaction throttled", 0.05):
            raise FakeServiceError(
                "TransactionCanceledException", CancellationReasons=[{"Code": "ThrottlingError"}]
            )
        if operation in ("TransactWriteItems", "Scan"):
            for fault, concurrent_call in (
                ("overlapping run", self.run_sweep),
                ("command in mid-flight", self.run_command),
            ):
                if self.should_inject_fault(fault, 0.03):
                    with self.suspend_faults(is_suspended=True):
                        self.functions.now += self.random.choice([0, 1])
                        concurrent_call()

    def inject_after_call(self, operation, request):
        if operation == "TransactWriteItems":
            with self.suspend_faults(is_suspended=True):
                self.checker.check_commit(self.functions.now)
        if self.should_inject_fault("crash after a call", 0.008):
            self.simulate_crash()
        if self.should_inject_fault("reply lost", 0.01):
            raise ConnectionError

    def simulate_crash(self):
        """Nothing more that this invocation sends has any effect."""
        self.has_crashed = True
        raise FakeServiceError("AccessDeniedException", "the function has crashed")

    def try_invocation(self, kind, call):
        self.invocations[kind] += 1
        try:
            return call()
        except ServiceUnavailableError:
            self.invocations[f"{kind}, failed"] += 1
            return None
        finally:
            self.has_crashed = self.has_crashed and self.is_suspended

    def run_sweep(self):
        api = self.functions.api
        api.statement_error = (
            "connection limit exceeded" if self.should_inject_fault("warehouse error", 0.03) else None
        )
        api.latency = 1.2 if self.should_inject_fault("warehouse timeout", 0.01) else 0
        if self.should_inject_fault("warehouse throttling", 0.03):
            api.fail("ExecuteStatement", "ThrottlingException")
        if report := self.try_invocation("sweeps", lambda: self.functions.invoke({})):
            assert_counts_sum(report["counts"])
        if report and report["outcome"] == "stored":
            with self.suspend_faults(is_suspended=True):
                self.checker.check_standing_blocks(self.functions.now)
        return report

    def check_dry_run(self):
        write_units = self.functions.dynamodb.units["write"]
        with self.suspend_faults(is_suspended=True):
            self.try_invocation("dry runs", lambda: self.functions.invoke({"dry_run": True}))
        assert self.functions.dynamodb.units["write"] == write_units, "a dry run wrote to a table"

    def run_command(self):
        filler = self.random.choice(self.fillers)
        with self.suspend_faults(is_suspended=True):
            controls = self.functions.store.get_fleet_record().controls
        excuse_ids = [excuse.id for excuse in (*controls.excuses, *controls.incidents)]
        event = self.random.choice(
            [
                *[
                    {"command": "block", "filler": filler, "for": "45m"},
                    {"command": "unblock", "filler": filler},
                ]
                * 6,
                {"command": "exempt", "filler": filler, "for": "1h"},
                *[{"command": "excuse", "from": "30m ago", "to": "now"}] * 3,
                {"command": "excuse", "order": [order.quote_id for order in self.orders[-60:]] or ["none"]},
                {"command": "excuse", "withdraw": self.random.choice(excuse_ids or [0])},
                {"command": "unblock", "all": True},
                {"command": "stop"},
            ]
        )
        if self.checker.event_counts["command: stop"] > self.checker.event_counts["command: resume"]:
            event = {"command": "resume"}
        before = self.checker.event_counts.total()
        try:
            reply = self.try_invocation("commands", lambda: self.functions.invoke(event))
        except InvalidInputError:  # as when blocking an exempt filler
            return
        if reply and event["command"] != "resume":
            assert self.checker.event_counts.total() > before, f"{event} returned but was not logged"
        if reply and "id" in reply and self.should_inject_fault("excuse withdrawn at once", 0.3):
            withdrawal = {"command": "excuse", "withdraw": reply["id"]}
            self.try_invocation("commands", lambda: self.functions.invoke(withdrawal))
        if reply and event["command"] == "block":
            assert (filler, reply["blocked_until"]) in self.checker.manual_blocks, f"{event} was not stored"

    def post_orders(self, now):
        while self.unposted and self.unposted[-1].posted_at <= now:
            order = self.unposted.pop()
            if self.checker.was_blocked(self.directory[order.address], order.posted_at):
                continue
            self.orders.append(order)
            if (
                order.actual_filler != order.address
            ):  # the generator's own mark, not the product's classification
                self.checker.faded_quote_ids.add(order.quote_id)
            else:
                self.checker.clean_deadlines[self.directory[order.address]].append(order.deadline)
            copies = (
                0
                if self.should_inject_fault("message dropped", 0.02)
                else 1 + self.should_inject_fault("message repeated", 0.03)
            )
            for _ in range(copies):
                delay = (
                    self.random.randrange(HOUR) if self.should_inject_fault("message delayed", 0.03) else 5
                )
                self.queue.append((order.deadline + delay, format_message(order)))
            if not order.is_filled and self.should_inject_fault("late correction", 0.1):
                self.checker.corrected_quote_ids.add(order.quote_id)
                message = format_message(replace(order, status=OrderStatus.UNDERFUNDED))
                self.queue.append((order.deadline + self.random.randrange(HOUR), message))

    def deliver_messages(self, now):
        due = [body for time, body in self.queue if time <= now]
        self.queue = [message for message in self.queue if message[0] > now]
        for start in range(0, len(due), 10):
            batch = due[start : start + 10]
            reply = self.try_invocation(
                "message batches", lambda batch=batch: self.functions.deliver_messages(batch)
            )
            failed = (
                [batch[int(item["itemIdentifier"])] for item in reply["batchItemFailures"]]
                if reply
                else batch
            )
            self.queue += [(now + 120, body) for body in failed]

    def load_warehouse(self, now):
        kind, start, until = self.stall
        if now >= until:
            kinds = ("archive stalled", "posted orders stalled", "one chain stalled", "load late")
            kind = next((kind for kind in kinds if self.should_inject_fault(kind, 0.08)), None)
            hours = 1 if kind == "load late" else self.random.randint(2, 6)
            kind, start, until = self.stall = (kind, now - HOUR, now + hours * HOUR if kind else 0)
        posted_at = start if kind in ("posted orders stalled", "load late") else now
        archived = start if kind in ("archive stalled", "load late") else now
        warehouse = self.functions.api.warehouse
        recent = [order for order in self.orders if order.deadline > now - 2 * DAY]
        stalled_chain = (V3_CHAIN, start) if kind == "one chain stalled" else None
        warehouse.load(
            recent, posted_through=posted_at, archived_through=archived, stalled_chain=stalled_chain
        )
        if self.should_inject_fault("unreadable rows", 0.15):
            warehouse.execute("UPDATE archivedorders SET orderstatus = 'settled' WHERE hash(quoteid) % 4 = 0")
        self.checker.loaded_clean_deadlines = defaultdict(list)
        for order in recent:
            is_loaded = order.deadline < min(posted_at, start if stalled_chain else archived) - HOUR
            if is_loaded and order.quote_id not in self.checker.faded_quote_ids:
                self.checker.loaded_clean_deadlines[self.directory[order.address]].append(order.deadline)
        self.checker.loaded_through = max(self.checker.loaded_through, min(posted_at, archived))

    def run_minute(self, now):
        self.functions.now = now
        self.post_orders(now)
        if now % HOUR == 0:
            self.load_warehouse(now)
        self.deliver_messages(now)
        if now % 600 == 0:
            self.run_sweep()
            if self.should_inject_fault("duplicate tick", 0.1):
                self.run_sweep()
        elif self.should_inject_fault("manual run", 0.01):
            self.run_sweep()
        elif self.should_inject_fault("dry run", 0.005):
            self.check_dry_run()
        if self.should_inject_fault("command", 0.01):
            self.run_command()
        for filler, until in self.checker.manual_block_ends.items():
            assert until <= now or self.checker.states[filler].blocked_until >= until, (
                f"{filler}: command lost"
            )

    def check_final_state(self, now):
        """Once the faults end, one run must leave no filler over the threshold unblocked."""
        self.functions.now, self.stall = now, (None, 0, 0)
        self.load_warehouse(now)
        self.functions.invoke({"command": "resume"})
        for filler in self.run_sweep()["fillers"]:
            is_unblocked = not (filler["blocked_until"] or filler.get("exempt_until"))
            assert not is_unblocked or filler["fade_rate"] <= 0.12 or filler["action"] == "withheld", filler
        logged_counts = Counter(
            json.loads(line).get("message") for line in self.functions.output.splitlines()
        )
        for event in ("block", "extend", "decay", "incident"):
            assert logged_counts[event] <= self.checker.event_counts[event], f"an unstored {event} was logged"


def read_at_once(read):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(read).result


def run_drill(seed, hours, *, intensity=1):
    """Raises AssertionError at the first broken guarantee."""
    # Without the waits between retries, days take minutes.
    # Reads are sequential, because the seed must fix the faults, and the checker must see commits in order.
    with (
        deploy_functions(live=True, warehouse_timeout=1) as functions,
        patch("time.sleep"),
        patch("fadebreaker.bootstrap._start_in_thread", read_at_once),
    ):
        drill = FaultInjector(functions, seed, hours, intensity)
        end = synthetic.START + hours * HOUR
        for now in range(synthetic.START + HOUR, end + HOUR, 60):
            with drill.suspend_faults(is_suspended=False):
                drill.run_minute(now)
            if drill.violations:
                raise drill.violations[0]
        drill.check_final_state(end + HOUR)
        assert not drill.violations, drill.violations
    return drill
