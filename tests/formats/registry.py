"""A stand-in for the part of Confluent's Schema Registry that serializers use, on loopback.

It follows the real one where that matters to a client: ids are signed and belong to a context, a soft-deleted version
is given only when asked for, and a Protobuf descriptor is kept as text that spells out its map entries.
"""

import json
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import proto_text

Json = dict[str, Any]


class NotFoundError(Exception):
    """Its arguments are the registry's error code and message."""


@dataclass
class Version:
    subject: str
    version: int
    id: int
    guid: str
    schema: Json
    deleted: bool = False

    def answer(self) -> Json:
        return {"subject": self.subject, "version": self.version, "id": self.id, "guid": self.guid, **self.schema}


def context_of(subject: str) -> str:
    return subject[: subject.index(":", 1) + 1] if subject.startswith(":.") else ""


def stored_form(request: Json) -> Json:
    schema = {key: request[key] for key in ["schema", "schemaType", "references", "ruleSet"] if request.get(key)}
    if schema.get("schemaType") == "PROTOBUF":
        schema["schema"] = proto_text.as_text(schema["schema"])
    else:
        schema["schema"] = json.dumps(json.loads(schema["schema"]), sort_keys=True)
    if schema.get("schemaType") == "AVRO":
        del schema["schemaType"]
    return schema


class Registry:
    def __init__(self) -> None:
        self.versions: list[Version] = []

    def answer(self, method: str, path: list[str], query: dict[str, str], body: Json) -> Any:
        with_deleted = query.get("deleted", "").lower() == "true"
        match method, path:
            case "GET", ["schemas", "ids", number] if int(number) < 2**31:
                return self.by_id(int(number), query.get("subject", "")).answer()
            case "GET", ["schemas", "guids", guid]:
                return first([it for it in self.versions if it.guid == guid], 40403, "Schema not found").schema
            case "GET", ["subjects", subject, "versions", number]:
                return self.version(subject, number, with_deleted).answer()
            case "POST", ["subjects", subject, "versions"]:
                return self.register(subject, stored_form(body)).answer()
            case "POST", ["subjects", subject]:
                same = [it for it in self.in_subject(subject, with_deleted) if it.schema == stored_form(body)]
                return first(same, 40403, "Schema not found").answer()
            case "DELETE", ["subjects", subject, "versions", number]:
                version = self.version(subject, number, with_deleted=True)
                version.deleted = True
                if query.get("permanent") == "true":
                    self.versions.remove(version)
                return version.version
        raise NotFoundError(404, "HTTP 404 Not Found")

    def by_id(self, number: int, subject: str) -> Version:
        """An unqualified subject is searched for in every context, before any subject of the default one counts."""
        with_id = [it for it in self.versions if it.id == number]
        found = [it for it in with_id if it.subject == subject]
        found += [it for it in with_id if it.subject == context_of(it.subject) + subject]
        found += [it for it in with_id if context_of(it.subject) == context_of(subject)]
        return first(found, 40403, f"Schema {number} not found")

    def in_subject(self, subject: str, with_deleted: bool) -> list[Version]:
        versions = [it for it in self.versions if it.subject == subject and (with_deleted or not it.deleted)]
        first(versions, 40401, f"Subject '{subject}' not found.")
        return versions

    def version(self, subject: str, number: str, with_deleted: bool) -> Version:
        found = [it for it in self.in_subject(subject, with_deleted) if number in ("latest", str(it.version))]
        return first(found[::-1], 40402, f"Version {number} not found.")

    def register(self, subject: str, schema: Json) -> Version:
        earlier = [it for it in self.versions if it.subject == subject]
        if same := [it for it in earlier if it.schema == schema]:
            return same[0]
        ids = [it.id for it in self.versions if context_of(it.subject) == context_of(subject)]
        version = Version(subject, len(earlier) + 1, max(ids, default=0) + 1, str(uuid.uuid4()), schema)
        self.versions.append(version)
        return version


def first(versions: list[Version], code: int, message: str) -> Version:
    if not versions:
        raise NotFoundError(code, message)
    return versions[0]


def serve() -> str:
    """Starts an empty registry in the background, and returns its URL."""
    registry = Registry()

    class Handler(BaseHTTPRequestHandler):
        def respond(self) -> None:
            url = urlsplit(self.path)
            path = [unquote(step) for step in url.path.strip("/").split("/")]
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            try:
                status, answer = 200, registry.answer(self.command, path, dict(parse_qsl(url.query)), body)
            except NotFoundError as error:
                status, answer = 404, {"error_code": error.args[0], "message": error.args[1]}
            content = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_DELETE = respond  # noqa: N815

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
