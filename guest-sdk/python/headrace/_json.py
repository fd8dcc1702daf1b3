"""JSON for a record's content. The `json` module's own steps in Python cost more here than its C code does."""

import json
from _json import encode_basestring, make_encoder
from typing import Any

_decode_start = json.JSONDecoder().raw_decode
# The containers that are being written, by which the encoder notices a cycle.
_open: dict[int, Any] = {}
# It is compact, keeps characters that are not ASCII, and refuses NaN. `json.dumps` would make one for each call.
_encode = make_encoder(_open, json.JSONEncoder().default, encode_basestring, None, ":", ",", False, False, False)


def from_json(text: str) -> Any:
    """What `json.loads` gives, after any byte order mark."""
    try:
        value, end = _decode_start(text)
        if end == len(text):
            return value
    except ValueError:
        pass
    # There is white space or a byte order mark around the value, or it is not JSON.
    return json.loads(text.removeprefix("\ufeff"))


def to_json(value: object) -> bytes:
    try:
        # JSON can hold a lone surrogate and UTF-8 cannot, so one goes back to its escape.
        return "".join(_encode(value, 0)).encode("utf-8", "backslashreplace")
    except BaseException:
        _open.clear()
        raise
