"""Format 1 of a filler's item: the attributes that the quoting service reads, and one JSON attribute."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fadebreaker.common.external_names import EXTERNAL_NAMES
from fadebreaker.domain.decisions.revocation import RevocableBlocks
from fadebreaker.domain.decisions.state import FillerState, ProbationState
from fadebreaker.domain.events import DecisionDetails
from fadebreaker.services.records import ExcuseUndo, FillerRecord

_TIME_ATTRIBUTES = ("lastExaminedTimestamp", "blockUntilTimestamp", "fadeWindowStart")
_NUMBER_ATTRIBUTES = (*_TIME_ATTRIBUTES, "consecutiveBlocks", "consecutiveCleanRuns")
EXTENSION_ATTRIBUTE = "fadebreaker"
CHAIN_BLOCKS_ATTRIBUTE = "chainBlocks"  # from a chain id to the end of its block; absent if there is none
REQUIRED_ATTRIBUTES = (*_NUMBER_ATTRIBUTES, EXTENSION_ATTRIBUTE)
ATTRIBUTES = (*REQUIRED_ATTRIBUTES, CHAIN_BLOCKS_ATTRIBUTE)

type ChainBlocks = dict[str, int]


class _Extension(Struct, frozen=True, kw_only=True, omit_defaults=True, rename=EXTERNAL_NAMES):
    """Add fields with defaults and keep `format` at 1, so that an earlier release still reads the item."""

    format: Literal[1]
    block_started_at: int = 0
    in_flight_watermark: int = 0
    recovery_watermark: int = 0
    recovery_updated_at: int = 0
    evaluation_watermark: int = 0
    evaluated_order_count: int = 0
    exempt_until: int = 0
    probation: ProbationState | None = None
    details: DecisionDetails | None = None
    name: str = ""
    warned_at: int = 0
    note: str = ""
    past_blocks: tuple[tuple[int, int], ...] = ()
    manual_block: tuple[int, int] | None = None
    maintenance_until: int = 0
    maintenance_span: tuple[int, int] | None = None
    hidden_blocked_until: int = 0  # `blocked_until`, while `blockUntilTimestamp` is `maintenance_until`
    addresses: tuple[str, ...] = ()
    quoted_addresses: tuple[str, ...] = ()
    inherited_ends: tuple[int, ...] = ()
    tolerated_through: int = 0
    # Release 0.2.0 reads `revocable_blocks` in another format.
    revocable_blocks: RevocableBlocks = msgspec.field(default=(), name="recent_blocks")
    former_ids: tuple[str, ...] = ()
    undo: ExcuseUndo | None = None
    chains: tuple[FillerState, ...] = ()  # without `blocked_until`, which is in `chainBlocks`
    failing_chains: tuple[int, ...] = ()


_DECODER = msgspec.json.Decoder(_Extension)


def decode_filler_record(values: Mapping[str, object], version_token: object) -> FillerRecord:
    """A missing attribute is read as 0. So is an unreadable one, which the record then lists."""
    numbers = {name: value for name in _NUMBER_ATTRIBUTES if isinstance(value := values.get(name, 0), int)}
    unreadable = [name for name in _NUMBER_ATTRIBUTES if name not in numbers]
    times = {name: _convert_to_seconds(numbers.get(name, 0)) for name in _TIME_ATTRIBUTES}
    extension = _Extension(format=1)
    if EXTENSION_ATTRIBUTE in values:
        try:
            extension = _DECODER.decode(str(values[EXTENSION_ATTRIBUTE]))
        except msgspec.DecodeError, RecursionError:
            unreadable.append(EXTENSION_ATTRIBUTE)
    # The attribute that the quoting service reads takes precedence, in case it was edited by hand.
    enforced_until, maintenance_until = times["blockUntilTimestamp"], extension.maintenance_until
    chain_ends: dict[int, int] = {}
    if CHAIN_BLOCKS_ATTRIBUTE in values:
        try:
            chain_ends = msgspec.convert(values[CHAIN_BLOCKS_ATTRIBUTE], dict[int, int], str_keys=True)
        except msgspec.ValidationError:
            unreadable.append(CHAIN_BLOCKS_ATTRIBUTE)
    chains = {chain.chain_id: chain for chain in extension.chains if chain.chain_id is not None}
    for chain_id, end in chain_ends.items():
        chain = chains.get(chain_id, FillerState(chain_id=chain_id))
        chains[chain_id] = replace(chain, blocked_until=_convert_to_seconds(end))
    return FillerRecord(
        state=FillerState(
            last_evaluated_at=times["lastExaminedTimestamp"],
            blocked_until=extension.hidden_blocked_until
            if enforced_until == maintenance_until
            else enforced_until,
            window_start=times["fadeWindowStart"],
            level=numbers.get("consecutiveBlocks", 0),
            clean_runs=numbers.get("consecutiveCleanRuns", 0),
            block_started_at=extension.block_started_at,
            in_flight_watermark=extension.in_flight_watermark,
            recovery_watermark=extension.recovery_watermark,
            recovery_updated_at=extension.recovery_updated_at,
            evaluation_watermark=extension.evaluation_watermark,
            evaluated_order_count=extension.evaluated_order_count,
            tolerated_through=extension.tolerated_through,
            exempt_until=extension.exempt_until,
            probation=extension.probation,
            manual_block=extension.manual_block,
            maintenance_until=maintenance_until if maintenance_until <= enforced_until else 0,
            maintenance_span=extension.maintenance_span,
            chains=tuple(chains[chain_id] for chain_id in sorted(chains)),
        ),
        details=extension.details,
        name=extension.name,
        warned_at=extension.warned_at,
        note=extension.note,
        past_blocks=extension.past_blocks,
        addresses=extension.addresses,
        quoted_addresses=extension.quoted_addresses,
        inherited_ends=extension.inherited_ends,
        revocable_blocks=extension.revocable_blocks,
        former_ids=extension.former_ids,
        undo=extension.undo,
        failing_chains=extension.failing_chains,
        converted=tuple(name for name, time in times.items() if time != numbers.get(name, 0)),
        unreadable=tuple(unreadable),
        version_token=version_token,
    )


def encode_filler_record(record: FillerRecord) -> dict[str, int | str | ChainBlocks]:
    state = record.state
    extension = _Extension(
        format=1,
        block_started_at=state.block_started_at,
        in_flight_watermark=state.in_flight_watermark,
        recovery_watermark=state.recovery_watermark,
        recovery_updated_at=state.recovery_updated_at,
        evaluation_watermark=state.evaluation_watermark,
        evaluated_order_count=state.evaluated_order_count,
        tolerated_through=state.tolerated_through,
        exempt_until=state.exempt_until,
        probation=state.probation,
        manual_block=state.manual_block,
        maintenance_until=state.maintenance_until,
        maintenance_span=state.maintenance_span,
        hidden_blocked_until=state.blocked_until if state.blocked_until <= state.maintenance_until else 0,
        details=record.details,
        name=record.name,
        warned_at=record.warned_at,
        note=record.note,
        past_blocks=record.past_blocks,
        addresses=record.addresses,
        quoted_addresses=record.quoted_addresses,
        inherited_ends=record.inherited_ends,
        revocable_blocks=record.revocable_blocks,
        former_ids=record.former_ids,
        undo=record.undo,
        chains=tuple(replace(chain, blocked_until=0) for chain in state.chains),
        failing_chains=record.failing_chains,
    )
    chain_blocks = {str(chain.chain_id): chain.blocked_until for chain in state.chains if chain.blocked_until}
    return {
        "lastExaminedTimestamp": state.last_evaluated_at,
        "blockUntilTimestamp": state.enforced_until,
        "fadeWindowStart": state.window_start,
        "consecutiveBlocks": state.level,
        "consecutiveCleanRuns": state.clean_runs,
        EXTENSION_ATTRIBUTE: msgspec.json.encode(extension).decode(),
        **({CHAIN_BLOCKS_ATTRIBUTE: chain_blocks} if chain_blocks else {}),
    }


def _convert_to_seconds(time: int) -> int:
    """Convert milliseconds, microseconds or nanoseconds between 2001 and 2096; keep any other value."""
    if time < 10**12:
        return time
    return next(
        (time // scale for scale in (10**3, 10**6, 10**9) if 10**9 <= time // scale < 4 * 10**9), time
    )
