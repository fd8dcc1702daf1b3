"""The part of `headrace build` that runs inside the guest's interpreter, before its memory is saved as the plugin.

componentize-py shows that interpreter the standard library at /python and each `--python-path` under its
number. The plugin carries its files at the same paths, so what was imported during the build finds them.
"""

from pathlib import Path

PROJECT = Path("/0")
# This package is in it, and the build reads what is left there.
SCRATCH = Path("/2")
