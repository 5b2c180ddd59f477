"""A dry run beside the test double of the cron, in memory."""

from contextlib import closing, contextmanager

from msgspec.structs import replace

from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
from fadebreaker.breaker import Breaker
from fadebreaker.domain.decisions.policy import STANDARD
from fadebreaker.domain.orders.order import OrderStatus
from fadebreaker.services.ports import CronStores
from tests.support.cron import FakeCron, SqliteCronTable
from tests.support.harness import FILLERS, BreakerHarness


class DryRunHarness(BreakerHarness):
    """With `loaded_through` set, the dry run reads a warehouse. The cron always sees every outcome."""

    def __init__(self, own_file, cron_file):
        super().__init__(SqliteStore(own_file), SqliteStore(own_file))
        self.cron_stores = CronStores(
            rows=SqliteStore(cron_file), recorded=SqliteStore(own_file, shadow=True)
        )
        self.cron_table = SqliteCronTable(cron_file)
        self.address_owners = self.directory
        self.roster = list(FILLERS)
        self.unfilled_status = OrderStatus.EXPIRED  # the cron's outcome for an order without fill or status

    def create_context(self, store=None):
        return replace(super().create_context(store), cron=self.cron_stores)

    def run_cron(self, at):
        cron = FakeCron(self.cron_table, self.address_owners, self.roster, STANDARD.permissioned_tokens)
        cron.run([self._build_resolved_row(order) for order in self.orders], at)

    def _build_resolved_row(self, order):
        status = order.status or (OrderStatus.FILLED if order.fill_time else self.unfilled_status)
        return {
            "filler": order.filler_id or self.directory[order.address],
            "fillerAddress": order.address,
            "orderType": order.order_type,
            "tokenOut": order.token_out,
            "postedAt": order.posted_at,
            "deadline": order.deadline,
            "decayStartTime": order.decay_start,
            "outcome": "PENDING" if status is OrderStatus.OPEN else status.upper(),
        } | ({"fillTimestamp": order.fill_time} if order.fill_time else {})


@contextmanager
def open_dry_run_harness():
    with closing(StateFile(None)) as own_file, closing(StateFile(None)) as cron_file:
        yield DryRunHarness(own_file, cron_file)


def run_compare(harness, since="7d"):
    return Breaker(harness.create_context()).execute_command("compare", {"since": since})


def list_differences(comparison):
    return [
        (name, entry.filler, entry.cause)
        for name in ("different_duration", "only_enforced", "only_shadow")
        for entry in getattr(comparison, name)
    ]
