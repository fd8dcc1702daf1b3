"""A lane's ordered map of byte keys."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from wit_world.imports import state as host

from ._pending import Pending
from ._wire import Data, Duration, millis, pack, to_bytes, unpack, unpack_present

if TYPE_CHECKING:
    from ._record import Record

_PAGE = 512

# In a processor with event time, the keys that start with these bytes belong to the timers.
TIMER, CURSOR, SCAN_START, CLOSING_END = _RESERVED = b"\xfft", b"\xffc", b"\xffs", b"\xffe"
_PAST_TIMERS = TIMER + b"\xff" * 8


class State:
    """This node's state in the session's lane. Reads see all earlier writes.

    Each write is made on behalf of a record. It is discarded if that record fails, and stored when
    the record has finished downstream. A key has at most 4 KiB and a value at most 1 MiB.
    """

    def __init__(self, pending: Pending) -> None:
        self._pending = pending
        self._has_timers = False

    def get(self, key: Data) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Iterable[Data]) -> list[bytes | None]:
        """The values of many keys, in one call to the host."""
        column = pack([to_bytes(key) for key in keys])
        self._pending.flush_writes()
        return unpack(host.get(column))

    def scan(self, prefix: Data = b"") -> Iterator[tuple[bytes, bytes]]:
        """The keys that start with `prefix`, in order, with their values. They are fetched a page at a time."""
        after = None
        while True:
            self._pending.flush_writes()
            page = host.scan(to_bytes(prefix), after, _PAGE)
            keys = unpack_present(page.keys)
            if not keys:
                return
            entries = zip(keys, unpack_present(page.values), strict=True)
            after = keys[-1]
            if not self._has_timers:
                yield from entries
                continue
            yield from (entry for entry in entries if not entry[0].startswith(_RESERVED))
            if after.startswith(TIMER):
                after = max(after, _PAST_TIMERS)

    def put(self, record: "Record", key: Data, value: Data, *, ttl: Duration | None = None) -> None:
        """Writes a value, which expires `ttl` after the session's `now_ms`."""
        self._write(record, self._own_key(key), to_bytes(value), 0 if ttl is None else max(1, millis(ttl)))

    def delete(self, record: "Record", key: Data) -> None:
        self._write(record, self._own_key(key), None, 0)

    def _own_key(self, data: Data) -> bytes:
        key = to_bytes(data)
        if self._has_timers and key.startswith(_RESERVED):
            raise ValueError("a state key that starts with 0xff and then t, c, s or e belongs to the timers")
        return key

    def _scan_keys(self, prefix: bytes, after: bytes, limit: int) -> list[bytes]:
        self._pending.flush_writes()
        return unpack_present(host.scan(prefix, after, limit).keys)

    def _write(self, record: "Record", key: bytes, value: bytes | None, ttl_ms: int) -> None:
        self._pending.charge(key, value)
        self._pending.writes.append((record._row, key, value, ttl_ms))
