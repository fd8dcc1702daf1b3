"""The two ways in which a record can fail without a trap."""

from wit_world.imports import headrace_processor_types as types

from ._wire import Duration, optional_millis


class ProcessorError(Exception):
    """Raise one of the two subclasses. `penalty`, a timedelta or seconds, replaces the node's."""

    def __init__(self, message: object, *, penalty: Duration | None = None) -> None:
        super().__init__(message)
        self.penalty = penalty


class InvalidError(ProcessorError):
    """The record can never succeed. It goes to `failure`."""


class TransientError(ProcessorError):
    """The record may succeed later. It is penalized and tried again, up to the node's `attempts`."""


def to_wire(error: ProcessorError) -> types.ProcessorError:
    kind = types.ErrorKind.TRANSIENT if isinstance(error, TransientError) else types.ErrorKind.INVALID
    # A message may quote bad input, and a lone surrogate cannot cross the boundary.
    message = str(error).encode(errors="backslashreplace").decode()
    return types.ProcessorError(kind, message, optional_millis(error.penalty))
