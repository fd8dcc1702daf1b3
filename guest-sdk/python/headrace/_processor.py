"""The decorators, and what a processor tells the host about itself."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypedDict, Unpack, get_type_hints

from . import _properties
from ._output import Output
from ._record import Record
from ._session import Session, goes_nowhere
from ._wire import Duration, optional_millis

# Takes a record or a session, and may take the configuration after it.
type Handler = Callable[..., object]


@dataclass(frozen=True)
class Batch:
    """The groups in which a processor wants its records, unless the flow file has a `batch` of its own."""

    records: int | None = None
    bytes: int | None = None
    wait: Duration | None = None
    by: str | None = None


@dataclass(slots=True)
class Setup:
    """What a processor needs of its node. A `configure` function may change any of it."""

    relationships: Sequence[str] = ("success",)
    stateful: bool = False
    every: Duration | None = None
    batch: Batch | None = None
    tombstones: bool = False
    """Whether `process` sees tombstones. Otherwise they go to `success` unchanged."""
    process: Handler | None = None
    tick: Handler | None = None
    trigger: Handler | None = None
    """Gets the whole session, in place of `process` and `tick`."""
    on_timer: Handler | None = None
    """Called as `on_timer(tick, key, time)` for each timer that is due. It implies `event_time`."""
    partitioned: bool = False
    """Whether the result depends on equal keys meeting, so that a flow with several lanes must give `partition-by`."""
    event_time: bool = False
    """Whether every record needs an event time. It implies `stateful`."""
    mark_lag: Duration | None = None
    """How far the outputs' times can be behind the node's mark. Later nodes get the mark less this."""
    tables: Sequence[str] = ()
    """The tables that it reads. A flow whose `allow.tables` lacks one is refused."""
    inputs: int | None = None
    """How many `from` entries the node must have."""


class Options(TypedDict, total=False):
    relationships: Sequence[str]
    stateful: bool
    every: Duration
    batch: Batch
    tombstones: bool
    tick: Handler
    on_timer: Handler
    partitioned: bool
    event_time: bool
    mark_lag: Duration
    tables: Sequence[str]
    inputs: int


type Configure = Callable[[Any, Setup], None]


def processor[F: Handler](
    name: str, *, version: str = "0.1.0", configure: Configure | None = None, **options: Unpack[Options]
) -> Callable[[F], F]:
    """Makes `def process(record)` or `def process(record, config: Config)` the processor.

    The fields of the dataclass `Config` are its properties, and the docstring is its description.
    To refuse the properties, raise ValueError in `Config.__post_init__` or in `configure(config, setup)`.
    """

    def register(function: F) -> F:
        Plugin(name, version, function, Setup(process=function, **options), configure).register()
        return function

    return register


def session_processor[F: Handler](
    name: str, *, version: str = "0.1.0", configure: Configure | None = None, **options: Unpack[Options]
) -> Callable[[F], F]:
    """Like `processor`, for a function that gets the whole `Session` and settles or fails what it claims."""

    def register(function: F) -> F:
        Plugin(name, version, function, Setup(trigger=function, **options), configure).register()
        return function

    return register


class Plugin:
    registered: ClassVar["Plugin | None"] = None

    def __init__(self, name: str, version: str, function: Handler, setup: Setup, configure: Configure | None) -> None:
        parameters = list(inspect.signature(function).parameters)
        self._config = get_type_hints(function).get(parameters[1], object) if len(parameters) > 1 else None
        self._setup, self._configure = setup, configure
        self.description = {
            "name": name,
            "version": version,
            "description": inspect.getdoc(function) or "",
            "properties": _properties.describe(self._config),
        }

    def register(self) -> None:
        if Plugin.registered is not None:
            raise TypeError("a plugin is one processor, but two functions are decorated")
        Plugin.registered = self

    def configure(self, properties: dict[str, Any]) -> "Node":
        config, setup = _properties.read(self._config, properties), replace(self._setup)
        if self._configure is not None:
            self._configure(config, setup)
        return Node(config, setup)


class Node:
    """A configured processor."""

    def __init__(self, config: object, setup: Setup) -> None:
        self._config, self._setup = config, setup
        self._process, self._tick, self._trigger = map(self._bind, (setup.process, setup.tick, setup.trigger))
        self._on_timer = self._bind(setup.on_timer, arguments=3)
        self._event_time = setup.event_time or setup.on_timer is not None
        names = list(setup.relationships)
        if setup.trigger is None and not setup.tombstones and "success" not in names:
            names.append("success")
        self.relationships = {name: index for index, name in enumerate(dict.fromkeys(names))}

    def settings(self) -> dict[str, Any]:
        setup, batch = self._setup, self._setup.batch
        settings = _present(
            relationships=list(self.relationships),
            stateful=setup.stateful or self._event_time,
            every=optional_millis(setup.every),
            batch=batch
            and _present(records=batch.records, bytes=batch.bytes, wait=optional_millis(batch.wait), by=batch.by),
        )
        declared = {
            "partitioned": setup.partitioned,
            "event-time": self._event_time,
            "mark-lag": optional_millis(setup.mark_lag),
            "tables": [setup.tables] if isinstance(setup.tables, str) else list(setup.tables),
            "inputs": setup.inputs,
        }
        return settings | {name: value for name, value in declared.items() if value}

    def on_trigger(self, session: Session) -> None:
        if self._event_time:
            session._run_in_event_time(self._work, self._call_on_timer if self._setup.on_timer else None)
        else:
            self._work(session)

    def _call_on_timer(self, tick: Record, key: bytes, time: int) -> None:
        handler, config = self._on_timer
        result = handler(tick, key, time) if config is None else handler(tick, key, time, config)
        if result is not None and not isinstance(result, Output):
            raise goes_nowhere(result)

    def _work(self, session: Session) -> None:
        if self._setup.trigger is not None:
            _call(*self._trigger, session)
            return
        session._inputs.fetch_contents()
        if session._inputs.marks:
            session.for_each(self._dispatch)
        else:
            session._for_each(*self._process)

    def _dispatch(self, record: Record) -> object:
        if record.is_tick:
            return _call(*self._tick, record)
        if record.is_tombstone and not self._setup.tombstones:
            return record.transfer()
        return _call(*self._process, record)

    def _bind(self, handler: Handler | None, arguments: int = 1) -> tuple[Handler, object]:
        """The function to call, with the configuration if it takes that after its `arguments`."""
        if handler is None:
            return (lambda _: None), None
        if inspect.iscoroutinefunction(handler) or inspect.isgeneratorfunction(handler):
            raise TypeError(f"{handler.__name__} must be a plain function, not async or a generator")
        return handler, self._config if len(inspect.signature(handler).parameters) > arguments else None


def _call(handler: Handler, config: object, subject: Record | Session) -> object:
    return handler(subject) if config is None else handler(subject, config)


def _present(**members: object) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}
