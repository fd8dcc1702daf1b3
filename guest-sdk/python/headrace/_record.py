"""One input of a session: reading it, making outputs of it, and finishing with it."""

import io
from typing import TYPE_CHECKING, Any, BinaryIO

from wit_world.imports import headrace_processor_streams as streams
from wit_world.imports import session as host

from ._errors import InvalidError, ProcessorError, to_wire
from ._inputs import LargeContent
from ._json import from_json, to_json
from ._output import Output, Writer
from ._pending import OVERHEAD
from ._wire import (
    CLOSING_TICK,
    LARGE,
    LAST_TICK,
    MARK_TICK,
    NO_TIME,
    NULL,
    PARENTS_CONTENT,
    PIECE,
    TICK,
    Data,
    to_bytes,
)

if TYPE_CHECKING:
    from ._session import Session


class Record:
    """A claimed flowfile.

    It lives on in its outputs: with one it has been transferred or transformed, with several cloned
    or split, and with none removed. They inherit all but its content.
    """

    __slots__ = ("_row", "session")

    def __init__(self, session: "Session", row: int) -> None:
        self.session = session
        self._row = row

    @property
    def content(self) -> bytes:
        """The whole content: empty for a tombstone or a tick. `reader` reads what may not fit in memory."""
        inputs, row = self.session._inputs, self._row
        if not inputs.all_plain and inputs.mark(row) == LARGE:
            return self.reader().read()
        bounds = inputs.bounds
        return inputs.data[bounds[row] : bounds[row + 1]]

    @property
    def text(self) -> str:
        """The content as text. Raises `InvalidError` if it is not UTF-8."""
        try:
            return self.content.decode()
        except UnicodeDecodeError as error:
            raise InvalidError(f"the record is not UTF-8 text: {error}") from error

    def json(self) -> Any:
        """The content read as JSON. Raises `InvalidError` if it is not JSON."""
        try:
            return from_json(self.text)
        except ValueError as error:
            raise InvalidError(f"the record is not JSON: {error}") from error

    def reader(self) -> BinaryIO:
        """The content as a file, in constant memory."""
        if self._mark == LARGE:
            return io.BufferedReader(LargeContent(self._row), PIECE)
        return io.BytesIO(self.content)

    @property
    def size(self) -> int:
        """The content's length in bytes."""
        return streams.size(self._row) if self._mark == LARGE else len(self.content)

    @property
    def _mark(self) -> int:
        return self.session._inputs.mark(self._row)

    @property
    def is_tombstone(self) -> bool:
        """Whether the content is null, which is not the same as empty."""
        return self._mark == NULL

    @property
    def is_tick(self) -> bool:
        return self._mark in (TICK, LAST_TICK, MARK_TICK, CLOSING_TICK)

    @property
    def is_last_tick(self) -> bool:
        """Whether this is the tick that follows the end of the lane's input."""
        return self._mark == LAST_TICK

    @property
    def is_closing_tick(self) -> bool:
        """Whether `on_timer` was given this tick because all input has ended."""
        return self._mark == CLOSING_TICK

    @property
    def key(self) -> bytes | None:
        return self.session._inputs.keys[self._row]

    @property
    def timestamp(self) -> int | None:
        """Milliseconds since 1970."""
        timestamp = self.session._inputs.timestamps[self._row]
        return None if timestamp == -1 else timestamp

    @property
    def headers(self) -> list[tuple[str, bytes | None]]:
        """In order. Names may repeat."""
        return [(name.decode(errors="replace"), value) for name, value in self.session._inputs.headers[self._row]]

    def header(self, name: str) -> bytes | None:
        """The value of the last header of this name."""
        return dict(self.headers).get(name)

    @property
    def attributes(self) -> dict[str, str]:
        """A copy of every attribute. `attribute` costs less."""
        return {name.decode(): (value or b"").decode() for name, value in self.session._inputs.attributes[self._row]}

    def attribute(self, name: str) -> str | None:
        value = self.session._inputs.attribute(name)[self._row]
        return None if value is None else value.decode()

    @property
    def attempts(self) -> int:
        """How often this node has tried the record before: 0 the first time."""
        return self.session._inputs.attempts[self._row]

    @property
    def came_by(self) -> str:
        """The relationship by which the record came."""
        return self.session._inputs.came_by[self._row].decode()

    @property
    def came_from(self) -> str | None:
        """The entry of `session.inputs` by which the record came, in a node with `partition-by` or `event-time`."""
        entry = self.session._inputs.came_from[self._row]
        return None if entry is None else entry.decode()

    @property
    def origin(self) -> bytes:
        """Bytes that sort as the records' places in their sources do, for breaking ties. Empty if it has no place."""
        return self.session._inputs.origins[self._row]

    @property
    def partition_value(self) -> bytes | None:
        """What the node's `partition-by` filter gave: a string's bytes, and anything else as JSON."""
        return self.session._inputs.partition_values[self._row]

    @property
    def has_event_time(self) -> bool:
        """Whether the node has `event-time`, and this is not a tick of its `every`."""
        return self.session._inputs.times[self._row] != NO_TIME

    @property
    def event_time(self) -> int:
        """Milliseconds since 1970. In a processor that does not declare `event_time`, ask `has_event_time` first."""
        time = self.session._inputs.times[self._row]
        if time == NO_TIME:
            raise TypeError("the record has no event time: declare `event_time=True`, or ask `has_event_time` first")
        return time

    @property
    def mark(self) -> int | None:
        """How far event time had advanced when the record came. Timers up to this time may have fired already."""
        mark, timers = self.session._inputs.event_marks[self._row], self.session._timers
        if timers is not None:
            # After an earlier run has closed, timers have fired beyond the host's marks.
            mark = max(mark, timers.cursor)
        return None if mark == NO_TIME else mark

    def set_timer(self, key: Data, time: int) -> None:
        """Has `on_timer` called once for this key and time, when the node's mark reaches the time."""
        self.session._require_timers().set(self, key, time)

    def cancel_timer(self, key: Data, time: int) -> None:
        """Removes the timer with this key and time, if there is one."""
        self.session._require_timers().cancel(self, key, time)

    def emit(self, content: Data | None, to: str = "success") -> Output:
        """Makes an output with new content. Text is written as UTF-8, and None is a tombstone."""
        if type(content) is not bytes:
            if content is None:
                return self._emit_mark(NULL, to)
            content = to_bytes(content)
        pending = self.session._pending
        charged = pending.charged + OVERHEAD + len(content)
        if charged > pending.flush_at or to != pending.first:
            if len(content) > PIECE:
                return self.session.merge([self], content, to)
            return Output(pending, pending.add(self._row, to, content))
        # What `add` comes to for most outputs, without the call.
        pending.charged = charged
        pending.parents.append(self._row)
        pending.contents.append(content)
        number = pending.emitted
        pending.emitted = number + 1
        return Output(pending, number)

    def emit_json(self, value: object, to: str = "success") -> Output:
        """Makes an output of `value` as compact JSON."""
        return self.emit(to_json(value), to)

    def transfer(self, to: str = "success") -> Output:
        """Makes an output with the same content, which is not copied. Call it again for a clone."""
        return self._emit_mark(PARENTS_CONTENT, to)

    def _emit_mark(self, mark: int, to: str) -> Output:
        pending = self.session._pending
        number = pending.add(self._row, to, b"")
        pending.marks[number] = mark
        return Output(pending, number)

    def writer(self, to: str = "success") -> Writer:
        """Starts an output of any size."""
        return Writer(self.session._pending, [self._row], to)

    def report_send(self, uri: str, *, forced: bool = False) -> None:
        """Records in provenance that the record was sent to `uri`. A `forced` event is kept even if it fails."""
        self.session._pending.charge(uri.encode())
        host.report(self._row, "SEND", uri, forced)

    def report_receive(self, uri: str) -> None:
        """Records in provenance that data for the record came from `uri`."""
        self.session._pending.charge(uri.encode())
        host.report(self._row, "RECEIVE", uri, False)

    def settle(self) -> None:
        """Finishes with a record that was claimed by iterating over the session. With no outputs, it is removed."""
        self.session._pending.settled.append(self._row)

    def fail(self, error: ProcessorError) -> None:
        """Fails the record in place of settling it, and discards its outputs and state writes."""
        self.session._flush()
        if host.fail(self._row, to_wire(error)):
            self.session._stop()
