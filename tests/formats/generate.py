"""Writes the .bin files here with the formats' own Python libraries.

scripts/setup.d/formats
~/.cache/headrace/formats/bin/python tests/formats/generate.py
"""

import importlib
import io
import os
import sys
import tempfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import avro.io
import avro.schema
import grpc_tools
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc


def write_avro():
    """Apache's library writes the datum alone, with no framing."""
    parent = {
        "id": 1,
        "amount": Decimal("0.0000"),
        "tax": Decimal("0.05"),
        "placed": datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        "due": date(1969, 12, 31),
        "opens": time(0, 0),
        "status": "NEW",
        "weight": float("-inf"),
        "seal": b"\xff",
        "tags": {},
        "note": None,
        "parent": None,
    }
    order = {
        "id": 2**63 - 1,
        "amount": Decimal("-12345678901234567890123456.7890"),
        "tax": Decimal("-19.90"),
        "placed": datetime(2024, 2, 29, 12, 30, 45, 123456, UTC),
        "due": date(2024, 3, 31),
        "opens": time(9, 15, 0, 250000),
        "status": "PAID",
        "weight": 0.1,
        "seal": b"\x00\x01\xfe",
        "tags": {"größe": ["S", "M"]},
        "note": 9007199254740993,
        "parent": parent,
    }
    writer = avro.io.DatumWriter(avro.schema.parse(Path("order.avsc").read_text()))
    datum = io.BytesIO()
    writer.write(order, avro.io.BinaryEncoder(datum))
    Path("order.avro.bin").write_bytes(datum.getvalue())


def write_protobuf():
    """Google's library writes the message, and Confluent's frames it."""
    with tempfile.TemporaryDirectory() as folder:
        well_known = Path(grpc_tools.__file__).parent / "_proto"
        protoc.main(["protoc", "-I.", f"-I{well_known}", f"--python_out={folder}", "order.proto"])
        sys.path.append(folder)
        shop = importlib.import_module("order_pb2")
    order = shop.Order(
        order_id=-(2**63),
        serial=2**64 - 1,
        placed_at={"seconds": 1709209845, "nanos": 123456789},
        weight=0.1,
        seal=b"\x00\x01\xfe",
        tags=["größe"],
    )
    for name, message in [("order", order), ("line", shop.Refund.Line(cents=-9007199254740993))]:
        registry = SchemaRegistryClient.new_client({"url": "mock://"})
        serialize = ProtobufSerializer(type(message), registry)
        framed = serialize(message, SerializationContext("orders", MessageField.VALUE))
        Path(f"{name}.protobuf.bin").write_bytes(framed)


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    write_avro()
    write_protobuf()
