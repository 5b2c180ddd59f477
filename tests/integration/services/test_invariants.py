"""Any sequence of orders, loads, runs, overlaps, crashes, messages and commands keeps the guarantees."""

from contextlib import suppress

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from fadebreaker.common.errors import InvalidInputError
from fadebreaker.domain.decisions.policy import BUILT_IN
from fadebreaker.domain.orders.order import OrderStatus
from tests.support.factories import make_address, make_orders, make_unreadable
from tests.support.harness import FILLERS, InterceptingStore, SimulatedCrashError
from tests.support.invariant_checker import InvariantChecker, assert_counts_sum
from tests.support.stores import StateFile, make_sqlite_harness

fillers = st.sampled_from(FILLERS)
commands = st.one_of(
    st.fixed_dictionaries({"command": st.just("block"), "filler": fillers, "for": st.just("40m")}),
    st.fixed_dictionaries({"command": st.just("unblock"), "filler": fillers, "reset_level": st.booleans()}),
    st.fixed_dictionaries({"command": st.just("exempt"), "filler": fillers, "for": st.just("25m")}),
    st.sampled_from(
        [
            {"command": "unblock", "all": True},
            {"command": "excuse", "from": "15m ago", "to": "now"},
            {"command": "excuse", "from": "2m ago", "to": "now"},
            {"command": "stop"},
            *[{"command": "resume"}] * 3,
        ]
    ),
)


class BreakerStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.file = StateFile(None)
        self.harness = harness = make_sqlite_harness(self.file)
        self.checker = InvariantChecker(harness.store, len(FILLERS))
        commit = harness.store.commit
        harness.store.commit = lambda changes: (commit(changes), self.checker.check_commit(harness.now))
        harness.max_commit_writes = 3
        self.manual_block_ends = {}  # the end of each manual block that no command has ended

    def teardown(self):
        self.file.close()

    @initialize(live=st.booleans(), policy=st.sampled_from(["standard", "strict"]))
    def configure_harness(self, live, policy):
        self.harness.live, self.harness.policy = (
            live,
            msgspec.structs.replace(BUILT_IN[policy], lag_seconds=600),
        )
        self.load_orders()

    @rule(
        filler=fillers,
        clean=st.integers(0, 2),
        faded=st.sampled_from([0, 1, 3]),
        is_outcome_reported=st.sampled_from(["all", "none", "fades"]),
        is_unreadable=st.sampled_from([False, False, True]),
    )
    def post_orders(self, filler, clean, faded, is_outcome_reported, is_unreadable):
        harness = self.harness
        harness.now += 60
        orders = make_orders(filler, clean=clean, faded=faded, ending=harness.now - 1)
        harness.add_orders(
            make_unreadable(order) if is_unreadable and order.is_filled else order for order in orders
        )
        self.checker.faded_quote_ids |= {order.quote_id for order in orders if not order.is_filled}
        if harness.live and is_outcome_reported != "none":
            harness.deliver_messages(
                *(order for order in orders if is_outcome_reported == "all" or not order.is_filled)
            )

    @rule(is_outage=st.booleans())
    def post_fleet_orders(self, is_outage):
        for filler in FILLERS * 2:
            self.post_orders(filler, 0 if is_outage else 5, 2 if is_outage else 0, "all", is_unreadable=False)

    @rule(filler=fillers)
    def correct_last_fade(self, filler):
        fades = [
            order
            for order in self.harness.orders
            if order.address == make_address(filler) and not order.is_filled
        ]
        for order in fades[-1:]:
            self.checker.corrected_quote_ids.add(order.quote_id)
            self.harness.add_orders([msgspec.structs.replace(order, status=OrderStatus.CANCELLED)])

    @rule()
    def withdraw_last_excuse(self):
        controls = self.harness.store.get_fleet_record().controls
        if excuses := controls.list_excuses(self.harness.policy):
            self.harness.run_command("excuse", withdraw=excuses[-1].id)

    @rule()
    def load_orders(self):
        harness = self.harness
        harness.loaded_through = self.checker.loaded_through = harness.now - 1
        self.checker.loaded_clean_deadlines = {
            filler: [
                order.deadline
                for order in harness.orders
                if order.is_filled and order.address == make_address(filler)
            ]
            for filler in FILLERS
        }

    @rule()
    def check_dry_run_writes_nothing(self):
        def reject_write(_, method):
            assert method != "commit"
            assert not method.startswith("put_")

        self.harness.run_sweep(store=InterceptingStore(self.harness.store, reject_write), dry_run=True)

    @rule(wait=st.sampled_from([0, 20, 600, 600, 600, 2000]), loaded=st.booleans())
    def run_sweep(self, wait, loaded):
        self.harness.now += wait
        if loaded:
            self.load_orders()
        assert_counts_sum(msgspec.to_builtins(self.harness.run_sweep().counts))

    @rule(fields=commands)
    def run_command(self, fields):
        with suppress(InvalidInputError):  # as when blocking an exempt filler
            self.harness.run_command(**fields)
            if fields["command"] == "block":
                self.manual_block_ends[fields["filler"]] = self.harness.now + 40 * 60
            elif fields["command"] in ("unblock", "exempt"):
                for filler in [fields["filler"]] if "filler" in fields else FILLERS:
                    self.manual_block_ends.pop(filler, None)
                    assert not self.harness.get_state(filler).is_blocked(self.harness.now)

    @rule(call_number=st.integers(1, 7), interruption=st.sampled_from(["crash", "overlap"]) | commands)
    def run_interrupted_sweep(self, call_number, interruption):
        def interrupt(number, method):
            if number != call_number:
                return
            if interruption == "crash":
                raise SimulatedCrashError
            self.run_sweep(30, loaded=True) if interruption == "overlap" else self.run_command(interruption)

        self.harness.now += 600
        self.load_orders()
        with suppress(SimulatedCrashError):
            self.harness.run_sweep(store=InterceptingStore(self.harness.store, interrupt))

    @invariant()
    def check_manual_blocks_stand(self):
        for filler, until in self.manual_block_ends.items():
            assert until <= self.harness.now or self.harness.get_state(filler).blocked_until >= until

    @invariant()
    def check_only_stored_events_are_published(self):
        events = self.harness.published_events
        stored = {(event.filler, event.after) for event in self.checker.events}
        assert all((event.filler, event.after) in stored for event in events)


TestInvariants = BreakerStateMachine.TestCase
TestInvariants.settings = settings(max_examples=250, stateful_step_count=60)
