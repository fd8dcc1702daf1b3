"""Python values to and from the shapes in which a batch crosses the boundary."""

import math
from collections.abc import Sequence
from datetime import timedelta
from itertools import accumulate, pairwise

from wit_world.imports.headrace_processor_types import Column, Pairs

type Data = bytes | bytearray | memoryview | str
type Duration = timedelta | float
type Entries = list[tuple[bytes, bytes | None]]

NULL, LARGE, TICK, LAST_TICK, PARENTS_CONTENT, MARK_TICK, CLOSING_TICK = 1, 2, 3, 4, 5, 6, 7

# What the host gives for an event time or a mark that does not exist.
NO_TIME = -(2**63)

# How much crosses the boundary at a time. Content no longer than this travels in the batch's column.
PIECE = 1 << 20


def to_bytes(data: Data) -> bytes:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise TypeError(f"expected bytes or str, not {type(data).__name__}")


def nullable_bytes(data: Data | None) -> bytes | None:
    return None if data is None else to_bytes(data)


def millis(duration: Duration) -> int:
    """Rounds up, because to the host a time of 0 can mean "never"."""
    span = duration if isinstance(duration, timedelta) else timedelta(seconds=duration)
    return max(0, math.ceil(span / timedelta(milliseconds=1)))


def optional_millis(duration: Duration | None) -> int | None:
    return None if duration is None else millis(duration)


def pack(values: Sequence[bytes | None]) -> Column:
    pieces = [value or b"" for value in values]
    marks = bytes(value is None for value in values) if None in values else b""
    return Column(b"".join(pieces), list(accumulate(map(len, pieces))), marks)


def unpack(column: Column) -> list[bytes | None]:
    data, marks = column.data, column.marks or bytes(len(column.ends))
    bounds = pairwise([0, *column.ends])
    return [None if mark else data[start:end] for (start, end), mark in zip(bounds, marks, strict=True)]


def unpack_present(column: Column) -> list[bytes]:
    """For a column that is never null."""
    return [column.data[start:end] for start, end in pairwise([0, *column.ends])]


def pack_pairs(rows: Sequence[Entries]) -> Pairs:
    names, values = [name for row in rows for name, _ in row], [value for row in rows for _, value in row]
    return Pairs(list(accumulate(map(len, rows))), pack(names), pack(values))


def unpack_pairs(pairs: Pairs) -> list[Entries]:
    entries = list(zip(unpack_present(pairs.names), unpack(pairs.values), strict=True))
    return [entries[start:end] for start, end in pairwise([0, *pairs.ends])]
