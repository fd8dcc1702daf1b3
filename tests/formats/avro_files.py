"""Writes Avro container files with fastavro into the current folder.

CODEC.avro has the same records in each codec. For the `avro` plugin, schema.avsc has their schema, and datums.jsonl
has each of them alone in an envelope.
"""

import base64
import io
import json
import struct
from decimal import Decimal
from pathlib import Path

import fastavro
from random_avro import Generator


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def fixed(name, size, kind, **more):
    return logical("fixed", kind, name=name, size=size, **more)


TIMES = [0, -1, 1700000000123, 253402300799999, 253402300800000, -62167219200001, -(2**63), 2**63 - 1]
NODE = {"type": "record", "name": "Node", "fields": [{"name": "next", "type": ["null", "Node"]}]}
FIELDS = [
    ("long", [-(2**63), 2**63 - 1]),
    ("float", [0.1, 1e30, float("nan")]),
    ("double", [1e300, -0.0, float("-inf")]),
    ("string", ["", 'a"\n\x00größe 😀']),
    ("bytes", [b"", b"\xff\x00"]),
    (logical("int", "date"), [0, -719529, 2932896, 2932897, -4371587, -4371588]),
    (logical("int", "time-millis"), [0, 86399999, 86400000, -1]),
    (logical("long", "time-micros"), [1, 86399999999]),
    *((logical("long", f"timestamp-{unit}"), TIMES) for unit in ["millis", "micros", "nanos"]),
    *((logical("long", f"local-timestamp-{unit}"), TIMES) for unit in ["millis", "micros", "nanos"]),
    (logical("bytes", "decimal", precision=60, scale=2), [Decimal(n) for n in ["0", "-0.01", "-" + "9" * 58]]),
    (logical("bytes", "big-decimal"), [b"\x02\x85\x04", b"\x02\x05\x03"]),
    (fixed("Money", 8, "decimal", precision=12, scale=4), [Decimal("-12.5"), Decimal("0.0001")]),
    (logical("string", "uuid"), ["00112233-4455-6677-8899-AABBCCDDEEFF"]),
    (fixed("Id", 16, "uuid"), [bytes(range(16))]),
    (fixed("Span", 12, "duration"), [struct.pack("<III", 14, 3, 2**32 - 1)]),
    (logical("long", "unheard-of"), [7]),
    ({"type": "enum", "name": "other.Suit", "symbols": ["A", "B"]}, ["B", "A"]),
    ({"type": "map", "values": {"type": "array", "items": "other.Suit"}}, [{}, {"b": ["A"], "a": [], "a b": []}]),
    (NODE, [{"next": None}, {"next": {"next": {"next": None}}}]),
]


def main():
    generator = Generator(1)
    unions = generator.schema(12)
    kinds = [kind for kind, _ in FIELDS] + [unions]
    fields = [{"name": f"f{index}", "type": kind} for index, kind in enumerate(kinds)]
    schema = {"type": "record", "name": "Row", "namespace": "shop", "fields": fields}
    records = []
    for n in range(100):
        values = [values[n % len(values)] for _, values in FIELDS] + [generator.value(unions)]
        records.append({f"f{index}": value for index, value in enumerate(values)})

    Path("schema.avsc").write_text(json.dumps(schema))
    parsed = fastavro.parse_schema(schema)
    with open("datums.jsonl", "w") as datums:
        for record in records:
            datum = io.BytesIO()
            fastavro.schemaless_writer(datum, parsed, record)
            print(json.dumps({"content_base64": base64.b64encode(datum.getvalue()).decode()}), file=datums)
    for codec in ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"]:
        with open(f"{codec}.avro", "wb") as file:
            fastavro.writer(file, parsed, records, codec=codec, sync_interval=2000, sync_marker=b"0123456789abcdef")


if __name__ == "__main__":
    main()
