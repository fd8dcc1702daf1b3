"""Prints the descriptors that Confluent's Python serializer registers as .proto text, as a registry does."""

import base64

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto


def as_text(schema: str) -> str:
    """`schema` is a descriptor in base64, or text already. Only messages and their plain fields are printed."""
    if " " in schema:
        return schema
    file = FileDescriptorProto.FromString(base64.b64decode(schema))
    lines = [f'syntax = "{file.syntax or "proto2"}";']
    lines += [f"package {file.package};"] if file.package else []
    lines += [f'import "{name}";' for name in file.dependency]
    return "\n".join(lines + [message_text(message, file.syntax == "proto3") for message in file.message_type])


def message_text(message: DescriptorProto, is_proto3: bool) -> str:
    lines = ["option map_entry = true;"] if message.options.map_entry else []
    for field in message.field:
        label = FieldDescriptorProto.Label.Name(field.label).removeprefix("LABEL_").lower()
        label = "" if is_proto3 and label == "optional" else label
        kind = field.type_name or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        lines.append(f"{label} {kind} {field.name} = {field.number};")
    lines += [message_text(nested, is_proto3) for nested in message.nested_type]
    return "\n".join([f"message {message.name} {{", *lines, "}"])
