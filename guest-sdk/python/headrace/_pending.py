"""What a session has done that the host has not been told yet."""

from collections import Counter
from itertools import accumulate, repeat

from wit_world.imports import session, state
from wit_world.imports.headrace_processor_types import Column

from ._wire import PIECE, Entries, pack, pack_pairs

# What the host charges for each output, edit, state write and event, besides its bytes.
OVERHEAD = 64


class Pending:
    def __init__(self, relationships: dict[str, int]) -> None:
        self.relationships = relationships
        self.first = next(iter(relationships), None)
        # For each output not yet handed over: its first parent and content.
        self.parents: list[int] = []
        self.contents: list[bytes] = []
        # By output number, for the few that have them.
        self.routes: dict[int, int] = {}
        self.merges: dict[int, list[int]] = {}
        self.marks: dict[int, int] = {}
        self.keys: dict[int, bytes | None] = {}
        self.timestamps: dict[int, int] = {}
        self.headers: dict[int, Entries] = {}
        self.attributes: dict[int, dict[bytes, bytes | None]] = {}

        self.writes: list[tuple[int, bytes, bytes | None, int]] = []
        self.settled: list[int] = []
        self.counts: Counter[str] = Counter()
        # Both count the whole trigger, handed over or not.
        self.emitted = 0
        self.charged = 0
        # Handing over at this charge keeps a wide split's memory flat. It is -1 once the trigger has ended.
        self.flush_at = PIECE
        # While a timer fires, the outputs from `_stamp_from` on get this timestamp unless they are given one.
        self._stamp: int | None = None
        self._stamp_from = 0

    def add(self, parent: int, to: str, content: bytes) -> int:
        """Adds an output and returns its number."""
        if self.charged > self.flush_at:
            self.flush_outputs()
        number = self.emitted
        if to != self.first:
            if to not in self.relationships:
                known = ", ".join(self.relationships)
                raise ValueError(f"{to!r} is not one of this processor's relationships: {known}")
            self.routes[number] = self.relationships[to]
        self.parents.append(parent)
        self.contents.append(content)
        self.charged += OVERHEAD + len(content)
        self.emitted = number + 1
        return number

    def charge(self, *parts: bytes | None) -> None:
        self.charged += OVERHEAD + sum(len(part) for part in parts if part)

    def stamp_outputs(self, timestamp: int | None) -> None:
        """Sets the default timestamp of the outputs from now on, after applying the last one to those so far."""
        if self._stamp is not None:
            for number in range(self._stamp_from, self.emitted):
                self.timestamps.setdefault(number, self._stamp)
                self.charged += OVERHEAD + 8
        self._stamp, self._stamp_from = timestamp, self.emitted

    def flush_outputs(self) -> None:
        """Hands over the outputs, and then the edits that name them."""
        if self.flush_at < 0:
            raise RuntimeError("a record was kept and used after its trigger had ended")
        self.stamp_outputs(self._stamp)
        self.flush_at = self.charged + PIECE
        if self.parents:
            session.emit(self._outputs())
        if self.keys:
            session.set_keys(list(self.keys), pack(list(self.keys.values())))
        if self.timestamps:
            session.set_timestamps(list(self.timestamps), list(self.timestamps.values()))
        if self.headers:
            session.set_headers(list(self.headers), pack_pairs(list(self.headers.values())))
        if self.attributes:
            rows = [list(row.items()) for row in self.attributes.values()]
            session.set_attributes(list(self.attributes), pack_pairs(rows))
        self.parents, self.routes, self.contents, self.merges, self.marks = [], {}, [], {}, {}
        self.keys, self.timestamps, self.headers, self.attributes = {}, {}, {}, {}

    def _outputs(self) -> session.Outputs:
        numbers = range(self.emitted - len(self.parents), self.emitted)
        parents, parent_ends = self.parents, []
        if self.merges:
            groups = [self.merges.get(number, [parent]) for number, parent in zip(numbers, parents, strict=True)]
            parents = [parent for group in groups for parent in group]
            parent_ends = list(accumulate(map(len, groups)))
        marks = bytes(map(self.marks.get, numbers, repeat(0))) if self.marks else b""
        routes = list(map(self.routes.get, numbers, repeat(0))) if self.routes else []
        contents = Column(b"".join(self.contents), list(accumulate(map(len, self.contents))), marks)
        return session.Outputs(parents, parent_ends, routes, contents)

    def flush_writes(self) -> None:
        if self.writes:
            inputs, keys, values, ttls = zip(*self.writes, strict=True)
            state.put(list(inputs), pack(keys), pack(values), list(ttls))
            self.writes.clear()

    def flush(self) -> None:
        self.flush_outputs()
        self.flush_writes()
        if self.settled:
            session.settle(self.settled)
            self.settled.clear()
        for name, amount in self.counts.items():
            session.add_count(name, amount)
        self.counts.clear()
