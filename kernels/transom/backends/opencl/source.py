"""The kernels' source text, and packing their arguments by the structs that it declares."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple, TypeAlias

GROUP_SIZES = (256, 128, 64)
"""What the portable kernels can be built for, best first."""

Fields: TypeAlias = Mapping[str, Any]
"""A struct by field name: numbers, enum names, sequences and other structs. The rest is zero."""

_INCLUDE = re.compile(r'^#include "(\w+)\.cl"$', re.MULTILINE)
_COMMENT = re.compile(r"//.*")
_TYPEDEF = re.compile(r"typedef (struct|enum) \{(.*?)\} (\w+);", re.DOTALL)
_FIELD = re.compile(r"(\w+) (\w+)(?:\[(\d+)\])?;")
_KERNEL = r"KERNEL {name}\((.*?)\)"
_PARAMETER_LIST = re.compile(r"#define (\w+_PARAMETERS)\b((?:.*\\\n)*.*)")


class EntryPoint(NamedTuple):
    """One kernel of `cl/{file}.cl`, built with these macros."""

    file: str
    name: str
    macros: tuple[tuple[str, object], ...] = ()
    group_sizes: tuple[int, ...] = GROUP_SIZES
    language: str = "CL1.2"
    generated: str = ""
    """Source that takes the place of the file's line `// GENERATED`."""


DECLARED: list[EntryPoint] = []
"""The kernels whose source does not depend on a call."""


def declare(
    file: str, *names: str, group_sizes: tuple[int, ...] = GROUP_SIZES, **macros: object
) -> list[EntryPoint]:
    kernels = [EntryPoint(file, name, tuple(macros.items()), group_sizes) for name in names]
    DECLARED.extend(kernels)
    return kernels


def text_of(kernel: EntryPoint) -> str:
    return load_source(kernel.file).text.replace("// GENERATED", kernel.generated)


class Signature(NamedTuple):
    """A kernel's parameters: some buffers, and then a struct."""

    buffers: int
    arguments: str


class _Field(NamedTuple):
    type: str
    offset: int
    length: int | None


class ProgramText:
    """One file with its includes written out, so that the drivers' caches see all of it."""

    def __init__(self, file: str) -> None:
        self.text = _expand(file, set())
        self._code = _COMMENT.sub("", self.text)
        self._sizes = {"uint": 4, "int": 4, "float": 4}
        self._enums: dict[str, list[str]] = {}
        self._structs: dict[str, dict[str, _Field]] = {}
        self._signatures: dict[str, Signature] = {}
        for keyword, body, name in _TYPEDEF.findall(self._code):
            if keyword == "enum":
                self._enums[name], self._sizes[name] = re.findall(r"\w+", body), 4
            elif all(kind in self._sizes for kind, _, _ in _FIELD.findall(body)):
                self._declare(name, body)

    def signature(self, kernel: str) -> Signature:
        if kernel not in self._signatures:
            [parameters] = re.findall(_KERNEL.format(name=kernel), self._code, re.DOTALL)
            parameters = dict(_PARAMETER_LIST.findall(self._code)).get(parameters, parameters)
            self._signatures[kernel] = Signature(parameters.count(","), parameters.split()[-2])
        return self._signatures[kernel]

    def pack(self, kernel: str, fields: Fields) -> bytes:
        """The bytes of a kernel's struct."""
        return self.pack_struct(self.signature(kernel).arguments, fields)

    def pack_struct(self, name: str, fields: Fields) -> bytes:
        packed = bytearray(self._sizes[name])
        self._write(packed, 0, name, fields)
        return bytes(packed)

    def _declare(self, name: str, body: str) -> None:
        fields, size = {}, 0
        for kind, field, length in _FIELD.findall(body):
            fields[field] = _Field(kind, size, int(length) if length else None)
            size += self._sizes[kind] * int(length or 1)
        self._structs[name], self._sizes[name] = fields, size

    def _write(self, packed: bytearray, at: int, kind: str, value: Any) -> None:
        if kind == "float":
            struct.pack_into("<f", packed, at, value)
        elif kind in self._structs:
            for name, part in value.items():
                self._write_field(packed, at, self._structs[kind][name], part)
        else:
            number = self._enums[kind].index(value) if kind in self._enums else int(value)
            struct.pack_into("<I", packed, at, number & 0xFFFFFFFF)

    def _write_field(self, packed: bytearray, at: int, field: _Field, value: Any) -> None:
        items = [value] if field.length is None else value
        if len(items) > (field.length or 1):
            raise ValueError(f"{len(items)} values do not fit {field.type}[{field.length}]")
        for index, item in enumerate(items):
            self._write(
                packed, at + field.offset + index * self._sizes[field.type], field.type, item
            )


@functools.cache
def load_source(file: str) -> ProgramText:
    return ProgramText(file)


def _expand(file: str, included: set[str]) -> str:
    if file in included:
        return ""
    included.add(file)
    text = (resources.files(__package__) / "cl" / f"{file}.cl").read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: _expand(match[1], included), text)
