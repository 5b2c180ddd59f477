"""Small histories for the backtest's tests, and files that hold them."""

from fadebreaker.adapters.formats.fillers_file import write_fillers
from fadebreaker.adapters.formats.order_files import write_orders
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.backtest.history import build_history
from fadebreaker.domain.decisions.policy import STANDARD
from tests.support.factories import make_address


def make_directory(*fillers):
    return {make_address(filler): filler for filler in fillers}


def make_history(orders, fillers=("acme",), policy=STANDARD):
    return build_history(orders, make_directory(*fillers), policy)


def write_history(output_directory, orders, directory):
    """Write orders.csv and fillers.csv, and return the arguments for `fadebreaker backtest`."""
    with open_atomic_writer(output_directory / "orders.csv") as file:
        write_orders(file, orders)
    with open_atomic_writer(output_directory / "fillers.csv") as file:
        write_fillers(file, directory)
    return [str(output_directory / "orders.csv"), "--fillers", str(output_directory / "fillers.csv")]
