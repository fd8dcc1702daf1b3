"""What the host calls. Importing this module imports the author's processor.py."""

import importlib
import io
import json
import logging
import os
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import logging as host_log
from wit_world.imports.headrace_processor_types import Trigger

from . import _processor
from ._errors import ProcessorError, to_wire
from ._session import Session

# Tracebacks and `strptime` import these on first use. They are imported now, so that no instance has to compile them.
_IMPORTED_LATE = ["_strptime", "ast", "copyreg", "difflib", "tokenize", "unicodedata", "warnings"]
_NOT_CARRIED = "If the project has this file, add it to `include` under [tool.headrace] in pyproject.toml, and build."


class _HostLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        levels = {logging.ERROR: "error", logging.WARNING: "warn", logging.INFO: "info"}
        level = next((name for least, name in levels.items() if record.levelno >= least), "debug")
        host_log.log(level, self.format(record))


def _load() -> tuple[_processor.Plugin, str]:
    """Imports the processor, and returns it with its folder."""
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    logging.root.setLevel(logging.INFO)
    folder = str(Path(importlib.import_module("processor").__file__ or "").parent) + "/"
    if _processor.Plugin.registered is None:
        raise TypeError("processor.py has no function decorated with @processor(...) or @session_processor(...)")
    return _processor.Plugin.registered, folder


_plugin, _folder = _load()


def _exported[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Turns an exception into a trap whose traceback starts in the author's code."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Err:
            raise
        except BaseException as error:
            if isinstance(error, FileNotFoundError) and str(error.filename).startswith(_folder):
                error.add_note(_NOT_CARRIED)
            start = error.__traceback__
            while start and not start.tb_frame.f_code.co_filename.startswith(_folder):
                start = start.tb_next
            text = "".join(traceback.format_exception(type(error), error, start or error.__traceback__))
            print(text.replace(f'File "{_folder}', 'File "'), end="", file=sys.stderr, flush=True)
            os.abort()
        finally:
            sys.stdout.flush()

    return call


class Plugin(exports.Plugin):
    _node: _processor.Node

    def describe(self) -> str:
        return json.dumps(_plugin.description)

    @_exported
    def configure(self, properties: str) -> str:
        logging.root.handlers = [_HostLog()]
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        try:
            Plugin._node = _plugin.configure(json.loads(properties))
        except (ValueError, ProcessorError) as refusal:
            raise Err(str(refusal)) from None
        return json.dumps(self._node.settings())

    @_exported
    def on_trigger(self, trigger: Trigger) -> None:
        try:
            Session(trigger, self._node.relationships)._run(self._node.on_trigger)
        except ProcessorError as error:
            raise Err(to_wire(error)) from None
