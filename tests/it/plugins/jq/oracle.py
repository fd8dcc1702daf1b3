"""Says what filters should give, by the real jq or, where Headrace adds to jq, by Python.

It reads a list of [filter, input] from standard input, and prints a list with the outcome of each: "refused" if the
filter does not compile, "invalid" if it fails on that input, and otherwise a list of the outputs' JSON texts.
"""

import base64
import functools
import hashlib
import hmac
import json
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypedDict
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import jq  # type: ignore[import-not-found]


class TimeAndZone(TypedDict):
    at: int
    zone: str


def url_parts(url: str) -> dict[str, object]:
    parts = urlsplit(url)
    params = parse_qs(parts.query, keep_blank_values=True)
    return {
        "scheme": parts.scheme or None,
        "user": parts.username,
        "password": parts.password,
        "host": parts.hostname,
        "port": parts.port,
        "path": parts.path,
        "query": parts.query or None,
        "params": {name: values[0] if len(values) == 1 else values for name, values in params.items()},
        "fragment": parts.fragment or None,
    }


def in_zone(given: TimeAndZone) -> datetime:
    return datetime.fromtimestamp(given["at"], ZoneInfo(given["zone"]))


def from_zone(given: TimeAndZone) -> int:
    shown = datetime.fromtimestamp(given["at"], UTC)
    return int(shown.replace(tzinfo=ZoneInfo(given["zone"])).timestamp())


def with_offset(text: str) -> int:
    return int(datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z").timestamp())


# The filters that use a function that Headrace adds, or that are meant to give another result than in jq.
BY_PYTHON: dict[str, Callable[[Any], object]] = {
    "md5": lambda text: hashlib.md5(text.encode()).hexdigest(),
    "sha256": lambda text: hashlib.sha256(text.encode()).hexdigest(),
    'hmac_sha256("clé")': lambda text: hmac.new("clé".encode(), text.encode(), "sha256").hexdigest(),
    "frombase64 | sha256": lambda text: hashlib.sha256(base64.b64decode(text, validate=True)).hexdigest(),
    "fromurl": url_parts,
    "fromrfc3339 * 1000 | round": lambda text: round(datetime.fromisoformat(text).timestamp() * 1000),
    ".zone as $zone | .at | torfc3339($zone)": lambda given: in_zone(given).isoformat(),
    '.zone as $zone | .at | strftime("%a %F %T %z %Z"; $zone)': lambda given: f"{in_zone(given):%a %F %T %z %Z}",
    ".zone as $zone | .at | localtime($zone)[2:5]": lambda given: in_zone(given).timetuple()[2:5],
    ".zone as $zone | .at | gmtime | mktime($zone)": from_zone,
    'strptime("%Y-%m-%dT%H:%M:%S%z")|mktime': with_offset,
    ". * 1": lambda integer: integer,
    ". as [$a, $b] | [$a + $b, $a - $b, $a * $b, ($a | abs) % $b]": lambda pair: [
        pair[0] + pair[1],
        pair[0] - pair[1],
        pair[0] * pair[1],
        abs(pair[0]) % abs(pair[1]),
    ],
}


@functools.cache
def compiled(code: str) -> Any:
    """The filter, with each output as the text that `jq -c` prints for it, or None if jq refuses it."""
    try:
        # After `halt_error` the jq program exits as it does after `error`, but this binding reports nothing.
        return jq.compile(f"def halt_error: error; ({code}\n) | tojson")
    except ValueError:
        return None


def outcome(code: str, text: str) -> str | list[str]:
    if code in BY_PYTHON:
        try:
            output = BY_PYTHON[code](json.loads(text))
        except (ValueError, AttributeError, ZoneInfoNotFoundError):
            return "invalid"
        return [json.dumps(output, separators=(",", ":"), ensure_ascii=False)]
    if compiled(code) is None:
        return "refused"
    try:
        return list(compiled(code).input_text(text).all())
    except ValueError:
        return "invalid"


json.dump([outcome(code, text) for code, text in json.load(sys.stdin)], sys.stdout)
