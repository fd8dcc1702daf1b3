"""Runs the function of checks.py that a record names, or one that makes sense only in a plugin."""

import os
import time
import uuid
from pathlib import Path

import checks
from headrace import Record, processor

STARTED = {"region": os.environ.get("REGION"), "time": time.time(), "id": str(uuid.uuid4())}


def started():
    import dice

    return {**STARTED, "roll": dice.generator.getrandbits(64)}


def carried():
    return sorted(str(path.relative_to("/0")) for path in Path("/0").rglob("*") if path.is_file())


def changes():
    def outcome(change):
        try:
            change()
        except OSError as error:
            return error.strerror

    file, folder = Path(__file__), Path(os.__file__).parent
    return [
        outcome(lambda: file.write_text("")),
        outcome(file.unlink),
        outcome((folder / "new").mkdir),
        outcome((folder / "../etc/passwd").read_text),
        outcome(Path("/etc/passwd").read_text),
    ]


def allowed():
    Path("/spool/out.txt").write_text(Path("/spool/in.txt").read_text() + checks.named_file())
    return sorted(os.listdir("/spool"))


def secret():
    return (Path(__file__).parent / "credentials.json").read_text()


def missing():
    import no_such_package

    return no_such_package


@processor(name="lazy")
def process(record: Record):
    record.emit_json((checks.CHECKS.get(record.text) or globals()[record.text])())
