"""The flowfiles that a session makes."""

from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import Self

from wit_world.imports import headrace_processor_streams as streams
from wit_world.imports import session

from ._pending import Pending
from ._wire import PIECE, Data, Duration, nullable_bytes, optional_millis, to_bytes


class Output:
    """A new flowfile. Its methods change what it has inherited, and can be chained."""

    __slots__ = ("_number", "_pending")

    def __init__(self, pending: Pending, number: int) -> None:
        self._pending = pending
        self._number = number

    def set_key(self, key: Data | None) -> Self:
        """Replaces the key. None removes it."""
        self._pending.keys[self._number] = value = nullable_bytes(key)
        self._pending.charge(value)
        return self

    def set_timestamp(self, timestamp: int | None) -> Self:
        """Replaces the timestamp, in milliseconds since 1970. None removes it."""
        self._pending.timestamps[self._number] = -1 if timestamp is None else int(timestamp)
        self._pending.charge(bytes(8))
        return self

    def set_headers(self, headers: Iterable[tuple[str, Data | None]] | Mapping[str, Data | None]) -> Self:
        """Replaces all the headers. Names may repeat and values may be None."""
        pairs = headers.items() if isinstance(headers, Mapping) else headers
        entries = [(to_bytes(name), nullable_bytes(value)) for name, value in pairs]
        self._pending.headers[self._number] = entries
        self._pending.charge(*(part for entry in entries for part in entry))
        return self

    def set_attribute(self, name: str, value: str | None) -> Self:
        """Sets one attribute and keeps the others. None removes it."""
        key, text = to_bytes(name), nullable_bytes(value)
        self._pending.attributes.setdefault(self._number, {})[key] = text
        self._pending.charge(key, text)
        return self

    def penalize(self, penalty: Duration | None = None) -> Self:
        """The output arrives penalized in the next queue, by default for the node's `penalty`."""
        self._pending.charge()
        self._pending.flush_outputs()
        session.penalize([self._number], optional_millis(penalty))
        return self


class Writer:
    """The content of a new output, of any size. `finish` makes the output, as does leaving a `with` block."""

    def __init__(self, pending: Pending, parents: list[int], to: str) -> None:
        if not parents:
            raise ValueError("an output needs at least one parent")
        self._pending, self._parents, self._to = pending, parents, to
        self._piece = bytearray()
        # The host's number for the content, once that has outgrown one piece.
        self._content: int | None = None
        self._output: Output | None = None

    def write(self, data: Data) -> int:
        if self._output is not None:
            raise ValueError("this writer has finished")
        view = memoryview(to_bytes(data))
        for start in range(0, len(view), PIECE):
            part = view[start : start + PIECE]
            if len(self._piece) + len(part) > PIECE:
                self._spill()
            self._piece += part
        return len(data)

    def flush(self) -> None:
        """Does nothing. Libraries that write to a file call it."""

    def finish(self) -> Output:
        if self._output is None:
            pending = self._pending
            number = pending.add(self._parents[0], self._to, bytes(self._piece) if self._content is None else b"")
            if len(self._parents) > 1:
                pending.merges[number] = self._parents
            if self._content is not None:
                self._spill()
                pending.flush_outputs()
                streams.attach(self._content, number)
            self._output = Output(pending, number)
        return self._output

    def _spill(self) -> None:
        if self._content is None:
            self._content = streams.create()
        streams.append(self._content, bytes(self._piece))
        self._piece.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.finish()
