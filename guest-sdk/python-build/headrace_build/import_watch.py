"""Notices when an import reads something that the build cannot know for the instances that will run."""

import contextlib
import gc
import os
import random
import sys
from types import FrameType
from typing import Any

from . import PROJECT

_CLOCKS = [f"{name}{unit}" for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
_CLOCKS += ["localtime", "gmtime", "strftime", "ctime", "asctime", "now", "utcnow", "today"]
# What a built-in function reads, by its name.
_READS = dict.fromkeys(_CLOCKS, "the clock")
_READS |= dict.fromkeys(["urandom", "seed", "random", "getrandbits"], "random numbers")
# These fail on a path that only a node's `allow.dirs` will provide.
_FILE_CALLS = {"open", "stat", "listdir", "scandir"}
_ENVIRONMENT = {type(os.environ).__getitem__.__code__, type(os.environ).__iter__.__code__}
# What these do, they do for themselves or for the module that they are importing.
_LOADERS = ("<frozen importlib", "/python/importlib/", "/python/zoneinfo/")


class ImportWatch:
    """Watches the code in its `with` blocks."""

    def __init__(self) -> None:
        self.cause: str | None = None
        """Why the imports must be left to each instance, if they must."""
        self.left_file_open = False
        self._generators: dict[int, random.Random] = {}
        self._open_before: set[int] = set()

    def __enter__(self) -> None:
        self._open_before = _open_files()
        sys.setprofile(self._observe)

    def __exit__(self, *_: object) -> None:
        sys.setprofile(None)
        gc.collect()
        if _open_files() - self._open_before:
            self.left_file_open = True
            self.cause = self.cause or "a module keeps a file open"

    def seed_generators_again(self) -> None:
        """Gives new seeds to the generators that libraries made, which would repeat in every instance."""
        for generator in self._generators.values():
            generator.seed()

    def _observe(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in _READS:
            self._blame(frame, f"reads {_READS[function.__name__]}")
            if frame.f_code is random.Random.seed.__code__:
                self._note_seed(frame.f_locals["self"], frame.f_locals["a"])
        elif event == "call" and frame.f_code in _ENVIRONMENT:
            self._blame(frame, "reads the environment")
        elif event == "c_exception" and function.__name__ in _FILE_CALLS:
            self._blame(frame, "looks for a file that the build does not have")

    def _note_seed(self, generator: random.Random, seed: object) -> None:
        if seed is None:
            self._generators[id(generator)] = generator
        else:
            self._generators.pop(id(generator), None)

    def _blame(self, frame: FrameType | None, deed: str) -> None:
        """Sets the cause if it was the project's code that led to this call."""
        while frame and not self.cause and not frame.f_code.co_filename.startswith(_LOADERS):
            if frame.f_code.co_filename.startswith(f"{PROJECT}/"):
                self.cause = f"{os.path.relpath(frame.f_code.co_filename, PROJECT)}:{frame.f_lineno} {deed}"
            frame = frame.f_back


def _open_files() -> set[int]:
    newest = os.open(PROJECT, os.O_RDONLY)
    os.close(newest)
    found = set()
    for descriptor in range(newest + 1024):
        with contextlib.suppress(OSError):
            os.fstat(descriptor)
            found.add(descriptor)
    return found
