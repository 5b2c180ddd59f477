"""The spans in which a filler was blocked automatically. Each is a start and an exclusive end."""

from collections.abc import Mapping, Sequence

from fadebreaker.domain.decisions.state import FillerState

type BlockSpans = tuple[tuple[int, int], ...]
type ChainSpans = Mapping[str, Mapping[int | None, BlockSpans]]  # by filler, then by chain id


def is_blocked_at(spans: Sequence[tuple[int, int]], time: int) -> bool:
    for start, end in reversed(spans):
        if start <= time:
            return time < end
    return False


def add_span(spans: BlockSpans, start: int, end: int) -> BlockSpans:
    """A span that touches the last one is merged with it."""
    if spans and spans[-1][1] >= start:
        return (*spans[:-1], (spans[-1][0], end))
    return (*spans, (start, end))


def truncate_spans(spans: BlockSpans, time: int) -> BlockSpans:
    return tuple((start, min(end, time)) for start, end in spans if start < time)


def apply_window_reset(spans: BlockSpans, state: FillerState) -> BlockSpans:
    """End the spans at an operator's window reset, if that is the latest change to `state`."""
    return truncate_spans(spans, state.window_start) if spans and state.is_window_reset else spans
