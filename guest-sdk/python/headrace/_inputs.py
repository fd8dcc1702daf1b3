"""The columns of a trigger's inputs. Each is fetched when it is first needed."""

import io
from collections.abc import Buffer
from functools import cached_property

from wit_world.imports import events, session
from wit_world.imports import headrace_processor_streams as streams

from ._wire import CLOSING_TICK, MARK_TICK, PIECE, Entries, unpack, unpack_pairs, unpack_present


class Inputs:
    def __init__(self) -> None:
        # Plain attributes, because they are read for every record. `bounds` is empty until they are fetched.
        self.data = b""
        self.bounds: list[int] = []
        self.marks = b""
        self.all_plain = False
        self._named: dict[str, list[bytes | None]] = {}

    def fetch_contents(self) -> None:
        if not self.bounds:
            column = session.contents()
            self.data, self.bounds, self.marks = column.data, [0, *column.ends], column.marks
            self.all_plain = not column.marks

    def mark(self, row: int) -> int:
        self.fetch_contents()
        return self.marks[row] if self.marks else 0

    def first_mark_tick(self) -> int | None:
        self.fetch_contents()
        return min((self.marks.index(mark) for mark in (MARK_TICK, CLOSING_TICK) if mark in self.marks), default=None)

    def attribute(self, name: str) -> list[bytes | None]:
        if name not in self._named:
            self._named[name] = unpack(session.attribute(name))
        return self._named[name]

    @cached_property
    def keys(self) -> list[bytes | None]:
        return unpack(session.keys())

    @cached_property
    def timestamps(self) -> list[int]:
        return session.timestamps()

    @cached_property
    def headers(self) -> list[Entries]:
        return unpack_pairs(session.headers())

    @cached_property
    def attributes(self) -> list[Entries]:
        return unpack_pairs(session.attributes())

    @cached_property
    def attempts(self) -> list[int]:
        return session.attempts()

    @cached_property
    def came_by(self) -> list[bytes]:
        return unpack_present(session.came_by())

    @cached_property
    def partition_values(self) -> list[bytes | None]:
        return unpack(events.partition_values())

    @cached_property
    def times(self) -> list[int]:
        return events.times()

    @cached_property
    def event_marks(self) -> list[int]:
        return events.marks()

    @cached_property
    def came_from(self) -> list[bytes | None]:
        return unpack(events.came_from())

    @cached_property
    def origins(self) -> list[bytes]:
        return unpack_present(events.origins())


class LargeContent(io.RawIOBase):
    """Content that the host keeps in a file."""

    def __init__(self, row: int) -> None:
        self._row, self._offset = row, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer, /) -> int:
        view = memoryview(buffer).cast("B")
        piece = streams.read(self._row, self._offset, min(len(view), PIECE))
        view[: len(piece)] = piece
        self._offset += len(piece)
        return len(piece)
