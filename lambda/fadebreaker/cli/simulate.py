"""`fadebreaker simulate`: a synthetic order history to try the other commands on."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import click

from fadebreaker.adapters.formats.fillers_file import write_fillers
from fadebreaker.adapters.formats.order_files import write_orders
from fadebreaker.adapters.formats.output_files import open_atomic_writer
from fadebreaker.backtest import synthetic
from fadebreaker.cli.console import print_json, show_progress
from fadebreaker.cli.options import (
    FILE_PATH,
    define_command,
    flag_option,
    json_flag,
)
from fadebreaker.cli.parsing import ParsedValue, require_integer
from fadebreaker.common.errors import InvalidInputError
from fadebreaker.common.formatting import format_timestamp
from fadebreaker.common.redaction import escape_control_characters
from fadebreaker.common.timestamps import DAY, HOUR, parse_duration, parse_timestamp
from fadebreaker.domain.orders.order import Order
from fadebreaker.presentation.terminal.simulation import (
    SimulatedChainFailure,
    SimulatedIncident,
    SimulationSummary,
    format_simulation,
)

MAX_DAY_COUNT = 365
MAX_COPY_COUNT = 1000
MAX_ORDER_COUNT = 5_000_000
_SECONDS_AFTER_INCIDENT = 6 * HOUR  # so that a run at the end of the history has it in its window


def _parse_probability(text: str) -> float:
    with suppress(ValueError):
        if 0 < (probability := float(text)) <= 1:
            return probability
    raise ValueError("is not a number above 0 and at most 1")


@define_command
@click.argument(
    "output_directory",
    type=FILE_PATH,
    metavar="DIRECTORY",
    help="The directory for orders.csv and fillers.csv.",
)
@click.option(
    "--seed",
    type=require_integer(0, 2**32 - 1),
    default=1,
    help="The same seed gives the same orders. Default: 1.",
)
@click.option(
    "--days",
    type=require_integer(1, MAX_DAY_COUNT),
    default=synthetic.DEFAULT_DAY_COUNT,
    help="Up to 365. Default: 14.",
)
@flag_option("--stress", help="Add two outages and two fillers that recover.")
@click.option(
    "--copies",
    type=require_integer(1, MAX_COPY_COUNT),
    default=1,
    help="Multiply the fleet, up to 1,000 times and 5,000,000 orders. Default: 1.",
)
@click.option(
    "--incident",
    type=ParsedValue(parse_duration, "DURATION"),
    help="Add a platform incident of this duration, in which orders fade whoever quoted them.",
)
@click.option(
    "--incident-start",
    type=ParsedValue(parse_timestamp, "TIME"),
    help="Default: such that the incident ends 6 hours before the history does.",
)
@click.option(
    "--incident-chain",
    type=require_integer(1, 2**53),
    help="Affect only this chain: 1 or 42161. Default: both.",
)
@click.option(
    "--incident-fade-probability",
    type=ParsedValue(_parse_probability, "P"),
    help="The probability that an order in the incident fades. Default: 1.",
)
@flag_option("--incident-late-fills", help="Affected orders fill late. Default: they expire.")
@click.option(
    "--chain-failure",
    type=ParsedValue(parse_duration, "DURATION"),
    help="Make one filler fade every order on one chain, for this duration at the end of the history.",
)
@click.option("--chain-failure-filler", metavar="NAME", help="A name in fillers.csv. Default: the busiest.")
@click.option("--chain-failure-chain", type=require_integer(1, 2**53), help="1 or 42161. Default: 42161.")
@flag_option("--force", help="Replace the two files if they exist.")
@json_flag
def simulate_orders(
    output_directory: Path,
    seed: int,
    days: int,
    stress: bool,
    copies: int,
    incident: int | None,
    incident_start: int | None,
    incident_chain: int | None,
    incident_fade_probability: float | None,
    incident_late_fills: bool,
    chain_failure: int | None,
    chain_failure_filler: str | None,
    chain_failure_chain: int | None,
    force: bool,
    json: bool,
) -> None:
    fleet = synthetic.BASE + synthetic.STRESS if stress else synthetic.BASE
    profiles = synthetic.multiply_profiles(fleet, copies)
    if (expected_count := sum(profile.orders_per_day for profile in profiles) * days) > MAX_ORDER_COUNT:
        raise InvalidInputError(
            f"--days and --copies give about {expected_count:,.0f} orders; the limit is {MAX_ORDER_COUNT:,}"
        )
    orders, scenario = synthetic.generate_orders(seed, profiles, days), None
    if incident is not None:
        _validate_chain("--incident-chain", incident_chain)
        scenario = synthetic.IncidentScenario(
            start=_resolve_incident_start(incident_start, incident, days),
            duration_seconds=incident,
            fade_probability=incident_fade_probability or 1,
            chain_id=incident_chain,
            late_fills=incident_late_fills,
        )
        orders = synthetic.inject_incident(orders, scenario, seed)
    elif incident_start or incident_chain or incident_fade_probability or incident_late_fills:
        raise InvalidInputError("the --incident-* options require --incident DURATION")
    failure = None
    if chain_failure is not None:
        profile = _find_profile(profiles, chain_failure_filler)
        fault = _build_chain_failure(profile, chain_failure_chain, chain_failure, days)
        orders = synthetic.inject_incident(orders, fault, seed)
        failure = SimulatedChainFailure(filler=profile.name, chain_id=fault.chain_id, start=fault.start)
    elif chain_failure_filler is not None or chain_failure_chain:
        raise InvalidInputError("the --chain-failure-* options require --chain-failure DURATION")
    orders_path, fillers_path = _create_output_directory(output_directory, force)

    order_count = 0

    def count_orders() -> Iterator[Order]:
        nonlocal order_count
        for order in orders:
            order_count += 1
            yield order

    with (
        show_progress("Writing orders"),
        open_atomic_writer(fillers_path) as fillers_file,
        open_atomic_writer(orders_path) as orders_file,
    ):
        write_fillers(fillers_file, synthetic.build_directory(profiles))
        write_orders(orders_file, count_orders())

    summary = SimulationSummary(
        orders_file=escape_control_characters(str(orders_path)),
        fillers_file=escape_control_characters(str(fillers_path)),
        seed=seed,
        day_count=days,
        order_count=order_count,
        filler_count=len(profiles),
        incident=SimulatedIncident(start=scenario.start, end=scenario.end, chain_id=scenario.chain_id)
        if scenario
        else None,
        chain_failure=failure,
    )
    if json:
        print_json(summary)
    else:
        print(format_simulation(summary, str(output_directory)))


def _validate_chain(option: str, chain_id: int | None) -> None:
    if chain_id not in (None, *synthetic.CHAIN_IDS):
        raise InvalidInputError(f"{option} ({chain_id}) must be one of {synthetic.CHAIN_IDS}")


def _find_profile(profiles: Sequence[synthetic.Profile], name: str | None) -> synthetic.Profile:
    for profile in profiles:
        if name in (None, profile.name):
            return profile
    raise InvalidInputError(
        f"--chain-failure-filler ({name!r}) is not a simulated filler, such as {profiles[0].name}"
    )


def _build_chain_failure(
    profile: synthetic.Profile, chain_id: int | None, duration_seconds: int, day_count: int
) -> synthetic.IncidentScenario:
    _validate_chain("--chain-failure-chain", chain_id)
    if not 0 < duration_seconds <= day_count * DAY:
        raise InvalidInputError(f"--chain-failure must be above zero and at most --days ({day_count})")
    return synthetic.IncidentScenario(
        start=synthetic.START + day_count * DAY - duration_seconds,
        duration_seconds=duration_seconds,
        chain_id=chain_id or synthetic.CHAIN_IDS[-1],
        addresses=frozenset(synthetic.list_addresses(profile)),
    )


def _resolve_incident_start(start: int | None, duration_seconds: int, day_count: int) -> int:
    history_end = synthetic.START + day_count * DAY
    if not 0 < duration_seconds <= day_count * DAY:
        raise InvalidInputError(f"--incident must be above zero and at most --days ({day_count})")
    if start is None:
        return max(synthetic.START, history_end - _SECONDS_AFTER_INCIDENT - duration_seconds)
    if not synthetic.START <= start < history_end:
        raise InvalidInputError(
            f"--incident-start ({format_timestamp(start)}) must be within the history, "
            f"{format_timestamp(synthetic.START)} to {format_timestamp(history_end)}"
        )
    return start


def _create_output_directory(output_directory: Path, force: bool) -> tuple[Path, Path]:
    paths = output_directory / "orders.csv", output_directory / "fillers.csv"
    try:
        for path in paths:
            if path.is_dir():
                raise InvalidInputError(f"{path}: is a directory")
            if os.path.lexists(path) and not force:
                raise InvalidInputError(
                    f"{path}: already exists; choose another directory, or replace it with --force"
                )
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(
            f"{output_directory}: cannot be used as a directory ({error.strerror})"
        ) from None
    return paths
