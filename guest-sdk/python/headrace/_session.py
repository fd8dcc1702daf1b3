"""One trigger's batch, and all that can be done with it."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import ClassVar

from wit_world.imports import events
from wit_world.imports import session as host
from wit_world.imports.headrace_processor_types import Trigger

from ._errors import ProcessorError
from ._inputs import Inputs
from ._output import Output, Writer
from ._pending import Pending
from ._record import Record
from ._state import State
from ._table import Table
from ._timers import OnTimer, Timers
from ._wire import Data, Duration, optional_millis

# The most records between two looks at the clock. It bounds the harm when slow records follow quick ones.
_LONGEST_STRIDE = 64


def goes_nowhere(result: object) -> TypeError:
    """The error for a function that returns its output, which would otherwise be dropped in silence."""
    return TypeError(f"a returned {type(result).__name__} goes nowhere: call record.emit(...)")


class Session:
    """A batch of records from one lane. Nothing done to it is seen outside until the trigger returns."""

    _running: ClassVar["Session | None"] = None

    def __init__(self, trigger: Trigger, relationships: dict[str, int]) -> None:
        self.lane = trigger.lane
        self.offered = trigger.count
        """How many records are offered."""
        self.now_ms = trigger.now_ms
        """The host's time when the trigger began, in milliseconds since 1970. State expires by this clock."""
        self.keeps_key_order = trigger.order != "any"

        self._inputs = Inputs()
        self._pending = Pending(relationships)
        self.state = State(self._pending)
        """This lane's state, for a processor that is `stateful`."""
        self._timers: Timers | None = None

        self._time_limit_ms = trigger.time_limit_ms
        self._output_allowed = trigger.output_limit // 2
        self._claimed = self._announced = 0
        # Records below this may be claimed without a look at the clock.
        self._granted = 1
        # The number claimed, and the time, at the last look.
        self._last_look = (0, 0)
        self._stopped = False
        self._rolled_back = False

    def __iter__(self) -> Iterator[Record]:
        """Claims the records one at a time, ticks and tombstones included. Each must be settled or failed.

        It ends early at half the time or output limit, after a yield, and after an error that later
        records must wait for. The rest stay queued.
        """
        while self._may_claim():
            self._claimed += 1
            yield Record(self, self._claimed - 1)

    def all_records(self) -> list[Record]:
        """Claims every record, whatever the limits: for a `batch` that must be merged whole."""
        first, self._claimed = self._claimed, self.offered
        return [Record(self, row) for row in range(first, self.offered)]

    def for_each(self, work: Callable[[Record], object]) -> None:
        """Calls `work` on each record and settles it, or fails it with the typed error that is raised."""
        self._for_each(work, None)

    def _for_each(self, work: Callable[..., object], config: object) -> None:
        pending, allowed, settled = self._pending, self._output_allowed, self._pending.settled
        # A call is slow in this interpreter, and most claims need none.
        while ((row := self._claimed) < self._granted and pending.charged < allowed) or self._may_claim():
            self._claimed = row + 1
            record = Record(self, row)
            try:
                result = work(record) if config is None else work(record, config)
            except ProcessorError as error:
                if not self._rolled_back:
                    record.fail(error)
            else:
                if result is not None and not isinstance(result, Output):
                    raise goes_nowhere(result)
                settled.append(row)

    def merge(self, parents: Iterable[Record], content: Data, to: str = "success") -> Output:
        """Makes one output of several records, which must then all be settled or all fail.

        It inherits what they share, and the latest timestamp.
        """
        writer = self.merge_writer(parents, to)
        writer.write(content)
        return writer.finish()

    def merge_writer(self, parents: Iterable[Record], to: str = "success") -> Writer:
        """Like `merge`, for content of any size."""
        return Writer(self._pending, [parent._row for parent in parents], to)

    def count(self, name: str, amount: int = 1) -> None:
        """Adds to a counter when the session commits."""
        if amount < 0:
            raise ValueError("a counter cannot go down")
        self._pending.counts[name] += amount

    def commit(self) -> None:
        """A checkpoint: what is settled or failed so far takes effect even if the trigger later traps or rolls back."""
        self._flush()
        host.commit()

    def rollback(self, *, penalize: bool = False, penalty: Duration | None = None) -> None:
        """Discards all since the last checkpoint, and queues the records again with no attempt counted.

        They are penalized if either argument is given. Otherwise the node yields.
        """
        self._announce_claims()
        self._stop()
        self._rolled_back = True
        host.rollback(penalize or penalty is not None, optional_millis(penalty))

    def yield_for(self, rest: Duration | None = None, reason: str = "") -> None:
        """Claims no more, and rests the node after this trigger, by default for its `yield`."""
        self._stop()
        host.yield_for(optional_millis(rest), reason)

    def postpone(self, rest: Duration | None = None, reason: str = "") -> None:
        """For trouble that is no record's fault, such as a server that is down.

        Keeps what is settled, queues the other records again with no attempt counted, and yields.
        """
        self.commit()
        self.rollback()
        self.yield_for(rest, reason)

    @property
    def time_left(self) -> timedelta:
        """How long until the trigger reaches its time limit and traps."""
        return timedelta(milliseconds=max(0, self._time_limit_ms - host.elapsed_ms()))

    @property
    def inputs(self) -> list[str]:
        """The node's `from` entries, in the order written."""
        return events.inputs()

    @property
    def node_mark(self) -> int | None:
        """The node's mark at this lane's last finished mark tick. There is none just after the lane has opened."""
        return events.node_mark()

    def table(self, name: str) -> Table:
        """One of the tables in the node's `allow.tables`."""
        return Table(name)

    def _require_timers(self) -> Timers:
        if self._timers is None or self._timers.on_timer is None:
            raise TypeError("a processor that uses timers needs an `on_timer` function")
        return self._timers

    def _run_in_event_time(self, work: Callable[["Session"], object], on_timer: OnTimer | None) -> None:
        """Offers `work` the inputs before the first mark tick, and then fires its timers. Later inputs stay queued."""
        timers = self._timers = Timers(self, on_timer)
        self.state._has_timers = True
        row = self._inputs.first_mark_tick()
        if row is not None:
            self.offered = row
        if self.offered:
            work(self)
        if self._claimed != row or (row and timers.is_out_of_budget()):
            return
        tick = Record(self, self._claimed)
        self._claimed += 1
        try:
            timers.fire(tick)
        except ProcessorError as error:
            if not self._rolled_back:
                tick.fail(error)
        else:
            tick.settle()

    def _may_claim(self) -> bool:
        if self._claimed and self._pending.charged >= self._output_allowed:
            return False
        return self._claimed < self._granted or self._grant()

    def _grant(self) -> bool:
        """Allows as many more records as would, at the recent pace, take a quarter of the remaining time."""
        if self._stopped or self._claimed >= self.offered:
            return False
        now = host.elapsed_ms()
        left = self._time_limit_ms // 2 - now
        if left <= 0:
            return False
        records, took = self._claimed - self._last_look[0], now - self._last_look[1] + 1
        stride = max(1, min(left * records // (4 * took), 2 * records, _LONGEST_STRIDE))
        self._last_look = (self._claimed, now)
        self._granted = min(self._claimed + stride, self.offered)
        return True

    def _stop(self) -> None:
        self._stopped, self._granted = True, 0

    def _announce_claims(self) -> None:
        if self._announced < self._claimed:
            host.claim(self._claimed)
            self._announced = self._claimed

    def _flush(self) -> None:
        self._announce_claims()
        self._pending.flush()

    def _run(self, work: Callable[["Session"], object]) -> None:
        Session._running = self
        try:
            work(self)
            if not self._rolled_back:
                self._flush()
        finally:
            Session._running, self._pending.flush_at = None, -1
