"""Timers in event time. They are kept in the state, in the form that every SDK shares."""

import operator
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from wit_world.imports import events
from wit_world.imports import session as host

from ._state import CLOSING_END, CURSOR, SCAN_START, TIMER, State
from ._wire import NO_TIME, Data, to_bytes

if TYPE_CHECKING:
    from ._record import Record
    from ._session import Session

type OnTimer = Callable[["Record", bytes, int], object]

_LATEST_TIME = 2**63 - 1
# With these bytes for its key, a timer is as long as a state key can be, and sorts last of those with its time.
_LAST_KEY = b"\xff" * 4086
# A tick stops after this many timers or bytes, so that a great many timers are committed in pieces.
_MOST_TIMERS, _MOST_BYTES = 10_000, 4 << 20
# Most ticks fire few timers, so the pages start small.
_FIRST_PAGE, _LARGEST_PAGE = 16, 512


def _encode(time: int, key: bytes) -> bytes:
    return TIMER + (time - NO_TIME).to_bytes(8) + key


def _time_of(timer: bytes) -> int:
    return int.from_bytes(timer[2:10]) + NO_TIME


def _just_before(time: int) -> bytes:
    """The key after which a scan finds the timers from `time` on."""
    return TIMER if time == NO_TIME else _encode(time - 1, _LAST_KEY)


@dataclass(slots=True)
class _Progress:
    """How far the lane's timers have fired. A time that is not stored is `NO_TIME`."""

    cursor: int
    """The highest time that has fired."""
    scan_start: int
    """No timer is earlier than this."""
    closing_end: int
    """The time at which closing stops, while that takes several ticks."""


class _Queue:
    """The timers in order. Every timer up to `_horizon` is in `_timers`, and the later ones are only in the state."""

    def __init__(self, state: State, start: int) -> None:
        self._state, self._horizon, self._page = state, _just_before(start), _FIRST_PAGE
        self._timers: list[bytes] = []

    def first_time(self) -> int | None:
        if not self._timers:
            self._timers = self._state._scan_keys(TIMER, self._horizon, self._page)
            if not self._timers:
                return None
            self._horizon, self._page = self._timers[-1], min(2 * self._page, _LARGEST_PAGE)
        return _time_of(self._timers[0])

    def pop(self) -> bytes:
        return self._timers.pop(0)

    def update(self, timer: bytes, *, exists: bool) -> None:
        if timer <= self._horizon:
            at = bisect_left(self._timers, timer)
            known = self._timers[at : at + 1] == [timer]
            self._timers[at : at + known] = [timer] if exists else []


class Timers:
    """The lane's timers during one trigger."""

    def __init__(self, session: "Session", on_timer: OnTimer | None) -> None:
        self._session, self._state, self.on_timer = session, session.state, on_timer
        # There is a queue only while a tick fires timers.
        self._queue: _Queue | None = None

    @cached_property
    def _progress(self) -> _Progress:
        return self._read_progress()

    def _read_progress(self) -> _Progress:
        return _Progress(*self._read(CURSOR, SCAN_START, CLOSING_END))

    @property
    def cursor(self) -> int:
        return self._progress.cursor

    def set(self, record: "Record", key: Data, time: int) -> None:
        timer = _encode(operator.index(time), to_bytes(key))
        self._state._write(record, timer, b"", 0)
        if self._queue is not None:
            self._queue.update(timer, exists=True)
            return
        # `_progress` is left as it is, because these writes are discarded if the record fails.
        if time < self._progress.scan_start and time < self._read(SCAN_START)[0]:
            self._store(record, SCAN_START, time)
        if self._progress.closing_end != NO_TIME:
            # Input has come since closing began, so the next closing must find its end anew.
            self._store(record, CLOSING_END, NO_TIME)

    def cancel(self, record: "Record", key: Data, time: int) -> None:
        timer = _encode(operator.index(time), to_bytes(key))
        self._state._write(record, timer, None, 0)
        if self._queue is not None:
            self._queue.update(timer, exists=False)

    def is_out_of_budget(self) -> bool:
        """Whether the trigger should leave the remaining timers to another."""
        session = self._session
        full = session._pending.charged >= min(session._output_allowed, _MOST_BYTES)
        return session._stopped or full or host.elapsed_ms() >= session._time_limit_ms // 2

    def fire(self, tick: "Record") -> None:
        """Fires the timers that are due at a mark tick, or as many of them as fit in this trigger."""
        # Records before the tick in this session may have changed what is stored.
        progress = self._progress = self._read_progress()
        closing = tick.is_closing_tick
        end = progress.closing_end if closing else NO_TIME
        limit = max(self._session._inputs.times[tick._row], progress.cursor, end)
        queue = self._queue = _Queue(self._state, progress.scan_start)
        fired, unfinished = 0, False
        while (time := queue.first_time()) is not None:
            if time > limit:
                if not closing or end != NO_TIME:
                    break
                # The end is found only now, so that it does not depend on which mark ticks the host skipped.
                end = limit = self._latest_from(time)
            if fired >= _MOST_TIMERS or (fired and self.is_out_of_budget()):
                unfinished = True
                break
            self._fire_one(tick, queue.pop(), time)
            if self._session._rolled_back:
                return
            fired += 1

        if fired:
            self._store(tick, CURSOR, progress.cursor)
            self._store(tick, SCAN_START, progress.cursor if time is None else min(time, progress.cursor))
        if closing:
            self._store(tick, CLOSING_END, end if unfinished else NO_TIME)
        if unfinished:
            events.tick_again(tick._row)

    def _fire_one(self, tick: "Record", timer: bytes, time: int) -> None:
        self._state._write(tick, timer, None, 0)
        self._progress.cursor = max(self._progress.cursor, time)
        self._session._pending.stamp_outputs(time - 1)
        if self.on_timer is not None:
            self.on_timer(tick, timer[10:], time)
        self._session._pending.stamp_outputs(None)

    def _latest_from(self, low: int) -> int:
        """The time of the last timer, given that there is one at `low`. State cannot be scanned backwards."""
        high = _LATEST_TIME
        while low < high:
            middle = (low + high + 1) // 2
            if found := self._state._scan_keys(TIMER, _just_before(middle), 1):
                low = _time_of(found[0])
            else:
                high = middle - 1
        return low

    def _read(self, *keys: bytes) -> list[int]:
        return [int.from_bytes(value, signed=True) if value else NO_TIME for value in self._state.get_many(keys)]

    def _store(self, record: "Record", key: bytes, time: int) -> None:
        self._state._write(record, key, None if time == NO_TIME else time.to_bytes(8, signed=True), 0)
