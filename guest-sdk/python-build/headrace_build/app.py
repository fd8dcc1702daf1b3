"""The module that componentize-py imports, and whose `Plugin` the host calls.

Normally processor.py is imported during the build, and every instance starts with that work done. If its top
level reads something that differs from one run to the next, the report says so and the build runs a second
time. That run imports only the libraries, and each instance imports processor.py for itself.
"""

import contextlib
import importlib
import json
import sys
from functools import cache
from pathlib import Path

from wit_world import exports
from wit_world.imports.headrace_processor_types import Trigger

from . import PROJECT, SCRATCH
from .import_watch import ImportWatch
from .project import Project

_ENTRY = "headrace._entry"
_REPORT = SCRATCH / "report.json"
# Folders that exist only while componentize-py runs, and the parts of them that cannot work in a guest.
_RUNTIME = ["python", "world", "bundled"]
_UNUSABLE = {"__pycache__", "ensurepip", "idlelib", "tkinter", "turtle.py", "turtledemo", "venv"}


def _import_processor(watch: ImportWatch) -> None:
    try:
        importlib.import_module(_ENTRY)
    except Exception as error:
        if watch.cause:
            error.add_note(
                f"{watch.cause}. The top level of a module also runs during the build, with nothing of the node's "
                "`allow`. Read what must be there in a function, such as `configure`."
            )
        raise


def _libraries(*, only_standard: bool) -> list[str]:
    """The modules that have been imported, other than the project's own."""
    files = {name: vars(module).get("__file__") for name, module in sys.modules.items() if hasattr(module, "__dict__")}
    return [
        name
        for name, file in files.items()
        if isinstance(file, str) and name != _ENTRY and not file.startswith(f"{PROJECT}/")
        if not only_standard or file.startswith("/python/")
    ]


def _copy(source: Path, copy: Path) -> None:
    if source.is_file():
        copy.write_bytes(source.read_bytes())
        return
    copy.mkdir(parents=True)
    for child in source.iterdir():
        if child.name not in _UNUSABLE:
            _copy(child, copy / child.name)


def _first_run(watch: ImportWatch) -> None:
    with watch:
        _import_processor(watch)
    project = Project()
    with watch:
        project.import_libraries()
    for folder in _RUNTIME:
        _copy(Path("/", folder), SCRATCH / "runtime" / folder)
    libraries = _libraries(only_standard=watch.left_file_open)
    _REPORT.write_text(json.dumps({**project.report(), "import_at_start": watch.cause, "libraries": libraries}))


def _second_run(watch: ImportWatch) -> None:
    with watch:
        for name in json.loads(_REPORT.read_text())["libraries"]:
            # One that needs the processor to have run first is imported when the processor asks for it.
            with contextlib.suppress(Exception):
                importlib.import_module(name)


@cache
def _plugin() -> exports.Plugin:
    """The SDK's plugin. The first call is an instance's start."""
    _watch.seed_generators_again()
    plugin: exports.Plugin = importlib.import_module(_ENTRY).Plugin()
    return plugin


class Plugin(exports.Plugin):
    def describe(self) -> str:
        return _plugin().describe()

    def configure(self, properties: str) -> str:
        return _plugin().configure(properties)

    def on_trigger(self, trigger: Trigger) -> None:
        _plugin().on_trigger(trigger)


sys.dont_write_bytecode = True
_watch = ImportWatch()
(_second_run if _REPORT.exists() else _first_run)(_watch)
