"""A dry run beside the test double of the cron, in memory."""

from contextlib import closing, contextmanager

from msgspec.structs import replace

from fadebreaker.adapters.stores.sqlite import SqliteStore, StateFile
from fadebreaker.services.commands.compare import compare_deciders
from fadebreaker.services.commands.requests import CompareRequest
from fadebreaker.services.ports import CronStores
from tests.support.cron import FakeCron, SqliteCronTable
from tests.support.harness import BreakerHarness


class DryRunHarness(BreakerHarness):
    """With `loaded_through` set, the source is a warehouse, and the cron is the generation that reads one."""

    def __init__(self, own_file, cron_file):
        super().__init__(SqliteStore(own_file), SqliteStore(own_file))
        self.cron_stores = CronStores(
            rows=SqliteStore(cron_file), recorded=SqliteStore(own_file, shadow=True)
        )
        self.cron_table = SqliteCronTable(cron_file)

    def create_context(self, store=None):
        return replace(super().create_context(store), cron=self.cron_stores)

    def run_cron(self, at):
        cron = FakeCron(self.cron_table, self.directory, scores_unfilled=self.loaded_through is None)
        batch = self.read_orders(since=0, now=at)
        cron.run(batch.orders, at)


@contextmanager
def open_dry_run_harness():
    with closing(StateFile(None)) as own_file, closing(StateFile(None)) as cron_file:
        yield DryRunHarness(own_file, cron_file)


def run_compare(harness, since="7d"):
    return compare_deciders(CompareRequest(since=since), harness.create_context())


def list_differences(comparison):
    return [
        (name, entry.filler, entry.cause)
        for name in ("different_duration", "only_enforced", "only_shadow")
        for entry in getattr(comparison, name)
    ]
