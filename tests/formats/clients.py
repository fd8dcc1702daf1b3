"""Confluent's own client, serializers and deserializers, beside a stand-in registry, for the Rust tests to drive.

It prints the registry's URL. Each line of standard input is then a JSON pair of a function's name and its keyword
arguments, and is answered with one line. Records are envelopes, as Headrace's `file` connector reads and writes them.
"""

import base64
import functools
import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import random_avro
import registry
from confluent_kafka.schema_registry import (
    Schema,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import json_format

Json = dict[str, Any]

URL = registry.serve()
CLIENT = SchemaRegistryClient({"url": URL, "max.retries": 0})
CONFIG = {"subject.name.strategy.type": "TOPIC"}
PARTS = {"content": MessageField.VALUE, "key": MessageField.KEY}


def register(subject: str, schema: Any, **members: Any) -> int:
    return CLIENT.register_schema(subject, Schema.from_dict({"schema": text_of(schema), **members}))


def delete(subject: str, permanent: bool = False) -> int:
    return CLIENT.delete_version(subject, 1, permanent)


def write(
    kind: str,
    topic: str,
    value: Any,
    schema: Any = None,
    message: str = "",
    part: str = "content",
    header: bool = False,
) -> Json:
    """Registers the schema as a producer does. With none, it writes with the latest version of the topic's subject."""
    config: Json = {**CONFIG, "auto.register.schemas": schema is not None, "use.latest.version": schema is None}
    config["schema.id.serializer"] = header_schema_id_serializer if header else prefix_schema_id_serializer
    text = None if schema is None else text_of(schema)
    if kind == "protobuf":
        value = json_format.ParseDict(value, message_class(schema, message)())
        serialize = ProtobufSerializer(type(value), CLIENT, config)
    elif kind == "avro":
        serialize = AvroSerializer(CLIENT, text, conf=config)
    else:
        serialize = JSONSerializer(text, CLIENT, conf={**config, "validate": False})
    headers: list[tuple[str, bytes]] = []
    data = serialize(value, SerializationContext(topic, PARTS[part], headers))
    return {
        **({"content": "unchanged"} if part == "key" else {}),
        f"{part}_base64": encode(data),
        "headers": [{"name": name, "value_base64": encode(content)} for name, content in headers],
        "attributes": {"kafka.topic": topic.rsplit(":", 1)[-1]},
    }


def read(kind: str, topic: str, record: Json, schema: Any = None, message: str = "", part: str = "content") -> Any:
    """An Avro record in a union comes back as a pair of its name and its fields, and bytes as base64."""
    headers = [(header["name"], bytes_of(header, "value")) for header in record.get("headers", [])]
    arguments = (bytes_of(record, part), SerializationContext(topic, PARTS[part], headers))
    if kind == "protobuf":
        value = ProtobufDeserializer(message_class(schema, message), CONFIG)(*arguments)
        return json_format.MessageToDict(value, preserving_proto_field_name=True)
    if kind == "avro":
        return AvroDeserializer(CLIENT, return_record_name=True, conf=CONFIG)(*arguments)
    # To validate, the deserializer would look for a `$ref` on the network.
    return JSONDeserializer(None, schema_registry_client=CLIENT, conf={**CONFIG, "validate": False})(*arguments)


def write_random_avro(topic: str, seed: int, count: int) -> list[Json]:
    generator = random_avro.Generator(seed)
    schema = generator.schema(fields=40)
    serialize = AvroSerializer(CLIENT, text_of(schema), conf=CONFIG)
    context = SerializationContext(topic, MessageField.VALUE)
    return [{"content_base64": encode(serialize(generator.value(schema), context))} for _ in range(count)]


def encode_protobuf(schema: str, message: str, value: Json) -> str:
    """The bytes that Google's library writes, with no framing."""
    return encode(json_format.ParseDict(value, message_class(schema, message)()).SerializeToString())


def message_class(schema: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), compiled(schema))


@functools.cache
def compiled(schema: str) -> Any:
    from grpc_tools import protoc

    well_known = Path(protoc.__file__).parent / "_proto"
    name = f"schema{compiled.cache_info().currsize}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"{name}.proto").write_text(schema)
        # The files of google/type are installed beside their modules.
        includes = [f"-I{it}" for it in [folder, well_known, well_known.parents[1]]]
        assert protoc.main(["protoc", *includes, f"--python_out={folder}", f"{name}.proto"]) == 0
        sys.path.append(folder)
        return importlib.import_module(f"{name}_pb2")


def text_of(schema: Any) -> str:
    return schema if isinstance(schema, str) else json.dumps(schema)


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def bytes_of(holder: Json, name: str) -> bytes | None:
    if name not in holder:
        return base64.b64decode(holder[f"{name}_base64"])
    return None if holder[name] is None else holder[name].encode()


if __name__ == "__main__":
    functions = {it.__name__: it for it in [register, delete, write, read, write_random_avro, encode_protobuf]}
    print(json.dumps(URL), flush=True)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(functions[name](**arguments), default=encode), flush=True)
