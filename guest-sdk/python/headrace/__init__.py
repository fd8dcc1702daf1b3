"""Write a Headrace processor in Python: decorate a function in processor.py.

    @processor(name="shout")
    def process(record: Record) -> None:
        record.emit(record.text.upper())

Only `InvalidError` and `TransientError` fail a record in an orderly way. Any other exception is a
trap: its traceback is logged, and the host finds the record that caused it.
"""

from ._errors import InvalidError, ProcessorError, TransientError
from ._output import Output, Writer
from ._processor import Batch, Setup, processor, session_processor
from ._properties import Secret, Size
from ._record import Record
from ._session import Session
from ._state import State
from ._table import Table

__all__ = [
    "Batch",
    "InvalidError",
    "Output",
    "ProcessorError",
    "Record",
    "Secret",
    "Session",
    "Setup",
    "Size",
    "State",
    "Table",
    "TransientError",
    "Writer",
    "processor",
    "session_processor",
]
