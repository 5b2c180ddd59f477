"""Small histories for the backtest's tests, and files that hold them."""

from fadebreaker.adapters.formats.fillers_file import write_fillers
from fadebreaker.adapters.formats.order_files import write_orders
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.backtest import synthetic
from fadebreaker.backtest.history import build_history
from fadebreaker.common.timestamps import DAY, HOUR
from fadebreaker.domain.decisions.policy import STANDARD
from tests.support.factories import make_address


def make_directory(*fillers):
    return {make_address(filler): filler for filler in fillers}


def make_history(orders, fillers=("acme",), policy=STANDARD):
    return build_history(orders, make_directory(*fillers), policy)


def generate_history(seed, profiles=synthetic.BASE, days=synthetic.DEFAULT_DAY_COUNT):
    return build_history(*synthetic.generate_orders_and_directory(seed, profiles, days), STANDARD)


def make_outage_history(chain_id=None):
    """Two days of fillers at 2 to 6%, whose rates exceed 11% if the outage of 8 hours counts."""
    profiles = [synthetic.Profile(f"honest-{index}", 150, 0.02 + index / 100) for index in range(5)]
    orders, directory = synthetic.generate_orders_and_directory(1, profiles, days=2)
    outage = synthetic.IncidentScenario(
        start=synthetic.START + DAY, duration_seconds=8 * HOUR, chain_id=chain_id
    )
    return build_history(list(synthetic.inject_incident(orders, outage, 1)), directory, STANDARD)


def write_history(output_directory, orders, directory):
    """Write orders.csv and fillers.csv, and return the arguments for `fadebreaker backtest`."""
    with open_atomic_writer(output_directory / "orders.csv") as file:
        write_orders(file, orders)
    with open_atomic_writer(output_directory / "fillers.csv") as file:
        write_fillers(file, directory)
    return [str(output_directory / "orders.csv"), "--fillers", str(output_directory / "fillers.csv")]
