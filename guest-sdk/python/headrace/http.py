"""HTTP requests to the hosts that the node's `allow.http` names. A network error is a `TransientError`."""

import gzip
import json as jsonlib
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack
from urllib.parse import quote, urlencode, urlsplit

from componentize_py_types import Err
from wit_world.imports import outgoing_handler
from wit_world.imports import wasi_http_types as wasi
from wit_world.imports.wasi_io_streams import StreamError_Closed, StreamError_LastOperationFailed

from ._errors import InvalidError, TransientError
from ._session import Session
from ._wire import PIECE, Data, Duration, millis, to_bytes

# The most that WASI takes in one blocking write.
_WRITE = 4096


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    """Names are in lower case. The values of a repeated header are joined by commas."""
    content: bytes
    """The body as it was sent, which may be compressed."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        """The body, decompressed and in the character set that the server names, by default UTF-8."""
        body = self._decompressed()
        try:
            return body.decode(self._charset() or "utf-8", errors="replace")
        except LookupError as error:
            raise TransientError(f"the response cannot be read: {error}") from error

    def json(self) -> Any:
        """Raises `TransientError` if the body is not JSON, which is no fault of the record."""
        try:
            return jsonlib.loads(self.text.removeprefix("\ufeff") if self._charset() else self._decompressed())
        except ValueError as error:
            raise TransientError(f"the response is not JSON: {error}") from error

    def _charset(self) -> str | None:
        named = re.search(r';\s*charset="?([\w.:-]+)', self.headers.get("content-type", ""), re.IGNORECASE)
        return named[1] if named else None

    def _decompressed(self) -> bytes:
        coding = self.headers.get("content-encoding", "identity").lower()
        if coding == "identity" or not self.content:
            return self.content
        try:
            return gzip.decompress(self.content) if coding.endswith("gzip") else zlib.decompress(self.content)
        except (EOFError, OSError, zlib.error) as error:
            raise TransientError(f"the response cannot be decompressed as {coding}: {error}") from error

    def raise_for_status(self) -> None:
        """Raises `TransientError` for 408, 425, 429 and 5xx, and `InvalidError` for any other status but 2xx."""
        if not self.ok:
            transient = self.status in (408, 425, 429) or self.status >= 500
            raise (TransientError if transient else InvalidError)(f"the server answered {self.status}")


class Options(TypedDict, total=False):
    params: Mapping[str, str]
    headers: Mapping[str, str]
    content: Data
    json: object
    timeout: Duration
    """For connecting, and for each wait for the server. It is cut to fit the trigger's time limit."""


def get(url: str, **options: Unpack[Options]) -> Response:
    return request("GET", url, **options)


def post(url: str, **options: Unpack[Options]) -> Response:
    return request("POST", url, **options)


def request(method: str, url: str, **options: Unpack[Options]) -> Response:
    """Sends a request and reads the whole response, whatever its status. Redirects are not followed."""
    headers = {name.lower(): value for name, value in options.get("headers", {}).items()}
    body = to_bytes(options.get("content", b""))
    if "json" in options:
        body = jsonlib.dumps(options["json"]).encode()
        headers.setdefault("content-type", "application/json")
    if body or method.upper() in ("POST", "PUT", "PATCH"):
        headers["content-length"] = str(len(body))

    try:
        outgoing = _prepare(method.upper(), url, options.get("params", {}), headers)
    except (Err, ValueError) as error:
        raise InvalidError("the request's method, URL or headers are not valid HTTP") from error
    try:
        return _receive(_send(outgoing, body, options.get("timeout", 30)))
    except Err as error:
        # The path and query may hold secrets.
        raise TransientError(f"{method.upper()} {urlsplit(url).netloc}: {_explain(error.value)}") from None


def _prepare(method: str, url: str, params: Mapping[str, str], headers: dict[str, str]) -> wasi.OutgoingRequest:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError("a URL starts with http:// or https:// and a host")
    query = "&".join(filter(None, [parts.query, urlencode(params)]))
    target = quote((parts.path or "/") + (f"?{query}" if query else ""), safe="%/?:@!$&'()*+,;=")
    outgoing = wasi.OutgoingRequest(wasi.Fields.from_list([(name, text.encode()) for name, text in headers.items()]))
    outgoing.set_method(wasi.Method_Other(method))
    outgoing.set_scheme(wasi.Scheme_Https() if parts.scheme == "https" else wasi.Scheme_Http())
    outgoing.set_authority(parts.netloc)
    outgoing.set_path_with_query(target)
    return outgoing


def _send(outgoing: wasi.OutgoingRequest, content: bytes, timeout: Duration) -> wasi.IncomingResponse:
    wait_ms = millis(timeout)
    if Session._running is not None:
        # Connecting and the answer are two waits, and both must end before the trigger traps.
        wait_ms = min(wait_ms, millis(Session._running.time_left * 0.45))
    limits = wasi.RequestOptions()
    for set_timeout in (limits.set_connect_timeout, limits.set_first_byte_timeout, limits.set_between_bytes_timeout):
        set_timeout(wait_ms * 1_000_000)

    body = outgoing.body()
    with outgoing_handler.handle(outgoing, limits) as future:
        try:
            with body.write() as stream:
                for start in range(0, len(content), _WRITE):
                    stream.blocking_write_and_flush(content[start : start + _WRITE])
            wasi.OutgoingBody.finish(body, None)
        except Err:
            pass  # The response says why the server stopped reading.
        with future.subscribe() as ready:
            ready.block()
        answer: Any = future.get()
    if isinstance(answer.value, Err):
        raise answer.value
    response: wasi.IncomingResponse = answer.value.value
    return response


def _receive(response: wasi.IncomingResponse) -> Response:
    headers: dict[str, list[str]] = {}
    pieces = []
    with response:
        with response.headers() as fields:
            for name, value in fields.entries():
                headers.setdefault(name.lower(), []).append(value.decode("latin-1"))
        with response.consume() as body, body.stream() as stream:
            try:
                while True:
                    pieces.append(stream.blocking_read(PIECE))
            except Err as end:
                if not isinstance(end.value, StreamError_Closed):
                    raise
        joined = {name: ", ".join(values) for name, values in headers.items()}
        return Response(response.status(), joined, b"".join(pieces))


def _explain(cause: object) -> str:
    if isinstance(cause, wasi.ErrorCode_HttpRequestDenied):
        return "denied: the node's `allow.http` does not name this host"
    if isinstance(cause, StreamError_LastOperationFailed):
        return f"the response broke off: {cause.value.to_debug_string()}"
    words = re.sub("(?<=.)(?=[A-Z])", " ", type(cause).__name__.removeprefix("ErrorCode_")).lower()
    detail = getattr(cause, "value", None)
    return f"{words} ({detail})" if detail else words
