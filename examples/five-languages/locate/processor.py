from urllib.parse import parse_qsl, unquote

from headrace import Record, processor


@processor(name="locate")
def process(record: Record) -> None:
    """Replaces a request's `url` with its `path` and `query`, and makes the path the key."""
    request = record.json()
    path, _, query = request.pop("url").partition("?")
    request |= {"path": unquote(path), "query": dict(parse_qsl(query))}
    record.emit_json(request).set_key(request["path"])
