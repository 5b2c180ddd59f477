"""Synthetic orders of a given size, with ids, hashes and URLs as long as real ones."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from fadebreaker.adapters.formats.fillers_file import write_fillers
from fadebreaker.adapters.formats.order_files import write_order_file
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.backtest import synthetic
from fadebreaker.common.timestamps import DAY
from fadebreaker.domain.orders.order import Order


class Size(NamedTuple):
    filler_count: int
    order_count: int  # the expected count in `day_count` days
    day_count: int = 1

    def __str__(self) -> str:
        period = f" in {self.day_count} days" if self.day_count > 1 else " a day"
        return f"{self.filler_count:,} fillers, {self.order_count:,} orders{period}"


USUAL = Size(19, 1_196)
LARGE = Size(500, 50_000)
_DECAY_START_BLOCK = 1000


def build_profiles(size: Size) -> list[synthetic.Profile]:
    """Return copies of the base fleet, scaled to the filler count and the order count of `size`."""
    copy_count = -(-size.filler_count // len(synthetic.BASE))
    profiles = synthetic.multiply_profiles(synthetic.BASE, copy_count)[: size.filler_count]
    scale = size.order_count / size.day_count / sum(profile.orders_per_day for profile in profiles)
    return [profile._replace(orders_per_day=profile.orders_per_day * scale) for profile in profiles]


@lru_cache(maxsize=1)
def _generate_history(size: Size, seed: int, extra_seconds: int) -> tuple[list[Order], dict[str, str]]:
    day_count = size.day_count - (-extra_seconds // DAY)
    orders, names = synthetic.generate_orders_and_directory(seed, build_profiles(size), days=day_count)
    end = synthetic.START + size.day_count * DAY + extra_seconds
    return (
        sorted((order for order in orders if order.deadline < end), key=attrgetter("deadline")),
        {address: f"https://{name}.example.com/rfq" for address, name in names.items()},
    )


def generate_orders(
    size: Size, seed: int, now: int, *, extra_seconds: int = 0, id_seed: int = 0
) -> tuple[list[Order], dict[str, str]]:
    """Return the orders by deadline, and the directory. Orders continue for `extra_seconds` after `now`."""
    orders, directory = _generate_history(size, seed, extra_seconds)
    random, offset = Random(id_seed), now - size.day_count * DAY - synthetic.START

    def generate_quote_id() -> str:
        digits = random.randbytes(16).hex()
        return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"

    return [
        replace(
            order,
            quote_id=generate_quote_id(),
            order_hash="0x" + random.randbytes(32).hex(),
            posted_at=order.posted_at + offset,
            deadline=order.deadline + offset,
            decay_start=order.decay_start and order.decay_start + offset,
            fill_time=order.fill_time and order.fill_time + offset,
        )
        for order in orders
    ], directory


def generate_posted_orders(
    size: Size, seed: int, now: int, *, extra_seconds: int
) -> tuple[list[Order], dict[str, str]]:
    """Return the attributed orders by post time, with the block numbers that the order service reports."""
    orders, directory = generate_orders(size, seed, now, extra_seconds=extra_seconds)
    return [
        replace(
            order,
            decay_start_block=_DECAY_START_BLOCK,
            fill_block=_DECAY_START_BLOCK + (order.fill_blocks or 0),
        )
        for order in sorted(orders, key=attrgetter("posted_at"))
        if order.address in directory
    ], directory


def write_input_files(output_directory: Path, orders: Iterable[Order], directory: Mapping[str, str]) -> None:
    write_order_file(output_directory / "orders.csv", orders)
    with open_atomic_writer(output_directory / "fillers.csv") as file:
        write_fillers(file, directory)
