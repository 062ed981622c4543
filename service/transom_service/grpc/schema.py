"""The classes of inference.proto's messages, made on import and in a pool of their own.

In protobuf's default pool their names would collide with those of any client in the same process.
"""

from __future__ import annotations

import re
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_DEFINITION = re.compile(r"^(message|enum) (\w+) \{(.*?)^\}", re.MULTILINE | re.DOTALL)
_FIELD = re.compile(r"(repeated )?(\w+) (\w+) = (\d+);")
_Field = descriptor_pb2.FieldDescriptorProto


def _load(source: str) -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(
        name="inference.proto", package="inference", syntax="proto3"
    )
    kinds: dict[str, str] = {}
    for kind, name, body in _DEFINITION.findall(source):
        kinds[name] = kind
        if kind == "enum":
            values = re.findall(r"(\w+) = (\d+);", body)
            file.enum_type.add(name=name, value=[{"name": k, "number": int(n)} for k, n in values])
            continue
        choice = [{"name": each} for each in re.findall(r"oneof (\w+)", body)]
        message = file.message_type.add(name=name, oneof_decl=choice)
        for repeated, type_name, field, number in _FIELD.findall(body):
            message.field.add(
                name=field,
                number=int(number),
                label=_Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL,
                type=f"TYPE_{kinds.get(type_name, type_name).upper()}",
                type_name=f".inference.{type_name}" if type_name in kinds else None,
                oneof_index=0 if choice else None,
            )
    loaded = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    described = loaded.message_types_by_name
    return {name: message_factory.GetMessageClass(described[name]) for name in described}


MESSAGES = _load((resources.files("transom_service.grpc") / "inference.proto").read_text())
