"""Finds the duplicate values among millions of hashes."""

import struct
from collections import Counter
from collections.abc import Iterable

_PARTITION_COUNT = 61  # one set of every value would not fit the processor's cache
_MAX_BUFFER_LENGTH = 128


def find_duplicate_hashes(columns: Iterable[Iterable[int]]) -> set[int]:
    """Return the results of `hash` that occur more than once in all `columns` together."""
    buffers: list[list[int]] = [[] for _ in range(_PARTITION_COUNT)]
    partitions = [bytearray() for _ in buffers]
    for column in columns:
        for value in column:
            buffers[value % _PARTITION_COUNT].append(value)
        if len(buffers[0]) >= _MAX_BUFFER_LENGTH:
            for partition, buffer in zip(partitions, buffers, strict=True):
                partition += struct.pack(f"{len(buffer)}q", *buffer)
                buffer.clear()
    duplicates: set[int] = set()
    for partition, buffer in zip(partitions, buffers, strict=True):
        values = buffer + memoryview(partition).cast("q").tolist()
        if len(set(values)) < len(values):
            duplicates.update(value for value, count in Counter(values).items() if count > 1)
    return duplicates
