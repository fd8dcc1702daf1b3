"""What the host calls. The build imports this module, and with it the author's processor.py."""

import importlib
import io
import json
import linecache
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

# A guest has no files, so what the standard library imports on first use must be imported now.
_IMPORTED_LATE = ["_strptime", "ast", "copyreg", "difflib", "tokenize", "unicodedata", "warnings"]
_ENCODINGS = ["ascii", "cp437", "cp1252", "idna", "latin_1", "unicode_escape", "utf_8_sig"]
_ENCODINGS += [f"utf_{bits}{order}" for bits in (16, 32) for order in ("", "_le", "_be")]


class _HostLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        levels = {logging.ERROR: "error", logging.WARNING: "warn", logging.INFO: "info"}
        level = next((name for least, name in levels.items() if record.levelno >= least), "debug")
        host_log.log(level, self.format(record))


def _load() -> tuple[_processor.Plugin, str]:
    """Imports the processor, and returns it with its folder."""
    for name in [*_IMPORTED_LATE, *(f"encodings.{encoding}" for encoding in _ENCODINGS)]:
        importlib.import_module(name)
    logging.root.setLevel(logging.INFO)
    folder = str(Path(importlib.import_module("processor").__file__ or "").parent) + "/"
    if _processor.Plugin.registered is None:
        raise TypeError("processor.py has no function decorated with @processor(...) or @session_processor(...)")

    # Keeps the author's source for tracebacks. An entry with no modification time is never checked.
    for module in list(sys.modules.values()):
        path = getattr(module, "__file__", None) or ""
        if path.startswith(folder):
            lines = linecache.getlines(path)
            linecache.cache[path] = (len(lines), None, lines, path)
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
